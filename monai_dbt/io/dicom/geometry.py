"""The positions and spacing of DICOM frames."""

from collections.abc import Sequence

import numpy as np

from monai_dbt.io.dicom.header import Header

Frame = tuple[Header, int]

_SAME_PLACE_MM = 1e-3


def depths(frames: Sequence[Frame]) -> np.ndarray | None:
    """Each frame's position along the slice normal in mm; None where positions are absent or all coincide."""
    positions = [header.numbers("PlanePositionSequence", "ImagePositionPatient", frame) for header, frame in frames]
    if len(frames) < 2 or any(len(position) != 3 for position in positions):
        return None
    header, frame = frames[0]
    cosines = header.numbers("PlaneOrientationSequence", "ImageOrientationPatient", frame)
    normal = np.cross(cosines[:3], cosines[3:]) if len(cosines) == 6 else np.array([0.0, 0.0, 1.0])
    along = np.array(positions) @ normal
    return along if np.ptp(along) > _SAME_PLACE_MM else None


def steps_between(along: np.ndarray) -> np.ndarray:
    """The distances between neighbouring positions, with 0 for those that coincide."""
    steps = np.diff(np.sort(along))
    return np.where(steps > _SAME_PLACE_MM, steps, 0.0)


def slice_steps(frame: Frame, along: np.ndarray | None) -> list[float]:
    """What the header offers as the step between slices, most trusted first."""
    header, index = frame
    measured = [] if along is None else [round(float(np.median(steps_between(along))), 6)]
    stated = [
        header.numbers("PixelMeasuresSequence", name, index) for name in ("SpacingBetweenSlices", "SliceThickness")
    ]
    return measured + [abs(values[0]) for values in stated if values]


def pixel_steps(frame: Frame) -> list[tuple[float, float]]:
    """What the header offers as (row, column) spacing in the breast, most trusted first.

    Spacing at the detector is divided by the magnification. A PixelSpacing that only repeats it is not yet corrected.
    """
    header, index = frame
    patient = header.numbers("PixelMeasuresSequence", "PixelSpacing", index)
    detector = header.numbers("FramePixelDataPropertiesSequence", "ImagerPixelSpacing", index)
    factor = max([1.0, *header.numbers("XRayGeometrySequence", "EstimatedRadiographicMagnificationFactor", index)])
    offered = [[] if patient == detector else patient, [step / factor for step in detector]]
    return [(steps[0], steps[-1]) for steps in offered if steps]
