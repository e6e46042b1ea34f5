"""A simulated exposure: the detector's field, the projections and their noise."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from monai_dbt.core.geometry import Geometry, Grid, Projections, Side, System
from monai_dbt.physics.anatomy import VICTRE_ATTENUATION, attenuation_table
from monai_dbt.physics.phantom import Breast
from monai_dbt.physics.rays import project

PHOTONS_PER_MM2 = 2e5  # Counted behind the breast, over all views; the exposure control holds this at any thickness.
ELECTRONIC_NOISE = 3.0  # In photons, for each unbinned detector pixel.
OVERSAMPLING = 1.5  # The phantom is drawn this much finer than detector and volume.


def scan_breast(
    breast: Breast, system: System, pixel_mm: float, rng: np.random.Generator, chest_wall: Side = "left"
) -> Projections:
    """Take noisy projections of a simulated breast.

    Args:
        breast: what is scanned.
        system: the scanner.
        pixel_mm: the pixel size of the volume to be made. The detector is binned to about that size.
        rng: decides the noise.
        chest_wall: the edge of the image at which the chest wall lies.

    Examples:
        >>> import numpy as np
        >>> from monai_dbt import core, physics
        >>> rng, system = np.random.default_rng(0), core.System("mine", 3, 20, 650, 40, 20, 1.0, (300, 200))
        >>> len(physics.scan_breast(physics.Breast(rng, "cc", 0.1, scale=0.4), system, 1.0, rng).array)
        3
    """
    extent = breast.outline.extent
    geometry = _field(system, extent, pixel_mm)
    voxel = min(pixel_mm, geometry.pitch_mm) / OVERSAMPLING
    layers = math.ceil(extent[0] / np.clip(1.25 * pixel_mm, 0.25, 0.5))
    shape = (layers, math.ceil(extent[1] / voxel), math.ceil(extent[2] / voxel))
    grid = geometry.volume_grid(shape, (extent[0] / layers, voxel, voxel))
    drawn = breast.layers(grid.centres(0) - system.support_mm, grid.centres(1), grid.centres(2))
    scan = _expose(drawn, grid, geometry, system, rng)
    if chest_wall == "left":
        return scan
    mirrored = system.geometry(geometry.shape, geometry.pitch_mm, "right")
    return replace(scan, array=scan.array[..., ::-1], geometry=mirrored)


def scan_labels(
    labels: np.ndarray,
    voxel_mm: float,
    system: System,
    pixel_mm: float,
    rng: np.random.Generator,
    attenuation: Mapping[int, float] = VICTRE_ATTENUATION,
) -> Projections:
    """Take noisy projections of a phantom of tissue labels, which lies on the support with the chest wall at column 0.

    Args:
        labels: integers of shape (Z, Y, X).
        voxel_mm: the side of its cubic voxels.
        system: the scanner.
        pixel_mm: the pixel size of the volume to be made. The detector is binned to about that size.
        rng: decides the noise.
        attenuation: each label's attenuation per millimetre. The default has VICTRE's labels.

    Examples:
        >>> import numpy as np
        >>> from monai_dbt import core, physics
        >>> fat, system = np.ones((30, 40, 20), int), core.System("mine", 3, 20, 650, 40, 20, 1.0, (300, 200))
        >>> physics.scan_labels(fat, 1.0, system, 1.0, np.random.default_rng(0)).thickness_mm
        30.0
    """
    table = attenuation_table(labels, attenuation)
    depth, rows, columns = labels.shape
    geometry = _field(system, (depth * voxel_mm, rows * voxel_mm, columns * voxel_mm), pixel_mm)
    grid = geometry.volume_grid((depth, rows, columns), (voxel_mm, voxel_mm, voxel_mm))
    return _expose((table[layer] for layer in labels), grid, geometry, system, rng)


def _field(system: System, extent: tuple[float, float, float], pixel_mm: float) -> Geometry:
    """The part of the detector that holds the shadows of a (z, y, x) box, binned to about ``pixel_mm``."""
    pitch = round(system.pitch_mm * max(round(pixel_mm / system.pitch_mm), 1), 6)
    source_z, source_y = system.geometry().sources()[0]
    enlargement = source_z / (source_z - system.support_mm - extent[0])
    shadow = (extent[1] * enlargement + 2 * abs(source_y) * (enlargement - 1), extent[2] * enlargement)
    rows, columns = (min(mm, size * system.pitch_mm) / pitch for mm, size in zip(shadow, system.detector, strict=True))
    return system.geometry((round(rows), round(columns)), pitch)


def _expose(
    layers: Iterable[np.ndarray], grid: Grid, geometry: Geometry, system: System, rng: np.random.Generator
) -> Projections:
    views = project(layers, grid, geometry)
    middle = views[len(views) // 2]
    typical = float(np.median(middle[middle >= middle.max() / 2]))
    in_air = PHOTONS_PER_MM2 * geometry.pitch_mm**2 / len(views) * math.exp(typical)
    electronic = (ELECTRONIC_NOISE * geometry.pitch_mm / system.pitch_mm) ** 2
    for view in views:
        counts = in_air * np.exp(-view)  # Tens of photons at the least, so Poisson noise is close to normal.
        counts += np.sqrt(counts + electronic) * rng.standard_normal(view.shape, np.float32)
        view[:] = -np.log(np.maximum(counts, 1) / in_air)
    return Projections(views, geometry, round(grid.shape[0] * grid.spacing[0], 6))
