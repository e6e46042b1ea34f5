import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.simulated_marks import simulate_marks
from monai_dbt import InputError
from monai_dbt.metrics import FrocCurve, evaluate, localisation, summarise
from tests.studies import dataset_of, results_of, worked_example

RATES = (0, 0.25, 0.5, 0.75, 1)


def sensitivities(dataset, results, fps=RATES, **options):
    return list(evaluate(dataset, results, fps=fps, bootstrap=0, **options).sensitivity.values())


def test_the_worked_example():
    evaluation = evaluate(*worked_example(), fps=RATES, bootstrap=0)
    assert evaluation.sensitivity == {0: 0.25, 0.25: 0.5, 0.5: 0.5, 0.75: 0.75, 1: 0.75}
    assert evaluation.mean_sensitivity == pytest.approx(0.55)
    assert evaluation.partial_area == pytest.approx(0.5)
    assert evaluation.threshold(0.25) == 0.7
    assert evaluation.matches.outcome.tolist() == ["hit", "false", "hit", "repeat", "false", "false", "hit", "false"]


def test_a_case_without_marks_counts_in_the_rate():
    dataset, results = worked_example()
    dataset = dataset_of("abcdefgh", dataset.lesions.to_numpy()[:, :6].tolist())
    results = replace(results, cases=results_of("abcdefgh", []).cases)
    assert sensitivities(dataset, results, [0.1, 0.125, 0.375]) == [0.25, 0.5, 0.75]


def test_counting_per_volume_per_breast_and_on_volumes_with_lesions():
    study = worked_example(patient=list("ppqq"), view=["lcc", "LMLO", "rcc", "lcc"])
    assert sensitivities(*study, [0, 0.25], unit="volume") == pytest.approx([1 / 3, 2 / 3])
    assert sensitivities(*study, [0, 0.6, 2 / 3], volumes="with-lesions") == [0.5, 0.5, 0.75]
    breasts = evaluate(*study, bootstrap=0, unit="breast")
    assert (breasts.curve.volumes, breasts.curve.lesion_scores.tolist()) == (3, [0.9, -np.inf])
    with pytest.raises(InputError, match="side"):
        evaluate(*worked_example(), unit="breast")


def test_depth_error_and_overlap_are_those_of_the_best_hits():
    fits = localisation(evaluate(*worked_example(slice_mm=0.5), bootstrap=0).matches)
    assert fits.to_dict("list") == {"depth_error_slices": [0, 1, 2], "depth_error_mm": [0, 0.5, 1], "iou": [1, 1, 0.5]}


def test_a_hit_on_an_ignored_lesion_is_neither_found_nor_false():
    evaluation = evaluate(*worked_example(lesion_ignore=[False, False, True, False]), fps=[1], bootstrap=0)
    assert (evaluation.sensitivity[1], evaluation.matches.outcome[2]) == (pytest.approx(2 / 3), "ignored")
    assert len(evaluation.curve.false_scores) == 4


def test_an_unlabelled_case_is_never_a_negative():
    evaluation = evaluate(*worked_example(labelled=[True, True, True, False]), bootstrap=0)
    assert (evaluation.curve.volumes, len(evaluation.curve.false_scores)) == (3, 3)
    assert "Unlabelled" in evaluation.notes[0]


@pytest.mark.parametrize("status", ["failed", "skipped", "missing"])
def test_an_unanswered_case_keeps_its_lesions_and_leaves_the_rate(status):
    dataset, results = worked_example()
    cases, marks = results.cases.assign(status=["ok", status, "ok", "ok"]), results.marks.query("case != 'b'")
    evaluation = evaluate(dataset, replace(results, cases=cases[cases["status"] != "missing"], marks=marks))
    assert (evaluation.sensitivity[4], evaluation.curve.volumes) == (0.5, 3)
    assert status in evaluation.notes[0] and "'b'" in evaluation.notes[0]


def test_results_are_held_to_the_whole_of_their_split():
    dataset, results = worked_example(split=["test", "test", "train", "train"])
    only_a = replace(results, cases=results.cases[:1], marks=results.marks.query("case == 'a'"))
    matches = evaluate(dataset, only_a, bootstrap=0).matches
    assert (matches.scope, matches.status.tolist()) == ("split test", ["ok", "missing"])
    assert "train split" in evaluate(dataset, results, bootstrap=0).notes[0]
    assert len(evaluate(dataset, results, bootstrap=0, split="test").matches.cases) == 2


def test_a_split_drawn_by_a_run_is_taken_at_its_word():
    dataset, results = worked_example()
    part = replace(results, cases=results.cases[:1], marks=results.marks.query("case == 'a'"), about={"split": "test"})
    assert evaluate(dataset, part, bootstrap=0).matches.status.tolist() == ["ok"]


def test_ties_and_early_ends_are_stated():
    dataset, results = worked_example()
    notes = evaluate(dataset, replace(results, marks=results.marks.assign(score=1.0)), bootstrap=0).notes
    assert "run out at 1.00" in notes[0] and "tie" in notes[1]


def test_no_marks_score_zero_and_still_summarise():
    dataset, _ = worked_example()
    summary = summarise(evaluate(dataset, results_of("abcd", []), bootstrap=100))
    assert summary["mean_sensitivity"] == 0 and summary["thresholds"]["1"] is None
    assert "no marks" in json.dumps(summary, allow_nan=False)


def test_single_slices_get_their_own_rates_only_when_asked():
    dataset, results = dataset_of("a", [("a", 0, 0, 5, 5, 0)]), results_of("a", [], slices=1)
    assert evaluate(dataset, results, fps=None).fps == (0.25, 0.5, 1, 2)
    assert (evaluate(dataset, results).fps, evaluate(dataset, results).rate_unit) == ((1, 2, 3, 4), "slice")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda d, r: (d, replace(r, marks=r.marks.replace({"case": {"d": "D"}}))), "does not have: 'D'"),
        (lambda d, r: (d, replace(r, marks=r.marks.replace({"score": {0.5: np.nan}}))), "'score'.*row 5, case 'a'"),
        (lambda d, r: (d, replace(r, marks=r.marks.replace({"score": {0.5: np.inf}}))), "'score' is not a finite"),
        (lambda d, r: (d, replace(r, cases=r.cases.assign(status="failed"))), "None of the 4"),
        (lambda d, r: (d, replace(r, cases=pd.concat([r.cases, r.cases[:1]]))), "twice: 'a'"),
        (lambda d, r: (d, replace(r, cases=r.cases[1:])), "does not list: 'a'"),
        (lambda d, r: (replace(d, lesions=d.lesions[:0]), r), "no lesions"),
    ],
)
def test_bad_input_is_named(spoil, message):
    with pytest.raises(InputError, match=message):
        evaluate(*spoil(*worked_example()))


@pytest.mark.parametrize(
    "options", [{"fps": [-1]}, {"fps": []}, {"fps": [np.nan]}, {"bootstrap": 5}, {"split": "test"}, {"unit": "x"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(InputError):
        evaluate(*worked_example(), **options)


def test_each_bootstrap_sample_equals_the_curve_of_its_repeated_patients():
    dataset, results = simulate_marks(30, seed=2)
    evaluation = evaluate(dataset, replace(results, marks=results.marks.round({"score": 1})), bootstrap=100)
    matches, samples = evaluation.matches, evaluation.samples
    for i, times in enumerate(evaluation.draws[:10, matches.patient]):
        false = np.repeat(matches.scores[matches.false], times[matches.mark_case[matches.false]])
        curve = FrocCurve(np.repeat(matches.lesion_scores, times[matches.lesion_case]), false, times.sum())
        assert samples.sensitivity[i] == pytest.approx(curve.sensitivity([1, 2, 3, 4]))
        assert samples.partial_area[i] == pytest.approx(curve.partial_area(4))


def test_the_order_of_rows_changes_nothing():
    dataset, results = simulate_marks(30, seed=3)
    shuffled = replace(dataset, cases=dataset.cases[::-1], lesions=dataset.lesions[::-1])
    other = evaluate(shuffled, replace(results, marks=results.marks[::-1]), bootstrap=100)
    assert other.estimates() == evaluate(dataset, results, bootstrap=100).estimates()


def test_intervals_cover_the_value_of_the_population():
    truth = evaluate(*simulate_marks(20_000, seed=0), bootstrap=0).mean_sensitivity
    studies = (evaluate(*simulate_marks(80, seed), bootstrap=200) for seed in range(1, 81))
    means = [study.estimates()["mean_sensitivity"] for study in studies]
    assert np.mean([each.low <= truth <= each.high for each in means]) >= 0.88
    spread = np.std([each.value for each in means])
    assert np.mean([each.high - each.low for each in means]) == pytest.approx(3.92 * spread, rel=0.25)
