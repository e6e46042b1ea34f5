"""Finds the cases among datasets, files and folders, and says why the rest was left."""

import filecmp
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
from tqdm import tqdm

from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike
from monai_dbt.io.dicom.kinds import READABLE, Kind
from monai_dbt.io.dicom.source import Item, group_series
from monai_dbt.io.folders.dataset import read_cases
from monai_dbt.io.pictures import PICTURE_SUFFIXES, PictureSource, natural_order
from monai_dbt.io.volumes import holds_dicom, image_suffix

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Found:
    """An image made of ``files``, to be named after ``path``. ``status`` is ``ok`` for one to work on."""

    path: Path
    files: tuple[Path, ...]
    status: str = "ok"
    reason: str = ""


def find_cases(inputs: PathLike | Iterable[PathLike], split: str | None = None) -> tuple[list[Case], pd.DataFrame]:
    """The cases to work on, and a table (``case, status, reason``) of what was skipped or failed. Decodes no pixels.

    A folder with a ``cases.csv`` is a dataset, of which ``split`` chooses a part. Other folders are searched to any
    depth for tomosynthesis volumes. A file that is named directly is taken if it can be read, and fails otherwise.
    """
    paths = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else [Path(path) for path in inputs]
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"{missing[0]} does not exist.")
    datasets = [path for path in paths if (path / "cases.csv").is_file() or path.suffix.lower() == ".csv"]
    if split is not None and not datasets:
        raise InputError(f"The split {split!r} was asked for, but no input is a dataset (a folder with cases.csv).")
    cases = [case for path in dict.fromkeys(datasets) for case in _dataset_cases(path, split)]
    if twice := [name for name, count in Counter(case.id for case in cases).items() if count > 1]:
        raise InputError(f"The case {twice[0]!r} is in two of the datasets. Give each its own results folder.")

    found = _scan([Path(os.path.normpath(path.absolute())) for path in paths if path not in datasets])
    found.sort(key=lambda entry: natural_order(entry.path))
    left = []
    for name, entry in zip(_names(found, {case.id for case in cases}), found, strict=True):
        if entry.status != "ok":
            left.append((name, entry.status, entry.reason))
        elif len(entry.files) == 1:
            cases.append(Case(name, entry.files[0]))
        else:
            cases.append(Case(name, entry.files[0].parent, files=entry.files))
    return cases, pd.DataFrame(left, columns=["case", "status", "reason"], dtype=str)


def files_under(folder: Path) -> Iterator[Path]:
    """Every file below a folder that is not hidden or among results. Links are followed, but never in a circle."""
    entered = set()

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in entered or {"marks.csv", "about.json"} <= set(names):
            folders.clear()
            continue
        entered.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def _dataset_cases(path: Path, split: str | None) -> list[Case]:
    dataset = read_cases(path)
    if split is None:
        return list(dataset)
    if not (cases := list(dataset.split(split))):
        known = ", ".join(dataset.cases["split"].dropna().unique()) if "split" in dataset.cases else "none"
        raise InputError(f"{path} has no cases in the split {split!r}. Its splits: {known}.")
    return cases


def _scan(paths: Sequence[Path]) -> list[_Found]:
    named = {path for path in paths if not path.is_dir()}
    roots = {file: path for path in paths for file in (files_under(path) if path.is_dir() else [path])}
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
            found.append(_Found(file, (file,), "failed", str(error)))
    damaged = {entry.path.parent: entry.path.name for entry in found if entry.status == "failed"}
    with_dicom = {roots[item.path] for item in items}
    beside = "a picture among DICOM files; name the file itself to use it"
    found += [_Found(file, (file,), "skipped", beside) for file in pictures if roots[file] in with_dicom]
    return (
        found
        + _dicom_images(items, named, damaged)
        + _picture_images([f for f in pictures if roots[f] not in with_dicom])
    )


def _dicom_images(items: Sequence[Item], named: set[Path], damaged: dict[Path, str]) -> list[_Found]:
    """``damaged`` names, for a folder, a file whose header cannot be read."""
    found = []
    first_copy: dict[str, Path] = {}
    for group in group_series(items):
        item, files = group[0], tuple(item.path for item in group)
        entry = _Found(item.path if len(files) == 1 else item.path.parent, files)
        if item.kind is Kind.SLICE and item.path.parent in damaged:
            reason = f"{damaged[item.path.parent]} is damaged and may be a slice of this series. Replace or remove it."
            entry = replace(entry, status="failed", reason=reason)
        elif item.path in named:
            if item.kind not in READABLE:
                entry = replace(entry, status="failed", reason=f"{item.path.name} is {item.description}.")
        elif item.kind is not Kind.VOLUME and (item.kind is not Kind.SLICE or len(files) == 1):
            remedy = "; name the file itself to use it" if item.kind in READABLE else ""
            entry = replace(entry, status="skipped", reason=item.description + remedy)
        elif _is_copy(item.path, first := first_copy.setdefault(item.instance, item.path)):
            entry = replace(entry, status="skipped", reason=f"a copy of {first.parent.name}/{first.name}")
        found.append(entry)
    return found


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
        if _is_stack(folder, pictures):
            logger.info(f"{folder}: {len(pictures)} numbered pictures are taken as the slices of one volume.")
            found.append(_Found(folder, tuple(pictures)))
        else:
            found += [_Found(file, (file,)) for file in pictures]
    return found


def _is_stack(folder: Path, pictures: Sequence[Path]) -> bool:
    parts = [re.fullmatch(r"(|.*[^0-9])([0-9]+)([^0-9]*)", file.name) for file in pictures]
    numbers = sorted(int(part[2]) for part in parts if part)
    if len(pictures) < 2 or len({part and (part[1], part[3]) for part in parts}) > 1 or not numbers:
        return False
    if numbers != list(range(numbers[0], numbers[0] + len(numbers))):
        return False
    try:
        PictureSource(folder, pictures)
    except InputError as error:
        return error.__cause__ is not None  # a damaged slice fails its volume; pictures that differ are no stack
    return True


def _names(found: Sequence[_Found], taken: set[str]) -> list[str]:
    """Each name without its extension, with as many folders before it as tell it from the others."""
    parts = []
    for entry in found:
        name = entry.path.name
        stem = name[: len(name) - len(image_suffix(entry.path))].strip() or name
        parts.append((*entry.path.parent.parts[1:], stem))
    depths = [1] * len(parts)
    while True:
        names = ["/".join(part[-depth:]).strip() for part, depth in zip(parts, depths, strict=True)]
        holders: dict[str, set[tuple[str, ...]]] = {name: {()} for name in taken}
        for name, part in zip(names, parts, strict=True):
            holders.setdefault(name, set()).add(part)
        longer = [i for i, name in enumerate(names) if len(holders[name]) > 1 and depths[i] < len(parts[i])]
        if not longer:
            break
        for index in longer:
            depths[index] += 1
    used, unique, repeats = set(taken), {}, Counter[str]()
    for index in sorted(range(len(names)), key=lambda index: found[index].status != "ok"):  # these keep plain names
        name = names[index]
        while name in used:
            repeats[names[index]] += 1
            name = f"{names[index]}-{repeats[names[index]] + 1}"
        used.add(name)
        unique[index] = name
    return [unique[index] for index in range(len(names))]
