from dataclasses import replace

import pandas as pd
import pytest

from benchmarks.simulated_marks import simulate_marks
from monai_dbt import InputError
from monai_dbt.metrics import compare
from tests.studies import dataset_of, results_of, worked_example


def test_a_worse_detector_differs_and_the_same_one_does_not():
    (dataset, good), (_, poor) = simulate_marks(60, 0, skill=2), simulate_marks(60, 0, skill=0)
    comparison = compare(dataset, {"good": good, "poor": poor, "same": good}, bootstrap=400)
    means = comparison.differences().query("figure == 'mean_sensitivity'").set_index("name")
    expected = comparison.evaluations["poor"].mean_sensitivity - comparison.evaluations["good"].mean_sensitivity
    assert means.loc["poor", "low"] < means.loc["poor", "value"] == expected < means.loc["poor", "high"] < 0
    assert means.loc["poor", ["p", "p_holm"]].tolist() == pytest.approx([2 / 401, 4 / 401])
    assert means.loc["same", ["low", "high", "p"]].tolist() == pytest.approx([-0.07, 0.07, 1], abs=0.02)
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


@pytest.mark.parametrize("patients", [1, 3, 5, 12])
def test_patients_who_all_agree_give_no_absurd_test_and_no_point_interval(patients):
    names = [f"{number:02}" for number in range(patients + 2)]
    lesions = [(name, 10, 10, 9, 9, 1) for name in names[:patients]]
    results = {"none": results_of(names, []), "all": results_of(names, [(*row, 0.9) for row in lesions])}
    comparison = compare(dataset_of(names, lesions), results, bootstrap=400)
    differences = comparison.differences()
    assert (differences["high"] - differences["low"] > 0.1).all()
    assert ((differences["low"] > 0) == (differences["p"] < 0.05)).all()
    assert differences.set_index("figure").loc["mean_sensitivity", "p"] >= 2.0 ** (1 - patients)
    assert comparison.jafroc() is None


def test_seeds_that_disagree_widen_the_interval_that_one_pair_would_give():
    dataset = simulate_marks(80, 0)[0]
    good, poor = ([simulate_marks(80, 0, skill=s)[1] for s in skills] for skills in ((2.6, 0.6, 1.6), (0.2, 1.9, 1.0)))

    def difference(first, second):
        comparison = compare(dataset, {"first": first, "second": second}, bootstrap=200)
        return comparison, comparison.differences().set_index("figure").loc["mean_sensitivity"]

    (comparison, seeds), (_, pair) = difference(poor, good), difference(poor[0], good[0])
    assert pair["p"] < 0.05 < seeds["p"] and seeds["low"] < 0 < seeds["value"] < seeds["high"]
    values = pd.Series([run.mean_sensitivity for run in comparison.runs["second"]])
    mean = comparison.means().set_index(["name", "figure"]).loc["second", "mean_sensitivity"]
    assert mean[["runs", "value", "sd"]].tolist() == pytest.approx([3, values.mean(), values.std()])
