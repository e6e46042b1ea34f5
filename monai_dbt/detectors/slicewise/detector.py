"""A 2D network as a detector of volumes: stack, predict, merge in depth, return to stored coordinates."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from pydantic import Field

from monai_dbt.core.boxes import box_areas, clip_boxes, flip_boxes
from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import InputError
from monai_dbt.core.parallel import thread_budget
from monai_dbt.core.results import EDGES, Detection, Explanation
from monai_dbt.core.settings import Settings
from monai_dbt.data.cache import VolumeCache
from monai_dbt.data.preparation import Preparation, PreparedVolume, prepare_volume
from monai_dbt.detectors.base import Detector
from monai_dbt.detectors.runtimes.pytorch import Runtime, TorchRuntime
from monai_dbt.detectors.slicewise.plan import Look, coarse_looks, input_size, looks_near, plan_looks, stand_in
from monai_dbt.io.volumes import open_case
from monai_dbt.metrics.merging import fuse_in_depth, merge_runs, suppress

COARSE_MM = 3.5  # The widest step of a coarse pass, where boxes are fused.
REFINED_MARKS = 4  # How many of a coarse pass's best marks get a closer look.


class Inference(Settings):
    """How a volume is looked at and the boxes are merged. The defaults are the paper's."""

    merge: Literal["runs", "fusion"] = "runs"  #: ``merge_runs`` or ``fuse_in_depth``; the next three need fusion
    flips: bool = False  #: average over the four flips: in turn from slice to slice, or all four in a thin volume
    step_mm: float = Field(0.0, ge=0, le=10)  #: between the slices that are looked at; 0 takes every one
    peak_share: float = Field(0.6, gt=0, lt=1)  #: see ``fuse_in_depth``
    min_score: float = Field(0.05, gt=0, lt=1)


class Candidates(NamedTuple):
    """Boxes in stored coordinates, from any number of looks."""

    boxes: np.ndarray  #: (N, 4)
    scores: np.ndarray  #: (N,)
    spreads: np.ndarray  #: (N, 4) of the top, left, bottom and right edge
    looks: np.ndarray  #: (N,)


class SlicewiseDetector(Detector):
    """Detects with one or more networks that keep the contract of ``DetectionNetwork``, on their own device.

    Marks have ``top_sd``, ``left_sd``, ``bottom_sd`` and ``right_sd`` where the network predicts distributions: the
    standard deviation of each edge in stored pixels. With a ``cache``, prepared volumes come from there.
    ``fast`` decodes at reduced size, and skips slices except around the best marks.
    """

    def __init__(
        self,
        networks: torch.nn.Module | Sequence[torch.nn.Module | Runtime],
        preparation: Preparation,
        inference: Inference,
        cache: VolumeCache | None = None,
        about: Mapping[str, Any] | None = None,
        fast: bool = False,
    ):
        given = [networks] if isinstance(networks, torch.nn.Module) else networks
        self.runtimes = [each if isinstance(each, Runtime) else TorchRuntime(each) for each in given]
        self.preparation, self.inference, self.cache, self.fast = preparation, inference, cache, fast
        self.about = dict(about or {"model": type(self.networks[0]).__name__})
        if inference.merge == "runs" and (inference.flips or inference.step_mm or len(self.runtimes) > 1):
            raise InputError("The paper's merging takes one look at every slice: no flips, step_mm or ensemble.")
        self._following: Case | None = None
        self._left = 0
        self._ahead: dict[Case, Future[PreparedVolume]] = {}

    @property
    def networks(self) -> list[torch.nn.Module]:
        """The networks in PyTorch."""
        return [runtime.network for runtime in self.runtimes]

    def describe(self) -> dict[str, Any]:
        return dict(self.about)

    def prepare(self, case: Case) -> PreparedVolume:
        """The case as the networks see it."""
        if self.cache:
            return self.cache.load(case)
        device = self.runtimes[0].device
        elsewhere = None if device.type == "cpu" else device
        return prepare_volume(open_case(case), self.preparation, reduced=self.fast, device=elsewhere)

    def expect(self, following: Case | None, left: int) -> None:
        """Say that ``left`` cases come after the next ``detect``. It then reads the first of them while it computes."""
        self._following, self._left = following, left

    def detect(self, case: Case) -> Detection:
        (following, left), ahead = (self._following, self._left), self._ahead.pop(case, None)
        self._following, self._left, self._ahead = None, 0, {}
        volume = ahead.result() if ahead else self.prepare(case)
        if following is not None and (thread_budget() > 1 or self.runtimes[0].device.type != "cpu"):
            reader = ThreadPoolExecutor(1)
            self._ahead[following] = reader.submit(self.prepare, following)
            reader.shutdown(wait=False)

        step = max(round(self.inference.step_mm / volume.spacing[0]), 1)
        plan = plan_looks(len(volume.image), step, self.inference.flips)
        looks = coarse_looks(plan, self._coarseness(step * volume.spacing[0]))
        rows = self._run(volume, looks, left)
        marks = self._merge(*stand_in(rows, looks, plan), volume)
        if closer := looks_near(marks["slice"][:REFINED_MARKS], [look for look in plan if look not in looks]):
            rows = np.concatenate([rows, self._run(volume, closer, left)], axis=1)
            marks = self._merge(*stand_in(rows, looks + closer, plan), volume)
        return Detection(_in_stored_order(marks, np.array(volume.order)), volume.shape)

    def explain(self, case: Case, mark: Mapping[str, Any] | pd.Series) -> Explanation:
        """Grad-CAM, density and edge distributions of the first network, for a row of this case's marks."""
        from monai_dbt.detectors.slicewise.grad_cam import explain_mark

        source = open_case(case)
        if not 0 <= (index := int(mark["slice"])) < source.shape[0]:
            raise InputError(f"The mark lies on slice {index}, but case {case.id!r} has {source.shape[0]} slices.")
        return explain_mark(self.runtimes[0].network, prepare_volume(source, self.preparation, around=index), mark)

    def _coarseness(self, step_mm: float) -> int:
        """The first pass takes one look of this many. Any run of three slices contains every third slice."""
        if not self.fast:
            return 1
        return 3 if self.inference.merge == "runs" else min(max(int(COARSE_MM / step_mm), 1), 3)

    def _run(self, volume: PreparedVolume, looks: list[Look], left: int) -> np.ndarray:
        """``(networks, looks, candidates, 9)``. A network with fewer candidates is filled up with scores of 0."""
        each = [runtime.run(volume, looks, left) for runtime in self.runtimes]
        most = max(rows.shape[1] for rows in each)
        rows = np.stack([np.pad(rows, [(0, 0), (0, most - rows.shape[1]), (0, 0)]) for rows in each])
        if not np.isfinite(rows).all():
            raise InputError("The network's output is not finite.")
        return rows

    def _candidates(self, rows: np.ndarray, looks: list[Look], volume: PreparedVolume) -> Candidates:
        """Of ``(looks, candidates, 9)``, those that score enough, unflipped and in stored coordinates."""
        look = np.nonzero(kept := rows[..., 4] >= self.inference.min_score)[0]
        boxes, scores, spreads = np.split(rows[kept], [4, 5], axis=1)
        spreads, size = spreads.reshape(-1, 2, 2) / volume.canvas.scale, input_size(volume)
        for axis in (0, 1):
            flipped = np.array([axis in each.flip for each in looks])[look]
            boxes[flipped] = flip_boxes(boxes[flipped], size, (axis,))
            reversed_ = flipped != (axis == 1 and volume.canvas.mirror)
            spreads[reversed_, :, axis] = spreads[reversed_, ::-1, axis]
        boxes = clip_boxes(boxes, volume.canvas.size)
        found = (volume.canvas.to_stored(boxes), scores[:, 0], spreads.reshape(-1, 4), look)
        return Candidates(*(column[box_areas(boxes) > 0] for column in found))

    def _merge(self, rows: np.ndarray, looks: list[Look], volume: PreparedVolume) -> pd.DataFrame:
        """Marks on the slices of the prepared volume."""
        looks = looks * len(rows)
        found = self._candidates(np.concatenate(rows), looks, volume)
        centres = np.array([each.centre for each in looks])
        if self.inference.merge == "fusion":
            slice_mm, share = volume.spacing[0], self.inference.peak_share
            marks = fuse_in_depth(found.boxes, found.scores, found.looks, centres, slice_mm, peak_share=share)
        else:
            each = [np.flatnonzero(found.looks == look) for look in range(len(looks))]
            kept = np.concatenate([own[suppress(found.boxes[own], found.scores[own])] for own in each])
            found = Candidates(*(column[kept] for column in found))
            marks = merge_runs(found.boxes, found.scores, centres[found.looks], len(volume.image))
        if found.spreads.any():
            marks[[f"{edge}_sd" for edge in EDGES]] = found.spreads[marks.index]
        return marks.reset_index(drop=True)


def _in_stored_order(marks: pd.DataFrame, order: np.ndarray) -> pd.DataFrame:
    spans = [order[z : z + depth] for z, depth in zip(marks["z"], marks["depth"], strict=True)]
    first, depth = np.array([span.min() for span in spans], int), np.array([np.ptp(span) + 1 for span in spans], int)
    return marks.assign(slice=order[marks["slice"]], z=first, depth=depth)
