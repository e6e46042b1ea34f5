"""Ellipsoids and tubes, drawn one layer at a time. Points are (z, y, x) in mm, and ``y`` and ``x`` ascend."""

from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np

EDGE_MM = 0.5  # Surfaces fade over this distance, which stands in for partial volume.


@dataclass(frozen=True, eq=False)
class Ellipsoids:
    """``centres`` is (N, 3). The columns of ``axes[n]`` (N, 3, 3) are the semi-axes of ellipsoid ``n``."""

    centres: np.ndarray
    axes: np.ndarray

    @cached_property
    def reach(self) -> np.ndarray:
        """(N, 3): how far each extends from its centre along z, y and x."""
        return np.linalg.norm(self.axes, axis=2)

    @cached_property
    def _forms(self) -> np.ndarray:
        return np.linalg.inv(self.axes @ self.axes.transpose(0, 2, 1))

    @cached_property
    def bounds(self) -> np.ndarray:
        """(2, 3): the lowest and highest corner of the box around them all."""
        return np.stack([(self.centres - self.reach).min(axis=0), (self.centres + self.reach).max(axis=0)])

    def nearest_two(self, z: float, y: np.ndarray, x: np.ndarray, limit: float) -> np.ndarray:
        """(2, Y, X): squared distances to the two nearest centres, each in its own radii, cut at ``limit`` radii."""
        return _nearest_two(self.centres, self._forms, self.reach, z, y, x, limit)

    def paint(self, layer: np.ndarray, z: float, y: np.ndarray, x: np.ndarray, value: float, edge_mm: float) -> None:
        """Replace the tissue of ``layer`` inside their union, whose surface fades over about ``edge_mm``."""
        low, high = self.bounds + np.array([[-edge_mm], [edge_mm]])
        if low[0] < z < high[0]:
            rows, columns = (slice(*np.searchsorted(at, (low[i], high[i]))) for i, at in ((1, y), (2, x)))
            fade = edge_mm / float(self.reach.mean())
            radii = np.sqrt(self.nearest_two(z, y[rows], x[columns], 1 + fade)[0])
            layer[rows, columns] += (value - layer[rows, columns]) * np.clip(0.5 + (1 - radii) / fade, 0, 1)


def tubes_along(paths: np.ndarray, radii: np.ndarray, value: float) -> np.ndarray:
    """Rows of ``start (3), end (3), radius, attenuation`` for (N, points, 3) paths with (N, points - 1) radii."""
    starts, ends = paths[:, :-1].reshape(-1, 3), paths[:, 1:].reshape(-1, 3)
    return np.column_stack([starts, ends, radii.ravel(), np.full(len(starts), value)])


@numba.njit(nogil=True, cache=True, fastmath=True)
def paint_tubes(layer: np.ndarray, z: float, y: np.ndarray, x: np.ndarray, tubes: np.ndarray, base: float) -> None:
    """Raise ``layer`` to the attenuation of the tubes that cross it, fading to ``base`` at their walls."""
    for n in range(len(tubes)):
        z0, y0, x0, z1, y1, x1, radius, value = tubes[n]
        reach = radius + EDGE_MM / 2
        if not min(z0, z1) - reach < z < max(z0, z1) + reach:
            continue
        dz, dy, dx = z1 - z0, y1 - y0, x1 - x0
        squared_length = dz * dz + dy * dy + dx * dx + 1e-9
        first, last = np.searchsorted(x, min(x0, x1) - reach), np.searchsorted(x, max(x0, x1) + reach)
        for row in range(np.searchsorted(y, min(y0, y1) - reach), np.searchsorted(y, max(y0, y1) + reach)):
            for column in range(first, last):
                pz, py, px = z - z0, y[row] - y0, x[column] - x0
                along = min(max((pz * dz + py * dy + px * dx) / squared_length, 0.0), 1.0)
                distance = np.sqrt((pz - along * dz) ** 2 + (py - along * dy) ** 2 + (px - along * dx) ** 2)
                cover = min((reach - distance) / EDGE_MM, 1.0)
                layer[row, column] = max(layer[row, column], base + (value - base) * cover)


@numba.njit(nogil=True, cache=True, fastmath=True)
def _nearest_two(
    centres: np.ndarray, forms: np.ndarray, reach: np.ndarray, z: float, y: np.ndarray, x: np.ndarray, limit: float
) -> np.ndarray:
    found = np.full((2, len(y), len(x)), limit * limit, np.float32)
    for n in range(len(centres)):
        (cz, cy, cx), form = centres[n], forms[n]
        dz = z - cz
        if abs(dz) >= limit * reach[n, 0]:
            continue
        first, last = np.searchsorted(x, cx - limit * reach[n, 2]), np.searchsorted(x, cx + limit * reach[n, 2])
        offsets = (x[first:last] - cx).astype(np.float32)
        for row in range(np.searchsorted(y, cy - limit * reach[n, 1]), np.searchsorted(y, cy + limit * reach[n, 1])):
            dy = y[row] - cy
            a = np.float32(form[2, 2])  # Along the row, the squared distance is a dx^2 + b dx + c.
            b = np.float32(2 * (form[0, 2] * dz + form[1, 2] * dy))
            c = np.float32(form[0, 0] * dz * dz + 2 * form[0, 1] * dz * dy + form[1, 1] * dy * dy)
            if c - b * b / (4 * a) < limit * limit:
                nearest, second = found[0, row, first:last], found[1, row, first:last]
                for i in range(len(offsets)):
                    squared = (a * offsets[i] + b) * offsets[i] + c
                    second[i] = min(second[i], max(nearest[i], squared))
                    nearest[i] = min(nearest[i], squared)
    return found
