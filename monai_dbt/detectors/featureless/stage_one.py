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
from monai_dbt.core.volume import foreign_level
from monai_dbt.detectors.featureless.filtering import bin_pixels, difference_of_gaussians, filter_each, masked_gaussian
from monai_dbt.detectors.featureless.planes import Planes, inner_tissue, without_foreign_matter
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
_SIDE_PER_SIGMA = 5.0  # Of the mass that a filter answers best.
_LADDER_STEP = 1.32
_CORE, _SURROUND = 0.8, 1.6  # In sigmas.
_DETAIL_MM = 1.0
_PLANES_AT_ONCE = 8
_ENERGY_FLOOR = 0.05  # Of the mean, so that a patch clipped by the window is not infinitely calm.


class Candidates(NamedTuple):
    """The places that stage 1 proposes in one volume.

    Args:
        boxes: ``(N, 4)`` boxes as (top, left, bottom, right), in millimetres from the volume's corner.
        depths: ``(N,)`` depths of focus, in millimetres from its first slice.
        scores: ``(N,)`` scores.
        cues: more ``(N,)`` columns, by name, for the blend to weigh.

    Examples:
        >>> import numpy as np
        >>> from monai_dbt.detectors.featureless import Candidates
        >>> Candidates(np.zeros((2, 4)), np.array([5, 20]), np.array([0.1, 0.7])).best(1).depths.tolist()
        [20]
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
    """Find the candidates in a scan's raw projections.

    The ``threshold`` method is the paper's: it decides in each view, then shifts and adds the decisions.
    The ``peaks`` method shifts and adds the ramp-filtered views, and decides in the planes.

    Args:
        projections: the views and their geometry.
        volume: the place of the reconstructed slices in the scanner. Only this is searched.
        settings: the method and its settings.

    Examples:
        >>> from monai_dbt import io, physics
        >>> from monai_dbt.detectors.featureless import StageOne, search_projections
        >>> views = io.read_projections("cohort/projections/sim0-00002.dcm")
        >>> search_projections(views, physics.reconstruction_grid(views), StageOne(candidates=1)).boxes.shape
        (1, 4)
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
    """Find the candidates in reconstructed slices. This always uses ``find_peaks``, as there are no views to agree.

    Examples:
        >>> from monai_dbt import io
        >>> from monai_dbt.detectors.featureless import Planes, StageOne, search_slices
        >>> slices = Planes.read(io.open_volume("cohort/images/sim0-00002.dcm"), pixel_mm=0.8)
        >>> search_slices(slices, StageOne(candidates=1)).boxes.shape
        (1, 4)
    """
    planes = slices.resampled(settings.pixel_mm, settings.plane_mm)
    return find_peaks(planes, settings.sigmas_mm, settings.candidates, settings.margin, settings.robust)


def suspicious_in_view(view: np.ndarray, pitch_mm: float, settings: StageOne) -> np.ndarray:
    """Mark the suspicious pixels of one projection as the paper does: cut out the breast, filter, then threshold.

    Args:
        view: line integrals of shape (rows, columns).
        pitch_mm: the size of its pixels.
        settings: give the filter's two sigmas and the threshold's rule.

    Examples:
        >>> from monai_dbt import io
        >>> from monai_dbt.detectors.featureless import make_settings, suspicious_in_view
        >>> views = io.read_projections("cohort/projections/sim0-00002.dcm")
        >>> marked = suspicious_in_view(views.array[7], views.geometry.pitch_mm, make_settings("paper").stage_one)
        >>> bool(0 < marked.mean() < 0.5)
        True
    """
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


def find_peaks(
    planes: Planes, sigmas_mm: tuple[float, float], count: int, margin: float = 0.5, robust: bool = True
) -> Candidates:
    """Find the highest peaks of ``mass_response`` in planes that are in focus. No two lie over one another.

    Args:
        planes: slices with square pixels.
        sigmas_mm: the ends of the ladder of filters. A filter answers best to a mass five times its sigma across.
        count: the most peaks to give.
        margin: the weight of that term of the response.
        robust: whether to leave implants and the paddle out of the search.

    Examples:
        >>> from monai_dbt import io
        >>> from monai_dbt.detectors.featureless import Planes, find_peaks
        >>> planes = Planes.read(io.open_volume("cohort/images/sim0-00002.dcm"), pixel_mm=0.8)
        >>> find_peaks(planes, sigmas_mm=(2.2, 6.6), count=1).boxes.shape
        (1, 4)
    """
    pixel_mm, mask = planes.grid.spacing[1], inner_tissue(planes.array, planes.grid.spacing[1], robust)
    rows, columns = (ndimage.find_objects(mask.astype(np.uint8)) or [np.s_[0:1, 0:1]])[0]
    steps = max(round(math.log(sigmas_mm[1] / sigmas_mm[0], _LADDER_STEP)), 1)
    sigmas = np.geomspace(*sigmas_mm, steps + 1) / pixel_mm
    images, mask = planes.array[:, rows, columns], mask[rows, columns]
    if robust:
        mask = without_foreign_matter(images, mask, foreign_level(planes.array), pixel_mm)
    response = mass_response(images, mask, sigmas, _DETAIL_MM / pixel_mm, margin)

    is_peak = (response.value == ndimage.maximum_filter(response.value, 3)) & (response.value > 0)
    is_peak &= ndimage.minimum_filter(mask, 3, mode="constant", axes=(-2, -1))  # A rise towards an edge is no peak.
    if len(is_peak) > 4:
        is_peak[[0, -1]] = False
    points = np.argwhere(is_peak)
    points = points[_apart(points[:, 1:], _SURROUND * response.sigma[is_peak], response.value[is_peak], count)]
    score, sigma, calm, edges = (each[*points.T] for each in response)
    centres, half = points[:, 1:] + (rows.start + 0.5, columns.start + 0.5), _SIDE_PER_SIGMA / 2 * sigma[:, None]
    found = Candidates.on_grid(np.hstack([centres - half, centres + half]), points[:, 0], score, planes.grid)
    return found._replace(cues={"calm": calm, "margin": edges, "log_sigma": np.log(sigma * pixel_mm)})


def mass_response(
    images: np.ndarray, mask: np.ndarray, sigmas: np.ndarray, finest: float, margin: float = 0.5
) -> Response:
    """How much each voxel looks like the centre of a mass, at the best of several sizes.

    The response at one ``sigma`` is a weighted sum of three terms, where ``G`` is a Gaussian mean within the mask::

        contrast = (G(sigma) - G(1.6 sigma)) * image / RMS of the finest detail
        calm = log(G(1.6 sigma) * detail / G(0.8 sigma) * detail)
        margin = log(G(1.6 sigma) * slope)

    ``detail`` and ``slope``, the gradient from column to column, enter as energies relative to their mean. Gland is as
    bright as a mass, but streaked with fat, and its streaks run towards the nipple. A mass is even inside, and its
    margin crosses the streaks.

    Args:
        images: planes of shape (Z, Y, X).
        mask: the tissue to search, as (Y, X) or (Z, Y, X).
        sigmas: the filters' sizes, in pixels.
        finest: the blur, in pixels, that fine detail does not survive.
        margin: the weight of the third term. The others have weight 1.

    Examples:
        >>> import numpy as np
        >>> from monai_dbt.detectors.featureless import mass_response
        >>> disc = np.hypot(*np.ogrid[-20:21, -30:11]) < 6
        >>> response = mass_response(disc[None] * 1.0, np.ones(disc.shape, bool), np.array([2.5]), finest=1)
        >>> np.argwhere(response.value == response.value.max()).tolist()
        [[0, 20, 30]]
    """
    best, inside = Response(*np.zeros((4, *images.shape), np.float32)), np.broadcast_to(mask, images.shape)
    if images.shape[2] < 2 or not mask.any() or not np.ptp(images[inside]):
        return best
    parts = [np.s_[first : first + _PLANES_AT_ONCE] for first in range(0, len(images), _PLANES_AT_ONCE)]

    def within(part: slice) -> np.ndarray:
        return mask if mask.ndim == 2 else mask[part]

    def log_mean(energy: np.ndarray, part: slice, sigma: float) -> np.ndarray:
        mean = masked_gaussian(energy[part], sigma, within(part))
        return np.log(mean, out=np.zeros(mean.shape, np.float32), where=inside[part])

    def respond(part: slice) -> None:
        for sigma in sigmas:
            contrast = difference_of_gaussians(images[part], (sigma, _SURROUND * sigma), within(part)) / typical
            calm = log_mean(detail, part, _SURROUND * sigma) - log_mean(detail, part, _CORE * sigma)
            edges = log_mean(slope, part, _SURROUND * sigma) if margin else 0
            value = contrast + calm + margin * edges
            higher = value > best.value[part]
            for kept, new in zip(best, (value, sigma, calm, edges), strict=True):
                np.copyto(kept[part], new, where=higher)

    smooth = np.concatenate(filter_each(lambda part: masked_gaussian(images[part], finest, within(part)), parts))
    (detail, typical), (slope, _) = _energy(images - smooth, inside), _energy(np.gradient(images, axis=2), inside)
    filter_each(respond, parts)
    return best


def _energy(values: np.ndarray, inside: np.ndarray) -> tuple[np.ndarray, float]:
    """The squares of values relative to their mean ``inside``, and the root of that mean."""
    typical = math.sqrt(np.square(values[inside]).mean()) or 1.0
    return np.square(values / typical) + _ENERGY_FLOOR, typical


def _apart(centres: np.ndarray, radii: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """The indices of the best points, skipping each that lies within its own radius, or a better one's, of that one."""
    left, kept = np.argsort(-scores, kind="stable"), list[int]()
    while len(left) and len(kept) < count:
        kept.append(top := left[0])
        left = left[np.hypot(*(centres[left] - centres[top]).T) >= np.maximum(radii[left], radii[top])]
    return np.array(kept, int)
