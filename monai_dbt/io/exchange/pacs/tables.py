"""Tables that name volumes by UID, accession number or patient: lists of boxes, and facts such as pathology."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dateutil.parser
import pandas as pd

from monai_dbt.core.dataset import side_and_view
from monai_dbt.core.errors import InputError, raise_problems
from monai_dbt.core.pathology import CANCER, EMPTY, OTHER, read_pathology
from monai_dbt.io.exchange.pacs.catalogue import Catalogue, Entry, name_entries
from monai_dbt.io.exchange.pacs.regions import Lesion
from monai_dbt.io.folders.dataset import CASE_OPTIONS, LESION_OPTIONS, standard_splits
from monai_dbt.io.folders.tables import ColumnType, read_table
from monai_dbt.io.folders.validation import box_fault, clip_lesions

Row = dict[Any, Any]

_KEYS = {  # For each kind of identifier, the names that its column may have.
    ("case",): ("case", "case id"),
    ("sop",): ("SOPInstanceUID", "SOP UID", "instance UID", "image UID"),
    ("series",): ("SeriesInstanceUID", "series UID"),
    ("sop", "series", "study"): ("UID",),
    ("study",): ("StudyInstanceUID", "study UID", "study"),
    ("accession",): ("AccessionNumber", "accession", "accession no"),
    ("patient",): ("PatientID", "patient", "patient number", "MRN"),
}
_OTHER_NAMES = {
    "side": ("side", "laterality", "ImageLaterality", "breast"),
    "view": ("view", "ViewPosition"),
    "date": ("StudyDate", "exam date"),
    "pathology": ("pathology", "histology", "diagnosis"),
    "labelled": ("labelled", "labeled"),
}
_IDENTIFYING = re.compile(
    r"name|birth|\bdob\b|\bborn\b|address|phone|e ?mail|\bssn\b|\bmrn\b|\bnhs\b|\bzip\b|post ?code|insur|initials"
    r"|record n|(patient|hospital) ?(id|no|n[ru])"
)
_FROM_THE_IMAGE = ("image", "projections", "slices", "rows", "columns", "turned")
_TYPED = ("split", "fold", "pixel_mm", "slice_mm", "labelled", "labeled")
_BOX: dict[str, ColumnType] = dict.fromkeys(("x", "y", "width", "height"), "number")
_OF_A_LESION: dict[str, ColumnType] = {**_BOX, **LESION_OPTIONS, "slice": "integer", "frame": "integer"}
_BOTH_SIDES = ("b", "both", "bilateral")
_NORMAL, _NO_FINDING = re.compile("normal|healthy"), re.compile(r"0|n|no|false|neg|negative|no \w+")


class KeyedTable:
    """A CSV or Excel table, and the volumes that each of its rows speaks of.

    Columns that identify a patient serve only to find them; they and the keys are not among a row's ``facts``.
    """

    def __init__(
        self,
        path: Path,
        catalogue: Catalogue,
        optional: Mapping[str, ColumnType],
        problems: list[str] | None = None,
    ) -> None:
        texts: dict[str, ColumnType] = {n: "text" for names in (*_KEYS.values(), *_OTHER_NAMES.values()) for n in names}
        table = read_table(path, None, texts | dict(optional), problems)
        for name, spellings in _OTHER_NAMES.items():
            table = table.rename(columns={next((each for each in spellings if each in table), name): name})
        keys = {column: kinds for kinds, names in _KEYS.items() for column in names if column in table}
        if not keys:
            raise InputError(
                f"{path} does not say which volumes it is about. It needs a column SeriesInstanceUID, SOPInstanceUID, "
                "StudyInstanceUID, AccessionNumber, PatientID or case."
            )
        known = [key for key in keys if any(catalogue.find(cell, *keys[key]) for cell in table[key].dropna())]
        self.path, self.table, self._catalogue = path, table, catalogue
        self._keys = {key: keys[key] for key in known or keys}  # not a column "study" that means something else
        others = table.columns.difference([*keys, *_OTHER_NAMES, *optional], sort=False)
        names = {number: self._patient_names(row) for number, row in table[list(keys)].to_dict("index").items()}
        self.withheld = [n for n in others if _IDENTIFYING.search(_words(n)) or _holds_names(table[n], names)]
        self._facts = table.columns.difference([*keys, *self.withheld, "date", *_FROM_THE_IMAGE], sort=False)

    def __iter__(self) -> Iterator[tuple[str, Row]]:
        """Each row's place, for messages, and its filled cells."""
        for number, row in self.table.to_dict("index").items():
            yield f"{self.path}, row {number}", {name: cell for name, cell in row.items() if not pd.isna(cell)}

    def facts(self, row: Row) -> Row:
        """The cells that go into the dataset."""
        return {name: row[name] for name in self._facts if name in row}

    def candidates(self, row: Row) -> set[Entry]:
        """The volumes that have all of the row's identifiers."""
        found = {key: self._catalogue.find(row[key], *kinds) for key, kinds in self._keys.items() if key in row}
        if not found:
            raise InputError(f"{' and '.join(self._keys)} must be filled in every row, also where cells are merged.")
        if unknown := [key for key, entries in found.items() if not entries]:
            shown = f" {row[unknown[0]]}" if "UID" in unknown[0] or unknown[0] == "case" else " of this row"
            raise InputError(f"no imported volume has the {unknown[0]}{shown}.")
        if not (entries := set.intersection(*sorted(found.values(), key=len))):
            raise InputError(f"its {' and '.join(found)} belong to different volumes.")
        return entries

    def _patient_names(self, row: Row) -> Collection[str]:
        with suppress(InputError):
            return next(iter(self.candidates({key: cell for key, cell in row.items() if not pd.isna(cell)}))).aliases
        return ()

    def narrowed(self, row: Row, entries: set[Entry]) -> set[Entry]:
        """Those with the row's side, view and date. A row with a volume's UID may supply what its header lacks."""
        wanted = side_and_view(row.get("view"), row.get("side"))
        if "side" in row and not wanted["side"] and row["side"].lower() not in _BOTH_SIDES:
            raise InputError(f"the side {row['side']!r} is not left, right or both.")
        by_uid = len(entries) == 1 and any(
            set(self._keys[key]) & {"sop", "series", "case"} for key in row.keys() & self._keys
        )
        kept = {
            entry
            for entry in entries
            if all(not want or getattr(entry.case, name) in (want, *[None] * by_uid) for name, want in wanted.items())
            and ("date" not in row or _same_date(row["date"], entry.date))
        }
        if not kept:
            raise InputError(f"its side, view or date fits none of the volumes that it names: {name_entries(entries)}.")
        return kept


def box_table(path: Path, catalogue: Catalogue, problems: list[str]) -> KeyedTable:
    """A table with a row for each lesion. A row without a box or a finding says that its volume has none."""
    table = KeyedTable(path, catalogue, _OF_A_LESION | {"labelled": "flag", "labeled": "flag"}, problems)
    if missing := [name for name in _BOX if name not in table.table]:
        raise InputError(f"{path} is no table of boxes: it lacks the columns {', '.join(missing)}.")
    return table


def has_box(row: Row) -> bool:
    """Whether a row gives a box, or a part of one."""
    return not row.keys().isdisjoint(_BOX)


def row_lesion(table: KeyedTable, row: Row, entry: Entry) -> Lesion:
    """The lesion of a row. Its slice is ``slice`` from 0, ``frame`` from 1, or that of the file whose UID is given."""
    if missing := [name for name in _BOX if name not in row]:
        raise InputError(f"{missing[0]!r} is empty.")
    named = [index for index, uid in enumerate(entry.keys["sop"]) if uid in row.values()]
    implied = named[0] if named and len(entry.files) > 1 else 0 if entry.shape[0] == 1 else None
    if (index := row.get("slice", row["frame"] - 1 if "frame" in row and implied is None else implied)) is None:
        raise InputError("it gives no 'slice' (from 0) or 'frame' (from 1).")
    lesion = {
        name: cell for name, cell in table.facts(row).items() if name not in ("side", "view", "frame", "labelled")
    }
    lesion |= {"slice": int(index), "ignore": bool(row.get("ignore"))}
    if fault := box_fault(lesion, entry.shape) or (row.get("depth", 1) <= 0 and "'depth' must be above 0, or empty."):
        raise InputError(fault)
    sizes = pd.DataFrame([entry.shape[1:]], columns=["rows", "columns"])
    return lesion | clip_lesions(pd.DataFrame([lesion | {"case": 0}]), sizes).loc[0, list(_BOX)].astype(float).to_dict()


@dataclass
class Facts:
    """What a table says of each volume. ``doubtful`` are the volumes of rows that could not be used."""

    cells: dict[Entry, Row] = field(default_factory=dict)
    doubtful: set[Entry] = field(default_factory=set)
    withheld: list[str] = field(default_factory=list)


def read_facts(path: Path, catalogue: Catalogue, with_lesions: Collection[Entry], problems: list[str]) -> Facts:
    """Join a table's columns to the volumes. Cells that contradict one another are named and left out."""
    table = KeyedTable(path, catalogue, {name: CASE_OPTIONS[name] for name in _TYPED})
    _standardise(table)
    facts, breasts = Facts(withheld=table.withheld), {entry.breast for entry in with_lesions}
    said: dict[tuple[Entry, str], dict[Any, str]] = {}
    for where, row in table:
        entries: set[Entry] = set()
        try:
            entries = table.candidates(row)
            entries = table.narrowed(row, entries)
            cells = table.facts(row) | side_and_view(row.get("view"), row.get("side"))
            if row.keys() >= _BOX.keys():
                cells = {name: cell for name, cell in cells.items() if name not in _OF_A_LESION}
                if entries.isdisjoint(with_lesions):
                    raise InputError("its box is no lesion of the dataset. Name this table among the annotations too.")
            for entry in entries:
                for name in cells.keys() - {"pathology"}:
                    if cells[name] is not None:
                        said.setdefault((entry, name), {}).setdefault(cells[name], where)
            for entry in _diagnosed(row, entries, breasts):
                said.setdefault((entry, "pathology"), {}).setdefault(row["pathology"], where)
        except InputError as error:
            problems.append(f"{where}: {error}")
            facts.doubtful |= entries
    contradicted = _contradictions(said, with_lesions, problems)
    facts.doubtful |= {entry for entry in catalogue.entries if entry.breast in contradicted}
    for entry in catalogue.entries:
        for name in dict.fromkeys([*table.table, "side"]):
            if not (values := said.get((entry, name))) or (name == "pathology" and entry.breast in contradicted):
                continue
            if len(values) > 1 and name != "pathology":
                problems.append(f"{_rows(values)}: they give {entry.case.id} different {name!r}, which is left empty.")
            else:
                facts.cells.setdefault(entry, {})[name] = next(iter(values))
    return facts


def is_normal(pathology: object) -> bool:
    """Whether a cell of the pathology column says that there is no lesion."""
    return bool(_NORMAL.fullmatch(str(pathology).strip().lower()))


def is_finding(pathology: Any) -> bool:
    """Whether a cell of the pathology column says, or may say, that there is a lesion."""
    text = "" if pd.isna(pathology) else str(pathology).strip().lower().removesuffix(".0")
    return read_pathology(text) != EMPTY and not is_normal(text) and not _NO_FINDING.fullmatch(text)


def _standardise(table: KeyedTable) -> None:
    """Spell the splits and flags as a dataset does, and refuse what would leave it unreadable."""
    rows = table.table
    found: list[str] = []
    if "split" in rows:
        rows["split"] = standard_splits(rows, table.path, found)
    if "labelled" in rows:
        rows["labelled"] = rows["labelled"].map(bool, na_action="ignore")
    for column in rows.columns.intersection(["pixel_mm", "slice_mm"]):
        found += [f"{table.path}, row {row}: {column!r} must be above 0." for row in rows.index[rows[column] <= 0]]
    raise_problems(found)


def _diagnosed(row: Row, entries: set[Entry], breasts_with_lesions: Collection[tuple]) -> set[Entry]:
    """The volumes that a row's pathology holds for. A patient's cancer is not in both breasts, nor in all her exams."""
    if read_pathology(row.get("pathology", "")) == EMPTY:
        return set()
    breasts = {entry.breast for entry in entries}
    if row.get("side", "").lower() in _BOTH_SIDES:
        breasts = {breast for breast in breasts if len({each[1] for each in breasts}) > 1}
    if len(breasts) <= 1 or not is_finding(row["pathology"]):
        return entries
    if len(marked := [breast for breast in breasts if breast in breasts_with_lesions]) != 1:
        raise InputError(
            f"its pathology fits {len(breasts)} breasts or exams ({name_entries(entries)}), of which {len(marked)} "
            "have a lesion. Add the side, and the accession number or the study's UID or date."
        )
    return {entry for entry in entries if entry.breast == marked[0]}


def _contradictions(
    said: Mapping[tuple[Entry, str], Mapping[Any, str]], with_lesions: Collection[Entry], problems: list[str]
) -> set[tuple]:
    """The breasts whose pathology cannot all be true."""
    by_breast: dict[tuple, dict[Any, str]] = {}
    entries: dict[tuple, list[Entry]] = {}
    for (entry, name), values in said.items():
        if name == "pathology":
            by_breast.setdefault(entry.breast, {}).update(values)
            entries.setdefault(entry.breast, []).append(entry)
    marked, contradicted = {entry.breast for entry in with_lesions}, set()
    for breast, values in by_breast.items():
        meanings = {{"1": CANCER, "0": OTHER}.get(cell) or read_pathology(cell) for cell in values}
        normal = any(map(is_normal, values))
        if {CANCER, OTHER} <= meanings or (normal and any(map(is_finding, values))):
            cause = f"the pathology of one breast is contradictory: {' and '.join(map(repr, values))}"
        elif normal and breast in marked:
            cause = "the pathology is contradictory: it says normal, but a lesion is annotated in that breast"
        else:
            continue
        contradicted.add(breast)
        problems.append(f"{_rows(values)}: {cause}. It is left empty for {name_entries(entries[breast])}.")
    return contradicted


def _rows(values: Mapping[Any, str]) -> str:
    first, *others = values.values()
    return " and ".join([first, *(where.rpartition(", ")[2] for where in others)])


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", " ", name).lower()


def _holds_names(cells: pd.Series, names: Mapping[Any, Collection[str]]) -> bool:
    """Whether most cells hold a word of the name of their row's patient, or any her first and last name together."""
    rows = [(_words(str(cell)).split(), names[row]) for row, cell in cells.dropna().items() if names[row]]
    mostly = sum(any(word in own for word in words) for words, own in rows) > len(rows) / 2
    return mostly or any(one + other in own for words, own in rows for one, other in itertools.pairwise(words))


def _same_date(cell: str, date: str) -> bool:
    """Whether a cell is a DICOM date: with day and month in either order unless the year leads, or as Excel's count."""
    if re.fullmatch("[0-9]{5}", cell):
        cell = str(pd.Timestamp("1899-12-30") + pd.Timedelta(days=int(cell)))
    for day_first in (False,) if cell[:4].isdecimal() else (False, True):
        with suppress(ValueError, OverflowError):
            if f"{dateutil.parser.parse(cell, dayfirst=day_first):%Y%m%d}" == date:
                return True
    return not date
