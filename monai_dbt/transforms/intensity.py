"""MONAI transforms of brightness: the window, the breast's mask, normalisation and CU-Net's density target."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform
from monai.utils import ensure_tuple_rep
from scipy import ndimage

from monai_dbt.core.errors import InputError
from monai_dbt.core.volume import Volume, Window
from monai_dbt.transforms.breast import Tissue, segment_breast
from monai_dbt.transforms.spatial import survey_image
from monai_dbt.transforms.tensors import as_image, like, slices_of


class ApplyWindow(Transform):
    """Map stored values to 0..1. ``DBTReader`` does this by itself unless it is told not to.

    A ``Volume`` becomes a ``(1, Z, Y, X)`` tensor with its spacing.

    Args:
        limits: the values that become black and white. None takes a ``Volume``'s own window, or else the range.

    Examples:
        >>> ApplyWindow((200, 400))(np.array([[[100, 300, 500]]])).tolist()
        [[[0.0, 0.5, 1.0]]]
    """

    def __init__(self, limits: tuple[float, float] | None = None):
        self.limits = limits

    def __call__(self, image: Volume | NdarrayOrTensor) -> MetaTensor:
        if isinstance(image, Volume):
            return as_image(image if self.limits is None else replace(image, windows=(Window(self.limits),)))
        stored = as_image(image)
        grey = Volume(slices_of(stored).cpu().numpy(), windows=(Window(self.limits),)).windowed()
        stored.meta.pop("tissue", None)
        return like(grey.reshape(stored.shape), stored)


class SegmentBreast(Transform):
    """The breast's mask, with one channel and the image's size. It is the same on every slice of a volume.

    Args:
        level: see ``segment_breast``.

    Examples:
        >>> SegmentBreast()(np.pad(np.ones((3, 40, 30)), [(0, 0), (10, 10), (0, 30)]))[0, 30, [0, 50]].tolist()
        [True, False]
    """

    def __init__(self, level: float = 0.1):
        self.level = level

    def __call__(self, image: NdarrayOrTensor) -> MetaTensor:
        tensor = as_image(image)
        mask = segment_breast(slices_of(tensor).cpu().numpy(), self.level)
        return like(np.broadcast_to(mask, (1, *tensor.shape[1:])).copy(), tensor)


class NormaliseBreast(Transform):
    """Give the breast a mean of 0 and a deviation of 1.

    The statistics are the given ones, else those of the whole volume that ``FitToCanvas`` recorded, else the image's
    own. So every slice and crop of a volume is normalised alike.

    Examples:
        >>> NormaliseBreast()(np.array([[[0.0, 1.0]]]), Tissue(mean=0.5, deviation=0.25)).tolist()
        [[[-2.0, 2.0]]]
    """

    def __call__(self, image: NdarrayOrTensor, tissue: Sequence[float] | None = None) -> MetaTensor:
        tensor = as_image(image)
        known = tensor.meta.get("tissue") if tissue is None else tissue
        statistics = survey_image(tensor)[1] if known is None else Tissue(*map(float, known))
        if (
            known is not None
            and statistics != (0, 1)
            and 0 <= statistics.mean <= 1
            and tensor.as_tensor().abs().max() > 4
        ):
            raise InputError(
                "The breast's statistics were measured on brightness from 0 to 1, which has since been rescaled. "
                "Put NormaliseBreast before the transform that does so."
            )
        tensor.meta["tissue"] = Tissue(0.0, 1.0)
        return like(statistics.normalise(tensor.as_tensor()), tensor)


class DensityMap(Transform):
    """CU-Net's density target (equation 4) for the middle channel of a windowed stack, as ``(1, Y, X)``.

    It is ``N(G(I ** (1 / gamma)))``: dark values are suppressed, blurred, and stretched to 0..1.

    Args:
        gamma: below 1, it suppresses dark values.
        sigma: of the blur, in pixels.

    Examples:
        >>> DensityMap()(np.random.default_rng(0).random((3, 40, 30))).shape
        torch.Size([1, 40, 30])
    """

    def __init__(self, gamma: float = 0.6, sigma: float = 8.0):
        self.gamma, self.sigma = gamma, sigma

    def __call__(self, image: NdarrayOrTensor, whole: NdarrayOrTensor | None = None) -> MetaTensor:
        """The map of a stack. For a crop, ``whole`` is the ``(Y, X)`` slice around it, which sets 0 and 1."""
        stack = as_image(image)
        if stack.ndim != 3:
            raise InputError(f"A density map is made from a stack, not a volume {tuple(stack.shape)}. Stack it first.")
        middle = slices_of(stack)[len(stack) // 2].cpu().numpy()
        blurred = scale = self._blurred(middle, 1)
        if whole is not None and whole.shape != middle.shape:
            scale = self._blurred(np.asarray(whole), max(int(self.sigma // 2), 1))
        return like(((blurred[None] - scale.min()) / max(np.ptp(scale), 1e-6)).clip(0, 1), stack)

    def _blurred(self, image: np.ndarray, step: int) -> np.ndarray:
        """Of every ``step``-th row and column."""
        return ndimage.gaussian_filter(image[::step, ::step].clip(0) ** (1 / self.gamma), self.sigma / step, truncate=3)


class ApplyWindowd(MapTransform):
    """``ApplyWindow`` on each key.

    Examples:
        >>> ApplyWindowd()({"image": np.array([[[100, 200, 500]]])})["image"].tolist()
        [[[0.0, 0.25, 1.0]]]
    """

    def __init__(
        self,
        keys: KeysCollection = "image",
        limits: tuple[float, float] | None = None,
        allow_missing_keys: bool = False,
    ):
        super().__init__(keys, allow_missing_keys)
        self.transform = ApplyWindow(limits)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        windowed = {key: self.transform(data[key]) for key in self.key_iterator(data)}
        return {key: value for key, value in data.items() if key != "tissue" or not windowed} | windowed


class NormaliseBreastd(MapTransform):
    """``NormaliseBreast`` on each key.

    Args:
        tissue_key: the key of the whole volume's statistics, if the data has them.

    Examples:
        >>> NormaliseBreastd()({"image": np.array([[[0.0, 1.0]]]), "tissue": Tissue(0.5, 0.25)})["image"].tolist()
        [[[-2.0, 2.0]]]
    """

    def __init__(self, keys: KeysCollection = "image", tissue_key: str = "tissue", allow_missing_keys: bool = False):
        super().__init__(keys, allow_missing_keys)
        self.tissue_key, self.transform = tissue_key, NormaliseBreast()

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.key_iterator(data):
            result[key] = self.transform(data[key], data.get(self.tissue_key))
            result[self.tissue_key] = (0.0, 1.0)
        return result


class _Deriving(MapTransform):
    """Leaves the images as they are, and adds what ``transform`` makes of each under a new key."""

    def __init__(self, transform: Any, keys: KeysCollection, new_keys: KeysCollection, allow_missing_keys: bool):
        super().__init__(keys, allow_missing_keys)
        self.transform, self.new_keys = transform, ensure_tuple_rep(new_keys, len(self.keys))
        if len(set(self.new_keys)) < len(self.keys):
            raise InputError(f"Each of the keys {self.keys} needs a key of its own for its result, not {new_keys!r}.")

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{new: self.transform(data[key]) for key, new in self.key_iterator(data, self.new_keys)}}


class SegmentBreastd(_Deriving):
    """Add ``SegmentBreast`` of each key under ``mask_key``.

    Examples:
        >>> SegmentBreastd()({"image": np.ones((1, 5, 40, 30))})["mask"].shape
        torch.Size([1, 5, 40, 30])
    """

    def __init__(
        self,
        keys: KeysCollection = "image",
        mask_key: KeysCollection = "mask",
        level: float = 0.1,
        allow_missing_keys: bool = False,
    ):
        super().__init__(SegmentBreast(level), keys, mask_key, allow_missing_keys)


class DensityMapd(_Deriving):
    """Add ``DensityMap`` of each key under ``density_key``. It belongs before normalisation.

    A crop is scaled by the slice under ``whole_slice``, where ``SliceDataset`` puts it, so fat alone stays dark.

    Examples:
        >>> DensityMapd()({"image": np.ones((3, 40, 30))})["density"].shape
        torch.Size([1, 40, 30])
    """

    def __init__(
        self,
        keys: KeysCollection = "image",
        density_key: KeysCollection = "density",
        gamma: float = 0.6,
        sigma: float = 8.0,
        allow_missing_keys: bool = False,
    ):
        super().__init__(DensityMap(gamma, sigma), keys, density_key, allow_missing_keys)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        pairs, whole = self.key_iterator(data, self.new_keys), data.get("whole_slice")
        return {**data, **{new: self.transform(data[key], whole) for key, new in pairs}}
