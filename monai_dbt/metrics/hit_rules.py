"""When a mark hits a lesion."""

import numpy as np
import pandas as pd

from monai_dbt.core.boxes import box_iou, boxes_from_table
from monai_dbt.core.errors import InputError, unknown_name

MIN_IOU = 0.3
DBTEX_RADIUS = 100.0

_DEPTH_TEST = "within the lesion's depth or, where that is unknown, within a quarter of the volume's slices"
RULES = {
    "centre": f"The mark's centre lies in the lesion's box, and its slice {_DEPTH_TEST}.",
    "dbtex": "The centres are no further apart than 100 pixels or half the lesion's diagonal, whichever is more, "
    "and the slices no further than a quarter of the volume.",
    "iou": f"The boxes overlap by an IoU above {MIN_IOU}, and the mark's slice lies {_DEPTH_TEST}.",
}


def pairs_within(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every ``(i, j)`` with ``first[i] == second[j]``, as two arrays."""
    left, right = (pd.DataFrame({"key": keys}).reset_index() for keys in (first, second))
    pairs = left.merge(right, on="key")
    return pairs["index_x"].to_numpy(), pairs["index_y"].to_numpy()


def paired_iou(marks: pd.DataFrame, lesions: pd.DataFrame) -> np.ndarray:
    """The in-plane IoU of each row of ``marks`` with the same row of ``lesions``."""
    return box_iou(boxes_from_table(marks).astype(np.float64), boxes_from_table(lesions).astype(np.float64))


def assign_marks(marks: pd.DataFrame, lesions: pd.DataFrame, slices: np.ndarray, rule: str = "centre") -> np.ndarray:
    """Find the lesion that each mark hits, and return its position in ``lesions``, or -1 for a false mark.

    A mark hits one lesion at most: one that counts before one with ``ignore``, then the nearest (under ``iou``, the
    one it overlaps most), then the first listed.

    Args:
        marks: ``case, x, y, width, height, slice``.
        lesions: the same, and optionally ``depth`` and ``ignore``.
        slices: ``(len(lesions),)``, the slice count of each lesion's volume; NaN where unknown.
        rule: ``centre``, ``dbtex`` or ``iou``.

    Examples:
        >>> import pandas as pd
        >>> lesions = pd.DataFrame({"case": "a", "x": [10], "y": 20, "width": 8, "height": 8, "slice": 3})
        >>> marks = pd.DataFrame({"case": "a", "x": [12, 40], "y": 20, "width": 8, "height": 8, "slice": 4})
        >>> assign_marks(marks, lesions, slices=[20]).tolist()
        [0, -1]
    """
    if rule not in RULES:
        raise unknown_name("hit rule", rule, RULES)
    mark_rows, lesion_rows = pairs_within(marks["case"].array, lesions["case"].array)
    mark, lesion = marks.iloc[mark_rows], lesions.iloc[lesion_rows]
    offset = _centres(mark) - _centres(lesion)  # (pairs, 3) as x, y, slice
    sides = lesion[["width", "height"]].to_numpy(np.float64)
    cost = np.linalg.norm(offset, axis=1)
    reach = np.asarray(slices, np.float64)[lesion_rows] / 4

    if rule == "dbtex":
        in_plane = np.linalg.norm(offset[:, :2], axis=1) <= np.maximum(np.linalg.norm(sides, axis=1) / 2, DBTEX_RADIUS)
    elif rule == "centre":
        in_plane = ((-sides / 2 <= offset[:, :2]) & (offset[:, :2] < sides / 2)).all(axis=1)
    else:
        cost = -paired_iou(mark, lesion)
        in_plane = -cost > MIN_IOU
    if rule != "dbtex" and "depth" in lesion:
        depth = lesion["depth"].to_numpy(np.float64, na_value=np.nan)
        reach = np.where(np.isnan(depth), reach, depth / 2)

    apart = np.abs(offset[:, 2])
    undecided = in_plane & (apart > 0) & np.isnan(reach)
    if undecided.any():
        raise InputError(
            f"The {rule} rule needs the number of slices of case {lesion['case'].iloc[undecided.argmax()]!r}. "
            "Add a 'slices' column to the dataset's cases.csv, or make its image readable."
        )
    hits = np.flatnonzero(in_plane & ((apart == 0) | (apart <= reach)))
    ignored = lesion["ignore"].to_numpy(bool) if "ignore" in lesion else np.zeros(len(lesion), bool)
    hits = hits[np.lexsort((lesion_rows[hits], cost[hits], ignored[hits]))]
    hitting, first = np.unique(mark_rows[hits], return_index=True)
    assigned = np.full(len(marks), -1)
    assigned[hitting] = lesion_rows[hits[first]]
    return assigned


def _centres(table: pd.DataFrame) -> np.ndarray:
    x, y, width, height, z = table[["x", "y", "width", "height", "slice"]].to_numpy(np.float64).T
    return np.stack([x + width / 2, y + height / 2, z], axis=1)
