"""A 2D network as a detector of volumes: stack, predict, merge in depth, return to stored coordinates."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import InputError
from monai_dbt.core.parallel import thread_budget
from monai_dbt.core.results import Detection, Explanation
from monai_dbt.data.cache import VolumeCache, image_key
from monai_dbt.data.preparation import Preparation, PreparedVolume, SampleTransform, prepare_volume
from monai_dbt.detectors.base import Detector
from monai_dbt.detectors.pairing import nipple_on_canvas
from monai_dbt.detectors.runtimes.pytorch import Runtime, TorchRuntime
from monai_dbt.detectors.slicewise import plan
from monai_dbt.io.volumes import open_case
from monai_dbt.transforms.candidates import Inference, in_stored_order, merge_candidates

COARSE_MM = 3.5  # The widest step of a coarse pass, where boxes are fused.
REFINED_MARKS = 4  # Around this many of a coarse pass's best marks, the skipped slices are seen after all.


class SlicewiseDetector(Detector):
    """Find masses in volumes with networks that see three slices at a time.

    It gives the marks of ``FitToCanvasd``, ``SlicewiseInferer`` and ``MergeInDepthd``, but reads a file a few slices
    at a time. Where the network predicts distributions, marks have ``top_sd``, ``left_sd``, ``bottom_sd`` and
    ``right_sd``: the standard deviation of each edge in stored pixels.

    Args:
        networks: one or more whose ``forward`` is that of ``DetectionNetwork``. Each runs on its own device.
        cache: where prepared volumes are kept, if they are.
        about: what ``describe`` returns.
        fast: decode at reduced size, and skip slices except around the best marks.
        transform: what is done to each stack, as a dictionary transform. None stands for ``NormaliseBreastd``.
        seen: the ``image_key`` of each image that the networks were trained on.

    Examples:
        >>> from monai_dbt import data, networks
        >>> network = networks.build_network(backbone="lcnet_035", channels=16, weights="random")
        >>> detector = SlicewiseDetector(network, data.Preparation(size=(32, 32)), Inference())
        >>> detector.predict("cohort/images/sim0-00002.dcm").columns[:3].tolist()
        ['case', 'x', 'y']
    """

    def __init__(
        self,
        networks: torch.nn.Module | Sequence[torch.nn.Module | Runtime],
        preparation: Preparation,
        inference: Inference,
        cache: VolumeCache | None = None,
        about: Mapping[str, Any] | None = None,
        fast: bool = False,
        transform: SampleTransform | None = None,
        seen: Collection[str] = (),
    ):
        given = [networks] if isinstance(networks, torch.nn.Module) else networks
        self.runtimes = [
            each if isinstance(each, Runtime) else TorchRuntime(each, inference.bfloat16) for each in given
        ]
        self.preparation, self.inference, self.cache, self.fast = preparation, inference, cache, fast
        self.about = dict(about or {"model": type(self.networks[0]).__name__})
        self.transform, self.seen = transform, frozenset(seen)
        if inference.merge == "runs" and (inference.flips or inference.step_mm or len(self.runtimes) > 1):
            raise InputError("The paper's merging takes one pass over every slice: no flips, step_mm or ensemble.")

    @property
    def networks(self) -> list[torch.nn.Module]:
        """The networks in PyTorch."""
        return [runtime.network for runtime in self.runtimes]

    def describe(self) -> dict[str, Any]:
        return dict(self.about)

    def has_seen(self, case: Case) -> bool:
        return bool(self.seen) and image_key(case) in self.seen

    def prepare(self, case: Case) -> PreparedVolume:
        """The case as the networks see it."""
        if self.cache:
            volume = self.cache.load(case)
        else:
            device = self.runtimes[0].device
            elsewhere = None if device.type == "cpu" else device
            volume = prepare_volume(open_case(case), self.preparation, reduced=self.fast, device=elsewhere)
        return replace(volume, transform=self.transform)

    def detect(self, case: Case) -> Detection:
        return self._detect(case, self.prepare(case))

    def detect_each(self, cases: Sequence[Case]) -> Iterator[Detection | Exception]:
        """The next case is read while the networks see this one, where there is a core or a device for that."""
        if type(self).detect is not SlicewiseDetector.detect:  # A subclass's own must not be passed over.
            yield from super().detect_each(cases)
            return
        overlap = thread_budget() > 1 or self.runtimes[0].device.type != "cpu"
        with ThreadPoolExecutor(1) as reader:
            ahead = None
            for done, case in enumerate(cases, start=1):
                answer: Detection | Exception
                try:
                    own, ahead = ahead, None
                    volume = own.result() if own else self.prepare(case)
                    if overlap and done < len(cases):
                        ahead = reader.submit(self.prepare, cases[done])
                    answer = self._detect(case, volume, len(cases) - done)
                except Exception as error:
                    answer = error
                yield answer

    def explain(self, case: Case, mark: Mapping[str, Any] | pd.Series) -> Explanation | None:
        """Grad-CAM, density and edge distributions of the first network, if it is a ``DetectionNetwork``."""
        from monai_dbt.detectors.slicewise.grad_cam import explain_mark

        source = open_case(case)
        if not 0 <= (index := int(mark["slice"])) < source.shape[0]:
            raise InputError(f"The mark lies on slice {index}, but case {case.id!r} has {source.shape[0]} slices.")
        volume = replace(prepare_volume(source, self.preparation, around=index), transform=self.transform)
        return explain_mark(self.runtimes[0].network, volume, mark)

    def _detect(self, case: Case, volume: PreparedVolume, volumes_left: int = 0) -> Detection:
        step = plan.slice_step(volume, self.inference)
        planned = plan.plan_passes(len(volume.image), step, self.inference.flips)
        passes = plan.coarse_passes(planned, self._coarseness(step * volume.spacing[0]))
        rows = self._run(volume, passes, volumes_left)
        marks = self._merge(*plan.fill_skipped(rows, passes, planned), volume)
        if closer := plan.passes_near(marks["slice"][:REFINED_MARKS], [each for each in planned if each not in passes]):
            rows = np.concatenate([rows, self._run(volume, closer, volumes_left)], axis=1)
            marks = self._merge(*plan.fill_skipped(rows, passes + closer, planned), volume)
        middle = torch.as_tensor(volume.image[[len(volume.image) // 2]])[0].float().cpu().numpy()
        nipple = nipple_on_canvas(middle, volume.canvas, volume.spacing, case.view)
        return Detection(in_stored_order(marks, np.array(volume.order)), volume.shape, nipple)

    def _coarseness(self, step_mm: float) -> int:
        """The coarse pass makes one of this many passes. Any run of three slices contains every third slice."""
        if not self.fast:
            return 1
        return 3 if self.inference.merge == "runs" else min(max(int(COARSE_MM / step_mm), 1), 3)

    def _run(self, volume: PreparedVolume, passes: list[plan.SlicePass], volumes_left: int) -> np.ndarray:
        """``(networks, passes, candidates, 9)``. A network with fewer candidates is filled up with scores of 0."""
        each = [plan.unflipped(runtime.run(volume, passes, volumes_left), passes, volume) for runtime in self.runtimes]
        most = max(rows.shape[1] for rows in each)
        return np.stack([np.pad(rows, [(0, 0), (0, most - rows.shape[1]), (0, 0)]) for rows in each])

    def _merge(self, rows: np.ndarray, centres: np.ndarray, volume: PreparedVolume) -> pd.DataFrame:
        shape, to_stored = tuple(volume.image.shape), np.linalg.inv(volume.canvas.matrix)
        centres = np.tile(centres, len(rows))
        return merge_candidates(np.concatenate(rows), centres, self.inference, shape, volume.spacing[0], to_stored)
