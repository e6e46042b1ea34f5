"""MONAI transforms that bring a volume to a network's input: onto the canvas, and into stacks of three slices."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import InvertibleTransform
from monai.utils import TraceKeys

from monai_dbt.core.boxes import CanvasMap
from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import InputError
from monai_dbt.core.volume import Volume
from monai_dbt.io.volumes import open_case
from monai_dbt.transforms.breast import Tissue, survey_breast, survey_plan
from monai_dbt.transforms.canvas import draw_on_canvas, plan_canvas, stack_gap, stack_indices
from monai_dbt.transforms.tensors import (
    BoxMapTransform,
    PlaneTransform,
    as_image,
    as_volume,
    like,
    resample,
    slice_order,
    slices_of,
    spacing_of,
)


def survey_image(image: MetaTensor, robust: bool = True) -> tuple[np.ndarray, Tissue]:
    """A coarse mask of the breast, and its statistics."""
    slices = slices_of(image)
    chosen, thinned = survey_plan(slices.shape)
    return survey_breast(slices[:, thinned, thinned].cpu().numpy()[slice_order(image)[chosen]], robust)


class FitToCanvas(PlaneTransform):
    """Crop windowed slices to the breast, give them square pixels of one size, and put the chest wall on the left.

    A ``MetaTensor`` records the move for ``inverse``, and the breast's brightness for ``NormaliseBreast``. A plain
    ``(Z, Y, X)`` array has no place for that, so it comes back as a pair with its ``CanvasMap``.

    Args:
        size: the most rows and columns.
        pixel_mm: the size of the new pixels, if the breast then fits within ``size``. None scales it to fit.
        robust: leave implants, paddles and metal out of the breast's outline and brightness.

    Examples:
        >>> from monai_dbt import read_volume
        >>> image = FitToCanvas(pixel_mm=2.0)(read_volume("cohort/images/sim0-00002.dcm"))
        >>> image.pixdim.round().tolist()
        [1.0, 2.0, 2.0]
    """

    def __init__(self, size: Sequence[int] = (1000, 500), pixel_mm: float | None = None, robust: bool = True):
        self.size, self.pixel_mm, self.robust = (size[0], size[1]), pixel_mm, robust

    def __call__(self, image: Volume | NdarrayOrTensor, spacing: Sequence[float] | None = None) -> Any:
        """``spacing`` ends with the millimetres between rows and between columns, and replaces the image's own."""
        tensor = as_image(image)
        canvas, tissue = self.plan(tensor, spacing)
        fitted = self.draw(tensor, canvas)
        fitted.meta["tissue"] = tissue
        return fitted if isinstance(image, MetaTensor | Volume) else (fitted.as_tensor(), canvas)

    def plan(self, image: MetaTensor, spacing: Sequence[float] | None = None) -> tuple[CanvasMap, Tissue]:
        """The move that fits this image, and its breast's brightness."""
        if spacing is None:
            spacing = spacing_of(image)
            if self.pixel_mm is not None and spacing is None:
                raise InputError("FitToCanvas needs the image's spacing to give it pixels of pixel_mm.")
            if self.pixel_mm is not None and image.meta.get("pixel_source") == "assumed" and len(image) == 1:
                open_case(Case("The image", as_volume(image))).require_plausible_spacing()
        mask, tissue = survey_image(image, self.robust)
        *_, row_mm, column_mm = map(float, (1, 1) if spacing is None else spacing)
        shape = (image.shape[-2], image.shape[-1])
        return plan_canvas(mask, shape, self.size, (row_mm, column_mm), self.pixel_mm), tissue

    def draw(self, image: MetaTensor, canvas: CanvasMap, mode: str = "bilinear") -> MetaTensor:
        """The image on a planned canvas."""
        row0, col0, row1, col1 = canvas.window
        if mode != "bilinear":
            return self.moved(image, resample(image, canvas.matrix, canvas.size, mode), canvas.matrix, mode)
        return self.moved(image, draw_on_canvas(slices_of(image)[:, row0:row1, col0:col1], canvas), canvas.matrix)


class StackSlices(InvertibleTransform):
    """Take one slice of a volume, between one before and one after it, as three channels. The volume's ends repeat.

    Args:
        gap: how many slices apart the channels are.
        context_mm: that distance in millimetres instead, by the volume's spacing.

    Examples:
        >>> volume = torch.arange(6.0).reshape(1, 6, 1, 1)
        >>> StackSlices(gap=2)(volume, 4).flatten().tolist()
        [2.0, 4.0, 5.0]
    """

    def __init__(self, gap: int = 1, context_mm: float | None = None):
        self.gap, self.context_mm = gap, context_mm

    def __call__(self, image: NdarrayOrTensor, index: Any, slice_mm: float | None = None) -> MetaTensor:  # type: ignore[override]
        """``index`` counts the stored slices from 0. ``slice_mm`` serves for an image without a spacing."""
        volume, gap = as_image(image), self.gap
        slices, order, centre = slices_of(volume), slice_order(volume), np.asarray(index).ravel()
        if any(each[TraceKeys.CLASS_NAME] == type(self).__name__ for each in volume.applied_operations):
            raise InputError("The image is already a stack of three slices.")
        if len(centre) != 1 or centre[0] not in order:
            raise InputError(f"A stack is made around one of the slices 0 to {len(order) - 1}, not {index!r}.")
        if self.context_mm is not None:
            steps = (spacing_of(volume) if volume.ndim == 4 else None) or (slice_mm,)
            if steps[0] is None:
                raise InputError("StackSlices needs the volume's spacing to stack slices by context_mm.")
            gap = stack_gap(self.context_mm, float(steps[0]))
        chosen = order[stack_indices(int(np.flatnonzero(order == centre[0])[0]), len(order), gap)].tolist()
        stack = like(slices[chosen], volume)
        if volume.ndim == 4:
            stack.affine = volume.affine @ _slice_axes(chosen[1])
        self.push_transform(stack, orig_size=volume.shape[:-2], extra_info={"slices": chosen})
        return stack

    def inverse(self, data: MetaTensor) -> MetaTensor:
        """A volume of zeros with the stack's slices in their places. Any other map goes to the middle one's place."""
        data = like(data.as_tensor(), data)
        record = self.pop_transform(data)
        if data.ndim < 3:
            return data
        (*channel, count), chosen = record[TraceKeys.ORIG_SIZE], record[TraceKeys.EXTRA_INFO]["slices"]
        planes = data.as_tensor()[None] if len(data) == 3 else data.as_tensor()[:, None]
        volume = planes.new_zeros(len(planes), count, *data.shape[1:])
        volume[:, chosen if len(data) == 3 else chosen[1:2]] = planes
        if not channel:
            return like(volume.flatten(0, 1), data)
        result = like(volume, data)
        result.affine = data.affine @ _slice_axes(chosen[1]).inverse()
        return result


class FitToCanvasd(BoxMapTransform):
    """``FitToCanvas`` on images and their boxes.

    It adds ``tissue``, the mean and deviation by which ``NormaliseBreastd`` normalises, and for a volume with a spacing
    ``slice_mm``. An image without a spacing takes the one under the key ``spacing``.

    Args:
        box_key: the key or keys of ``(N, 4)`` boxes, which need not be present.
        mode: ``bilinear``, or ``nearest`` for masks; one for all keys, or one for each.

    Examples:
        >>> from monai.transforms import Compose, LoadImaged
        >>> from monai_dbt.io import DBTReader
        >>> fit = Compose([LoadImaged("image", DBTReader(), ensure_channel_first=True), FitToCanvasd(pixel_mm=2.0)])
        >>> fitted = fit({"image": "cohort/images/sim0-00002.dcm", "boxes": [[20, 10, 30, 20]]})
        >>> fit.inverse(fitted)["boxes"].round().tolist()
        [[20.0, 10.0, 30.0, 20.0]]
    """

    def __init__(
        self,
        keys: KeysCollection = "image",
        box_key: KeysCollection = "boxes",
        size: Sequence[int] = (1000, 500),
        pixel_mm: float | None = None,
        robust: bool = True,
        mode: str | Sequence[str] = "bilinear",
        allow_missing_keys: bool = False,
    ):
        super().__init__(FitToCanvas(size, pixel_mm, robust), keys, box_key, mode, allow_missing_keys)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        if not (images := self.images(data)):
            return dict(data)
        first_key, first, _ = images[0]
        steps = spacing_of(first)
        canvas, tissue = self.transform.plan(first, None if steps else data.get("spacing"))
        result = {**data, "tissue": tuple(tissue)}  # MONAI's caches cannot rebuild a named tuple.
        result |= {key: self.transform.draw(image, canvas, mode) for key, image, mode in images}
        result[first_key].meta["tissue"] = tissue
        if steps and first.ndim == 4:  # A PersistentDataset keeps the dictionary's entries, but not the image's.
            result["slice_mm"] = steps[0]
        return self.with_boxes(result, result[first_key], canvas.matrix)


class StackSlicesd(BoxMapTransform):
    """``StackSlices`` on each key. The boxes stay as they are.

    Args:
        index_key: the key of the slice to stack around.

    Examples:
        >>> StackSlicesd()({"image": torch.zeros(1, 9, 40, 30), "slice": 4})["image"].shape
        torch.Size([3, 40, 30])
    """

    def __init__(
        self,
        keys: KeysCollection = "image",
        index_key: str = "slice",
        gap: int = 1,
        context_mm: float | None = None,
        box_key: KeysCollection = "boxes",
        allow_missing_keys: bool = False,
    ):
        super().__init__(StackSlices(gap, context_mm), keys, box_key, "nearest", allow_missing_keys)
        self.index_key = index_key

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        stacks = {
            key: self.transform(image, data[self.index_key], data.get("slice_mm"))
            for key, image, _ in self.images(data)
        }
        return self.with_boxes({**data, **stacks}, next(iter(stacks.values())), np.eye(3)) if stacks else dict(data)


def _slice_axes(centre: int) -> torch.Tensor:
    """From a stack's (row, column, 0, 1) to its volume's (slice, row, column, 1)."""
    return torch.tensor([[0, 0, 1, centre], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]], dtype=torch.float64)
