"""How results name an image: by a stable id and a path, with no patient's name and no folder above the input."""

import hashlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import InputError, reading
from monai_dbt.core.files import fingerprint
from monai_dbt.core.results import Results
from monai_dbt.io.dicom.header import Header, is_dicom, read_header

_WORD = re.compile(r"[^\W\d_]{2,}")
_FOLDERS_FROM_THE_TOP = re.compile(r"""(?<![^\s'"(])(?:[A-Za-z]:)?(?:[/\\]+[^\s/\\'"]+)+[/\\]+""")
_SAMPLE_BYTES = 2**16


@dataclass(frozen=True)
class FoundCase(Case):
    """A case that knows the input folder, ``root``, below which it lies.

    ``searched`` tells a case that was found by searching that folder from one that was named or listed. ``aliases``
    pairs each word of a patient's name in its path with the word that stands for it.
    """

    root: Path | None = None
    searched: bool = False
    aliases: tuple[tuple[str, str], ...] = ()


def name_aliases(header: Header) -> dict[str, str]:
    """A meaningless word for each word of the patient's name. A name that is a code already needs none."""
    name = unicodedata.normalize("NFC", header.text("PatientName")).casefold()
    if re.search("[0-9]", name) or name == header.text("PatientID").casefold():
        return {}
    words = _WORD.findall(name)
    words += ["".join(words[:2]), "".join(words[1::-1])]
    words += [re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", word)) for word in words]
    secret = [header.text("PatientID"), header.text("PatientBirthDate")]  # or a list of names would undo the alias
    return {word: f"anon{fingerprint([word, secret])[:6]}" for word in words if word}


def aliases_in(paths: Iterable[Path], aliases: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """Those of the aliases that the paths need."""
    words = _WORD.findall(unicodedata.normalize("NFC", " ".join(map(str, paths))).casefold())
    return tuple((word, aliases[word]) for word in dict.fromkeys(words) if word in aliases)


def without_names(text: str, aliases: Mapping[str, str]) -> str:
    """The text with each word of a patient's name replaced by its alias."""
    masked = _WORD.sub(
        lambda word: aliases.get(word[0].casefold(), word[0]), plain := unicodedata.normalize("NFC", text)
    )
    return text if masked == plain else masked


def shown_path(path: Path, root: Path | None, aliases: Mapping[str, str]) -> str:
    """The path below the input folder, or only its last part where it lies elsewhere."""
    path, root = (Path(os.path.abspath(each)) for each in (path, root or path))  # noqa: PTH100 - links stay as named
    return without_names(path.relative_to(root).as_posix() if root in path.parents else path.name, aliases)


def without_paths(message: str, paths: Iterable[Path], root: Path | None, aliases: Mapping[str, str]) -> str:
    """A message in which these paths are as ``shown_path`` gives them, and any other path is cut to its last part."""
    shown = {text: shown_path(path, root, aliases) for path in paths for text in (str(path), str(path.resolve()))}
    shown |= {Path(text).name: without_names(Path(text).name, aliases) for text in shown if Path(text).name}
    known = "|".join(map(re.escape, sorted((text for text in shown if text in message), key=len, reverse=True)))
    if known:
        message = re.sub(rf"(?<![\w/])(?:{known})(?!\w)", lambda found: shown[found[0]], message)
    return _FOLDERS_FROM_THE_TOP.sub("", message)


def source_and_reason(case: Case, reason: str = "") -> dict[str, Any]:
    """A case's ``source``, and the ``reason`` why it failed, as results show them."""
    paths, aliases = _paths_and_aliases(case)
    root = case.root if isinstance(case, FoundCase) else None
    source = shown_path(case.image, root, aliases) if isinstance(case.image, Path) else None
    return {"source": source, "reason": reason and without_paths(reason, paths, root, aliases)}


def without_patient(case: Case, error: object) -> str:
    """A message about a case's image, without the patient's name that its path may hold."""
    return without_names(str(error), _paths_and_aliases(case)[1])


def _paths_and_aliases(case: Case) -> tuple[list[Path], dict[str, str]]:
    paths = [path for path in (case.image, *case.files, case.projections) if isinstance(path, Path)]
    aliases = dict(case.aliases) if isinstance(case, FoundCase) else {}
    if isinstance(case.image, Path):
        with suppress(InputError), reading(case.image):
            files = case.files or (sorted(case.image.iterdir()) if case.image.is_dir() else [case.image])
            paths += files
            if first := next(filter(is_dicom, files), None):
                aliases = name_aliases(read_header(first, brief=True)) | aliases
    return paths, aliases


def input_keys(cases: Iterable[Case]) -> list[str]:
    """A checksum of the path of each folder that was searched, by which a later run knows that it is the same."""
    roots = {case.root for case in cases if isinstance(case, FoundCase) and case.searched and case.root}
    return sorted(fingerprint(str(root.resolve()))[:16] for root in roots)


def with_earlier_ids(cases: Sequence[Case], earlier: Results, taken: Collection[str] = ()) -> list[Case]:
    """The cases of a searched folder with the ids that its earlier results gave to the same images.

    An image so keeps its id when it is moved within the folder, and a series when another arrives beside it.
    No case gets one of the ids in ``taken``.
    """
    if "image_key" not in earlier.cases or not set(input_keys(cases)) & set(earlier.about.get("input_keys", ())):
        return list(cases)
    rows = earlier.cases.dropna(subset="image_key").drop_duplicates("image_key", keep=False)
    known, kept = dict(zip(rows["image_key"], rows["case"], strict=True)), {}
    searched = {case.id: case for case in cases if isinstance(case, FoundCase) and case.searched}
    taken = {*taken, *(case.id for case in cases if case.id not in searched)}
    for case in searched.values():
        with suppress(OSError):
            name = known.pop(image_key(case.files or [Path(str(case.image))]), None)
            if name is not None and name not in taken:
                kept[case.id] = name
    new = [name for name in searched if name not in kept]
    kept |= dict(zip(new, numbered(new, {*taken, *kept.values()}), strict=True))
    return [replace(case, id=kept.get(case.id, case.id)) for case in cases]


def unique_ids(
    parts: Sequence[tuple[str, ...]], depths: Sequence[int], marks: Sequence[str], taken: Collection[str]
) -> list[str]:
    """An id for each path: its last ``depths`` ``parts``, with as many folders before them as tell it from the others.

    Paths that no folder tells apart, such as two series in one folder, each get their own of ``marks`` as an ending.
    """
    depths = list(depths)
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
    counts = Counter([*names, *taken])
    return numbered([name + mark * (counts[name] > 1) for name, mark in zip(names, marks, strict=True)], taken)


def numbered(names: Iterable[str], taken: Collection[str]) -> list[str]:
    """The names, with ``-2``, ``-3`` and so on after those that are already in use."""
    used, repeats, unique = set(taken), Counter[str](), []
    for wanted in names:
        name = wanted
        while name in used:
            repeats[wanted] += 1
            name = f"{wanted}-{repeats[wanted] + 1}"
        used.add(name)
        unique.append(name)
    return unique


def image_key(files: Iterable[Path]) -> str:
    """16 digits by which an image is known under any name. They come from each file's size, start, middle and end."""
    digests = []
    for file in files:
        digest = hashlib.sha256(str(size := file.stat().st_size).encode())
        with file.open("rb") as stream:
            for start in (0, size // 2, max(size - _SAMPLE_BYTES, 0)):
                stream.seek(start)
                digest.update(stream.read(_SAMPLE_BYTES))
        digests.append(digest.hexdigest())
    return fingerprint(sorted(digests))[:16]
