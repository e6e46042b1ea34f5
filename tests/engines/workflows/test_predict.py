import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from monai_dbt import InputError, engines, io, load_detector, read_volume
from monai_dbt.cli.main import main


@pytest.fixture
def images(tiny_cohort, tmp_path):
    """Two whole volumes and, between them by name, one that is cut short."""
    folder, (first, second, *_) = tmp_path / "export", sorted((tiny_cohort / "images").iterdir())
    folder.mkdir()
    shutil.copy(first, folder / "a.dcm")
    shutil.copy(second, folder / "c.dcm")
    (folder / "b.dcm").write_bytes(sorted((tiny_cohort / "images").iterdir())[2].read_bytes()[:-3000])
    return folder


def test_a_failed_case_is_named_and_the_batch_goes_on(tiny_run, images, tmp_path):
    out = tmp_path / "results"
    assert main(["predict", str(tiny_run), str(images), "--out", str(out), "--report", "--write", "png,slicer"]) == 1
    results = io.read_results(out)
    assert dict(zip(results.cases["case"], results.cases["status"], strict=True)) == {
        "a": "ok",
        "b": "failed",
        "c": "ok",
    }
    assert set(results.marks["case"]) == {"a", "c"} == {folder.name for folder in (out / "viewer").iterdir()}
    assert (out / "report.html").exists()


def test_command_bundle_and_python_give_the_marks_of_training(tiny_run, tiny_cohort, tmp_path):
    trained = io.read_results(tiny_run / "eval").marks
    assert (
        main(["predict", str(tiny_run), str(tiny_cohort), "--split", "test", "--out", str(tmp_path / "command")]) == 0
    )
    given = {"model": tiny_run, "dataset_dir": tiny_cohort, "output_dir": tmp_path}
    engines.run_bundle("cunet", given | {"split": "test"}, "inference")
    engines.run_bundle("cunet", given, "evaluate")
    for name in ("command", "predictions", "eval"):
        pd.testing.assert_frame_equal(io.read_results(tmp_path / name).marks, trained, atol=1e-3)
    name, detector = trained["case"][0], load_detector(tiny_run)
    for source in (path := tiny_cohort / "images" / f"{name}.dcm", read_volume(path)):
        np.testing.assert_allclose(
            detector.predict(source)["score"], trained["score"][trained["case"] == name], atol=1e-4
        )


def test_evaluating_other_cases_keeps_the_earlier_results(tiny_run, tiny_cohort, tmp_path):
    out = shutil.copytree(tiny_run, tmp_path / "run")
    engines.run_bundle("cunet", {"dataset_dir": tiny_cohort, "output_dir": out, "split": "val"}, "evaluate")
    assert io.read_results(out / "eval").about["split"] == "val"
    assert io.read_results(next(out.glob("earlier/*/eval"))).about["split"] == "test"


@pytest.mark.parametrize(("wrong", "message"), [({"split": "tset"}, "'tset'"), ({"rule": "center"}, "'centre'")])
def test_a_mistyped_evaluation_leaves_the_results_in_place(tiny_run, tiny_cohort, tmp_path, wrong, message):
    out = shutil.copytree(tiny_run, tmp_path / "run")
    with pytest.raises(InputError, match=message):
        engines.run_bundle("cunet", {"dataset_dir": tiny_cohort, "output_dir": out, **wrong}, "evaluate")
    assert (out / "eval" / "metrics.json").exists() and not (out / "earlier").exists()


def test_a_changed_dataset_is_not_scored_on_training_patients(tiny_run, tiny_cohort, tmp_path):
    dataset = io.read_dataset(tiny_cohort)
    fewer = dataset.select(dataset.cases["case"][1:])
    io.write_dataset(fewer, tmp_path / "data")
    given = {"model": tiny_run, "dataset_dir": tmp_path / "data", "output_dir": tmp_path}
    assert len(engines.run_bundle("cunet", given, "evaluate").matches.cases) == len(fewer.split("test"))
    io.write_dataset(replace(fewer, cases=fewer.cases.drop(columns="split")), tmp_path / "data")
    with pytest.raises(InputError, match="trained on patients who would be scored"):
        engines.run_bundle("cunet", given, "evaluate")


def test_a_case_that_now_fails_shows_nothing_of_an_earlier_run(tiny_run, images, tmp_path, capsys):
    whole, out = images / "a.dcm", tmp_path / "predictions"
    given = {"model": tiny_run, "dataset_dir": whole, "output_dir": tmp_path, "write": "slicer"}
    engines.run_bundle("cunet", given, "inference")
    assert (out / "viewer" / "a" / "marks.mrk.json").exists()
    (out / "viewer" / "a" / "notes.txt").write_text("mine")
    (images / "b.dcm").replace(whole)
    assert main(["predict", str(tiny_run), str(whole), "--out", str(out), "--write", "slicer"]) == 1
    assert not (out / "viewer" / "a" / "marks.mrk.json").exists() and (out / "viewer" / "a" / "notes.txt").exists()
    shutil.copy(images / "c.dcm", whole)
    assert main(["explain", str(tiny_run), str(whole), "--results", str(out), "--out", str(tmp_path / "a.png")]) == 2
    assert "failed or was not predicted" in capsys.readouterr().err


def test_a_threshold_that_is_no_number_writes_no_empty_report(tiny_run, images, tmp_path):
    out = tmp_path / "results"
    assert main(["predict", str(tiny_run), str(images), "--out", str(out), "--write", "sr", "--threshold", "nan"]) == 2
    assert not out.exists()


def test_a_folder_without_volumes_is_an_error(tiny_run, tmp_path, capsys):
    (tmp_path / "empty").mkdir()
    assert main(["predict", str(tiny_run), str(tmp_path / "empty"), "--out", str(tmp_path / "results")]) == 2
    assert "error" in capsys.readouterr().err


def test_results_never_overwrite_a_dataset(tiny_run, tiny_cohort):
    before = (tiny_cohort / "cases.csv").read_bytes()
    assert main(["predict", str(tiny_run), str(tiny_cohort), "--out", str(tiny_cohort)]) == 2
    assert (tiny_cohort / "cases.csv").read_bytes() == before


def test_an_ensemble_of_one_model_twice_equals_that_model(tiny_run, images):
    alone, twice = (load_detector(models).predict(images / "a.dcm") for models in (tiny_run, [tiny_run, tiny_run]))
    pd.testing.assert_frame_equal(alone, twice, atol=1e-3)


def test_an_explanation_lies_in_stored_coordinates(tiny_run, tiny_cohort):
    detector = load_detector(tiny_run)
    for case in list(io.read_dataset(tiny_cohort))[:4]:
        mark = detector.predict(case).iloc[0]
        seen = detector.explain(case, mark)
        assert seen.grad_cam.shape == seen.density.shape and 0 <= seen.grad_cam.min() <= seen.grad_cam.max() <= 1
        np.testing.assert_allclose(seen.edge_probabilities.sum(1), 1, atol=1e-5)
        top, left, bottom, right = (seen.edge_positions * seen.edge_probabilities).sum(1)
        assert top < mark["y"] + mark["height"] / 2 < bottom and left < mark["x"] + mark["width"] / 2 < right
    with pytest.raises(InputError, match="slice 900"):
        detector.explain(case, {**mark, "slice": 900})


def test_new_marks_never_stand_beside_the_scores_of_old_ones(tiny_run, images, tmp_path):
    out = shutil.copytree(tiny_run / "eval", tmp_path / "results")
    assert main(["predict", str(tiny_run), str(images / "a.dcm"), "--out", str(out)]) == 0
    assert not (out / "metrics.json").exists() and not (out / "report.html").exists()
    (earlier,) = out.glob("earlier/*")
    for name in ("marks.csv", "metrics.json", "report.html"):
        assert (earlier / name).read_bytes() == (tiny_run / "eval" / name).read_bytes()


def test_spacing_can_be_given_and_its_source_is_shown(tiny_run, images, tmp_path, capsys):
    volume = read_volume(images / "a.dcm")
    np.save(tmp_path / "a.npy", volume.array)
    command = ["predict", str(tiny_run), str(tmp_path / "a.npy"), "--out", str(tmp_path / "results")]
    assert main([*command, "--pixel-mm", "0.8", "--slice-mm", "2"]) == 0
    row = io.read_results(tmp_path / "results").cases.iloc[0]
    assert row[["pixel_mm", "slice_mm", "pixel_source", "slice_source"]].tolist() == [0.8, 2, "supplied", "supplied"]
    said = capsys.readouterr().out
    assert "Pixel size of 1: 0.8 mm, as given" in said and "trained only on simulated images" in said
