"""File names for case ids, which are users' text and may look like paths."""

import hashlib
import re

_LONGEST = 60
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def file_name(case: str) -> str:
    """The id itself if it is a harmless name on every system; else a cleaned form with a checksum of the id."""
    clean = re.sub(r"[^\w.-]+", "_", case)[:_LONGEST].strip(".-")
    if clean == case and case and not _RESERVED.fullmatch(case):
        return case
    checksum = hashlib.sha256(case.encode(errors="backslashreplace")).hexdigest()[:10]
    return f"{clean.replace('.', '_')[: _LONGEST - 10]}~{checksum}"
