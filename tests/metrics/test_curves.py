from itertools import permutations

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from monai_dbt import InputError
from monai_dbt.metrics import FrocCurve, partial_roc_area, roc_area


def plain_sensitivity(lesions, false, allowed):
    """The most lesions that any threshold finds with at most this many false positives."""
    return max(np.mean(lesions >= t) for t in [np.inf, *lesions[lesions > -np.inf]] if (false >= t).sum() <= allowed)


@pytest.mark.parametrize("seed", range(5))
def test_distinct_scores_match_a_search_over_thresholds(seed):
    random = np.random.default_rng(seed)
    lesions, false = np.append(random.normal(1, 1, 12), -np.inf), random.normal(size=30)
    curve, rates = FrocCurve(lesions, false, 8), np.arange(0, 4.5, 1 / 16)
    expected = [plain_sensitivity(lesions, false, rate * 8) for rate in rates]
    assert curve.sensitivity(rates) == pytest.approx(expected)
    assert curve.partial_area(4) == pytest.approx(np.mean(expected[:64]))
    assert curve.partial_area(3, 1) == pytest.approx(np.mean(expected[16:48]))
    for rate, sensitivity in zip(rates, expected, strict=True):
        threshold = curve.threshold(rate)
        assert (false >= threshold).sum() == min(int(rate * 8), 30)
        assert np.mean(lesions >= threshold) == sensitivity


def test_the_lowest_score_counts():
    assert FrocCurve([0.9, 0.1], [0.5], 1).sensitivity([0, 1, 4]).tolist() == [0.5, 1, 1]


def test_a_tie_has_the_mean_area_of_all_ways_to_break_it():
    areas = [FrocCurve(order[:2], order[2:], 1).partial_area(3) for order in permutations(range(5))]
    tied = FrocCurve([1, 1], [1, 1, 1], 1)
    assert tied.partial_area(3) == pytest.approx(np.mean(areas))
    assert tied.sensitivity([0, 1.5, 3]).tolist() == [0, 0.5, 1]
    assert tied.threshold(2) == np.inf


def test_without_marks_nothing_is_found():
    curve = FrocCurve([-np.inf], [], 3)
    assert (curve.sensitivity(2), curve.partial_area(4), curve.threshold(1)) == (0, 0, np.inf)


@pytest.mark.parametrize("arguments", [([], [1], 1), ([1], [], 0), ([np.nan], [], 1), ([1], [np.inf], 1)])
def test_undefined_curves_are_refused(arguments):
    with pytest.raises(InputError):
        FrocCurve(*arguments)


@pytest.mark.parametrize("decimals", [0, 1, 8])
def test_areas_match_scikit_learn(decimals):
    random = np.random.default_rng(decimals)
    labels = random.random(200) < 0.3
    scores = (labels + random.normal(size=200)).round(decimals)
    assert roc_area(labels, scores) == pytest.approx(roc_auc_score(labels, scores))
    # High sensitivity is a low false-positive fraction with the classes exchanged; McClish's scaling is undone.
    mcclish = roc_auc_score(~labels, -scores, max_fpr=0.1)
    assert partial_roc_area(labels, scores) == pytest.approx((0.005 + (2 * mcclish - 1) * 0.095) / 0.1)


def test_guessing_and_perfection():
    assert partial_roc_area([0, 1], [3, 3]) == pytest.approx(0.05)
    assert partial_roc_area([0, 1], [-np.inf, 3]) == pytest.approx(1)


@pytest.mark.parametrize(("labels", "scores"), [([1, 1], [1, 2]), ([0, 2], [1, 2]), ([0, 1], [1, np.nan]), ([0], [])])
def test_bad_input_is_refused(labels, scores):
    with pytest.raises(InputError):
        roc_area(labels, scores)
