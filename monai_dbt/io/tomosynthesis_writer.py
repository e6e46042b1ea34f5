"""Writes a volume as a Breast Tomosynthesis DICOM image."""

import numpy as np
from pydicom.uid import BreastTomosynthesisImageStorage

from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike
from monai_dbt.io.exam import Exam, write_frames

_IMAGE_TYPE = ["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "NONE"]
_KIND = {
    "PixelPresentation": "MONOCHROME",
    "VolumetricProperties": "VOLUME",
    "VolumeBasedCalculationTechnique": "TOMOSYNTHESIS",
}


def write_tomosynthesis(
    path: PathLike, array: np.ndarray, spacing: tuple[float, float, float], window: tuple[int, int], exam: Exam
) -> None:
    """Write (Z, Y, X) uint16 with air at 0, from the support upwards. ``window`` is the values of black and white."""
    if array.ndim != 3 or array.dtype != np.uint16 or not array.size:
        raise InputError(f"a tomosynthesis image is (Z, Y, X) uint16, not {array.shape} {array.dtype}")
    dz, dy, dx = (round(float(mm), 8) for mm in spacing)
    along_row, along_column = exam.axes
    upwards = np.cross(along_column, along_row)  # The image is seen from the source.
    attributes = {
        "SOPClassUID": BreastTomosynthesisImageStorage,
        "SeriesNumber": 2,
        "ImageType": _IMAGE_TYPE,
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
            "PlanePositionSequence": {"ImagePositionPatient": (upwards * index * dz + 0.0).round(6).tolist()},
            "XRay3DFrameTypeSequence": {"FrameType": _IMAGE_TYPE, **_KIND},
        }
        for index in range(len(array))
    ]
    write_frames(path, array, exam, attributes, shared, per_frame)
