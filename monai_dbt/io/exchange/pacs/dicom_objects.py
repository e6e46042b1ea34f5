"""Lesions from DICOM segmentations (SEG) and measurement reports (SR), which name the images that they belong to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom

from monai_dbt.core.errors import InputError
from monai_dbt.io.dicom.header import Header, numbers_of, read_header, values_of
from monai_dbt.io.dicom.source import DicomSource
from monai_dbt.io.exchange.pacs import regions
from monai_dbt.io.exchange.pacs.regions import Lesion
from monai_dbt.io.source import require_size

_MEASUREMENT_GROUP, _FINDING, _TRACKING_UID = "125007", "121071", "112040"
_AT_THE_SAME_ANGLE = 1e-3


@dataclass(frozen=True)
class Outline:
    """A shape in a report. ``points`` are (column, row) on the ``image``, or places in the patient ``space``."""

    shape: str
    points: np.ndarray
    image: pydicom.Dataset | None
    space: str


@dataclass(frozen=True)
class Finding:
    """The outlines of one lesion in a report, and what it is called there."""

    name: str
    outlines: list[Outline]


def referenced_uids(dataset: pydicom.Dataset) -> tuple[set[str], set[str]]:
    """The UIDs of all the images, and of all the series, that an object refers to."""
    found: dict[str, set[str]] = {"ReferencedSOPInstanceUID": set(), "SeriesInstanceUID": set()}
    for element in dataset.iterall():
        if element.keyword in found:
            found[element.keyword].add(str(element.value))
    return found["ReferencedSOPInstanceUID"], found["SeriesInstanceUID"]


def has_drawings(state: pydicom.Dataset) -> bool:
    """Whether a presentation state holds shapes, and not only a window or text."""
    return any(item.get("GraphicObjectSequence") for item in state.get("GraphicAnnotationSequence", ()))


def read_segmentation(path: Path, source: DicomSource) -> list[Lesion]:
    """A lesion for each separate piece of each segment. A fractional segment counts from one half."""
    import highdicom

    header = read_header(path)
    dataset, size = header.dataset, (int(header.dataset.Rows), int(header.dataset.Columns))
    require_size(path, (1, *size), np.dtype(np.uint16))
    frames, slices = highdicom.imread(path, lazy_frame_retrieval=True), _slice_numbers(source)
    pieces: dict[int, list[np.ndarray]] = {int(segment.SegmentNumber): [] for segment in dataset.SegmentSequence}
    for frame in range(header.frames):
        if not (plane := frames.get_stored_frame(frame + 1)).any():
            continue
        to_volume = _frame_map(header, frame, source, slices)
        if dataset.SegmentationType == "LABELMAP":
            inside = {int(label): plane == label for label in np.unique(plane) if label}
        else:
            (number,) = header.numbers("SegmentIdentificationSequence", "ReferencedSegmentNumber", frame)
            inside = {int(number): plane >= (dataset.get("MaximumFractionalValue") or 1) / 2}
        for number, flags in inside.items():
            pieces[number] += [regions.mapped(piece, to_volume) for piece in regions.pieces_of(flags[None])]
    lesions = []
    for segment in dataset.SegmentSequence:
        names = [str(segment.get("SegmentLabel", "")), _meaning(segment, "SegmentedPropertyTypeCodeSequence")]
        if not regions.is_anatomy(names[0]):
            found = regions.joined(pieces[segment.SegmentNumber])
            lesions += [regions.as_lesion(region, source, " ".join(names)) for region in found]
    return lesions


def read_findings(report: pydicom.Dataset) -> list[Finding]:
    """The measurement groups that have outlines. Groups with one tracking UID are one lesion."""
    findings: dict[object, Finding] = {}
    groups = [item for item in _below(report) if _concept(item) == _MEASUREMENT_GROUP]
    for number, group in enumerate(groups):
        items = {_concept(item): item for item in group.get("ContentSequence", ())}
        tracked = items[_TRACKING_UID].get("UID") if _TRACKING_UID in items else number
        name = _meaning(items[_FINDING], "ConceptCodeSequence") if _FINDING in items else ""
        findings.setdefault(tracked, Finding(name, [])).outlines.extend(_outlines(group))
    if not groups and any(_outlines(report)):
        raise InputError("it is a report without measurement groups (TID 1500), such as a CAD report.")
    return [finding for finding in findings.values() if finding.outlines]


def finding_lesion(finding: Finding, source: DicomSource) -> Lesion:
    """The box around all of a finding's outlines. A single line is taken as the lesion's diameter."""
    slices = _slice_numbers(source)
    drawn = [_points(outline, source, slices) for outline in finding.outlines if "POINT" not in outline.shape]
    if not drawn:
        raise InputError("a point gives no size. Draw an outline or a line.")
    points = np.unique(np.concatenate(drawn), axis=0)
    region = regions.across(points, source) if len(points) == 2 else regions.around(points)
    has_depth = np.ptp(points[:, 0]) >= 0.5
    if has_depth and all(outline.shape != "ELLIPSOID" for outline in finding.outlines):
        region[:, 0] = np.floor(region[:, 0]) + np.array([0, 1])  # each outline stands for its whole slice
    return regions.as_lesion(region, source, finding.name, has_depth)


def _slice_numbers(source: DicomSource) -> dict[tuple[str, int], int]:
    """The slice of each image's UID and frame number."""
    return {(header.text("SOPInstanceUID"), frame + 1): index for index, (header, frame) in enumerate(source.frames)}


def _referenced_slice(image: pydicom.Dataset, slices: dict[tuple[str, int], int]) -> int | None:
    uid, frames = str(image.get("ReferencedSOPInstanceUID")), values_of(image, "ReferencedFrameNumber")
    if len(frames) > 1 or (not frames and (uid, 2) in slices):
        return None
    return slices.get((uid, int(frames[0]) if frames else 1))


def _frame_map(header: Header, frame: int, source: DicomSource, slices: dict[tuple[str, int], int]) -> np.ndarray:
    """Where a frame lies: on the slice that it names if it has that slice's pixels, else at its position."""
    size: tuple[int, ...] = (header.dataset.Rows, header.dataset.Columns)
    cosines = np.array(header.numbers("PlaneOrientationSequence", "ImageOrientationPatient", frame))
    images = header.holder("DerivationImageSequence", "SourceImageSequence", frame).get("SourceImageSequence") or []
    if len(images) == 1 and size == source.shape[1:] and (index := _referenced_slice(images[0], slices)) is not None:
        image, number = source.frames[index]
        own = image.numbers("PlaneOrientationSequence", "ImageOrientationPatient", number)
        parallel = len(own) != len(cosines) or np.allclose(own, cosines, atol=_AT_THE_SAME_ANGLE)
        if parallel and images[0].get("SpatialLocationsPreserved", "YES") == "YES":
            return np.eye(4) + index * np.eye(4, k=3)
    position = header.numbers("PlanePositionSequence", "ImagePositionPatient", frame)
    spacing = header.numbers("PixelMeasuresSequence", "PixelSpacing", frame)
    if source.affine is not None and (len(cosines), len(position), len(spacing)) == (6, 3, 2):
        affine = np.eye(4)
        affine[:3, 1:] = np.column_stack([cosines[3:] * spacing[0], cosines[:3] * spacing[1], position])
        for target in regions.placements(source):
            if (to_volume := regions.same_grid(affine, (1, *size), target)) is not None:
                return to_volume
    raise regions.other_grid((header.frames, *size), source)


def _below(item: pydicom.Dataset) -> Iterator[pydicom.Dataset]:
    for child in item.get("ContentSequence", ()):
        yield child
        yield from _below(child)


def _concept(item: pydicom.Dataset) -> str:
    return next((str(code.get("CodeValue")) for code in item.get("ConceptNameCodeSequence", ())), "")


def _meaning(item: pydicom.Dataset, keyword: str) -> str:
    return next((str(code.get("CodeMeaning", "")) for code in item.get(keyword, ())), "")


def _outlines(group: pydicom.Dataset) -> Iterator[Outline]:
    for item in _below(group):
        if item.get("ValueType") in ("SCOORD", "SCOORD3D"):
            images: Sequence = [each for child in _below(item) for each in child.get("ReferencedSOPSequence", ())]
            if (flat := item.ValueType == "SCOORD") and not images:
                raise InputError("an outline does not name the image that it was drawn on.")
            points = np.reshape(numbers_of(item, "GraphicData"), (-1, 2 if flat else 3))
            space = str(item.get("ReferencedFrameOfReferenceUID", ""))
            yield Outline(item.GraphicType, points, images[0] if flat else None, space)


def _points(outline: Outline, source: DicomSource, slices: dict[tuple[str, int], int]) -> np.ndarray:
    """Points, in the coordinates of regions, that reach as far as the outline does."""
    if outline.image is None:
        if source.affine is None:
            raise InputError("it gives places in the patient, but the volume's header does not say where it lies.")
        points = regions.to_voxels(outline.points, source.affine)
    elif (index := _referenced_slice(outline.image, slices)) is None:
        raise InputError(f"an outline does not name one of the volume's {source.shape[0]} frames.")
    else:
        points = np.column_stack([np.full(len(outline.points), index + 0.5), outline.points[:, ::-1]])
    if outline.shape == "CIRCLE":  # its centre, and a point on it
        centre, half = points[0], np.linalg.norm(points[1] - points[0]) * np.array([0, 1, 1])
    elif outline.shape in ("ELLIPSE", "ELLIPSOID"):  # the two ends of each axis
        centre, half = points.mean(axis=0), np.linalg.norm(points[::2] - points[1::2], axis=0) / 2
    else:
        return points
    return np.array([centre - half, centre, centre + half])
