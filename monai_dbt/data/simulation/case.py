"""One simulated view, alone or as part of an exam: the breast, its scan, the volume and the boxes of its masses."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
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
VIEWS = ("lcc", "rcc", "lmlo", "rmlo")
_OBLIQUE_DEG = 45.0
_STRETCH = 0.08  # The standard deviation of the share by which a mass's distance from the nipple differs between views.
_PLACEMENTS = 60  # Tries to put one mass into both views. It shrinks with each.
_CANCER_SHARES = {"round": 0.15, "lobulated": 0.45, "spiculated": 0.85}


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
    """Simulate one view of one patient in memory.

    Args:
        seed: gives the same breast on any system, at any pixel size, and with or without its masses.
        with_mass: whether the breast holds one or two masses, or none.
        system: ``"hologic"``, ``"siemens"``, ``"ge"`` or a ``monai_dbt.core.System``.
        pixel_mm: the size of the volume's pixels. Slices are 1 mm apart.
        settings: the population, which is ``"default"``, ``"tiny"``, ``"hard"`` or a ``CohortSettings``.

    Examples:
        >>> from monai_dbt.data import simulate_case
        >>> case = simulate_case(seed=7, pixel_mm=1, settings="tiny")
        >>> case.volume.ndim, case.lesions[0]["kind"]
        (3, 'mass')
    """
    system, settings = get_system(system), get_settings(settings)
    require_scan_options(seed, pixel_mm)
    anatomy, disease, exposure = np.random.default_rng(seed).spawn(3)
    view = str(anatomy.choice(VIEWS))
    density, fraction = _draw_density(anatomy, settings)
    breast = Breast(anatomy, view[1:], fraction, settings.breast_scale)
    for shape, size, obscured in _draw_masses(disease, settings) if with_mass else ():
        while breast.add_mass(disease, shape, size, obscured) is None and size > 2:
            size *= 0.8  # A thin breast has no room for a large mass.
    return _scan(breast, view, density, fraction, system, pixel_mm, exposure)


def simulate_exam_view(
    seed: tuple[int, ...], view: str, with_mass: bool, system: System, pixel_mm: float, settings: CohortSettings
) -> SimulatedCase:
    """One of the four ``VIEWS`` of a patient. Her masses are in one breast, and each shows in both of its views.

    The views share her density and her build. The tissue's pattern is drawn anew for each.
    """
    patient, disease, build, *others = np.random.SeedSequence(seed).spawn(3 + 2 * len(VIEWS))
    anatomies, exposures = (dict(zip(VIEWS, others[first::2], strict=True)) for first in (0, 1))
    density, fraction = _draw_density(np.random.default_rng(patient), settings)
    rng = np.random.default_rng(disease)
    diseased = with_mass and view[0] == rng.choice(["l", "r"])

    def grow(name: str) -> Breast:
        anatomy = np.random.default_rng(anatomies[view[0] + name])
        return Breast(anatomy, name, fraction, settings.breast_scale, np.random.default_rng(build))

    breasts = {name: grow(name) for name in (("cc", "mlo") if diseased else (view[1:],))}
    for shape, size, obscured in _draw_masses(rng, settings) if diseased else ():
        _add_to_both_views(breasts["cc"], breasts["mlo"], rng, shape, size, obscured)
    exposure = np.random.default_rng(exposures[view])
    case = _scan(breasts[view[1:]], view, density, fraction, system, pixel_mm, exposure)
    found = ["cancer" if rng.random() < _CANCER_SHARES[lesion["shape"]] else "benign" for lesion in case.lesions]
    lesions = [row | {"mass_number": n + 1, "pathology": found[n]} for n, row in enumerate(case.lesions)]
    worst = "cancer" if "cancer" in found else "benign" if found else "normal"
    return replace(case, facts=case.facts | {"pathology": worst}, lesions=lesions)


def _scan(
    breast: Breast,
    view: str,
    density: str,
    fraction: float,
    system: System,
    pixel_mm: float,
    exposure: np.random.Generator,
) -> SimulatedCase:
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


def _draw_density(rng: np.random.Generator, settings: CohortSettings) -> tuple[str, float]:
    """A density class, and a share of gland within it."""
    density = str(rng.choice(list(GLANDULAR_FRACTIONS), p=settings.density_shares))
    return density, rng.uniform(*GLANDULAR_FRACTIONS[density])


def _draw_masses(rng: np.random.Generator, settings: CohortSettings) -> Iterator[tuple[str, float, bool]]:
    """The shape and size of one or two masses, and whether each is to lie within gland."""
    quantiles = ndtr(np.log(np.divide(settings.mass_range_mm, settings.median_mass_mm)) / _SIZE_SPREAD)
    for _ in range(1 + (rng.random() < settings.second_mass)):
        size = settings.median_mass_mm * math.exp(_SIZE_SPREAD * ndtri(rng.uniform(*quantiles)))
        yield str(rng.choice(MASS_SHAPES)), size, rng.random() < settings.obscured


def _add_to_both_views(
    cc: Breast, mlo: Breast, rng: np.random.Generator, shape: str, size_mm: float, obscured: bool
) -> None:
    """Put one mass into both views at about the same distance from the nipple, or into neither."""
    for attempt in range(_PLACEMENTS):
        if mass := cc.add_mass(rng, shape, size_mm * 0.97**attempt, obscured):
            distance = float(np.linalg.norm(mass.body.bounds.mean(axis=0) - cc.outline.nipple))
            if mlo.place_mass(rng, mass.turned(_OBLIQUE_DEG), obscured, distance * rng.normal(1, _STRETCH)):
                return
            cc.masses.pop()
