"""From boxes on single slices to marks in a volume.

Each function takes ``(N, 4)`` boxes in array order with their ``(N,)`` scores. A table of marks has the columns of
``marks.csv`` without ``case``, best first; its index is the input row of each mark's best box.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from monai_dbt.core.boxes import box_areas, box_iou, box_overlap, boxes_to_columns

_Mark = tuple[int, np.ndarray, int, int, int, float]  # input row, box, slice, z, depth, score


def suppress(boxes: np.ndarray, scores: np.ndarray, iou: float = 0.5, most: int = 100) -> np.ndarray:
    """Greedy non-maximum suppression: the rows that are kept, best first."""
    left, kept = np.argsort(-scores, kind="stable"), list[int]()
    while len(left) and len(kept) < most:
        kept.append(left[0])
        left = left[1:][box_iou(boxes[left[0]], boxes[left[1:]]) <= iou]
    return np.array(kept, int)


def merge_runs(
    boxes: np.ndarray, scores: np.ndarray, slices: np.ndarray, slice_count: int, iou: float = 0.5, min_run: int = 3
) -> pd.DataFrame:
    """CU-Net's 3D aggregation (section 3.6).

    Boxes in adjacent slices are linked one to one, highest overlap first, where their IoU exceeds ``iou``. A run of
    ``min_run`` slices (or all ``slice_count``, in a thinner volume) becomes a mark: the union of its boxes, with the
    score and the slice of the best.
    """
    runs: list[list[int]] = []
    ending: dict[int, list[list[int]]] = {}  # The runs that end at a slice.
    for z in np.unique(slices).tolist():
        rows, before = np.flatnonzero(slices == z), ending.pop(z - 1, [])
        overlaps = box_iou(boxes[[run[-1] for run in before]][:, None], boxes[rows])
        pairs = np.argwhere(overlaps > iou)
        run_of: dict[int, int] = {}
        for earlier, later in pairs[np.argsort(-overlaps[overlaps > iou], kind="stable")].tolist():
            if later not in run_of and earlier not in run_of.values():
                run_of[later] = earlier
        ending[z] = [before[run_of[i]] if i in run_of else [] for i in range(len(rows))]
        runs.extend(run for run in ending[z] if not run)
        for run, row in zip(ending[z], rows.tolist(), strict=True):
            run.append(row)

    marks: list[_Mark] = []
    for run in runs:
        if len(run) >= min(min_run, slice_count):
            best, union = run[scores[run].argmax()], np.r_[boxes[run, :2].min(axis=0), boxes[run, 2:].max(axis=0)]
            marks.append((best, union, slices[best], slices[run[0]], len(run), scores[best]))
    return _table(marks)


def fuse_in_depth(
    boxes: np.ndarray,
    scores: np.ndarray,
    looks: np.ndarray,
    look_slices: Sequence[int] | np.ndarray,
    slice_mm: float = 1.0,
    support_mm: float = 2.5,
    echo_mm: float = 30.0,
    most: int = 50,
    peak_share: float = 0.6,
) -> pd.DataFrame:
    """Score each finding by its support in nearby looks, and absorb its echoes in other slices.

    A look is one pass of a network over one slice; a slice has several where flips or models are averaged. Box ``i``
    comes from look ``looks[i]``, which saw slice ``look_slices[looks[i]]``. The best box left gathers those that
    overlap it within ``echo_mm``. Each look votes with its best score among them, or 0. The mark's score is the peak
    of the votes averaged over depth (a Gaussian of ``support_mm``), and its slice the centre of the stretch above
    ``peak_share`` of that peak. A higher share is less drawn aside by echoes, which are seldom even on both sides.
    """
    look_slices = np.asarray(look_slices)
    depths = np.arange(look_slices.max(initial=0) + 1)
    exponent = -0.5 * ((depths[:, None] - look_slices) * slice_mm / support_mm) ** 2
    kernel = np.exp(exponent - exponent.max(axis=1, keepdims=True, initial=-np.inf))
    kernel /= kernel.sum(axis=1, keepdims=True).clip(min=1e-12)
    slices, areas = look_slices[looks], box_areas(boxes)

    marks: list[_Mark] = []
    left = np.argsort(-scores, kind="stable")
    while len(left) and len(marks) < most:
        best = left[0]
        shared = box_overlap(boxes[best], boxes[left]) >= 0.4 * np.minimum(areas[best], areas[left])
        gathered = shared & (abs(slices[left] - slices[best]) * slice_mm <= echo_mm)
        members, left = left[gathered], left[~gathered]
        votes = np.zeros(len(look_slices))
        np.maximum.at(votes, looks[members], scores[members])
        support = kernel @ votes
        first, last, _ = _peak(support, 0.6)
        *_, centre = _peak(support, peak_share)
        alike = members[box_iou(boxes[best], boxes[members]) > 0.5]
        box = (
            np.average(boxes[alike], axis=0, weights=(scores[alike] / scores[best]) ** 4) if len(alike) else boxes[best]
        )
        marks.append((best, box, centre, first, last - first + 1, support.max()))
    return _table(marks)


def _peak(profile: np.ndarray, share: float) -> tuple[int, int, int]:
    """The first, last and central index of the stretch around the maximum that stays above ``share`` of it."""
    top, excess = profile.argmax(), profile - share * profile.max()
    low = np.flatnonzero(excess < 0)
    first, last = low[low < top].max(initial=-1) + 1, low[low > top].min(initial=len(profile)) - 1
    return first, last, round(np.average(np.arange(first, last + 1), weights=excess[first : last + 1] + 1e-12))


def _table(marks: list[_Mark]) -> pd.DataFrame:
    rows, boxes, slices, firsts, depths, scores = zip(*marks, strict=True) if marks else [()] * 6
    whole = {"slice": np.array(slices, int), "z": np.array(firsts, int), "depth": np.array(depths, int)}
    columns = {**boxes_to_columns(np.array(boxes)), **whole, "score": np.array(scores, float)}
    return pd.DataFrame(columns, np.array(rows, int)).sort_values("score", ascending=False, kind="stable")
