"""Finds the cases among datasets, files and folders, and says why the rest was left."""

import filecmp
import logging
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import InputError, reading
from monai_dbt.core.files import PathLike, fingerprint
from monai_dbt.core.results import EXAM_COLUMNS
from monai_dbt.io import naming
from monai_dbt.io.dicom.header import laterality_of, read_header, study_side_and_view
from monai_dbt.io.dicom.kinds import READABLE, Kind
from monai_dbt.io.dicom.source import Item, group_series, identifying_header
from monai_dbt.io.folders.dataset import cases_table, read_cases
from monai_dbt.io.folders.results import OWN_NAMES, holds_dataset
from monai_dbt.io.pictures import PICTURE_SUFFIXES, is_stack, natural_order
from monai_dbt.io.spacing import choose_pixel_spacing, choose_slice_spacing
from monai_dbt.io.volumes import holds_dicom, image_suffix

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Found:
    """An image made of ``files``, to be named after ``path``. ``status`` is ``ok`` for one to work on.

    ``mentioned`` are the other files that ``reason`` speaks of. The rest comes from a DICOM header.
    """

    path: Path
    files: tuple[Path, ...]
    status: str = "ok"
    reason: str = ""
    mentioned: tuple[Path, ...] = ()
    series: tuple[str, ...] = ()
    exam: Mapping[str, Any] = field(default_factory=dict)
    aliases: Mapping[str, str] | None = None


def find_cases(
    inputs: PathLike | Iterable[PathLike],
    split: str | None = None,
    *,
    pixel_mm: float | None = None,
    slice_mm: float | None = None,
) -> tuple[list[Case], pd.DataFrame]:
    """Find the cases to predict on, and list what was left out and why. No DICOM pixels are decoded.

    A folder with a ``cases.csv`` is a dataset, and its cases keep their ids. Any other folder is searched to any depth
    for tomosynthesis volumes, and the id of each is its path below that folder, without the extension. A file that is
    named directly is taken if it can be read; its id is its name, with folders added where names collide.

    Args:
        inputs: one or more datasets, folders or files.
        split: take only this split of the datasets.
        pixel_mm: the pixel size of every case, instead of what its file or table says.
        slice_mm: the distance between slices, likewise.

    Returns:
        The cases, and a table of what was skipped or failed, with ``case, status, reason, source, study, side, view``.

    Examples:
        >>> cases, left_out = find_cases("cohort/images")
        >>> len(cases), cases[2].id, len(left_out)
        (8, 'sim0-00002', 0)
    """
    paths = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else [Path(path) for path in inputs]
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"{missing[0]} does not exist.")
    choose_pixel_spacing((), (1, 1), pixel_mm)  # These refuse a bad value once, and not case by case.
    choose_slice_spacing((), slice_mm)
    datasets = [path for path in paths if holds_dataset(path) or (path.suffix.lower() == ".csv" and path.is_file())]
    if split is not None and not datasets:
        raise InputError(f"The split {split!r} was asked for, but no input is a dataset (a folder with cases.csv).")
    cases = [case for path in dict.fromkeys(datasets) for case in _dataset_cases(path, split)]
    if twice := [name for name, count in Counter(case.id for case in cases).items() if count > 1]:
        raise InputError(f"The case {twice[0]!r} is in two of the datasets. Give each its own results folder.")

    others = [Path(os.path.normpath(path.absolute())) for path in paths if path not in datasets]
    roots = {file: path for path in others if path.is_dir() for file in files_under(path)}
    roots |= {path: path for path in others if not path.is_dir()}
    found, left_out = _as_cases(_scan(roots), roots, {case.id for case in cases})
    spacing: dict[str, Any] = {name: mm for name, mm in {"pixel_mm": pixel_mm, "slice_mm": slice_mm}.items() if mm}
    return [replace(case, **spacing) for case in cases + found], left_out


def files_under(folder: Path) -> Iterator[Path]:
    """Every file below a folder that is not hidden or part of results. Links are followed, but never in a circle."""
    entered = set()

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in entered:
            folders.clear()
            continue
        entered.add(real)
        passed = {"__MACOSX", *(OWN_NAMES if {"marks.csv", "about.json"} <= set(names) else ())}
        folders[:], names = (sorted(n for n in each if n[0] != "." and n not in passed) for each in (folders, names))
        yield from (Path(parent, name) for name in names)


def _dataset_cases(path: Path, split: str | None) -> list[Case]:
    dataset, root = read_cases(path), cases_table(path).absolute().parent
    if not len(chosen := dataset if split is None else dataset.split(split)):
        known = ", ".join(dataset.cases["split"].dropna().unique()) if "split" in dataset.cases else "none"
        raise InputError(f"{path} has no cases in the split {split!r}. Its splits: {known}.")
    return [naming.FoundCase(**vars(case), root=root) for case in chosen]


def _as_cases(
    found: list[_Found], roots: Mapping[Path, Path], taken: Collection[str]
) -> tuple[list[Case], pd.DataFrame]:
    """Name what was found. A file without a header of its own may lie in the folder of any of the patients."""
    anyone = {word: alias for entry in found for word, alias in (entry.aliases or {}).items()}
    found = [replace(entry, aliases=anyone) if entry.aliases is None else entry for entry in found]
    found.sort(key=lambda entry: natural_order(entry.path))
    used, unused = ([entry for entry in found if (entry.status == "ok") is wanted] for wanted in (True, False))
    cases: list[Case] = []
    for name, entry in zip(_ids(used, roots, taken), used, strict=True):
        first, root = entry.files[0], roots[entry.files[0]]
        image, files = (first, ()) if len(entry.files) == 1 else (first.parent, entry.files)
        aliases = naming.aliases_in(entry.files, entry.aliases or {})
        cases.append(
            naming.FoundCase(name, image, files=files, root=root, searched=root != first, aliases=aliases, **entry.exam)
        )
    rows = []
    for name, entry in zip(_ids(unused, roots, {*taken, *(case.id for case in cases)}), unused, strict=True):
        root, paths = roots[entry.files[0]], (entry.path, *entry.files, *entry.mentioned)
        reason = naming.without_paths(entry.reason, paths, root, anyone) if entry.mentioned else entry.reason
        source = naming.shown_path(entry.path, root, entry.aliases or {})
        rows.append({"case": name, "status": entry.status, "reason": reason, "source": source, **entry.exam})
    return cases, pd.DataFrame(rows, columns=["case", "status", "reason", *EXAM_COLUMNS], dtype=str)


def _ids(found: Sequence[_Found], roots: Mapping[Path, Path], taken: Collection[str]) -> list[str]:
    parts, depths, marks = [], [], []
    for entry in found:
        root, name, suffix = roots[entry.files[0]], entry.path.name, image_suffix(entry.path)
        stem = name[: len(name) - len(suffix)].strip() or name
        *folders, masked = (naming.without_names(each, entry.aliases or {}) for each in (*entry.path.parts[1:-1], stem))
        parts.append((*folders, stem if root == entry.files[0] == entry.path else masked))
        depths.append(max(len(entry.path.parts) - len(root.parts), 1))
        marks.append(f"-{fingerprint(entry.series)[:8]}" if len(entry.files) > 1 else suffix)
    return naming.unique_ids(parts, depths, marks, taken)


def _scan(roots: Mapping[Path, Path]) -> list[_Found]:
    """``roots`` gives the input that led to each file: a folder, or the file itself."""
    named = {file for file, root in roots.items() if file == root}
    found, items, pictures = [], [], []
    for file in tqdm(roots, "Looking at files", unit="file", delay=2, leave=False):
        suffix = image_suffix(file)
        try:
            if holds_dicom(file):
                items.append(Item.read(file))
            elif suffix in PICTURE_SUFFIXES and file not in named:
                pictures.append(file)
            elif suffix or file in named:  # if it is damaged, it fails when it is opened
                found.append(_Found(file, (file,)))
            else:
                found.append(_Found(file, (file,), "skipped", "not an image file"))
        except InputError as error:
            found.append(_Found(file, (file,), "failed", str(error), (file,)))
    damaged = {entry.path.parent: entry.path for entry in found if entry.status == "failed"}
    with_dicom = {roots[item.path] for item in items}
    beside = "a picture among DICOM files; name the file itself to use it"
    found += [_Found(file, (file,), "skipped", beside) for file in pictures if roots[file] in with_dicom]
    return (
        found
        + _dicom_images(items, named, damaged)
        + _picture_images([f for f in pictures if roots[f] not in with_dicom])
    )


def _dicom_images(items: Sequence[Item], named: set[Path], damaged: dict[Path, Path]) -> list[_Found]:
    """``damaged`` gives, for a folder, a file whose header cannot be read."""
    found = []
    first_copy: dict[str, Path] = {}
    for group in tqdm(group_series(items), "Looking at images", unit="image", delay=2, leave=False):
        item, files = group[0], tuple(item.path for item in group)
        entry = _Found(item.path if len(files) == 1 else item.path.parent, files, series=item.series)
        if item.kind is Kind.SLICE and (bad := damaged.get(item.path.parent)):
            reason = f"{bad} is damaged and may be a slice of this series. Replace or remove it."
            entry = replace(entry, status="failed", reason=reason, mentioned=(bad,))
        elif item.path in named:
            if item.kind not in READABLE:
                reason = f"{item.path} is {item.description}."
                entry = replace(entry, status="failed", reason=reason, mentioned=(item.path,))
        elif item.kind is not Kind.VOLUME and (item.kind is not Kind.SLICE or len(files) == 1):
            remedy = "; name the file itself to use it" if item.kind in READABLE else ""
            entry = replace(entry, status="skipped", reason=item.description + remedy)
        elif _is_copy(item.path, first := first_copy.setdefault(item.instance, item.path)):
            entry = replace(entry, status="skipped", reason=f"a copy of {first}", mentioned=(first,))
        found.append(_with_exam(entry))
    return found


def _with_exam(entry: _Found) -> _Found:
    with suppress(InputError), reading(entry.path):  # A spoilt header fails its case when the image is opened.
        header = identifying_header(entry.files[0])
        entry = replace(entry, aliases=naming.name_aliases(header))
        if entry.status == "ok" and header.frames > 1 and not laterality_of(header):  # Each frame may state it.
            header = read_header(entry.files[0])
        entry = replace(entry, exam=study_side_and_view(header))
    return entry


def _is_copy(file: Path, first: Path) -> bool:
    """Careless anonymisers give different images one SOPInstanceUID, so that alone does not prove a copy."""
    return file != first and filecmp.cmp(first, file, shallow=False)


def _picture_images(files: Sequence[Path]) -> list[_Found]:
    """The pictures of a folder are one stack if they are of one size and their names count up one by one."""
    folders: dict[Path, list[Path]] = {}
    for file in files:
        folders.setdefault(file.parent, []).append(file)
    found = []
    for folder, pictures in folders.items():
        if is_stack(folder, pictures):
            logger.info(f"{folder}: {len(pictures)} numbered pictures are taken as the slices of one volume.")
            found.append(_Found(folder, tuple(pictures)))
        else:
            found += [_Found(file, (file,)) for file in pictures]
    return found
