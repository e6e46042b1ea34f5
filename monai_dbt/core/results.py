"""What a detector gives: marks, the results of many cases, and what it saw at a mark."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

MARK_COLUMNS = ("case", "x", "y", "width", "height", "slice", "z", "depth", "score")
STATUS_COLUMNS = ("case", "status", "reason", "slices", "rows", "columns")
EDGES = ("top", "left", "bottom", "right")


@dataclass(frozen=True, eq=False)
class Detection:
    """One volume's marks (``MARK_COLUMNS`` without ``case``, then extras) and its stored shape (Z, Y, X)."""

    marks: pd.DataFrame
    shape: tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class Results:
    """What a results folder holds.

    ``marks`` has ``MARK_COLUMNS``, then extras. ``cases`` has a row for every case asked for, with
    ``STATUS_COLUMNS``: ``status`` is ``ok``, ``failed`` or ``skipped``, and the volume's size may be missing.
    ``about`` (``about.json``) says how they were made: ``model``, ``version``, ``data``, ``split`` and so on.
    """

    marks: pd.DataFrame
    cases: pd.DataFrame
    about: dict[str, Any] = field(default_factory=dict)

    @property
    def failed(self) -> pd.DataFrame:
        """The rows of the cases that failed."""
        return self.cases[self.cases["status"] == "failed"]


@dataclass(frozen=True, eq=False)
class Explanation:
    """Maps of one slice. They are coarse, in the stored orientation, and stretch over ``window``."""

    slice: int
    window: tuple[int, int, int, int]  #: (row0, col0, row1, col1) in stored pixels
    grad_cam: np.ndarray  #: (rows, columns) in 0..1, high where the image raised the mark's score
    density: np.ndarray | None = None  #: BDPM's predicted density in 0..1; None without BDPM
    edge_positions: np.ndarray | None = None  #: (4, k): the stored row or column of each bin, in the order of ``EDGES``
    edge_probabilities: np.ndarray | None = None  #: (4, k); None for a network that predicts plain distances
