"""Pictures as volumes: one picture, the pages of a TIFF file, or a stack of files."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import numpy as np
from PIL import ExifTags, Image

from monai_dbt.core.errors import InputError, reading
from monai_dbt.core.parallel import map_in_threads
from monai_dbt.core.volume import Window
from monai_dbt.io.source import VolumeSource

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".pgm")

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "PPM")
_DEEP_MODES = {"I;16": "u2", "I;16L": "u2", "I;16B": "u2", "I": "i4", "F": "f4"}
_WHITE_IS_ZERO, _PLANES = 0, 2
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # Pillow's weights for red, green and blue
_THUMBNAIL, _NEIGHBOURS_FROM = 64, 0.85


class _Layout(NamedTuple):
    pages: int
    rows: int
    columns: int
    dtype: str
    inverted: bool  #: high values are dark

    def __str__(self) -> str:
        return f"{self.pages} x {self.rows} x {self.columns} {np.dtype(self.dtype).name}"


class PictureSource(VolumeSource):
    """Files are stacked in the order of the numbers in their names. Colour becomes grey, with all its bits.

    An 8-bit picture is taken as already windowed. The pictures of a folder that was named as a whole (``presumed``)
    must look like neighbouring slices, which is tested when the first is decoded.
    """

    format = "picture"

    def __init__(self, path: Path, files: Sequence[Path], presumed: bool = False) -> None:
        files = sorted(files, key=natural_order)
        first, *others = (_read_layout(file) for file in files)
        for file, layout in zip(files[1:], others, strict=True):
            if layout != first or first.pages > 1:
                raise InputError(
                    f"{path} is not a stack of slices: {files[0].name} is {first} and {file.name} is {layout}."
                )
        super().__init__(path, (first.pages * len(files), first.rows, first.columns), np.dtype(first.dtype))
        self.files = files
        self.windows = [Window((0, 255) if first.dtype == "u1" else None, invert=first.inverted)] * self.shape[0]
        self._pages = [(file, page) for file in files for page in range(first.pages)]
        self._layout, self._presumed = first, presumed and len(files) > 1

    def holds_neighbours(self) -> bool:
        """False if up to four pictures from the middle show that these are separate images, not adjacent slices.

        The outline and coarse tissue of adjacent slices correlate above 0.9, and those of two mammograms of one view
        hardly ever above 0.8. Pictures with no shape in them, flat or noise, decide nothing.
        """
        start = max(self.shape[0] // 2 - 2, 0)
        shapes = map(_shapes, self._pictures(range(self.shape[0])[start : start + 4]))
        pairs = [(one, other) for one, other in pairwise(shapes) if one is not None and other is not None]
        return not pairs or np.median([np.vdot(*pair) for pair in pairs]) >= _NEIGHBOURS_FROM

    def _decode(self, indices: list[int], reduce: int) -> np.ndarray:
        if self._presumed and not self.holds_neighbours():
            raise InputError(
                f"{self.path} holds {len(self.files)} pictures that do not look like adjacent slices. Name each "
                "picture as a case of its own or, if they are one volume, save them as one TIFF or NumPy file."
            )
        self._presumed = False
        return self._pictures(indices)

    def _pictures(self, indices: Sequence[int]) -> np.ndarray:
        array = np.empty((len(indices), *self.shape[1:]), self.dtype)

        def decode(position: int) -> None:
            file, page = self._pages[indices[position]]
            with reading(file), Image.open(file, formats=_FORMATS) as picture:
                picture.seek(page)
                if _layout_of(file, picture) != self._layout:
                    raise InputError(f"{file}: page {page} has another size or bit depth than the first.")
                array[position] = _grey(file, picture, self.dtype)

        map_in_threads(decode, range(len(indices)))
        return array


def is_stack(folder: Path, pictures: Sequence[Path]) -> bool:
    """Whether pictures are the slices of one volume: their names count up, and they are alike in size and content."""
    parts = [re.fullmatch(r"(|.*[^0-9])([0-9]+)([^0-9]*)", file.name) for file in pictures]
    numbers = sorted(int(part[2]) for part in parts if part)
    if len(pictures) < 2 or len({part and (part[1], part[3]) for part in parts}) > 1 or not numbers:
        return False
    if numbers != list(range(numbers[0], numbers[0] + len(numbers))):
        return False
    try:
        return PictureSource(folder, pictures).holds_neighbours()
    except InputError as error:
        return error.__cause__ is not None  # a damaged slice fails its volume; pictures that differ are no stack


def as_picture(grey: np.ndarray) -> Image.Image:
    """A windowed slice as an 8-bit picture."""
    return Image.fromarray(np.rint(grey * 255).astype(np.uint8))


def natural_order(path: Path) -> list[str | int]:
    """A sort key under which ``slice2`` comes before ``slice10``."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", str(path)))]


def _read_layout(file: Path) -> _Layout:
    with reading(file), Image.open(file, formats=_FORMATS) as picture:
        _require_upright(file, picture)
        return _layout_of(file, picture)


def _layout_of(file: Path, picture: Image.Image) -> _Layout:
    dtype = _DEEP_MODES.get(picture.mode) or ("u2" if _has_deep_channels(picture) else "u1")
    if dtype == "u2" and picture.format == "PPM":
        raise InputError(f"{file} is a colour PPM file of more than 8 bits. Save it as grey levels, or as PNG.")
    photometric = getattr(picture, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation)
    inverted = dtype != "u1" and photometric == _WHITE_IS_ZERO  # Pillow itself inverts only 8-bit files
    pages = getattr(picture, "n_frames", 1) if picture.format in ("TIFF", "PNG") else 1
    return _Layout(pages, picture.height, picture.width, dtype, inverted)


def _has_deep_channels(picture: Image.Image) -> bool:
    """Whether a picture with several channels has 16 bits in each, of which Pillow would keep 8."""
    if picture.format == "TIFF":
        return np.max(getattr(picture, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, 8)) > 8
    coding = next((tile[3] for tile in getattr(picture, "tile", ())), "")
    if picture.format == "PPM":
        return isinstance(coding, tuple) and coding[-1] > 255
    return picture.format == "PNG" and ";16" in coding


def _grey(file: Path, picture: Image.Image, dtype: np.dtype) -> np.ndarray:
    if dtype == np.uint8 or picture.mode in _DEEP_MODES:
        grey = np.asarray(picture.convert("L") if dtype == np.uint8 else picture)
        _require_upright(file, picture)  # a PNG file may keep its EXIF data behind the pixels
        return grey
    if picture.format == "PNG":
        channels = imagecodecs.png_decode(file.read_bytes())
    else:
        channels = imagecodecs.tiff_decode(file.read_bytes(), index=picture.tell())
        if getattr(picture, "tag_v2", {}).get(ExifTags.Base.PlanarConfiguration) == _PLANES:
            channels = np.moveaxis(channels, 0, -1)
    return channels[..., 0] if channels.shape[-1] < 3 else np.rint(channels[..., :3] @ _LUMA)


def _require_upright(file: Path, picture: Image.Image) -> None:
    """Programs disagree on whether to turn such a picture, so nobody can tell which way a box was drawn or is shown."""
    turn = Image.Image.getexif(picture).get(ExifTags.Base.Orientation)  # that of PNG's own class decodes the pixels
    if turn in range(2, 9) and picture.format != "TIFF":  # every TIFF reader turns it, Pillow too
        raise InputError(
            f"{file} has the EXIF orientation {turn}, so some programs show it turned and a box would miss its lesion. "
            "Save it as it was shown when the boxes were drawn, without that tag ('mogrify -auto-orient' turns it)."
        )


def _shapes(picture: np.ndarray) -> np.ndarray | None:
    """A thumbnail without its slow shading, of length 1; None unless its shapes stand well above its noise."""
    from scipy import ndimage  # slow to import, and seldom needed

    size = [min(_THUMBNAIL, side) for side in picture.shape[::-1]]
    small = np.asarray(Image.fromarray(np.nan_to_num(picture).astype(np.float32)).resize(size, Image.Resampling.BOX))
    shading = ndimage.uniform_filter(small, 9)
    shapes = ndimage.uniform_filter(small, 3) - shading
    noise = np.median(np.abs(np.diff(small, 2))) / 5  # about what is left of each pixel's own noise in the shapes
    if min(size) < 16 or shapes.std() <= 3 * noise or not np.ptp(small):
        return None
    return shapes / np.linalg.norm(shapes)
