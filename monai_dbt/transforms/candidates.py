"""From a network's candidates on the slices of a canvas to marks in stored coordinates. It needs no MONAI."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from monai_dbt.core.boxes import box_areas, clip_boxes, move_boxes
from monai_dbt.core.errors import InputError
from monai_dbt.core.results import EDGES
from monai_dbt.core.settings import Settings
from monai_dbt.metrics.merging import fuse_in_depth, merge_runs, suppress


class Inference(Settings):
    """Which slices of a volume a network sees, and how its boxes are merged. The defaults follow the paper.

    Examples:
        >>> Inference(merge="fusion", step_mm=2.0).flips
        False
    """

    merge: Literal["runs", "fusion"] = "runs"  #: ``merge_runs`` or ``fuse_in_depth``; the next two need fusion
    flips: bool = False  #: average over the four flips: in turn from slice to slice, or all four in a thin volume
    step_mm: float = Field(0.0, ge=0, le=10)  #: between the slices that the network sees; 0 takes every one
    #: the widest step of a first pass, after which the skipped slices are seen only at the best marks; 0 skips none
    coarse_mm: float = Field(0.0, ge=0, le=10)
    peak_share: float = Field(0.6, gt=0, lt=1)  #: see ``fuse_in_depth``
    separate_peaks: bool = True  #: two masses above one another get a mark each; the paper merges them
    min_score: float = Field(0.05, gt=0, lt=1)
    bfloat16: bool = False  #: compute in bfloat16 on a CPU that has it, which is faster and moves scores slightly


def merge_candidates(
    rows: np.ndarray,
    centres: np.ndarray,
    inference: Inference,
    shape: tuple[int, ...],
    slice_mm: float,
    to_stored: np.ndarray,
) -> pd.DataFrame:
    """The marks of one volume, best first, with slices counted from one side of the breast.

    Args:
        rows: ``(passes, candidates, 9)``, each as a network gives it, on the canvas and not flipped.
        centres: the slice that each pass saw.
        shape: the slices, rows and columns of the volume on its canvas.
        to_stored: the ``plane_matrix`` from the canvas to stored coordinates.
    """
    if not np.isfinite(rows).all():
        raise InputError("The network's output is not finite.")
    passes = np.nonzero(scoring := rows[..., 4] >= inference.min_score)[0]
    found = rows[scoring]
    boxes = clip_boxes(found[:, :4], shape[1:])
    kept = np.flatnonzero(box_areas(boxes) > 0)
    boxes, scores = move_boxes(boxes, to_stored), found[:, 4]
    depth: dict[str, Any] = {"slice_mm": slice_mm, "separate_peaks": inference.separate_peaks}
    if inference.merge == "fusion":
        marks = fuse_in_depth(
            boxes[kept], scores[kept], passes[kept], centres, peak_share=inference.peak_share, **depth
        )
    else:
        each = [kept[passes[kept] == number] for number in range(len(centres))]
        kept = np.concatenate([own[suppress(boxes[own], scores[own])] for own in each])
        marks = merge_runs(boxes[kept], scores[kept], centres[passes[kept]], shape[0], **depth)
    if found[kept, 5:].any():
        marks[[f"{edge}_sd" for edge in EDGES]] = move_spreads(found[kept[marks.index], 5:], to_stored)
    return marks.reset_index(drop=True)


def move_spreads(spreads: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The ``(N, 4)`` deviations of the edges, as their boxes move under a ``plane_matrix`` that does not turn."""
    along, against = matrix[:2, :2].clip(min=0), (-matrix[:2, :2]).clip(min=0)
    return spreads @ np.block([[along, against], [against, along]]).T


def in_stored_order(marks: pd.DataFrame, order: np.ndarray) -> pd.DataFrame:
    """The marks with their slices counted as the file stores them. ``order`` lists those from side to side."""
    spans = [order[z : z + depth] for z, depth in zip(marks["z"], marks["depth"], strict=True)]
    first, depth = np.array([span.min() for span in spans], int), np.array([np.ptp(span) + 1 for span in spans], int)
    return marks.assign(slice=order[marks["slice"]], z=first, depth=depth)
