"""A volume: stored values, spacing and how to window them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from monai_dbt.core.errors import InputError
from monai_dbt.core.window import Window, value_range

SpacingSource = Literal["read", "supplied", "assumed"]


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
