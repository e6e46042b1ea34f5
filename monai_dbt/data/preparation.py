"""From an opened file to the slices that a network sees: window, breast mask, canvas."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from monai_dbt.core.boxes import CanvasMap
from monai_dbt.core.parallel import map_in_threads, thread_budget
from monai_dbt.core.settings import Settings
from monai_dbt.core.volume import Volume, plain_range
from monai_dbt.io.source import VolumeSource
from monai_dbt.transforms.breast import Tissue, survey_breast, survey_plan
from monai_dbt.transforms.canvas import draw_on_canvas, pad_canvas, plan_canvas, stack_gap, stack_indices

_Side = Annotated[int, Field(ge=32, le=4096)]
SampleTransform = Callable[[dict[str, Any]], Any]


class Preparation(Settings):
    """The arguments of ``FitToCanvasd`` and ``StackSlicesd``. A model stores them, so prediction repeats training.

    Examples:
        >>> Preparation(pixel_mm=0.4).size
        (1000, 500)
    """

    size: tuple[_Side, _Side] = (1000, 500)  #: the most rows and columns of the canvas
    pixel_mm: float | None = Field(None, gt=0)  #: of the canvas; None scales each breast to fill ``size``
    #: from a slice to the two stacked with it; 0 takes its neighbours, and None the slice itself
    context_mm: float | None = Field(0.0, ge=0)
    robust: bool = True  #: keep metal, implants and paddles out of the window, the outline and the statistics
    #: decode no more detail than the canvas holds, where the codec can; its filter then does part of the resizing
    reduced: bool = False


@dataclass(frozen=True, eq=False)
class PreparedVolume:
    """``image`` is ``(Z, rows, columns)`` float16 in 0..1 on the canvas; ``image[i]`` is stored slice ``order[i]``.

    ``prepare_volume`` makes one.

    Examples:
        >>> from monai_dbt.core import Case
        >>> from monai_dbt.io import open_case
        >>> source = open_case(Case("noise", Volume(np.random.default_rng(0).random((5, 40, 30)))))
        >>> prepare_volume(source, Preparation(size=(32, 32))).stacks(2).shape
        torch.Size([3, 32, 24])
    """

    image: "np.ndarray | Tensor | SlicesOnDemand"  #: a tensor only on a CUDA device
    canvas: CanvasMap
    tissue: Tissue
    shape: tuple[int, int, int]  #: as stored
    spacing: tuple[float, float, float]  #: as stored, in mm
    order: list[int]
    gap: int  #: slices between the channels of a stack
    transform: SampleTransform | None = None  #: for each stack; None stands for ``NormaliseBreastd``
    air: float = 0.0  #: the value with which stacks are padded

    def stacks(self, centres: int | np.ndarray) -> torch.Tensor:
        """``(..., 3, rows, columns)`` float32 in 0..1. Only those slices are read."""
        return torch.as_tensor(self.image[stack_indices(centres, len(self.image), self.gap)]).float()

    def decode(self, centres: np.ndarray) -> None:
        """Make the stacks around ``centres`` ready, if the slices are decoded on demand."""
        if isinstance(self.image, SlicesOnDemand):
            self.image.decode(stack_indices(centres, len(self.image), self.gap))

    def inputs(self, centres: np.ndarray) -> torch.Tensor:
        """The stacks around ``centres`` as a network takes them: padded, then transformed."""
        stacks = pad_canvas(self.stacks(centres), self.air)
        if self.transform is None:
            return self.tissue.normalise(stacks)
        rest = {"tissue": self.tissue, "boxes": np.empty((0, 4), np.float32), "labels": np.empty(0, int)}
        images = [torch.as_tensor(self.transform({"image": stack, **rest})["image"]) for stack in stacks.cpu()]
        return torch.stack([image.as_subclass(Tensor) for image in images]).to(stacks)

    def to(self, device: torch.device) -> "PreparedVolume":
        """The volume with its slices on a CUDA device; for the CPU, itself."""
        if device.type == "cpu" or not isinstance(self.image, np.ndarray):
            return self
        return replace(self, image=upload(self.image, device))


class SlicesOnDemand:
    """Stands for the slices on a canvas, and decodes each when it is first indexed by its number."""

    def __init__(self, source: VolumeSource, canvas: CanvasMap, reduce: int, device: torch.device | None):
        self.shape = (source.shape[0], *canvas.size)
        self._source, self._canvas, self._reduce, self._device = source, canvas, reduce, device
        self._drawn: dict[int, Tensor] = {}

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, positions: Any) -> Tensor:
        self.decode(positions := np.asarray(positions))
        return torch.stack([self._drawn[each] for each in positions.flat]).reshape(*positions.shape, *self.shape[1:])

    def decode(self, positions: np.ndarray) -> None:
        """A few slices at a time, so that memory does not depend on the stored size."""
        missing = sorted(set(positions.ravel().tolist()) - self._drawn.keys())
        for some in batched(missing, 2 * max(thread_budget(), 4)):
            self.draw(some, self._source.read([self._source.order[each] for each in some], self._reduce))

    def draw(self, positions: Sequence[int], part: Volume) -> None:
        """Take slices that are already decoded."""
        cropped = _cropped(part, self._source, self._canvas)
        grey = torch.from_numpy(cropped.windowed()) if self._device is None else windowed_on(self._device, cropped)
        self._drawn.update(zip(positions, draw_on_canvas(grey, self._canvas).half(), strict=True))


def prepare_volume(
    source: VolumeSource, preparation: Preparation, on_demand: bool = False, device: torch.device | None = None
) -> PreparedVolume:
    """The result of ``FitToCanvas``, by the same functions, in half precision and without holding the stored volume.

    Args:
        on_demand: decode a slice only when a stack needs it.
        device: window and resize there, and leave the slices there.

    Examples:
        >>> from monai_dbt import io
        >>> prepared = prepare_volume(io.open_volume("cohort/images/sim0-00002.dcm"), Preparation(pixel_mm=1.0))
        >>> len(prepared.stacks(10))
        3
    """
    if preparation.pixel_mm is not None:
        source.require_plausible_spacing()
    if not preparation.robust:
        source.windows = plain_range(source.windows)
    surveyed, thinned = survey_plan(source.shape)
    sample = source.read(np.array(source.order)[surveyed])
    survey = _section(sample, thinned, thinned).windowed()
    if survey.min() == survey.max():
        source.require_content()
    mask, tissue = survey_breast(survey, preparation.robust)
    canvas = plan_canvas(mask, source.shape[1:], preparation.size, source.spacing[1:], preparation.pixel_mm)
    reduce = max(math.floor(-math.log2(canvas.scale.max())), 0) if preparation.reduced else 0

    image: Any = SlicesOnDemand(source, canvas, reduce, device)
    if not (reduce and source.reduces):
        image.draw(surveyed.tolist(), sample)
    if not on_demand:
        image = image[np.arange(len(image))]
        image = image.numpy() if device is None else image
    gap = stack_gap(preparation.context_mm, source.spacing[0])
    return PreparedVolume(image, canvas, tissue, source.shape, source.spacing, source.order, gap)


def _cropped(part: Volume, source: VolumeSource, canvas: CanvasMap) -> Volume:
    """The pixels whose centres lie in the canvas's window, also where they were decoded at reduced size."""
    factor = round(part.spacing[1] / source.spacing[1])
    row0, col0, row1, col1 = (-(-edge // factor) for edge in canvas.window)
    return _section(part, slice(row0, row1), slice(col0, col1))


def _section(part: Volume, rows: slice, columns: slice) -> Volume:
    """A window without limits takes them from the whole image, before the cut."""
    return replace(part, array=part.array[:, rows, columns], windows=part.slice_windows)


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """A copy of ``(Z, ...)`` values on the device. It goes through pinned memory, so the host does not wait for it."""
    dtype = torch.from_numpy(np.empty(0, array.dtype)).dtype
    with torch.cuda.device(device if device.type == "cuda" else -1):  # A new thread would start on the first card.
        staged = torch.empty(array.shape, dtype=dtype, pin_memory=device.type == "cuda")
    target = staged.numpy()
    map_in_threads(lambda index: np.copyto(target[index], array[index]), range(len(array)))
    return staged.to(device, non_blocking=True)


def windowed_on(device: torch.device, volume: Volume) -> Tensor:
    """``volume.windowed()`` on the device. Integers of up to 16 bits travel as they are, and are looked up there."""
    dtype, size = volume.array.dtype, volume.array.itemsize
    if dtype.kind not in "iu" or size > 2 or not dtype.isnative:
        return upload(volume.windowed(), device)
    every_value = np.arange(256**size, dtype=f"u{size}").view(dtype)
    windows = list(dict.fromkeys(volume.slice_windows))
    tables = upload(np.stack([window(every_value) for window in windows]), device)
    bits = upload(volume.array.view(f"i{size}"), device).int() & (256**size - 1)
    return torch.stack([tables[windows.index(window)][bits[i]] for i, window in enumerate(volume.slice_windows)])
