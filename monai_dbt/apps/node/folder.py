"""The node's folder. Each step of a case is on disk before the next begins, so a kill at any moment loses nothing.

.queue/ID        written before the image is acknowledged; removed once the case's outcome is in the journal
images/ID.dcm    the volume, or the folder ``images/ID`` for a series with a file for each slice
.journal/ID      the outcome; removed once the DICOM objects and the tables hold it
viewer/ID/       the report and the presentation state
.sent/UID        the archive has acknowledged this object
"""

import json
import os
import shutil
import threading
import time
import uuid
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from monai_dbt.core.errors import InputError, reading
from monai_dbt.core.files import lock_folder, write_json, write_text
from monai_dbt.core.results import MARK_COLUMNS, STATUS_COLUMNS
from monai_dbt.io.folders.results import FORMAT_VERSION, read_results, same_model, viewer_files
from monai_dbt.io.folders.tables import write_table

DATA = "volumes received by a DICOM node"
UNFINISHED_WAIT = 60  # A series whose sender did not sign off waits this many times as long for its other slices.
_OWN_FILES = ("about.json", "cases.csv", "marks.csv")
_COLUMNS = ("case", "image", "patient", "labelled", *STATUS_COLUMNS[1:])


@dataclass(frozen=True, eq=False)
class Arrival:
    """The latest file of a case that waits. ``unfinished`` says that more slices may be on their way."""

    name: str
    at: float
    unfinished: bool = False


class NodeFolder:
    """A dataset and its results in one ``cases.csv``, and the work that is left. Any thread may call it."""

    def __init__(self, path: Path, about: Mapping[str, Any]) -> None:
        self.path, self.about = path, {**about, "data": DATA}
        self._lock, self._held = threading.RLock(), ExitStack()
        self._queue: dict[str, Arrival] = {}
        self._rows: dict[str, dict[Any, Any]] = {}
        self._marks: dict[str, pd.DataFrame] = {}
        self._journal: set[str] = set()
        self._changes, self._changes_in_tables = 1, 0

    def open(self) -> None:
        """Take the folder, and go on from where an earlier node stopped."""
        earlier = self._earlier_about()
        self._held.enter_context(lock_folder(self.path))
        shutil.rmtree(self.path / ".incoming", ignore_errors=True)
        for name in (".incoming", ".queue", ".journal", ".sent", "images"):
            (self.path / name).mkdir(exist_ok=True)
        for partial in list(self.path.rglob(".partial-*")):
            partial.unlink()
        if (self.path / "marks.csv").exists():
            results = read_results(self.path)
            self._rows = {row["case"]: row for row in results.cases.to_dict("records")}
            self._marks = {str(name): marks for name, marks in results.marks.groupby("case")}
        for entry in (self.path / ".journal").iterdir():
            self._enter(entry.name, json.loads(entry.read_bytes()))
        if not same_model(earlier, self.about) and any(row["status"] == "ok" for row in self._rows.values()):
            raise InputError(
                f"{self.path} holds the marks of another model, or of other settings, whose scores cannot be compared "
                "with this one's. Choose another folder."
            )
        write_json(self.path / "about.json", {"format_version": FORMAT_VERSION, **self.about})
        for marker in sorted((self.path / ".queue").iterdir(), key=lambda path: path.stat().st_mtime_ns):
            if self.image(marker.name).exists():
                self._queue[marker.name] = Arrival(marker.name, time.monotonic(), bool(marker.stat().st_size))
            else:  # It was never acknowledged, so its sender still has it.
                marker.unlink()
        for name, row in self._rows.items():
            if row["status"] == "failed" and name not in self._queue and self.image(name).exists():
                self._enqueue(name, unfinished=False)

    def close(self) -> None:
        """Let another node have the folder."""
        self._held.close()

    @property
    def waiting(self) -> int:
        """The number of cases that are stored but not yet done."""
        return len(self._queue)

    @property
    def tables_are_current(self) -> bool:
        """Whether the tables hold every case as it now stands."""
        return self._changes_in_tables == self._changes

    @property
    def idle(self) -> bool:
        """Whether every case is done and in the tables."""
        with self._lock:
            return self.tables_are_current and not self._queue

    def image(self, name: str) -> Path:
        """A case's series folder or file."""
        series = self.path / "images" / name
        return series if series.is_dir() else series.with_suffix(".dcm")

    def receive(self, parts: Iterable[bytes | memoryview]) -> Path:
        """Write a file that has just arrived to where ``store`` can take it from."""
        path = self.path / ".incoming" / uuid.uuid4().hex
        try:
            with path.open("wb") as file:
                file.writelines(parts)
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            path.unlink(missing_ok=True)
            raise
        return path

    def store(self, received: Path, name: str, slice_name: str | None = None) -> bool:
        """Make a received file a case's volume, or one of its slices. False if the case has been done with it."""
        images = self.path / "images"
        target = images / name / f"{slice_name}.dcm" if slice_name else images / f"{name}.dcm"
        with self._lock:
            done = name not in self._queue and self._rows.get(name, {}).get("status") == "ok"
            if done and target.exists():
                return False
            if new := bool(slice_name) or not done:
                self._enqueue(name, unfinished=bool(slice_name))
            try:
                target.parent.mkdir(exist_ok=True)
                received.replace(target)
                _flush(images, target.parent)
            finally:
                if not self.image(name).exists():
                    self._queue.pop(name, None)
        return new

    def finish_series(self, names: Iterable[str]) -> None:
        """Note that the sender of these series has signed off."""
        with self._lock:
            for name in set(names) & set(self._queue):
                self._enqueue(name, unfinished=False)

    def next_case(self, series_wait_s: float) -> Arrival | None:
        """The case that has waited longest, of those that are whole."""
        with self._lock:
            for name, arrival in self._queue.items():
                wait = series_wait_s * (UNFINISHED_WAIT if arrival.unfinished else 1)
                if time.monotonic() - arrival.at >= wait or not self.image(name).is_dir():
                    (self.path / ".queue" / name).touch()  # If it brings the node down, the others come first.
                    return arrival
        return None

    def record(self, arrival: Arrival, row: Mapping[str, Any], marks: pd.DataFrame) -> bool:
        """Keep a case's outcome. False if more of its image came meanwhile, so that it must be done again."""
        name, entry = arrival.name, {"row": dict(row), "marks": marks.to_dict("list")}
        with self._lock:
            if self._queue.get(name) is not arrival:
                return False
            for stale in viewer_files(self.path / "viewer" / name):
                stale.unlink()
            write_json(self.path / ".journal" / name, entry)
            _flush(self.path / ".journal")
            self._enter(name, entry)
            (self.path / ".queue" / name).unlink(missing_ok=True)
            del self._queue[name]
        return True

    def recorded(self) -> dict[str, pd.DataFrame]:
        """The marks of each case that succeeded and is not yet in the tables."""
        with self._lock:
            names = [name for name in self._journal if name not in self._queue]
            return {name: self._marks[name] for name in names if self._rows[name]["status"] == "ok"}

    def write_tables(self) -> None:
        """Bring the tables up to date and empty the journal. Only the thread that records may call this.

        A new case is first listed as waiting, so whoever reads meanwhile never sees it done and without its marks.
        """
        with self._lock:
            done, waiting = dict(self._rows), {name: self._waiting_row(name) for name in self._queue}
            changes = self._changes
        self._write_cases(done | {name: self._waiting_row(name) for name in self._journal} | waiting)
        marks = [each for each in self._marks.values() if len(each)] or [pd.DataFrame(columns=MARK_COLUMNS)]
        write_table(pd.concat(marks), self.path / "marks.csv")
        self._write_cases(done | waiting)
        _flush(self.path)
        for name in list(self._journal):
            (self.path / ".journal" / name).unlink(missing_ok=True)
            self._journal.remove(name)
        self._changes_in_tables = changes

    def was_sent(self, uid: str) -> bool:
        """Whether an archive has acknowledged the object."""
        return (self.path / ".sent" / uid).exists()

    def note_sent(self, uid: str) -> None:
        """Keep the archive's acknowledgement."""
        (self.path / ".sent" / uid).touch()

    def _earlier_about(self) -> dict[str, Any]:
        about = {}
        if (path := self.path / "about.json").exists():
            with reading(path):
                about = dict(json.loads(path.read_bytes()))
        if about.get("data") != DATA and any((self.path / name).exists() for name in _OWN_FILES):
            raise InputError(f"{self.path} holds a dataset or results that no node wrote. Choose another folder.")
        return about

    def _enqueue(self, name: str, unfinished: bool) -> None:
        if name not in self._queue or self._queue[name].unfinished != unfinished:
            write_text(self.path / ".queue" / name, "unfinished" * unfinished)
            _flush(self.path / ".queue")
        self._changes += name not in self._queue
        self._queue[name] = Arrival(name, time.monotonic(), unfinished)

    def _enter(self, name: str, entry: Mapping[str, Any]) -> None:
        self._rows[name] = self._waiting_row(name) | entry["row"]
        self._marks[name] = pd.DataFrame(entry["marks"])
        self._journal.add(name)
        self._changes += 1

    def _waiting_row(self, name: str) -> dict[str, Any]:
        image = self.image(name).relative_to(self.path).as_posix()
        return {"case": name, "image": image, "labelled": False, "status": "skipped", "reason": "waiting for the model"}

    def _write_cases(self, rows: Mapping[str, Mapping[str, Any]]) -> None:
        table = pd.DataFrame(list(rows.values()))
        table = table.reindex(columns=list(dict.fromkeys([*_COLUMNS, *table])))
        write_table(table.astype(dict.fromkeys(STATUS_COLUMNS[3:], "Int64")), self.path / "cases.csv")


def _flush(*folders: Path) -> None:
    """Make the names in these folders outlast a power cut. Windows cannot open a folder for this."""
    for folder in dict.fromkeys(folders) if os.name == "posix" else ():
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
