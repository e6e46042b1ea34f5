"""The default search: peaks of a ladder of differences of Gaussians, in planes that are already in focus.

At each ``sigma``, with ``G`` a Gaussian mean within the breast and ``e`` the energy of the finest detail::

    contrast = (G(sigma) - G(1.6 sigma)) * image / sqrt(mean e)
    calm = log(G(1.6 sigma) * e / G(0.55 sigma) * e)

Gland is as bright as a mass, but streaked with fat. A mass is even inside and, in its plane, sharp at the margin.
"""

import math

import numpy as np
from scipy import ndimage

from monai_dbt.detectors.featureless.breast import inner_tissue
from monai_dbt.detectors.featureless.candidates import Candidates
from monai_dbt.detectors.featureless.filtering import difference_of_gaussians, filter_each, masked_gaussian
from monai_dbt.detectors.featureless.planes import Planes

SIDE_PER_SIGMA = 5.0  # of the mass that a filter answers best
_LADDER_STEP = 1.32
_CORE, _SURROUND = 0.55, 1.6  # in sigmas
_DETAIL_MM = 1.0
_CALM_WEIGHT = 0.8
_PLANES_AT_ONCE = 8
_ENERGY_FLOOR = 0.05  # of the mean, so that a patch clipped by the window is not infinitely calm


def find_peaks(planes: Planes, sigmas_mm: tuple[float, float], count: int) -> Candidates:
    """The ``count`` highest peaks of ``contrast + 0.8 calm``, no two of them over one another."""
    pixel_mm, mask = planes.grid.spacing[1], inner_tissue(planes.array, planes.grid.spacing[1])
    rows, columns = (ndimage.find_objects(mask.astype(np.uint8)) or [np.s_[0:1, 0:1]])[0]
    steps = max(round(math.log(sigmas_mm[1] / sigmas_mm[0], _LADDER_STEP)), 1)
    sigmas = np.geomspace(*sigmas_mm, steps + 1) / pixel_mm
    response, rung = mass_response(planes.array[:, rows, columns], mask[rows, columns], sigmas, _DETAIL_MM / pixel_mm)

    is_peak = (response == ndimage.maximum_filter(response, 3)) & (response > 0)
    is_peak &= ndimage.binary_erosion(mask[rows, columns], np.ones((3, 3)))  # what still rises at an edge is no peak
    if len(response) > 4:
        is_peak[[0, -1]] = False
    points, scores, sizes = np.argwhere(is_peak), response[is_peak], sigmas[rung[is_peak]]
    kept = _apart(points[:, 1:], _SURROUND * sizes, scores, count)
    centres, half = points[kept, 1:] + (rows.start + 0.5, columns.start + 0.5), SIDE_PER_SIGMA / 2 * sizes[kept, None]
    return Candidates.on_grid(np.hstack([centres - half, centres + half]), points[kept, 0], scores[kept], planes.grid)


def mass_response(
    images: np.ndarray, mask: np.ndarray, sigmas: np.ndarray, detail: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each voxel of ``(Z, Y, X)`` images: the highest response, from 0, and the index of the sigma that gave it.

    ``mask`` is ``(Y, X)``. ``sigmas`` and ``detail``, the blur that fine detail does not survive, are in pixels.
    """
    best, rung = np.zeros(images.shape, np.float32), np.zeros(images.shape, np.uint8)
    if not mask.any() or not np.ptp(images[:, mask]):
        return best, rung
    parts = [np.s_[first : first + _PLANES_AT_ONCE] for first in range(0, len(images), _PLANES_AT_ONCE)]
    energy = (
        np.concatenate(filter_each(lambda part: images[part] - masked_gaussian(images[part], detail, mask), parts)) ** 2
    )
    typical = float(energy[:, mask].mean())
    energy = energy / typical + _ENERGY_FLOOR

    def respond(part: slice) -> None:
        for index, sigma in enumerate(sigmas):
            around, within = (masked_gaussian(energy[part], share * sigma, mask) for share in (_SURROUND, _CORE))
            calm = np.log(np.divide(around, within, out=np.ones_like(around), where=mask))
            contrast = difference_of_gaussians(images[part], (sigma, _SURROUND * sigma), mask) / math.sqrt(typical)
            response = contrast + _CALM_WEIGHT * calm
            rung[part][response > best[part]] = index
            np.maximum(best[part], response, out=best[part])

    filter_each(respond, parts)
    return best, rung


def _apart(centres: np.ndarray, radii: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """The indices of the best points, skipping each that lies within its own radius, or a better one's, of that one."""
    left, kept = np.argsort(-scores, kind="stable"), list[int]()
    while len(left) and len(kept) < count:
        kept.append(top := left[0])
        left = left[np.hypot(*(centres[left] - centres[top]).T) >= np.maximum(radii[left], radii[top])]
    return np.array(kept, int)
