"""Runs a detector over many cases: the work of ``predict`` and of the bundles' inference configs."""

import json
import logging
import math
import shutil
from collections import ChainMap
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import pandas as pd
from tqdm.auto import tqdm

from monai_dbt import __version__, engines
from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import InputError, raise_problems, unknown_name
from monai_dbt.core.files import PathLike, file_stamps, fingerprint, lock_folder, write_json
from monai_dbt.core.parallel import rank
from monai_dbt.core.results import MARK_COLUMNS, STATUS_COLUMNS, Detection, Results
from monai_dbt.detectors.base import Detector
from monai_dbt.engines.distributed import gather, on_first, own_share
from monai_dbt.engines.workflows.viewer_files import OUTPUT_FORMATS, remove_outputs, write_outputs
from monai_dbt.io.folders.results import require_results_folder, write_results
from monai_dbt.io.volumes import open_case

logger = logging.getLogger(__name__)


@runtime_checkable
class _LooksAhead(Protocol):
    """A detector that gains by knowing what comes next, as ``SlicewiseDetector`` does."""

    def expect(self, following: Case | None, left: int) -> None: ...


def predict_cases(
    detector: Detector,
    cases: Sequence[Case],
    out_dir: PathLike,
    about: Mapping[str, Any] | None = None,
    left_out: pd.DataFrame | None = None,
) -> Results:
    """Detect in every case and write a results folder. A case that fails is recorded, and the others go on.

    Finished cases are kept in ``out_dir/.progress`` until all have succeeded, so a second call with the same stored
    model and files does only what is left. ``left_out`` (``case, status, reason``) joins the table of cases.
    Under ``torchrun`` the processes share the cases, the first writes the results, and all return them.
    """
    out_dir, described, about = Path(out_dir), detector.describe(), dict(about or {})
    if "notes" in described:
        about["notes"] = [*about.get("notes", []), *described["notes"]]
    progress = out_dir / ".progress"

    def take_folder() -> None:
        require_results_folder(out_dir)
        held.enter_context(lock_folder(out_dir))

    def write() -> None:
        write_results(results, out_dir)
        if not len(results.failed):
            shutil.rmtree(progress, ignore_errors=True)

    with ExitStack() as held:
        on_first(take_folder)
        outcomes = ChainMap(*gather(_outcomes(detector, own_share(cases), progress)))
        ordered = {case.id: outcomes[case.id] for case in cases}
        results = gather_results(ordered, {**described, "version": __version__, **about})
        if left_out is not None and len(left_out):
            results = replace(results, cases=pd.concat([results.cases, left_out], ignore_index=True))
        on_first(write)
    return results


def gather_results(outcomes: Mapping[str, Detection | str], about: Mapping[str, Any] | None = None) -> Results:
    """Results from each case's detection, or the reason why it failed."""
    done = {name: each for name, each in outcomes.items() if isinstance(each, Detection)}
    found = [each.marks.assign(case=name) for name, each in done.items() if len(each.marks)]
    marks = pd.concat(found, ignore_index=True) if found else pd.DataFrame(columns=MARK_COLUMNS)
    rows = [
        (name, "ok", "", *each.shape) if isinstance(each, Detection) else (name, "failed", each, None, None, None)
        for name, each in outcomes.items()
    ]
    columns = [*MARK_COLUMNS, *marks.columns.difference(MARK_COLUMNS, sort=False)]
    return Results(marks[columns], pd.DataFrame(rows, columns=STATUS_COLUMNS), dict(about or {}))


def _outcomes(detector: Detector, cases: list[Case], progress: Path) -> dict[str, Detection | str]:
    outcomes: dict[str, Detection | str] = {}
    for case in tqdm(cases if progress.exists() else [], "Resuming", unit="case", delay=2, disable=rank() > 0):
        with suppress(Exception):  # The case is still to be done, and whatever is wrong with it shows then.
            if note := _note_path(detector, case, progress):
                saved = json.loads(note.read_bytes())
                outcomes[case.id] = Detection(pd.DataFrame(saved["marks"]), tuple(saved["shape"]))
    waiting = [case for case in cases if case.id not in outcomes]
    for done, case in enumerate(tqdm(waiting, "Predicting", unit="case", delay=1, disable=rank() > 0), start=1):
        if isinstance(detector, _LooksAhead):
            detector.expect(waiting[done] if done < len(waiting) else None, len(waiting) - done)
        outcomes[case.id] = _outcome(detector, case, progress)
    return outcomes


def _outcome(detector: Detector, case: Case, progress: Path) -> Detection | str:
    try:
        note = _note_path(detector, case, progress)
        detection = detector.detect(case)
    except Exception as error:  # Even a fault of ours in one case must not end a night's batch.
        reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        logger.warning(f"Case {case.id!r} failed: {reason}")
        return reason
    if note:
        write_json(note, {"marks": detection.marks.to_dict("list"), "shape": detection.shape})
    return detection


def _note_path(detector: Detector, case: Case, progress: Path) -> Path | None:
    """Where a case's marks are kept; None if the model or the image is in memory, and so cannot be recognised."""
    described = detector.describe()
    if "checksums" not in described or not isinstance(case.image, Path):
        return None
    files = list(open_case(case).files)
    if case.projections and case.projections.exists():
        files += sorted(case.projections.iterdir()) if case.projections.is_dir() else [case.projections]
    return progress / f"{fingerprint([__version__, described, vars(case), file_stamps(files)])}.json"


@dataclass(frozen=True, eq=False)
class Predictor:
    """Writes the results of ``inputs``, which is what ``io.find_cases`` returns, into ``out_dir``.

    ``report`` adds ``report.html``. ``write`` names formats for viewers; see ``write_outputs``. Those show the marks
    that reach the model's operating threshold, or ``threshold`` if given; ``marks.csv`` always holds all.
    """

    detector: Detector
    inputs: tuple[list[Case], pd.DataFrame]
    out_dir: Path
    report: bool = False
    write: str | Sequence[str] = ()
    threshold: float | None = None

    @property
    def _formats(self) -> Sequence[str]:
        return self.write.split(",") if isinstance(self.write, str) else self.write

    def run(self) -> Results:
        """Predict, write and print a summary. Failed cases are in the results, and raise nothing."""
        if stray := sorted(set(self._formats) - set(OUTPUT_FORMATS)):
            raise unknown_name("format", stray[0], OUTPUT_FORMATS)
        if self.threshold is not None and math.isnan(self.threshold):
            raise InputError("--threshold must be a number.")
        cases, left_out = self.inputs
        for reason, count in left_out["reason"].value_counts().head(10).items():
            logger.info(f"Left out ({count:,}): {reason}")
        results = predict_cases(self.detector, cases, self.out_dir, left_out=left_out)
        if not cases and not len(results.failed):
            raise InputError(f"Found no tomosynthesis volume. {self.out_dir / 'cases.csv'} says what was skipped.")
        if rank() > 0:
            return results
        if (self.out_dir / "viewer").exists():  # An earlier run's files would read as this run's.
            for name in results.cases["case"]:
                remove_outputs(name, self.out_dir / "viewer")
        counts = ", ".join(f"{count:,} {status}" for status, count in results.cases["status"].value_counts().items())
        print(f"Cases: {counts}. {len(results.marks):,} marks in {self.out_dir / 'marks.csv'}")
        if self.report:
            print(f"Report: {engines.write_prediction_report(cases, results, self.out_dir, self.detector)}")
        if self.write:
            self._write_for_viewers(cases, results)
        return results

    def _write_for_viewers(self, cases: list[Case], results: Results) -> None:
        stored = (self.detector.describe().get("threshold") or {}).get("score", 0.0)
        least = stored if self.threshold is None else self.threshold
        marks = results.marks[results.marks["score"] >= least]
        failed, problems = set(results.failed["case"]), []
        for case in tqdm([case for case in cases if case.id not in failed], "Writing", unit="case", delay=1):
            try:
                write_outputs(case, marks, self.out_dir / "viewer", self._formats)
            except InputError as error:
                problems.append(f"Case {case.id!r}: {error}")
        print(f"For viewers, marks with a score from {least:.3g}: {self.out_dir / 'viewer'}")
        raise_problems(problems)
