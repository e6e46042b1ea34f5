"""Writes volumes and projections as DICOM images."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pydicom
from pydicom.uid import (
    BreastProjectionXRayImageStorageForProcessing,
    BreastTomosynthesisImageStorage,
    ExplicitVRLittleEndian,
    generate_uid,
)

from monai_dbt import __version__
from monai_dbt.core.errors import InputError, unknown_name
from monai_dbt.core.files import PathLike, atomic_path
from monai_dbt.core.geometry import Geometry, Projections
from monai_dbt.io.dicom.header import VIEWS

IDENTITY = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "ReferringPhysicianName", "AccessionNumber"),
    *("StudyInstanceUID", "StudyID", "StudyDate", "StudyTime"),
)
_DIRECTIONS = {"A": (0, -1, 0), "P": (0, 1, 0), "F": (0, 0, -1), "H": (0, 0, 1), "L": (1, 0, 0), "R": (-1, 0, 0)}
NO_DATE, NO_TIME = "20000101", "000000"  # Where DICOM demands a moment; a fixed one keeps files reproducible.
_VOLUME_TYPE = ["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "NONE"]
_KIND = {
    "PixelPresentation": "MONOCHROME",
    "VolumetricProperties": "VOLUME",
    "VolumeBasedCalculationTechnique": "TOMOSYNTHESIS",
}
_IN_AIR = 58_000  # The stored value of the open beam, which leaves room for its noise.
_PROJECTION_TYPE = ["DERIVED", "PRIMARY", "TOMO_PROJ", "NONE"]
# DICOM demands these, but a projection in memory has no tube behind it.
_NOMINAL_DOSE = {"ExposureTimeInms": 0, "ExposureInmAs": 0, "OrganDose": 0, "EntranceDoseInmGy": 0}
_NOMINAL_EXPOSURE = {
    **_NOMINAL_DOSE,
    "AcquisitionDateTime": NO_DATE + NO_TIME,
    "AcquisitionDuration": 0,
    "KVP": 30,
    "XRayTubeCurrentInmA": 0,
    "FocalSpots": 0.3,
    "AnodeTargetMaterial": "TUNGSTEN",
    "CompressionForce": 0,
    "PaddleDescription": "NONE",
    "ExposureControlMode": "AUTOMATIC",
    "ExposureControlModeDescription": "Nominal values",
    "DetectorType": "",
}


@dataclass(frozen=True)
class Exam:
    """Whose breast an image shows, and how it was taken.

    Args:
        view: the side and the view, such as ``lcc``, ``rmlo`` or ``lml``; the side alone where the view is unknown.
        identity: values for any of the DICOM keywords in ``IDENTITY``, such as ``PatientID``.
        description: the description of the series.
        turned: whether the image is turned by 180 degrees from the usual, which has a left breast's chest wall at
            the left edge and a right breast's at the right.
        inherited: attributes of the source that hold for this image too, such as ``BreastImplantPresent``.

    Examples:
        >>> from monai_dbt.io import Exam
        >>> Exam("lcc", {"PatientID": "007"}).orientation
        ['A', 'R']
    """

    view: str
    identity: Mapping[str, Any]
    description: str = ""
    turned: bool = False
    inherited: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if self.view not in (known := [side + view for side in "lr" for view in ("", *VIEWS)]):
            raise unknown_name("view", self.view, known)

    @property
    def angle_deg(self) -> float:
        """The source's angle from above towards the patient's midline. Oblique views are taken at 45 degrees."""
        return VIEWS[self.view[1:] or "cc"].angle_deg

    @property
    def upwards(self) -> np.ndarray:
        """The direction from the support to the source, in the patient: x to her left, y to her back, z to her head."""
        angle, outwards = np.radians(self.angle_deg), 1 if self.view[0] == "l" else -1
        return np.array([-outwards * np.sin(angle), 0, np.cos(angle)]).round(8) + 0.0

    @property
    def axes(self) -> np.ndarray:
        """(2, 3): the directions along a row and along a column, in the patient.

        The image is seen from the source, unless an inherited ``PatientOrientation`` has its columns run the other way.
        """
        along_row = np.array([0, 1.0 if (self.view[0] == "l") == self.turned else -1.0, 0])
        along_column = np.cross(along_row, self.upwards)
        stated = "".join(list(self.inherited.get("PatientOrientation", ()))[1:2])
        mirrored = sum(np.dot(_DIRECTIONS.get(letter, (0, 0, 0)), along_column) for letter in stated) < 0
        return np.array([along_row, -along_column if mirrored else along_column]) + 0.0

    @property
    def orientation(self) -> list[str]:
        """The axes in the letters of DICOM's PatientOrientation."""
        return ["".join(letter for letter, way in _DIRECTIONS.items() if np.dot(way, axis) > 0) for axis in self.axes]


def build_dataset(attributes: Mapping[str, Any]) -> pydicom.Dataset:
    """A dataset from values by keyword. A dict is a sequence of one item, and a list of dicts one of several.

    A pydicom sequence is taken as it is.
    """
    dataset = pydicom.Dataset()
    for keyword, value in attributes.items():
        if keyword.endswith("Sequence") and not isinstance(value, pydicom.Sequence):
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
    facts = repr((exam, attributes, shared, per_frame)) + "".join(map(str, exam.inherited.items()))
    content = [facts, hashlib.sha256(pixels.data).hexdigest()]
    view = VIEWS.get(exam.view[1:])
    view_code = _code(view.code, view.meaning) if view else _code("261665006", "Unknown")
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
            "ViewCodeSequence": {**view_code, "ViewModifierCodeSequence": []},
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
            **{keyword: value for keyword, value in exam.inherited.items() if keyword != "PatientOrientation"},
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
    save_dicom(dataset, path)


def save_dicom(dataset: pydicom.Dataset, path: PathLike) -> None:
    """Write a file atomically. A full disk raises a short ``OSError``; pydicom's has a traceback as its message."""
    try:
        with atomic_path(path) as partial:
            dataset.save_as(partial, enforce_file_format=True)
    except OSError as error:
        cause = error
        while isinstance(cause.__cause__, OSError):
            cause = cause.__cause__
        raise OSError(cause.errno, cause.strerror or str(cause), str(path)) from None


def _code(value: str, meaning: str) -> dict[str, str]:
    return {"CodeValue": value, "CodingSchemeDesignator": "SCT", "CodeMeaning": meaning}


def write_tomosynthesis(
    path: PathLike, array: np.ndarray, spacing: tuple[float, float, float], window: tuple[int, int], exam: Exam
) -> None:
    """Write a volume as a Breast Tomosynthesis DICOM file.

    Args:
        path: the new file.
        array: (Z, Y, X) uint16 values with air at 0, from the breast support upwards.
        spacing: (z, y, x) in millimetres.
        window: the values that are shown as black and as white.
        exam: whose breast this is, and the view.

    Examples:
        >>> import numpy as np
        >>> from monai_dbt import io
        >>> array = np.arange(60, dtype=np.uint16).reshape(3, 5, 4)
        >>> io.write_tomosynthesis("volume.dcm", array, (1.0, 0.1, 0.1), (0, 59), io.Exam("lcc", {}))
    """
    if array.ndim != 3 or array.dtype != np.uint16 or not array.size:
        raise InputError(f"a tomosynthesis image is (Z, Y, X) uint16, not {array.shape} {array.dtype}")
    dz, dy, dx = (round(float(mm), 8) for mm in spacing)
    attributes = {
        "SOPClassUID": BreastTomosynthesisImageStorage,
        "SeriesNumber": 2,
        "ImageType": _VOLUME_TYPE,
        "BitsStored": max(int(array.max()).bit_length(), 12),
        **_KIND,
    }
    shared = {
        "PixelMeasuresSequence": {"PixelSpacing": [dy, dx], "SliceThickness": dz, "SpacingBetweenSlices": dz},
        "PlaneOrientationSequence": {"ImageOrientationPatient": exam.axes.ravel().tolist()},
        "FrameVOILUTSequence": {
            "WindowCenter": (window[0] + window[1] + 1) / 2,
            "WindowWidth": window[1] - window[0] + 1,
        },
    }
    per_frame = [
        {
            "FrameContentSequence": {"FrameAcquisitionNumber": 1},
            "PlanePositionSequence": {"ImagePositionPatient": (exam.upwards * index * dz + 0.0).round(6).tolist()},
            "XRay3DFrameTypeSequence": {"FrameType": _VOLUME_TYPE, **_KIND},
        }
        for index in range(len(array))
    ]
    write_frames(path, array, exam, attributes, shared, per_frame)


def write_projections(path: PathLike, projections: Projections, exam: Exam) -> None:
    """Write projections as a Breast Projection DICOM file of 16-bit counts.

    The chest wall must be at the left edge for a left breast, and at the right edge for a right one.

    Examples:
        >>> from monai_dbt import io
        >>> scan = io.read_projections("cohort/projections/sim0-00002.dcm")
        >>> io.write_projections("scan.dcm", scan, io.Exam(f"{scan.geometry.chest_wall[0]}cc", {}))
    """
    geometry, left = projections.geometry, exam.view[0] == "l"
    if exam.turned or left != (geometry.chest_wall == "left"):
        raise InputError(f"the chest wall is at the {geometry.chest_wall} edge, which does not fit view {exam.view}")
    if projections.thickness_mm is None:
        raise InputError("DICOM projections must state the breast's thickness; set thickness_mm")
    counts = np.empty(projections.array.shape, np.uint16)
    for stored, view in zip(counts, projections.array, strict=True):
        stored[:] = np.clip(np.rint(_IN_AIR * np.exp(-view)), 1, 2**16 - 1)

    attributes = {
        "SOPClassUID": BreastProjectionXRayImageStorageForProcessing,
        "PresentationIntentType": "FOR PROCESSING",
        "SeriesNumber": 1,
        "ImageType": _PROJECTION_TYPE,
        "BitsStored": 16,
        "BodyPartThickness": projections.thickness_mm,
        "PositionerType": "MAMMOGRAPHIC",
        "PositionerMotion": "ROTATION_STEP",
        "TypeOfDetectorMotion": "STATIONARY",
        "PatientOrientationCodeSequence": {
            "CodeValue": "C86043",
            "CodingSchemeDesignator": "NCIt",
            "CodeMeaning": "erect",
        },
        "PatientOrientation": exam.orientation,
        **_NOMINAL_EXPOSURE,
    }
    # DICOM's angle grows clockwise, towards the patient's left; ours grows with the row.
    sign, tilt = -1 if left else 1, exam.angle_deg
    per_frame = [_frame(geometry, sign * tilt, round(sign * (tilt + angle), 6)) for angle in geometry.angles_deg]
    write_frames(path, counts, exam, attributes, _shared_groups(geometry, exam), per_frame)


def _shared_groups(geometry: Geometry, exam: Exam) -> dict[str, Any]:
    (rows, columns), to_support = geometry.shape, geometry.source_mm - geometry.support_mm
    return {
        "FrameVOILUTSequence": {"WindowCenter": _IN_AIR / 16, "WindowWidth": _IN_AIR / 8},
        "IrradiationEventIdentificationSequence": {"IrradiationEventUID": generate_uid(entropy_srcs=[repr(exam)])},
        "FieldOfViewSequence": {
            "FieldOfViewOrigin": [0, 0],
            "FieldOfViewRotation": "0",
            "FieldOfViewHorizontalFlip": "NO",
        },
        "FramePixelDataPropertiesSequence": {
            "FrameType": _PROJECTION_TYPE,
            "ImagerPixelSpacing": [round(geometry.pitch_mm, 8)] * 2,
            "PixelIntensityRelationship": "LIN",
            "PixelIntensityRelationshipSign": 1,
            "GeometricalProperties": "UNIFORM",
            "ImageProcessingApplied": "NONE",
        },
        "CollimatorShapeSequence": {
            "CollimatorShape": "RECTANGULAR",
            "CollimatorLeftVerticalEdge": 0,
            "CollimatorRightVerticalEdge": columns + 1,
            "CollimatorUpperHorizontalEdge": 0,
            "CollimatorLowerHorizontalEdge": rows + 1,
        },
        "XRayGeometrySequence": {
            "DistanceSourceToDetector": round(geometry.source_mm, 6),
            "DistanceSourceToPatient": round(to_support, 6),
            "DistanceSourceToIsocenter": geometry.source_mm - geometry.pivot_mm,
            "EstimatedRadiographicMagnificationFactor": round(geometry.source_mm / to_support, 6),
        },
        "DerivationImageSequence": [],
        "XRayAcquisitionDoseSequence": _NOMINAL_DOSE,
    }


def _frame(geometry: Geometry, tilt: float, angle: float) -> dict[str, Any]:
    isocentre = {
        "XRaySourceIsocenterPrimaryAngle": angle,
        "XRaySourceIsocenterSecondaryAngle": 0,
        "DetectorActiveAreaTLHCPosition": [geometry.corner[0], geometry.corner[1], 0],
        "DetectorActiveAreaOrientation": [0, 1, 0, 1, 0, 0],
    }
    for part, height in (("BreastSupport", geometry.support_mm), ("Detector", 0)):
        isocentre |= {f"{part}IsocenterPrimaryAngle": tilt, f"{part}IsocenterSecondaryAngle": 0}
        position = zip("XYZ", (0, 0, height - geometry.pivot_mm), strict=True)
        isocentre |= {f"{part}{axis}PositionToIsocenter": mm for axis, mm in position}
    return {
        "FrameContentSequence": {"FrameAcquisitionNumber": 1},
        "PositionerPositionSequence": {"PositionerPrimaryAngle": angle, "PositionerPrimaryAngleDirection": "CW"},
        "IsocenterReferenceSystemSequence": isocentre,
    }
