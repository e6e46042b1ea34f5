"""The MONAI transform that merges a network's candidates in depth."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import MapTransform, Transform
from monai.utils import convert_to_numpy

from monai_dbt.core.errors import InputError
from monai_dbt.transforms.candidates import Inference, in_stored_order, merge_candidates
from monai_dbt.transforms.tensors import as_image, slice_order, spacing_of, stored_marks


class MergeInDepth(Transform):
    """Merge the candidates that ``SlicewiseInferer`` gives for one volume into a table of marks.

    The table has the columns of ``marks.csv`` without ``case``. Its boxes are in the coordinates in which the volume
    was loaded: the volume's affine takes them back through any crop, resize or flip.

    Args:
        inference: how to merge. The default is the paper's way.

    Examples:
        >>> import torch
        >>> candidates = torch.tensor([[[4, 6, 10, 16, 0.9, 0, 0, 0, 0, z]] for z in (2, 3, 4)])
        >>> MergeInDepth()(candidates, torch.zeros(1, 9, 32, 32))[["x", "y", "z", "depth"]].to_numpy().tolist()
        [[6.0, 4.0, 2.0, 3.0]]
    """

    def __init__(self, inference: Inference | Mapping[str, Any] | None = None):
        self.inference = Inference.checked(inference or {})

    def __call__(self, candidates: NdarrayOrTensor, image: NdarrayOrTensor) -> pd.DataFrame:  # type: ignore[override]
        """``candidates`` is ``(passes, N, 10)``, and ``image`` the ``(1, Z, Y, X)`` volume that the inferer took."""
        rows, volume = convert_to_numpy(candidates, "float32"), as_image(image)
        if rows.ndim != 3 or rows.shape[2] != 10 or volume.ndim != 4:
            raise InputError(
                f"MergeInDepth takes one volume's candidates (passes, N, 10) with that volume (1, Z, Y, X), not "
                f"{rows.shape} with {tuple(volume.shape)}. Decollate a batch first."
            )
        slice_mm, centres = (spacing_of(volume) or (1.0,))[0], rows[:, 0, 9].astype(int)
        marks = merge_candidates(rows[..., :9], centres, self.inference, volume.shape[1:], slice_mm, np.eye(3))
        return stored_marks(in_stored_order(marks, slice_order(volume)), volume)


class MergeInDepthd(MapTransform):
    """``MergeInDepth`` on each key, which then holds a table of marks.

    Args:
        image_key: the key of the volume that the inferer took.

    Examples:
        >>> import torch
        >>> candidates = torch.tensor([[[4, 6, 10, 16, 0.9, 0, 0, 0, 0, z]] for z in (2, 3, 4)])
        >>> len(MergeInDepthd()({"pred": candidates, "image": torch.zeros(1, 9, 32, 32)})["pred"])
        1
    """

    def __init__(
        self,
        keys: KeysCollection = "pred",
        image_key: str = "image",
        inference: Inference | Mapping[str, Any] | None = None,
        allow_missing_keys: bool = False,
    ):
        super().__init__(keys, allow_missing_keys)
        self.image_key, self.transform = image_key, MergeInDepth(inference)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.transform(data[key], data[self.image_key]) for key in self.key_iterator(data)}}
