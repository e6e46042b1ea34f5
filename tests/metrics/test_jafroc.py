import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import t

from benchmarks.simulated_marks import simulate_marks
from monai_dbt import InputError
from monai_dbt.metrics import afroc, dbm_test, evaluate, figure_of_merit, jafroc_tables, summarise, wafroc
from tests.studies import dataset_of, results_of, worked_example

TRUTH = pd.DataFrame({"case": list("mnaab"), "lesion": [0, 0, 1, 2, 1], "weight": [0, 0, 0.8, 0.2, 1]})
MARKS = pd.DataFrame({"case": list("mmaab"), "lesion": [0, 0, 1, 0, 1], "rating": [3, 1, 4, 5, 3]})


def test_a_worked_example():
    # The normal cases rate 3 and nothing. Of those two contests a1 wins 2, the unmarked a2 ties one and b1 wins 1.5.
    assert afroc(MARKS, TRUTH) == pytest.approx((2 + 0.5 + 1.5) / 6)
    assert wafroc(MARKS, TRUTH) == pytest.approx((0.8 * 2 + 0.2 * 0.5 + 1.5) / 4)
    assert wafroc(MARKS, TRUTH.drop(columns="weight")) == pytest.approx((0.5 * 2.5 + 1.5) / 4)
    assert figure_of_merit(MARKS, TRUTH, "afroc1") == pytest.approx((3 + 1 + 2.5) / 12)
    assert figure_of_merit(MARKS, TRUTH, "roc") == pytest.approx(3.5 / 4)


def test_a_detector_is_rated_like_a_reader():
    areas = summarise(evaluate(*worked_example(), bootstrap=100))["areas"]
    # The one normal case rates 0.8; only the first of the two lesions of case a is above that.
    values = [areas[name]["value"] for name in ("wafroc", "afroc", "roc_area")]
    assert values == pytest.approx([0.5 / 3, 1 / 4, 1 / 3])


@pytest.mark.parametrize("figure", ["wafroc", "afroc1", "roc"])
def test_one_reader_matches_a_plain_jackknife_of_patients(figure):
    tables = [jafroc_tables(evaluate(*simulate_marks(12, 4, skill=s), bootstrap=0).matches) for s in (2.0, 0.5)]
    truth = tables[0][1]

    def difference(part):
        first, second = (figure_of_merit(marks[marks["case"].isin(part["case"])], part, figure) for marks, _ in tables)
        return first - second

    left_out = [difference(truth[truth["patient"] != patient]) for patient in range(12)]
    ratio = difference(truth) / np.sqrt(11 * np.var(left_out))
    test = dbm_test(pd.concat(marks.assign(modality=i) for i, (marks, _) in enumerate(tables)), truth, figure)
    assert (test.f, test.p, *test.df) == pytest.approx((ratio**2, 2 * t.sf(abs(ratio), 11), 1, 11))


def reader_study(real_data, study, key):
    marks, truth = (pd.read_csv(real_data / f"jafroc/{study}_{table}.csv") for table in ("marks", "truth"))
    return marks, truth, json.loads((real_data / "jafroc/expected.json").read_text())[key]


@pytest.mark.parametrize(
    ("study", "figure", "key"),
    [
        ("dataset02", "roc", "ROC-Wilcoxon"),
        ("dataset01", "roc", "FROC-HrAuc"),
        ("dataset01", "wafroc1", "FROC-wAFROC1"),
        ("dataset01", "afroc1", "FROC-AFROC1"),
    ],
)
def test_each_reader_s_figure_matches_rjafroc(real_data, study, figure, key):
    marks, truth, expected = reader_study(real_data, study, f"FOM/UtilFigureOfMerit{key}")
    expected = pd.DataFrame(expected).T if isinstance(expected, dict) else pd.DataFrame(expected)
    assert dbm_test(marks, truth, figure).figures.to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-12)


def test_the_test_of_five_readers_matches_rjafroc(real_data):
    marks, truth, expected = reader_study(real_data, "dataset01", "SigTest/DBM/dataset01")
    test = dbm_test(marks, truth)
    assert test.figures.to_numpy() == pytest.approx(np.array(expected["FOMs"]["foms"]), abs=1e-12)
    intervals = pd.DataFrame(expected["RRRC"]["ciAvgRdrEachTrt"]).T[["CILower", "CIUpper"]]
    assert test.intervals.to_numpy() == pytest.approx(intervals.to_numpy(), abs=1e-9)
    f, error = expected["RRRC"]["FTests"]["Treatment"], expected["RRRC"]["FTests"]["Error"]
    assert (test.f, test.p, test.df[1]) == pytest.approx((f["FStat"], f["p"], error["DF"]), abs=1e-9)
    (pair,) = expected["RRRC"]["ciDiffTrt"].values()
    ours = test.differences.loc[0, ["difference", "standard_error", "low", "high"]].tolist()
    assert ours == pytest.approx([pair[name] for name in ("Estimate", "StdErr", "CILower", "CIUpper")], abs=1e-9)


def test_equal_modalities_do_not_differ():
    assert dbm_test(pd.concat([MARKS.assign(modality="x"), MARKS.assign(modality="y")]), TRUTH).p == 1


@pytest.mark.parametrize(
    ("marks", "truth", "message"),
    [
        (MARKS.assign(case="z"), TRUTH, "cases that the truth lacks"),
        (MARKS.assign(lesion=7), TRUTH, "lesions that the truth lacks"),
        (MARKS.assign(rating=np.nan), TRUTH, "'rating' is not a finite"),
        (MARKS.assign(reader=range(5)), TRUTH, "several values of 'reader'"),
        (MARKS[2:], TRUTH[2:], "normal cases"),
    ],
)
def test_bad_tables_are_named(marks, truth, message):
    with pytest.raises(InputError, match=message):
        wafroc(marks, truth)


def test_every_area_and_subgroup_follows_the_unit():
    cases = [f"{patient}{view}" for patient in "pqrs" for view in ("lcc", "lmlo")]
    lesions = [(case, 10, 10, 9, 9, 1) for case in cases[:4]]
    marks = [("plcc", 10, 10, 9, 9, 1, 0.9), ("qlcc", 10, 10, 9, 9, 1, 0.5), ("qlmlo", 50, 50, 9, 9, 1, 0.8)]
    dataset = dataset_of(cases, lesions, patient=[c[0] for c in cases], view=[c[1:] for c in cases], site="x")
    results = results_of(cases, [*marks, ("rlcc", 0, 0, 9, 9, 1, 0.7)])
    breast, volume = (
        summarise(evaluate(dataset, results, bootstrap=0, unit=u), ["site"]) for u in ("breast", "volume")
    )
    # Breasts rate 0.9 and 0.8 (its hit 0.5) against 0.7 and nothing; volumes 0.9, 0.8, 0.5 and nothing against four.
    assert [breast["areas"][name]["value"] for name in ("roc_area", "wafroc", "afroc")] == [1, 0.75, 0.75]
    assert volume["areas"]["roc_area"]["value"] == (4 + 4 + 3 + 1.5) / 16
    for summary, targets in ((breast, 2), (volume, 4)):
        site = summary["subgroups"][0]
        assert (site["targets"], site["mean_sensitivity"]) == (targets, summary["mean_sensitivity"])


def test_cases_that_do_not_vary_give_no_f_and_no_interval():
    truth = pd.DataFrame({"case": range(6), "lesion": [0, 0, 0, 1, 1, 1]})
    marks = pd.DataFrame({"modality": pd.Categorical(list("aaa"), list("ab")), "case": [3, 4, 5], "lesion": 1})
    test = dbm_test(marks.assign(rating=0.7), truth)
    assert np.isnan([test.f, test.p, *test.intervals["low"], *test.differences["low"]]).all()
