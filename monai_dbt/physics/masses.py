"""Masses: a cluster of ellipsoids, with spicules where the shape has them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from monai_dbt.physics import anatomy
from monai_dbt.physics.anatomy import wander
from monai_dbt.physics.solids import Ellipsoids, paint_tubes, tubes_along

# For each shape: how many lobes it has, their radii and their distances from the centre, in radii of the core.
_LOBES = {
    "round": (5, (0.75, 0.9), (0.15, 0.35)),
    "lobulated": (9, (0.45, 0.7), (0.55, 0.85)),
    "spiculated": (30, (0.2, 0.45), (0.6, 0.95)),
}
MASS_SHAPES = tuple(_LOBES)


@dataclass(frozen=True, eq=False)
class Mass:
    """One mass. Its box is ``body.bounds``; the spicules reach beyond it."""

    shape: str
    body: Ellipsoids
    spicules: np.ndarray
    margin_mm: float
    obscured: bool = False

    def moved(self, offset: np.ndarray, obscured: bool) -> "Mass":
        """The same mass, shifted by (z, y, x)."""
        body = Ellipsoids(self.body.centres + offset, self.body.axes)
        return replace(self, body=body, spicules=self.spicules + np.r_[offset, offset, 0, 0], obscured=obscured)

    def turned(self, degrees: float) -> "Mass":
        """The same mass, turned about the axis from chest wall to nipple, with its box centred on the origin."""
        turn = Rotation.from_euler("z", degrees, degrees=True).as_matrix()  # The third axis, which here is x.
        body = Ellipsoids(self.body.centres @ turn.T, turn @ self.body.axes)
        spicules = np.hstack([self.spicules[:, :3] @ turn.T, self.spicules[:, 3:6] @ turn.T, self.spicules[:, 6:]])
        return replace(self, body=body, spicules=spicules).moved(-body.bounds.mean(axis=0), self.obscured)

    def paint(self, layer: np.ndarray, z: float, y: np.ndarray, x: np.ndarray) -> None:
        """Replace the tissue of a (Y, X) layer of attenuation."""
        paint_tubes(layer, z, y, x, self.spicules, anatomy.FAT)
        self.body.paint(layer, z, y, x, anatomy.MASS, self.margin_mm)


def grow_mass(rng: np.random.Generator, shape: str, size_mm: float, max_depth_mm: float) -> Mass:
    """A mass whose box is centred on the origin, with sides, seen from above, of geometric mean ``size_mm``."""
    lobes, radii, distances = _LOBES[shape]
    centres = np.vstack([np.zeros(3), _directions(rng, lobes) * rng.uniform(*distances, (lobes, 1))])
    stretch = np.exp(abs(rng.normal(0, 0.17)))
    oval = Rotation.from_euler("x", rng.uniform(0, np.pi)).as_matrix() * (1, stretch, 1 / stretch)  # Turns about z.
    unit = Ellipsoids(centres @ oval.T, oval * np.r_[1, rng.uniform(*radii, lobes)][:, None, None])

    low, high = unit.bounds
    sides = high - low
    depth = min(size_mm * rng.uniform(0.85, 1.05), max_depth_mm)  # Compression flattens it a little.
    scale = np.array([depth / sides[0], *[size_mm / np.sqrt(sides[1] * sides[2])] * 2])
    body = Ellipsoids((unit.centres - (low + high) / 2) * scale, unit.axes * scale[:, None])
    if shape == "spiculated":
        return Mass(shape, body, _spicules(rng, sides * scale / 2), rng.uniform(0.7, 1.3))
    return Mass(shape, body, np.empty((0, 8)), rng.uniform(0.5, 1.5))


def _spicules(rng: np.random.Generator, radii: np.ndarray) -> np.ndarray:
    """Tapering rays from just under the surface, most of them near the plane of compression."""
    count, steps, radius = int(rng.integers(25, 50)), 8, float(radii[1:].mean())
    directions = _directions(rng, count, flatten=0.4)
    lengths = (5 + 0.9 * radius) * rng.uniform(0.6, 1.7, count)
    paths = wander(rng, 0.6 * radii * directions, radii * directions, lengths, steps, 0.12)
    widths = (0.7 + 0.06 * radius) * rng.uniform(0.6, 1.3, (count, 1)) * np.linspace(1, 0.25, steps)
    return tubes_along(paths, widths, anatomy.MASS)


def _directions(rng: np.random.Generator, count: int, flatten: float = 1.0) -> np.ndarray:
    vectors = rng.standard_normal((count, 3)) * (flatten, 1, 1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
