"""Random MONAI transforms that move an image together with its boxes and their labels."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import RandomizableTransform
from monai.utils import convert_to_numpy

from monai_dbt.core.boxes import IGNORED, LESION, box_areas, box_centres, clip_boxes, move_boxes, plane_matrix
from monai_dbt.core.errors import InputError
from monai_dbt.transforms.tensors import BoxMapTransform, PlaneTransform, as_boxes, as_image, like, resample, slices_of


class _RandomMove(RandomizableTransform, PlaneTransform):
    def __call__(  # type: ignore[override]
        self, image: NdarrayOrTensor, boxes: NdarrayOrTensor, labels: NdarrayOrTensor | None = None
    ) -> tuple[MetaTensor, np.ndarray, np.ndarray]:
        """The image, its ``(N, 4)`` boxes and their ``(N,)`` labels. Without labels, every box is a lesion."""
        tensor, corners = as_image(image), as_boxes(boxes)
        kinds = _as_labels(labels, corners)
        matrix = self.plan(tensor, corners[kinds != IGNORED])
        return self.draw(tensor, matrix), *self.kept(move_boxes(corners, matrix), kinds)

    def plan(self, image: MetaTensor, boxes: np.ndarray) -> np.ndarray:
        """Draw a move at random, as a ``plane_matrix``."""
        raise NotImplementedError

    def draw(self, image: MetaTensor, matrix: np.ndarray, mode: str = "bilinear") -> MetaTensor:
        """The image under a planned move."""
        raise NotImplementedError

    def kept(self, boxes: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The moved boxes that still show, and their labels."""
        return boxes, labels


class RandFlipWithBoxes(_RandomMove):
    """Reverse the rows and the columns of an image and its boxes, each at random.

    Args:
        prob: the probability of each reversal.
        transpose: also swap rows and columns, with the same probability.

    Examples:
        >>> image, boxes, labels = RandFlipWithBoxes(prob=1)(np.zeros((3, 10, 8)), [[0, 0, 2, 3]])
        >>> boxes.tolist()
        [[8.0, 5.0, 10.0, 8.0]]
    """

    def __init__(self, prob: float = 0.5, transpose: bool = False):
        super().__init__(prob)
        self.transpose = transpose

    def plan(self, image: MetaTensor, boxes: np.ndarray) -> np.ndarray:
        flipped = self.R.random(2) < self.prob
        matrix = plane_matrix(np.diag(1 - 2 * flipped), flipped * image.shape[-2:])
        return matrix[[1, 0, 2]] if self.transpose and self.R.random() < self.prob else matrix

    def draw(self, image: MetaTensor, matrix: np.ndarray, mode: str = "nearest") -> MetaTensor:
        slices = slices_of(image).flip([axis + 1 for axis in (0, 1) if matrix[:2, axis].sum() < 0])
        return self.moved(image, slices if matrix[0, 0] else slices.transpose(1, 2), matrix, "nearest")


class RandLesionCrop(_RandomMove):
    """Cut a square out of an image, zoomed and turned at random, most often around a box.

    Outside the image lies air (0). A turned box is that of its inscribed ellipse. A box that is cut off is dropped,
    and a lesion of which less than 60% is left becomes ignored.

    Args:
        size: the square's side in pixels. With None the whole image passes through.
        prob: the probability that the square holds a box that is not ignored. Otherwise it holds any tissue.
        zoom: the largest factor by which it is enlarged or shrunk.
        degrees: the largest angle by which it is turned.

    Examples:
        >>> image, boxes, labels = RandLesionCrop(32, prob=1)(np.ones((3, 90, 70)), [[40, 30, 48, 38]])
        >>> image.shape, labels.tolist()
        (torch.Size([3, 32, 32]), [1])
    """

    def __init__(self, size: int | None, prob: float = 0.7, zoom: float = 1.0, degrees: float = 0.0):
        super().__init__(prob)
        self.size, self.zoom, self.degrees = size, zoom, degrees

    def plan(self, image: MetaTensor, boxes: np.ndarray) -> np.ndarray:
        if self.size is None:
            return np.eye(3)
        angle = np.radians(self.R.uniform(-self.degrees, self.degrees))
        zooms = self.zoom ** (self.R.uniform(-0.75, 0.75) + self.R.uniform(-0.25, 0.25, 2))
        linear = zooms[:, None] * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        return plane_matrix(linear, self.size / 2 - linear @ self._centre(image, boxes, self.size / zooms.max()))

    def draw(self, image: MetaTensor, matrix: np.ndarray, mode: str = "bilinear") -> MetaTensor:
        slices = slices_of(image) if self.size is None else resample(image, matrix, (self.size, self.size), mode)
        return self.moved(image, slices, matrix, mode)

    def kept(self, boxes: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.size is None:
            return boxes, labels
        clipped = clip_boxes(boxes, (self.size, self.size))
        left = box_areas(clipped) / box_areas(boxes).clip(1e-9, self.size**2)
        return clipped[left > 0], np.where((left < 0.6) & (labels >= 0), IGNORED, labels)[left > 0]

    def _centre(self, image: MetaTensor, boxes: np.ndarray, side: float) -> np.ndarray:
        slices, shape = slices_of(image), np.array(image.shape[-2:])
        if len(boxes) and self.R.random() < self.prob:
            box = boxes[self.R.randint(len(boxes))]
            centre = box_centres(box) + self.R.uniform(-0.4, 0.4, 2) * (side - (box[2:] - box[:2])).clip(side / 8)
        else:
            tries = self.R.uniform(0, shape, (16, 2))
            brightness = slices[len(slices) // 2][tuple(tries.astype(int).T)].cpu().numpy()
            centre = tries[np.argmax(brightness >= brightness.max() / 4)]
        margin = np.minimum(0.4 * side, shape / 2)  # Spend little of the crop outside the image.
        return centre.clip(margin, shape - margin)


class _RandomMoved(RandomizableTransform, BoxMapTransform):
    def __init__(
        self,
        transform: _RandomMove,
        keys: KeysCollection,
        box_key: str,
        label_key: str,
        mode: str | Sequence[str],
        allow_missing_keys: bool,
    ):
        BoxMapTransform.__init__(self, transform, keys, box_key, mode, allow_missing_keys)
        RandomizableTransform.__init__(self)
        self.box_key, self.label_key = box_key, label_key

    def set_random_state(self, seed: int | None = None, state: np.random.RandomState | None = None) -> Self:
        self.transform.set_random_state(seed, state)
        return self

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        if not (images := self.images(data)):
            return dict(data)
        (first_key, first, _), boxes = images[0], as_boxes(data.get(self.box_key, []))
        labels = _as_labels(data.get(self.label_key), boxes)
        matrix = self.transform.plan(first, boxes[labels != IGNORED])
        result = {**data, **{key: self.transform.draw(image, matrix, mode) for key, image, mode in images}}
        if self.box_key in data:
            moved = self.with_boxes(result, result[first_key], matrix)[self.box_key]
            boxes, result[self.label_key] = self.transform.kept(as_boxes(moved), labels)
            result[self.box_key] = like(boxes, moved)
        return result


class RandFlipWithBoxesd(_RandomMoved):
    """``RandFlipWithBoxes`` on images, and on their boxes and labels if the data has them.

    Examples:
        >>> RandFlipWithBoxesd(prob=1)({"image": np.zeros((3, 10, 8)), "boxes": [[0, 0, 2, 3]]})["boxes"].tolist()
        [[8.0, 5.0, 10.0, 8.0]]
    """

    def __init__(
        self,
        keys: KeysCollection = "image",
        *,
        prob: float = 0.5,
        transpose: bool = False,
        box_key: str = "boxes",
        label_key: str = "labels",
        allow_missing_keys: bool = False,
    ):
        super().__init__(RandFlipWithBoxes(prob, transpose), keys, box_key, label_key, "nearest", allow_missing_keys)


class RandLesionCropd(_RandomMoved):
    """``RandLesionCrop`` on images, and on their boxes and labels if the data has them.

    Args:
        mode: ``bilinear``, or ``nearest`` for masks; one for all keys, or one for each.

    Examples:
        >>> RandLesionCropd(size=32)({"image": np.ones((3, 90, 70)), "boxes": [[40, 30, 48, 38]]})["image"].shape
        torch.Size([3, 32, 32])
    """

    def __init__(
        self,
        keys: KeysCollection = "image",
        *,
        size: int | None,
        prob: float = 0.7,
        zoom: float = 1.0,
        degrees: float = 0.0,
        box_key: str = "boxes",
        label_key: str = "labels",
        mode: str | Sequence[str] = "bilinear",
        allow_missing_keys: bool = False,
    ):
        super().__init__(RandLesionCrop(size, prob, zoom, degrees), keys, box_key, label_key, mode, allow_missing_keys)


def _as_labels(labels: NdarrayOrTensor | None, boxes: np.ndarray) -> np.ndarray:
    kinds = np.full(len(boxes), LESION) if labels is None else convert_to_numpy(labels, wrap_sequence=True)
    if kinds.shape != (len(boxes),):
        raise InputError(f"{len(boxes)} boxes need as many labels, but the labels' shape is {kinds.shape}.")
    return kinds.astype(np.int64)
