"""Marks for research viewers: a NIfTI mask of boxes, and regions of interest for 3D Slicer."""

import numpy as np
import pandas as pd

from monai_dbt.core.boxes import boxes_from_table
from monai_dbt.core.files import PathLike, atomic_path, write_json
from monai_dbt.io.dicom.source import DicomSource
from monai_dbt.io.source import VolumeSource

_MARKUPS_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.3.json#"
)


def write_box_mask(source: VolumeSource, marks: pd.DataFrame, path: PathLike) -> None:
    """Write a volume in which each mark's box holds its number, from 1. Where boxes overlap, the earlier one shows."""
    mask = np.zeros(source.shape, np.min_scalar_type(len(marks)))
    low, high = _corners(marks)
    first = np.floor(low + 0.5).astype(int).clip(0, np.subtract(source.shape, 1))
    last = np.maximum(np.floor(high + 0.5).astype(int), first + 1)
    for index in reversed(range(len(marks))):
        mask[tuple(map(slice, first[index], last[index]))] = index + 1
    write_nifti(source, mask, path)


def write_markups(source: VolumeSource, marks: pd.DataFrame, path: PathLike) -> None:
    """Write a 3D Slicer markups file with a box for each mark, which a reader may move or resize."""
    affine = viewer_affine(source)
    axes = affine[:3, 2::-1]  # x, y, z
    lengths = np.linalg.norm(axes, axis=0)
    orientation = axes / lengths
    orientation[:, 2] = np.cross(orientation[:, 0], orientation[:, 1])  # Slicer needs a rotation
    markups = []
    for number, (low, high, score) in enumerate(zip(*_corners(marks), marks["score"], strict=True), start=1):
        centre = (affine @ [*((low + high) / 2 - 0.5), 1])[:3].tolist()  # an affine counts from pixel centres
        label = f"Mark {number} ({score:.2f})"
        markups.append(
            {
                "type": "ROI",
                "name": label,
                "coordinateSystem": "LPS",
                "coordinateUnits": "mm",
                "locked": False,
                "roiType": "Box",
                "center": centre,
                "orientation": orientation.ravel().tolist(),
                "size": ((high - low)[::-1] * lengths).tolist(),
                "controlPoints": [{"id": "1", "label": label, "position": centre}],
                "display": {"selectedColor": [1.0, 0.85, 0.0], "fillVisibility": False, "handlesInteractive": True},
            }
        )
    write_json(path, {"@schema": _MARKUPS_SCHEMA, "markups": markups})


def write_nifti(source: VolumeSource, array: np.ndarray, path: PathLike) -> None:
    """Write a (Z, Y, X) array so that viewers lay it over the source."""
    import nibabel

    image = nibabel.Nifti1Image(array.T, np.diag([-1, -1, 1, 1]) @ viewer_affine(source)[:, [2, 1, 0, 3]])
    image.header.set_xyzt_units("mm")
    with atomic_path(path) as partial:
        nibabel.save(image, partial)


def viewer_affine(source: VolumeSource) -> np.ndarray:
    """The map from (slice, row, column, 1) to the patient space in which ITK, and so 3D Slicer, lays the image.

    Where the pixels of a DICOM volume shrink from frame to frame, ITK stacks the first frame's grid straight up.
    """
    if source.affine is None:
        return np.diag([*source.spacing[::-1], 1])[:, [2, 1, 0, 3]]
    affine = source.affine.copy()
    if isinstance(source, DicomSource):
        header, frame = source.frames[0]
        if len(spacing := header.numbers("PixelMeasuresSequence", "PixelSpacing", frame)) == 2 and min(spacing) > 0:
            affine[:3, 1:3] *= spacing / np.linalg.norm(affine[:3, 1:3], axis=0)
        normal = np.cross(affine[:3, 1], affine[:3, 2])
        affine[:3, 0] = normal * (affine[:3, 0] @ normal) / (normal @ normal)
    return affine


def _corners(marks: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The half-open corners of each mark as (slice, row, column)."""
    boxes, z = boxes_from_table(marks), marks["z"].to_numpy(float)
    return np.column_stack([z, boxes[:, :2]]), np.column_stack([z + marks["depth"].to_numpy(float), boxes[:, 2:]])
