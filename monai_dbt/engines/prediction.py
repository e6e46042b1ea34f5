"""Runs a detector over many cases."""

import json
import logging
import shutil
from collections import ChainMap
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import pandas as pd
from tqdm.auto import tqdm

from monai_dbt import __version__
from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike, write_json
from monai_dbt.core.fingerprint import file_stamps, fingerprint
from monai_dbt.core.processes import rank
from monai_dbt.core.results import MARK_COLUMNS, STATUS_COLUMNS, Detection, Results
from monai_dbt.detectors.base import Detector
from monai_dbt.engines.distributed import gather, on_first, own_share
from monai_dbt.engines.locking import lock_folder
from monai_dbt.io.results import require_results_folder, write_results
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
