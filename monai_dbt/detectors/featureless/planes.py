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
_GLARE_MM = 1.6  # Around foreign matter, where blur mixes it with tissue.
_WIDEST_MASS_MM = 50.0
_WHITE = 2**16 - 1


@dataclass(frozen=True, eq=False)
class Planes:
    """The slices of a volume at a working resolution.

    Args:
        array: the slices as (Z, Y, X), in order of depth.
        grid: where they lie, in millimetres from the stored volume's corner.

    Examples:
        >>> from monai_dbt import io
        >>> from monai_dbt.detectors.featureless import Planes
        >>> slices = Planes.read(io.open_volume("cohort/images/sim0-00002.dcm"), pixel_mm=0.8)
        >>> slices.resampled(pixel_mm=1.0, step_mm=2.0).grid.spacing
        (2.0, 1.0, 1.0)
    """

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


def inner_tissue(slices: np.ndarray, pixel_mm: float, robust: bool = True) -> np.ndarray:
    """The ``(Y, X)`` pixels that lie under the skin in four of five ``(Z, Y, X)`` slices.

    The optimal threshold fails on slices: there it parts gland from fat.
    """
    breast = segment_breast(np.sort(slices, axis=0)[None, len(slices) // 5], robust=robust)
    return breast if breast.all() else ndimage.distance_transform_edt(breast, pixel_mm) > _SKIN_MM


def without_foreign_matter(planes: np.ndarray, mask: np.ndarray, level: float, pixel_mm: float) -> np.ndarray:
    """The ``(Y, X)`` mask of ``(Z, Y, X)`` planes without implants and the paddle. It gains a Z axis if it has any.

    They are the bodies that lie well above ``level`` and are wider than any mass. A smaller one is searched like
    tissue, since a mass in a fatty breast stands out as clearly as a clip does, and a clip often lies within a mass.
    """
    if not (above := planes >= level).any():
        return mask
    bodies, _ = ndimage.label(planes >= (level + np.median(planes[above])) / 2)  # Dense tissue can reach the level.
    widths = [max(side.stop - side.start for side in box[1:]) * pixel_mm for box in ndimage.find_objects(bodies)]
    if not (foreign := (np.array([0, *widths]) > _WIDEST_MASS_MM)[bodies]).any():
        return mask
    glare = 2 * round(_GLARE_MM / pixel_mm) + 1
    return mask & ~ndimage.maximum_filter(foreign, (3, glare, glare))


def binning(pitch_mm: float, pixel_mm: float) -> int:
    """The largest whole factor, at least 1, by which pixels of ``pitch_mm`` stay within ``pixel_mm``."""
    return max(int(pixel_mm / pitch_mm + 1e-6), 1)


def resize(image: np.ndarray, box: tuple[float, ...], shape: tuple[int, int]) -> np.ndarray:
    """The part of a float32 image within ``(row0, col0, row1, col1)``, resampled to ``shape`` without aliasing."""
    top, left, bottom, right = box
    return np.asarray(Image.fromarray(image).resize(shape[::-1], Image.Resampling.BICUBIC, (left, top, right, bottom)))
