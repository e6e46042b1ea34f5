from dataclasses import replace

import pytest

from benchmarks.simulated_marks import simulate_marks
from monai_dbt import InputError
from monai_dbt.metrics import compare
from tests.studies import worked_example


def test_a_worse_detector_differs_and_the_same_one_does_not():
    (dataset, good), (_, poor) = simulate_marks(60, 0, skill=2), simulate_marks(60, 0, skill=0)
    comparison = compare(dataset, {"good": good, "poor": poor, "same": good}, bootstrap=400)
    means = comparison.differences().query("figure == 'mean_sensitivity'").set_index("name")
    expected = comparison.evaluations["poor"].mean_sensitivity - comparison.evaluations["good"].mean_sensitivity
    assert means.loc["poor", "low"] < means.loc["poor", "value"] == expected < means.loc["poor", "high"] < 0
    assert means.loc["poor", ["p", "p_holm"]].tolist() == pytest.approx([2 / 401, 4 / 401])
    assert means.loc["same", ["low", "high", "p"]].tolist() == [0, 0, 1]
    figure, test = comparison.jafroc()
    assert figure == "wafroc" and test.p < 0.001 and test.means["good"] > test.means["poor"]


def test_results_without_marks_or_with_a_failed_normal_case_are_compared():
    dataset, results = simulate_marks(12, 0)
    failed = replace(results, cases=results.cases.assign(status=["ok"] * 23 + ["failed"]))
    _, test = compare(dataset, {"a": results, "b": failed, "c": replace(results, marks=results.marks[:0])}).jafroc()
    assert test.means["a"] == pytest.approx(test.means["b"]) and test.means["c"] == pytest.approx(0.5)


def test_results_on_other_cases_are_refused():
    dataset, results = worked_example(split=["test", "test", "val", "val"])
    part = replace(results, cases=results.cases[:2], marks=results.marks[:1])
    with pytest.raises(InputError, match=r"whole covers 4 cases .* part covers 2"):
        compare(dataset, {"whole": results, "part": part})
    assert len(compare(dataset, {"whole": results, "part": part}, split="test").evaluations) == 2
