"""Checks a dataset against the headers of its images."""

import math
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError, raise_problems
from monai_dbt.io.folders.dataset import leaks
from monai_dbt.io.volumes import open_case

Box = dict[Any, Any]

_ROUNDING_PIXELS = 1.0
_LEAST_TISSUE_GREY, _LEAST_TISSUE_SHARE = 0.02, 0.05


def require_sound(dataset: Dataset) -> None:
    """Raise one ``InputError`` for all missing or damaged files, boxes outside their image and shared patients."""
    raise_problems(leaks(dataset.cases) + image_problems(dataset)[0])


def image_problems(dataset: Dataset) -> tuple[list[str], pd.DataFrame]:
    """The problems that headers show, and the size and spacing of each case that opens. No pixels are decoded."""
    problems, facts = [], {}
    lesions = lesions_by_case(dataset)
    for case in tqdm(dataset, "Checking headers", unit="case", delay=2, leave=False):
        if case.projections and not case.projections.exists():
            problems.append(f"Case {case.id!r}: the projections {case.projections} do not exist.")
        try:
            source = open_case(case)
        except InputError as error:
            problems.append(f"Case {case.id!r}: {error}")
            continue
        facts[case.id] = (*source.shape, *source.spacing[1:], source.pixel_source)
        faults = [(lesion, box_fault(lesion, source.shape)) for lesion in lesions.get(case.id, [])]
        problems += [f"{lesion['where']}: {fault}" for lesion, fault in faults if fault]
    columns = ["slices", "rows", "columns", "row_mm", "column_mm", "pixel_source"]
    table = pd.DataFrame(list(facts.values()), index=pd.Index(facts, dtype=str), columns=columns)
    return problems + _other_sizes(dataset.cases, table), table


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
    """Why a box does not fit a volume, with both sizes; None if it fits, give or take a pixel."""
    slices, rows, columns = shape
    x, y, right, bottom = box["x"], box["y"], box["x"] + box["width"], box["y"] + box["height"]
    if right <= x or bottom <= y:
        return f"the box is {box['width']:g} x {box['height']:g} pixels; both must be above 0."
    if max(-x, -y, right - columns, bottom - rows) > _ROUNDING_PIXELS or x >= columns or y >= rows:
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
