"""A volume: stored values, spacing and how to window them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

SpacingSource = Literal["read", "supplied", "assumed"]


@dataclass(frozen=True, eq=False)
class Volume:
    """``array`` is (Z, Y, X) in stored values; ``spacing`` is (z, y, x) in millimetres."""

    array: np.ndarray
    spacing: tuple[float, float, float] = (1.0, 0.1, 0.1)
    pixel_source: SpacingSource = "supplied"
    slice_source: SpacingSource = "supplied"

    def windowed(self, slices: int | slice = slice(None)) -> np.ndarray:
        """Float32 in 0..1 with dense tissue bright: the whole volume, or only ``array[slices]``."""
        low, high = float(self.array.min()), float(self.array.max())
        return (self.array[slices].astype(np.float32) - low) / max(high - low, 1e-12)
