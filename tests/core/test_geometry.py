from dataclasses import replace

import numpy as np
import pytest

from monai_dbt.core import InputError, Projections
from monai_dbt.core.geometry import SYSTEMS, get_system


def test_the_source_swings_about_the_pivot():
    sources = SYSTEMS["siemens"].geometry().sources()
    assert sources[12] == pytest.approx((650, 0))
    assert sources[-1] == pytest.approx((47 + 603 * 0.906308, 603 * 0.422618), abs=1e-3)  # At 25 degrees.


@pytest.mark.parametrize(("side", "columns"), [("left", (0.25, 1.75)), ("right", (-1.75, -0.25))])
def test_a_volume_lies_on_the_support_against_the_chest_wall(side, columns):
    grid = SYSTEMS["ge"].geometry(chest_wall=side).volume_grid((3, 6, 4), (1.0, 0.5, 0.5))
    assert [tuple(grid.centres(axis)[[0, -1]]) for axis in range(3)] == [(22.5, 24.5), (-1.25, 1.25), columns]


@pytest.mark.parametrize(
    "change",
    [{"angles_deg": (0.0,)}, {"angles_deg": (1.0, 1.0)}, {"pitch_mm": np.nan}, {"support_mm": -1}, {"source_mm": 30}],
)
def test_an_impossible_geometry_is_refused(change):
    with pytest.raises(InputError):
        replace(SYSTEMS["ge"].geometry(), **change)


def test_projections_must_fit_their_geometry():
    with pytest.raises(InputError, match=r"\(9, 4, 5\)"):
        Projections(np.zeros((8, 4, 5), np.float32), SYSTEMS["ge"].geometry((4, 5)))


def test_an_unknown_system_lists_the_known_ones():
    with pytest.raises(InputError, match="ge, hologic, siemens"):
        get_system("fuji")
