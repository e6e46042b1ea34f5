"""Pictures as volumes: one picture, the pages of a TIFF file, or a stack of files."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from monai_dbt.core.errors import InputError, reading
from monai_dbt.core.parallel import map_in_threads
from monai_dbt.core.volume import Window
from monai_dbt.io.source import VolumeSource

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".pgm")

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "PPM")
_DEEP_MODES = {"I;16": "u2", "I;16L": "u2", "I;16B": "u2", "I": "i4", "F": "f4"}
_TIFF_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0


class PictureSource(VolumeSource):
    """Files are stacked in the order of the numbers in their names. Colour becomes grey; EXIF turns are not applied.

    An 8-bit picture is taken as already windowed.
    """

    format = "picture"

    def __init__(self, path: Path, files: Sequence[Path]) -> None:
        files = sorted(files, key=natural_order)
        layouts = [_layout(file) for file in files]
        pages, rows, columns, dtype, inverted = layouts[0]
        for file, layout in zip(files[1:], layouts[1:], strict=True):
            if layout != layouts[0] or pages > 1:
                raise InputError(
                    f"{path} is not a stack of slices: {files[0].name} is {_describe(layouts[0])} and "
                    f"{file.name} is {_describe(layout)}."
                )
        super().__init__(path, (pages * len(files), rows, columns), np.dtype(dtype))
        self.files = files
        self._pages = [(file, page) for file in files for page in range(pages)]
        self.windows = [Window((0, 255) if dtype == "u1" else None, invert=inverted)] * self.shape[0]

    def _decode(self, indices: list[int], reduce: int) -> np.ndarray:
        array = np.empty((len(indices), *self.shape[1:]), self.dtype)

        def decode(position: int) -> None:
            file, page = self._pages[indices[position]]
            with reading(file), Image.open(file, formats=_FORMATS) as picture:
                picture.seek(page)
                if picture.size[::-1] != self.shape[1:]:
                    raise InputError(f"{file}: page {page} has another size than the first.")
                array[position] = np.asarray(picture if picture.mode in _DEEP_MODES else picture.convert("L"))

        map_in_threads(decode, range(len(indices)))
        return array


def as_picture(grey: np.ndarray) -> Image.Image:
    """A windowed slice as an 8-bit picture."""
    return Image.fromarray(np.rint(grey * 255).astype(np.uint8))


def natural_order(path: Path) -> list[str | int]:
    """A sort key under which ``slice2`` comes before ``slice10``."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", str(path)))]


def _layout(file: Path) -> tuple[int, int, int, str, bool]:
    """Pages, rows, columns, NumPy type, and whether high values are dark."""
    with reading(file), Image.open(file, formats=_FORMATS) as picture:
        tiff = picture.format == "TIFF"
        deep = picture.mode in _DEEP_MODES  # Pillow itself inverts only 8-bit files
        inverted = deep and getattr(picture, "tag_v2", {}).get(_TIFF_PHOTOMETRIC) == _WHITE_IS_ZERO
        pages = getattr(picture, "n_frames", 1) if tiff else 1
        return pages, picture.height, picture.width, _DEEP_MODES.get(picture.mode, "u1"), inverted


def _describe(layout: tuple[int, int, int, str, bool]) -> str:
    return f"{layout[0]} x {layout[1]} x {layout[2]} {np.dtype(layout[3]).name}"
