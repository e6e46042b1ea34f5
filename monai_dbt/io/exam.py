"""Whose breast a written DICOM image shows, and the attributes that volumes and projections share."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pydicom
from pydicom.uid import ExplicitVRLittleEndian, generate_uid

from monai_dbt import __version__
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike, atomic_path

# For each view: where columns and rows run in the patient (x to her left, y to her back, z to her head), in
# DICOM's letters and as vectors. Oblique views are taken at 45 degrees.
_HALF = 0.70710678
ORIENTATIONS = {
    "lcc": (["A", "R"], (0, -1, 0), (-1, 0, 0)),
    "rcc": (["P", "L"], (0, 1, 0), (1, 0, 0)),
    "lmlo": (["A", "FR"], (0, -1, 0), (-_HALF, 0, -_HALF)),
    "rmlo": (["P", "FL"], (0, 1, 0), (_HALF, 0, -_HALF)),
}
VIEW_CODES = {"cc": ("399162004", "cranio-caudal"), "mlo": ("399368009", "medio-lateral oblique")}
IDENTITY = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "ReferringPhysicianName", "AccessionNumber"),
    *("StudyInstanceUID", "StudyID", "StudyDate", "StudyTime"),
)
NO_DATE, NO_TIME = "20000101", "000000"  # Where DICOM demands a moment; a fixed one keeps files reproducible.


@dataclass(frozen=True)
class Exam:
    """``view`` is ``lcc``, ``rcc``, ``lmlo`` or ``rmlo``; ``identity`` has values for any keywords of ``IDENTITY``.

    A left breast has its chest wall at the left edge and a right one at the right, unless it is ``turned`` by 180
    degrees.
    """

    view: str
    identity: Mapping[str, Any]
    description: str = ""
    turned: bool = False

    def __post_init__(self) -> None:
        if self.view not in ORIENTATIONS:
            raise InputError(f"unknown view {self.view!r}; choose from {', '.join(ORIENTATIONS)}")

    @property
    def axes(self) -> np.ndarray:
        """(2, 3): the directions along a row and along a column, in the patient."""
        return np.multiply(ORIENTATIONS[self.view][1:], -1.0 if self.turned else 1.0) + 0.0


def build_dataset(attributes: Mapping[str, Any]) -> pydicom.Dataset:
    """A dataset from values by keyword. A dict is a sequence of one item, and a list of dicts one of several."""
    dataset = pydicom.Dataset()
    for keyword, value in attributes.items():
        if keyword.endswith("Sequence"):
            value = [build_dataset(item) for item in ([value] if isinstance(value, Mapping) else value)]
        setattr(dataset, keyword, value)
    return dataset


def write_frames(
    path: PathLike,
    frames: np.ndarray,
    exam: Exam,
    attributes: Mapping[str, Any],
    shared: Mapping[str, Any],
    per_frame: list[dict[str, Any]],
) -> None:
    """Write (frames, rows, columns) uint16 as a multi-frame breast image, with its class's own attributes and groups.

    The UIDs follow from the content, so the same image is always the same file, and another image never is.
    """
    pixels = np.ascontiguousarray(frames, "<u2")
    content = [repr((exam, attributes, shared, per_frame)), hashlib.sha256(pixels.data).hexdigest()]
    study = exam.identity.get("StudyInstanceUID") or generate_uid(entropy_srcs=[*content, "study"])
    anatomy = {"AnatomicRegionSequence": _code("76752008", "Breast"), "FrameLaterality": exam.view[0].upper()}
    dataset = build_dataset(
        {
            "SpecificCharacterSet": "ISO_IR 192",
            **{keyword: exam.identity.get(keyword, "") for keyword in IDENTITY},
            "StudyInstanceUID": study,
            "FrameOfReferenceUID": generate_uid(entropy_srcs=[study, exam.view]),
            "PositionReferenceIndicator": "",
            "SeriesInstanceUID": generate_uid(entropy_srcs=[*content, "series"]),
            "SOPInstanceUID": generate_uid(entropy_srcs=content),
            "InstanceNumber": 1,
            "Modality": "MG",
            "SeriesDescription": exam.description,
            "BodyPartExamined": "BREAST",
            "Manufacturer": "monai_dbt",
            "ManufacturerModelName": "monai_dbt",
            "DeviceSerialNumber": "0",
            "SoftwareVersions": __version__,
            "ContentQualification": "RESEARCH",
            "ContentDate": exam.identity.get("StudyDate") or NO_DATE,
            "ContentTime": exam.identity.get("StudyTime") or NO_TIME,
            "AcquisitionContextSequence": [],
            "ViewCodeSequence": {**_code(*VIEW_CODES[exam.view[1:]]), "ViewModifierCodeSequence": []},
            "BreastImplantPresent": "NO",
            "BurnedInAnnotation": "NO",
            "LossyImageCompression": "00",
            "SamplesPerPixel": 1,
            "PhotometricInterpretation": "MONOCHROME2",
            "PresentationLUTShape": "IDENTITY",
            "NumberOfFrames": len(pixels),
            "Rows": pixels.shape[1],
            "Columns": pixels.shape[2],
            "BitsAllocated": 16,
            "PixelRepresentation": 0,
            **attributes,
            "HighBit": attributes["BitsStored"] - 1,
            "SharedFunctionalGroupsSequence": {
                "FrameAnatomySequence": anatomy,
                "PixelValueTransformationSequence": {"RescaleIntercept": 0, "RescaleSlope": 1, "RescaleType": "US"},
                **shared,
            },
            "PerFrameFunctionalGroupsSequence": per_frame,
        }
    )
    dataset.add_new("PixelData", "OW", pixels.tobytes())
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    with atomic_path(path) as partial:
        dataset.save_as(partial, enforce_file_format=True)


def _code(value: str, meaning: str) -> dict[str, str]:
    return {"CodeValue": value, "CodingSchemeDesignator": "SCT", "CodeMeaning": meaning}
