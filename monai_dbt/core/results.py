"""Marks, and the results of a detector on many cases."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

MARK_COLUMNS = ("case", "x", "y", "width", "height", "slice", "z", "depth", "score")
STATUS_COLUMNS = ("case", "status", "reason", "slices", "rows", "columns")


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
