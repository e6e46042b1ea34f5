"""A healthy compressed breast: its outline, its tissues' attenuation and texture, and the fibres that run through it.

Positions are those of a left breast: z from the support, y from the image's middle row, x from the chest wall.
"""

from collections.abc import Mapping

import numba
import numpy as np
import scipy.fft
from scipy.interpolate import RectBivariateSpline
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree

from monai_dbt.core.errors import InputError
from monai_dbt.physics.solids import tubes_along

_MARGIN_MM = 6.0  # Of air around the breast.
FAT = 0.0513
GLAND = 0.0767
MASS = 0.0786
SKIN = 0.0841
BLOOD = MUSCLE = MASS  # Our choice: water-like soft tissue.
VICTRE_MASS_LABEL = 200
VICTRE_ATTENUATION = {
    0: 0.0,  # air
    1: FAT,
    2: SKIN,
    29: GLAND,
    33: SKIN,  # nipple
    40: MUSCLE,
    50: 0.0,  # the paddle, which the detector's calibration removes
    88: SKIN,  # ligament
    95: GLAND,  # lobule
    125: GLAND,  # duct
    150: BLOOD,  # artery
    VICTRE_MASS_LABEL: MASS,
    225: BLOOD,  # vein
}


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


def attenuation_table(labels: np.ndarray, attenuation: Mapping[int, float]) -> np.ndarray:
    """A float32 table such that ``table[labels]`` is attenuation. Every label in use must have a value."""
    if labels.ndim != 3 or labels.dtype.kind not in "iu" or not labels.size or labels.min() < 0:
        raise InputError(f"a phantom is a (Z, Y, X) array of integer labels from 0, not {labels.dtype} {labels.shape}")
    used = sorted({int(label) for layer in labels for label in np.flatnonzero(np.bincount(layer.ravel()))})
    if unknown := [label for label in used if label not in attenuation]:
        raise InputError(f"the phantom's labels {unknown} have no attenuation; give each a value per mm")
    table = np.zeros(used[-1] + 1, np.float32)
    table[used] = [attenuation[label] for label in used]
    return table


class Texture:
    """Periodic noise of unit variance, whose power falls as ``f ** -exponent`` for waves below ``longest_mm``.

    It repeats after ``cells``, a power of two, along each axis. A table a quarter as deep suffices, because each of
    its planes is stored shifted by one more row than the one below.
    """

    def __init__(
        self, rng: np.random.Generator, cells: int, cell_mm: float, longest_mm: float, exponent: float
    ) -> None:
        shape = (cells // 4, cells, cells)
        stored_fz, fy = (np.fft.fftfreq(size).astype(np.float32) for size in shape[:2])
        fz = (stored_fz[:, None] - fy + 0.5) % 1 - 0.5
        squared = (fz**2 + fy**2)[..., None] + np.fft.rfftfreq(cells).astype(np.float32) ** 2
        amplitude = (squared + (cell_mm / longest_mm) ** 2) ** (-exponent / 4) * np.exp(-6 * squared)
        white = rng.standard_normal((*squared.shape, 2), np.float32).view(np.complex64)[..., 0]
        table = scipy.fft.irfftn(white * amplitude, shape)
        self._table = (table - table.mean()) / table.std()
        self._cell_mm = cell_mm

    def sample(self, z: float, points: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """(Y, X) values at height ``z`` and (2, Y, X) positions in mm; 0 from column ``ends[row]`` on."""
        index, share = divmod(float(z) / self._cell_mm, 1)
        below, above = (np.roll(self._table[at % len(self._table)], at, 0) for at in (int(index), int(index) + 1))
        return _interpolate(below + (above - below) * share, points, np.float32(1 / self._cell_mm), ends)


@numba.njit(nogil=True, cache=True, fastmath=True)
def _interpolate(tile: np.ndarray, points: np.ndarray, scale: np.float32, ends: np.ndarray) -> np.ndarray:
    values = np.zeros(points.shape[1:], np.float32)
    last, one = np.uint32(len(tile) - 1), np.uint32(1)
    for row in range(len(values)):
        for column in range(ends[row]):
            u, v = points[0, row, column] * scale, points[1, row, column] * scale
            floor_u, floor_v = np.floor(u), np.floor(v)
            i, j = np.uint32(np.int32(floor_u)) & last, np.uint32(np.int32(floor_v)) & last
            k, m = (i + one) & last, (j + one) & last
            upper = tile[i, j] + (tile[i, m] - tile[i, j]) * (v - floor_v)
            lower = tile[k, j] + (tile[k, m] - tile[k, j]) * (v - floor_v)
            values[row, column] = upper + (lower - upper) * (u - floor_u)
    return values


def wander(
    rng: np.random.Generator, starts: np.ndarray, headings: np.ndarray, lengths: np.ndarray, steps: int, sway: float
) -> np.ndarray:
    """(N, steps + 1, 3) smooth random paths from (N, 3) starts. ``sway`` is how far they stray from their headings."""
    noise = gaussian_filter1d(rng.standard_normal((len(starts), steps, 3)), 2.0, axis=1) * (1.0, 2.6, 2.6)
    directions = _unit(_unit(headings)[:, None] + sway * noise)
    moves = np.cumsum(directions * (lengths / steps)[:, None, None], axis=1)
    return np.concatenate([starts[:, None], starts[:, None] + moves], axis=1)


def grow_fibres(rng: np.random.Generator, outline: Outline) -> np.ndarray:
    """All the tubes of one breast; see :func:`~monai_dbt.physics.solids.tubes_along`."""
    return np.concatenate([_vessels(rng, outline), _ducts(rng, outline), _strands(rng, outline)])


def scatter_points(rng: np.random.Generator, outline: Outline, mm3_each: float) -> np.ndarray:
    """(N, 3) points spread evenly at random over the breast's box."""
    count = max(round(float(np.prod(outline.extent)) / mm3_each), 2)
    return (rng.random((count, 3)) - (0, 0.5, 0)) * outline.extent


def _vessels(rng: np.random.Generator, outline: Outline) -> np.ndarray:
    """Trunks that enter at the chest wall and wind towards the nipple, each with two thinner branches."""
    count, steps = rng.integers(4, 9), 48
    starts = rng.uniform((0.12, -0.45, 0), (0.88, 0.45, 0), (count, 3)) * outline.extent
    headings = (outline.nipple - starts) * (0.2, 0.6, 1)
    trunks = wander(rng, starts, headings, outline.length * rng.uniform(0.8, 1.4, count), steps, 0.6)
    radii = rng.uniform(0.6, 1.3, (count, 1)) * np.linspace(1, 0.45, steps)
    parent, fork = np.repeat(np.arange(count), 2), rng.integers(5, steps - 10, 2 * count)
    turned = _unit(headings[parent]) + rng.normal(0, (0.15, 0.9, 0.3), (2 * count, 3))
    branches = wander(rng, trunks[parent, fork], turned, outline.length * rng.uniform(0.3, 0.7, 2 * count), 28, 0.6)
    branch_radii = radii[parent, fork, None] * np.linspace(0.75, 0.35, 28)
    return np.concatenate([tubes_along(*each, BLOOD) for each in ((trunks, radii), (branches, branch_radii))])


def _ducts(rng: np.random.Generator, outline: Outline) -> np.ndarray:
    """A fan that opens behind the nipple."""
    count, steps = rng.integers(12, 20), 24
    starts = outline.nipple + rng.normal((0, 0, -2), (1.5, 1.5, 0), (count, 3))
    headings = rng.normal((0, 0, -1), (0.2, 0.55, 0), (count, 3))
    paths = wander(rng, starts, headings, outline.length * rng.uniform(0.3, 0.8, count), steps, 0.3)
    return tubes_along(paths, rng.uniform(0.4, 0.8, (count, 1)) * np.linspace(1, 0.4, steps), GLAND)


def _strands(rng: np.random.Generator, outline: Outline) -> np.ndarray:
    """Short fibres everywhere, which lean towards the nipple and taper at both ends."""
    starts, steps = scatter_points(rng, outline, 1200), 10
    headings = _unit(outline.nipple * (1, 1, 1.3) - starts) * (0.5, 1, 1) + rng.normal(0, (0.1, 0.3, 0.3), starts.shape)
    paths = wander(rng, starts, headings, rng.uniform(10, 35, len(starts)), steps, 0.35)
    radii = rng.uniform(0.25, 0.7, (len(starts), 1)) * np.sin(np.linspace(0.4, np.pi - 0.4, steps))
    return tubes_along(paths, radii, GLAND)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
