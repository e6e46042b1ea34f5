"""Turns TCIA's download of BCS-DBT and its tables into a dataset."""

import logging
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import numpy as np
import pandas as pd
from tqdm import tqdm

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError, raise_problems, reading
from monai_dbt.core.files import PathLike
from monai_dbt.core.parallel import map_in_threads
from monai_dbt.io.dicom.header import is_dicom, read_header
from monai_dbt.io.discovery import files_under
from monai_dbt.io.exchange import dbtex
from monai_dbt.io.folders.dataset import leaks
from monai_dbt.io.folders.validation import box_fault, clip_lesions, clipping_note, lies_on_background
from monai_dbt.io.volumes import open_volume

logger = logging.getLogger(__name__)

Tables = PathLike | Sequence[PathLike] | None

_CASE_COLUMNS = ["case", "image", "patient", "study", "view", "split", "labelled", "label", "turned"]
_SIZE = ["slices", "rows", "columns"]


@dataclass(frozen=True, eq=False)
class BcsImport:
    """The dataset, the listed cases that the download lacks, and why each of the ``failed`` ones cannot be read."""

    dataset: Dataset
    absent: list[str]
    failed: dict[str, str]


def import_bcs_dbt(
    download: PathLike,
    paths: Tables = None,
    labels: Tables = None,
    boxes: Tables = None,
    lesions: Literal["all", "masses"] = "all",
    actionable: Literal["unlabelled", "normal"] = "unlabelled",
) -> BcsImport:
    """Match the volumes below ``download`` with the collection's tables. Boxes are moved to stored coordinates.

    Args:
        download: any folder above the DICOM files.
        paths: the file-paths tables of one or more splits; by default those that lie in ``download``.
        labels: their labels tables, likewise.
        boxes: their boxes tables, likewise.
        lesions: with ``masses``, architectural distortions stay in the table but are ignored.
        actionable: these volumes show something that was not biopsied and has no box. As ``unlabelled`` they are
            never negatives; as ``normal`` they are, as in the challenge.

    Examples:
        >>> from monai_dbt import io
        >>> io.write_dataset(io.import_bcs_dbt("download").dataset, "bcs")  # doctest: +SKIP
    """
    download = Path(download).absolute()
    if not download.is_dir():
        raise InputError(f"The download {download} is not a folder.")
    files = list(files_under(download))
    tables = find_tables(download, files, paths, labels, boxes)
    cases, box_table = read_listing(**tables), _read_all(dbtex.read_boxes, tables["boxes"])
    cases["image"] = cases["case"].map(_locate(cases, [file for file in files if file.suffix.lower() != ".csv"]))
    absent = cases.loc[cases["image"].isna(), "case"].tolist()
    cases = cases.dropna(subset="image")
    if cases.empty:
        raise InputError(f"None of the {len(absent):,} listed volumes is below {download}. Check the folder and split.")

    facts = map_in_threads(_inspect, cases.to_dict("records"), progress="Opening volumes")
    cases = cases.join(pd.DataFrame(facts, cases.index, columns=["turned", *_SIZE, "fault"]))
    failed = dict(cases.dropna(subset="fault")[["case", "fault"]].to_numpy())
    cases = cases[cases["fault"].isna()].astype({"turned": bool, **dict.fromkeys(_SIZE, int)})
    if cases.empty:
        raise InputError(f"None of the volumes can be read. The first: {next(iter(failed.values()))}")

    found = _lesions(box_table, cases, lesions == "masses")
    negatives = ["normal", "actionable"] if actionable == "normal" else ["normal"]
    cases["labelled"] = cases["label"].isin(negatives) | cases["case"].isin(found["case"])
    if unknown := (~cases["labelled"] & (cases["label"] != "actionable")).sum():
        logger.warning(f"{unknown:,} volumes are neither labelled normal nor have a box, so they count as unlabelled.")
    cases = cases[[*_CASE_COLUMNS, *_SIZE]].dropna(axis=1, how="all").reset_index(drop=True)
    raise_problems(leaks(cases))
    return BcsImport(Dataset(cases, found, "BCS-DBT"), absent, failed)


def find_tables(
    folder: Path, files: Sequence[Path], paths: Tables = None, labels: Tables = None, boxes: Tables = None
) -> dict[str, Any]:
    """The tables of each sort: those given, or else those of a folder's ``files`` whose names say so."""
    found = {}
    for sort, word, given in (("paths", "file-paths", paths), ("labels", "labels", labels), ("boxes", "boxes", boxes)):
        if given is None:
            names = {file: re.sub("[ _]", "-", file.name.lower()) for file in files if file.suffix.lower() == ".csv"}
            given = [file for file, name in names.items() if word in name]
        found[sort] = [given] if isinstance(given, str | os.PathLike) else list(given)
    if not found["paths"]:
        raise InputError(f"{folder} holds no table named *file-paths*.csv. Get it from the collection's page at TCIA.")
    return found


def read_listing(paths: Sequence[PathLike], labels: Sequence[PathLike], boxes: Sequence[PathLike]) -> pd.DataFrame:
    """A row for each listed volume, with its ``case``, ``series``, ``split``, ``label`` and ``has_lesion``."""
    cases, box_table = _read_all(dbtex.read_paths, paths), _read_all(dbtex.read_boxes, boxes)
    assert cases is not None
    label = cases["case"].map(_label_names(_read_all(dbtex.read_labels, labels)))
    return cases.assign(
        series=[PurePosixPath(path.replace("\\", "/")).parent.name for path in cases["classic_path"]],
        split=_splits(cases["table"]),
        label=label,
        has_lesion=label.isin(["benign", "cancer"])
        | cases["case"].isin([] if box_table is None else box_table["case"]),
    )


def _read_all(read: Callable[[PathLike], pd.DataFrame], tables: Sequence[PathLike]) -> pd.DataFrame | None:
    """The tables of one sort as one, with each row's ``case``, ``table`` and ``row``."""
    if not tables:
        return None
    table = pd.concat(
        [read(path).assign(table=str(path)).reset_index(names="row") for path in tables], ignore_index=True
    )
    table = table.rename(columns=dict(zip(dbtex.KEY, ("patient", "study", "view"), strict=True)))
    table["view"] = table["view"].str.lower()
    table["case"] = table["patient"] + "_" + table["study"] + "_" + table["view"]
    problems = _complaints(table[~table["view"].str.match("[lr]")], "the view {view!r} does not begin with l or r.")
    twice = table.duplicated(["case", "X", "Y", "Slice"] if read is dbtex.read_boxes else "case")
    raise_problems(problems + _complaints(table[twice], "{case} is listed twice. Give one version of each table."))
    return table


def _complaints(rows: pd.DataFrame, message: str) -> list[str]:
    return [("{table}, row {row}: " + message).format_map(row) for row in rows.to_dict("records")]


def _label_names(table: pd.DataFrame | None) -> pd.Series:
    if table is None:
        return pd.Series(dtype=str)
    flags = table.reindex(columns=dbtex.LABELS).astype(float).fillna(0)
    raise_problems(_complaints(table[flags.sum(axis=1) != 1], f"exactly one of {', '.join(dbtex.LABELS)} must be 1."))
    return flags.idxmax(axis=1).astype(str).str.lower().set_axis(table["case"])


def _splits(tables: pd.Series) -> pd.Series | None:
    """The split in each table's file name. The training table alone gives none, so that training draws its own."""
    splits = tables.map(lambda path: Path(path).name.lower()).str.extract("(?<![a-z])(train|val|test)")[0]
    return splits if splits.notna().all() and (splits != "train").any() else None


def _locate(cases: pd.DataFrame, files: Sequence[Path]) -> dict[str, str]:
    """Each case's file: by the SeriesInstanceUID in its header or, failing that, by the name of its folder."""
    by_name = {}
    for column in cases.columns.intersection(["descriptive_path", "classic_path"]):
        for case, path in cases[["case", column]].dropna().to_numpy():
            by_name[_folder_key(PurePosixPath(path.replace("\\", "/")))] = case
    images: dict[str, Path] = {}
    for file in tqdm(files, "Matching files", unit="file", delay=2, leave=False):
        if file.suffix.lower() != ".dcm" and not is_dicom(file):
            continue
        case = by_name.get(_series_uid(file)) or by_name.get(_folder_key(file))
        if case and (case not in images or file.stat().st_size > images[case].stat().st_size):  # a retried download
            images[case] = file
    return {case: str(file) for case, file in images.items()}


def _folder_key(file: PurePosixPath | Path) -> str:
    """A series folder's UID, or its descriptive name without the ``-NA`` that some downloads insert."""
    return file.parent.name.replace("-NA", "")


def _series_uid(file: Path) -> str:
    try:
        with reading(file):
            return read_header(file, brief=True).text("SeriesInstanceUID")
    except InputError:
        return ""


def _inspect(case: dict[Any, Any]) -> dict[str, Any]:
    try:
        source = open_volume(case["image"])
        return {"turned": dbtex.is_turned(source, case["view"]), **dict(zip(_SIZE, source.shape, strict=True))}
    except InputError as error:
        return {"fault": str(error)}


def _lesions(table: pd.DataFrame | None, cases: pd.DataFrame, masses_only: bool) -> pd.DataFrame:
    names = {"X": "x", "Y": "y", "Width": "width", "Height": "height", "Slice": "slice", "Class": "pathology"}
    columns = ["case", "table", "row", *names, "AD", "VolumeSlices"]
    boxes = (pd.DataFrame() if table is None else table).reindex(columns=columns).rename(columns=names)
    listed = len(boxes)
    boxes = boxes.astype({"case": str}).merge(cases[["case", "image", "turned", *_SIZE]], on="case")
    if len(boxes) < listed:
        logger.warning(f"{listed - len(boxes):,} of {listed:,} boxes are on volumes that were not imported.")
    if masses_only and boxes["AD"].isna().any():
        raise InputError("The boxes table needs the column AD to tell masses from distortions.")

    boxes["fault"] = [box_fault(box, (box["slices"], box["rows"], box["columns"])) for box in boxes.to_dict("records")]
    other_size = boxes["VolumeSlices"].notna() & (boxes["VolumeSlices"] != boxes["slices"])
    raise_problems(
        _complaints(boxes[boxes["fault"].notna()], "{case}: {fault}")
        + _complaints(boxes[other_size], "{case}: VolumeSlices is {VolumeSlices:g}, but the file has {slices} slices.")
    )
    clipped = clip_lesions(boxes, cases.set_index("case"))
    if note := clipping_note(boxes, clipped):
        logger.warning(note)
    boxes = dbtex.turn_boxes(clipped)
    adrift = np.array(map_in_threads(_is_adrift, boxes.to_dict("records"), progress="Checking boxes"), bool)
    for warning in _complaints(boxes[adrift], "{case}: the box lies on background."):
        logger.warning(warning)
    distortion = boxes["AD"] == 1
    kind = distortion.map({True: "distortion", False: "mass"}).where(boxes["AD"].notna())
    boxes = boxes.assign(depth=np.nan, kind=kind, ignore=distortion & masses_only)
    return boxes[["case", "x", "y", "width", "height", "slice", "depth", "kind", "pathology", "ignore"]]


def _is_adrift(box: dict[Any, Any]) -> bool:
    source = open_volume(box["image"])
    return lies_on_background(source.read(box["slice"], reduce=2).windowed(0), box, source.shape)
