"""Power-law noise that can be read at any point, so that a breast does not depend on the grid it is drawn on."""

import numba
import numpy as np
import scipy.fft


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
