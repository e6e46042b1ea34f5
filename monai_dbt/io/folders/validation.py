"""Checks a dataset against the headers of its images."""

import logging
import math
import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError, raise_problems
from monai_dbt.core.files import content_key
from monai_dbt.io.dicom.source import DicomSource
from monai_dbt.io.folders.dataset import leaks
from monai_dbt.io.naming import without_patient
from monai_dbt.io.spacing import spacing_fault
from monai_dbt.io.volumes import open_case

logger = logging.getLogger(__name__)

Box = dict[Any, Any]

_ROUNDING_PIXELS = 1.0
_LEAST_TISSUE_GREY, _LEAST_TISSUE_SHARE = 0.02, 0.05
_HEADERS = (".mhd", ".nhdr")  # These name their data file, so they differ between copies.
_FACTS = ["slices", "rows", "columns", "row_mm", "column_mm", "pixel_source", "spacing_fault", "spacing_doubt"]


@dataclass(frozen=True, eq=False)
class ImageCheck:
    """What the headers show. ``facts`` has the size and spacing of each case that opens, and is indexed by case.

    ``copies`` lists each set of cases whose images are the same byte for byte.
    """

    problems: list[str]
    facts: pd.DataFrame
    copies: list[list[str]]


def require_sound(dataset: Dataset) -> Dataset:
    """Check a dataset against the headers of its images, and return it with boxes that overhang an edge clipped.

    One ``InputError`` lists all missing or damaged files, boxes that lie mostly outside their image, and patients or
    images that are in two splits or folds. No pixels are decoded.

    Examples:
        >>> from monai_dbt import io
        >>> len(io.require_sound(io.read_dataset("cohort")))
        8
    """
    check = check_images(dataset)
    raise_problems(leaks(dataset.cases) + check.problems)
    lesions = clip_lesions(dataset.lesions, check.facts)
    if note := clipping_note(dataset.lesions, lesions):
        logger.warning(note)
    return replace(dataset, lesions=lesions)


def check_images(dataset: Dataset) -> ImageCheck:
    """Open the header of each case's image."""
    problems, facts, files = [], {}, {}
    uids = dict(dataset.cases.reindex(columns=["case", "sop_uid"]).dropna().to_numpy())
    boxes = lesions_by_case(dataset)
    for negative in dataset.negatives.to_dict("records"):
        boxes.setdefault(negative["case"], []).append(negative | {"where": f"negatives.csv, case {negative['case']!r}"})
    for case in tqdm(dataset, "Checking headers", unit="case", delay=2, leave=False):
        if case.projections and not case.projections.exists():
            problems.append(f"Case {case.id!r}: the projections {case.projections} do not exist.")
        try:
            source = open_case(case)
        except InputError as error:
            problems.append(f"Case {case.id!r}: {without_patient(case, error)}")
            continue
        uid = source.frames[0][0].text("SOPInstanceUID") if isinstance(source, DicomSource) else None
        if uid and uids.get(case.id, uid) != uid:  # as when the next export reuses the names of the last
            problems.append(f"Case {case.id!r}: its file now holds another image than the one of its 'sop_uid'.")
        impossible = spacing_fault(source.shape, source.spacing, source.pixel_source, source.slice_source)
        facts[case.id] = (*source.shape, *source.spacing[1:], source.pixel_source, impossible, source.spacing_doubt)
        files[case.id] = source.files
        faults = [(box, box_fault(box, source.shape)) for box in boxes.get(case.id, [])]
        problems += [f"{box['where']}: {fault}" for box, fault in faults if fault]
    table = pd.DataFrame(list(facts.values()), index=pd.Index(facts, dtype=str), columns=_FACTS)
    copies = _copies(files)
    return ImageCheck(problems + _other_sizes(dataset.cases, table) + _leaked(dataset.cases, copies), table, copies)


def clip_lesions(lesions: pd.DataFrame, sizes: pd.DataFrame) -> pd.DataFrame:
    """The lesions, with each box that overhangs its image by more than a pixel cut back to it.

    ``sizes`` is indexed by case and has ``rows`` and ``columns``. A box is left alone if its image's size is unknown,
    or if it lies mostly outside, which is an error.
    """
    start, extent = lesions[["x", "y"]].to_numpy(float), lesions[["width", "height"]].to_numpy(float)
    size = sizes.reindex(index=lesions["case"], columns=["columns", "rows"]).to_numpy(float, na_value=np.nan)
    low, high = start.clip(0, size), (start + extent).clip(0, size)
    overhangs = np.maximum(-start, start + extent - size).max(axis=1, initial=0) > _ROUNDING_PIXELS
    clipped = overhangs & ((high - low).prod(axis=1) > extent.prod(axis=1) / 2)
    boxes = np.where(clipped[:, None], np.hstack([low, high - low]), np.hstack([start, extent]))
    return lesions.assign(**dict(zip(("x", "y", "width", "height"), boxes.T, strict=True)))


def clipping_note(lesions: pd.DataFrame, clipped: pd.DataFrame) -> str | None:
    """A sentence that counts the boxes that ``clip_lesions`` changed; None if it changed none."""
    lost = (lesions[["width", "height"]] - clipped[["width", "height"]]).max(axis=1)
    if not (count := (lost > 0).sum()):
        return None
    return (
        f"{count:,} of {len(lesions):,} boxes overhang the edge of their image, by up to {lost.max():g} pixels "
        f"(in the case {lesions['case'][lost.idxmax()]!r}), and are clipped to it."
    )


def lesions_by_case(dataset: Dataset) -> dict[str, list[Box]]:
    """Each case's lesions, with a phrase for messages under ``where``."""
    lesions: dict[str, list[Box]] = {}
    for lesion in dataset.lesions.to_dict("records"):
        lesions.setdefault(lesion["case"], []).append(lesion)
    for case, listed in lesions.items():
        rows = dataset.lesion_rows.get(case, [])
        for index, lesion in enumerate(listed):
            row = f"lesions.csv, row {rows[index]}, case" if len(rows) == len(listed) else "Case"
            lesion["where"] = f"{row} {case!r}"
    return lesions


def box_fault(box: Box, shape: tuple[int, int, int]) -> str | None:
    """Why a box does not fit a volume, with both sizes; None if most of it lies inside."""
    slices, rows, columns = shape
    x, y, right, bottom = box["x"], box["y"], box["x"] + box["width"], box["y"] + box["height"]
    if right <= x or bottom <= y:
        return f"the box is {box['width']:g} x {box['height']:g} pixels; both must be above 0."
    inside = max(min(right, columns) - max(x, 0), 0) * max(min(bottom, rows) - max(y, 0), 0)
    overhang = max(-x, -y, right - columns, bottom - rows)
    if not inside or (overhang > _ROUNDING_PIXELS and inside <= box["width"] * box["height"] / 2):
        return (
            f"the box spans x {x:g} to {right:g} and y {y:g} to {bottom:g}, outside the image, which is "
            f"{columns} pixels wide and {rows} high."
        )
    if not 0 <= box["slice"] < slices:
        return f"the box is on slice {box['slice']:g}, outside the image, whose {slices} slices are 0 to {slices - 1}."
    return None


def lies_on_background(grey: np.ndarray, box: Box, shape: tuple[int, int, int]) -> bool:
    """Whether hardly any of a box shows tissue. ``grey`` is its windowed slice, at any scale of the stored size."""
    down, across = grey.shape[0] / shape[1], grey.shape[1] / shape[2]
    rows = slice(max(int(box["y"] * down), 0), math.ceil((box["y"] + box["height"]) * down))
    columns = slice(max(int(box["x"] * across), 0), math.ceil((box["x"] + box["width"]) * across))
    inside = grey[rows, columns]
    return bool((inside > grey.min() + _LEAST_TISSUE_GREY).sum() <= _LEAST_TISSUE_SHARE * inside.size)


def _copies(files: Mapping[str, Sequence[Path]]) -> list[list[str]]:
    """Only the few images that agree in a small sample are read whole."""
    data = {case: [file for file in own if file.suffix not in _HEADERS] or own for case, own in files.items() if own}
    groups = [list(data)]
    for key in (_sample, content_key):
        alike: dict[Hashable, list[str]] = {}
        for case in (case for group in groups for case in group):
            alike.setdefault(key(data[case]), []).append(case)
        groups = [group for group in alike.values() if len(group) > 1]
    return groups


def _sample(files: Sequence[Path]) -> Hashable:
    """The size, the beginning and the middle of the middle file."""
    with files[len(files) // 2].open("rb") as file:
        start, size = file.read(4096), file.seek(0, os.SEEK_END)
        file.seek(size // 2)
        return size, hash(start + file.read(65536))


def _leaked(cases: pd.DataFrame, copies: Sequence[Sequence[str]]) -> list[str]:
    """Copies in two splits or folds. ``leaks`` has already named those that share their path."""
    problems, table = [], cases.set_index("case")
    for part in table.columns.intersection(["split", "fold"]):
        for group in copies:
            rows = table.loc[list(group)].dropna(subset=part).drop_duplicates(part)
            if rows["image"].nunique() > 1:
                parts = " and ".join(str(value).removesuffix(".0") for value in rows[part])
                problems.append(
                    f"The cases {' and '.join(map(repr, rows.index))} are the same image, but are in the {part}s "
                    f"{parts}. Keep each image in one {part}."
                )
    return problems


def _other_sizes(cases: pd.DataFrame, facts: pd.DataFrame) -> list[str]:
    """Sizes that ``cases.csv`` states and the images contradict: the boxes were then drawn on another grid."""
    problems = []
    for column in cases.columns.intersection(["slices", "rows", "columns"]):
        pairs = pd.DataFrame(
            {"stated": cases[column].to_numpy(), "true": cases["case"].map(facts[column]).to_numpy()}, cases["case"]
        )
        problems += [
            f"Case {case!r}: {stated:g} {column} are stated, but the image has {true:g}."
            for case, stated, true in pairs.dropna().itertuples()
            if stated != true
        ]
    return problems
