"""Where source, detector and voxels are during a tomosynthesis scan.

Positions are millimetres in array order ``(z, y, x)``. ``z`` is the height above the detector. ``y`` grows with the
row and is the direction in which the source travels. ``x`` grows with the column. The source stays above ``x = 0``,
the chest wall, so the beam is half a cone, and ``x`` is negative where the chest wall is the image's right edge.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from monai_dbt.core.errors import InputError, unknown_name

Side = Literal["left", "right"]


@dataclass(frozen=True)
class Grid:
    """Where the voxels of a volume lie in the scanner.

    Args:
        shape: the number of slices, rows and columns.
        spacing: the distances between them, in millimetres.
        corner: the (z, y, x) of the first voxel's outer corner, in millimetres.

    Examples:
        >>> from monai_dbt.core import Grid
        >>> Grid((2, 100, 80), (1.0, 0.5, 0.5), (25.0, -25.0, 0.0)).centres(0).tolist()
        [25.5, 26.5]
    """

    shape: tuple[int, int, int]
    spacing: tuple[float, float, float]
    corner: tuple[float, float, float]

    def centres(self, axis: int) -> np.ndarray:
        """The positions of the voxel centres along one axis."""
        return self.corner[axis] + (np.arange(self.shape[axis]) + 0.5) * self.spacing[axis]

    def binned(self, factor: int) -> "Grid":
        """The same slices with larger pixels: pixel ``i`` covers pixels ``i * factor`` up to ``(i + 1) * factor``."""
        slices, rows, columns = self.shape
        dz, dy, dx = self.spacing
        return Grid((slices, -(-rows // factor), -(-columns // factor)), (dz, dy * factor, dx * factor), self.corner)


@dataclass(frozen=True)
class Geometry:
    """The geometry of one scan: a source that moves on an arc above a detector that stands still.

    Args:
        angles_deg: each view's angle from the vertical, positive towards higher rows.
        source_mm: the height of the source above the detector, at angle 0.
        pivot_mm: the height of the arc's centre.
        support_mm: the height of the underside of the breast.
        pitch_mm: the size of the detector's pixels.
        shape: the detector's rows and columns.
        corner: the (y, x) of its first pixel's outer corner, in millimetres.

    Examples:
        >>> from monai_dbt.core import Geometry
        >>> Geometry((-7.5, 0, 7.5), 700, 0, 25, 0.5, (400, 300), (-100, 0)).sources()[1].tolist()
        [700.0, 0.0]
    """

    angles_deg: tuple[float, ...]
    source_mm: float
    pivot_mm: float
    support_mm: float
    pitch_mm: float
    shape: tuple[int, int]
    corner: tuple[float, float]

    def __post_init__(self) -> None:
        angles = self.angles_deg
        if len(angles) < 2 or len(set(angles)) < len(angles) or not all(abs(angle) <= 60 for angle in angles):
            raise InputError(f"a scan needs two or more views at different angles within 60 degrees, not {angles}")
        if not 0 < self.pitch_mm < math.inf:
            raise InputError(f"the detector pitch must be a positive number of mm, not {self.pitch_mm}")
        if not (0 <= self.support_mm < self.source_mm / 2 < math.inf and abs(self.pivot_mm) < self.source_mm / 2):
            raise InputError(
                f"the breast support ({self.support_mm:g} mm above the detector) and the pivot ({self.pivot_mm:g} mm) "
                f"must lie near the detector, far below the source ({self.source_mm:g} mm); check the distances"
            )

    @property
    def chest_wall(self) -> Side:
        """The edge of the image at which the chest wall lies."""
        return "right" if self.corner[1] + self.shape[1] * self.pitch_mm / 2 < 0 else "left"

    def sources(self) -> np.ndarray:
        """``(views, 2)``: the (z, y) of the source in each view."""
        angles, radius = np.radians(self.angles_deg), self.source_mm - self.pivot_mm
        return np.stack([self.pivot_mm + radius * np.cos(angles), radius * np.sin(angles)], axis=1)

    def binned(self, factor: int) -> "Geometry":
        """The geometry of views whose pixel ``i`` is the mean of pixels ``i * factor`` up to ``(i + 1) * factor``."""
        rows, columns = self.shape
        return replace(self, pitch_mm=self.pitch_mm * factor, shape=(rows // factor, columns // factor))

    def volume_grid(self, shape: tuple[int, int, int], spacing: tuple[float, float, float]) -> Grid:
        """Where a stored volume lies: on the support, against the chest wall, its middle row under the source."""
        corner = _corner(shape[1] * spacing[1], shape[2] * spacing[2], self.chest_wall)
        return Grid(shape, spacing, (self.support_mm, *corner))


@dataclass(frozen=True)
class System:
    """A make of scanner, with ``views`` spread evenly over ``arc_deg`` and a ``detector`` of (rows, columns).

    The other fields are those of ``Geometry``.

    Examples:
        >>> from monai_dbt.core import System
        >>> System("mine", 3, 20, 650, 40, 20, 0.1, (3000, 2400)).geometry().angles_deg
        (-10.0, 0.0, 10.0)
    """

    name: str
    views: int
    arc_deg: float
    source_mm: float
    pivot_mm: float
    support_mm: float
    pitch_mm: float
    detector: tuple[int, int]

    def geometry(
        self, shape: tuple[int, int] | None = None, pitch_mm: float | None = None, chest_wall: Side = "left"
    ) -> Geometry:
        """A scan with evenly spread views, on the whole detector or on ``shape`` pixels of ``pitch_mm``."""
        shape, pitch = shape or self.detector, self.pitch_mm if pitch_mm is None else pitch_mm
        angles = tuple(np.linspace(-self.arc_deg / 2, self.arc_deg / 2, self.views).round(6).tolist())
        corner = _corner(shape[0] * pitch, shape[1] * pitch, chest_wall)
        return Geometry(angles, self.source_mm, self.pivot_mm, self.support_mm, pitch, shape, corner)


SYSTEMS = {
    system.name: system
    for system in (
        System("hologic", 15, 15.0, 700.0, 0.0, 25.0, 0.14, (2048, 1664)),
        System("siemens", 25, 50.0, 650.0, 47.0, 17.0, 0.085, (3584, 2816)),
        System("ge", 9, 25.0, 660.0, 40.0, 22.0, 0.1, (3062, 2394)),
    )
}


def get_system(system: str | System) -> System:
    """The preset of that name; a :class:`System` passes through."""
    if isinstance(system, System):
        return system
    if system not in SYSTEMS:
        raise unknown_name("system", system, SYSTEMS)
    return SYSTEMS[system]


@dataclass(frozen=True, eq=False)
class Projections:
    """The raw views of one scan.

    Args:
        array: float32 line integrals of attenuation, as (views, rows, columns). Air is 0 and dense tissue is high.
        geometry: where source and detector were.
        thickness_mm: that of the compressed breast, where known.

    Examples:
        >>> from monai_dbt import io
        >>> views = io.read_projections("cohort/projections/sim0-00002.dcm")
        >>> len(views.array), views.geometry.angles_deg[0]
        (15, -7.5)
    """

    array: np.ndarray
    geometry: Geometry
    thickness_mm: float | None = None

    def __post_init__(self) -> None:
        expected = (len(self.geometry.angles_deg), *self.geometry.shape)
        if self.array.shape != expected:
            raise InputError(f"the geometry describes views of shape {expected}, but the array is {self.array.shape}")


def _corner(height_mm: float, width_mm: float, chest_wall: Side) -> tuple[float, float]:
    return -height_mm / 2, 0.0 if chest_wall == "left" else -width_mm
