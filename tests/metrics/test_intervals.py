import numpy as np
import pytest
from scipy.stats import beta, norm, ttest_1samp, ttest_ind

from monai_dbt.metrics import bootstrap_interval, evaluate, paired_bootstrap, roc_area
from monai_dbt.metrics.intervals import (
    Bootstrapped,
    difference_of_runs,
    draw_patients,
    holm,
    mean_of_runs,
    paired_difference,
)
from tests.studies import dataset_of, results_of


def test_every_sample_has_as_many_patients_of_each_kind_as_the_study():
    draws = draw_patients(np.array([0, 0, 1, 2, 3, 4]), np.array([0, 1, 0, 1, 0, 0]), 200)
    assert (draws[:, [0, 2]].sum(axis=1) == 2).all() and (draws[:, [1, 3, 4]].sum(axis=1) == 3).all()
    assert draws.mean(axis=0) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(("found", "count"), [(0, 20), (10, 20), (20, 20), (0, 1), (0, 2), (3, 3), (1, 5)])
def test_a_plain_proportion_gets_about_jeffreys_s_interval(found, count):
    lesions = [(str(case), 0, 0, 9, 9, 1) for case in range(count)]
    cases = [row[0] for row in lesions]
    evaluation = evaluate(dataset_of(cases, lesions), results_of(cases, [(*row, 1) for row in lesions[:found]]))
    mean = evaluation.estimates()["mean_sensitivity"]
    assert (mean.low, mean.high) == pytest.approx(beta.interval(0.95, found + 0.5, count + 0.5 - found), abs=0.04)


def test_copies_of_a_patient_add_no_confidence():
    labels = np.arange(60) % 2
    scores = labels + np.random.default_rng(0).normal(size=60)
    once = bootstrap_interval(roc_area, labels, scores, samples=100)
    copies = bootstrap_interval(roc_area, *np.tile([labels, scores, np.arange(60)], 4), samples=100)
    assert (copies.low, copies.high) == pytest.approx((once.low, once.high))


def test_the_p_value_agrees_with_a_normal_test():
    difference = paired_difference(0.2, np.random.default_rng(0).normal(0.2, 0.1, 50_000), patients=100)
    assert (difference.p, difference.low) == pytest.approx((2 * norm.sf(2), 0.2 - 0.196), abs=0.003)


def test_a_paired_test_tells_a_better_score_from_the_same_one():
    labels, noise = np.arange(80) % 2, np.random.default_rng(0).normal(size=80)
    assert paired_bootstrap(roc_area, labels, labels + noise, noise, samples=200).p < 0.01
    assert paired_bootstrap(roc_area, labels, noise, 2 * noise, samples=200).p == 1


def test_holm_on_a_worked_example():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])


def test_two_patients_who_agree_prove_nothing():
    labels, better, worse = [1, 1, 0, 0], [4, 3, 2, 1], [1, 2, 3, 4]
    assert paired_bootstrap(roc_area, labels, better, worse).p == 0.5  # As a sign test gives.


def test_one_normal_patient_leaves_an_area_uncertain():
    assert bootstrap_interval(roc_area, [0] + [1] * 50, range(51), samples=200).low < 0.4


def test_where_only_seeds_vary_the_tests_are_student_s_and_welch_s():
    first, second = [0.70, 0.74, 0.81, 0.77], [0.60, 0.71, 0.62]
    runs = [[Bootstrapped(value, np.full(2000, value), 10**6) for value in values] for values in (first, second)]
    welch, difference = ttest_ind(first, second, equal_var=False), difference_of_runs(*runs)
    assert (difference.p, difference.low, difference.high) == pytest.approx(
        (welch.pvalue, *welch.confidence_interval())
    )
    mean = mean_of_runs(runs[0])
    assert (mean.low, mean.high) == pytest.approx(tuple(ttest_1samp(first, 0).confidence_interval()))


def test_seeds_that_agree_do_not_narrow_the_patients_interval():
    one, other = (
        Bootstrapped(v, np.random.default_rng(i).normal(v, 0.04, 2000), 200) for i, v in enumerate((0.8, 0.7))
    )
    alone, repeated = difference_of_runs([one], [other]), difference_of_runs([one] * 5, [other] * 5)
    assert (repeated.low, repeated.high) == pytest.approx((alone.low, alone.high), abs=0.01) and repeated.p >= alone.p
