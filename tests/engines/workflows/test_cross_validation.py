import json
import shlex
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from benchmarks.simulated_marks import simulate_marks
from monai_dbt import InputError, data, io
from monai_dbt.cli.main import main
from monai_dbt.core.splits import make_splits
from monai_dbt.engines import cross_validate
from monai_dbt.engines.workflows import cross_validation
from monai_dbt.engines.workflows.compare import read_runs
from monai_dbt.metrics import evaluate
from tests.runs import TINY, options


@pytest.fixture
def study(tmp_path, monkeypatch):
    """A dataset whose training runs are replaced by copying the held-out share of known marks, which a seed changes."""
    dataset, results = simulate_marks(30, 0)
    pathology = np.where(np.arange(len(dataset.lesions)) < 16, "cancer", "benign")
    cases, lesions = dataset.cases.assign(image=dataset.cases["case"]), dataset.lesions.assign(pathology=pathology)
    dataset = replace(dataset, cases=cases, lesions=lesions)
    io.write_dataset(dataset, tmp_path / "data")
    scored = {}

    def run_bundle(bundle, overrides):
        part = make_splits(io.read_dataset(overrides["dataset_dir"]), fold=overrides.get("fold")).scored
        own = simulate_marks(30, 0, skill=1.6 - overrides.get("seed", 0) / 4)[1]
        marks, answers = (table[table["case"].isin(part.cases["case"])] for table in (own.marks, own.cases))
        own = replace(own, marks=marks, cases=answers, about={"split": "test", "fold": overrides.get("fold")})
        io.write_results(own, overrides["output_dir"] / "eval")
        name = overrides["output_dir"].relative_to(tmp_path).as_posix()
        scored[name] = evaluate(part, own, bootstrap=0), overrides

    monkeypatch.setattr(cross_validation, "run_bundle", run_bundle)
    return evaluate(dataset, results, bootstrap=0), scored


def test_the_table_has_each_fold_with_mean_and_deviation(study, tmp_path):
    whole, runs = study
    pooled = cross_validate(tmp_path / "data", tmp_path / "out", bootstrap=100)
    table = pd.read_csv(tmp_path / "out/table.csv", index_col="fold")
    folds = [runs[f"out/fold-{fold}"][0] for fold in range(5)]
    means = [folds[fold].mean_sensitivity for fold in range(5)]
    assert table["mean_sensitivity"].tolist() == pytest.approx([*means, np.mean(means), np.std(means, ddof=1)])
    assert table.loc["3", ["1", "2", "3", "4"]].tolist() == pytest.approx(list(folds[3].sensitivity.values()))
    assert pooled.sensitivity == whole.sensitivity and pooled.matches.scored.all()


@pytest.mark.parametrize("wrong", [{"by": ["sight"]}, {"rule": "near"}, {"folds": 16}, {"overrides": {"fold": 2}}])
def test_a_wrong_option_stops_before_any_training(study, tmp_path, wrong):
    with pytest.raises(InputError):
        cross_validate(tmp_path / "data", tmp_path / "out", **wrong)
    assert not study[1] and not (tmp_path / "out").exists()


def test_two_methods_over_seeds_end_in_one_table_by_commands_alone(study, tmp_path, capsys):
    for out, seeds in (("a", "0,1,2"), ("b", "3 4")):
        assert main(f"train --dataset_dir {tmp_path}/data --output_dir {tmp_path}/{out} --seeds {seeds}".split()) == 0
    runs, table = study[1], pd.read_csv(tmp_path / "a/table.csv", index_col="run")
    means = [runs[f"a/seed-{seed}"][0].mean_sensitivity for seed in range(3)]
    assert table["mean_sensitivity"].tolist() == pytest.approx([*means, np.mean(means), np.std(means, ddof=1)])
    assert {runs[f"a/seed-{seed}"][1]["cache_dir"] for seed in range(3)} == {tmp_path / "a/cache"}

    methods = f"--method A {tmp_path}/a --method B {tmp_path}/b/seed-3 {tmp_path}/b/seed-4/eval"
    assert main(f"compare {tmp_path}/data {methods} --out {tmp_path}/c --bootstrap 100".split()) == 0
    compared = pd.read_csv(tmp_path / "c/comparison.csv", index_col="name")
    assert compared["runs"].tolist() == [3, 2]
    assert compared.loc["A", ["mean_sensitivity", "mean_sensitivity_sd"]].tolist() == pytest.approx(
        table.loc[["mean", "sd"], "mean_sensitivity"].tolist()
    )
    assert "no clear difference between B and A" in capsys.readouterr().out
    assert r"$\pm$" in (tmp_path / "c/comparison.tex").read_text()
    assert main(f"compare {tmp_path}/data {methods} {tmp_path}/b".split()) == 2
    assert "given twice" in capsys.readouterr().err


def test_folds_are_repeated_for_each_seed_and_an_interrupted_study_is_not_compared(study, tmp_path, monkeypatch):
    command = f"cross-validate {tmp_path}/data --out {tmp_path}/cv --folds 2 --seeds 0,4 --bootstrap 0".split()
    assert main(command) == 0
    assert list(study[1]) == [f"cv/seed-{seed}/fold-{fold}" for seed in (0, 4) for fold in (0, 1)]
    table = pd.read_csv(tmp_path / "cv/table.csv", index_col="run")
    assert table.loc["seed-0", "mean_sensitivity"] == pytest.approx(study[0].mean_sensitivity)
    assert table.loc["seed-0", "cancer_auc_breast"] == pytest.approx(study[0].pathology.rocs["breast"].area.value)
    assert [len(run.cases) for run in read_runs([tmp_path / "cv"])] == [60, 60]
    monkeypatch.setattr(cross_validation, "run_bundle", Mock(side_effect=[None, KeyboardInterrupt]))
    assert main(command) == 130
    with pytest.raises(InputError, match="not finished"):
        read_runs([tmp_path / "cv"])


@pytest.mark.parametrize("with_split", [True, False])
def test_the_paper_s_protocol_validates_each_patient_once_and_keeps_one_test_set(study, tmp_path, with_split):
    dataset = io.read_dataset(tmp_path / "data")
    split = np.where(dataset.cases["patient"].astype(int) % 5 == 0, "test", "train")
    if with_split:
        io.write_dataset(replace(dataset, cases=dataset.cases.assign(split=split)), tmp_path / "data")
    assert main(f"cross-validate {tmp_path}/data --out {tmp_path}/cv --fixed-test --bootstrap 0".split()) == 0
    splits = np.array([io.read_dataset(overrides["dataset_dir"]).cases["split"] for _, overrides in study[1].values()])
    test = splits[0] == "test"
    assert len(splits) == 5 and test.sum() == 12 and (splits[:, test] == "test").all()
    assert ((splits[:, ~test] == "val").sum(axis=0) == 1).all() and (
        not with_split or (test == (split == "test")).all()
    )
    assert pd.read_csv(tmp_path / "cv/table.csv")["run"].tolist() == [*(f"fold-{k}" for k in range(5)), "mean", "sd"]
    assert len(read_runs([tmp_path / "cv"])) == 5


@pytest.mark.parametrize("form", ["a.json b.json", "a.json --config_file b.json", "['a.json','b.json']"])
def test_overlays_reach_every_run(study, tmp_path, monkeypatch, form):
    monkeypatch.chdir(tmp_path)
    command = f"cross-validate data --out {tmp_path}/cv --folds 2 --bootstrap 0 --config_file {form}".split()
    assert main(command) == 2
    overlays = [Path("a.json"), Path("b.json")]
    for overlay in overlays:
        overlay.write_text("{}")
    assert main(command) == 0
    assert [overrides["config_file"] for _, overrides in study[1].values()] == [overlays] * 2


def test_the_command_tests_each_patient_once_and_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cohort = data.simulate_cohort("cohort", 6, pixel_mm=0.8, settings="tiny")
    arguments = [
        *shlex.split("cross-validate cohort --out cv --folds 2 --bootstrap 0"),
        *options(TINY | {"max_epochs": 1}),
    ]
    assert main(arguments) == 0
    splits = pd.concat(pd.read_csv(f"cv/fold-{fold}/splits.csv") for fold in (0, 1))
    assert sorted(splits.loc[splits["split"] == "test", "case"]) == sorted(cohort.cases["case"])
    table, checkpoints = (tmp_path / "cv/table.csv").read_text(), list(tmp_path.glob("cv/fold-*/work/run/*.pt"))
    written = [path.stat().st_mtime_ns for path in checkpoints]
    assert main(arguments) == 0
    assert checkpoints and [path.stat().st_mtime_ns for path in checkpoints] == written
    assert (tmp_path / "cv/table.csv").read_text() == table


@pytest.mark.slow
def test_real_seeds_take_an_overlay_share_their_test_patients_and_resume(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cohort = data.simulate_cohort("cohort", 8, pixel_mm=0.8, settings="tiny")
    io.write_dataset(replace(cohort, cases=cohort.cases.drop(columns="split")), "cohort")
    Path("short.json").write_text('{"max_epochs": 1}')
    tiny = [*options({k: v for k, v in TINY.items() if k != "max_epochs"}), "--config_file", "short.json"]
    train = [*shlex.split("train --dataset_dir cohort --output_dir a --seeds 0,1"), *tiny]
    assert main(train) == 0
    assert Path("a/seed-0/splits.csv").read_text() == Path("a/seed-1/splits.csv").read_text()
    models = [json.loads(Path(f"a/seed-{seed}/models/model.json").read_text()) for seed in (0, 1)]
    assert [(each["training"]["seed"], each["training"]["max_epochs"]) for each in models] == [(0, 1), (1, 1)]
    table = Path("a/table.csv").read_text()
    assert main(train) == 0 and Path("a/table.csv").read_text() == table and not list(tmp_path.glob("a/*/earlier"))
    assert main(shlex.split("compare cohort --method A a --method B a/seed-1 --bootstrap 100")) == 0

    assert main([*shlex.split("cross-validate cohort --out cv --fixed-test --folds 2 --bootstrap 0"), *tiny]) == 0
    first, second = read_runs([Path("cv")])
    assert first.cases["case"].tolist() == second.cases["case"].tolist() and first.about["trained_on"]["simulated"]
