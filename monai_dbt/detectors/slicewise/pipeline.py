"""A slice-wise detector in MONAI's three steps: preprocessing, an inferer and postprocessing."""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer
from monai.transforms import Compose, LoadImaged
from torch import Tensor

from monai_dbt.core.boxes import CanvasMap
from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import InputError, error_cause
from monai_dbt.core.results import Detection
from monai_dbt.data.preparation import PreparedVolume, SampleTransform
from monai_dbt.detectors.base import Detector
from monai_dbt.detectors.runtimes.pytorch import TorchRuntime
from monai_dbt.detectors.slicewise import plan
from monai_dbt.detectors.slicewise.detector import SlicewiseDetector
from monai_dbt.io.monai_reader import DBTReader
from monai_dbt.io.volumes import open_case
from monai_dbt.transforms.breast import Tissue
from monai_dbt.transforms.candidates import Inference
from monai_dbt.transforms.canvas import stack_gap
from monai_dbt.transforms.postprocessing import MergeInDepthd
from monai_dbt.transforms.spatial import FitToCanvasd, survey_image
from monai_dbt.transforms.tensors import as_image, slice_order, slices_of, spacing_of


class SlicewiseInferer(Inferer):
    """Run a 2D network over the slices of a volume, three at a time.

    It takes a batch of one volume, ``(1, 1, Z, Y, X)``, as ``FitToCanvasd`` gives it, and returns
    ``(1, passes, N, 10)`` for ``MergeInDepthd``. The ten columns are the nine rows of the network's output, and the
    slice that the pass saw.

    Args:
        inference: which slices the network sees, and whether they are flipped. The default sees each once.
        context_mm: the distance from a slice to the two that are stacked with it. 0 takes its neighbours, and
            None the slice itself.
        transform: what is done to each stack, as a dictionary transform. None stands for ``NormaliseBreastd``, which
            leaves a volume that it has already normalised as it is.

    Examples:
        >>> from monai_dbt.networks import build_network
        >>> network = build_network(backbone="lcnet_035", channels=16, weights="random")
        >>> SlicewiseInferer()(torch.rand(1, 1, 5, 64, 40), network).shape
        torch.Size([1, 5, 84, 10])
    """

    def __init__(
        self,
        inference: Inference | Mapping[str, Any] | None = None,
        context_mm: float | None = 0.0,
        transform: SampleTransform | None = None,
    ):
        self.inference, self.context_mm, self.transform = Inference.checked(inference or {}), context_mm, transform

    def __call__(self, inputs: Tensor, network: torch.nn.Module, *args: Any, **kwargs: Any) -> Tensor:  # type: ignore[override]
        if inputs.ndim != 5 or len(inputs) != 1:
            raise InputError(f"SlicewiseInferer takes one volume at a time, as (1, 1, Z, Y, X), not {inputs.shape}.")
        volume = self._prepared(as_image(inputs[0]))
        runtime = TorchRuntime(network, self.inference.bfloat16)
        rows, centres = plan.scan_volume(
            lambda passes: plan.unflipped(runtime.run(volume, passes), passes, volume)[None], volume, self.inference
        )
        slices = np.broadcast_to(centres.astype(np.float32)[:, None, None], (*rows.shape[:2], 1))
        return torch.from_numpy(np.concatenate([rows, slices], axis=2))[None]

    def _prepared(self, image: Any) -> PreparedVolume:
        if (spacing := spacing_of(image)) is None and (self.context_mm or self.inference.step_mm):
            raise InputError("SlicewiseInferer needs the volume's spacing for context_mm and step_mm.")
        (count, rows, columns), (step, row_mm, column_mm) = image.shape[1:], spacing or (1.0, 1.0, 1.0)
        tissue = Tissue(*map(float, image.meta["tissue"])) if "tissue" in image.meta else survey_image(image)[1]
        slices, order = slices_of(image).cpu().numpy(), slice_order(image)
        return PreparedVolume(
            slices[order],
            CanvasMap((0, 0, rows, columns), (rows, columns)),
            tissue,
            (count, rows, columns),
            (step, row_mm, column_mm),
            order.tolist(),
            stack_gap(self.context_mm, step),
            self.transform,
            air=min(float(slices.min()), 0),
        )


def pipeline_detector(
    model: SlicewiseDetector, preprocessing: Any, network: torch.nn.Module, inferer: Any, postprocessing: Any
) -> Detector:
    """The detector that runs the steps of an inference config.

    While they are the model's own, that is ``model``, which gives the same marks without holding a whole volume.

    Args:
        preprocessing: takes ``{"image": path}`` to a dictionary whose ``image`` is a ``(1, Z, Y, X)`` tensor. A
            first step that loads with a plain ``DBTReader`` also gets the spacing that a dataset supplies.
        inferer: is called with a batch of that one volume, and the network.
        postprocessing: takes the dictionary, with the inferer's output under ``pred``, to a table of marks there.

    Examples:
        >>> from monai_dbt import load_detector
        >>> model = load_detector("model")
        >>> steps = LoadImaged("image", DBTReader(), ensure_channel_first=True), FitToCanvasd(pixel_mm=2.0)
        >>> detector = pipeline_detector(model, Compose(steps), model.networks[0], SlicewiseInferer(), MergeInDepthd())
        >>> detector.describe()["model"]
        'cunet (lcnet_035), with changed steps'
    """
    before, after = (
        each.flatten().transforms if type(each) is Compose else [each] for each in (preprocessing, postprocessing)
    )
    reader = before[0]._loader.readers[-1] if type(before[0]) is LoadImaged else None
    loads = type(reader) is DBTReader and vars(reader) == vars(DBTReader())
    steps, own = [*before[loads:], inferer, *after], model.preparation
    unchanged = (
        [type(step) for step in steps] == [FitToCanvasd, SlicewiseInferer, MergeInDepthd]
        and (steps[0].transform.size, steps[0].transform.pixel_mm) == (own.size, own.pixel_mm)
        and (steps[0].transform.robust, steps[0].modes) == (own.robust, ("bilinear",))
        and vars(inferer) == vars(SlicewiseInferer(model.inference, own.context_mm, model.transform))
        and steps[2].transform.inference == model.inference
    )
    if loads and unchanged and network is model.networks[0]:
        return model
    return _Pipeline(model, loads, Compose(before[loads:]), network, inferer, postprocessing)


@dataclass(frozen=True, eq=False)
class _Pipeline(Detector):
    model: Detector
    loads: bool
    preprocessing: SampleTransform
    network: torch.nn.Module
    inferer: Callable[[Tensor, torch.nn.Module], Tensor]
    postprocessing: SampleTransform
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def detect(self, case: Case) -> Detection:
        source = open_case(case)
        image: Any = case.files or case.image
        if self.loads:
            image = as_image(source.read())
            image.meta["slice_order"] = " ".join(map(str, source.order))
        try:
            data = self.preprocessing({"image": image})
            candidates = self.inferer(data["image"][None], self.network)[0]
            return Detection(self.postprocessing({**data, "pred": candidates})["pred"], source.shape)
        except RuntimeError as error:
            raise InputError(error_cause(error)) from error

    def describe(self) -> dict[str, Any]:
        """The threshold does not hold for other steps. Nothing identifies those, so each such detector is new."""
        about = self.model.describe()
        return {
            "model": f"{about['model']}, with changed steps",
            "steps": self.key,
            "trained_on": about.get("trained_on"),
        }

    def has_seen(self, case: Case) -> bool:
        return self.model.has_seen(case)
