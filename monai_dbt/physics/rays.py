"""Cone-beam projection and its counterpart, shift-and-add.

A plane parallel to the detector casts a shadow that is the plane itself, enlarged and shifted. Both directions are
therefore sums of resampled images. Each target pixel takes the mean of the source over its own footprint (the
distance-driven model), which becomes linear interpolation where the target is the finer of the two.
"""

from collections.abc import Iterable, Sequence

import numba
import numpy as np

from monai_dbt.core.errors import InputError
from monai_dbt.core.geometry import Geometry, Grid
from monai_dbt.core.parallel import map_in_threads


def project(layers: Iterable[np.ndarray], grid: Grid, geometry: Geometry) -> np.ndarray:
    """Cast the shadows of a volume onto the detector, and return the line integrals as (views, rows, columns).

    Whatever touches a side of the grid is taken to continue beyond it, as the body does.

    Args:
        layers: attenuation per millimetre, as the (Y, X) layers of ``grid``. A generator keeps only one in memory.
        grid: where the layers lie.
        geometry: the scan.

    Examples:
        >>> import numpy as np
        >>> from monai_dbt import core, physics
        >>> geometry = core.System("mine", 3, 20, 650, 40, 20, 1.0, (30, 20)).geometry()
        >>> grid = geometry.volume_grid((40, 30, 20), (1.0, 1.0, 1.0))
        >>> round(float(physics.project(np.full(grid.shape, 0.05), grid, geometry)[1, 15, 0]), 2)
        2.0
    """
    views = np.zeros((len(geometry.angles_deg), *geometry.shape), np.float32)

    def cast(layer: np.ndarray, height: float) -> None:
        first, step = _shadows(height, grid, geometry)
        starts, strides = -first / step, 1 / step
        map_in_threads(lambda n: _add_resampled(layer, starts[n], strides[n], views[n], True), range(len(views)))

    for height, layer in zip(grid.centres(0), layers, strict=True):
        cast(np.ascontiguousarray(layer, np.float32), height)
    y, x = (geometry.corner[axis] + (np.arange(geometry.shape[axis]) + 0.5) * geometry.pitch_mm for axis in (0, 1))
    for view, (source_z, source_y) in zip(views, geometry.sources(), strict=True):
        view *= grid.spacing[0] * np.sqrt(1 + ((y[:, None] - source_y) ** 2 + x**2) / source_z**2)  # Path per layer.
    return views


def shift_and_add(views: np.ndarray, geometry: Geometry, grid: Grid) -> np.ndarray:
    """Backproject any (views, rows, columns) images onto a grid without filtering, as a float32 (Z, Y, X) array.

    A voxel is the mean over the views that see it, and 0 where none does. For binned images pass
    ``geometry.binned(n)``; for a coarse result, ``grid.binned(n)``.

    Examples:
        >>> from monai_dbt import io, physics
        >>> views = io.read_projections("cohort/projections/sim0-00002.dcm")
        >>> grid = physics.reconstruction_grid(views, slice_mm=4)
        >>> physics.shift_and_add(views.array, views.geometry, grid).shape == grid.shape
        True
    """
    expected = (len(geometry.angles_deg), *geometry.shape)
    if views.shape != expected:
        raise InputError(f"the geometry describes views of shape {expected}, but the images are {views.shape}")
    images = list(np.ascontiguousarray(views, np.float32))
    volume = np.empty(grid.shape, np.float32)

    def fill(index: int) -> None:
        volume[index] = focus_on_slice(images, geometry, grid, index)

    map_in_threads(fill, range(grid.shape[0]))
    return volume


def focus_on_slice(views: Sequence[np.ndarray], geometry: Geometry, grid: Grid, index: int) -> np.ndarray:
    """One (Y, X) slice of :func:`shift_and_add`, from contiguous float32 views."""
    first, step = _shadows(grid.centres(0)[index], grid, geometry)
    total = np.zeros(grid.shape[1:], np.float32)
    for view, start, stride in zip(views, first, step, strict=True):
        _add_resampled(view, start, stride, total, False)
    centres = (first[:, [axis]] + step[:, [axis]] * (np.arange(total.shape[axis]) + 0.5) for axis in (0, 1))
    rows, columns = (((at >= 0) & (at < size)) for at, size in zip(centres, geometry.shape, strict=True))
    _divide_by_views(total, rows, columns)
    return total


def enlarge(image: np.ndarray, factor: int, shape: tuple[int, ...]) -> np.ndarray:
    """Undo a binning by ``factor`` with linear interpolation: float32 of ``shape``."""
    enlarged = np.zeros(shape, np.float32)
    _add_resampled(np.ascontiguousarray(image, np.float32), np.zeros(2), np.full(2, 1 / factor), enlarged, True)
    return enlarged


def _shadows(height: float, grid: Grid, geometry: Geometry) -> tuple[np.ndarray, np.ndarray]:
    """For each view, in detector pixels (row, column): where a plane's corner falls, and the size of its pixels."""
    source_z, source_y = geometry.sources().T
    if height >= source_z.min():
        raise InputError(f"a slice {height:g} mm above the detector is not below the source; check the thickness")
    enlargement = (source_z / (source_z - height))[:, None]
    below_source = np.stack([source_y, np.zeros_like(source_y)], axis=1)
    corner = below_source + (grid.corner[1:] - below_source) * enlargement
    return (corner - geometry.corner) / geometry.pitch_mm, grid.spacing[1:] * enlargement / geometry.pitch_mm


@numba.njit(nogil=True, cache=True)
def _taps(start: float, stride: float, targets: int, sources: int, extend: bool) -> tuple[np.ndarray, np.ndarray]:
    """The source pixels that each target pixel overlaps, and their shares: both (taps, targets), in threes."""
    width = max(stride, 1.0)
    taps = (int(np.ceil(width)) + 3) // 3 * 3
    index, share = np.empty((taps, targets), np.uint32), np.zeros((taps, targets), np.float32)
    for target in range(targets):
        centre = start + (target + 0.5) * stride
        low, high = centre - width / 2, centre + width / 2
        for tap in range(taps):
            source = int(np.floor(low)) + tap
            index[tap, target] = min(max(source, 0), sources - 1)
            if extend or 0 <= centre < sources:
                share[tap, target] = max(min(high, source + 1) - max(low, source), 0.0) / width
    return index, share


@numba.njit(nogil=True, cache=True, fastmath=True)
def _add_resampled(source: np.ndarray, start: np.ndarray, stride: np.ndarray, target: np.ndarray, extend: bool) -> None:
    """Add ``source`` to ``target``, whose pixel ``i`` begins at source position ``start + i * stride``."""
    rows, row_share = _taps(start[0], stride[0], target.shape[0], source.shape[0], extend)
    columns, column_share = _taps(start[1], stride[1], target.shape[1], source.shape[1], extend)
    line = np.empty(source.shape[1], np.float32)
    for row in range(target.shape[0]):
        line[:] = 0
        for tap in range(0, len(rows), 3):
            a, b, c = source[rows[tap, row]], source[rows[tap + 1, row]], source[rows[tap + 2, row]]
            u, v, w = row_share[tap, row], row_share[tap + 1, row], row_share[tap + 2, row]
            for column in range(len(line)):
                line[column] += u * a[column] + v * b[column] + w * c[column]
        out = target[row]
        for tap in range(0, len(columns), 3):
            i, j, k = columns[tap], columns[tap + 1], columns[tap + 2]
            p, q, r = column_share[tap], column_share[tap + 1], column_share[tap + 2]
            for column in range(len(out)):
                out[column] += p[column] * line[i[column]] + q[column] * line[j[column]] + r[column] * line[k[column]]


@numba.njit(nogil=True, cache=True)
def _divide_by_views(total: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
    """Divide each pixel by the number of views that hold both its row and its column."""
    seen = np.empty(total.shape[1], np.float32)
    for row in range(total.shape[0]):
        if row == 0 or (rows[:, row] != rows[:, row - 1]).any():
            seen[:] = np.maximum(columns[rows[:, row]].sum(axis=0), 1)
        total[row] /= seen
