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
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2])
    overlap = sides.clip(min=0).prod(axis=-1)
    areas = (first[..., 2:] - first[..., :2]).prod(axis=-1) + (second[..., 2:] - second[..., :2]).prod(axis=-1)
    return overlap / np.maximum(areas - overlap, 1e-12)
