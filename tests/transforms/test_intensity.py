import numpy as np
import pytest
import torch

from monai_dbt import transforms


def test_the_density_map_is_equation_4():
    image = np.random.default_rng(0).random((3, 14, 11), np.float32)
    weights = np.exp(-0.5 * np.arange(-3, 4) ** 2)
    padded = np.pad(image[1] ** (1 / 0.6), 3, mode="symmetric")
    blurred = np.array([[weights @ padded[i : i + 7, j : j + 7] @ weights for j in range(11)] for i in range(14)])
    expected = (blurred - blurred.min()) / np.ptp(blurred)
    np.testing.assert_allclose(transforms.DensityMap(sigma=1)(image)[0], expected, atol=1e-5)


def test_a_window_clips_and_defaults_to_the_range():
    stored = np.array([[[100, 200, 300, 500]]], np.uint16)
    assert transforms.ApplyWindow((200, 400))(stored).tolist() == [[[0, 0, 0.5, 1]]]
    assert transforms.ApplyWindow()(torch.tensor([[[100.0, 200, 500]]])).tolist() == [[[0, 0.25, 1]]]


@pytest.mark.parametrize("air", [0, 0.3])
def test_the_mask_keeps_dark_fat_and_drops_a_label(air):
    image = np.full((1, 100, 80), air, np.float32)
    image[:, 10:90, :50], image[:, 30:60, :30], image[:, 2:6, 70:76] = air + 0.12, air + 0.6, 1
    mask = transforms.SegmentBreast()(image)[0]
    assert mask[10:90, :50].all() and not mask[:, 52:].any() and not mask[:8].any()


def test_normalisation_looks_only_inside_the_breast():
    image = np.zeros((3, 200, 200), np.float32)
    image[:, :, :120] = np.random.default_rng(0).uniform(0.3, 0.9, (3, 200, 120))
    inside = transforms.NormaliseBreast()(image)[:, :, :120]
    assert (inside.mean(), inside.std()) == pytest.approx((0, 1), abs=0.06)
    given = transforms.NormaliseBreastd()({"image": image, "tissue": transforms.Tissue(0.5, 0.25)})
    assert given["image"][0, 0, 199] == -2


def test_pure_air_gives_finite_values():
    air = torch.zeros(3, 20, 20)
    assert not transforms.NormaliseBreast()(air).any() and not transforms.DensityMap()(air).any()


def test_the_density_of_a_crop_is_scaled_by_its_whole_slice():
    whole = np.full((256, 256), 0.2, np.float32) + np.linspace(0, 0.02, 256, dtype=np.float32)
    whole[:, :64], whole[160:, 160:] = 0, 0.9
    exact = transforms.DensityMap()(whole[None])
    fat = {"image": whole[None, 16:80, 112:176], "whole_slice": whole}
    np.testing.assert_allclose(transforms.DensityMapd()(fat)["density"], exact[:, 16:80, 112:176], atol=0.01)
    assert transforms.DensityMapd()(fat)["density"].max() < 0.15
