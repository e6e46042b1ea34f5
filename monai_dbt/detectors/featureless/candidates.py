"""What stage 1 finds, and the way between its millimetres and stored coordinates."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from monai_dbt.core.boxes import box_areas, boxes_to_columns
from monai_dbt.core.geometry import Grid
from monai_dbt.io.source import VolumeSource


class Candidates(NamedTuple):
    """``(N, 4)`` boxes and ``(N,)`` depths of focus, in millimetres from the volume's corner, and ``(N,)`` scores.

    ``cues`` are more ``(N,)`` columns, by name, for the blend to weigh.
    """

    boxes: np.ndarray
    depths: np.ndarray
    scores: np.ndarray
    cues: Mapping[str, np.ndarray] = {}

    @classmethod
    def on_grid(cls, boxes: np.ndarray, planes: np.ndarray, scores: np.ndarray, grid: Grid) -> "Candidates":
        """From boxes in the pixels of ``grid`` and indices of its planes."""
        return cls(boxes * np.tile(grid.spacing[1:], 2) + np.tile(grid.corner[1:], 2), grid.centres(0)[planes], scores)

    def best(self, count: int) -> "Candidates":
        """At most ``count``, by falling score."""
        order = np.argsort(-self.scores, kind="stable")[:count]
        cues = {name: column[order] for name, column in self.cues.items()}
        return Candidates(self.boxes[order], self.depths[order], self.scores[order], cues)

    def marks(self, source: VolumeSource) -> pd.DataFrame:
        """Rows of ``marks.csv``, without ``case``. Boxes end at the image's edge, and are as deep as they are wide."""
        (slices, rows, columns), (step, *pixel) = source.shape, source.spacing
        stored = (self.boxes / np.tile(pixel, 2)).clip(0, (rows, columns) * 2).round(2)
        focus = np.array(source.order)[(self.depths / step).astype(int).clip(0, slices - 1)]
        reach = (np.sqrt(box_areas(self.boxes)) / 2 / step).astype(int)
        first, last = np.maximum(focus - reach, 0), np.minimum(focus + reach, slices - 1)
        depth = {"slice": focus, "z": first, "depth": last - first + 1}
        scores = {name: column.astype(float) for name, column in {"score": self.scores, **self.cues}.items()}
        return pd.DataFrame({**boxes_to_columns(stored), **depth}).round(2).assign(**scores)
