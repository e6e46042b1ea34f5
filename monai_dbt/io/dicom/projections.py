"""The geometry and the view of a scan, from the headers of its DICOM projections."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from monai_dbt.core.dataset import side_and_view
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike
from monai_dbt.core.geometry import SYSTEMS, Geometry, Side, System
from monai_dbt.io.dicom.geometry import Frame
from monai_dbt.io.dicom.header import VIEWS, Header, is_dicom, laterality_of, read_header, values_of, view_of
from monai_dbt.io.dicom.kinds import Kind, classify, explain
from monai_dbt.io.dicom.write_images import IDENTITY, Exam
from monai_dbt.io.pictures import natural_order

PIXEL_GROUP, _POSITIONER = "FramePixelDataPropertiesSequence", "PositionerPositionSequence"
_INHERITED = (
    *("ViewCodeSequence", "ViewPosition", "PatientOrientation", "PartialView", "PartialViewCodeSequence"),
    *("BreastImplantPresent", "LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod"),
    *("QualityControlImage", "PatientIdentityRemoved", "DeidentificationMethod", "IssuerOfPatientID"),
)
_NAME_A_SYSTEM = f"name the system ({', '.join(SYSTEMS)}) to use its own"


def projection_frames(path: Path) -> list[Frame]:
    """The views of one scan in a file or folder, in the order taken; none if it holds no DICOM.

    Volumes, reports and mammograms beside marked projections are passed over.
    """
    files = sorted(path.iterdir(), key=natural_order) if path.is_dir() else [path]
    found = [read_header(file) for file in files if not file.name.startswith(".") and is_dicom(file)]
    if not found:
        return []
    headers = [header for header in found if classify(header) == Kind.PROJECTIONS]
    headers = headers or [header for header in found if classify(header) == Kind.RAW_MAMMOGRAM and len(found) > 1]
    if not headers:
        raise InputError(
            f"{path} holds no projections: {found[0].path.name} is {explain(found[0], classify(found[0]))}"
        )
    headers = list({header.text("SOPInstanceUID") or header.path: header for header in headers}.values())
    scans = {header.path if header.frames > 1 else header.text("SeriesInstanceUID") for header in headers}
    if len(scans) > 1:
        raise InputError(f"{path} holds the projections of {len(scans)} scans; name one file, or a folder of one scan")
    headers.sort(key=lambda header: header.numbers("", "InstanceNumber"))
    return [(header, index) for header in headers for index in range(header.frames)]


def stated_chest_wall(header: Header) -> Side | None:
    """The edge at which PatientOrientation puts the chest wall, if it is given."""
    along_row = "".join(values_of(header.dataset, "PatientOrientation")[:1])[:1]
    if along_row and along_row not in "AP":
        raise InputError("the chest wall is at the top or bottom of the views; turn them, and give them as an array")
    return None if not along_row else "left" if along_row == "A" else "right"


def read_geometry(frames: Sequence[Frame], system: System | None, pitch_mm: float | None, side: Side) -> Geometry:
    """The headers' geometry. ``system`` replaces their distances, and supplies what else they lack."""
    header = frames[0][0]
    shape = (int(header.dataset.Rows), int(header.dataset.Columns))
    angles = _angles(frames, side)
    if angles is None and system is None:
        raise InputError(f"the views have no angles, or all the same (PositionerPrimaryAngle); {_NAME_A_SYSTEM}")
    pitches = {tuple(each.numbers(PIXEL_GROUP, "ImagerPixelSpacing", index)) for each, index in frames}
    if pitch_mm is None and (stated := [mm for pitch in pitches for mm in pitch]):
        if not math.isclose(min(stated), max(stated), rel_tol=1e-3):
            raise InputError(f"the pixels are not square or not of one size: ImagerPixelSpacing is {sorted(pitches)}")
        pitch_mm = stated[0]
    system = system or _system(*frames[len(frames) // 2])
    if angles is None:
        return preset_geometry(system, (len(frames), *shape), pitch_mm, side)
    return replace(system.geometry(shape, pitch_mm or _binned_pitch(system, shape), side), angles_deg=angles)


def preset_geometry(system: System, shape: Sequence[int], pitch_mm: float | None, side: Side) -> Geometry:
    """The geometry of (views, rows, columns) images that carry none, with the first view towards row 0."""
    views, rows, columns = shape
    if views != system.views:
        raise InputError(f"a {system.name} scan has {system.views} views, but there are {views}; check the system")
    return system.geometry(
        (rows, columns), _binned_pitch(system, (rows, columns)) if pitch_mm is None else pitch_mm, side
    )


def read_exam(path: PathLike, chest_wall: Side) -> Exam:
    """Read whose projections these are and how they were taken, for the volume that is made from them.

    What the projections do not state, such as the view of plain arrays or an implant, is left unknown.

    Args:
        path: the file or folder of one scan.
        chest_wall: the edge of the projections, ``left`` or ``right``, at which the chest wall lies.

    Examples:
        >>> from monai_dbt import io
        >>> io.read_exam("cohort/projections/sim0-00002.dcm", "left").identity["PatientID"]
        'sim0-00002'
    """
    unknown = {"BreastImplantPresent": ""}
    if not (frames := projection_frames(Path(path))):
        return Exam(chest_wall[0], {}, "Reconstructed; side assumed, view unknown", inherited=unknown)
    header = frames[0][0]
    stated = side_and_view(view_of(header), laterality_of(header))
    side, view = (stated["side"] or chest_wall)[0], stated["view"] if stated["view"] in VIEWS else ""
    identity = {keyword: header.text(keyword) for keyword in IDENTITY}
    inherited = unknown | {keyword: value for keyword in _INHERITED if (value := header.dataset.get(keyword))}
    description = "Reconstructed" if stated["side"] else "Reconstructed; side assumed"
    return Exam(side + view, identity, description, side != chest_wall[0], inherited)


def _angles(frames: Sequence[Frame], side: Side) -> tuple[float, ...] | None:
    """From the middle of the sweep, which removes the gantry's tilt, and positive towards higher rows."""
    stated = [header.numbers(_POSITIONER, "PositionerPrimaryAngle", index)[:1] for header, index in frames]
    if all(angle == stated[0] for angle in stated):
        return None
    if not all(stated):
        raise InputError(
            f"view {stated.index([]) + 1} has no PositionerPrimaryAngle, though others have; export it again"
        )
    header = frames[0][0]
    direction = header.holder(_POSITIONER, "PositionerPrimaryAngleDirection").get("PositionerPrimaryAngleDirection")
    angles = np.unwrap(np.ravel(stated), period=360) * (-1 if direction == "CC" else 1)
    tilt = (angles.min() + angles.max()) / 2
    cos, sin = math.cos(math.radians(tilt)), math.sin(math.radians(tilt))
    clockwise = {"L": cos, "R": -cos, "F": sin, "H": -sin}  # How far the source moves each way as the angle grows.
    along_column = "".join(values_of(header.dataset, "PatientOrientation")[1:2])
    towards_rows = sum(clockwise.get(letter, 0) for letter in along_column) or (-1 if side == "left" else 1)
    return tuple((np.sign(towards_rows) * (angles - tilt)).round(6).tolist())


def _system(header: Header, index: int) -> System:
    """The header's three distances or, where it lacks one, its maker's preset."""
    source, support, pivot = (
        header.numbers("XRayGeometrySequence", f"DistanceSourceTo{end}", index)
        for end in ("Detector", "Patient", "Isocenter")
    )
    maker = header.text("Manufacturer").lower().replace(",", " ").partition(" ")[0]
    preset = SYSTEMS.get(maker)
    if source and support and pivot:
        distances = {"source_mm": source[0], "pivot_mm": source[0] - pivot[0], "support_mm": source[0] - support[0]}
        return System("DICOM", views=2, arc_deg=1, pitch_mm=0, detector=(0, 0), **distances)
    if preset is None:
        raise InputError(
            f"the distances from the source to detector, support and pivot are not all given; {_NAME_A_SYSTEM}"
        )
    return replace(preset, source_mm=source[0]) if source else preset


def _binned_pitch(system: System, shape: tuple[int, int]) -> float:
    """The pitch of views that show the whole detector, binned or not."""
    factor = round(system.detector[0] / shape[0])
    if not factor or shape != (system.detector[0] // factor, system.detector[1] // factor):
        raise InputError(f"the size of a pixel in views of {shape[0]} x {shape[1]} is unknown; give the pitch in mm")
    return round(system.pitch_mm * factor, 6)
