"""Reads the projections of one scan as line integrals, with their geometry."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monai_dbt.core.errors import InputError, reading
from monai_dbt.core.files import PathLike
from monai_dbt.core.geometry import SYSTEMS, Projections, Side, System, get_system
from monai_dbt.core.parallel import map_in_threads
from monai_dbt.io.dicom.geometry import Frame
from monai_dbt.io.dicom.pixels import decode_frame, require_whole, stored_type
from monai_dbt.io.dicom.projections import (
    PIXEL_GROUP,
    preset_geometry,
    projection_frames,
    read_geometry,
    stated_chest_wall,
)
from monai_dbt.io.source import require_size
from monai_dbt.io.volumes import open_volume

_LINE_INTEGRALS = (1.1, 20.0)  # Where the highest values of a breast's line integrals lie.
_TYPICAL_PER_MM, _TYPICAL_THICKNESS_MM = 0.06, 55.0


def read_projections(
    source: PathLike | np.ndarray,
    system: str | System | None = None,
    pitch_mm: float | None = None,
    thickness_mm: float | None = None,
) -> Projections:
    """Read the projections of one scan as line integrals, together with their geometry.

    Plain images hold detector counts or, if they are floats whose highest values lie between 1.1 and 20, line
    integrals. For DICOM, the other arguments replace what the headers say.

    Args:
        source: a Breast Projection DICOM file, a folder with a DICOM file for each view, or plain images: a (views,
            rows, columns) array, in memory or in any format that ``read_volume`` reads.
        system: ``hologic``, ``siemens``, ``ge`` or your own ``System``. Plain images need one.
        pitch_mm: the size of a pixel at the detector.
        thickness_mm: the thickness of the compressed breast.

    Examples:
        >>> from monai_dbt import io
        >>> len(io.read_projections("cohort/projections/sim0-00002.dcm").geometry.angles_deg)
        15
    """
    preset = None if system is None else get_system(system)
    if thickness_mm is not None and not 1 <= thickness_mm <= 200:
        raise InputError(f"the breast's thickness must lie between 1 and 200 mm, not {thickness_mm}")
    if isinstance(source, np.ndarray):
        return _from_images(source, preset, pitch_mm, thickness_mm)
    path = Path(source)
    try:
        with reading(path):
            if frames := projection_frames(path):
                return _from_dicom(frames, preset, pitch_mm, thickness_mm)
            images = open_volume(open_volume(path).files if path.is_dir() else path)  # as a list: they are no slices
            return _from_images(images.read().array, preset, pitch_mm, thickness_mm)
    except InputError as error:
        raise InputError(str(error) if str(error).startswith(str(path)) else f"{path}: {error}") from error


def _from_images(
    images: np.ndarray, system: System | None, pitch_mm: float | None, thickness: float | None
) -> Projections:
    if images.ndim != 3 or not images.size or images.dtype.kind not in "iuf":
        raise InputError(f"projections are (views, rows, columns) numbers, not {images.shape} {images.dtype}")
    if system is None:
        raise InputError(f"plain images carry no geometry; name the system ({', '.join(SYSTEMS)})")
    views = images.astype(np.float32)
    if not all(np.isfinite(view).all() for view in views):
        raise InputError("the projections hold values that are not finite")
    low, high = _LINE_INTEGRALS
    if images.dtype.kind != "f" or not low < np.quantile(_sample(views), 0.99) < high:
        map_in_threads(_take_logarithm, list(views))
    _require_breast(views)
    return Projections(views, preset_geometry(system, views.shape, pitch_mm, _chest_wall(views)), thickness)


def _from_dicom(
    frames: Sequence[Frame], system: System | None, pitch_mm: float | None, thickness: float | None
) -> Projections:
    header = frames[0][0]
    types = {each: stored_type(each) for each in {each for each, _ in frames}}
    for each in types:
        require_whole(each)
    sizes = {(int(each.dataset.Rows), int(each.dataset.Columns)) for each in types}
    if len(sizes) > 1:
        raise InputError(f"the views differ in size: {sorted(sizes)}")
    shape, side = (len(frames), *sizes.pop()), stated_chest_wall(header)
    require_size(header.path, shape, np.dtype(np.float32))
    thickness = thickness or next((mm for mm in header.numbers("", "BodyPartThickness") if 1 <= mm <= 200), None)
    relationship = header.holder(PIXEL_GROUP, "PixelIntensityRelationship")
    linear = relationship.get("PixelIntensityRelationship", "LIN") == "LIN"
    if (sign := relationship.get("PixelIntensityRelationshipSign")) is None:
        sign = 1 if linear or header.text("PhotometricInterpretation") == "MONOCHROME1" else -1
    views = np.empty(shape, np.float32)

    def decode(position: int) -> None:
        each, index = frames[position]
        stored = np.empty(shape[1:], types[each])
        decode_frame(each, index, stored)
        views[position] = stored if sign > 0 else 2 ** int(each.dataset.BitsStored) - 1.0 - stored
        if linear:
            _take_logarithm(views[position])

    map_in_threads(decode, range(len(frames)))
    if not linear:
        _scale_like_a_breast(views, thickness or _TYPICAL_THICKNESS_MM)
    _require_breast(views)
    return Projections(views, read_geometry(frames, system, pitch_mm, side or _chest_wall(views)), thickness)


def _take_logarithm(counts: np.ndarray) -> None:
    """Turn a view's counts into line integrals in place, against its own open beam. Unexposed pixels become air."""
    sample = _sample(counts)
    brightest = np.quantile(sample, 0.99)
    if not brightest > 0:
        raise InputError("a view is blank")
    in_air = np.median(sample[sample >= 0.9 * brightest])
    counts[counts <= 0] = in_air
    np.log(np.divide(in_air, counts, out=counts), out=counts)


def _scale_like_a_breast(views: np.ndarray, thickness_mm: float) -> None:
    """Logarithmic values have no unit, so give air 0, and the thickest tissue its usual attenuation."""
    thickest, air = np.quantile(_sample(views), (0.05, 0.99))
    views -= air
    views *= -_TYPICAL_PER_MM * thickness_mm / (air - thickest or math.inf)


def _require_breast(views: np.ndarray) -> None:
    for number, view in enumerate(views, 1):
        if np.ptp(_sample(view)) < 0.2:
            raise InputError(f"view {number} is blank: it shows no breast against air")


def _chest_wall(views: np.ndarray) -> Side:
    left, right = np.array_split(_sample(views).mean(axis=(0, 1)), 2)
    return "left" if left.mean() >= right.mean() else "right"


def _sample(images: np.ndarray) -> np.ndarray:
    """About 200 rows of each image, and columns as far apart."""
    step = max(images.shape[-2] // 200, 1)
    return images[..., ::step, ::step]
