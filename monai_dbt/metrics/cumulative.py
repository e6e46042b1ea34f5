"""FROC as a MONAI metric, for a validation loop of your own."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from monai.metrics import CumulativeIterationMetric
from monai.utils import convert_to_numpy

from monai_dbt.core.boxes import IGNORED, boxes_to_columns
from monai_dbt.core.errors import InputError, unknown_name
from monai_dbt.metrics.curves import FrocCurve
from monai_dbt.metrics.evaluation import VOLUME_FPS
from monai_dbt.metrics.hit_rules import RULES, assign_marks
from monai_dbt.metrics.matching import highest
from monai_dbt.metrics.scope import require_finite

_VOLUME, _LESION, _FALSE = range(3)
_BOX = ["x", "y", "width", "height", "slice"]

type Columns = pd.DataFrame | Mapping[str, Any]


class FROCMetric(CumulativeIterationMetric):
    """The mean sensitivity per lesion at several false-positive rates, gathered over batches and processes.

    Call it with two lists, the predictions and the truth, which have an item for each image or volume.

    An item may be a dictionary as MONAI's detectors give and take it. Its boxes are ``(N, 4)`` or ``(N, 6)`` corners
    in array order, as tensors or arrays, and may be empty. Labels are optional. A true box with the label -1 is
    ignored: it is no miss, and a mark on it is no false positive. A two-dimensional box may have its slice under
    ``slice``, and the truth then needs ``depth`` or ``slices`` as below.

    An item may also be a table, or a mapping from column to values. Marks have ``x, y, width, height, slice, score``.
    Lesions have ``x, y, width, height, slice``, then their ``depth`` or the volume's number of ``slices`` for the
    depth test, and optionally ``ignore``. ``{}`` stands for none.

    Args:
        rule: when a mark hits a lesion: ``centre``, ``dbtex`` or ``iou``.
        fps: the false-positive rates, per item.
        box_key: where a dictionary holds its boxes.
        label_key: where it holds their classes.
        score_key: where a prediction holds its scores. The default is MONAI's, ``label_key`` followed by ``_scores``,
            or else torchvision's, ``scores``.
        classes: the labels of the boxes that are scored. By default all are, as one class.
        slice_axis: which of the three axes of a 3D box counts the slices. It is 0 for volumes from ``DBTReader``.

    Examples:
        >>> import torch
        >>> box = torch.tensor([[20.0, 10, 28, 18]])
        >>> found = {"boxes": box, "labels": torch.tensor([0]), "labels_scores": torch.tensor([0.9])}
        >>> metric = FROCMetric()
        >>> _ = metric([found, {"boxes": box[:0]}], [{"boxes": box}, {"boxes": box}])
        >>> metric.aggregate()
        0.5
    """

    def __init__(
        self,
        rule: str = "centre",
        fps: Sequence[float] = VOLUME_FPS,
        box_key: str = "boxes",
        label_key: str = "labels",
        score_key: str | None = None,
        classes: Sequence[int] | None = None,
        slice_axis: int = 0,
    ) -> None:
        super().__init__()
        if rule not in RULES:
            raise unknown_name("hit rule", rule, RULES)
        if slice_axis not in range(-3, 3):
            raise InputError(f"slice_axis must be 0, 1 or 2, not {slice_axis!r}.")
        self.rule, self.fps, self.classes, self.slice_axis = rule, tuple(fps), classes, slice_axis % 3
        self.box_key, self.label_key = box_key, label_key
        self.score_keys = [score_key] if score_key else [f"{label_key}_scores", "scores", "score"]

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
        raise InputError("FROCMetric takes lists with a dictionary or a table for each image, not one tensor.")

    def _rows(self, prediction: Columns, truth: Columns) -> torch.Tensor:
        marks, lesions = self._table(prediction, "marks"), self._table(truth, "lesions")
        assigned = assign_marks(marks, lesions, np.asarray(lesions.get("slices", [np.nan] * len(lesions))), self.rule)
        scores, hit = marks["score"].to_numpy(np.float64), assigned >= 0
        counted = ~np.asarray(lesions.get("ignore", [False] * len(lesions)), bool)
        parts = ([0.0], highest(scores[hit], assigned[hit], len(lesions))[counted], scores[~hit])
        kinds = np.repeat([_VOLUME, _LESION, _FALSE], [len(part) for part in parts])
        return torch.from_numpy(np.column_stack([kinds, np.concatenate(parts)]))

    def _table(self, item: Columns, what: str) -> pd.DataFrame:
        required = [*_BOX, "score"] if what == "marks" else _BOX
        if isinstance(item, pd.DataFrame):
            table = item
        elif not isinstance(item, Mapping):
            raise InputError(f"FROCMetric takes a dictionary or a table of each image's {what}, not {type(item)}.")
        elif self.box_key in item:
            table = self._from_boxes(item, what)
        elif item and "x" not in item:
            raise InputError(f"The {what} have {list(item)}, but neither {self.box_key!r} nor 'x'. Set box_key.")
        else:
            table = pd.DataFrame({name: _array(values)[()] for name, values in item.items()})
        table = table if len(table) else pd.DataFrame(columns=required, dtype=float)
        require_finite(table, required, what)
        return table.assign(case="this volume")

    def _from_boxes(self, item: Mapping[str, Any], what: str) -> pd.DataFrame:
        boxes = np.atleast_2d(_array(item[self.box_key])).astype(np.float64)
        if not boxes.size:
            return pd.DataFrame()
        if boxes.shape[1:] not in ((4,), (6,)):
            raise InputError(f"The boxes of one image must have the shape (N, 4) or (N, 6), not {boxes.shape}.")
        corners = boxes.reshape(len(boxes), 2, -1)
        if (corners[:, 1] < corners[:, 0]).any():
            raise InputError(f"A box of the {what} ends before it starts. Give two corners, as MONAI's StandardMode.")

        def column(key: str) -> np.ndarray:
            values = _array(item[key]).reshape(-1)
            if len(values) != len(boxes) and not (len(values) == 1 and key.startswith("slice")):
                raise InputError(f"The {what} have {len(boxes):,} boxes, but {len(values):,} values under {key!r}.")
            return np.broadcast_to(values, len(boxes))

        columns = {"slice": 0} | {key: column(key) for key in ("slice", "depth", "slices", "ignore") if key in item}
        if corners.shape[2] == 3:
            first, end = corners[:, :, self.slice_axis].T
            columns |= {"slice": (first + end - 1) / 2, "depth": end - first}
            corners = np.delete(corners, self.slice_axis, axis=2)
        table = pd.DataFrame({**boxes_to_columns(corners), **columns})
        if what == "marks":
            if not (keys := [key for key in self.score_keys if key in item]):
                raise InputError(f"The marks have {list(item)}, but no {self.score_keys[0]!r}. Set score_key.")
            table["score"] = column(keys[0])
        if self.label_key not in item:
            if self.classes is not None:
                raise InputError(f"The {what} have no {self.label_key!r} to choose the classes by. Set label_key.")
            return table
        labels = column(self.label_key)
        table["ignore"] = table.get("ignore", False) | (labels == IGNORED)
        return table if self.classes is None else table[np.isin(labels, [*self.classes, IGNORED])]


def _array(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor) and values.dtype == torch.bfloat16:  # NumPy has no such type
        values = values.float()
    return np.asarray(convert_to_numpy(values, wrap_sequence=True))
