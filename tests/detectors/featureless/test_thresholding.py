import numpy as np
import pytest
from scipy import ndimage

from monai_dbt.detectors.featureless.thresholding import (
    adaptive_threshold,
    breast_mask,
    components_in_focus,
    optimal_threshold,
)

EIGHT = np.ones((3, 3))


def relabel_at_every_level(image, mask, rule):
    """The rule as the paper words it, without a tree."""
    values = np.sort(image[mask])[::-1]
    first, last = (values[round(share * len(values)) - 1] for share in (0.1, 0.5))
    taken = previous = mask & (image >= first)
    halted = np.zeros_like(mask)
    for level in np.unique(values[(values < first) & (values >= last)])[::-1]:
        before = ndimage.label(previous, EIGHT)[0]
        labels, count = ndimage.label(mask & (image >= level), EIGHT)
        for region in (labels == label for label in range(1, count + 1)):
            if len(np.unique(before[region & previous])) > 1 or halted[region].any():
                halted |= region
        if rule == "global" and halted.any():
            break
        previous = labels > 0
        taken = taken | (previous & ~halted)
    return taken


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("rule", "levels"), [("global", None), ("global", 40), ("regional", None)])
def test_equals_relabelling_at_every_level(seed, rule, levels):
    image = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(22, 29)), 1.5)
    if levels:
        image = np.round(image / np.ptp(image) * levels)  # plateaus
    mask = np.hypot(*np.ogrid[-11:11, 0:29]) < 24
    np.testing.assert_array_equal(adaptive_threshold(image, mask, rule), relabel_at_every_level(image, mask, rule))


def test_a_far_merge_halts_a_region_only_under_the_global_rule():
    image = np.array([[9, 6, 8, 0, 0, 0, 4, 5, 7, 5, 4, 3, 3, 0, 0, 0, 0, 0, 0, 0]], float)
    mask = np.ones(image.shape, bool)
    assert np.flatnonzero(adaptive_threshold(image, mask, "global")).tolist() == [0, 2, 8]
    assert np.flatnonzero(adaptive_threshold(image, mask, "regional")).tolist() == [0, 2, 6, 7, 8, 9, 10, 11, 12]


@pytest.mark.parametrize("inside", [True, False])
def test_nothing_is_suspicious_in_a_flat_image_or_an_empty_mask(inside):
    assert not adaptive_threshold(np.ones((5, 6)), np.full((5, 6), inside)).any()


def starburst(plane=4):
    """A 9 x 5 patch seen in three views, which slide a row apart with each plane."""
    votes = np.zeros((12, 50, 20))
    for z in range(12):
        for slope in (-1, 0, 1):
            top = 20 + slope * (z - plane)
            votes[z, top : top + 9, 3:8] += 1 / 3
    return votes


@pytest.mark.parametrize(("agreement", "rule"), [(0, "least_area"), (0.9, "greatest_area")])
def test_both_readings_find_the_plane_of_focus(agreement, rule):
    boxes, planes, scores = components_in_focus(starburst(), agreement, rule)
    assert boxes.tolist() == [[20, 3, 29, 8]]
    assert planes.tolist() == [4]
    assert scores == pytest.approx([1])


def test_least_area_finds_a_spindles_tip():
    assert components_in_focus(starburst(), 0.9, "least_area")[1].tolist() in ([0], [8])


def test_voxels_that_share_a_corner_are_one_component():
    votes = np.zeros((3, 5, 5))
    votes[0, 0, 0] = votes[1, 1, 1] = votes[1, 3, 3] = 1
    assert len(components_in_focus(votes)[0]) == 2


def test_no_votes_give_no_components():
    assert components_in_focus(np.zeros((2, 3, 4)))[0].shape == (0, 4)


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
