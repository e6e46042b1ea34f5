"""Files: atomic writes, safe names, one writer for each folder, and keys that change with content."""

import hashlib
import json
import os
import re
import sqlite3
import uuid
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import platformdirs
from filelock import FileLock, Timeout

from monai_dbt.core.errors import InputError

PathLike = str | os.PathLike[str]
_LONGEST = 60
_WORTH_REMEMBERING = 2**23  # bytes; a smaller file is read again as fast as its checksum is looked up
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
# Not filelock's is_singleton, which the version that monai[all] asks for lacks.
_locks: WeakValueDictionary[Path, Any] = WeakValueDictionary()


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
        path = folder.resolve() / ".lock"
        return _locks.setdefault(path, FileLock(path)).acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another run is writing to {folder}. Wait for it, or choose another folder.") from None


def fingerprint(content: Any) -> str:
    """32 hexadecimal digits of plain data. Anything that is not plain counts by its text."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()[:32]


def file_stamps(files: Iterable[Path]) -> list[tuple[str, int, int]]:
    """The absolute path, size and time of change of each file."""
    return [(str(file.resolve()), (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]


def content_key(paths: Path | Iterable[Path]) -> str:
    """32 hexadecimal digits that depend on the bytes of files, or of those in a folder, and on no name or place.

    A large file is read once: its checksum is kept in the user's cache folder until the file is written again.
    """
    given = [paths] if isinstance(paths, Path) else paths
    files = [file for path in given for file in (sorted(path.glob("[!.]*")) if path.is_dir() else [path])]
    return fingerprint([_remembered_checksum(file) for file in files if not file.is_dir()])


def _remembered_checksum(file: Path) -> str:
    stat = file.stat()
    if stat.st_size >= _WORTH_REMEMBERING:
        stamp = fingerprint([file.resolve(), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])
        with suppress(OSError, sqlite3.Error):  # Without a cache folder the file is simply read every time.
            store = platformdirs.user_cache_path("monai_dbt", ensure_exists=True) / "checksums.sqlite"
            with closing(sqlite3.connect(store, isolation_level=None)) as known:
                known.execute("CREATE TABLE IF NOT EXISTS files (stamp TEXT PRIMARY KEY, checksum TEXT)")
                if not (row := known.execute("SELECT checksum FROM files WHERE stamp = ?", [stamp]).fetchone()):
                    row = (checksum(file),)
                    known.execute("REPLACE INTO files VALUES (?, ?)", [stamp, *row])
                return row[0]
    return checksum(file)


def checksum(file: Path) -> str:
    """The SHA-256 of a file."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
