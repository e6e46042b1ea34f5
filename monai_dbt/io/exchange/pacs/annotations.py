"""Finds annotation files of every format, and places each on its volume."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from monai_dbt.core.errors import InputError, reading
from monai_dbt.io.dicom.header import is_dicom, read_header
from monai_dbt.io.dicom.source import DicomSource
from monai_dbt.io.discovery import files_under
from monai_dbt.io.exchange.pacs import dicom_objects, regions, tables
from monai_dbt.io.exchange.pacs.catalogue import Catalogue, Entry, name_entries
from monai_dbt.io.exchange.pacs.regions import MASK_SUFFIXES, OWN_MARK, Lesion
from monai_dbt.io.folders.results import VIEWER_FILES, VIEWER_IMAGE, viewer_files
from monai_dbt.io.volumes import image_suffix, open_case

_MARKUPS, _TABLES = ".mrk.json", (".csv", ".tsv", ".xlsx", ".xls")
_OTHER_FORMATS = (".fcsv", ".mrb", ".roi", ".npy", ".npz", ".mat")  # Beside an image, any other file is the exporter's.
_FORMATS = "a NIfTI, NRRD or MetaImage mask, Slicer markups, a DICOM SEG or SR, or a table of boxes"


@dataclass
class Annotations:
    """``lesions`` has, for each volume that someone looked at, what each file says of it; that may be no lesion.

    ``doubtful`` are the volumes of annotations that could not be used: nobody knows that these are normal.
    """

    lesions: dict[Entry, dict[Path, list[Lesion]]] = field(default_factory=dict)
    doubtful: set[Entry] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_annotations(paths: Sequence[Path], catalogue: Catalogue, passed_over: Sequence[Path] = ()) -> Annotations:
    """Read files, and those in folders but the ``passed_over``. What cannot be placed is only named."""
    reader, passed = _Reader(catalogue), {path.resolve() for path in passed_over}
    for path in paths:
        files = [file for file in _files(path) if file == path or file.resolve() not in passed]
        counts = [reader.read(file, path) for file in tqdm(files, "Reading annotations", delay=2, leave=False)]
        if not any(counts):
            reader.found.problems.append(f"{path} {'holds no' if path.is_dir() else 'is no'} annotation: {_FORMATS}.")
    for file, entries in reader.unread.items():
        if entries.isdisjoint(reader.found.lesions):
            reader.found.problems.append(f"{file} seems to annotate {name_entries(entries)}, but is not {_FORMATS}.")
            reader.found.doubtful |= entries
    return reader.found


def _files(path: Path) -> list[Path]:
    """Of the viewer files that ``predict`` writes for a case, only the markups count where there are any."""
    if not path.is_dir():
        return [path]
    files = list(
        files_under(path / "viewer" if (path / "marks.csv").is_file() and (path / "viewer").is_dir() else path)
    )
    ours = {file.parent for file in files if file.name == VIEWER_FILES["slicer"]}
    shown = {file for folder in ours for file in (folder / VIEWER_IMAGE, *viewer_files(folder, ["nifti", "png"]))}
    return [file for file in files if file not in shown]


class _Reader:
    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue, self.found = catalogue, Annotations()
        self.unread: dict[Path, set[Entry]] = {}  #: files of other formats, and the volumes that they seem to be about
        self._suspects: set[Entry] = set()
        self._image_folders = {entry.files[0].parent for entry in catalogue.entries}

    def read(self, file: Path, root: Path) -> bool:
        """Add what a file says, and tell whether it is an annotation at all."""
        with self._naming_faults(file):
            if file.name.lower().endswith(_MARKUPS):
                self._markups(file, root)
            elif image_suffix(file) in MASK_SUFFIXES:
                self._place(file, self._by_name(file, root), lambda source: regions.read_mask(file, source))
            elif file.suffix.lower() in _TABLES and not file.name.startswith("~$"):  # Excel's lock file
                self._table(file)
            elif is_dicom(file):
                return self._dicom(file, root)
            else:
                may_annotate = file.parent not in self._image_folders or file.suffix.lower() in _OTHER_FORMATS
                if may_annotate and (entries := self.catalogue.named_by(file, root)):
                    self.unread[file] = entries
                return False
        return True

    @contextmanager
    def _naming_faults(self, where: object) -> Iterator[None]:
        self._suspects = set()
        try:
            with reading(str(where)):
                yield
        except InputError as error:
            self.found.problems.append(str(error) if str(error).startswith(str(where)) else f"{where}: {error}")
            self.found.doubtful |= self._suspects

    def _only(self, entries: set[Entry], unknown: str) -> Entry:
        self._suspects = entries
        if not entries:
            raise InputError(unknown)
        if len(entries) > 1:
            raise InputError(
                f"it fits {len(entries)} volumes: {name_entries(entries)}. Name it after one SOPInstanceUID or case id."
            )
        return next(iter(entries))

    def _by_name(self, file: Path, root: Path) -> Entry:
        unknown = "neither its name nor its folder's is the SeriesInstanceUID, SOPInstanceUID or case id of a volume."
        return self._only(self.catalogue.named_by(file, root), unknown)

    def _place(self, file: Path, entry: Entry, read: Callable[[DicomSource], list[Lesion]]) -> None:
        source = open_case(entry.case)
        assert isinstance(source, DicomSource)
        self._add(file, entry, read(source))

    def _add(self, file: Path, entry: Entry, lesions: list[Lesion]) -> None:
        self.found.lesions.setdefault(entry, {}).setdefault(file, []).extend(lesions)

    def _markups(self, file: Path, root: Path) -> None:
        """Slicer saves each markup to a file of its own, which then replaces that mark of the file that we wrote."""
        entry, markups = self._by_name(file, root), regions.read_markups(file)
        if file.name == VIEWER_FILES["slicer"] and file != root:
            others = (other for other in file.parent.glob(f"*{_MARKUPS}") if other != file)
            edited = {_own_mark(markup) for other in others for markup in regions.read_markups(other)} - {None}
            markups = [markup for markup in markups if _own_mark(markup) not in edited]
        ours = file.with_name(VIEWER_IMAGE).exists() or any(map(_own_mark, markups))
        if markups:  # A file without any is a detector's: Slicer saves none.
            self._place(file, entry, lambda source: regions.markup_lesions(markups, source, ours))

    def _dicom(self, file: Path, root: Path) -> bool:
        header = read_header(file, brief=True)
        modality = header.text("Modality")
        drawn = modality == "RTSTRUCT" or (modality == "PR" and dicom_objects.has_drawings(header.dataset))
        if not (drawn or modality in ("SEG", "SR")) or (header.text("Manufacturer") == "monai_dbt" and file != root):
            return False
        images, series = dicom_objects.referenced_uids(header.dataset)
        referenced = self._with_uids(images, "sop") or self._with_uids(series, "series")
        if drawn:
            self.unread |= {file: referenced} if referenced else {}
            return False
        if modality == "SEG":
            named = self.catalogue.named_by(file, root)
            entries = (referenced & named or referenced) if images else referenced or named
            entry = self._only(entries, f"it refers to an image that was not imported, {min(images, default='')}.")
            self._place(file, entry, lambda source: dicom_objects.read_segmentation(file, source))
            return True
        self._suspects = referenced
        findings = dicom_objects.read_findings(header.dataset)
        for number, finding in enumerate(findings, start=1):
            for where, part in _by_image(finding, self.catalogue).items():
                with self._naming_faults(f"{file}, finding {number}"):
                    entries = set(where) & referenced or set(where)
                    entry = self._only(entries, "it refers to an image that was not imported.")
                    self._place(file, entry, lambda source, part=part: [dicom_objects.finding_lesion(part, source)])  # type: ignore[misc]
        return bool(findings)

    def _with_uids(self, uids: set[str], kind: str) -> set[Entry]:
        return set().union(*(self.catalogue.find(uid, kind) for uid in uids))

    def _table(self, file: Path) -> None:
        bad_rows: list[str] = []
        table = tables.box_table(file, self.catalogue, bad_rows)
        if bad_rows:  # They may be about any volume that the table names.
            self.found.problems += bad_rows
            for _, row in (whole := tables.KeyedTable(file, self.catalogue, {})):
                with suppress(InputError):
                    self.found.doubtful |= whole.candidates(row)
        if table.withheld:
            self.found.notes.append(f"Not copied from {file}, as they may name a patient: {', '.join(table.withheld)}.")
        for where, row in table:
            with self._naming_faults(where):
                self._suspects = table.candidates(row)
                entry = self._only(table.narrowed(row, self._suspects), "")
                if tables.has_box(row):
                    self._add(file, entry, [tables.row_lesion(table, row, entry)])
                elif tables.is_finding(row.get("pathology")) or not row.get("labelled", True):
                    self.found.doubtful.add(entry)  # Its box has yet to be drawn.
                else:
                    self._add(file, entry, [])


def _own_mark(markup: dict) -> str | None:
    return (found := OWN_MARK.search(markup["name"])) and found[0]


def _by_image(finding: dicom_objects.Finding, catalogue: Catalogue) -> dict[frozenset[Entry], dicom_objects.Finding]:
    """A finding's part on each volume, since a report may follow one lesion through both views."""
    parts: dict[frozenset[Entry], dicom_objects.Finding] = {}
    for outline in finding.outlines:
        key = (outline.space, "space") if outline.image is None else (outline.image.ReferencedSOPInstanceUID, "sop")
        entries = frozenset(catalogue.find(str(key[0]), key[1]))
        parts.setdefault(entries, dicom_objects.Finding(finding.name, [])).outlines.append(outline)
    return parts
