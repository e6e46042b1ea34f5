"""A 2D network as a detector of volumes: stack, predict, merge in depth, return to stored coordinates."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import InputError
from monai_dbt.core.parallel import thread_budget
from monai_dbt.core.results import Detection, Explanation
from monai_dbt.data.cache import VolumeCache, content_of
from monai_dbt.data.preparation import Preparation, PreparedVolume, SampleTransform, prepare_volume
from monai_dbt.detectors.base import Detector
from monai_dbt.detectors.pairing import nipple_on_canvas
from monai_dbt.detectors.runtimes.choosing import ChosenRuntime
from monai_dbt.detectors.runtimes.pytorch import TorchRuntime
from monai_dbt.detectors.slicewise import plan
from monai_dbt.io.volumes import open_case
from monai_dbt.transforms.candidates import Inference, in_stored_order, merge_candidates

FAST_MM = 3.5  # The coarse pass that ``fast`` gives a model without one.


class SlicewiseDetector(Detector):
    """Find masses in volumes with networks that see three slices at a time.

    It gives the marks of ``FitToCanvasd``, ``SlicewiseInferer`` and ``MergeInDepthd``, but decodes only the slices
    that it looks at. Where the network predicts distributions, marks have ``top_sd``, ``left_sd``, ``bottom_sd`` and
    ``right_sd``: the standard deviation of each edge in stored pixels.

    Args:
        networks: one or more whose ``forward`` is that of ``DetectionNetwork``. Each runs on its own device.
        cache: where prepared volumes are kept, if they are.
        about: what ``describe`` returns.
        fast: decode at reduced size and make a coarse pass in depth, also if the two settings do not ask for it.
        transform: what is done to each stack, as a dictionary transform. None stands for ``NormaliseBreastd``.
        seen: the ``content_of`` of each image that the networks were trained on.

    Examples:
        >>> from monai_dbt import data, networks
        >>> network = networks.build_network(backbone="lcnet_035", channels=16, weights="random")
        >>> detector = SlicewiseDetector(network, data.Preparation(size=(32, 32)), Inference())
        >>> detector.predict("cohort/images/sim0-00002.dcm").columns[:3].tolist()
        ['case', 'x', 'y']
    """

    def __init__(
        self,
        networks: torch.nn.Module | Sequence[torch.nn.Module | ChosenRuntime],
        preparation: Preparation,
        inference: Inference,
        cache: VolumeCache | None = None,
        about: Mapping[str, Any] | None = None,
        fast: bool = False,
        transform: SampleTransform | None = None,
        seen: Collection[str] = (),
    ):
        given = [networks] if isinstance(networks, torch.nn.Module) else networks
        self.runtimes: list[ChosenRuntime | TorchRuntime] = [
            each if isinstance(each, ChosenRuntime) else TorchRuntime(each, inference.bfloat16) for each in given
        ]
        if fast:
            preparation = preparation.model_copy(update={"reduced": True})
            inference = inference.model_copy(update={"coarse_mm": inference.coarse_mm or FAST_MM})
        self.preparation, self.inference, self.cache = preparation, inference, cache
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
        return bool(self.seen) and content_of(case) in self.seen

    def prepare(self, case: Case) -> PreparedVolume:
        """The case as the networks see it."""
        if self.cache:
            volume = self.cache.load(case)
        else:
            device = self.runtimes[0].device
            elsewhere = None if device.type == "cpu" else device
            volume = prepare_volume(open_case(case), self.preparation, on_demand=True, device=elsewhere)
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
                        ahead = reader.submit(self._read_ahead, cases[done])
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
        volume = replace(prepare_volume(source, self.preparation, on_demand=True), transform=self.transform)
        return explain_mark(self.runtimes[0].network, volume, mark)

    def _read_ahead(self, case: Case) -> PreparedVolume:
        volume = self.prepare(case)
        volume.decode(np.array([each.centre for each in plan.first_passes(volume, self.inference)[1]]))
        return volume

    def _detect(self, case: Case, volume: PreparedVolume, volumes_left: int = 0) -> Detection:
        volume = volume.to(self.runtimes[0].device)
        found = plan.scan_volume(partial(self._run, volume, volumes_left=volumes_left), volume, self.inference)
        shape, to_stored = tuple(volume.image.shape), np.linalg.inv(volume.canvas.matrix)
        marks = merge_candidates(*found, self.inference, shape, volume.spacing[0], to_stored)
        middle = torch.as_tensor(volume.image[[shape[0] // 2]])[0].float().cpu().numpy()
        nipple = nipple_on_canvas(middle, volume.canvas, volume.spacing, case.view)
        return Detection(in_stored_order(marks, np.array(volume.order)), volume.shape, nipple)

    def _run(self, volume: PreparedVolume, passes: list[plan.SlicePass], volumes_left: int) -> np.ndarray:
        """``(networks, passes, candidates, 9)``. A network with fewer candidates is filled up with scores of 0."""
        volume.decode(np.array([each.centre for each in passes]))
        each = [plan.unflipped(runtime.run(volume, passes, volumes_left), passes, volume) for runtime in self.runtimes]
        most = max(rows.shape[1] for rows in each)
        return np.stack([np.pad(rows, [(0, 0), (0, most - rows.shape[1]), (0, 0)]) for rows in each])
