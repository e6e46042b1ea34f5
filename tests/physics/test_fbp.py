import numpy as np
import pytest

from monai_dbt.core import InputError, Projections
from monai_dbt.core.geometry import SYSTEMS
from monai_dbt.physics import project, reconstruct, reconstruction_grid


def bead_in_slab(name, side="left"):
    """The contrast of a small bead at slice 9, row 30 and column 17."""
    geometry = SYSTEMS[name].geometry((240, 60), 0.4, side)
    grid = geometry.volume_grid((30, 80, 50), (1.0, 0.4, 0.4))
    slab = np.full(grid.shape, 0.05)
    plain = reconstruct(Projections(project(slab, grid, geometry), geometry), grid)
    slab[9, 29:32, 16:19] += 0.1 * np.outer((1, 2, 1), (1, 2, 1)) / 4
    return reconstruct(Projections(project(slab, grid, geometry), geometry), grid) - plain.astype(float)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("name", SYSTEMS)
def test_a_bead_lands_on_itself(name, side):
    contrast = bead_in_slab(name, side)
    assert np.unravel_index(contrast.argmax(), contrast.shape) == (9, 30, 17)


def test_out_of_its_plane_a_bead_is_smeared_along_the_sweep_and_more_so_by_a_wider_arc():
    narrow, wide = bead_in_slab("hologic"), bead_in_slab("siemens")
    assert 0.5 > narrow[19].max() / narrow.max() > wide[19].max() / wide.max() > 0.01
    rows, columns = np.nonzero(narrow[24] > 0.3 * narrow[24].max())
    assert np.ptp(rows) > 2 * np.ptp(columns)


def test_the_default_grid_covers_detector_and_breast():
    projections = Projections(np.zeros((9, 50, 30), np.float32), SYSTEMS["ge"].geometry((50, 30), 0.2), 40.5)
    assert reconstruction_grid(projections).shape == (41, 50, 30)
    assert reconstruction_grid(projections, 0.4, 0.5).shape == (81, 25, 15)


@pytest.mark.parametrize(
    ("thickness", "pixel_mm", "words"), [(None, 1, "thickness"), (50, 0, "0.02"), (90, 0.02, "GB")]
)
def test_an_impossible_grid_is_refused(thickness, pixel_mm, words):
    projections = Projections(np.zeros((9, 50, 30), np.float32), SYSTEMS["ge"].geometry((50, 30), 5.0), thickness)
    with pytest.raises(InputError, match=words):
        reconstruction_grid(projections, pixel_mm)


def test_empty_projections_are_refused():
    projections = Projections(np.zeros((9, 50, 30), np.float32), SYSTEMS["ge"].geometry((50, 30), 1.0), 20)
    with pytest.raises(InputError, match="nothing but air"):
        reconstruct(projections, reconstruction_grid(projections))
