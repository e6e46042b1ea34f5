"""MONAI transforms that bring a volume to a network's input. Boxes are ``(N, 4)`` in array order."""

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import MapTransform, Transform
from monai.utils import convert_to_numpy, convert_to_tensor
from torch import Tensor

from monai_dbt.core.boxes import CanvasMap
from monai_dbt.transforms.breast import segment_breast
from monai_dbt.transforms.canvas import draw_on_canvas, plan_canvas
from monai_dbt.transforms.stacking import stack_indices


class FitToCanvas(Transform):
    """Crops windowed ``(Z, Y, X)`` slices to the breast and resizes them; see ``plan_canvas``.

    Returns the slices and the ``CanvasMap``, whose ``to_canvas`` and ``to_stored`` move boxes there and back.
    """

    def __init__(self, size: tuple[int, int] = (1000, 500), pixel_mm: float | None = None):
        self.size, self.pixel_mm = size, pixel_mm

    def __call__(self, image: NdarrayOrTensor, spacing: tuple[float, ...] | None = None) -> tuple[Tensor, CanvasMap]:
        if spacing is None and self.pixel_mm is not None:
            raise ValueError("FitToCanvas(pixel_mm=...) needs the image's spacing in millimetres")
        slices = convert_to_tensor(image, torch.float32)
        mask, (row_mm, column_mm) = segment_breast(convert_to_numpy(slices)), (spacing or (1.0, 1.0))[-2:]
        canvas = plan_canvas(mask, (mask.shape[0], mask.shape[1]), self.size, (row_mm, column_mm), self.pixel_mm)
        row0, col0, row1, col1 = canvas.window
        return draw_on_canvas(slices[:, row0:row1, col0:col1], canvas), canvas


class StackSlices(Transform):
    """``(Z, Y, X)`` to ``(3, Y, X)``: one slice between those ``gap`` before and after it. The ends repeat."""

    def __init__(self, gap: int = 1):
        self.gap = gap

    def __call__(self, image: NdarrayOrTensor, index: int) -> Tensor:  # type: ignore[override]
        return convert_to_tensor(image[stack_indices(index, len(image), self.gap)], torch.float32)


class FitToCanvasd(MapTransform):
    """``FitToCanvas`` on an image and, if present, its boxes. It reads ``spacing`` and adds ``canvas``."""

    def __init__(
        self,
        key: str = "image",
        box_key: str = "boxes",
        size: tuple[int, int] = (1000, 500),
        pixel_mm: float | None = None,
    ):
        super().__init__(key)
        self.box_key, self.transform = box_key, FitToCanvas(size, pixel_mm)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        image, canvas = self.transform(data[self.keys[0]], data.get("spacing"))
        result = {**data, self.keys[0]: image, "canvas": canvas}
        if self.box_key in data:
            result[self.box_key] = canvas.to_canvas(convert_to_numpy(data[self.box_key], wrap_sequence=True))
        return result

    def inverse(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """Take the boxes, given or predicted, back to stored coordinates. The image stays on the canvas."""
        boxes = convert_to_numpy(data[self.box_key], wrap_sequence=True)
        return {**data, self.box_key: data["canvas"].to_stored(boxes)}


class StackSlicesd(MapTransform):
    """``StackSlices`` on each key, around the slice that ``index_key`` gives."""

    def __init__(self, keys: KeysCollection = "image", index_key: str = "slice", gap: int = 1):
        super().__init__(keys)
        self.index_key, self.transform = index_key, StackSlices(gap)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.transform(data[key], data[self.index_key]) for key in self.keys}}
