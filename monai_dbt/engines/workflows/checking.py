"""Checks a dataset from its tables to its pixels, and counts what is in it."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from tqdm import tqdm

from monai_dbt.core.dataset import Case, Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike
from monai_dbt.core.parallel import map_in_threads
from monai_dbt.io.folders.dataset import read_dataset
from monai_dbt.io.folders.validation import (
    Box,
    ImageCheck,
    box_fault,
    check_images,
    clip_lesions,
    clipping_note,
    lesions_by_case,
    lies_on_background,
)
from monai_dbt.io.naming import without_patient
from monai_dbt.io.volumes import open_case
from monai_dbt.reporting import contact_sheet

_PER_SHEET = contact_sheet.ACROSS * contact_sheet.DOWN


@dataclass(eq=False)
class DatasetCheck:
    """What ``check_dataset`` found.

    ``problems`` are faults in the tables or files, and ``warnings`` deserve a look. ``counts`` has the patients, cases
    and lesions of each split, ``sizes`` quantiles of the boxes' longer side, and ``sheets`` the pictures written.
    """

    counts: pd.DataFrame
    sizes: pd.DataFrame
    problems: list[str]
    warnings: list[str]
    sheets: list[Path] = field(default_factory=list)


def check_dataset(folder: PathLike, sheet: PathLike, every_slice: bool = False) -> DatasetCheck:
    """Find all that is wrong with a dataset at once, count its cases, and draw every box.

    Args:
        folder: the dataset.
        sheet: the PNG file for the first 50 boxes. Further files get ``-2``, ``-3`` and so on after its name.
        every_slice: decode all slices. Otherwise one slice of each case is decoded, and those with lesions.

    Examples:
        >>> from monai_dbt.engines import check_dataset
        >>> check_dataset("cohort", "contact_sheet.png").problems
        []
    """
    problems: list[str] = []
    dataset = read_dataset(folder, problems)
    images = check_images(dataset)
    facts, warnings = images.facts, _warnings(dataset, images)
    dataset = replace(dataset, lesions=clip_lesions(dataset.lesions, facts))
    check = DatasetCheck(_counts(dataset), _sizes(dataset, facts), problems + images.problems, warnings)
    lesions, cases = lesions_by_case(dataset), list(dataset.select(facts.index))
    tiles: list[Image.Image] = []
    with tqdm(total=len(cases), desc="Reading slices", unit="case", delay=2, leave=False) as progress:
        for start in range(0, len(cases), _PER_SHEET):
            batch = cases[start : start + _PER_SHEET]
            for drawn, faults, doubts in map_in_threads(
                lambda case: _look(case, lesions.get(case.id, []), every_slice), batch
            ):
                tiles += drawn
                check.problems += faults
                check.warnings += doubts
            progress.update(len(batch))
            while len(tiles) >= _PER_SHEET or (tiles and start + _PER_SHEET >= len(cases)):
                number = f"-{len(check.sheets) + 1}" if check.sheets else ""
                check.sheets.append(Path(sheet).with_stem(Path(sheet).stem + number))
                contact_sheet.write_sheet(tiles[:_PER_SHEET], check.sheets[-1])
                del tiles[:_PER_SHEET]
    return check


def _look(case: Case, lesions: list[Box], every_slice: bool) -> tuple[list[Image.Image], list[str], list[str]]:
    """A case's tiles, problems and warnings."""
    tiles, warnings = [], []
    try:
        source = open_case(case)
        warnings += [f"Case {case.id!r}: {note}" for note in source.notes]
        if every_slice or not (lesions or np.ptp(source.read(source.shape[0] // 2, reduce=3).windowed())):
            source.require_content()
        for lesion in lesions:
            reduce = int(np.log2(max(max(lesion["width"], lesion["height"]) * 2 / contact_sheet.SIDE, 1)))
            grey = source.read(min(lesion["slice"], source.shape[0] - 1), min(reduce, 3)).windowed(0)
            if not np.ptp(grey):
                source.require_content()
            outside = box_fault(lesion, source.shape) is not None
            if adrift := not outside and lies_on_background(grey, lesion, source.shape):
                warnings.append(
                    f"{lesion['where']}: the box lies on background. Are x and y the column and row as stored?"
                )
            tiles.append(contact_sheet.lesion_tile(grey, lesion, source.shape, outside or adrift))
    except InputError as error:
        return tiles, [f"Case {case.id!r}: {without_patient(case, error)}"], warnings
    return tiles, [], warnings


def _counts(dataset: Dataset) -> pd.DataFrame:
    """Patients, cases and lesions in each split."""
    splits = dataset.cases["split"].dropna().unique() if "split" in dataset.cases else []
    rows = {}
    for name, part in {**{split: dataset.split(split) for split in splits}, "all": dataset}.items():
        cases, ignored = part.cases, part.lesions["ignore"]
        rows[name] = {
            "patients": cases["patient"].nunique(),
            "cases": len(cases),
            "with lesions": part.lesions.loc[~ignored, "case"].nunique(),
            "normal": (cases["labelled"] & ~cases["case"].isin(part.lesions["case"])).sum(),
            "unlabelled": (~cases["labelled"]).sum(),
            "lesions": (~ignored).sum(),
            "ignored": ignored.sum(),
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def _sizes(dataset: Dataset, facts: pd.DataFrame) -> pd.DataFrame:
    lesions = dataset.lesions[["case", "width", "height"]].join(facts, on="case")
    sides = {
        "pixels": lesions[["width", "height"]].max(axis=1),
        "mm": np.maximum(lesions["width"] * lesions["column_mm"], lesions["height"] * lesions["row_mm"]),
    }
    sizes = pd.DataFrame(sides, dtype=float).quantile([0, 0.25, 0.5, 0.75, 1]).T.dropna()
    return sizes.set_axis(["least", "quarter", "median", "three quarters", "most"], axis=1)


def _warnings(dataset: Dataset, images: ImageCheck) -> list[str]:
    warnings, facts = [], images.facts
    for column, heading in (
        ("spacing_fault", "Detectors refuse the spacing of"),
        ("spacing_doubt", "Check the size of"),
    ):
        if len(found := facts[column].dropna()):
            warnings.append(f"{heading} {len(found):,} cases, such as {found.index[0]!r}: {found.iloc[0]}")
    if note := clipping_note(dataset.lesions, clip_lesions(dataset.lesions, facts)):
        warnings.append(note)
    if images.copies:
        first = " and ".join(map(repr, images.copies[0][:2]))
        warnings.append(f"{len(images.copies):,} images are listed more than once, such as that of {first}.")
    if assumed := (facts["pixel_source"] == "assumed").sum():
        warnings.append(
            f"The pixel size of {assumed:,} cases is assumed. If you know it, give 'pixel_mm' in cases.csv."
        )
    if len(dataset.lesions) and (dataset.lesions[["width", "height"]] < 1).all(axis=None):
        warnings.append("Every box is smaller than a pixel. Boxes are in pixels, not fractions of the image.")
    if len(dataset) > 1 and (dataset.cases["patient"] == dataset.cases["case"]).all():
        warnings.append("Each case counts as its own patient. If some share one, give 'patient' in cases.csv.")
    return warnings
