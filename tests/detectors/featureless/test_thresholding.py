import numpy as np
import pytest
from scipy import ndimage

from monai_dbt.detectors.featureless.thresholding import adaptive_threshold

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
