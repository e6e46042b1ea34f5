"""Turns verdicts into a dataset for training."""

import json
import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from monai_dbt.apps.review.verdicts import JOURNAL, Reading
from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import checksum, fingerprint, write_json
from monai_dbt.io.folders.dataset import BOX_COLUMNS, write_dataset
from monai_dbt.reporting.exams import filled

logger = logging.getLogger(__name__)

Box = dict[Any, Any]
_TABLES = ("cases.csv", "lesions.csv", "negatives.csv")
_WRITTEN = ".tables.json"  # The checksums of the tables as they were last written here.
_SAME_WITHIN_SLICES = 8
_PLACE = ("x", "y", "width", "height", "slice")


def by_id(origin: str, boxes: Iterable[Box]) -> dict[str, Box]:
    """Marks or known lesions under ids that come from their place, and so do not change with the order of rows."""
    named: dict[str, Box] = {}
    for box in boxes:
        named.setdefault(f"{origin}-{fingerprint([round(float(box[name]), 2) for name in _PLACE])[:12]}", filled(box))
    return named


def standing_lesions(known: Mapping[str, Box], reading: Reading) -> dict[str, Box]:
    """A case's lesions after its verdicts. One that the reader was unsure of has ``ignore``.

    A mark that lies on a lesion is that lesion, and adds none. A new lesion has no depth, as nobody has checked that.
    """
    lesions, verdicts = {}, reading.verdicts
    for name, lesion in known.items():
        if name not in verdicts:
            lesions[name] = lesion
        elif (verdict := verdicts[name].verdict) != "rejected":
            ignore = verdict == "unsure" if verdict else lesion["ignore"]
            lesions[name] = lesion | verdicts[name].box | {"ignore": ignore}
    new = [name for name, each in verdicts.items() if name not in known and each.verdict in ("accepted", "unsure")]
    for name in sorted(new, key=lambda name: (name.startswith("mark"), verdicts[name].verdict == "unsure")):
        lesion = verdicts[name].box | {"ignore": verdicts[name].verdict == "unsure"}
        others = {other: box for other, box in lesions.items() if lesion["ignore"] or not box["ignore"]}
        if not (name.startswith("mark") and lesion_under(lesion, others, reading.slices)):
            lesions[name] = lesion
    return lesions


def lesion_under(mark: Box, lesions: Mapping[str, Box], slices: int) -> str | None:
    """The first lesion that a mark hits by the ``centre`` rule, but not a mass that may lie above or below it."""
    x, y = mark["x"] + mark["width"] / 2, mark["y"] + mark["height"] / 2
    centre = {"x": x, "y": y, "width": 0, "height": 0, "slice": mark["slice"]}
    reach = min(slices / 4, _SAME_WITHIN_SLICES)
    return next((name for name, lesion in lesions.items() if _touches(centre, lesion, reach)), None)


def _touches(box: Box, lesion: Box, reach: float) -> bool:
    """``reach`` is how many slices either way a lesion without a depth is taken to extend."""
    reach = lesion["depth"] / 2 if "depth" in lesion else reach
    return abs(box["slice"] - lesion["slice"]) <= reach and all(
        lesion[corner] <= box[corner] + box[side] and box[corner] < lesion[corner] + lesion[side]
        for corner, side in (("x", "width"), ("y", "height"))
    )


def reviewed_dataset(
    dataset: Dataset, known: Mapping[str, Mapping[str, Box]], readings: Mapping[str, Reading], keep_labels: bool
) -> Dataset:
    """The dataset in which the signed cases are labelled as their reader left them.

    Any other case is unlabelled, whatever verdicts it has, or with ``keep_labels`` stays as it was. A rejected mark
    that touches a lesion is no negative: it was a second or a badly placed mark on something real.
    """
    signed = {case: reading for case, reading in readings.items() if reading.signed}
    is_signed = dataset.cases["case"].isin(list(signed))
    is_kept = dataset.cases["labelled"] & ~is_signed & keep_labels
    kept = dataset.select(dataset.cases["case"][is_kept])
    lesions, negatives = kept.lesions.to_dict("records"), kept.negatives.to_dict("records")
    earlier = {case: rows.to_dict("records") for case, rows in dataset.negatives.groupby("case") if case in signed}
    for case, reading in signed.items():
        own = standing_lesions(known.get(case, {}), reading)
        lesions += [box | {"case": case, "origin": name.partition("-")[0]} for name, box in own.items()]
        verdicts = reading.verdicts.items()
        rejected = [each.box for name, each in verdicts if name.startswith("mark") and each.verdict == "rejected"]
        for box in [*earlier.get(case, []), *rejected]:
            if not any(_touches(box, lesion, reading.slices / 4) for lesion in own.values()):
                negatives.append(box | {"case": case})
    cases = dataset.cases.assign(labelled=is_signed | is_kept)
    if "split" in cases:  # A case that had no labels may have no split either.
        splits = cases["split"].fillna(cases.groupby("patient")["split"].transform("first")).fillna("train")
        cases["split"] = splits.where(cases["labelled"], cases["split"])
    columns = list(dict.fromkeys([*BOX_COLUMNS, *dataset.lesions.columns, "origin"]))
    table = pd.DataFrame(lesions, columns=columns).sort_values("ignore", kind="stable")
    return replace(
        dataset,
        cases=cases,
        lesions=table.drop_duplicates(list(BOX_COLUMNS)).sort_index(),
        negatives=pd.DataFrame(negatives, columns=list(BOX_COLUMNS)).drop_duplicates(),
    )


def require_review_folder(folder: Path) -> None:
    """Refuse a folder that holds tables which no review wrote."""
    if not (folder / JOURNAL).exists() and (found := [name for name in _TABLES if (folder / name).exists()]):
        raise InputError(f"{folder} holds a {found[0]} that no review wrote. Choose another folder for the verdicts.")


def write_tables(dataset: Dataset, folder: Path) -> None:
    """Write the dataset. A table that someone has changed by hand is first moved aside.

    ``cases.csv`` goes first and comes back last, so a case is never read as labelled without its lesions.
    """
    written = json.loads((folder / _WRITTEN).read_bytes()) if (folder / _WRITTEN).exists() else {}
    for name, found in _checksums(folder).items():
        if found != written.get(name):
            aside = (folder / name).replace(folder / f"edited-{found[:8]}-{name}")
            logger.warning(f"{folder / name} was changed outside the review. That version is now {aside.name}.")
    (folder / "cases.csv").unlink(missing_ok=True)
    write_dataset(dataset, folder)
    write_json(folder / _WRITTEN, _checksums(folder))


def _checksums(folder: Path) -> dict[str, str]:
    return {name: checksum(folder / name) for name in _TABLES if (folder / name).exists()}
