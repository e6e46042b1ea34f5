"""Boxes inside the library: ``(N, 4)`` float32, half-open, in array order ``(row0, col0, row1, col1)``.

Tables that users see hold ``x, y, width, height``; the two functions below are the only place that swaps.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

LESION = 1
IGNORED = -1  #: neither lesion nor background: a lesion that is left out, out of focus or mostly cropped away
ECHO = -2  #: background that crops seek out: a lesion's echo far out of focus, or a mark that a reader rejected
PADDING = 0  #: of the boxes without an area that fill a batch up. On a real box, any label from 0 is a lesion.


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


def plane_matrix(linear: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """The 3 x 3 matrix that takes a point (row, column, 1) to ``linear @ point + shift``."""
    return np.vstack([np.column_stack([linear, shift]), (0, 0, 1)])


def move_boxes(boxes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """``(N, 4)`` boxes under a ``plane_matrix``. A box that is turned becomes that of its inscribed ellipse."""
    boxes, linear = np.asarray(boxes, np.float64).reshape(-1, 4), matrix[:2, :2]
    centres = box_centres(boxes) @ linear.T + matrix[:2, 2]
    halves = np.sqrt(((boxes[:, 2:] - boxes[:, :2]) / 2) ** 2 @ (linear**2).T)
    return (np.hstack([centres - halves, centres + halves]).round(8) + 0.0).astype(np.float32)  # 0 stays 0.


class CanvasMap(NamedTuple):
    """Crop to ``window`` (row0, col0, row1, col1), resize to ``size`` (rows, columns), then ``mirror`` the columns.

    Padding is added below and to the right, so it moves nothing.

    Examples:
        >>> CanvasMap(window=(10, 0, 110, 50), size=(50, 25)).to_canvas([[10, 10, 30, 20]]).tolist()
        [[0.0, 5.0, 10.0, 10.0]]
    """

    window: tuple[int, int, int, int]
    size: tuple[int, int]
    mirror: bool = False

    @property
    def scale(self) -> np.ndarray:
        """Canvas pixels per stored pixel, along rows and columns."""
        return np.divide(self.size, np.subtract(self.window[2:], self.window[:2]))

    @property
    def matrix(self) -> np.ndarray:
        """The map from stored to canvas coordinates, as ``move_boxes`` takes it."""
        scale = self.scale * (1, -1 if self.mirror else 1)
        return plane_matrix(np.diag(scale), (0, self.mirror * self.size[1]) - scale * self.window[:2])

    def to_canvas(self, boxes: np.ndarray) -> np.ndarray:
        """``(N, 4)`` stored boxes on the canvas. They are not clipped."""
        return move_boxes(boxes, self.matrix)

    def to_stored(self, boxes: np.ndarray) -> np.ndarray:
        """The inverse of ``to_canvas``."""
        return move_boxes(boxes, np.linalg.inv(self.matrix))
