"""The images of a review, opened once and sent to the page slice by slice."""

import threading
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from monai_dbt.core.errors import InputError
from monai_dbt.core.volume import Window
from monai_dbt.io.naming import image_key
from monai_dbt.io.source import MemorySource
from monai_dbt.io.volumes import open_case
from monai_dbt.reporting.exams import View, hang

MOST_HALVINGS = 3
_MARGIN = 1.5  # Window widths that are sent on either side of the file's window. FILE_WINDOW in viewer.js agrees.
_SIZES = ("slices", "rows", "columns")
_ABOVE_AIR, _AROUND_TISSUE = 0.02, 0.05


class OpenImage:
    """The image of one view. Raises ``InputError`` if it cannot be read, or is not the one that was searched."""

    def __init__(self, view: View) -> None:
        self.source = source = open_case(view.case)
        stated = tuple(view.result.get(name, size) for name, size in zip(_SIZES, source.shape, strict=True))
        if stated != source.shape or view.result.get("image_key", key := image_key(source.files)) != key:
            raise InputError("This is not the image in which the marks were made. Predict again.")
        if source.path.suffix.lower() == ".gz":  # A gzip stream is cheap to read forwards only.
            self.source = MemorySource(view.case.id, source.read())
        self._turn: AbstractContextManager[Any] = nullcontext() if source.format == "DICOM" else threading.Lock()
        middle = source.order[len(source.order) // 2]
        grey = self.source.read(middle, MOST_HALVINGS).windowed(0)
        hanging = hang(source, grey, view.side)
        self.description = {
            "shape": source.shape,
            "spacing": source.spacing,
            "measured": source.pixel_source != "assumed",
            "slices": source.order,
            "opening": middle,
            "field": _breast_field(grey, source.shape),
            "flip": hanging,
            "note": hanging.note,
        }

    def greys(self, index: int, halvings: int) -> tuple[np.ndarray, list[float]]:
        """A slice as 16-bit greys, and the rectangle of stored pixels (x, y, width, height) that they cover.

        Rows and columns at the rim that hold one black value are left out; they are half of a usual image.
        """
        if not (0 <= index < self.source.shape[0] and 0 <= halvings <= MOST_HALVINGS):
            raise InputError(f"There is no slice {index} that is halved {halvings} times.")
        with self._turn:
            volume = self.source.read(index, halvings)
        window, stored = volume.slice_windows[0], volume.array[0]
        corners = stored[[0, 0, -1, -1], [0, -1, 0, -1]]
        air = corners[window(corners) == 0]
        rows, columns = _bounds(stored != air[0]) if len(air) else (slice(0, None), slice(0, None))
        grey = _with_margins(window, stored[rows, columns])
        decoded, wanted = round(volume.spacing[1] / self.source.spacing[1]), 2**halvings
        if decoded < wanted:
            grey = np.asarray(Image.fromarray(grey).reduce(wanted // decoded))
        # A codec's small pixels are centred on the first stored pixel of their block.
        x, y = ((part.start - 0.5) * decoded + 0.5 for part in (columns, rows))
        return (grey * 65535 + 0.5).astype("<u2"), [x, y, grey.shape[1] * wanted, grey.shape[0] * wanted]


def _with_margins(window: Window, stored: np.ndarray) -> np.ndarray:
    """Greys from 0 to 1, of which the file's window takes the middle. A linear window so cuts nothing off."""
    if window.sigmoid or window.table is not None or not window.limits:
        return (window(stored) + _MARGIN) / (1 + 2 * _MARGIN)
    low, high = window.limits
    margin = _MARGIN * (high - low)
    return replace(window, limits=(low - margin, high + margin))(stored)


def _breast_field(grey: np.ndarray, shape: tuple[int, int, int]) -> list[float]:
    """The rectangle (x, y, width, height) around all that is brighter than air, with some room."""
    ends = np.array([[part.start, part.stop] for part in _bounds(grey > grey.min() + _ABOVE_AIR)]).T / grey.shape
    (top, left), (bottom, right) = (ends + np.c_[[-_AROUND_TISSUE, _AROUND_TISSUE]]).clip(0, 1) * shape[1:]
    return [float(value) for value in (left, top, right - left, bottom - top)]


def _bounds(mask: np.ndarray) -> list[slice]:
    """The rows and the columns that enclose a mask; all, if it is empty."""
    lines = [np.asarray(mask.any(axis=axis)) for axis in (1, 0)]
    return [slice(int(line.argmax()), len(line) - int(line[::-1].argmax())) for line in lines]
