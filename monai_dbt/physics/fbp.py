"""Filtered backprojection, with the steps that make its slices readable: thickness equalisation and a breast mask."""

import math
from dataclasses import replace

import numpy as np
import scipy.fft
from scipy import ndimage

from monai_dbt.core.errors import InputError
from monai_dbt.core.geometry import Geometry, Grid, Projections
from monai_dbt.core.parallel import map_in_threads
from monai_dbt.physics.rays import enlarge, focus_on_slice

MAX_VOXELS = 2_000_000_000
STORED_BITS = 12
FAT_LEVEL = 1200  # The stored value of the breast's background; air is 0.
WINDOW = (600, 3000)  # The stored values to show as black and white.
_GAIN = 2000.0  # Stored values for one unit of the filtered line integral.
_FINEST_MM = 0.3  # Along the source's path, finer detail is mostly noise that the ramp would amplify.
_FAT_QUANTILE = 0.1
_RIM_MM = 28.0  # This far from the skin line a compressed breast has reached its full thickness.
_BROAD_MM, _BROAD_SHARE = 12.0, 0.55  # What counts as broad contrast, and how much of it is removed.
_TISSUE_SHARE = 0.06  # Of the breast's highest attenuation: anything lower is air.


def reconstruct(projections: Projections, grid: Grid) -> np.ndarray:
    """Reconstruct readable slices on a grid by filtered backprojection, as a (Z, Y, X) array of 12-bit integers.

    Air is 0 and dense tissue is bright. Like a scanner's own slices, the values show contrast with the surrounding
    fat, not absolute attenuation.

    Examples:
        >>> from monai_dbt import io, physics
        >>> views = io.read_projections("cohort/projections/sim0-00002.dcm")
        >>> physics.reconstruct(views, physics.reconstruction_grid(views, slice_mm=4)).dtype.name
        'uint16'
    """
    geometry, views = projections.geometry, projections.array
    highest = float(np.quantile(views[len(views) // 2, ::4, ::4], 0.99))
    if not highest > 0:
        raise InputError("the projections show nothing but air; they must be line integrals, with dense tissue high")
    air = _TISSUE_SHARE * highest
    response = ramp_response(geometry, grid.shape[0] * grid.spacing[0], grid.spacing[1])
    key_views = np.argsort(geometry.angles_deg)[sorted({0, len(views) // 2, len(views) - 1})]
    shadows = [(ndimage.uniform_filter(views[view], 3) > air).astype(np.float32) for view in key_views]
    key_geometry = replace(geometry, angles_deg=tuple(geometry.angles_deg[view] for view in key_views))
    volume = np.empty(grid.shape, np.uint16)

    def prepare(view: np.ndarray) -> np.ndarray:
        return filter_view(equalise_thickness(view, geometry.pitch_mm, air), response)

    def fill(index: int) -> None:
        values = np.clip(FAT_LEVEL + _GAIN * focus_on_slice(filtered, geometry, grid, index), 1, 2**STORED_BITS - 1)
        volume[index] = values * (focus_on_slice(shadows, key_geometry, grid, index) > 0.6)

    filtered = map_in_threads(prepare, list(views))
    map_in_threads(fill, range(grid.shape[0]))
    return volume


def reconstruction_grid(projections: Projections, pixel_mm: float | None = None, slice_mm: float = 1.0) -> Grid:
    """The grid that covers the whole detector and the breast's thickness, by default with the detector's pixel size.

    Examples:
        >>> from monai_dbt import io, physics
        >>> views = io.read_projections("cohort/projections/sim0-00002.dcm")
        >>> physics.reconstruction_grid(views, pixel_mm=0.5).spacing
        (1.0, 0.5, 0.5)
    """
    geometry = projections.geometry
    pixel_mm = geometry.pitch_mm if pixel_mm is None else pixel_mm
    if projections.thickness_mm is None:
        raise InputError("the breast's thickness is unknown; give thickness_mm when reading the projections")
    if not (0.02 <= pixel_mm <= 5 and 0.1 <= slice_mm <= 20):
        raise InputError(f"pixels must be 0.02 to 5 mm and slices 0.1 to 20 mm apart, not {pixel_mm} and {slice_mm}")
    rows, columns = (max(round(size * geometry.pitch_mm / pixel_mm), 1) for size in geometry.shape)
    shape = (math.ceil(projections.thickness_mm / slice_mm - 1e-6), rows, columns)
    if math.prod(shape) > MAX_VOXELS:
        raise InputError(f"a volume of {shape} voxels would exceed 4 GB; choose larger pixels or fewer slices")
    return geometry.volume_grid(shape, (slice_mm, pixel_mm, pixel_mm))


def ramp_response(geometry: Geometry, thickness_mm: float, pixel_mm: float) -> np.ndarray:
    """The filter along the source's path, at the ``rfft`` frequencies of a view padded to twice its rows.

    It undoes the overlap of the views in frequency space. Below ``1 / (thickness * arc)`` they all overlap and it is
    flat; above, it rises as a ramp until they no longer do. A Hann window halves it at the volume's finest detail.
    """
    frequency = np.fft.rfftfreq(2 * scipy.fft.next_fast_len(geometry.shape[0], real=True), geometry.pitch_mm)
    ramp = frequency * thickness_mm * np.radians(np.ptp(geometry.angles_deg))
    rising = np.sqrt((1 + ramp**2) / (1 + (ramp / len(geometry.angles_deg)) ** 2))
    cutoff = 1 / max(pixel_mm, geometry.pitch_mm, _FINEST_MM)
    return (rising * np.cos(np.pi / 2 * np.minimum(frequency / cutoff, 1)) ** 2).astype(np.float32)


def filter_view(view: np.ndarray, response: np.ndarray) -> np.ndarray:
    """Filter each column of a view, mirrored at its ends so that the detector's edge does not ring."""
    rows, padded = len(view), 2 * (len(response) - 1)
    before = (padded - rows) // 2
    spectrum = scipy.fft.rfft(np.pad(view, ((before, padded - rows - before), (0, 0)), "symmetric"), axis=0)
    return scipy.fft.irfft(spectrum * response[:, None], axis=0)[before : before + rows].copy()


def equalise_thickness(view: np.ndarray, pitch_mm: float, air: float) -> np.ndarray:
    """Subtract the breast's own thickness, which falls towards the skin line and would swamp all other contrast.

    It is taken as the darkest tenth of the view at each distance from the skin line, and, in the last few
    millimetres, where it falls too steeply for that, as the view's local mean. As in a scanner's processing, part of
    the remaining broad contrast goes too, so that fat and dense gland fit one window.
    """
    factor = max(round(0.8 / pitch_mm), 1)
    cell_mm, (rows, columns) = factor * pitch_mm, np.array(view.shape) // factor
    coarse = view[: rows * factor, : columns * factor].reshape(rows, factor, columns, factor).mean(axis=(1, 3))
    tissue = coarse > air
    if tissue.all() or not tissue.any():
        return view - np.quantile(coarse, _FAT_QUANTILE).astype(np.float32)
    inset = ndimage.gaussian_filter(ndimage.distance_transform_edt(tissue, cell_mm), 1.5)
    order = np.argsort(inset[tissue], kind="stable")
    bands = min(40, len(order))
    members = order[: len(order) // bands * bands].reshape(bands, -1)
    levels = np.maximum.accumulate(np.quantile(coarse[tissue][members], _FAT_QUANTILE, axis=1))
    profile = np.interp(np.minimum(inset, _RIM_MM), inset[tissue][members].mean(axis=1), levels)
    near_skin = np.exp(-((inset / 6) ** 2))
    thickness = profile + near_skin * (ndimage.gaussian_filter(coarse, 0.8 / cell_mm) - profile)
    broad = ndimage.gaussian_filter((coarse - thickness)[::4, ::4], _BROAD_MM / (4 * cell_mm))
    thickness += _BROAD_SHARE * (1 - near_skin) * enlarge(broad, 4, coarse.shape)
    return view - enlarge(thickness, factor, view.shape)
