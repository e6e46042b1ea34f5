import numpy as np
import pytest
from scipy import ndimage

from monai_dbt.core import InputError
from monai_dbt.core.geometry import SYSTEMS
from monai_dbt.physics import project, shift_and_add


def pixel_centres(geometry):
    return (geometry.corner[axis] + (np.arange(geometry.shape[axis]) + 0.5) * geometry.pitch_mm for axis in (0, 1))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("name", SYSTEMS)
def test_projection_equals_the_line_integral_of_a_gaussian(name, side):
    geometry = SYSTEMS[name].geometry((200, 70), 0.5, side)
    grid = geometry.volume_grid((60, 110, 100), (0.5, 0.3, 0.3))
    centre, sigma = np.array([geometry.support_mm + 16, 3, 14 if side == "left" else -14]), 2.5
    z, y, x = np.meshgrid(*(grid.centres(axis) - centre[axis] for axis in range(3)), indexing="ij")
    views = project(np.exp(-(z**2 + y**2 + x**2) / (2 * sigma**2)), grid, geometry)

    pixels = np.stack(np.meshgrid([0], *pixel_centres(geometry), indexing="ij"), axis=-1)[0]
    for view, (source_z, source_y) in zip(views, geometry.sources(), strict=True):
        rays = pixels - (source_z, source_y, 0)
        miss = np.linalg.norm(np.cross(rays, centre - (source_z, source_y, 0)), axis=-1) / np.linalg.norm(rays, axis=-1)
        assert view == pytest.approx(sigma * np.sqrt(2 * np.pi) * np.exp(-(miss**2) / (2 * sigma**2)), abs=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_shift_and_add_equals_a_plain_reference(seed):
    rng = np.random.default_rng(seed)
    geometry = list(SYSTEMS.values())[seed % 3].geometry((150, 40), rng.uniform(0.6, 0.8), ("left", "right")[seed % 2])
    grid = geometry.volume_grid((4, 20, 30), (rng.uniform(1, 6), 0.4, 0.5))
    views = rng.random((len(geometry.angles_deg), *geometry.shape))
    z, y, x = np.meshgrid(*map(grid.centres, range(3)), indexing="ij")
    expected = []
    for view, (source_z, source_y) in zip(views, geometry.sources(), strict=True):
        shadow = np.stack([source_y + (y - source_y) * source_z / (source_z - z), x * source_z / (source_z - z)])
        at = (shadow - np.reshape(geometry.corner, (2, 1, 1, 1))) / geometry.pitch_mm - 0.5
        expected.append(ndimage.map_coordinates(view, at, order=1, mode="nearest"))
    assert shift_and_add(views, geometry, grid) == pytest.approx(np.mean(expected, axis=0), abs=1e-5)


def test_a_voxel_is_the_mean_of_only_the_views_that_see_it():
    geometry = SYSTEMS["siemens"].geometry((60, 20), 1.0)
    volume = shift_and_add(np.ones((25, 60, 20)), geometry, geometry.volume_grid((5, 50, 30), (10, 1, 1)))
    assert volume[..., :15] == pytest.approx(1, abs=1e-5)
    assert not volume[..., 21:].any()


def test_slices_above_the_source_are_refused():
    geometry = SYSTEMS["ge"].geometry((8, 8), 1.0)
    with pytest.raises(InputError, match="not below the source"):
        shift_and_add(np.ones((9, 8, 8)), geometry, geometry.volume_grid((2, 8, 8), (500, 1, 1)))
