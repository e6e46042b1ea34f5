"""A volume: its stored values, its spacing, and the window that maps the values to brightness."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from monai_dbt.core.errors import InputError

WINDOW_RULE = "first VOI table, else first VOI window, else the volume's range"
_SAMPLE = 8192  # pixels of a slice from which its brightness is judged,
_ENOUGH = 200  # and the fewest that say anything
SpacingSource = Literal["read", "supplied", "assumed"]


@dataclass(frozen=True, eq=False)
class Window:
    """Maps stored values to float32 in 0..1.

    With ``v = slope * stored + intercept`` and ``t = (v - low) / (high - low)``, brightness is ``t`` clipped to 0..1,
    or ``1 / (1 + exp(2 - 4 t))`` if ``sigmoid``, or the nearest entry of ``table``, whose ends lie at ``t`` = 0 and 1.
    ``invert`` comes last. Values in the inclusive range ``padding``, and those that are not finite, are black.
    ``limits`` is ``(low, high)``, or None where the file states none and the volume's range is to be used; see
    ``value_range``.

    Examples:
        >>> Window(limits=(200, 400))(np.array([100, 300, 500])).tolist()
        [0.0, 0.5, 1.0]
    """

    limits: tuple[float, float] | None = None
    sigmoid: bool = False
    table: np.ndarray | None = None
    slope: float = 1.0
    intercept: float = 0.0
    invert: bool = False
    padding: tuple[float, float] | None = None
    robust: bool = True  #: without limits, metal does not set the range

    def __call__(self, stored: np.ndarray) -> np.ndarray:
        low, high = self.limits or value_range([(self, stored)])
        outside = self._outside(stored)
        grey: np.ndarray = stored.astype(np.float32)
        grey -= (low - self.intercept) / self.slope
        grey /= max(high - low, 1e-12) / self.slope
        if outside is not None:
            grey[outside] = 0
        grey = 0.5 + 0.5 * np.tanh(2 * grey - 1) if self.sigmoid else grey.clip(0, 1, out=grey)
        if self.table is not None:
            grey = self.table[np.rint(grey * (len(self.table) - 1)).astype(np.intp)]
        if self.invert:
            np.subtract(1, grey, out=grey)
        if outside is not None and (self.invert or self.sigmoid or self.table is not None):
            grey[outside] = 0
        return grey

    def values(self, stored: np.ndarray) -> np.ndarray:
        """Rescaled values that stand for a slice without its padding: the lowest, the highest, then an even sample."""
        outside = self._outside(stored)
        values = stored.ravel() if outside is None else stored[~outside]
        if not values.size:
            return np.empty(0)
        sample = values[:: values.size // _SAMPLE | 1]
        return self.slope * np.concatenate([[values.min(), values.max()], sample], dtype=float) + self.intercept

    def _outside(self, stored: np.ndarray) -> np.ndarray | None:
        if self.padding is not None:
            return (stored >= self.padding[0]) & (stored <= self.padding[1])
        return ~np.isfinite(stored) if stored.dtype.kind == "f" else None


def value_range(slices: Iterable[tuple[Window, np.ndarray]]) -> tuple[float, float]:
    """The limits of a window for slices that state none, each given with its window.

    They are the lowest and the highest rescaled value. But where metal, an implant or a paddle is over twice as
    bright as the brightest tissue, white lies a quarter above that tissue, so that the breast keeps its contrast.
    """
    found = [(window, values) for window, stored in slices if (values := window.values(stored)).size]
    if not found:
        return 0.0, 0.0
    sign = -1 if found[0][0].invert else 1
    ends, sample = (sign * np.concatenate([each[part] for _, each in found]) for part in (slice(2), slice(2, None)))
    black, white = float(ends.min()), float(ends.max())
    tissue = sample[(sample > black) & (sample < foreign_level(sample))]
    if found[0][0].robust and tissue.size >= _ENOUGH:
        middle, top = np.quantile(tissue, [0.5, 0.995]) - black
        if top > middle and white - black > 2 * top:
            white = black + 1.25 * float(top)
    return (black, white) if sign > 0 else (-white, -black)


def plain_range(windows: Iterable[Window]) -> list[Window]:
    """The same windows as models of format version 1 saw them: without limits, the highest value is white."""
    return [window if window.limits else replace(window, robust=False) for window in windows]


def foreign_level(image: np.ndarray) -> float:
    """The brightness from which the pixels of a breast image are an implant, a paddle or metal; infinite if none are.

    Dense tissue shades into fat. Foreign matter is told from it by a gap in the histogram, as wide as the deviation of
    the tissue below it. A gap counts only if what lies above it is small or even, and raises that deviation by 15%.
    """
    values = np.sort(image.ravel()[:: image.size // (8 * _SAMPLE) | 1]).astype(float)
    values -= (air := values[len(values) // 100])
    body = values[(values > 0) & (values < values[-1])]  # What saturates says nothing of the breast's brightness.
    if body.size < _ENOUGH:
        return math.inf
    values = values[values > 0.1 * np.median(body[body >= min(body.mean(), body[-1])])]
    counts = np.arange(1, len(values) + 1)
    means = np.cumsum(values) / counts
    deviations = np.sqrt((np.cumsum(values**2) / counts - means**2).clip(0))  # of the darkest 1, 2, ... pixels
    below = counts[int(0.4 * len(values)) : -1]
    above, deviation = len(values) - below, deviations[below - 1]
    gap = np.searchsorted(values, values[below] - deviation)
    lower, upper = values[below + above // 4], values[below + 3 * above // 4]
    apart = (below - gap < 0.1 * above) & (deviations[gap - 1] > 0.03 * means[gap - 1])
    apart &= (deviations[-1] > 1.15 * deviation) & ((above < 0.02 * len(values)) | (upper - lower < 0.15 * lower))
    first = apart.argmax()
    return float(air + values[below[first]] - deviation[first] / 2) if apart[first] else math.inf


@dataclass(frozen=True, eq=False)
class Volume:
    """``array`` is (Z, Y, X) in stored values; ``spacing`` is (z, y, x) in millimetres.

    ``pixel_source`` and ``slice_source`` say where the spacing came from. ``windows`` holds one window for all
    slices or one for each; by default the volume's lowest value is black and its highest white.

    Examples:
        >>> Volume(np.array([[[100, 200, 500]]]), spacing=(1.0, 0.1, 0.1)).windowed().tolist()
        [[[0.0, 0.25, 1.0]]]
    """

    array: np.ndarray
    spacing: tuple[float, float, float] = (1.0, 0.1, 0.1)
    pixel_source: SpacingSource = "supplied"
    slice_source: SpacingSource = "supplied"
    windows: tuple[Window, ...] = (Window(),)

    def __post_init__(self) -> None:
        if self.array.ndim != 3:
            raise InputError(f"A volume's array is (Z, Y, X), not {self.array.shape}. For a 2D image use array[None].")

    def windowed(self, slices: int | slice | list[int] = slice(None)) -> np.ndarray:
        """Float32 in 0..1 with dense tissue bright: the whole volume, or only ``array[slices]``."""
        indices = np.arange(len(self.array))[slices]
        if indices.ndim == 0:
            return self.slice_windows[indices](self.array[indices])
        grey = np.empty((len(indices), *self.array.shape[1:]), np.float32)
        for out, index in zip(grey, indices, strict=True):
            out[:] = self.slice_windows[index](self.array[index])
        return grey

    @cached_property
    def slice_windows(self) -> tuple[Window, ...]:
        """A window with limits for each slice."""
        windows = self.windows * len(self.array) if len(self.windows) == 1 else self.windows
        if all(window.limits for window in windows):
            return windows
        limits = value_range(zip(windows, self.array, strict=True))
        return tuple(replace(window, limits=window.limits or limits) for window in windows)
