"""Volumes stored as one array: NIfTI, MetaImage, NRRD and NumPy."""

import re
import zipfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np

from monai_dbt.core.errors import InputError
from monai_dbt.core.volume import Window
from monai_dbt.io.source import VolumeSource

_DATA_FILE = re.compile(r"^(?:ElementDataFile *=|data ?file:)(.*)", re.MULTILINE)
_NOT_ONLY_PIXELS = re.compile(r"^(CompressedData *= *T|BinaryData *= *F|HeaderSize|encoding: (?!raw)|\w+ ?skip)", re.M)
_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}


class _ArraySource(VolumeSource):
    """Settles which axis of an array holds the slices. ``sizes`` and ``steps`` are given as (z, y, x)."""

    def __init__(self, path: Path, sizes: Sequence[int], dtype: np.dtype, steps: Sequence[float] = ()) -> None:
        if len(sizes) not in (2, 3):
            raise InputError(f"{path} has the shape {tuple(sizes)}, which is not that of one 2D or 3D grey image.")
        steps = [] if all(step == 1 for step in steps) else [float(f"{step:.7g}") for step in steps]  # 1 means unset
        if len(sizes) == 2:
            sizes, steps = [1, *sizes], steps and [0.0, *steps]
        self._axes = _axis_order(sizes, steps)
        shape = [sizes[axis] for axis in self._axes]
        if 4 * shape[2] <= min(shape[:2]):
            raise InputError(
                f"{path} would be {shape[0]} slices of {shape[1]} x {shape[2]} pixels, so its axes seem to be in "
                "another order. Save NumPy arrays as (slice, row, column), and NIfTI as (column, row, slice)."
            )
        if steps:
            z, y, x = (steps[axis] for axis in self._axes)
            super().__init__(path, shape, dtype, pixel_steps=[(y, x)], slice_steps=[z])
        else:
            super().__init__(path, shape, dtype)
        if self._axes != (0, 1, 2):
            self.notes.append("The slices are not on the usual axis; the axis with the coarsest spacing was taken.")

    def _require_no_surplus(self, data_bytes: int) -> None:
        """Refuse uncompressed data that holds a whole slice more than the header says."""
        held = data_bytes // (self.shape[1] * self.shape[2] * self.dtype.itemsize)
        if held > self.shape[0]:
            raise InputError(
                f"{self.path} holds the pixels of {held} slices, but its header gives {self.shape[0]}. "
                "Correct the header's sizes or pixel type."
            )

    def _place(self, affine: np.ndarray) -> None:
        """Keep a file's affine, whose columns are in the order (x, y, z)."""
        self.affine = affine[:, [*(2 - axis for axis in self._axes), 3]]


def _axis_order(sizes: Sequence[int], steps: Sequence[float]) -> tuple[int, int, int]:
    """The axes that hold slices, rows and columns: as given, unless another axis is the short and coarse one."""
    for order in ((2, 1, 0), (1, 0, 2)):
        thin, *others = order
        coarse = bool(steps) and all(0 < 2 * steps[axis] <= steps[thin] for axis in others)
        if coarse and all(sizes[thin] < sizes[axis] for axis in others):
            return order
    return (0, 1, 2)


class NiftiSource(_ArraySource):
    """NIfTI, through nibabel. Its first axis is the column, as ITK and 3D Slicer have it; the affine is not applied."""

    format = "NIfTI"

    def __init__(self, path: Path) -> None:
        import nibabel

        image = nibabel.load(path, mmap=False, keep_file_open=True)
        if not isinstance(image, nibabel.Nifti1Image):
            raise InputError(f"{path} is not a NIfTI volume.")
        sizes = image.shape[:3] if set(image.shape[3:]) <= {1} else image.shape
        self._proxy = cast(Any, image.dataobj).reshape((*sizes, 1) if len(sizes) == 2 else sizes)
        scaled = (self._proxy.slope, self._proxy.inter) != (1, 0)
        unit = _MM_PER_UNIT.get(image.header.get_xyzt_units()[0], 1.0)
        steps = [step * unit for step in image.header.get_zooms()[: len(sizes)]]
        super().__init__(path, sizes[::-1], np.dtype(np.float32) if scaled else image.get_data_dtype(), steps[::-1])
        self._place(np.diag([-unit, -unit, unit, 1]) @ image.affine)
        if path.suffix.lower() == ".nii":
            stored = path.stat().st_size - cast(Any, image.dataobj).offset
            self._require_no_surplus(stored * self.dtype.itemsize // image.get_data_dtype().itemsize)
        low, high = float(image.header["cal_min"]), float(image.header["cal_max"])
        if -np.inf < low < high < np.inf:
            self.windows = [Window((low, high))] * self.shape[0]

    def _decode(self, indices: list[int], reduce: int) -> np.ndarray:
        if self._axes != (0, 1, 2):
            return self._whole[indices]
        array = np.empty((len(indices), *self.shape[1:]), self.dtype)
        for position in np.argsort(indices):  # a gzip stream is cheap to read forwards only
            array[position] = self._proxy[:, :, indices[position]].T
        return array

    @cached_property
    def _whole(self) -> np.ndarray:
        return np.asarray(self._proxy, self.dtype).T.transpose(self._axes)


class ItkSource(_ArraySource):
    """MetaImage and NRRD, through ITK."""

    def __init__(self, path: Path) -> None:
        import itk

        meta = path.suffix.lower() in (".mha", ".mhd")
        self.format = "MetaImage" if meta else "NRRD"
        self._io = (itk.MetaImageIO if meta else itk.NrrdImageIO).New()
        self._io.SetFileName(str(path))
        self._io.ReadImageInformation()
        if self._io.GetNumberOfComponents() != 1:
            raise InputError(f"{path} has {self._io.GetNumberOfComponents()} values a pixel, not one grey level.")
        axes = range(self._io.GetNumberOfDimensions())[::-1]
        name = self._io.GetComponentTypeAsString(self._io.GetComponentType())
        kind = "f" if name in ("float", "double") else "u" if name.startswith("unsigned") else "i"
        dtype = np.dtype(f"{kind}{self._io.GetComponentSize()}")
        super().__init__(path, [self._io.GetDimensions(a) for a in axes], dtype, [self._io.GetSpacing(a) for a in axes])
        affine = np.eye(4)
        for axis in axes:
            affine[: len(axes), axis] = np.multiply(self._io.GetDirection(axis), self._io.GetSpacing(axis))
            affine[axis, 3] = self._io.GetOrigin(axis)
        self._place(affine)
        text = path.read_text(errors="replace") if path.suffix.lower() in (".mhd", ".nhdr") else ""
        if (named := _DATA_FILE.search(text)) and (data := path.parent / named[1].strip()).is_file():
            self.files.append(data)
            if not _NOT_ONLY_PIXELS.search(text):
                self._require_no_surplus(data.stat().st_size)

    def _decode(self, indices: list[int], reduce: int) -> np.ndarray:
        return self._whole if indices == self.order else self._whole[indices]

    @cached_property
    def _whole(self) -> np.ndarray:
        import itk

        array = itk.array_from_image(itk.imread(str(self.path), imageio=self._io))
        return np.asarray(array, self.dtype).reshape(-1, *array.shape[-2:]).transpose(self._axes)


class NumpySource(_ArraySource):
    """A ``.npy`` file, or a ``.npz`` file with one array, as (Z, Y, X) or (Y, X). Nothing is unpickled."""

    format = "NumPy"

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() == ".npy":
            mapped = np.lib.format.open_memmap(path, mode="r")
            super().__init__(path, mapped.shape, mapped.dtype)
            return
        with zipfile.ZipFile(path) as archive:
            if len(names := archive.namelist()) != 1:
                raise InputError(f"{path} holds {len(names)} arrays. Save the volume alone.")
            with archive.open(names[0]) as member:
                first_version = np.lib.format.read_magic(member) == (1, 0)
                read = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
                sizes, _, dtype = read(member)
        super().__init__(path, sizes, dtype)

    def _decode(self, indices: list[int], reduce: int) -> np.ndarray:
        return np.asarray(self._whole.reshape(self.shape)[indices], self.dtype)

    @cached_property
    def _whole(self) -> np.ndarray:
        if self.path.suffix.lower() == ".npy":
            return np.lib.format.open_memmap(self.path, mode="r")
        with np.load(self.path) as archive:
            return archive[archive.files[0]]
