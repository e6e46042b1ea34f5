"""Sends the node's DICOM objects to an archive, and tries again until the archive has acknowledged each."""

import logging
import re
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import pydicom
from pydicom import uid
from pynetdicom import AE, Association
from pynetdicom.status import code_to_category

from monai_dbt.apps.node.folder import NodeFolder
from monai_dbt.core.errors import InputError, reading

logger = logging.getLogger(__name__)

LONGEST_PAUSE_S = 60.0
TITLE = r"[!-\[\]-~](?:[ -\[\]-~]{0,14}[!-\[\]-~])?"  # 1 to 16 printable characters, no backslash
_ALREADY_STORED = 0x0111


class Archive(NamedTuple):
    """Where reports go."""

    title: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Archive":
        """Read ``TITLE@HOST:PORT``. An IPv6 address stands in square brackets."""
        parts = re.fullmatch(rf"({TITLE})@(?:\[([0-9A-Fa-f:]+)\]|([\w.-]+)):([0-9]{{1,5}})", text)
        if not parts or not 0 < int(parts[4]) < 2**16:
            raise InputError(
                f"The archive {text!r} is not of the form TITLE@HOST:PORT, such as ORTHANC@127.0.0.1:4242. "
                "A title has at most 16 characters."
            )
        return cls(parts[1], parts[2] or parts[3], int(parts[4]))

    def __str__(self) -> str:
        return f"{self.title}@{self.host}:{self.port}"


class Sender:
    """The objects that wait for the archive. One thread calls ``run``, and any may ``add`` to them."""

    def __init__(self, folder: NodeFolder, title: str, archive: Archive) -> None:
        self._folder, self.archive = folder, archive
        self._waiting: dict[Path, str] = {}
        self._lock, self._added, self._said = threading.Lock(), threading.Event(), ""
        self._entity = AE(title)
        self._entity.connection_timeout = 10
        for kind in (uid.ComprehensiveSRStorage, uid.GrayscaleSoftcopyPresentationStateStorage):
            self._entity.add_requested_context(kind, [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])

    @property
    def waiting(self) -> int:
        """The number of objects that the archive has not acknowledged."""
        return len(self._waiting)

    def add(self, paths: Iterable[Path]) -> None:
        """Send those of the files that no archive has acknowledged yet."""
        for path in paths:
            try:
                with reading(path):
                    instance = str(pydicom.filereader.read_file_meta_info(path).MediaStorageSOPInstanceUID)
            except InputError as error:
                logger.warning(f"Not sent: {error}")
                continue
            with self._lock:
                if not self._folder.was_sent(instance):
                    self._waiting[path] = instance
        self._added.set()

    def run(self, stopping: threading.Event) -> None:
        """Send until ``stopping`` is set and ``add`` is called. After a failure the pause doubles, up to a minute."""
        pause = 1.0
        while not stopping.is_set():
            self._added.clear()
            try:
                trouble = self._send_waiting(stopping) if self._waiting else ""
            except OSError as error:
                trouble = str(error.strerror or error)
            if trouble and trouble != self._said:
                logger.warning(f"Cannot send to {self.archive}: {trouble}. The reports are kept, and will be sent.")
            self._said, pause = trouble, min(2 * pause, LONGEST_PAUSE_S) if trouble else 0.5
            if not stopping.is_set():
                self._added.wait(pause if trouble else None)

    def _send_waiting(self, stopping: threading.Event) -> str:
        """What went wrong, if anything. An object that the archive refuses does not hold up the others."""
        association = self._entity.associate(self.archive.host, self.archive.port, ae_title=self.archive.title)
        if not association.is_established:
            if association.is_rejected:
                return f"it does not accept its own title or ours, {self._entity.ae_title}, or is busy"
            return "it takes neither kind of object" if association.rejected_contexts else "it does not answer"
        trouble = ""
        try:
            with self._lock:
                waiting = list(self._waiting.items())
            for path, instance in waiting:
                if stopping.is_set():
                    break
                if not association.is_established:
                    return "it broke off the connection"
                trouble = self._send(association, path, instance) or trouble
        finally:
            association.release()
        return trouble

    def _send(self, association: Association, path: Path, instance: str) -> str:
        dataset = pydicom.dcmread(path) if path.exists() else None
        if dataset is not None and dataset.SOPInstanceUID == instance:  # Else a newer outcome has replaced it.
            try:
                status = association.send_c_store(dataset).get("Status")
            except ValueError:
                return f"it does not take {dataset.SOPClassUID.name}"
            except RuntimeError:
                status = None
            if status is None:
                return "it broke off the connection"
            if status != _ALREADY_STORED and code_to_category(status) not in ("Success", "Warning"):
                return f"it answers with the status {status:04X}"
            self._folder.note_sent(instance)
            logger.info(f"{path.parent.name}: sent {path.name}.")
        with self._lock:
            if self._waiting.get(path) == instance:
                del self._waiting[path]
        return ""
