"""Files that release 0.1 stored, from simulated data, open whole. They are never written again."""

import pandas as pd

from monai_dbt import io, load_detector
from tests.runs import ROOT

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
