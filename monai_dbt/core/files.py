"""Files: atomic writes, safe names, one writer for each folder, and keys that change with content."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from monai_dbt.core.errors import InputError

PathLike = str | os.PathLike[str]
_LONGEST = 60
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a hidden path, with the same suffix, that replaces ``path`` when the block ends without error."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name[-200:]}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: PathLike, content: Any) -> None:
    """Write strict JSON (no NaN) atomically."""
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def file_name(case: str) -> str:
    """The id itself if it is a harmless name on every system; else a cleaned form with a checksum of the id."""
    clean = re.sub(r"[^\w.-]+", "_", case)[:_LONGEST].strip(".-")
    if clean == case and case and not _RESERVED.fullmatch(case):
        return case
    checksum = hashlib.sha256(case.encode(errors="backslashreplace")).hexdigest()[:10]
    return f"{clean.replace('.', '_')[: _LONGEST - 10]}~{checksum}"


def lock_folder(folder: Path) -> AbstractContextManager[Any]:
    """Make the folder and lock it, until the returned context is left or the process ends, however it ends.

    The same process may lock it again, so a run that was interrupted in a notebook can be restarted there.
    """
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(folder.resolve() / ".lock", is_singleton=True).acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another run is writing to {folder}. Wait for it, or choose another folder.") from None


def fingerprint(content: Any) -> str:
    """32 hexadecimal digits of plain data. Anything that is not plain counts by its text."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()[:32]


def file_stamps(files: Iterable[Path]) -> list[tuple[str, int, int]]:
    """The absolute path, size and time of change of each file."""
    return [(str(file.resolve()), (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]


def checksum(file: Path) -> str:
    """The SHA-256 of a file."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
