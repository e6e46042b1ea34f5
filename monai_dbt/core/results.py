"""What a detector gives: marks, the results of many cases, which marks to show, and what it saw at a mark."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

MARK_COLUMNS = ("case", "x", "y", "width", "height", "slice", "z", "depth", "score")
STATUS_COLUMNS = ("case", "status", "reason", "slices", "rows", "columns")
EXAM_COLUMNS = ("source", "study", "side", "view")
SPACING_COLUMNS = ("pixel_mm", "slice_mm", "pixel_source", "slice_source")
EDGES = ("top", "left", "bottom", "right")
MOST_SHOWN = 10  # Of the marks that reach a model's threshold; on images unlike its training data, dozens can.
MOST_SHOWN_WITHOUT_THRESHOLD = 3
_FLAGS = ("simulated", "single_slices", "films_and_simulated", "slices_and_simulated")  # in the order of:
_CAUTIONS = {
    "simulated images": "its marks say nothing about patients",
    "single slices": "expect more false marks in whole volumes",
    "film mammograms and simulated volumes": "expect more false marks in real volumes, on which it is untested",
    "single slices and simulated volumes": "expect more false marks in real volumes",
}


@dataclass(frozen=True, eq=False)
class Detection:
    """What a detector found in one volume.

    Args:
        marks: one row for each mark, with the columns of ``marks.csv`` but without ``case``.
        shape: the stored size of the volume, as (slices, rows, columns).
        nipple: its (row, column) in stored pixels, if the detector found it while it had the slices at hand.

    Examples:
        >>> import pandas as pd
        >>> mark = {"x": 40, "y": 60, "width": 12, "height": 10, "slice": 7, "z": 5, "depth": 5, "score": 0.9}
        >>> len(Detection(pd.DataFrame([mark]), (30, 200, 120)).marks)
        1
    """

    marks: pd.DataFrame
    shape: tuple[int, int, int]
    nipple: tuple[float, float] | None = None


@dataclass(frozen=True, eq=False)
class Results:
    """The marks that a detector made in many cases, as a results folder holds them.

    Args:
        marks: one row for each mark, with ``case, x, y, width, height, slice, z, depth, score`` and any extras.
        cases: one row for each case that was asked for. ``status`` is ``ok``, ``failed`` or ``skipped``, ``reason``
            says why, and ``slices, rows, columns`` give the size where it is known. Prediction adds the image's
            ``source, study, side, view``, its spacing as ``pixel_mm, slice_mm, pixel_source, slice_source``, and
            ``seen_in_training``. Results from elsewhere may lack these columns.
        about: how the marks were made, such as the ``model``, its ``threshold`` and the library's ``version``.

    Examples:
        >>> from monai_dbt import io
        >>> results = io.read_results("results")
        >>> set(results.cases["status"]), len(results.failed)
        ({'ok'}, 0)
    """

    marks: pd.DataFrame
    cases: pd.DataFrame
    about: dict[str, Any] = field(default_factory=dict)

    @property
    def failed(self) -> pd.DataFrame:
        """The rows of the cases that failed."""
        return self.cases[self.cases["status"] == "failed"]


def training_limits(about: Mapping[str, Any]) -> list[str]:
    """What a model's training was confined to, such as ``simulated images`` or ``single slices``."""
    trained_on = _part(about, "trained_on")
    single_slices = trained_on.get("single_slices", _part(about, "threshold").get("per") == "slice")
    held = [single_slices if flag == "single_slices" else trained_on.get(flag) for flag in _FLAGS]
    return [limit for limit, holds in zip(_CAUTIONS, held, strict=True) if holds]


def limit_flags(limits: Collection[str]) -> dict[str, bool]:
    """The entries of ``trained_on`` from which ``training_limits`` gives these limits."""
    return {flag: limit in limits for flag, limit in zip(_FLAGS, _CAUTIONS, strict=True)}


def inherited_limits(own: Collection[str], parent: Collection[str]) -> set[str]:
    """The limits of a model that was trained on data with the ``own`` limits, starting from a parent with its own."""
    simulated, _, films, slices_and_simulated = _CAUTIONS
    if not own or not parent:  # One of them has seen real volumes.
        return set()
    if simulated in own and films in parent:
        return {films}
    return set(own) & set(parent) or {slices_and_simulated}


def cautions(about: Mapping[str, Any]) -> list[str]:
    """The sentences that must accompany a model's marks wherever people read them.

    Args:
        about: ``Detector.describe()``, or the ``about`` of results.

    Examples:
        >>> cautions({"trained_on": {"simulated": True}})
        ['This model was trained only on simulated images, so its marks say nothing about patients.']
    """
    return [f"This model was trained only on {limit}, so {_CAUTIONS[limit]}." for limit in training_limits(about)]


def operating_threshold(about: Mapping[str, Any], slices: float) -> float | None:
    """The score from which a case's marks count as findings, or None if the model has none that suits the case.

    A threshold that was chosen on single slices does not suit a volume, where every slice would add its false marks.

    Args:
        about: ``Detector.describe()``, or the ``about`` of results.
        slices: the number of slices in the case. NaN, for a size that is not known, counts as a volume.

    Examples:
        >>> about = {"threshold": {"score": 0.4, "per": "slice"}}
        >>> operating_threshold(about, 1), operating_threshold(about, 60)
        (0.4, None)
    """
    threshold = _part(about, "threshold")
    return None if threshold.get("per") == "slice" and slices != 1 else threshold.get("score")


def marks_to_show(
    marks: pd.DataFrame, about: Mapping[str, Any], slices: float, threshold: float | None = None
) -> tuple[pd.DataFrame, str]:
    """The marks of one case that a viewer should show, best first, and a sentence that says which are left out.

    These are the marks that reach the operating threshold, ten at most. Where the model has no threshold that suits
    the case, they are the three best.

    Args:
        marks: the marks of one case.
        about: ``Detector.describe()``, or the ``about`` of results.
        slices: the number of slices in the case.
        threshold: show every mark from this score instead, however many there are.

    Examples:
        >>> import pandas as pd
        >>> marks = pd.DataFrame({"score": [0.2, 0.9, 0.6]})
        >>> marks_to_show(marks, {"threshold": {"score": 0.5, "per": "volume"}}, slices=60)[1]
        'Shown are 2 of 3 marks: those with a score from 0.5.'
    """
    least = _part(about, "threshold").get("score") if threshold is None else threshold
    shown = marks.sort_values("score", ascending=False, kind="stable")
    shown = shown if least is None else shown[shown["score"] >= least]
    if least is None:
        shown, which = shown[:MOST_SHOWN_WITHOUT_THRESHOLD], "the best, as the model has no operating threshold"
    elif threshold is None and operating_threshold(about, slices) is None:
        which = f"the best with a score from {least:.3g}, as the model's threshold is for single slices"
        shown = shown[:MOST_SHOWN_WITHOUT_THRESHOLD]
    elif threshold is None and len(shown) > MOST_SHOWN:
        shown, which = shown[:MOST_SHOWN], f"the best, as more than {MOST_SHOWN} have a score from {least:.3g}"
    else:
        which = f"those with a score from {least:.3g}"
    return shown, f"Shown are {len(shown):,} of {len(marks):,} marks: {which}."


def _part(about: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    """Another program's ``about.json`` may use the name for something else."""
    return part if isinstance(part := about.get(name), Mapping) else {}


@dataclass(frozen=True, eq=False)
class Explanation:
    """Maps of one slice. They are coarse, in the stored orientation, and stretch over ``window``."""

    slice: int
    window: tuple[int, int, int, int]  #: (row0, col0, row1, col1) in stored pixels
    grad_cam: np.ndarray  #: (rows, columns) in 0..1, high where the image raised the mark's score
    density: np.ndarray | None = None  #: BDPM's predicted density in 0..1; None without BDPM
    edge_positions: np.ndarray | None = None  #: (4, k): the stored row or column of each bin, in the order of ``EDGES``
    edge_probabilities: np.ndarray | None = None  #: (4, k); None for a network that predicts plain distances
