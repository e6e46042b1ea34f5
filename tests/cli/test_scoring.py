import json
from dataclasses import replace
from unittest.mock import Mock

import pandas as pd
import pytest

from monai_dbt import io
from monai_dbt.cli.main import main
from tests.studies import Explainer, with_images, worked_example


@pytest.fixture
def study(tmp_path, monkeypatch):
    """A dataset in ``data``, and in ``runs/ours/eval`` results that do not say how many slices a volume has."""
    monkeypatch.chdir(tmp_path)
    dataset, results = worked_example(site=list("wxyz"))
    with_images(dataset, tmp_path / "data")
    results = replace(results, cases=results.cases.drop(columns="slices"))
    io.write_results(results, "runs/ours/eval")
    return results


def run(line):
    return main([*line.split(), "--bootstrap", "100"])


def test_evaluate_takes_depth_and_spacing_from_the_headers(study, tmp_path, capsys):
    assert run("evaluate data runs/ours/eval --fps 0.25,2 --by site") == 0
    metrics = json.loads((tmp_path / "runs/ours/eval/metrics.json").read_text())
    expected = {"rule": "centre", "cases": 4, "lesions": 4, "sensitivity": {"0.25": 0.5, "2": 0.75}}
    assert metrics.items() >= {**expected, "mean_sensitivity": 0.625}.items()
    assert [row["group"] for row in metrics["subgroups"]] == [*"wxyz", "under 10 mm", "10 to 20 mm"]
    assert "mean  0.625" in capsys.readouterr().out
    assert pd.read_csv("runs/ours/eval/froc.csv").set_index("fps").loc[0.5, "sensitivity"] == 0.5


def test_evaluate_needs_no_pixels_and_the_report_names_no_path(study, tmp_path, capsys):
    for image in tmp_path.glob("data/*.nii"):
        image.unlink()
    assert run("evaluate data runs/ours/eval") == 2
    assert "'slices' column" in capsys.readouterr().err
    cases = study.cases.assign(slices=20, status=["ok", "ok", "failed", "ok"], reason=f"{tmp_path} is cut short")
    io.write_results(replace(study, cases=cases), "sized")
    assert run("evaluate data sized --out scored") == 1
    report = (tmp_path / "scored/report.html").read_text()
    assert "could not be read" in report and "1 of 4 cases failed" in report and str(tmp_path) not in report


def test_another_detector_s_about_file_is_shown(study, tmp_path):
    (tmp_path / "runs/ours/eval/about.json").write_text('{"model": "Theirs", "notes": "One note", "loss": NaN}')
    assert run("evaluate data runs/ours/eval --pictures 0") == 0
    report = (tmp_path / "runs/ours/eval/report.html").read_text()
    assert "Theirs on data" in report and "<li>One note</li>" in report


def test_bad_input_leaves_no_figures(study, tmp_path, capsys):
    assert run("evaluate data runs/ours/eval --by sight") == 2
    assert "'sight'" in capsys.readouterr().err and not list(tmp_path.rglob("metrics.json"))
    with pytest.raises(SystemExit):
        run("evaluate data runs/ours/eval --fps 1,two")


def test_compare_names_results_by_their_folders(study, tmp_path, capsys):
    io.write_results(replace(study, marks=study.marks[1:3]), "runs/=theirs/eval")
    assert run("compare data runs/ours/eval runs/=theirs/eval --out table") == 0
    table = pd.read_csv("table/comparison.csv")
    assert table[["name", "mean_sensitivity"]].to_numpy().tolist() == [["ours", 0.75], ["'=theirs", 0.25]]
    assert "| =theirs | 25.0 |" in capsys.readouterr().out
    assert {path.suffix for path in tmp_path.glob("table/*")} == {".csv", ".md", ".tex", ".json", ".html", ".pdf"}
    assert run("compare data") == run("compare data --method runs/ours/eval runs/ours") == 2
    assert run("compare data runs/ours/eval") == run("compare data runs/ours/eval runs/ours/eval --names a a") == 2


def test_training_patients_are_left_out_aloud(study, tmp_path, capsys):
    io.write_results(replace(study, cases=study.cases.assign(seen_in_training=[False, True, True, False])), "seen")
    assert run("evaluate data seen --pictures 0") == run("compare data seen runs/ours/eval") == 0
    said = "Training patients are left out: 2"
    assert capsys.readouterr().out.count(said) == 2
    for name in ("seen/metrics.json", "seen/report.html", "comparison/comparison.html"):
        assert said in (tmp_path / name).read_text()
    assert "without training patients" in (tmp_path / "comparison/comparison.tex").read_text()


def test_the_area_for_cancer_reaches_every_output(study, tmp_path, capsys):
    table = pd.read_csv("data/cases.csv").assign(view="lcc", Pathology=["Malignant", "benign", "DCIS", ""])
    table.to_csv("data/cases.csv", index=False)
    io.write_results(replace(study, marks=study.marks[1:3]), "other")
    assert run("evaluate data runs/ours/eval --pictures 0") == run("compare data runs/ours/eval other") == 0
    # The cancers score 0.9 and 0.4, and the others 0.7 and 0.8.
    metrics = json.loads((tmp_path / "runs/ours/eval/metrics.json").read_text())
    assert metrics["pathology"]["breast"]["roc_area"]["value"] == 0.5 and "breast  0.500" in capsys.readouterr().out
    assert pd.read_csv("comparison/comparison.csv")["cancer_auc_exam"].tolist() == [0.5, 0]
    assert (tmp_path / "runs/ours/eval/roc.csv").exists() and (tmp_path / "comparison/comparison-roc.pdf").exists()
    for name in (
        "runs/ours/eval/metrics.tex",
        "runs/ours/eval/report.html",
        "comparison/comparison.tex",
        "comparison/comparison.html",
    ):
        assert "0.500" in (text := (tmp_path / name).read_text()) and "not taught benign from malignant" in text


def test_a_model_s_own_code_is_trusted_only_when_asked(study, monkeypatch):
    monkeypatch.setattr("monai_dbt.load_detector", load := Mock(return_value=None))
    assert run("evaluate data runs/ours/eval --pictures 0 --model mine --trust-code") == 0
    assert run("evaluate data runs/ours/eval --pictures 0 --model mine") == 0
    assert [call.kwargs for call in load.call_args_list] == [{"trust_code": True}, {"trust_code": False}]


def test_dbtex_score_prints_the_official_values_and_parses_a_real_submission(real_data, capsys):
    tables = [f"--{kind}={real_data}/bcs_dbt_tables/BCS-DBT-{kind}-train-v2.csv" for kind in ("labels", "boxes")]
    expected = json.loads((real_data / "dbtex_scoring/expected.json").read_text())["tied-scores.csv"]
    assert main(["dbtex-score", *tables, f"--predictions={real_data}/dbtex_scoring/tied-scores.csv"]) == 0
    assert json.loads(capsys.readouterr().out) == pytest.approx(expected, abs=1e-9)
    assert main(["dbtex-score", *tables, f"--predictions={real_data}/bcs_dbt_tables/challenge-submission.csv"]) == 0
    assert list(json.loads(capsys.readouterr().out)) == list(expected)


def test_explain_draws_the_chosen_mark_and_names_a_wrong_choice(study, tmp_path, monkeypatch, capsys):
    detector = Mock(wraps=Explainer())
    monkeypatch.setattr("monai_dbt.load_detector", lambda model: detector)
    command = ["explain", "model", "data", "--results", "runs/ours/eval", "--out", "mark.png"]
    assert main([*command, "--case", "a", "--mark", "2"]) == 0
    assert detector.explain.call_args.args[1]["score"] == 0.6
    assert (tmp_path / "mark.png").read_bytes().startswith(b"\x89PNG")
    assert main(command) == main([*command, "--case", "d", "--mark", "2"]) == 2
    errors = capsys.readouterr().err
    assert "with --case" in errors and "--mark 2" in errors
