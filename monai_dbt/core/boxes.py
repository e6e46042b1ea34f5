"""Boxes inside the library: ``(N, 4)`` float32, half-open, in array order ``(row0, col0, row1, col1)``.

Tables that users see hold ``x, y, width, height``; the two functions below are the only place that swaps.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

LESION = 1
IGNORED = -1  #: neither lesion nor background: a lesion that is left out, out of focus or mostly cropped away
PADDING = 0  #: no target: fills a batch's boxes up to a common count, or marks a lesion's echo far out of focus


def boxes_from_table(table: pd.DataFrame) -> np.ndarray:
    """The boxes of a table with the columns ``x, y, width, height``."""
    x, y, width, height = (table[name].to_numpy(np.float64) for name in ("x", "y", "width", "height"))
    return np.stack([y, x, y + height, x + width], axis=1).astype(np.float32)


def boxes_to_columns(boxes: np.ndarray) -> dict[str, np.ndarray]:
    """The columns ``x, y, width, height`` of boxes."""
    row0, col0, row1, col1 = np.asarray(boxes, np.float64).reshape(-1, 4).T
    return {"x": col0, "y": row0, "width": col1 - col0, "height": row1 - row0}


def box_centres(boxes: np.ndarray) -> np.ndarray:
    """``(..., 2)`` centres as (row, column)."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union of boxes that broadcast; ``box_iou(a[:, None], b)`` gives every pair."""
    overlap = box_overlap(first, second)
    return overlap / np.maximum(box_areas(first) + box_areas(second) - overlap, 1e-12)


def box_areas(boxes: np.ndarray) -> np.ndarray:
    """``(...)`` areas."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def box_overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The area that boxes share; they broadcast."""
    sides = (np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2])).clip(min=0)
    return sides[..., 0] * sides[..., 1]


def clip_boxes(boxes: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """The part of each box that lies in an image of ``size`` (rows, columns)."""
    return boxes.clip(0, np.tile(size, 2)).astype(np.float32)


def flip_boxes(boxes: np.ndarray, size: tuple[int, ...], axes: tuple[int, ...]) -> np.ndarray:
    """Boxes after an image of ``size`` is reversed along ``axes`` (0: rows, 1: columns)."""
    flipped = boxes.copy()
    for axis in axes:
        flipped[..., [axis, axis + 2]] = size[axis] - boxes[..., [axis + 2, axis]]
    return flipped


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
