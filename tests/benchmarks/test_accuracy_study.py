import importlib
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from monai_dbt import io
from monai_dbt.core.files import write_json
from monai_dbt.engines import make_recipe
from tests.runs import ROOT, SMALL_NETWORK


@pytest.fixture
def study(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("accuracy_study")


def test_the_baseline_is_our_network_with_the_papers_training_and_merging(study):
    (baseline,) = next(iter(study.recipes([study.Training(Path("data"))]).values()))
    got = make_recipe("compact", **baseline.training.changes, **baseline.inference)
    paper, compact = make_recipe("paper"), make_recipe("compact")
    differing = {name for name, value in got if value != getattr(paper, name)}
    length = {"warmup_steps", "epoch_length", "max_epochs", "val_interval", "patience"}
    assert differing == {"name", "network", "preparation", *length}
    assert got.network == compact.network
    assert got.preparation == compact.preparation.model_copy(update={"context_mm": 0})


def test_a_row_takes_its_share_of_the_time_and_is_not_trained_twice(study, tiny_cohort, tmp_path, monkeypatch):
    runs = importlib.import_module("timed_training")
    monkeypatch.setattr(runs, "_config", partial(runs._config, weights="random"))
    training = runs.Training(tiny_cohort, time=0.008, changes=SMALL_NETWORK | {"crop": 64, "pixel_mm": 1.0})
    for each, seconds in [(replace(training, changes={}), 1.0), (training, 2.0)]:
        write_json(each.folder(tmp_path).with_name("trial.json"), seconds)
    assert runs.train(training, tmp_path)["steps"] == 6  # 0.008 of 1,500 steps, at half the speed

    monkeypatch.setattr(runs, "_timed", None)
    assert runs.train(training, tmp_path)["steps"] == 6
    runs.predict(prediction := runs.Prediction(training), tmp_path)
    scored = io.read_results(prediction.folder(tmp_path)).cases["case"]
    assert set(scored) == set(io.read_dataset(tiny_cohort).split("test").cases["case"])
