"""From an opened file to the slices that a network sees: window, breast mask, canvas."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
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

    image: np.ndarray | torch.Tensor  #: a tensor on a CUDA device, else an array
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
        if device.type == "cpu" or isinstance(self.image, torch.Tensor):
            return self
        return replace(self, image=upload(self.image, device))


def prepare_volume(
    source: VolumeSource,
    preparation: Preparation,
    around: int | None = None,
    reduced: bool = False,
    device: torch.device | None = None,
) -> PreparedVolume:
    """Prepare a volume a few slices at a time, so that memory does not depend on its stored size.

    The result is that of ``FitToCanvas``, by the same functions, in half precision.

    Args:
        around: decode only the stack around this stored slice; the other slices stay black.
        reduced: decode no more detail than the canvas holds, where the codec can. The canvas stays the same, but its
            pixels are smoothed by another filter and may move by half of one.
        device: window and resize there, and leave the slices there. The volume is then decoded in one piece.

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
    count, rows, columns = source.shape
    order, positions = np.array(source.order), np.argsort(source.order)
    sample, survey = _survey(source)
    mask, tissue = survey_breast(survey, preparation.robust)
    canvas = plan_canvas(mask, (rows, columns), preparation.size, source.spacing[1:], preparation.pixel_mm)
    gap = stack_gap(preparation.context_mm, source.spacing[0])
    reduce = max(math.floor(-math.log2(canvas.scale.max())), 0) if reduced else 0

    image: Any = np.zeros((count, *canvas.size), np.float16)
    if around is not None:
        stack = np.unique(stack_indices(positions[around], count, gap))
        image[stack] = _on_canvas(_cropped(source.read(order[stack]), source, canvas), canvas)
    elif device is not None:
        image = _on_device(_cropped(source.read(reduce=reduce), source, canvas), canvas, device)[order]
    else:
        size = 4 * max(thread_budget(), 2)
        decoded = len(sample.array) == count and source.order == sorted(source.order) and not reduce
        for number, part in enumerate([sample] if decoded else source.chunks(size, reduce)):
            image[positions[number * size : (number + 1) * size]] = _on_canvas(_cropped(part, source, canvas), canvas)
    return PreparedVolume(image, canvas, tissue, source.shape, source.spacing, source.order, gap)


def _survey(source: VolumeSource) -> tuple[Volume, np.ndarray]:
    """A few evenly spread slices: as they were read, and thinned and windowed."""
    chosen, thinned = survey_plan(source.shape)
    sample = source.read(np.array(source.order)[chosen])
    return sample, _section(sample, thinned, thinned).windowed()


def _cropped(part: Volume, source: VolumeSource, canvas: CanvasMap) -> Volume:
    """The pixels whose centres lie in the canvas's window, also where they were decoded at reduced size."""
    factor = round(part.spacing[1] / source.spacing[1])
    row0, col0, row1, col1 = (-(-edge // factor) for edge in canvas.window)
    return _section(part, slice(row0, row1), slice(col0, col1))


def _section(part: Volume, rows: slice, columns: slice) -> Volume:
    """A window without limits takes them from the whole image, before the cut."""
    return replace(part, array=part.array[:, rows, columns], windows=part.slice_windows)


def _on_canvas(cropped: Volume, canvas: CanvasMap) -> np.ndarray:
    return draw_on_canvas(torch.from_numpy(cropped.windowed()), canvas).half().numpy()


def _on_device(cropped: Volume, canvas: CanvasMap, device: torch.device, size: int = 16) -> torch.Tensor:
    parts = (
        replace(cropped, array=cropped.array[start : start + size], windows=cropped.slice_windows[start : start + size])
        for start in range(0, len(cropped.array), size)
    )
    return torch.cat([draw_on_canvas(windowed_on(device, part), canvas).half() for part in parts])


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """A copy of ``(Z, ...)`` values on the device. It goes through pinned memory, so the host does not wait for it."""
    dtype = torch.from_numpy(np.empty(0, array.dtype)).dtype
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
