"""The default search: peaks of a ladder of differences of Gaussians, in planes that are already in focus.

The response at one ``sigma`` is ``contrast + calm + margin / 2``. ``G`` is a Gaussian mean within the breast::

    contrast = (G(sigma) - G(1.6 sigma)) * image / RMS of the finest detail
    calm = log(G(1.6 sigma) * detail / G(0.8 sigma) * detail)
    margin = log(G(1.6 sigma) * slope)

``detail`` and ``slope``, the gradient from column to column, enter as energies relative to their mean. Gland is as
bright as a mass, but streaked with fat, and its streaks run towards the nipple. A mass is even inside, and its margin
crosses the streaks.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from monai_dbt.detectors.featureless.breast import inner_tissue
from monai_dbt.detectors.featureless.candidates import Candidates
from monai_dbt.detectors.featureless.filtering import difference_of_gaussians, filter_each, masked_gaussian
from monai_dbt.detectors.featureless.planes import Planes

SIDE_PER_SIGMA = 5.0  # of the mass that a filter answers best
_LADDER_STEP = 1.32
_CORE, _SURROUND = 0.8, 1.6  # in sigmas
_DETAIL_MM = 1.0
_PLANES_AT_ONCE = 8
_ENERGY_FLOOR = 0.05  # of the mean, so that a patch clipped by the window is not infinitely calm


class Response(NamedTuple):
    """``(Z, Y, X)`` arrays: the highest response from 0, then the sigma in pixels and the two terms that gave it."""

    value: np.ndarray
    sigma: np.ndarray
    calm: np.ndarray
    margin: np.ndarray


def find_peaks(planes: Planes, sigmas_mm: tuple[float, float], count: int) -> Candidates:
    """The ``count`` highest peaks of ``mass_response``, no two of them over one another."""
    pixel_mm, mask = planes.grid.spacing[1], inner_tissue(planes.array, planes.grid.spacing[1])
    rows, columns = (ndimage.find_objects(mask.astype(np.uint8)) or [np.s_[0:1, 0:1]])[0]
    steps = max(round(math.log(sigmas_mm[1] / sigmas_mm[0], _LADDER_STEP)), 1)
    sigmas = np.geomspace(*sigmas_mm, steps + 1) / pixel_mm
    response = mass_response(planes.array[:, rows, columns], mask[rows, columns], sigmas, _DETAIL_MM / pixel_mm)

    is_peak = (response.value == ndimage.maximum_filter(response.value, 3)) & (response.value > 0)
    is_peak &= ndimage.binary_erosion(mask[rows, columns], np.ones((3, 3)))  # what still rises at an edge is no peak
    if len(is_peak) > 4:
        is_peak[[0, -1]] = False
    points = np.argwhere(is_peak)
    points = points[_apart(points[:, 1:], _SURROUND * response.sigma[is_peak], response.value[is_peak], count)]
    score, sigma, calm, margin = (each[*points.T] for each in response)
    centres, half = points[:, 1:] + (rows.start + 0.5, columns.start + 0.5), SIDE_PER_SIGMA / 2 * sigma[:, None]
    found = Candidates.on_grid(np.hstack([centres - half, centres + half]), points[:, 0], score, planes.grid)
    return found._replace(cues={"calm": calm, "margin": margin, "log_sigma": np.log(sigma * pixel_mm)})


def mass_response(images: np.ndarray, mask: np.ndarray, sigmas: np.ndarray, finest: float) -> Response:
    """The response of ``(Z, Y, X)`` images within a ``(Y, X)`` mask, at the best of ``sigmas`` for each voxel.

    ``sigmas`` and ``finest``, the blur that fine detail does not survive, are in pixels.
    """
    best = Response(*np.zeros((4, *images.shape), np.float32))
    if images.shape[2] < 2 or not mask.any() or not np.ptp(images[:, mask]):
        return best
    parts = [np.s_[first : first + _PLANES_AT_ONCE] for first in range(0, len(images), _PLANES_AT_ONCE)]
    smooth = np.concatenate(filter_each(lambda part: masked_gaussian(images[part], finest, mask), parts))
    (detail, typical), (slope, _) = _energy(images - smooth, mask), _energy(np.gradient(images, axis=2), mask)

    def log_mean(energy: np.ndarray, sigma: float) -> np.ndarray:
        return np.log(masked_gaussian(energy, sigma, mask), out=np.zeros(energy.shape, np.float32), where=mask)

    def respond(part: slice) -> None:
        for sigma in sigmas:
            contrast = difference_of_gaussians(images[part], (sigma, _SURROUND * sigma), mask) / typical
            calm = log_mean(detail[part], _SURROUND * sigma) - log_mean(detail[part], _CORE * sigma)
            margin = log_mean(slope[part], _SURROUND * sigma)
            value = contrast + calm + margin / 2
            higher = value > best.value[part]
            for kept, new in zip(best, (value, sigma, calm, margin), strict=True):
                np.copyto(kept[part], new, where=higher)

    filter_each(respond, parts)
    return best


def _energy(values: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, float]:
    """The squares of ``(Z, Y, X)`` values relative to their mean within ``mask``, and the root of that mean."""
    typical = math.sqrt(np.square(values[:, mask]).mean()) or 1.0
    return np.square(values / typical) + _ENERGY_FLOOR, typical


def _apart(centres: np.ndarray, radii: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """The indices of the best points, skipping each that lies within its own radius, or a better one's, of that one."""
    left, kept = np.argsort(-scores, kind="stable"), list[int]()
    while len(left) and len(kept) < count:
        kept.append(top := left[0])
        left = left[np.hypot(*(centres[left] - centres[top]).T) >= np.maximum(radii[left], radii[top])]
    return np.array(kept, int)
