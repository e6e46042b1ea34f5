"""The node itself: one thread receives for each sender, one runs the model, and one sends to the archive."""

import logging
import math
import re
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import pandas as pd

from monai_dbt import __version__
from monai_dbt.apps.node.folder import Arrival, NodeFolder
from monai_dbt.apps.node.receiving import Limits, Receiver, is_loopback
from monai_dbt.apps.node.sending import TITLE, Archive, Sender
from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import InputError, reading, unknown_name
from monai_dbt.core.files import PathLike, fingerprint
from monai_dbt.core.results import cautions, marks_to_show
from monai_dbt.detectors.base import Detector
from monai_dbt.engines.workflows.predict import outcome_of, results_of
from monai_dbt.engines.workflows.viewer_files import DICOM_FORMATS, write_outputs
from monai_dbt.io.dicom.header import read_header, study_side_and_view
from monai_dbt.io.folders.results import viewer_files
from monai_dbt.io.naming import FoundCase

logger = logging.getLogger(__name__)

_TABLE_PAUSE = 10  # The tables are written whole, so the node pauses this many times as long as that took.


class Node:
    """A DICOM node that finds masses in the volumes sent to it. It runs in the background, within a ``with`` block.

    A volume is on disk before it is acknowledged, and a node that starts in the same folder goes on with what is left.
    The folder is both a dataset and its results.

    Args:
        detector: what ``load_detector`` returns, or any other ``Detector``.
        out_dir: the folder for the volumes, their marks and their DICOM objects.
        port: the port to listen on. With 0, a free one is chosen; ``port`` then tells which.
        send_to: the archive that gets the reports, as ``TITLE@HOST:PORT``. Without it, nothing is sent.
        host: the address to listen on. Any other than loopback needs ``callers``.
        callers: the AE titles that may call. By default, any program on this machine may.
        title: the node's own AE title.
        formats: the objects to make: ``sr``, ``gsps`` or both.
        threshold: show every mark from this score, instead of those that reach the model's operating threshold.
        series_wait_s: a series with a file for each slice counts as whole when none has come for this long.
        limits: the limits on size, queue and disk.

    Examples:
        >>> from monai_dbt import load_detector
        >>> with Node(load_detector("model"), "received", port=0) as node:
        ...     node.wait_until_idle(timeout=10)
        True
    """

    def __init__(
        self,
        detector: Detector,
        out_dir: PathLike,
        port: int = 11112,
        send_to: str | None = None,
        *,
        host: str = "127.0.0.1",
        callers: Sequence[str] = (),
        title: str = "MONAI_DBT",
        formats: Sequence[str] = DICOM_FORMATS,
        threshold: float | None = None,
        series_wait_s: float = 60.0,
        limits: Limits = Limits(),  # noqa: B008 - it is frozen
    ) -> None:
        callers = [callers] if isinstance(callers, str) else callers
        if not is_loopback(host) and not callers:
            raise InputError(f"Other machines can reach {host!r}, so name the AE titles that may call (callers).")
        if bad := [each for each in (title, *callers) if not re.fullmatch(TITLE, each)]:
            raise InputError(f"{bad[0]!r} is not an AE title, which has 1 to 16 ASCII characters and no backslash.")
        if unknown := [name for name in formats if name not in DICOM_FORMATS]:
            raise unknown_name("format", unknown[0], DICOM_FORMATS)
        if math.isnan(threshold or 0) or not series_wait_s >= 0:
            raise InputError("The threshold must be a number, and the wait for a series a number from 0.")
        self.detector, self.host, self.port, self.title, self.limits = detector, host, port, title, limits
        self.formats, self.threshold, self.series_wait_s = formats, threshold, series_wait_s
        self._folder = NodeFolder(Path(out_dir).absolute(), {**detector.describe(), "version": __version__})
        self._arrived, self._stopping, self._running = threading.Event(), threading.Event(), ExitStack()
        self._receiver = Receiver(self._folder, title, callers, limits, self._arrived)
        self._sender = None if send_to is None else Sender(self._folder, title, Archive.parse(send_to))
        self._reported: set[str] = set()
        self._error: BaseException | None = None

    def __enter__(self) -> Self:
        self._stopping.clear()
        with ExitStack() as running:
            running.callback(self._folder.close)
            self._folder.open()
            self.port = self._receiver.listen(self.host, self.port)
            threads = [self._start(self._work)] + ([self._start(self._send)] if self._sender else [])
            running.callback(self._stop, threads)
            self._running = running.pop_all()
        logger.info(f"Listening as {self.title} on {self.host}, port {self.port}. Limits: {self.limits}.")
        logger.info(
            f"Reports go to {self._sender.archive}." if self._sender else "No archive is named: nothing is sent."
        )
        for caution in cautions(self._folder.about):
            logger.warning(caution)
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()
        if self._error:
            raise self._error

    def wait(self) -> None:
        """Block for as long as the node runs, which is until an interruption or a fault of its own."""
        while not self._stopping.wait(1):
            pass

    def wait_until_idle(self, timeout: float) -> bool:
        """Whether, within this many seconds, all volumes are done, in the tables and reported to the archive."""
        end = time.monotonic() + timeout
        while not self._folder.idle or (self._sender and self._sender.waiting):
            if time.monotonic() > end or self._stopping.wait(0.02):
                return False
        return True

    def _start(self, job: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                job()
            except BaseException as error:  # A node that only seemed to work would go on taking volumes.
                self._error = error
                self._stopping.set()

        thread = threading.Thread(target=guarded, name=f"monai_dbt node{job.__name__}", daemon=True)
        thread.start()
        return thread

    def _stop(self, threads: Sequence[threading.Thread]) -> None:
        self._receiver.stop()
        self._stopping.set()
        self._arrived.set()
        if self._sender:
            self._sender.add([])
        for thread in threads:
            thread.join()

    def _send(self) -> None:
        assert self._sender is not None
        self._sender.run(self._stopping)

    def _work(self) -> None:
        tables_due = 0.0
        if self._sender:
            for folder in sorted(self._folder.path.glob("viewer/*")):
                self._sender.add(viewer_files(folder, self.formats))
        while True:
            self._arrived.clear()
            last, arrival = self._stopping.is_set(), None
            try:
                if not last and (arrival := self._folder.next_case(self.series_wait_s)):
                    self._detect(arrival)
                self._report()
                if not self._folder.tables_are_current and (last or time.monotonic() >= tables_due):
                    started = time.monotonic()
                    self._folder.write_tables()
                    tables_due = time.monotonic() + _TABLE_PAUSE * (time.monotonic() - started)
            except OSError as error:
                logger.warning(f"Cannot write to {self._folder.path}: {error.strerror}. Nothing is lost; trying again.")
                self._stopping.wait(10)
            if last:
                return
            if not arrival:
                self._arrived.wait(0.25)

    def _case(self, name: str) -> Case:
        return FoundCase(name, self._folder.image(name), root=self._folder.path)

    def _detect(self, arrival: Arrival) -> None:
        case, image = self._case(arrival.name), self._folder.image(arrival.name)
        files = sorted(image.iterdir()) if image.is_dir() else [image]
        if image.is_dir() and len(files) < 2:
            row: dict[str, Any] = {"status": "skipped", "reason": "a series of one image, which is not a volume"}
            marks, outcome = pd.DataFrame(), row["reason"]
        else:
            results = results_of([outcome_of(self.detector, case, next(self.detector.detect_each([case])))], {})
            # In a dataset's table, these columns would replace the spacing that the file gives.
            cells = results.cases.drop(columns=["pixel_mm", "slice_mm"]).to_dict("records")[0]
            row, marks = {str(name): cell for name, cell in cells.items() if not pd.isna(cell)}, results.marks
            outcome = "failed, so no report is made"
            if row["status"] == "ok":
                outcome = marks_to_show(marks, self._folder.about, row["slices"], self.threshold)[1].removesuffix(".")
        if self._folder.record(arrival, {"patient": case.id} | _exam_of(files) | row, marks):
            self._reported.discard(case.id)
            logger.info(f"{case.id}: {outcome}. {self._folder.waiting:,} waiting.")

    def _report(self) -> None:
        """Objects that exist are never made again, since the archive may have them."""
        folder, recorded = self._folder.path / "viewer", self._folder.recorded()
        self._reported &= set(recorded)
        for name in sorted(set(recorded) - self._reported):
            missing = [each for each in self.formats if not viewer_files(folder / name, [each])]
            try:
                write_outputs(self._case(name), recorded[name], folder, missing, self._folder.about, self.threshold)
            except InputError as error:
                logger.warning(f"{name}: {error}")
            if self._sender:
                self._sender.add(viewer_files(folder / name, self.formats))
            self._reported.add(name)


def _exam_of(files: Sequence[Path]) -> dict[str, Any]:
    """The study, side, view and a code for the patient. So a failed view stays in its exam, and she in one split."""
    with suppress(InputError), reading("the header"):
        header = read_header(files[0], brief=True)
        identity = [header.text(name) for name in ("PatientID", "IssuerOfPatientID", "PatientBirthDate")]
        patient = f"patient-{fingerprint(identity if identity[0] else header.text('StudyInstanceUID'))[:12]}"
        return {**study_side_and_view(header), "patient": patient}
    return {}
