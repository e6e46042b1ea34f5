"""The volumes of an export: who and what each shows, its case in the dataset, and the names that others know it by."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import file_name, fingerprint
from monai_dbt.io import naming
from monai_dbt.io.dicom.source import DicomSource
from monai_dbt.io.volumes import image_suffix, open_case

UID = re.compile(r"(?<![0-9.])[0-9]+(?:\.[0-9]+){2,}")
_Row = Mapping[str, Any]


@dataclass(eq=False)
class Entry:
    """One volume. ``case`` gets its id and patient from ``Catalogue``; ``person`` is who the header says that she is.

    ``keys`` holds, for each kind of identifier, the values that it has in the header. ``moved`` says that the dataset
    does not yet know where the volume is.
    """

    case: Case
    files: tuple[Path, ...]
    shape: tuple[int, int, int]
    person: str
    date: str
    keys: dict[str, list[str]]
    aliases: dict[str, str] = field(repr=False)
    moved: bool = True

    @classmethod
    def of(cls, case: Case) -> "Entry":
        """Read the header of a case's image. Raises ``InputError`` if it is damaged or not DICOM."""
        source = open_case(case)
        if not isinstance(source, DicomSource):
            raise InputError(f"{source.path} is not DICOM.")
        headers = list(dict.fromkeys(header for header, _ in source.frames))
        text = headers[0].text
        keys = {
            "sop": [header.text("SOPInstanceUID") for header in headers],
            "series": [text("SeriesInstanceUID")],
            "study": [text("StudyInstanceUID")],
            "space": [text("FrameOfReferenceUID")],
            "accession": [text("AccessionNumber")],
            "patient": [text("PatientID")],
        }
        name = text("PatientName") and text("PatientName") + text("PatientBirthDate")
        person = (text("PatientID") or name or source.study or str(source.path)).casefold()
        case = replace(case, study=source.study, side=case.side or source.side, view=case.view or source.view)
        aliases = naming.name_aliases(headers[0])
        return cls(case, tuple(source.files), source.shape, person, text("StudyDate"), keys, aliases)

    @property
    def uids(self) -> tuple[str, str]:
        """The series' UID, and that of the volume's file or first slice."""
        return self.keys["series"][0], self.keys["sop"][0]

    @property
    def breast(self) -> tuple[str | None, ...]:
        """What the views of one breast in one exam have in common."""
        return self.case.patient, self.case.study, self.case.side or self.case.id


class Catalogue:
    """The volumes of a dataset together with those newly found, each with a case id and a pseudonymous patient.

    Args:
        found: the volumes of the export, as ``find_cases`` names them.
        present: the dataset's cases, and the rows of their table by id.
        removed: rows that an earlier import wrote and the user has deleted, by id. Their volumes keep that id.
        problems: receives a message for each volume that cannot be read.
    """

    def __init__(
        self,
        found: Sequence[Case],
        present: Sequence[tuple[Case, _Row]],
        removed: Mapping[str, _Row],
        problems: list[str],
    ) -> None:
        self.entries: list[Entry] = []
        self.exported: set[Entry] = set()  #: those that were found now, and not only in the dataset
        self._index: dict[tuple[str, str], set[Entry]] = {}
        arrived = _read_all(found, problems)
        lost = self._keep_present(present)
        by_uids: dict[tuple[str, str], list[tuple[str, _Row]]] = {}
        for name, row in {**removed, **lost}.items():
            by_uids.setdefault(_stated_uids(row), []).append((name, row))

        by_file = {entry.files[0].resolve(): entry for entry in self.entries}
        in_export = {by_file.get(entry.files[0].resolve()) for entry in arrived}
        elsewhere = {(entry.person, entry.uids): entry for entry in self.entries if entry not in in_export}
        new = []
        for entry in arrived:
            found_as = entry.case.id
            if same := by_file.get(entry.files[0].resolve()) or elsewhere.get((entry.person, entry.uids)):
                entry = same
            elif by_uids.get(entry.uids):
                name, row = by_uids[entry.uids].pop(0)
                entry.case = replace(entry.case, id=name, patient=row.get("patient"))
                self.entries.append(entry)
                lost.pop(name, None)
            else:
                new.append(entry)
            self.exported.add(entry)
            stem = entry.files[0].name.removesuffix(image_suffix(entry.files[0])) if len(entry.files) == 1 else ""
            self._add(entry, "file", [found_as, file_name(found_as), stem])
        problems += [
            f"Case {name!r}: its image is gone, or has been replaced by another. Import the folder that now holds it; "
            "until then, new exams of its patient are not recognised as hers."
            for name, row in lost.items()
            if any(_stated_uids(row))
        ]
        self._name(new, {*removed, *(case.id for case, _ in present)}, {case.patient or "" for case, _ in present})
        for entry in self.entries:
            self._add(entry, "case", [entry.case.id, file_name(entry.case.id)])
            self._add(entry, "patient", [entry.case.patient or ""])
            for kind, values in entry.keys.items():
                self._add(entry, kind, values)
        self.aliases = {word: alias for entry in self.entries for word, alias in entry.aliases.items()}

    def find(self, value: str, *kinds: str) -> set[Entry]:
        """The volumes that have this value as an identifier of one of the kinds.

        A patient's or accession number may have lost its leading zeros in a spreadsheet.
        """
        found = [self._index.get((kind, value.strip().casefold()), set()) for kind in kinds]
        if not any(found) and value.isdecimal():
            found = [self._index.get((f"{kind} number", value.lstrip("0")), set()) for kind in kinds]
        return found[0] if len(found) == 1 else set().union(*found)

    def named_by(self, path: Path, root: Path) -> set[Entry]:
        """The volumes that a file's name, or that of its nearest folder up to ``root``, stands for.

        The name may go on after a UID or case id, as in ``1.2.3_mask.nii.gz``. Where name and folder disagree, the
        volumes of both are returned. Without any UID or case id, the name of the image's own file will do.
        """
        folders = [folder.name for folder in path.parents if folder.is_relative_to(root) or folder == path.parent]
        names = [path.name, *folders]
        for kinds in (("sop", "series", "case"), ("file",)):
            own, *above = (self._match(name, kinds) for name in names)
            folder = next(filter(None, above), set())
            if own or folder or any(map(UID.search, names[:2])):
                return own & folder or own | folder
        return set()

    def _match(self, name: str, kinds: Sequence[str]) -> set[Entry]:
        beginnings = [name[: cut.start()] for cut in re.finditer(r"[ _.-](?=[^\W\d_])|[ _](?=[0-9])", name)]
        candidates = [name, *reversed(beginnings), *UID.findall(name)]
        return next(filter(None, (self.find(candidate, *kinds) for candidate in candidates)), set())

    def _add(self, entry: Entry, kind: str, values: Iterable[str]) -> None:
        for value in filter(None, values):
            self._index.setdefault((kind, value.casefold()), set()).add(entry)
            if kind in ("patient", "accession") and value.isdecimal():
                self._index.setdefault((f"{kind} number", value.lstrip("0")), set()).add(entry)

    def _keep_present(self, present: Sequence[tuple[Case, _Row]]) -> dict[str, _Row]:
        """Enter the dataset's volumes, and return the rows whose image is no longer what it was."""
        lost = {}
        for case, row in tqdm(present, "Reading the dataset's headers", unit="volume", delay=2, leave=False):
            try:
                entry = Entry.of(case)
            except InputError:
                lost[case.id] = row
                continue
            if _stated_uids(row)[1] in ("", entry.uids[1]):
                self.entries.append(replace(entry, moved=False))
            else:
                lost[case.id] = row
        return lost

    def _name(self, new: list[Entry], ids: set[str], patients: set[str]) -> None:
        """A pseudonym comes from a UID of the patient's first exam, so no list of names or numbers can undo it."""
        new.sort(key=lambda entry: (entry.date, entry.keys["study"], entry.uids))
        pseudonyms = {entry.person: entry.case.patient or "" for entry in self.entries}
        first = {entry.person: entry for entry in reversed(new) if entry.person not in pseudonyms}
        wanted = [f"P{fingerprint([entry.case.study, entry.uids])[:8]}" for entry in first.values()]
        pseudonyms |= zip(first, naming.numbered(wanted, patients), strict=True)
        wanted = []
        for entry in new:
            shown = re.sub(r"\W", "", (entry.case.side or "")[:1] + (entry.case.view or "")) or "volume"
            wanted.append(f"{pseudonyms[entry.person]}_S{fingerprint(entry.case.study)[:4]}_{shown}")
        for entry, name in zip(new, naming.numbered(wanted, ids), strict=True):
            entry.case = replace(entry.case, id=name, patient=pseudonyms[entry.person])
        self.entries += sorted(new, key=lambda entry: entry.case.id)


def name_entries(entries: Iterable[Entry]) -> str:
    """The ids of the first few volumes, for a message."""
    names = sorted(entry.case.id for entry in entries)
    return ", ".join(names[:4]) + (f" and {len(names) - 4:,} more" if len(names) > 4 else "")


def _read_all(found: Sequence[Case], problems: list[str]) -> list[Entry]:
    entries = []
    for case in tqdm(found, "Reading headers", unit="volume", delay=2, leave=False):
        try:
            entries.append(Entry.of(case))
        except InputError as error:
            problems.append(naming.source_and_reason(case, str(error))["reason"])
    return entries


def _stated_uids(row: _Row) -> tuple[str, str]:
    series, sop = (cell if isinstance(cell := row.get(column), str) else "" for column in ("series_uid", "sop_uid"))
    return series, sop
