"""A volume: its stored values, its spacing, and the window that maps the values to brightness."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from monai_dbt.core.errors import InputError

WINDOW_RULE = "first VOI table, else first VOI window, else the volume's range"
SpacingSource = Literal["read", "supplied", "assumed"]


@dataclass(frozen=True, eq=False)
class Window:
    """Maps stored values to float32 in 0..1.

    With ``v = slope * stored + intercept`` and ``t = (v - low) / (high - low)``, brightness is ``t`` clipped to 0..1,
    or ``1 / (1 + exp(2 - 4 t))`` if ``sigmoid``, or the nearest entry of ``table``, whose ends lie at ``t`` = 0 and 1.
    ``invert`` comes last. Values in the inclusive range ``padding``, and those that are not finite, are black.
    ``limits`` is ``(low, high)``, or None where the file states none and the volume's range is to be used.
    """

    limits: tuple[float, float] | None = None
    sigmoid: bool = False
    table: np.ndarray | None = None
    slope: float = 1.0
    intercept: float = 0.0
    invert: bool = False
    padding: tuple[float, float] | None = None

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

    def extremes(self, stored: np.ndarray) -> list[float]:
        """The rescaled values of the lowest and the highest pixel that is not padding; empty if all are."""
        outside = self._outside(stored)
        values = stored if outside is None else stored[~outside]
        return [self.slope * float(end) + self.intercept for end in (values.min(), values.max())] if values.size else []

    def _outside(self, stored: np.ndarray) -> np.ndarray | None:
        if self.padding is not None:
            return (stored >= self.padding[0]) & (stored <= self.padding[1])
        return ~np.isfinite(stored) if stored.dtype.kind == "f" else None


def value_range(slices: Iterable[tuple[Window, np.ndarray]]) -> tuple[float, float]:
    """The lowest and highest rescaled value of slices, each given with its window."""
    ends = [end for window, stored in slices for end in window.extremes(stored)]
    return min(ends, default=0.0), max(ends, default=0.0)


@dataclass(frozen=True, eq=False)
class Volume:
    """``array`` is (Z, Y, X) in stored values; ``spacing`` is (z, y, x) in millimetres.

    ``pixel_source`` and ``slice_source`` say where the spacing came from. ``windows`` holds one window for all
    slices or one for each; by default the volume's lowest value is black and its highest white.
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
