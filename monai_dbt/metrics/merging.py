"""From boxes on single slices to marks in a volume.

Each function takes ``(N, 4)`` boxes in array order with their ``(N,)`` scores. A table of marks has the columns of
``marks.csv`` without ``case``, best first; its index is the input row of each mark's best box.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from monai_dbt.core.boxes import box_areas, box_iou, box_overlap, boxes_to_columns

_Mark = tuple[int, np.ndarray, int, int, int, float]  # input row, box, slice, z, depth, score

SUPPORT_MM = 2.5  # The standard deviation of the Gaussian that smooths scores over depth.
APART_MM = 16.0  # Peaks that are closer than this are one mass.
LEAST_DIP = 0.22  # A second peak must rise above its valley by this share of what its score lacks to 1.


def suppress(boxes: np.ndarray, scores: np.ndarray, iou: float = 0.5, most: int = 100) -> np.ndarray:
    """Drop each box that overlaps a better one (non-maximum suppression), and return the kept rows, best first.

    Args:
        boxes: ``(N, 4)`` corners in array order.
        scores: ``(N,)``.
        iou: a box is dropped when its overlap with a kept one is above this.
        most: how many boxes to keep at most.

    Examples:
        >>> import numpy as np
        >>> suppress(np.array([[0, 0, 9, 9], [1, 1, 9, 9], [20, 20, 29, 29]]), np.array([0.5, 0.9, 0.7])).tolist()
        [1, 2]
    """
    left, kept = np.argsort(-scores, kind="stable"), list[int]()
    while len(left) and len(kept) < most:
        kept.append(left[0])
        left = left[1:][box_iou(boxes[left[0]], boxes[left[1:]]) <= iou]
    return np.array(kept, int)


def merge_runs(
    boxes: np.ndarray,
    scores: np.ndarray,
    slices: np.ndarray,
    slice_count: int,
    iou: float = 0.5,
    min_run: int = 3,
    slice_mm: float = 1.0,
    separate_peaks: bool = True,
) -> pd.DataFrame:
    """Link boxes on adjacent slices into marks, as section 3.6 of the CU-Net paper does.

    Boxes are linked one to one, highest overlap first. Each run becomes a mark with the union of its boxes, and the
    score and slice of the best. Beyond the paper, a run is cut between separate peaks of its scores, as in
    ``fuse_in_depth``, because the echoes of two masses above one another would link them.

    Args:
        boxes: ``(N, 4)`` corners in array order.
        scores: ``(N,)``, from 0 to 1.
        slices: ``(N,)``, the slice of each box.
        slice_count: the number of slices in the volume.
        iou: boxes are linked where they overlap by more than this.
        min_run: shorter runs are dropped, unless they go through the whole volume.
        slice_mm: the distance between slices.
        separate_peaks: give separate peaks in depth a mark each.

    Examples:
        >>> import numpy as np
        >>> boxes, scores = np.tile([10.0, 20, 30, 50], (3, 1)), np.array([0.5, 0.8, 0.6])
        >>> merge_runs(boxes, scores, np.array([4, 5, 6]), slice_count=10)[["slice", "depth", "score"]].values.tolist()
        [[5.0, 3.0, 0.8]]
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
    for run in [part for whole in runs for part in _cut_run(whole, scores, slice_mm)] if separate_peaks else runs:
        if len(run) >= min(min_run, slice_count):
            best, union = run[scores[run].argmax()], np.r_[boxes[run, :2].min(axis=0), boxes[run, 2:].max(axis=0)]
            marks.append((best, union, slices[best], slices[run[0]], len(run), scores[best]))
    return _table(marks)


def _cut_run(run: list[int], scores: np.ndarray, slice_mm: float) -> list[list[int]]:
    if len(run) * slice_mm <= APART_MM:
        return [run]
    cuts = _valleys(_smoothing(np.arange(len(run)), slice_mm, SUPPORT_MM) @ scores[run], slice_mm)
    return [part.tolist() for part in np.split(run, cuts)]


def fuse_in_depth(
    boxes: np.ndarray,
    scores: np.ndarray,
    looks: np.ndarray,
    look_slices: Sequence[int] | np.ndarray,
    slice_mm: float = 1.0,
    support_mm: float = SUPPORT_MM,
    echo_mm: float = 30.0,
    most: int = 50,
    peak_share: float = 0.6,
    separate_peaks: bool = True,
) -> pd.DataFrame:
    """Merge boxes from many slices into marks, and score each mark by its support in nearby slices.

    A mass shows again, blurred, in slices far from it. The best box that is left therefore gathers the boxes that
    overlap it within ``echo_mm``. Each pass of the network votes with its best score among them, or with 0, and the
    votes are smoothed over depth. The mark's score is their peak.

    A second peak is another mass, and gets a mark of its own, if it lies 16 mm or more from the first and a valley
    parts them. The lower that peak is, the deeper the valley must be.

    Args:
        boxes: ``(N, 4)`` corners in array order.
        scores: ``(N,)``, from 0 to 1.
        looks: ``(N,)``, the number of the pass that gave each box. A pass is one run of a network on one slice, and a
            slice has several where flips or models are averaged.
        look_slices: the slice of each pass, including the passes that gave no box.
        slice_mm: the distance between slices.
        support_mm: the standard deviation of the Gaussian that smooths the votes.
        echo_mm: how far a mass's echoes reach.
        most: how many marks to make at most.
        peak_share: a mark's slice is the centre of the stretch above this share of its peak. A higher share is less
            drawn aside by echoes, which are seldom even on both sides.
        separate_peaks: give separate peaks in depth a mark each.

    Examples:
        >>> import numpy as np
        >>> slices = np.r_[8:13, 30:35]
        >>> marks = fuse_in_depth(np.tile([10.0, 20, 30, 50], (10, 1)), np.full(10, 0.8), slices, range(50))
        >>> sorted(marks["slice"])
        [10, 32]
    """
    look_slices = np.asarray(look_slices)
    kernel, slices, areas = _smoothing(look_slices, slice_mm, support_mm), look_slices[looks], box_areas(boxes)

    def support_of(members: np.ndarray) -> np.ndarray:
        votes = np.zeros(len(look_slices))
        np.maximum.at(votes, looks[members], scores[members])
        return kernel @ votes

    marks: list[_Mark] = []
    left = np.argsort(-scores, kind="stable")
    while len(left) and len(marks) < most:
        best = left[0]
        shared = box_overlap(boxes[best], boxes[left]) >= 0.4 * np.minimum(areas[best], areas[left])
        shared[0] = True
        cuts = _valleys(support_of(left[shared]), slice_mm) if separate_peaks else []
        gathered = shared & (abs(slices[left] - slices[best]) * slice_mm <= echo_mm)
        gathered &= np.searchsorted(cuts, slices[left], "right") == np.searchsorted(cuts, slices[best], "right")
        members, left = left[gathered], left[~gathered]
        support = support_of(members)
        first, last, _ = _peak(support, 0.6)
        *_, centre = _peak(support, peak_share)
        alike = members[box_iou(boxes[best], boxes[members]) > 0.5]
        box = (
            np.average(boxes[alike], axis=0, weights=(scores[alike] / scores[best]) ** 4) if len(alike) else boxes[best]
        )
        marks.append((best, box, centre, first, last - first + 1, support.max()))
    return _table(marks)


def _smoothing(slices: np.ndarray, slice_mm: float, support_mm: float) -> np.ndarray:
    """The matrix that averages values on these slices into a profile over all slices from 0."""
    exponent = -0.5 * ((np.arange(slices.max(initial=0) + 1)[:, None] - slices) * slice_mm / support_mm) ** 2
    kernel = np.exp(exponent - exponent.max(axis=1, keepdims=True, initial=-np.inf))
    return kernel / kernel.sum(axis=1, keepdims=True).clip(min=1e-12)


def _valleys(profile: np.ndarray, slice_mm: float) -> list[int]:
    """The lowest points between the separate peaks of a profile, in rising order."""
    top, padded = int(profile.argmax()), np.pad(profile, 1)
    peaks = np.flatnonzero((profile >= padded[:-2]) & (profile > padded[2:]))
    for peak in peaks[np.argsort(-profile[peaks], kind="stable")]:
        start, stop = sorted((top, int(peak)))
        cut = start + int(profile[start : stop + 1].argmin())
        first, second, valley = profile[[top, peak, cut]]
        echo = valley > second * (second / first if second > first / 2 else 1 / 4)
        if (stop - start) * slice_mm >= APART_MM and second - valley > LEAST_DIP * abs(1 - second) and not echo:
            before, after = _valleys(profile[:cut], slice_mm), _valleys(profile[cut:], slice_mm)
            return [*before, cut, *(cut + each for each in after)]
    return []


def _peak(profile: np.ndarray, share: float) -> tuple[int, int, int]:
    """The first, last and central index of the stretch around the maximum that stays above ``share`` of it."""
    top, excess = profile.argmax(), profile - share * profile.max()
    low = np.flatnonzero(excess < 0)
    first, last = low[low < top].max(initial=-1) + 1, low[low > top].min(initial=len(profile)) - 1
    centre = np.average(np.arange(first, last + 1), weights=excess[first : last + 1] + 1e-12)
    return int(first), int(last), round(centre)


def _table(marks: list[_Mark]) -> pd.DataFrame:
    rows, boxes, slices, firsts, depths, scores = zip(*marks, strict=True) if marks else [()] * 6
    whole = {"slice": np.array(slices, int), "z": np.array(firsts, int), "depth": np.array(depths, int)}
    columns = {**boxes_to_columns(np.array(boxes)), **whole, "score": np.array(scores, float)}
    return pd.DataFrame(columns, np.array(rows, int)).sort_values("score", ascending=False, kind="stable")
