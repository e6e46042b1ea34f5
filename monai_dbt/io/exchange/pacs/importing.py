"""Makes or extends a dataset from a PACS export."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from monai_dbt.core.dataset import Case, Dataset
from monai_dbt.core.errors import InputError, unknown_name
from monai_dbt.core.files import PathLike, file_name, lock_folder
from monai_dbt.io import naming
from monai_dbt.io.dicom.header import is_dicom
from monai_dbt.io.discovery import find_cases
from monai_dbt.io.exchange.pacs import tables
from monai_dbt.io.exchange.pacs.annotations import read_annotations
from monai_dbt.io.exchange.pacs.catalogue import Catalogue, Entry
from monai_dbt.io.folders.dataset import image_path
from monai_dbt.io.folders.results import holds_dataset
from monai_dbt.io.folders.updating import DatasetUpdate

Paths = PathLike | Iterable[PathLike]


@dataclass(frozen=True, eq=False)
class DicomImport:
    """What ``import_dicom`` did.

    ``added`` are the ids of the new cases. ``problems`` names each file or row that could not be used, and ``notes``
    what else the user should know. ``skipped`` counts, for each reason, the export's files that are no volumes.
    """

    dataset: Dataset
    added: list[str]
    problems: list[str]
    notes: list[str]
    skipped: dict[str, int]


def import_dicom(
    export: Paths,
    out: PathLike,
    annotations: Paths = (),
    table: PathLike | None = None,
    unannotated: Literal["unlabelled", "normal"] = "unlabelled",
) -> DicomImport:
    """Write a dataset of the tomosynthesis volumes in a PACS export, or add them to one. No image is decoded or moved.

    Patients get pseudonyms. What cannot be placed is listed in the result's ``problems``, and the rest is imported.
    Cells and rows that were edited in the dataset since the last import stay as they are.

    Args:
        export: one or more folders, searched to any depth, or DICOM files.
        out: the dataset's folder.
        annotations: files, or folders of them: masks, 3D Slicer markups and segmentations, DICOM SEG and SR, and
            tables of boxes.
        table: a CSV or Excel table with pathology or other facts, by UID, accession number or patient.
        unannotated: what a volume of this export without an annotation is. An ``unlabelled`` one is never a negative.

    Examples:
        >>> from monai_dbt import io
        >>> done = io.import_dicom("cohort/images", "imported")
        >>> len(done.added), done.problems, bool(done.dataset.cases["labelled"].any())
        (8, [], False)
    """
    if unannotated not in ("unlabelled", "normal"):
        raise unknown_name("meaning of an unannotated volume", unannotated, ("unlabelled", "normal"))
    exports, annotated, out = _paths(export), _paths(annotations), Path(out).absolute()
    sheets = _paths([] if table is None else table)
    found, problems, skipped = _scan(exports)
    with lock_folder(out):
        update = DatasetUpdate(out)
        catalogue = Catalogue(found, update.present(), update.removed(), problems)
        if not catalogue.entries:
            causes = [*problems[:3], *(f"{count:,} x {reason}" for reason, count in skipped.items())]
            raise InputError("\n  ".join([f"{exports[0]} holds no tomosynthesis volume in DICOM.", *causes]))
        own_tables = [out / name for name in ("cases.csv", "lesions.csv", "negatives.csv")]
        marked = read_annotations(annotated, catalogue, [*sheets, *own_tables])
        problems += marked.problems
        for entry in catalogue.entries:
            update.set_lesions(entry.case.id, marked.lesions.get(entry, {}))
        with_lesions = {entry for entry in catalogue.entries if update.has_lesions(entry.case.id)}
        facts = tables.read_facts(sheets[0], catalogue, with_lesions, problems) if sheets else tables.Facts()
        for entry in catalogue.entries:
            cells = _header_cells(entry, out) | facts.cells.get(entry, {})
            pathology = cells.get("pathology", update.cell(entry.case.id, "pathology"))
            declared_normal = unannotated == "normal" and entry in catalogue.exported
            if entry in with_lesions or (update.was_annotated(entry.case.id) and entry not in marked.doubtful):
                cells["labelled"] = True
            elif entry in marked.doubtful or entry in facts.doubtful or tables.is_finding(pathology):
                cells["labelled"] = False
            elif "labelled" not in cells and (declared_normal or tables.is_normal(pathology)):
                cells["labelled"] = True
            update.set_case(entry.case.id, cells)
        dataset = update.write()
    notes = marked.notes + update.notes + _notes(dataset, facts, table)
    problems, notes = ([naming.without_names(line, catalogue.aliases) for line in each] for each in (problems, notes))
    return DicomImport(dataset, update.added, problems, notes, skipped)


def _paths(given: Paths) -> list[Path]:
    paths = [Path(given)] if isinstance(given, str | os.PathLike) else [Path(path) for path in given]
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"{missing[0]} does not exist.")
    return [Path(os.path.normpath(path.absolute())) for path in paths]


def _scan(exports: list[Path]) -> tuple[list[Case], list[str], dict[str, int]]:
    """The DICOM volumes, a message for each damaged file, and a count of the rest."""
    searched = []
    for path in exports:  # A folder that holds tables would be read as a dataset, and not searched.
        searched += sorted(path.glob("[!.]*")) if holds_dataset(path) else [path]
    cases, left = find_cases([path for path in searched if path.is_dir() or path in exports or is_dicom(path)])
    images = [(case, case.files[0] if case.files else Path(str(case.image))) for case in cases]
    found = [case for case, first in images if is_dicom(first)]
    failed = left["status"] == "failed"
    reasons = left.loc[~failed, "reason"].str.replace("^a copy of .*", "a second copy of a volume", regex=True)
    skipped = {str(reason): int(count) for reason, count in reasons.value_counts().items()}
    if len(found) < len(cases):
        skipped["an image that is not DICOM"] = len(cases) - len(found)
    return found, left.loc[failed, "reason"].tolist(), skipped


def _header_cells(entry: Entry, out: Path) -> dict[str, Any]:
    case = entry.case
    cells = {"patient": case.patient, "study": case.study, "side": case.side, "view": case.view}
    cells |= dict(zip(("series_uid", "sop_uid"), entry.uids, strict=True))
    return {"image": str(image_path(entry.files, out / "series" / file_name(case.id))), **cells} if entry.moved else {}


def _notes(dataset: Dataset, facts: tables.Facts, table: PathLike | None) -> list[str]:
    cases, notes = dataset.cases, []
    if facts.withheld:
        notes.append(f"Not copied from {table}, as they may name a patient: {', '.join(facts.withheld)}.")
    stated = cases.reindex(columns=["side", "view", "pathology"])
    marked = cases["case"].isin(dataset.lesions["case"])
    breasts = [cases["patient"], *(cases.get(name, cases["case"]) for name in ("study", "side"))]
    in_marked_breast = marked.groupby(breasts).transform("any").eq(True)
    counts = {
        "count as normal, though another view of their breast has a lesion": in_marked_breast
        & ~marked
        & cases["labelled"],
        "have a pathology but no lesion, and stay unlabelled": stated["pathology"].map(tables.is_finding)
        & ~cases["labelled"],
        "do not state their side or view; give 'side' and 'view' in the table": pd.isna(stated[["side", "view"]]).any(
            axis=1
        ),
    }
    for words, rows in counts.items():
        if rows.any():
            notes.append(f"{rows.sum():,} volumes, such as {cases['case'][rows].iloc[0]}, {words}.")
    return notes
