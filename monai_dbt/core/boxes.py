"""Boxes inside the library: ``(N, 4)`` float32, half-open, in array order ``(row0, col0, row1, col1)``.

Tables that users see hold ``x, y, width, height``; the two functions below are the only place that swaps.
"""

import numpy as np
import pandas as pd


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
