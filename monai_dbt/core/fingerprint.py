"""Short keys that change when settings or files do."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any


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
