"""A 2D network as a detector of volumes: stack, predict, merge in depth, return to stored coordinates."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from pydantic import Field

from monai_dbt.core.boxes import box_areas, clip_boxes, flip_boxes
from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import InputError
from monai_dbt.core.explanation import EDGES, Explanation
from monai_dbt.core.results import Detection
from monai_dbt.core.settings import Settings
from monai_dbt.data.cache import VolumeCache
from monai_dbt.data.preparation import Preparation, PreparedVolume, prepare_volume
from monai_dbt.detectors.base import Detector
from monai_dbt.detectors.devices import reduced_precision
from monai_dbt.io.volumes import open_case
from monai_dbt.metrics.merging import fuse_in_depth, merge_runs, suppress
from monai_dbt.transforms.canvas import pad_canvas

FLIPS: tuple[tuple[int, ...], ...] = ((), (0,), (0, 1), (1,))
CANDIDATES = 300  # The most that one look at a slice passes on.
_BATCH_PIXELS = {"cpu": 2**19, "cuda": 2**23}


class Inference(Settings):
    """How a volume is looked at and the boxes are merged. The defaults are the paper's."""

    merge: Literal["runs", "fusion"] = "runs"  #: ``merge_runs`` or ``fuse_in_depth``; the next two need fusion
    flips: bool = False  #: average over the four flips: in turn from slice to slice, or all four in a thin volume
    step_mm: float = Field(0.0, ge=0, le=10)  #: between the slices that are looked at; 0 takes every one
    min_score: float = Field(0.05, gt=0, lt=1)


class Candidates(NamedTuple):
    """Boxes in stored coordinates, from any number of looks."""

    boxes: np.ndarray  #: (N, 4)
    scores: np.ndarray  #: (N,)
    spreads: np.ndarray  #: (N, 4) of the top, left, bottom and right edge
    slices: np.ndarray  #: (N,) in the prepared volume
    looks: np.ndarray  #: (N,)


class SlicewiseDetector(Detector):
    """Detects with one or more networks that keep the contract of ``DetectionNetwork``, on their own device.

    Marks have ``top_sd``, ``left_sd``, ``bottom_sd`` and ``right_sd`` where the network predicts distributions: the
    standard deviation of each edge in stored pixels. With a ``cache``, prepared volumes come from there.
    """

    def __init__(
        self,
        networks: torch.nn.Module | Sequence[torch.nn.Module],
        preparation: Preparation,
        inference: Inference,
        cache: VolumeCache | None = None,
        about: Mapping[str, Any] | None = None,
    ):
        self.networks = [networks] if isinstance(networks, torch.nn.Module) else list(networks)
        self.preparation, self.inference, self.cache = preparation, inference, cache
        self.about = dict(about or {"model": type(self.networks[0]).__name__})
        if inference.merge == "runs" and (inference.flips or inference.step_mm or len(self.networks) > 1):
            raise InputError("The paper's merging takes one look at every slice: no flips, step_mm or ensemble.")

    def describe(self) -> dict[str, Any]:
        return dict(self.about)

    def prepare(self, case: Case) -> PreparedVolume:
        """The case as the networks see it."""
        return self.cache.load(case) if self.cache else prepare_volume(open_case(case), self.preparation)

    def detect(self, case: Case) -> Detection:
        volume = self.prepare(case)
        found: list[Candidates] = []
        look_slices: list[int] = []
        for network in self.networks:
            for flip, centres in self._looks(volume):
                found.append(self._look(network, volume, centres, flip, first_look=len(look_slices)))
                look_slices.extend(centres)
        candidates = Candidates(*map(np.concatenate, zip(*found, strict=True)))
        return Detection(self._merge(candidates, np.array(look_slices), volume), volume.shape)

    def explain(self, case: Case, mark: Mapping[str, Any] | pd.Series) -> Explanation:
        """Grad-CAM, density and edge distributions of the first network, for a row of this case's marks."""
        from monai_dbt.detectors.explaining import explain_mark

        source = open_case(case)
        if not 0 <= (index := int(mark["slice"])) < source.shape[0]:
            raise InputError(f"The mark lies on slice {index}, but case {case.id!r} has {source.shape[0]} slices.")
        return explain_mark(self.networks[0], prepare_volume(source, self.preparation, around=index), mark)

    def _looks(self, volume: PreparedVolume) -> list[tuple[tuple[int, ...], np.ndarray]]:
        """Each flip with the slices that are seen that way."""
        count, step = len(volume.image), max(round(self.inference.step_mm / volume.spacing[0]), 1)
        centres, flips = np.arange((count - 1) % step // 2, count, step), FLIPS[: 4 if self.inference.flips else 1]
        in_turn = len(centres) >= 2 * len(flips)
        return [(flip, centres[i :: len(flips)] if in_turn else centres) for i, flip in enumerate(flips)]

    def _look(
        self,
        network: torch.nn.Module,
        volume: PreparedVolume,
        centres: np.ndarray,
        flip: tuple[int, ...],
        first_look: int,
    ) -> Candidates:
        device = next(network.eval().parameters()).device
        precision, best = reduced_precision(device), []
        batch = max(_BATCH_PIXELS[device.type] // volume.image[0].size, 1)
        for start in range(0, len(centres), batch):
            images = volume.tissue.normalise(pad_canvas(volume.stacks(centres[start : start + batch]).to(device), 0))
            images = images.flip([axis + 2 for axis in flip]).contiguous(memory_format=torch.channels_last)
            with torch.inference_mode(), torch.autocast(device.type, precision, enabled=precision is not None):
                output = network(images)
                top = output[:, 4].topk(min(CANDIDATES, output.shape[2])).indices
                best.append(output.take_along_dim(top[:, None], 2).transpose(1, 2))
        rows = torch.cat(best).cpu().numpy()
        if not np.isfinite(rows).all():
            raise InputError("The network's output is not finite.")

        boxes = clip_boxes(flip_boxes(rows[..., :4], images.shape[2:], flip), volume.canvas.size)
        kept = (rows[..., 4] >= self.inference.min_score) & (box_areas(boxes) > 0)
        spreads = rows[kept][:, 5:].reshape(-1, 2, 2) / volume.canvas.scale
        for axis, reversed_ in enumerate((0 in flip, (1 in flip) != volume.canvas.mirror)):
            spreads[..., axis] = spreads[:, ::-1, axis] if reversed_ else spreads[..., axis]
        look = np.nonzero(kept)[0]
        stored = volume.canvas.to_stored(boxes[kept])
        return Candidates(stored, rows[kept][:, 4], spreads.reshape(-1, 4), centres[look], first_look + look)

    def _merge(self, found: Candidates, look_slices: np.ndarray, volume: PreparedVolume) -> pd.DataFrame:
        if self.inference.merge == "fusion":
            marks = fuse_in_depth(found.boxes, found.scores, found.looks, look_slices, volume.spacing[0])
        else:
            each = [np.flatnonzero(found.looks == look) for look in range(len(look_slices))]
            kept = np.concatenate([rows[suppress(found.boxes[rows], found.scores[rows])] for rows in each])
            found = Candidates(*(column[kept] for column in found))
            marks = merge_runs(found.boxes, found.scores, found.slices, len(volume.image))
        if found.spreads.any():
            marks[[f"{edge}_sd" for edge in EDGES]] = found.spreads[marks.index]
        order = np.array(volume.order)
        spans = [order[z : z + depth] for z, depth in zip(marks["z"], marks["depth"], strict=True)]
        marks["slice"] = order[marks["slice"]]
        marks["z"] = np.array([span.min() for span in spans], int)
        marks["depth"] = np.array([np.ptp(span) + 1 for span in spans], int)
        return marks.reset_index(drop=True)
