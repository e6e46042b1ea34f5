"""Files that release 0.1 stored, from simulated data, open whole. They are never written again."""

import shutil

import monai.bundle
import pandas as pd
import torch

from monai_dbt import io, load_detector
from monai_dbt.core import Case, Volume
from tests.runs import ROOT, TINY

STORED = ROOT / "tests" / "fixtures" / "v1"


def test_a_stored_network_gives_its_stored_marks():
    results = io.read_results(STORED / "results")
    (case,) = io.read_dataset(STORED / "dataset")
    detector = load_detector(STORED / "cunet", "cpu")
    pd.testing.assert_frame_equal(detector.predict(case)[:5], results.marks[:5], check_dtype=False, atol=0.01)
    assert detector.describe()["checksums"] == results.about["checksums"]
    assert detector.describe()["threshold"]["false_positives"] == 2


def test_stored_results_keep_every_status():
    results = io.read_results(STORED / "results")
    assert results.cases["status"].tolist() == ["ok", "failed"] and results.cases["case"][0] == "007"
    assert "blank" in results.cases["reason"][1]


def test_a_stored_bundle_runs_by_its_own_configs(tmp_path):
    shutil.copytree(STORED / "cunet", tmp_path / "cunet")
    network = monai.bundle.load("cunet", bundle_dir=tmp_path, device="cpu")
    torch.testing.assert_close(dict(network.state_dict()), torch.load(STORED / "cunet" / "models" / "model.pt"))
    config = str(tmp_path / "cunet" / "configs" / "inference.json")
    monai.bundle.run("inference", config_file=config, dataset_dir=STORED / "dataset")
    marks = [io.read_results(folder).marks[:5] for folder in (tmp_path / "cunet" / "predictions", STORED / "results")]
    pd.testing.assert_frame_equal(marks[0][marks[1].columns], marks[1], check_dtype=False, atol=0.01)


def test_a_stored_training_config_still_trains(tiny_cohort, tmp_path):
    config = str(STORED / "cunet" / "configs" / "train.json")
    monai.bundle.run("training", config_file=config, dataset_dir=tiny_cohort, output_dir=tmp_path, **TINY)
    assert len(load_detector(tmp_path).predict(next(iter(io.read_dataset(tiny_cohort)))))


def test_a_stored_network_keeps_the_window_that_it_was_trained_with():
    array = io.read_case(next(iter(io.read_dataset(STORED / "dataset")))).array.astype("float32")
    array[3, 20, 10] = 50 * array.max()
    prepared = load_detector(STORED / "cunet", "cpu").prepare(Case("metal", Volume(array, (1, 0.8, 0.8))))
    assert prepared.tissue.mean < 0.03
