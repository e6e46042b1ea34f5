"""Stage 1: candidates from projections or, as a variant, from reconstructed slices."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage

from monai_dbt.core.boxes import box_areas, boxes_to_columns
from monai_dbt.core.geometry import Grid, Projections
from monai_dbt.detectors.featureless.filtering import bin_pixels, difference_of_gaussians, filter_each, masked_gaussian
from monai_dbt.detectors.featureless.planes import Planes, inner_tissue
from monai_dbt.detectors.featureless.settings import StageOne
from monai_dbt.detectors.featureless.thresholding import (
    adaptive_threshold,
    breast_mask,
    components_in_focus,
    optimal_threshold,
)
from monai_dbt.io.source import VolumeSource
from monai_dbt.physics.fbp import equalise_thickness, reconstruct
from monai_dbt.physics.rays import shift_and_add

_AT_ORIGIN = (0.0, 0.0, 0.0)
SIDE_PER_SIGMA = 5.0  # of the mass that a filter answers best
_LADDER_STEP = 1.32
_CORE, _SURROUND = 0.8, 1.6  # in sigmas
_DETAIL_MM = 1.0
_PLANES_AT_ONCE = 8
_ENERGY_FLOOR = 0.05  # of the mean, so that a patch clipped by the window is not infinitely calm


class Candidates(NamedTuple):
    """``(N, 4)`` boxes and ``(N,)`` depths of focus, in millimetres from the volume's corner, and ``(N,)`` scores.

    ``cues`` are more ``(N,)`` columns, by name, for the blend to weigh.
    """

    boxes: np.ndarray
    depths: np.ndarray
    scores: np.ndarray
    cues: Mapping[str, np.ndarray] = {}

    @classmethod
    def on_grid(cls, boxes: np.ndarray, planes: np.ndarray, scores: np.ndarray, grid: Grid) -> "Candidates":
        """From boxes in the pixels of ``grid`` and indices of its planes."""
        return cls(boxes * np.tile(grid.spacing[1:], 2) + np.tile(grid.corner[1:], 2), grid.centres(0)[planes], scores)

    def best(self, count: int) -> "Candidates":
        """At most ``count``, by falling score."""
        order = np.argsort(-self.scores, kind="stable")[:count]
        cues = {name: column[order] for name, column in self.cues.items()}
        return Candidates(self.boxes[order], self.depths[order], self.scores[order], cues)

    def marks(self, source: VolumeSource) -> pd.DataFrame:
        """Rows of ``marks.csv``, without ``case``. Boxes end at the image's edge, and are as deep as they are wide."""
        (slices, rows, columns), (step, *pixel) = source.shape, source.spacing
        stored = (self.boxes / np.tile(pixel, 2)).clip(0, (rows, columns) * 2).round(2)
        focus = np.array(source.order)[(self.depths / step).astype(int).clip(0, slices - 1)]
        reach = (np.sqrt(box_areas(self.boxes)) / 2 / step).astype(int)
        first, last = np.maximum(focus - reach, 0), np.minimum(focus + reach, slices - 1)
        depth = {"slice": focus, "z": first, "depth": last - first + 1}
        scores = {name: column.astype(float) for name, column in {"score": self.scores, **self.cues}.items()}
        return pd.DataFrame({**boxes_to_columns(stored), **depth}).round(2).assign(**scores)


def search_projections(projections: Projections, volume: Grid, settings: StageOne) -> Candidates:
    """The candidates within ``volume``, the place of the reconstructed slices in the scanner.

    The ``threshold`` method is the paper's: it decides in each view, then shifts and adds the decisions.
    The ``peaks`` method shifts and adds the ramp-filtered views, and decides in the planes.
    """
    if settings.method == "peaks":
        grid = covering_grid(volume, settings.pixel_mm / 2, settings.plane_mm)
        planes = reconstruct(bin_views(projections, settings.pixel_mm / 2), grid)
        return search_slices(Planes(planes, replace(grid, corner=_AT_ORIGIN)), settings)
    grid = covering_grid(volume, settings.pixel_mm, settings.plane_mm)
    binned = bin_views(projections, settings.pixel_mm)
    marked = filter_each(lambda view: suspicious_in_view(view, binned.geometry.pitch_mm, settings), list(binned.array))
    votes = shift_and_add(np.stack(marked), binned.geometry, grid)
    found = components_in_focus(votes, settings.agreement, settings.focus)
    return Candidates.on_grid(*found, replace(grid, corner=_AT_ORIGIN)).best(settings.candidates)


def search_slices(slices: Planes, settings: StageOne) -> Candidates:
    """The variant for volumes without projections. It always looks for peaks: there are no views to agree."""
    return find_peaks(slices.resampled(settings.pixel_mm, settings.plane_mm), settings.sigmas_mm, settings.candidates)


def suspicious_in_view(view: np.ndarray, pitch_mm: float, settings: StageOne) -> np.ndarray:
    """The paper's steps a and b: the breast's edge, the filter and the adaptive threshold of one ``(Y, X)`` view."""
    mask, (narrow, wide) = breast_mask(view), settings.sigmas_mm
    if settings.equalise:
        view = equalise_thickness(view, pitch_mm, optimal_threshold(view))
    filtered = difference_of_gaussians(view, (narrow / pitch_mm, wide / pitch_mm), mask)
    return adaptive_threshold(filtered, mask, settings.halting)


def bin_views(projections: Projections, pixel_mm: float) -> Projections:
    """The views, binned by the whole factor that comes nearest to ``pixel_mm``."""
    factor = min(round(pixel_mm / projections.geometry.pitch_mm), *projections.geometry.shape)
    if factor <= 1:
        return projections
    views = np.stack(filter_each(lambda view: bin_pixels(view, factor), list(projections.array)))
    return replace(projections, array=views, geometry=projections.geometry.binned(factor))


def covering_grid(volume: Grid, pixel_mm: float, plane_mm: float) -> Grid:
    """The voxels of this size that fit into ``volume``, from its corner."""
    spacing = (plane_mm, pixel_mm, pixel_mm)
    slices, rows, columns = (
        np.maximum(np.multiply(volume.shape, volume.spacing) / spacing + 1e-6, 1).astype(int).tolist()
    )
    return Grid((slices, rows, columns), spacing, volume.corner)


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
