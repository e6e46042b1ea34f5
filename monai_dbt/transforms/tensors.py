"""Images and boxes as MONAI's tensors: their shape, their spacing, and the moves that can be undone.

An image is channel-first: a volume is ``(1, Z, Y, X)``, and a stack or a picture ``(C, Y, X)``. Boxes are ``(N, 4)``,
as (row0, col0, row1, col1).
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import InvertibleTransform, MapTransform
from monai.utils import MetaKeys, TraceKeys, convert_to_numpy, convert_to_tensor, ensure_tuple, ensure_tuple_rep
from torch import Tensor

from monai_dbt.core.boxes import boxes_from_table, boxes_to_columns, move_boxes, plane_matrix
from monai_dbt.core.errors import InputError
from monai_dbt.core.results import EDGES
from monai_dbt.core.volume import Volume, Window
from monai_dbt.transforms.candidates import move_spreads

_TO_CENTRES = plane_matrix(np.eye(2), np.full(2, -0.5))  # Boxes count from a pixel's corner, affines from its centre.


def as_image(image: Volume | NdarrayOrTensor) -> MetaTensor:
    """A float32 ``MetaTensor`` of its own that shares the image's pixels. A ``Volume`` is windowed."""
    if isinstance(image, Volume):
        sources = {"pixel_source": image.pixel_source, "slice_source": image.slice_source}
        affine = torch.tensor(np.diag([*image.spacing, 1.0]))
        return MetaTensor(image.windowed()[None], affine, {MetaKeys.ORIGINAL_AFFINE: affine.clone(), **sources})
    if not isinstance(image, np.ndarray | Tensor):
        raise InputError(f"An image is an array, a tensor or a Volume, not {type(image).__name__}. Load it first.")
    if isinstance(image, MetaTensor) and image.pending_operations:
        raise InputError("The image has lazy operations pending. Put ApplyPendingd before this transform.")
    shape, meta = tuple(image.shape), getattr(image, "meta", {})
    no_channel = not getattr(image, "applied_operations", ()) and len(meta.get("spatial_shape", ())) == len(shape)
    if no_channel or not (len(shape) == 3 or (len(shape) == 4 and shape[0] == 1)) or not all(shape):
        raise InputError(
            f"An image is a volume (1, Z, Y, X) or a stack (C, Y, X), but this one is {shape}"
            f"{' without a channel' * no_channel}. Load it with reader=DBTReader() and ensure_channel_first=True."
        )
    tensor = like(convert_to_tensor(image, torch.float32), image)
    steps = spacing_of(tensor) if len(shape) == 4 else None
    if steps and steps[2] > max(steps[:2]) * (1.01 if np.isclose(steps[0], steps[1], 0.01) else 2):
        raise InputError(
            f"The volume {shape} has the spacing {steps}, so its slices come last. They must come first, as "
            "DBTReader gives them."
        )
    return tensor


def as_boxes(boxes: Any) -> np.ndarray:
    """``(N, 4)`` float32."""
    corners = convert_to_numpy(boxes, wrap_sequence=True).astype(np.float32)
    if corners.size and (corners.ndim > 2 or corners.shape[-1] != 4):
        raise InputError(f"Boxes are (N, 4), as (row0, col0, row1, col1), not {corners.shape}.")
    return corners.reshape(-1, 4)


def as_volume(image: NdarrayOrTensor) -> Volume:
    """A volume or a 2D picture as a ``Volume``. Values within 0..1 are taken as already windowed."""
    tensor = as_image(image)
    if tensor.ndim == 3 and len(tensor) > 1:
        raise InputError(f"A volume is (1, Z, Y, X) and a picture (1, Y, X), but this one is {tuple(tensor.shape)}.")
    array, steps = slices_of(tensor).cpu().numpy(), spacing_of(tensor)
    window = Window((0, 1) if array.min() >= 0 and array.max() <= 1 else None)
    if steps is None:
        return Volume(array, pixel_source="assumed", slice_source="assumed", windows=(window,))
    spacing, sources = (
        (1.0, *steps)[-3:],
        [tensor.meta.get(f"{kind}_source", "supplied") for kind in ("pixel", "slice")],
    )
    return Volume(array, (spacing[0], spacing[1], spacing[2]), sources[0], sources[1], (window,))


def like(values: NdarrayOrTensor, source: Any) -> MetaTensor:
    """The values as a ``MetaTensor``, with a copy of whatever ``source`` knows of itself."""
    tensor = MetaTensor(values, device=getattr(source, "device", None) if isinstance(values, np.ndarray) else None)
    if isinstance(source, MetaTensor):
        tensor.meta, tensor.applied_operations = dict(source.meta), list(source.applied_operations)
    return tensor


def slices_of(image: MetaTensor) -> Tensor:
    """``(slices or channels, Y, X)`` as a plain tensor."""
    return image.as_tensor().detach().flatten(0, -3)


def spacing_of(image: MetaTensor) -> tuple[float, ...] | None:
    """The millimetres along each axis but the channel's, or None for an image that never had a spacing."""
    steps = image.affine[:-1, : image.ndim - 1].norm(dim=0)
    return tuple(steps.tolist()) if "pixel_source" in image.meta or (steps != 1).any() else None


def slice_order(image: MetaTensor) -> np.ndarray:
    """The volume's slices from one side of the breast to the other. They count up unless the file stored them so."""
    order, count = np.array(image.meta.get("slice_order", "").split(), int), len(slices_of(image))
    return order if len(order) == count else np.arange(count)


def stored_marks(marks: pd.DataFrame, image: NdarrayOrTensor) -> pd.DataFrame:
    """Marks that were found in a transformed volume or picture, in the coordinates in which it was loaded."""
    tensor = as_image(image)
    affine = convert_to_numpy(tensor.affine)
    voxels = np.linalg.inv(convert_to_numpy(tensor.meta.get(MetaKeys.ORIGINAL_AFFINE, affine))) @ affine
    if tensor.ndim == 4:
        if not np.allclose([*voxels[0, 1:3], *voxels[1:3, 0]], 0, atol=1e-6):
            raise InputError("The volume was turned out of its slices, so its marks have no box on a stored slice.")
        places = np.column_stack([marks["slice"], marks["z"], marks["z"] + marks["depth"] - 1]).astype(float)
        focus, *ends = np.rint(places * voxels[0, 0] + voxels[0, 3]).astype(int).clip(0).T
        marks = marks.assign(slice=focus, z=np.minimum(*ends), depth=abs(ends[1] - ends[0]) + 1)
    axes = [tensor.ndim - 3, tensor.ndim - 2, -1]
    matrix = np.linalg.inv(_TO_CENTRES) @ voxels[np.ix_(axes, axes)] @ _TO_CENTRES
    marks = marks.assign(**boxes_to_columns(move_boxes(boxes_from_table(marks), matrix)))
    if spreads := [f"{edge}_sd" for edge in EDGES if f"{edge}_sd" in marks]:
        marks[spreads] = move_spreads(marks[spreads].to_numpy(), matrix)
    return marks


def resample(image: MetaTensor, matrix: np.ndarray, size: Sequence[int], mode: str = "bilinear") -> Tensor:
    """The image's slices under a ``plane_matrix``, on ``size`` pixels. Outside the image lies 0."""
    back = np.linalg.inv(matrix)
    points = (np.indices(size).transpose(1, 2, 0) + 0.5) @ back[:2, :2].T + back[:2, 2]
    grid = torch.from_numpy((2 * points / image.shape[-2:] - 1)[..., ::-1].astype(np.float32)).to(image.device)
    return F.grid_sample(slices_of(image).float()[None], grid[None], mode, align_corners=False)[0]


class PlaneTransform(InvertibleTransform):
    """The base of the transforms that move every slice alike. The move is recorded in the image, and can be undone."""

    def moved(self, image: MetaTensor, slices: Tensor, matrix: np.ndarray, mode: str = "bilinear") -> MetaTensor:
        """``slices``, which are the image's under ``matrix``, with its channels, its new affine and the record."""
        result = _placed(slices, image, matrix)
        move = {"matrix": matrix.tolist(), "mode": mode, "size": list(slices.shape[-2:])}
        self.push_transform(result, orig_size=image.shape[-2:], extra_info=move)
        return result

    def inverse(self, data: MetaTensor) -> MetaTensor:
        """An image or ``(N, 4)`` boxes, where they were before. What was cropped away comes back as 0."""
        data = like(data.as_tensor(), data)
        return self.undo(data, self.pop_transform(data))

    def undo(self, data: MetaTensor, record: Mapping[str, Any]) -> MetaTensor:
        """``inverse``, by a given record."""
        move = record[TraceKeys.EXTRA_INFO]
        back = np.linalg.inv(move["matrix"])
        if data.ndim < 3:
            return like(move_boxes(as_boxes(data), back), data)
        if list(data.shape[-2:]) != list(move["size"]):
            raise InputError(f"An image {tuple(data.shape)} cannot be taken back: resize it to {move['size']} first.")
        return _placed(resample(data, back, tuple(record[TraceKeys.ORIG_SIZE]), move["mode"]), data, back)


class BoxMapTransform(MapTransform, InvertibleTransform):
    """The base of the dictionary transforms that move images and boxes together. The first key decides the move."""

    def __init__(
        self,
        transform: Any,
        keys: KeysCollection,
        box_key: KeysCollection,
        mode: str | Sequence[str],
        allow_missing_keys: bool,
    ):
        MapTransform.__init__(self, keys, allow_missing_keys)
        self.transform, self.box_keys = transform, ensure_tuple(box_key)
        self.modes = ensure_tuple_rep(mode, len(self.keys))

    def images(self, data: Mapping[Hashable, Any]) -> list[tuple[Hashable, MetaTensor, str]]:
        """Each key that is present, with its image and its mode of interpolation."""
        found = [(key, as_image(data[key]), mode) for key, mode in self.key_iterator(data, self.modes)]
        if len({image.shape[-2:] for _, image, _ in found}) > 1:
            raise InputError(f"The images under {self.keys} differ in rows or columns, so they cannot move together.")
        return found

    def with_boxes(self, data: dict[Hashable, Any], image: MetaTensor, matrix: np.ndarray) -> dict[Hashable, Any]:
        """The data with its boxes moved. They carry the record of the image that was moved with them."""
        for key in filter(data.__contains__, self.box_keys):
            data[key] = MetaTensor(move_boxes(as_boxes(data[key]), matrix))
            data[key].applied_operations = list(image.applied_operations)
        return data

    def inverse(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """Take the images and the boxes back. Boxes without a record, such as predicted ones, follow the image."""
        result, keys = dict(data), list(self.key_iterator(data))
        for key in filter(data.__contains__, self.box_keys):
            boxes = like(as_boxes(data[key]), data[key])
            if keys and not boxes.applied_operations:
                boxes.applied_operations = list(_recorded(data, keys[0]).applied_operations)
            result[key] = self.transform.inverse(boxes)
        return result | {key: self.transform.inverse(_recorded(data, key)) for key in keys}


def _recorded(data: Mapping[Hashable, Any], key: Hashable) -> MetaTensor:
    if not isinstance(data[key], MetaTensor):
        raise InputError(f"{key!r} is no MetaTensor, so it cannot be inverted. A PersistentDataset needs track_meta.")
    return data[key]


def _placed(slices: Tensor, image: MetaTensor, matrix: np.ndarray) -> MetaTensor:
    result = like(slices.reshape(*image.shape[:-2], *slices.shape[-2:]), image)
    result.meta.setdefault(MetaKeys.ORIGINAL_AFFINE, image.affine)
    axes, voxels = [image.ndim - 3, image.ndim - 2, -1], np.eye(len(image.affine))
    voxels[np.ix_(axes, axes)] = _TO_CENTRES @ np.linalg.inv(_TO_CENTRES @ matrix)
    result.affine = image.affine @ torch.from_numpy(voxels)
    return result
