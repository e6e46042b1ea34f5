"""Lesions from masks, 3D Slicer segmentations and 3D Slicer markups.

A region is ``(2, 3)``: its low and high corner as (slice, row, column), half-open, so that voxel ``i`` spans ``i`` to
``i + 1``. An affine takes a voxel's index, which is its centre, to the patient's left, back and head.
"""

import itertools
import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage
from scipy.sparse.csgraph import connected_components

from monai_dbt.core.errors import InputError
from monai_dbt.io.exchange.slicer import viewer_affine
from monai_dbt.io.folders.validation import box_fault
from monai_dbt.io.source import VolumeSource, require_size

Lesion = dict[str, Any]

MASK_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd")
OWN_MARK = re.compile(r"Mark [0-9]+")  #: how the markups that we write for Slicer are labelled

_MOST_LABELS, _MOST_PIECES = 50, 2_000
_SKIPPED_SLICES = 2  # Annotators often outline a lesion on every second or third slice only.
_OFF_GRID_VOXELS = 0.25
_ANATOMY = re.compile(r"(left|right|whole| |_)*(breast|nipple|skin|pectoral\w*|muscle|implant|background)[ _a-z]*")
_KINDS = {"distortion": "distortion", "calcif": "calcification", "mass": "mass"}
_LESION_WORDS = re.compile("|".join([*_KINDS, "lesion|tumou?r|cancer|carcinoma|cyst|finding|nodule"]))


class _Mask(NamedTuple):
    """``layers`` are arrays on one grid. ``names`` has each (layer, label) of a Slicer segmentation; else None."""

    layers: Sequence[np.ndarray]
    affine: np.ndarray
    names: dict[tuple[int, int], str] | None = None


def read_mask(path: Path, source: VolumeSource) -> list[Lesion]:
    """A lesion for each separate piece of each label of a NIfTI, NRRD or MetaImage file."""
    mask = _load_nifti(path) if ".nii" in path.name.lower()[-7:] else _load_with_itk(path)
    if mask.names is not None and mask.layers[0].size == 1:  # so Slicer saves a segmentation that is empty
        return []
    to_volume, lesions = _grid_map(mask, source), []
    for number, layer in enumerate(mask.layers):
        for label, pieces in _labelled_pieces(layer):
            if not is_anatomy(name := (mask.names or {}).get((number, label), "")):
                regions = joined([mapped(piece, to_volume).round() for piece in pieces])
                lesions += [as_lesion(region, source, name) for region in regions]
    return lesions


def read_markups(path: Path) -> list[dict[str, Any]]:
    """The markups of a 3D Slicer file, each with a ``name``."""
    markups = json.loads(path.read_bytes())["markups"]
    labels = ([point.get("label") for point in markup.get("controlPoints", [])] for markup in markups)
    return [
        markup | {"name": " ".join(filter(None, [markup.get("name") or path.name, *own[:1]]))}
        for markup, own in zip(markups, labels, strict=True)
    ]


def markup_lesions(markups: Sequence[dict[str, Any]], source: VolumeSource, on_our_copy: bool) -> list[Lesion]:
    """A lesion for each box, curve or line.

    A volume whose header does not say where it lies was shown where ITK guesses, unless the markups were drawn
    ``on_our_copy``, which the viewer files include for such a volume.
    """
    affine = viewer_affine(source) if on_our_copy or source.affine is not None else _itk_affine(source)
    lesions = []
    for markup in markups:
        points = _markup_points(markup) * {"mm": 1.0, "um": 0.001}[markup.get("coordinateUnits", "mm")]
        points *= [-1, -1, 1] if markup.get("coordinateSystem") == "RAS" else 1
        if not len(points):
            continue
        points = to_voxels(points, affine)
        region = across(points, source) if markup["type"] == "Line" else around(points)
        has_depth = markup["type"] == "ROI" or np.ptp(points[:, 0]) >= 1
        lesions.append(as_lesion(region, source, markup["name"], has_depth))
    return lesions


def as_lesion(region: np.ndarray, source: VolumeSource, name: str = "", has_depth: bool = True) -> Lesion:
    """A region's row in ``lesions.csv``. Its slices are those whose centres it holds; ``name`` may give its kind."""
    count, rows, columns = source.shape
    (start, end), middle = np.ceil(region[:, 0] - 0.5), math.floor(region[:, 0].mean())
    if has_depth and (depth := int(min(end, count) - max(start, 0))) > 0:
        middle = int(max(start, 0)) + depth // 2
    else:
        depth = 1
    low, high = region[:, 1:].round(3)
    if fault := box_fault(_box(low, high, middle), source.shape):
        raise InputError(fault)
    box = _box(low.clip(0), np.minimum(high, (rows, columns)), middle)
    kind = next((kind for word, kind in _KINDS.items() if word in name.lower()), None)
    return box | {"depth": depth if has_depth else None, "kind": kind}


def is_anatomy(name: str) -> bool:
    """Whether a segment's name says that it outlines the breast or a part of it, and no lesion."""
    return bool(_ANATOMY.fullmatch(name.lower())) and not _LESION_WORDS.search(name.lower())


def pieces_of(inside: np.ndarray) -> list[np.ndarray]:
    """The region of each connected piece of a (Z, Y, X) array of flags."""
    if not (found := ndimage.find_objects(inside.view(np.uint8))):
        return []
    numbered, count = ndimage.label(inside[found[0]], np.ones((3, 3, 3)))
    if count > _MOST_PIECES:
        raise InputError(f"it has {count:,} separate pieces, so it is no mask of lesions.")
    return [_region(piece) + _region(found[0])[0] for piece in ndimage.find_objects(numbered)]


def joined(pieces: Sequence[np.ndarray]) -> list[np.ndarray]:
    """One region for the pieces that lie over one another, on the same or nearly adjacent slices."""
    if len(pieces) > _MOST_PIECES:
        raise InputError(f"it has {len(pieces):,} separate pieces, so it is no mask of lesions.")
    low, high = np.reshape(pieces, (-1, 2, 3)).swapaxes(0, 1)
    reaches = (low[:, None] < high + np.array([_SKIPPED_SLICES + 1, 0, 0])).all(axis=2)
    count, group = connected_components(reaches & reaches.T)
    return [np.array([low[group == each].min(axis=0), high[group == each].max(axis=0)]) for each in range(count)]


def around(points: np.ndarray) -> np.ndarray:
    """The region that holds (N, 3) points."""
    return np.array([points.min(axis=0), points.max(axis=0)])


def across(ends: np.ndarray, source: VolumeSource) -> np.ndarray:
    """The region of a round lesion whose diameter runs between two points."""
    radius_mm = np.linalg.norm((ends[1] - ends[0])[1:] * source.spacing[1:]) / 2
    half = np.array([abs(ends[1, 0] - ends[0, 0]) / 2, *(radius_mm / np.array(source.spacing[1:]))])
    return ends.mean(axis=0) + np.array([-half, half])


def to_voxels(points: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """(N, 3) places in the patient, in the coordinates of regions."""
    return np.linalg.solve(affine[:3, :3], (points - affine[:3, 3]).T).T + 0.5


def mapped(region: np.ndarray, to_volume: np.ndarray) -> np.ndarray:
    """A region after a map between indices that only shifts, flips and exchanges axes."""
    return around((region - 0.5) @ to_volume[:3, :3].T + to_volume[:3, 3] + 0.5)


def same_grid(affine: np.ndarray, shape: Sequence[int], target: np.ndarray) -> np.ndarray | None:
    """The map from an array's indices to those of ``target``; None unless every voxel lies on one of the target's."""
    exact = np.linalg.solve(target, affine)
    spans = np.array(shape) > 1  # the step along an axis of one voxel says nothing
    whole = exact.round()
    whole[:3, :3] *= spans
    drift = np.abs(exact - whole)[:3] @ [*(np.array(shape) - 1), 1]
    steps = np.abs(whole[:3, :3])
    if drift.max() > _OFF_GRID_VOXELS or (steps.sum(axis=0) != spans).any() or (steps.sum(axis=1) > 1).any():
        return None
    whole[np.flatnonzero(steps.sum(axis=1) == 0), np.flatnonzero(~spans)] = 1
    return whole


def placements(source: VolumeSource) -> Iterator[np.ndarray]:
    """The affines that programs give to a volume, cheapest first."""
    yield viewer_affine(source)
    if source.affine is not None:
        yield source.affine
    with suppress(InputError):
        yield _itk_affine(source)


def other_grid(shape: Sequence[int], source: VolumeSource) -> InputError:
    """The error for an annotation whose voxels are not those of its volume."""
    own, volume = (" x ".join(map(str, each)) for each in (shape, source.shape))
    differs = "their spacing, origin or directions differ" if own == volume else "it is not resized"
    return InputError(
        f"it is on another grid: it has {own} voxels (slices x rows x columns) and the volume {volume}, and {differs}. "
        "Save it on the grid of the volume that it was drawn on."
    )


def _box(low: np.ndarray, high: np.ndarray, middle: int) -> Lesion:
    (y, x), (height, width) = low.tolist(), (high - low).round(3).tolist()
    return {"x": x + 0.0, "y": y + 0.0, "width": width, "height": height, "slice": middle}


def _region(slices: Sequence[slice]) -> np.ndarray:
    return np.array([[axis.start for axis in slices], [axis.stop for axis in slices]], float)


def _labelled_pieces(layer: np.ndarray) -> Iterator[tuple[int, list[np.ndarray]]]:
    for bounds in ndimage.find_objects((layer != 0).view(np.uint8)):
        part = layer[bounds]
        labels = np.unique(np.concatenate([np.unique(plane) for plane in part]))
        if len(labels) > _MOST_LABELS or (labels % 1 != 0).any() or labels[0] < 0:
            raise InputError(f"it holds grey levels or probabilities, not up to {_MOST_LABELS} whole labels from 1.")
        for label in labels[labels > 0]:
            yield int(label), [piece + _region(bounds)[0] for piece in pieces_of(part == label)]


def _grid_map(mask: _Mask, source: VolumeSource) -> np.ndarray:
    """By the mask's geometry; or voxel for voxel, if it has the volume's size and no geometry of its own."""
    shape, volume = mask.layers[0].shape, np.array([[0, 0, 0], source.shape])
    axes = mask.affine[:3, 2::-1]
    unplaced = not mask.affine[:3, 3].any() and np.array_equal(axes != 0, np.eye(3)) and axes[2, 2] > 0
    for affine in placements(source):
        if (to_volume := same_grid(mask.affine, shape, affine)) is not None:
            covered = mapped(np.array([[0, 0, 0], shape]), to_volume)
            cropped = to_volume[:3, 3].any() and np.array_equal(covered, covered.clip(*volume))
            if np.array_equal(covered, volume) or cropped or mask.names is not None:
                return to_volume
        if unplaced and source.shape in (shape, shape[::-1]):  # the second is (Z, Y, X) saved without transposing
            return np.eye(4) if shape == source.shape else np.eye(4)[[2, 1, 0, 3]]
    raise other_grid(shape, source)


def _load_nifti(path: Path) -> _Mask:
    import nibabel

    image: Any = nibabel.load(path)
    sizes = (*image.shape, 1, 1)[:3]
    require_size(path, (sizes[2] * math.prod(image.shape[3:]), *sizes[1::-1]), image.get_data_dtype())
    layers = np.asanyarray(image.dataobj).reshape((*sizes, -1), order="F").T
    unit = {"meter": 1000.0, "micron": 0.001}.get(image.header.get_xyzt_units()[0], 1.0)
    placed = image.header["sform_code"] or image.header["qform_code"]
    affine = np.diag([-unit, -unit, unit, 1]) @ image.affine if placed else np.eye(4)
    return _Mask(list(layers), affine[:, [2, 1, 0, 3]])


def _load_with_itk(path: Path) -> _Mask:
    import itk

    reader = (itk.MetaImageIO if path.suffix.lower() in (".mha", ".mhd") else itk.NrrdImageIO).New()
    shape, affine = _itk_geometry(reader, path)
    layers = reader.GetNumberOfComponents()
    require_size(path, (shape[0] * layers, *shape[1:]), np.dtype(f"u{reader.GetComponentSize()}"))
    if layers == 1:
        image = itk.imread(str(path), imageio=reader)
    else:  # Slicer's overlapping segments; imread would look for a pixel type of exactly this length
        layered = itk.ImageFileReader[itk.VectorImage[itk.UC, 3]].New(FileName=str(path), ImageIO=reader)
        layered.Update()
        image = layered.GetOutput()
    array = itk.array_from_image(image).reshape(*shape, layers)
    stated = reader.GetMetaDataDictionary()
    fields = {key: stated[key] for key in stated.GetKeys() if key.startswith("Segment")}
    names = {}
    for segment in (key.removesuffix("_ID") for key in fields if re.fullmatch("Segment[0-9]+_ID", key)):
        layer = fields.get(f"{segment}_Layer", segment.removeprefix("Segment"))  # once, each had a layer of its own
        names[int(layer), int(fields.get(f"{segment}_LabelValue", 1))] = fields.get(f"{segment}_Name", "")
    return _Mask(list(np.moveaxis(array, -1, 0)), affine, names if fields or ".seg." in path.name else None)


def _itk_geometry(reader: Any, path: Path) -> tuple[list[int], np.ndarray]:
    """The shape and the affine that one of ITK's readers finds in a header, both as (slice, row, column)."""
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    if (count := reader.GetNumberOfDimensions()) not in (2, 3):
        raise InputError(f"it has {count} dimensions, not 2 or 3.")
    affine, sizes = np.eye(4), [1, 1, 1]
    for axis in range(count):
        affine[:count, axis] = np.multiply(reader.GetDirection(axis), reader.GetSpacing(axis))
        affine[axis, 3], sizes[axis] = reader.GetOrigin(axis), reader.GetDimensions(axis)
    return sizes[::-1], affine[:, [2, 1, 0, 3]]


def _itk_affine(source: VolumeSource) -> np.ndarray:
    import itk

    try:
        return _itk_geometry(itk.GDCMImageIO.New(), source.files[0])[1]
    except RuntimeError:
        raise InputError("the volume's header does not say where it lies, and ITK cannot read it.") from None


def _markup_points(markup: dict[str, Any]) -> np.ndarray:
    """The corners of a box, or the control points of a curve or line."""
    if markup["type"] == "ROI":
        corners = np.array(list(itertools.product((-0.5, 0.5), repeat=3))) * markup["size"]
        return corners @ np.reshape(markup.get("orientation", np.eye(3)), (3, 3)).T + markup["center"]
    placed = [point for point in markup.get("controlPoints", []) if point.get("positionStatus", "defined") == "defined"]
    if placed and (markup["type"] not in ("ClosedCurve", "Curve", "Line") or len(placed) < 2):
        raise InputError(f"a markup of type {markup['type']} gives no size. Draw an ROI, a closed curve or a line.")
    return np.array([point["position"] for point in placed], float).reshape(-1, 3)
