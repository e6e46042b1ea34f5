"""The invertible map between a stored slice and the canvas that a network sees."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class CanvasMap:
    """Crop to ``window`` (row0, col0, row1, col1), resize to ``size`` (rows, columns), then ``mirror`` the columns.

    Padding is added below and to the right, so it moves nothing.
    """

    window: tuple[int, int, int, int]
    size: tuple[int, int]
    mirror: bool = False

    @property
    def scale(self) -> np.ndarray:
        """Canvas pixels per stored pixel, along rows and columns."""
        return np.divide(self.size, np.subtract(self.window[2:], self.window[:2]))

    def to_canvas(self, boxes: np.ndarray) -> np.ndarray:
        """``(N, 4)`` stored boxes on the canvas. They are not clipped."""
        corners = (np.reshape(boxes, (-1, 2, 2)) - np.array(self.window[:2], np.float64)) * self.scale
        return self._mirrored(corners).reshape(-1, 4).astype(np.float32)

    def to_stored(self, boxes: np.ndarray) -> np.ndarray:
        """The inverse of ``to_canvas``."""
        corners = self._mirrored(np.array(boxes, np.float64).reshape(-1, 2, 2)) / self.scale + self.window[:2]
        return corners.reshape(-1, 4).astype(np.float32)

    def _mirrored(self, corners: np.ndarray) -> np.ndarray:
        if self.mirror:
            corners[..., 1] = self.size[1] - corners[:, ::-1, 1]
        return corners
