import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from monai_dbt.core.errors import InputError
from monai_dbt.detectors.featureless.filtering import bin_pixels, difference_of_gaussians


def test_equals_two_scipy_filters():
    images = np.random.default_rng(0).random((2, 40, 61))
    narrow, wide = (gaussian_filter(images, (0, s, s), mode="constant", truncate=6) for s in (2.5, 9))
    np.testing.assert_allclose(difference_of_gaussians(images, (2.5, 9)), narrow - wide, atol=1e-5)


def test_the_edge_of_a_mask_gives_no_response():
    mask = np.zeros((50, 40), bool)
    mask[10:45, :25] = True
    assert np.abs(difference_of_gaussians(mask * 3.0, (2, 4))).max() > 0.3
    assert np.abs(difference_of_gaussians(mask * 3.0, (2, 4), mask)).max() < 1e-5


@pytest.mark.parametrize("sigmas", [(3, 3), (4, 2), (0, 1), (np.nan, 1)])
def test_sigmas_must_rise(sigmas):
    with pytest.raises(InputError, match="smaller than the second"):
        difference_of_gaussians(np.ones((4, 4)), sigmas)


def test_binning_takes_block_means_without_overflow():
    images = np.random.default_rng(0).integers(60000, 65535, (2, 7, 11), np.uint16)
    expected = images[:, :6, :9].reshape(2, 2, 3, 3, 3).mean(axis=(2, 4))
    np.testing.assert_allclose(bin_pixels(images, 3), expected, rtol=1e-6)
