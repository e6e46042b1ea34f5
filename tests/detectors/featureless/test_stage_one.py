"""A ball in a half-ellipsoid breast must be marked where it is."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from monai_dbt.core.boxes import box_centres
from monai_dbt.core.geometry import SYSTEMS, Grid, Projections
from monai_dbt.detectors.featureless import Planes, find_peaks, make_settings, mass_response, search_projections
from monai_dbt.physics import project

BALL = (13.0, 62.0, 21.0)  # (z, y, x) in mm from the volume's corner, with the chest wall at the left
WIDTH = 64.0


@cache
def scan(chest_wall, pitch_mm=0.8):
    geometry = SYSTEMS["siemens"].geometry((round(160 / pitch_mm), round(76 / pitch_mm)), pitch_mm, chest_wall)
    grid = geometry.volume_grid((40, 128, 80), (1.0, 0.8, 0.8))
    z, y, x = np.meshgrid(*(grid.centres(axis) - grid.corner[axis] for axis in range(3)), indexing="ij", sparse=True)
    breast = ((z - 20) / 20) ** 6 + ((y - 51) / 48) ** 6 + (x / 60) ** 6 < 1
    ball = (z - BALL[0]) ** 2 + (y - BALL[1]) ** 2 + (x - BALL[2]) ** 2 < 7**2
    texture = 0.04 * gaussian_filter(np.random.default_rng(0).normal(size=grid.shape), 1.2)
    attenuation = breast * np.where(ball, 0.08, 0.052 + texture)
    return Projections(project(attenuation[..., :: 1 if chest_wall == "left" else -1], grid, geometry), geometry), grid


def distances(found, centre):
    return np.linalg.norm(np.column_stack([found.depths, box_centres(found.boxes)]) - centre, axis=1)


@pytest.mark.parametrize("chest_wall", ["left", "right"])
@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_the_ball_is_found_in_its_place(recipe, chest_wall):
    found = search_projections(*scan(chest_wall), make_settings(recipe).stage_one)
    centre = BALL if chest_wall == "left" else (*BALL[:2], WIDTH - BALL[2])
    assert distances(found, centre).min() < 2.5


def test_the_default_ranks_the_ball_first_and_sizes_it():
    found = search_projections(*scan("left"), make_settings().stage_one)
    assert distances(found, BALL).argmin() == 0
    assert found.boxes[0, 2:] - found.boxes[0, :2] == pytest.approx([14, 14], abs=4)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_binned_views_give_the_same_ball(recipe):
    found = search_projections(*scan("left", 0.2), make_settings(recipe).stage_one)
    assert distances(found, BALL).min() < 2.5


def test_the_response_equals_a_plain_reference():
    images = gaussian_filter(np.random.default_rng(1).normal(size=(2, 30, 41)), (0, 1, 1))
    mask = np.hypot(*np.ogrid[-15:15, 0:41]) < 35

    def mean(values, sigma):
        blur = {"sigma": sigma, "mode": "constant", "truncate": 6, "axes": (-2, -1)}
        return gaussian_filter(values * mask, **blur) / np.maximum(gaussian_filter(mask * 1.0, **blur), 1e-9)

    energy = (images - mean(images, 1.25)) ** 2
    typical = energy[:, mask].mean()
    floored = energy + 0.05 * typical
    slope = np.gradient(images, axis=2) ** 2
    slope = slope / slope[:, mask].mean() + 0.05
    expected = [
        (mean(images, s) - mean(images, 1.6 * s))[:, mask] / typical**0.5
        + np.log(mean(floored, 1.6 * s)[:, mask] / mean(floored, 0.8 * s)[:, mask])
        + np.log(mean(slope, 1.6 * s)[:, mask]) / 2
        for s in (2, 4)
    ]
    response = mass_response(images, mask, np.array([2, 4]), 1.25).value
    np.testing.assert_allclose(response[:, mask], np.max(expected, axis=0).clip(0), atol=1e-3)
    assert not response[:, ~mask].any()


def test_scores_do_not_depend_on_the_grey_scale():
    array = 1 + gaussian_filter(np.random.default_rng(2).normal(size=(1, 60, 50)), (0, 1, 1)).astype(np.float32)
    array[:, :, 45:] = 0
    planes = Planes(array, Grid(array.shape, (1, 0.8, 0.8), (0, 0, 0)))
    plain, scaled = (find_peaks(each, (2, 4), 5) for each in (planes, replace(planes, array=array * 700)))
    assert len(plain.scores) == 5
    np.testing.assert_allclose(scaled.scores, plain.scores, rtol=1e-3)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 2, 40), (6, 20, 20)])
def test_flat_planes_have_no_peaks(shape):
    planes = Planes(np.ones(shape, np.float32), Grid(shape, (1, 0.8, 0.8), (0, 0, 0)))
    assert find_peaks(planes, (2, 4), 5).boxes.shape == (0, 4)
