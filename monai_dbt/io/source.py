"""An opened volume: its header is read, and its slices are decoded on request."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from monai_dbt.core.errors import InputError, reading
from monai_dbt.core.volume import SpacingSource, Volume, Window, value_range
from monai_dbt.io.spacing import choose_pixel_spacing, choose_slice_spacing, spacing_doubt, spacing_fault

MAX_SLICES = 2_000
MAX_SIDE = 9_000
MAX_BYTES = 4 * 2**30

Slices = int | slice | Sequence[int] | np.ndarray | None


class VolumeSource(ABC):
    """An image whose header has been read, and whose slices are decoded on request. ``open_volume`` makes one.

    ``shape`` is (Z, Y, X) and ``spacing`` (z, y, x) in millimetres. ``files`` are all that the pixels come from.
    ``order`` lists the slices from one side of the breast to the other; it counts up unless a file stores its
    frames out of order. ``notes`` says what is unusual about the file. ``affine`` takes (slice, row, column, 1) to the
    patient's left, back and head in millimetres, as viewers place the file; it is None where the file does not say.
    ``study``, ``side`` and ``view`` are as in ``Case``, and None where the file does not say or cannot be trusted.

    A subclass for a new format reads the header in ``__init__`` and the pixels in ``_decode``.

    Examples:
        >>> from monai_dbt import io
        >>> source = io.open_volume("cohort/images/sim0-00002.dcm")
        >>> source.read(slice(2, 5)).array.shape == (3, *source.shape[1:])
        True
    """

    format: str
    spacing: tuple[float, float, float]
    pixel_source: SpacingSource
    slice_source: SpacingSource
    study: str | None = None
    side: str | None = None
    view: str | None = None

    def __init__(
        self,
        path: Path,
        shape: Sequence[int],
        dtype: np.dtype,
        *,
        pixel_steps: Sequence[tuple[float, float]] = (),
        slice_steps: Sequence[float] = (),
    ) -> None:
        require_size(path, shape, dtype)
        self.path = path
        self.files = [path]
        self.shape = (int(shape[0]), int(shape[1]), int(shape[2]))
        self.dtype = dtype.newbyteorder("=")
        self.order = list(range(self.shape[0]))
        self.notes: list[str] = []
        self.affine: np.ndarray | None = None
        self.windows = [Window()] * self.shape[0]
        pixel, self.pixel_source = choose_pixel_spacing(pixel_steps, self.shape[1:], None)
        step, self.slice_source = choose_slice_spacing(slice_steps, None)
        self.spacing = (step, *pixel)

    def supply_spacing(self, pixel_mm: float | None, slice_mm: float | None) -> None:
        """Use these values, where given, instead of the file's."""
        step, row, column = self.spacing
        if pixel_mm is not None:
            (row, column), self.pixel_source = choose_pixel_spacing((), self.shape[1:], pixel_mm)
        if slice_mm is not None:
            step, self.slice_source = choose_slice_spacing((), slice_mm)
        self.spacing = (step, row, column)

    def require_plausible_spacing(self) -> None:
        """Raise ``InputError`` if the spacing was assumed, or is a placeholder, and gives an impossible breast.

        A detector that took such a volume would look for masses of the wrong size, and miss them in silence.
        """
        if fault := spacing_fault(self.shape, self.spacing, self.pixel_source, self.slice_source):
            raise InputError(f"{self.path}: {fault}")

    @property
    def spacing_doubt(self) -> str | None:
        """A sentence for the user if the assumed pixel size is possible but unlikely; else None."""
        return spacing_doubt(self.shape[1:], self.pixel_source)

    @property
    def reduces(self) -> bool:
        """Whether the codec can decode a slice at reduced size; see ``read``."""
        return False

    @abstractmethod
    def _decode(self, indices: list[int], reduce: int) -> np.ndarray:
        """(len(indices), Y, X) stored values, halved in size up to ``reduce`` times where that is cheaper."""

    def read(self, slices: Slices = None, reduce: int = 0) -> Volume:
        """All slices or the chosen ones, windowed as the whole volume would be.

        With ``reduce=n`` a codec that can do so cheaply halves rows and columns up to n times, rounding up; pixel
        ``i`` then lies on stored pixel ``i * 2**n``. The result's shape and spacing tell what was done.
        """
        indices = self._indices(slices)
        with reading(self.path):
            array = self._decode(indices, reduce)
            windows = [self.windows[index] for index in indices]
            whole = len(set(indices)) == self.shape[0]
            if whole and not _varies(array, array[0, 0, 0]):
                raise self._blank()
            factor = next(2**n for n in range(reduce + 1) if array.shape[1:] == _reduced(self.shape[1:], n))
            if not (whole and factor == 1) and not all(window.limits for window in windows):
                windows = [replace(window, limits=window.limits or self._value_range) for window in windows]
        step, row, column = self.spacing
        spacing = (step, row * factor, column * factor)
        shared = all(window is windows[0] for window in windows)
        return Volume(array, spacing, self.pixel_source, self.slice_source, tuple(windows[:1] if shared else windows))

    def chunks(self, size: int = 8, reduce: int = 0) -> Iterator[Volume]:
        """The whole volume, ``size`` slices at a time. After the last, a blank volume raises ``InputError``."""
        varies, first = False, None
        for start in range(0, self.shape[0], size):
            part = self.read(slice(start, start + size), reduce)
            first = part.array[0, 0, 0] if first is None else first
            varies = varies or _varies(part.array, first)
            yield part
        if not varies:
            raise self._blank()

    def require_content(self) -> None:
        """Decode every slice, a few at a time, and raise ``InputError`` if one is damaged or all are blank."""
        for _ in self.chunks():
            pass

    def _indices(self, slices: Slices) -> list[int]:
        try:
            chosen = np.arange(self.shape[0])[slice(None) if slices is None else _as_index(slices)]
        except IndexError:
            chosen = np.empty(0, int)
        if not chosen.size:
            raise InputError(f"{self.path} has the slices 0 to {self.shape[0] - 1}, so {slices} cannot be read.")
        return chosen.tolist()

    @cached_property
    def _value_range(self) -> tuple[float, float]:
        parts = np.array_split(np.arange(self.shape[0]), math.ceil(self.shape[0] / 8))
        images = (image for part in parts for image in self._decode(part.tolist(), 0))
        return value_range(zip(self.windows, images, strict=True))

    def _blank(self) -> InputError:
        return InputError(f"{self.path} is blank: every pixel has the same value. Export or copy it again.")


class MemorySource(VolumeSource):
    """A volume that is already in memory."""

    format = "array"

    def __init__(self, name: str, volume: Volume) -> None:
        super().__init__(Path(name), volume.array.shape, volume.array.dtype)
        self.files = []
        self.spacing, self.pixel_source, self.slice_source = volume.spacing, volume.pixel_source, volume.slice_source
        self.windows = list(volume.windows) * (self.shape[0] // len(volume.windows))
        self._array = volume.array

    def _decode(self, indices: list[int], reduce: int) -> np.ndarray:
        return self._array if indices == self.order else self._array[indices]


def require_size(path: Path, shape: Sequence[int], dtype: np.dtype) -> None:
    """Refuse a header that claims no pixels, or more than the limits, before any memory is taken."""
    size = " x ".join(map(str, shape))
    if dtype.kind not in "buif":
        raise InputError(f"{path} holds values of type {dtype}, not grey levels.")
    if len(shape) != 3 or min(shape) < 1:
        raise InputError(f"{path} has the size {size}, which is not that of one 2D or 3D grey image.")
    if shape[0] > MAX_SLICES or max(shape) > MAX_SIDE or math.prod(map(int, shape)) * dtype.itemsize > MAX_BYTES:
        raise InputError(
            f"{path} claims {size} pixels (slices x rows x columns) of {dtype.name}. The limits are {MAX_SLICES:,} "
            f"slices, {MAX_SIDE:,} pixels a side and {MAX_BYTES / 2**30:g} GiB."
        )


def _as_index(slices: int | slice | Sequence[int] | np.ndarray) -> slice | np.ndarray:
    return slices if isinstance(slices, slice) else np.atleast_1d(slices)


def _reduced(size: tuple[int, int], times: int) -> tuple[int, ...]:
    return tuple(math.ceil(side / 2**times) for side in size)


def _varies(array: np.ndarray, first: np.generic) -> bool:
    return any(((image != first) & (image == image)).any() for image in array)  # NaN is no content
