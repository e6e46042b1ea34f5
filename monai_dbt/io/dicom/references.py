"""What the structured report and the presentation state share: the images they refer to, and the marks' outlines."""

import copy
import re
from typing import Any

import numpy as np
import pydicom
from pydicom.uid import generate_uid

from monai_dbt import __version__
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike, atomic_path
from monai_dbt.io.dicom.source import DicomSource

NOTICE = "Research use only"

_DATE = r"[12][0-9]{3}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])"
_MAY_BE_EMPTY = {
    **dict.fromkeys(("PatientName", "PatientID", "StudyID", "AccessionNumber", "ReferringPhysicianName"), ".+"),
    **dict.fromkeys(("PatientBirthDate", "StudyDate"), _DATE),
    "StudyTime": r"[0-9]{2,6}(\.[0-9]+)?",
    "PatientSex": "[MFO]",
}


class References:
    """Copies of a volume's headers, with empty values where anonymisers dropped or spoilt what highdicom needs."""

    def __init__(self, source: DicomSource) -> None:
        self.source = source
        self._copies = {header: _completed(header.dataset, source) for header, frame in source.frames if frame == 0}
        self.images = list(self._copies.values())

    def frame(self, index: float) -> tuple[pydicom.Dataset, int | None]:
        """The image that holds a slice, and its frame number from 1; None in an image of one frame."""
        header, frame = self.source.frames[int(index)]
        return self._copies[header], frame + 1 if header.frames > 1 else None

    def outline(self, mark: dict[Any, Any]) -> np.ndarray:
        """A mark's closed outline as five (column, row) points; (0, 0) is the outer corner of the first pixel."""
        left, top, right, bottom = mark["x"], mark["y"], mark["x"] + mark["width"], mark["y"] + mark["height"]
        corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom], [left, top]], float)
        return corners.clip(0, self.source.shape[:0:-1])


def new_series(number: int, what: str) -> dict[str, Any]:
    """The arguments that give a new object a series of its own, as viewers want."""
    return {
        "series_instance_uid": generate_uid(),
        "series_number": number,
        "sop_instance_uid": generate_uid(),
        "instance_number": 1,
        "series_description": f"monai_dbt {what} ({NOTICE.lower()})",
        "manufacturer": "monai_dbt",
        "manufacturer_model_name": "monai_dbt",
        "software_versions": __version__,
        "device_serial_number": "0",
    }


def save(dataset: pydicom.Dataset, path: PathLike) -> None:
    """Write an object atomically."""
    with atomic_path(path) as partial:
        dataset.save_as(partial, enforce_file_format=True)


def _completed(original: pydicom.Dataset, source: DicomSource) -> pydicom.Dataset:
    for keyword in ("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"):
        if not original.get(keyword):
            raise InputError(f"{source.path} has no {keyword}, so no DICOM object can refer to it.")
    dataset = copy.deepcopy(original)
    for keyword, form in _MAY_BE_EMPTY.items():
        if not re.fullmatch(form, str(dataset.get(keyword) or "")):
            setattr(dataset, keyword, "")
    return dataset
