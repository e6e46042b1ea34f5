"""Writes projections, with their geometry, as a Breast Projection X-Ray DICOM image for processing."""

from typing import Any

import numpy as np
from pydicom.uid import BreastProjectionXRayImageStorageForProcessing, generate_uid

from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike
from monai_dbt.core.geometry import Geometry, Projections
from monai_dbt.io.exam import NO_DATE, NO_TIME, ORIENTATIONS, Exam, write_frames

_IN_AIR = 58_000  # The stored value of the open beam, which leaves room for its noise.
_IMAGE_TYPE = ["DERIVED", "PRIMARY", "TOMO_PROJ", "NONE"]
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


def write_projections(path: PathLike, projections: Projections, exam: Exam) -> None:
    """Write the views as 16-bit counts. The chest wall must be left in a left view, and right in a right view."""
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
        "ImageType": _IMAGE_TYPE,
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
        "PatientOrientation": ORIENTATIONS[exam.view][0],
        **_NOMINAL_EXPOSURE,
    }
    # DICOM's angle grows clockwise, towards the patient's left; ours grows with the row.
    sign, tilt = -1 if left else 1, 45 * exam.view.endswith("mlo")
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
            "FrameType": _IMAGE_TYPE,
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
