"""The regions that stage 2 compares."""

import numpy as np
from scipy import ndimage, stats

from monai_dbt.core.boxes import box_areas, box_centres
from monai_dbt.detectors.featureless.planes import Planes, resize
from monai_dbt.detectors.featureless.settings import StageTwo
from monai_dbt.metrics.information import MAX_BINS, bin_regions

_REGION_PER_MARK = 1.3  # where regions are in proportion to their marks
_SIDES_MM = (4.0, 100.0)
_EDGE_BLUR = 0.6  # in pixels


def cut_regions(slices: Planes, boxes: np.ndarray, places: np.ndarray, settings: StageTwo) -> np.ndarray:
    """``(N, pixels, pixels)`` uint8 squares around ``(N, 4)`` boxes in millimetres, in the slices at ``places``.

    Each spans the grey values from its own lowest to its own highest. Beyond the image's edge the tissue is
    mirrored, and a slab ends at the first or last slice.
    """
    (step, *pixel), corner = slices.grid.spacing, np.array(slices.grid.corner[1:])
    in_proportion = (_REGION_PER_MARK * np.sqrt(box_areas(boxes))).clip(*_SIDES_MM)
    sides = in_proportion if settings.region_mm is None else np.full(len(boxes), settings.region_mm)
    reach = int(settings.slab_mm / 2 / step)
    regions = np.empty((len(boxes), settings.pixels, settings.pixels), np.float32)
    for region, centre, side, place in zip(regions, box_centres(boxes), sides, places, strict=True):
        low, high = (centre - side / 2 - corner) / pixel, (centre + side / 2 - corner) / pixel
        first, stop = np.floor(low).astype(int), np.ceil(high).astype(int)
        rows, columns = map(_mirrored, first, stop, slices.array.shape[1:])
        slab = slices.array[max(place - reach, 0) : place + reach + 1, rows[:, None], columns]
        region[:] = resize(slab.mean(axis=0, dtype=np.float32), (*(low - first), *(high - first)), region.shape)
    return bin_regions(regions, MAX_BINS)


def as_compared(regions: np.ndarray, settings: StageTwo) -> np.ndarray:
    """``(N, ...)`` bin numbers: of the grey values in equal steps, or of the edges' strength in equal shares."""
    if settings.picture == "grey":
        return (regions.astype(np.uint16) * settings.bins // MAX_BINS).astype(np.uint8)
    blurred = ndimage.gaussian_filter(regions.astype(np.float32), (0, _EDGE_BLUR, _EDGE_BLUR))
    edges = np.hypot(*np.gradient(blurred, axis=(1, 2)))
    ranks = stats.rankdata(edges.reshape(len(regions), settings.pixels**2), "min", axis=1) - 1
    return (ranks * settings.bins // settings.pixels**2).astype(np.uint8).reshape(regions.shape)


def _mirrored(first: int, stop: int, size: int) -> np.ndarray:
    """The indices ``first`` to ``stop`` of an axis that is mirrored at both ends."""
    folded = np.arange(first, stop) % (2 * size)
    return np.minimum(folded, 2 * size - 1 - folded)
