"""The shape of a compressed left breast: z from the support, y from the image's middle row, x from the chest wall."""

import numpy as np
from scipy.interpolate import RectBivariateSpline
from scipy.spatial import KDTree

_MARGIN_MM = 6.0  # Of air around the breast.


class Outline:
    """A random outline for the ``view`` ``"cc"`` or ``"mlo"``; ``scale`` 1 is a breast of ordinary size.

    ``extent`` is the (z, y, x) size of the box around it, ``nipple`` a (z, y, x) point, and ``rim`` the width over
    which the thickness falls to nothing.
    """

    def __init__(self, rng: np.random.Generator, view: str, thickness_mm: float, scale: float) -> None:
        size = scale * (thickness_mm / 59) ** 0.4 * rng.uniform(0.88, 1.12)
        self.thickness = float(max(round(thickness_mm * scale**0.8), 20))
        self.length = 88 * size * rng.uniform(0.85, 1.15)
        self.rim = min(0.36 * self.thickness, 0.3 * self.length)
        above, below = size * rng.uniform(0.9, 1.1, 2) * ((100, 62) if view == "mlo" else (78, 78))

        # The skin line is x as a function of y, with the nipple at y = 0: a superellipse centred behind the wall.
        y = np.linspace(-2 * above, 1.5 * below, 3000)
        behind, roundness = rng.uniform(0.05, 0.3) * self.length, rng.uniform(1.5, 2.1)
        inside = np.maximum(1 - np.abs(y / np.where(y < 0, above, below)) ** rng.uniform(1.75, 2.2), 0)
        x = (self.length + behind) * inside ** (1 / roundness) - behind
        x += 0.02 * self.length * np.sin(y / (18 * size) + rng.uniform(0, 6.3)) * np.tanh(np.abs(y) / 30)
        top = y[x > 0][0] - _MARGIN_MM
        self._muscle = (0.0, 1.0)  # Its width at the top of the image, and its length.
        if view == "mlo":  # The tail runs off the top of the image, towards the armpit.
            top = -1.15 * above
            tail = self.length * rng.uniform(0.35, 0.5) + 0.12 * (y - top) - 3 * np.maximum(y, 0)
            x = 9 * size * np.logaddexp(x / (9 * size), tail / (9 * size))
            self._muscle = (self.length * rng.uniform(0.25, 0.4), -top * rng.uniform(0.7, 1.05))
        bottom = y[x > 0][-1] + _MARGIN_MM
        y -= (top + bottom) / 2
        self.extent = (self.thickness, float(bottom - top), float(x.max() + _MARGIN_MM + 2))
        self.nipple = np.array([self.thickness / 2, y[x.argmax()], x.max()])

        rows, columns = np.arange(top - bottom - 8, bottom - top + 12, 4) / 2, np.arange(-2, self.extent[2] + 4, 2)
        points = np.stack(np.meshgrid(rows, columns, indexing="ij"), axis=-1)
        skin = np.column_stack([y, x])[x > 1 - behind]
        distance = KDTree(skin).query(points)[0]
        signed = np.where(columns < np.interp(rows, y, x)[:, None], distance, -distance)
        self._inset = RectBivariateSpline(rows, columns, signed)

    def inset(self, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """(Y, X): how far each point lies inside the skin line, seen from above. Negative in air."""
        return self._inset(y, x).astype(np.float32)

    def muscle_depth(self, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """(Y, X): how far each point lies behind the edge of the pectoral muscle. Negative in front of it."""
        width, length = self._muscle
        if not width:
            return np.full((len(y), len(x)), -1e3, np.float32)
        down = np.maximum(y[:, None] + self.extent[1] / 2, 0) / length
        return (width * (1 - down**1.3) - x).astype(np.float32)
