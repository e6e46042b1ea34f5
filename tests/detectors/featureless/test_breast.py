import numpy as np
import pytest

from monai_dbt.detectors.featureless.breast import breast_mask, optimal_threshold


def test_the_threshold_lies_midway_between_unequal_classes():
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.normal(10, 2, 9000), rng.normal(50, 2, 1000)])
    assert optimal_threshold(values) == pytest.approx(30, abs=0.2)


def test_the_mask_drops_a_label_and_fills_a_hole():
    breast = np.hypot(*np.ogrid[-20:20, 0:30]) < 17
    image = breast * 2.0
    image[18:21, 5:8] = 0
    image[1:4, 25:29] = 3
    np.testing.assert_array_equal(breast_mask(image), breast)


def test_a_blank_image_has_no_breast():
    assert not breast_mask(np.zeros((6, 6))).any()
