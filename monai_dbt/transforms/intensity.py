"""MONAI transforms of brightness. Images are ``(slices or channels, Y, X)`` arrays or tensors; results are tensors."""

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import MapTransform, Transform
from monai.utils import convert_to_numpy, convert_to_tensor
from scipy import ndimage
from torch import Tensor

from monai_dbt.core.volume import Volume, Window
from monai_dbt.transforms.breast import Tissue, measure_tissue, segment_breast


class ApplyWindow(Transform):
    """Stored values to 0..1: by ``limits`` (low, high), else by a ``Volume``'s own window, else by their range."""

    def __init__(self, limits: tuple[float, float] | None = None):
        self.limits = limits

    def __call__(self, image: Volume | NdarrayOrTensor) -> Tensor:
        if isinstance(image, Volume) and self.limits is None:
            return torch.from_numpy(image.windowed())
        stored = image.array if isinstance(image, Volume) else convert_to_numpy(image)
        return torch.from_numpy(Window(self.limits)(stored))


class SegmentBreast(Transform):
    """The ``(1, Y, X)`` mask of the breast in windowed slices; see ``segment_breast``."""

    def __init__(self, level: float = 0.1):
        self.level = level

    def __call__(self, image: NdarrayOrTensor) -> Tensor:
        return torch.from_numpy(segment_breast(convert_to_numpy(image), self.level))[None]


class NormaliseBreast(Transform):
    """Zero mean and unit deviation inside the breast: by the given statistics, else by the image's own."""

    def __call__(self, image: NdarrayOrTensor, tissue: Tissue | None = None) -> Tensor:
        if tissue is None:
            slices = convert_to_numpy(image)
            tissue = measure_tissue(slices, segment_breast(slices))
        return tissue.normalise(convert_to_tensor(image, torch.float32))


class DensityMap(Transform):
    """CU-Net's density target (equation 4), ``(1, Y, X)``, from the middle one of windowed slices.

    ``N(G(I ** (1 / gamma)))``: dark values are suppressed, blurred by ``sigma`` pixels, and stretched to 0..1.
    """

    def __init__(self, gamma: float = 0.6, sigma: float = 8.0):
        self.gamma, self.sigma = gamma, sigma

    def __call__(self, image: NdarrayOrTensor) -> Tensor:
        middle = convert_to_numpy(image[len(image) // 2], "float32")
        blurred = ndimage.gaussian_filter(middle.clip(0) ** (1 / self.gamma), self.sigma, truncate=3)
        blurred -= blurred.min()
        return torch.from_numpy(blurred / max(blurred.max(), 1e-6))[None]


class ApplyWindowd(MapTransform):
    """``ApplyWindow`` on each key."""

    def __init__(self, keys: KeysCollection = "image", limits: tuple[float, float] | None = None):
        super().__init__(keys)
        self.transform = ApplyWindow(limits)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.transform(data[key]) for key in self.keys}}


class SegmentBreastd(MapTransform):
    """Adds ``mask_key``: ``SegmentBreast`` of the image."""

    def __init__(self, key: str = "image", mask_key: str = "mask", level: float = 0.1):
        super().__init__(key)
        self.mask_key, self.transform = mask_key, SegmentBreast(level)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, self.mask_key: self.transform(data[self.keys[0]])}


class NormaliseBreastd(MapTransform):
    """``NormaliseBreast`` on each key, by the whole volume's statistics if the data has them in ``tissue_key``."""

    def __init__(self, keys: KeysCollection = "image", tissue_key: str = "tissue"):
        super().__init__(keys)
        self.tissue_key, self.transform = tissue_key, NormaliseBreast()

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.transform(data[key], data.get(self.tissue_key)) for key in self.keys}}


class DensityMapd(MapTransform):
    """Adds ``density_key``: ``DensityMap`` of the image. It belongs before normalisation."""

    def __init__(self, key: str = "image", density_key: str = "density", gamma: float = 0.6, sigma: float = 8.0):
        super().__init__(key)
        self.density_key, self.transform = density_key, DensityMap(gamma, sigma)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, self.density_key: self.transform(data[self.keys[0]])}
