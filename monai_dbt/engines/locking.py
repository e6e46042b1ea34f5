"""One writer for each output folder."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from monai_dbt.core.errors import InputError


def lock_folder(folder: Path) -> AbstractContextManager[Any]:
    """Make the folder and lock it, until the returned context is left or the process ends, however it ends.

    The same process may lock it again, so a run that was interrupted in a notebook can be restarted there.
    """
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(folder.resolve() / ".lock", is_singleton=True).acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another run is writing to {folder}. Wait for it, or choose another folder.") from None
