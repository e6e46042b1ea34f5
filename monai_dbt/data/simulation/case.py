"""One simulated patient: her breast, its scan, the reconstructed volume and the boxes of her masses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from monai_dbt.core.errors import InputError
from monai_dbt.core.geometry import Geometry, Grid, Projections, System, get_system
from monai_dbt.data.simulation.settings import GLANDULAR_FRACTIONS, CohortSettings, get_settings
from monai_dbt.physics.fbp import reconstruct
from monai_dbt.physics.masses import MASS_SHAPES
from monai_dbt.physics.phantom import Breast
from monai_dbt.physics.scanner import scan_breast

SLICE_MM = 1.0
PIXEL_RANGE_MM = (0.07, 1.0)
_SIZE_SPREAD = 0.35  # The standard deviation of the logarithm of a mass's size.


@dataclass(frozen=True, eq=False)
class SimulatedCase:
    """``volume`` is (Z, Y, X) uint16 on ``grid``. ``facts`` and ``lesions`` hold columns of the dataset's tables."""

    volume: np.ndarray
    grid: Grid
    projections: Projections
    facts: dict[str, Any]
    lesions: list[dict[str, Any]]


def simulate_case(
    seed: int | tuple[int, ...],
    with_mass: bool = True,
    system: str | System = "hologic",
    pixel_mm: float = 0.4,
    settings: str | CohortSettings = "default",
) -> SimulatedCase:
    """Simulate one case in memory. A seed gives the same breast on any system, at any pixel size, mass or no mass."""
    system, settings = get_system(system), get_settings(settings)
    require_scan_options(seed, pixel_mm)
    anatomy, disease, exposure = np.random.default_rng(seed).spawn(3)
    view = str(anatomy.choice(["lcc", "rcc", "lmlo", "rmlo"]))
    density = str(anatomy.choice(list(GLANDULAR_FRACTIONS), p=settings.density_shares))
    fraction = anatomy.uniform(*GLANDULAR_FRACTIONS[density])
    breast = Breast(anatomy, view[1:], fraction, settings.breast_scale)
    if with_mass:
        _add_masses(breast, disease, settings)

    projections = scan_breast(breast, system, pixel_mm, exposure, "left" if view[0] == "l" else "right")
    grid = covering_grid(projections.geometry, breast.outline.extent, pixel_mm)
    facts = {
        "view": view,
        "density": density,
        "glandular_fraction": round(fraction, 3),
        "thickness_mm": breast.outline.thickness,
    }
    mirror = (1, 1, 1 if view[0] == "l" else -1)
    lesions = [
        {**lesion_row(mass.body.bounds * mirror, grid), "shape": mass.shape, "obscured": mass.obscured}
        for mass in breast.masses
    ]
    return SimulatedCase(reconstruct(projections, grid), grid, projections, facts, lesions)


def covering_grid(geometry: Geometry, extent: Sequence[float], pixel_mm: float) -> Grid:
    """The grid of a volume that holds a (z, y, x) extent in mm."""
    spacing = (SLICE_MM, pixel_mm, pixel_mm)
    slices, rows, columns = (math.ceil(mm / step) for mm, step in zip(extent, spacing, strict=True))
    return geometry.volume_grid((slices, rows, columns), spacing)


def lesion_row(corners: np.ndarray, grid: Grid) -> dict[str, Any]:
    """The row in ``lesions.csv`` of a box with two opposite (z, y, x) corners in mm, z counted from the support."""
    low, high = np.sort(corners - (0, *grid.corner[1:]), axis=0) / grid.spacing
    _, y, x = np.round(low).astype(int).tolist()
    depth, height, width = np.maximum(np.round(high) - np.round(low), 1).astype(int).tolist()
    return {
        "x": x,
        "y": y,
        "width": width,
        "height": height,
        "slice": int((low[0] + high[0]) / 2),
        "depth": depth,
        "kind": "mass",
        "size_mm": round(float(np.sqrt(np.ptp(corners, axis=0)[1:].prod())), 1),
    }


def require_scan_options(seed: int | tuple[int, ...], pixel_mm: float) -> None:
    """Refuse a negative seed, or a pixel size outside ``PIXEL_RANGE_MM``."""
    if np.min(seed) < 0:
        raise InputError(f"the seed must not be negative, but is {seed}")
    if not PIXEL_RANGE_MM[0] <= pixel_mm <= PIXEL_RANGE_MM[1]:
        raise InputError("the pixel size must lie between {} and {} mm, not {}".format(*PIXEL_RANGE_MM, pixel_mm))


def _add_masses(breast: Breast, rng: np.random.Generator, settings: CohortSettings) -> None:
    quantiles = ndtr(np.log(np.divide(settings.mass_range_mm, settings.median_mass_mm)) / _SIZE_SPREAD)
    for _ in range(1 + (rng.random() < settings.second_mass)):
        size = settings.median_mass_mm * math.exp(_SIZE_SPREAD * ndtri(rng.uniform(*quantiles)))
        shape, obscured = str(rng.choice(MASS_SHAPES)), rng.random() < settings.obscured
        while breast.add_mass(rng, shape, size, obscured) is None and size > 2:
            size *= 0.8  # A thin breast has no room for a large mass.
