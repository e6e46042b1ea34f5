"""The positions and spacing of DICOM frames."""

from collections.abc import Sequence

import numpy as np

from monai_dbt.io.dicom.header import Header

Frame = tuple[Header, int]

_SAME_PLACE_MM = 1e-3


def depths(frames: Sequence[Frame]) -> np.ndarray | None:
    """Each frame's position along the slice normal in mm; None where positions are absent or all coincide."""
    positions = _positions(frames)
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


def has_gap(steps: np.ndarray) -> bool:
    """Whether one step between neighbours is far longer than the usual one."""
    return bool(steps.max() > 1.5 * np.median(steps) > 0)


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


def patient_affine(frames: Sequence[Frame]) -> np.ndarray | None:
    """The map from (slice, row, column, 1) to patient coordinates; None unless the frames form an even grid."""
    header, frame = frames[len(frames) // 2]
    cosines = np.array(header.numbers("PlaneOrientationSequence", "ImageOrientationPatient", frame))
    spacing = header.numbers("PixelMeasuresSequence", "PixelSpacing", frame)
    if len(cosines) != 6 or len(spacing) != 2 or depths(frames) is None:
        return None
    positions = np.array(_positions(frames))
    step = (positions[-1] - positions[0]) / (len(frames) - 1)
    if not np.allclose(np.diff(positions, axis=0), step, atol=0.05):
        return None
    affine = np.eye(4)
    affine[:3] = np.column_stack([step, cosines[3:] * spacing[0], cosines[:3] * spacing[1], positions[0]])
    return affine if abs(np.linalg.det(affine)) > 1e-9 else None


def _positions(frames: Sequence[Frame]) -> list[list[float]]:
    return [header.numbers("PlanePositionSequence", "ImagePositionPatient", frame) for header, frame in frames]
