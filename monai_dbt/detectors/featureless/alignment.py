"""Checks that projections and a stored volume show the same breast in the same place."""

import numpy as np

from monai_dbt.core.errors import InputError
from monai_dbt.core.geometry import Grid, Projections
from monai_dbt.detectors.featureless.breast import inner_tissue
from monai_dbt.detectors.featureless.filtering import difference_of_gaussians, filter_each
from monai_dbt.detectors.featureless.planes import Planes
from monai_dbt.detectors.featureless.stage_one import bin_views
from monai_dbt.physics.rays import shift_and_add

_PIXEL_MM, _PLANES = 0.8, 6
_DETAIL = (0.7, 1.4)  # in pixels: the band in which the two are compared
_LEAST_CORRELATION = 0.2


def require_aligned(projections: Projections, volume: Grid, slices: Planes) -> None:
    """Raise ``InputError`` unless the views, shifted and added on ``volume``, show the detail of ``slices``.

    Otherwise a candidate found in the views would be marked at another place in the slices.
    """
    stored = slices.resampled(_PIXEL_MM, volume.shape[0] * volume.spacing[0] // _PLANES)
    binned = bin_views(projections, _PIXEL_MM)
    added = shift_and_add(binned.array, binned.geometry, Grid(stored.grid.shape, stored.grid.spacing, volume.corner))
    mask = inner_tissue(stored.array, _PIXEL_MM)
    ours, theirs = filter_each(
        lambda planes: difference_of_gaussians(planes, _DETAIL, mask)[:, mask], (added, stored.array)
    )
    upright, reversed_ = _correlation(ours, theirs), _correlation(ours, theirs[::-1])
    if upright < max(_LEAST_CORRELATION, reversed_):
        raise InputError(
            f"The projections do not show this volume: their detail correlates at {upright:.2f}, and at "
            f"{reversed_:.2f} with the slices in reverse. The volume must be of the same scan, start at the support "
            "and lie as the views do; check both geometries, or leave out the projections to search the slices."
        )


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Of the signs, so that a few strong edges do not decide."""
    return float(np.mean(np.sign(first) * np.sign(second))) if first.size else 0.0
