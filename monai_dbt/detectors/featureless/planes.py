"""Slices at a working resolution, and the tissue in them that is searched."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from monai_dbt.core.geometry import Grid
from monai_dbt.core.parallel import map_in_threads
from monai_dbt.detectors.featureless.filtering import bin_pixels
from monai_dbt.io.source import VolumeSource
from monai_dbt.transforms.breast import segment_breast

_CHUNK = 8  # slices decoded at a time
_SKIN_MM = 3.0
_WHITE = 2**16 - 1


@dataclass(frozen=True, eq=False)
class Planes:
    """``array`` is (Z, Y, X) in order of depth. ``grid`` counts millimetres from the stored volume's corner."""

    array: np.ndarray
    grid: Grid

    @classmethod
    def read(cls, source: VolumeSource, pixel_mm: float) -> "Planes":
        """Every slice, windowed to 16 bits and binned as far as pixels stay within ``pixel_mm``."""
        reduce = max(math.floor(math.log2(pixel_mm / max(source.spacing[1:])) + 1e-6), 0)
        slices = []
        for part in source.chunks(_CHUNK, reduce):
            factor = min(binning(max(part.spacing[1:]), pixel_mm), *part.array.shape[1:])
            slices += [
                (bin_pixels(part.windowed(index), factor) * _WHITE).astype(np.uint16)
                for index in range(len(part.array))
            ]
        array = np.stack([slices[index] for index in source.order])
        step, row, column = part.spacing
        corner = (0.0, (source.spacing[1] - row) / 2, (source.spacing[2] - column) / 2)  # as a codec reduces
        return cls(array, Grid(array.shape, (step, row * factor, column * factor), corner))

    def resampled(self, pixel_mm: float, step_mm: float) -> "Planes":
        """Float32 planes of square pixels, each the mean of as many slices as come nearest to ``step_mm``."""
        (slices, rows, columns), (dz, dy, dx) = self.array.shape, self.grid.spacing
        together = min(max(round(step_mm / dz), 1), slices)
        height, width = (max(int(mm / pixel_mm + 1e-6), 1) for mm in (rows * dy, columns * dx))
        box = (0.0, 0.0, min(height * pixel_mm / dy, rows), min(width * pixel_mm / dx, columns))

        def plane(first: int) -> np.ndarray:
            return resize(self.array[first : first + together].mean(axis=0, dtype=np.float32), box, (height, width))

        array = np.stack(map_in_threads(plane, range(0, slices - together + 1, together)))
        return Planes(array, Grid(array.shape, (dz * together, pixel_mm, pixel_mm), self.grid.corner))


def inner_tissue(slices: np.ndarray, pixel_mm: float) -> np.ndarray:
    """The ``(Y, X)`` pixels that lie under the skin in four of five ``(Z, Y, X)`` slices.

    The optimal threshold fails on slices: there it parts gland from fat.
    """
    breast = segment_breast(np.sort(slices, axis=0)[None, len(slices) // 5])
    return breast if breast.all() else ndimage.distance_transform_edt(breast, pixel_mm) > _SKIN_MM


def binning(pitch_mm: float, pixel_mm: float) -> int:
    """The largest whole factor, at least 1, by which pixels of ``pitch_mm`` stay within ``pixel_mm``."""
    return max(int(pixel_mm / pitch_mm + 1e-6), 1)


def resize(image: np.ndarray, box: tuple[float, ...], shape: tuple[int, int]) -> np.ndarray:
    """The part of a float32 image within ``(row0, col0, row1, col1)``, resampled to ``shape`` without aliasing."""
    top, left, bottom, right = box
    return np.asarray(Image.fromarray(image).resize(shape[::-1], Image.Resampling.BICUBIC, (left, top, right, bottom)))
