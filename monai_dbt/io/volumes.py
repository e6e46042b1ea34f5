"""Opens any supported file or series folder as a volume."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import InputError, reading
from monai_dbt.core.files import PathLike
from monai_dbt.core.volume import Volume
from monai_dbt.io.arrays import ItkSource, NiftiSource, NumpySource
from monai_dbt.io.dicom.header import is_dicom
from monai_dbt.io.dicom.source import open_dicom
from monai_dbt.io.pictures import PICTURE_SUFFIXES, PictureSource
from monai_dbt.io.source import MemorySource, Slices, VolumeSource

ARRAY_FORMATS: dict[str, Callable[[Path], VolumeSource]] = {
    ".nii": NiftiSource,
    ".nii.gz": NiftiSource,
    ".mha": ItkSource,
    ".mhd": ItkSource,
    ".nrrd": ItkSource,
    ".nhdr": ItkSource,
    ".npy": NumpySource,
    ".npz": NumpySource,
}
DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")


def read_volume(
    path: PathLike | Sequence[PathLike],
    pixel_mm: float | None = None,
    slice_mm: float | None = None,
    slices: Slices = None,
) -> Volume:
    """Read a DICOM, NIfTI, MetaImage, NRRD, NumPy or picture file as a volume with the axes (slice, row, column).

    A file that is damaged, blank, past the size limits or known to show something else raises ``InputError``.

    Args:
        path: a file, a folder with a file for each slice, or a list of such files.
        pixel_mm: the size of a pixel, to use instead of the file's.
        slice_mm: the step between slices, likewise.
        slices: the indices of the slices to decode; by default all.

    Examples:
        >>> import monai_dbt
        >>> volume = monai_dbt.read_volume("cohort/images/sim0-00002.dcm", slices=[4, 5])
        >>> len(volume.array), volume.spacing
        (2, (1.0, 0.8, 0.8))
    """
    return open_volume(path, pixel_mm, slice_mm).read(slices)


def open_volume(
    path: PathLike | Sequence[PathLike],
    pixel_mm: float | None = None,
    slice_mm: float | None = None,
    any_modality: bool = False,
) -> VolumeSource:
    """Read only the header of an image, and return a source from which slices can be decoded.

    The first three arguments are those of ``read_volume``. ``any_modality`` admits DICOM images of other organs.

    Examples:
        >>> from monai_dbt import io
        >>> source = io.open_volume("cohort/images/sim0-00002.dcm")
        >>> source.format, source.pixel_source
        ('DICOM', 'read')
    """
    listed = [Path(path)] if isinstance(path, str | os.PathLike) else [Path(file) for file in path]
    where = listed[0] if len(listed) == 1 else listed[0].parent
    with reading(where):
        if not where.exists():
            raise InputError(f"{where} does not exist.")
        if whole_folder := len(listed) == 1 and where.is_dir():
            listed = [file for file in sorted(where.iterdir()) if not file.name.startswith(".") and file.is_file()]
        source = _open(where, listed, any_modality, whole_folder)
    source.supply_spacing(pixel_mm, slice_mm)
    return source


def open_case(case: Case) -> VolumeSource:
    """Open a case's image as ``open_volume`` does, with the spacing that the case supplies.

    Examples:
        >>> from monai_dbt import io
        >>> [io.open_case(case).spacing for case in io.read_dataset("cohort")][0]
        (1.0, 0.8, 0.8)
    """
    if not isinstance(case.image, Volume):
        return open_volume(case.files or case.image, case.pixel_mm, case.slice_mm)
    source = MemorySource(case.id, case.image)
    source.supply_spacing(case.pixel_mm, case.slice_mm)
    return source


def read_case(case: Case) -> Volume:
    """Read the whole volume of a case, with the spacing that the case supplies.

    Examples:
        >>> from monai_dbt import io
        >>> case, *_ = io.read_dataset("cohort")
        >>> io.read_case(case).windowed().dtype.name
        'float32'
    """
    return open_case(case).read()


def image_suffix(path: Path) -> str:
    """The ending of a name, in lower case, if it is that of a supported format; else an empty string."""
    name = path.name.lower()
    return next((end for end in (*ARRAY_FORMATS, *PICTURE_SUFFIXES, *DICOM_SUFFIXES) if name.endswith(end)), "")


def holds_dicom(file: Path) -> bool:
    """Whether a file is DICOM. One that is only named so raises ``InputError``: it may be a slice of a series."""
    dicom = is_dicom(file)
    if not dicom and image_suffix(file) in DICOM_SUFFIXES:
        raise InputError(f"{file} does not begin as a DICOM file does: it is empty, damaged or of another format.")
    return dicom


def _open(where: Path, files: list[Path], any_modality: bool, presumed: bool) -> VolumeSource:
    if dicom := [file for file in files if holds_dicom(file)]:
        return open_dicom(where, dicom, any_modality)
    arrays = [file for file in files if image_suffix(file) in ARRAY_FORMATS]
    if len(arrays) > 1:
        raise InputError(f"{where} holds {len(arrays)} volumes. Name one of them, such as {arrays[0].name}.")
    if arrays:
        return ARRAY_FORMATS[image_suffix(arrays[0])](arrays[0])
    if pictures := [file for file in files if image_suffix(file) in PICTURE_SUFFIXES]:
        return PictureSource(where, pictures, presumed)
    if where.is_dir():
        raise InputError(f"{where} holds no DICOM files or pictures. Name the folder that holds the slices.")
    raise InputError(f"{where} is not a DICOM, NIfTI, MetaImage, NRRD, NumPy or picture file.")
