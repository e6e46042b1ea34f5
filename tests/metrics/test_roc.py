import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from monai_dbt import InputError
from monai_dbt.metrics import partial_roc_area, roc_area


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
