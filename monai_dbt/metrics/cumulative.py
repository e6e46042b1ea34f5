"""FROC as a MONAI metric, for a validation loop of your own."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from monai.metrics import CumulativeIterationMetric
from monai.utils import convert_to_numpy

from monai_dbt.core.errors import InputError
from monai_dbt.metrics.curves import FrocCurve
from monai_dbt.metrics.evaluation import VOLUME_FPS
from monai_dbt.metrics.hit_rules import assign_marks
from monai_dbt.metrics.matching import highest, require_finite

_VOLUME, _LESION, _FALSE = range(3)
_BOX = ["x", "y", "width", "height", "slice"]

Columns: TypeAlias = pd.DataFrame | Mapping[str, Any]


class FROCMetric(CumulativeIterationMetric):
    """Mean sensitivity per lesion over ``fps``, gathered across batches and distributed ranks.

    Call it with two lists that have an item for each volume. An item is a table, or a mapping from column to array
    or tensor. Marks have ``x, y, width, height, slice, score``. Lesions have ``x, y, width, height, slice``, then
    ``depth`` or the volume's number of ``slices`` for the depth test, and optionally ``ignore``. ``{}`` is none.

    Example:
        >>> box = {"x": [10], "y": [20], "width": [8], "height": [8], "slice": [3]}
        >>> metric = FROCMetric()
        >>> _ = metric([{**box, "score": [0.9]}, {}], [box, box])
        >>> metric.aggregate()
        0.5
    """

    def __init__(self, rule: str = "centre", fps: Sequence[float] = VOLUME_FPS) -> None:
        super().__init__()
        self.rule, self.fps = rule, tuple(fps)

    def curve(self) -> FrocCurve:
        """The curve of every volume seen since ``reset``."""
        rows = self.get_buffer()
        kind, score = np.empty((2, 0)) if rows is None else rows.cpu().numpy().T
        return FrocCurve(score[kind == _LESION], score[kind == _FALSE], (kind == _VOLUME).sum())

    def aggregate(self) -> float:
        """The mean sensitivity."""
        return float(self.curve().sensitivity(self.fps).mean())

    def _compute_list(self, y_pred: Any, y: Any = None, **kwargs: Any) -> torch.Tensor:
        """``(rows, 2)``: a kind and a score for each volume, lesion and false positive."""
        if y is None or len(y) != len(y_pred):
            raise InputError("FROCMetric needs the marks and the lesions of each volume, as two lists of one length.")
        return torch.cat([self._rows(marks, lesions) for marks, lesions in zip(y_pred, y, strict=True)])

    def _compute_tensor(self, y_pred: torch.Tensor, y: torch.Tensor | None = None, **kwargs: Any) -> torch.Tensor:
        raise InputError("FROCMetric takes lists with a table for each volume, not one tensor.")

    def _rows(self, mark_columns: Columns, lesion_columns: Columns) -> torch.Tensor:
        marks, lesions = _table(mark_columns, [*_BOX, "score"], "marks"), _table(lesion_columns, _BOX, "lesions")
        assigned = assign_marks(marks, lesions, np.asarray(lesions.get("slices", [np.nan] * len(lesions))), self.rule)
        scores, hit = marks["score"].to_numpy(np.float64), assigned >= 0
        counted = ~np.asarray(lesions.get("ignore", [False] * len(lesions)), bool)
        parts = ([0.0], highest(scores[hit], assigned[hit], len(lesions))[counted], scores[~hit])
        kinds = np.repeat([_VOLUME, _LESION, _FALSE], [len(part) for part in parts])
        return torch.from_numpy(np.column_stack([kinds, np.concatenate(parts)]))


def _table(columns: Columns, required: list[str], what: str) -> pd.DataFrame:
    if not isinstance(columns, pd.DataFrame):
        columns = pd.DataFrame(
            {name: convert_to_numpy(values, wrap_sequence=True)[()] for name, values in columns.items()}
        )
    table = columns if len(columns) else pd.DataFrame(columns=required, dtype=float)
    require_finite(table, required, what)
    return table.assign(case="this volume")
