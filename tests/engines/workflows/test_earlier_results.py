"""What happens to a results folder, and to the names in it, when prediction runs again."""

import shutil
from pathlib import Path

import pandas as pd
import pydicom
import pytest

from monai_dbt import InputError, io
from monai_dbt.engines import Predictor
from tests.io import dicom_files as files
from tests.stand_ins import BrightestVoxel


def predict(inputs, out, detector=None, **options):
    return Predictor(detector or BrightestVoxel(), io.find_cases(inputs), out, **options).run()


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


@pytest.fixture
def inbox(tmp_path):
    for seed, name in enumerate(["p1/1-1.dcm", "p2/scan.dcm"]):
        files.write(tmp_path / "inbox" / name, files.noise(seed=seed))
    return tmp_path / "inbox"


@pytest.fixture
def out(inbox, tmp_path):
    predict(inbox, tmp_path / "out", write="sr,gsps")
    return tmp_path / "out"


def test_the_same_run_again_changes_no_byte_even_where_rounding_differs(inbox, out):
    before = contents(out)
    predict(inbox, out, BrightestVoxel(score=0.90007), write="sr")
    assert contents(out) == before


def test_finding_no_volume_leaves_the_results(out, tmp_path):
    before = contents(out)
    files.write_single(tmp_path / "other/2d.dcm", files.noise()[0])
    with pytest.raises(InputError, match="are unchanged"):
        predict(tmp_path / "other", out)
    assert contents(out) == before


@pytest.mark.parametrize("other", ["model", "input"])
def test_another_model_or_input_moves_everything_aside(inbox, out, tmp_path, other):
    before = contents(out)
    files.write(tmp_path / "other/p1/1-1.dcm")  # The same name and pixels, but another exam.
    predict(*((inbox, out, BrightestVoxel("second")) if other == "model" else (tmp_path / "other", out)))
    (earlier,) = out.glob("earlier/*")
    assert contents(earlier) == before and not list(out.glob("viewer/*"))
    assert len(io.read_results(out).cases) == (2 if other == "model" else 1)


def test_exams_come_go_and_move_and_each_keeps_its_id_marks_and_report(inbox, out, tmp_path):
    marks, reports = io.read_results(out).marks, contents(out / "viewer")
    shutil.move(inbox / "p2", tmp_path / "elsewhere")
    shutil.move(inbox / "p1", inbox / "done")
    files.write(inbox / "p1/1-1.dcm", files.noise(seed=7))
    predict(inbox, out, write="sr,gsps", report=True)
    results = io.read_results(out)
    assert dict(zip(results.cases["case"], results.cases["source"], strict=True)) == {
        "p1/1-1": "done/1-1.dcm",
        "p1/1-1-2": "p1/1-1.dcm",
        "p2/scan": "p2/scan.dcm",
    }
    assert len(results.marks.merge(marks)) == len(marks) == 2
    assert reports.items() < contents(out / "viewer").items() and not (out / "earlier").exists()
    assert len({pydicom.dcmread(path).SOPInstanceUID for path in out.glob("viewer/*/report.dcm")}) == 3


def test_a_series_keeps_its_id_when_another_arrives_in_its_folder(tmp_path):
    files.write_series(tmp_path / "flat", files.noise(), "b")
    assert predict(tmp_path / "flat", tmp_path / "out").cases["case"].tolist() == ["flat"]
    first = io.read_results(tmp_path / "out").marks
    files.write_series(tmp_path / "flat", files.noise(seed=1), "a")
    assert len(predict(tmp_path / "flat", tmp_path / "out").cases) == 2
    assert len(io.read_results(tmp_path / "out").marks.merge(first)) == 1


def test_all_of_a_cases_files_follow_a_new_threshold(inbox, out):
    predict(inbox, out, write="png", threshold=0.95)
    assert all(b"Shown are 0 of 1" in path.read_bytes() for path in out.glob("viewer/*/*.dcm"))
    assert len(list(out.glob("viewer/*/*.dcm"))) == 4


def test_results_among_the_images_hide_none_and_are_not_taken_for_images(inbox):
    for _ in range(2):
        assert predict(inbox, inbox, write="sr,nifti,png").cases["case"].tolist() == ["p1/1-1", "p2/scan"]
    assert [case.id for case in io.find_cases(inbox.parent)[0]] == ["inbox/p1/1-1", "inbox/p2/scan"]


@pytest.mark.parametrize("stop_at", ["about.json", "marks.csv", "cases.csv"])
def test_an_interrupted_write_loses_no_case_that_has_left_the_input(inbox, out, monkeypatch, stop_at):
    shutil.rmtree(inbox / "p2")
    files.write(inbox / "new.dcm")
    move = Path.replace

    def interrupted(path, target):
        if target == out / stop_at:
            raise KeyboardInterrupt
        return move(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupted)
        predict(inbox, out)
    with pytest.raises(InputError, match="not a results folder"):
        io.read_results(out)
    assert set(predict(inbox, out).marks["case"]) == {"new", "p1/1-1", "p2/scan"}


@pytest.mark.parametrize("as_dataset", [False, True])
def test_results_say_what_each_image_is_without_names_or_upper_folders(tmp_path, caplog, as_dataset):
    export = tmp_path / "Private Folder" / "export"
    exam = {"PatientName": "Müller^Zoë", "SpecificCharacterSet": "ISO_IR 192", "StudyInstanceUID": "1.2.3"}
    files.write(export / "MULLER_ZOE/a.dcm", ImageLaterality="L", ViewPosition="CC", **exam)
    files.write(export / "MULLER_ZOE/Müller.dcm", files.noise() * 0, **exam)
    cut = files.write(export / "MULLER_ZOE/cut.dcm", **exam)
    cut.write_bytes(cut.read_bytes()[:-500])
    (export / "MULLER_ZOE/empty.dcm").touch()
    (export / "MULLER_ZOE/zoemuller.txt").touch()
    shutil.copy(export / "MULLER_ZOE/a.dcm", export / "MULLER_ZOE/b.dcm")
    if as_dataset:
        images = ["MULLER_ZOE/a.dcm", "MULLER_ZOE/Müller.dcm", cut, "../absent.dcm"]
        pd.DataFrame({"case": list("abcd"), "image": images}).to_csv(export / "cases.csv", index=False)
    cases = predict(export, tmp_path / "out").cases
    (done,) = cases[cases["status"] == "ok"].itertuples()
    assert [done.study, done.side, done.view, done.pixel_source] == ["1.2.3", "left", "cc", "read"]
    assert done.source.endswith("/a.dcm") and (cases["status"] == "failed").sum() == 3
    text = (caplog.text + b"".join(contents(tmp_path / "out").values()).decode()).lower()
    assert not [word for word in ("müller", "muller", "zoe", "private", "export/", tmp_path.name) if word in text]


def test_cases_that_the_model_has_seen_are_flagged(inbox, tmp_path):
    detector = BrightestVoxel()
    detector.has_seen = lambda case: case.id == "p2/scan"
    (inbox / "notes.txt").touch()
    predict(inbox, tmp_path / "out", detector)
    assert io.read_results(tmp_path / "out").cases["seen_in_training"].tolist() == [False, True, False]
