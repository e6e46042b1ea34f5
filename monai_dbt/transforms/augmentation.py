"""Random MONAI transforms of a ``(C, Y, X)`` image with its ``(N, 4)`` boxes and ``(N,)`` labels."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from monai.config import NdarrayOrTensor
from monai.transforms import RandomizableTransform
from monai.utils import convert_to_numpy, convert_to_tensor
from torch import Tensor

from monai_dbt.core.boxes import IGNORED, LESION, box_areas, box_centres, clip_boxes, flip_boxes

Sample = tuple[Tensor, np.ndarray, np.ndarray]


class _BoxAugmentation(RandomizableTransform):
    def __call__(  # type: ignore[override]
        self, image: NdarrayOrTensor, boxes: NdarrayOrTensor, labels: NdarrayOrTensor | None = None
    ) -> Sample:
        """The image, boxes and labels. Without labels, every box is a lesion."""
        corners = convert_to_numpy(boxes, "float32", wrap_sequence=True).reshape(-1, 4)
        kinds = np.full(len(corners), LESION) if labels is None else convert_to_numpy(labels, wrap_sequence=True)
        return self._apply(convert_to_tensor(image, torch.float32), corners, kinds)

    def _apply(self, image: Tensor, boxes: np.ndarray, labels: np.ndarray) -> Sample:
        raise NotImplementedError


class RandFlipWithBoxes(_BoxAugmentation):
    """Reverses rows and columns, each with probability ``prob``; with ``transpose``, swaps them likewise."""

    def __init__(self, prob: float = 0.5, transpose: bool = False):
        super().__init__(prob)
        self.transpose = transpose

    def _apply(self, image: Tensor, boxes: np.ndarray, labels: np.ndarray) -> Sample:
        axes = tuple(axis for axis in (0, 1) if self.R.random() < self.prob)
        image, boxes = image.flip([axis + 1 for axis in axes]), flip_boxes(boxes, image.shape[1:], axes)
        if self.transpose and self.R.random() < self.prob:
            image, boxes = image.transpose(1, 2), boxes[:, [1, 0, 3, 2]]
        return image, boxes, labels


class RandLesionCrop(_BoxAugmentation):
    """A square of ``size`` pixels that holds a box not ignored with probability ``prob``, else any tissue.

    It is zoomed by up to a factor ``zoom`` either way and turned by up to ``degrees``; a turned box is that of its
    inscribed ellipse. Outside the image lies air (0). A lesion that is cut becomes ignored once less than 60% is left.
    With ``size`` None the whole slice passes through.
    """

    def __init__(self, size: int | None, prob: float = 0.7, zoom: float = 1.0, degrees: float = 0.0):
        super().__init__(prob)
        self.size, self.zoom, self.degrees = size, zoom, degrees

    def _apply(self, image: Tensor, boxes: np.ndarray, labels: np.ndarray) -> Sample:
        if self.size is None:
            return image, boxes, labels
        angle = np.radians(self.R.uniform(-self.degrees, self.degrees))
        zooms = self.zoom ** (self.R.uniform(-0.75, 0.75) + self.R.uniform(-0.25, 0.25, 2))
        to_crop = zooms[:, None] * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        centre = self._centre(image, boxes[labels != IGNORED], self.size / zooms.max())

        offsets = np.indices((self.size, self.size)).transpose(1, 2, 0) + (1 - self.size) / 2
        points = 2 * (offsets @ np.linalg.inv(to_crop).T + centre) / image.shape[1:] - 1
        grid = torch.from_numpy(points[..., ::-1].astype(np.float32)).to(image.device)
        crop = F.grid_sample(image[None], grid[None], align_corners=False)[0]

        centres = (box_centres(boxes) - centre) @ to_crop.T + self.size / 2
        halves = np.sqrt(((boxes[:, 2:] - boxes[:, :2]) / 2) ** 2 @ (to_crop**2).T)
        whole = np.hstack([centres - halves, centres + halves])
        clipped = clip_boxes(whole, (self.size, self.size))
        left = box_areas(clipped) / box_areas(whole).clip(1e-9, self.size**2)
        return crop, clipped[left > 0], np.where((left < 0.6) & (labels == LESION), IGNORED, labels)[left > 0]

    def _centre(self, image: Tensor, lesions: np.ndarray, side: float) -> np.ndarray:
        shape = np.array(image.shape[1:])
        if len(lesions) and self.R.random() < self.prob:
            box = lesions[self.R.randint(len(lesions))]
            centre = box_centres(box) + self.R.uniform(-0.4, 0.4, 2) * (side - (box[2:] - box[:2])).clip(side / 8)
        else:
            tries = self.R.uniform(0, shape, (16, 2))
            brightness = image[len(image) // 2][tuple(tries.astype(int).T)].cpu().numpy()
            centre = tries[np.argmax(brightness >= brightness.max() / 4)]
        margin = np.minimum(0.4 * side, shape / 2)  # Spend little of the crop outside the image.
        return centre.clip(margin, shape - margin)


class _OnDictionary(_BoxAugmentation):
    """Takes the three arguments from the keys ``image``, ``boxes`` and ``labels``."""

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:  # type: ignore[override]
        image, boxes, labels = super().__call__(data["image"], data["boxes"], data.get("labels"))
        return {**data, "image": image, "boxes": boxes, "labels": labels}


class RandFlipWithBoxesd(_OnDictionary, RandFlipWithBoxes):
    """``RandFlipWithBoxes`` on the keys ``image``, ``boxes`` and ``labels``."""


class RandLesionCropd(_OnDictionary, RandLesionCrop):
    """``RandLesionCrop`` on the keys ``image``, ``boxes`` and ``labels``."""
