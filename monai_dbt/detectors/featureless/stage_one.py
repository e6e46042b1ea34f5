"""Stage 1, from projections or, as a variant, from reconstructed slices."""

from dataclasses import replace

import numpy as np

from monai_dbt.core.geometry import Grid, Projections
from monai_dbt.detectors.featureless.breast import breast_mask, optimal_threshold
from monai_dbt.detectors.featureless.candidates import Candidates
from monai_dbt.detectors.featureless.filtering import bin_pixels, difference_of_gaussians, filter_each
from monai_dbt.detectors.featureless.peaks import find_peaks
from monai_dbt.detectors.featureless.planes import Planes
from monai_dbt.detectors.featureless.settings import StageOne
from monai_dbt.detectors.featureless.thresholding import adaptive_threshold, components_in_focus
from monai_dbt.physics.fbp import equalise_thickness, reconstruct
from monai_dbt.physics.rays import shift_and_add

_AT_ORIGIN = (0.0, 0.0, 0.0)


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
