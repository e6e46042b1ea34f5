from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.simulated_marks import simulate_marks
from monai_dbt import InputError, data, io
from monai_dbt.cli.main import main
from monai_dbt.engines import cross_validate
from monai_dbt.engines.workflows import cross_validation
from monai_dbt.metrics import evaluate


@pytest.fixture
def study(tmp_path, monkeypatch):
    """A dataset whose training runs are replaced by copying each fold's share of known marks."""
    dataset, results = simulate_marks(30, 0)
    dataset = replace(dataset, cases=dataset.cases.assign(image=dataset.cases["case"]))
    io.write_dataset(dataset, tmp_path / "data")
    scored = {}

    def run_bundle(bundle, overrides):
        cases = io.read_dataset(overrides["dataset_dir"]).cases
        part = dataset.select(cases.loc[cases["fold"] == overrides["fold"], "case"])
        marks, answers = (table[table["case"].isin(part.cases["case"])] for table in (results.marks, results.cases))
        io.write_results(replace(results, marks=marks, cases=answers), overrides["output_dir"] / "eval")
        scored[overrides["fold"]] = evaluate(part, replace(results, marks=marks, cases=answers), bootstrap=0)

    monkeypatch.setattr(cross_validation, "run_bundle", run_bundle)
    return evaluate(dataset, results, bootstrap=0), scored


def test_the_table_has_each_fold_with_mean_and_deviation(study, tmp_path):
    whole, folds = study
    pooled = cross_validate(tmp_path / "data", tmp_path / "out", bootstrap=100)
    table = pd.read_csv(tmp_path / "out/table.csv", index_col="fold")
    means = [folds[fold].mean_sensitivity for fold in range(5)]
    assert table["mean_sensitivity"].tolist() == pytest.approx([*means, np.mean(means), np.std(means, ddof=1)])
    assert table.loc["3", ["1", "2", "3", "4"]].tolist() == pytest.approx(list(folds[3].sensitivity.values()))
    assert pooled.sensitivity == whole.sensitivity and pooled.matches.scored.all()


@pytest.mark.parametrize("options", [{"by": ["sight"]}, {"rule": "near"}, {"folds": 16}, {"overrides": {"fold": 2}}])
def test_a_wrong_option_stops_before_any_training(study, tmp_path, options):
    with pytest.raises(InputError):
        cross_validate(tmp_path / "data", tmp_path / "out", **options)
    assert not study[1] and not (tmp_path / "out").exists()


def test_the_command_tests_each_patient_once_and_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cohort = data.simulate_cohort("cohort", 6, pixel_mm=0.8, settings="tiny")
    tiny = "--recipe compact --weights random --max_epochs 1 --epoch_length 1 --batch_size 2 --settings#crop 64"
    arguments = f"cross-validate cohort --out cv --folds 2 --bootstrap 0 {tiny}".split()
    assert main(arguments) == 0
    splits = pd.concat(pd.read_csv(f"cv/fold-{fold}/splits.csv") for fold in (0, 1))
    assert sorted(splits.loc[splits["split"] == "test", "case"]) == sorted(cohort.cases["case"])
    table, checkpoints = (tmp_path / "cv/table.csv").read_text(), list(tmp_path.glob("cv/fold-*/work/run/*.pt"))
    written = [path.stat().st_mtime_ns for path in checkpoints]
    assert main(arguments) == 0
    assert checkpoints and [path.stat().st_mtime_ns for path in checkpoints] == written
    assert (tmp_path / "cv/table.csv").read_text() == table
