"""Runs a detector over many cases."""

import json
import logging
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from monai_dbt import __version__
from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike, write_json
from monai_dbt.core.fingerprint import file_stamps, fingerprint
from monai_dbt.core.results import MARK_COLUMNS, STATUS_COLUMNS, Detection, Results
from monai_dbt.detectors.base import Detector
from monai_dbt.engines.locking import lock_folder
from monai_dbt.io.results import require_results_folder, write_results
from monai_dbt.io.volumes import open_case

logger = logging.getLogger(__name__)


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
    """
    out_dir, described = Path(out_dir), detector.describe()
    require_results_folder(out_dir)
    with lock_folder(out_dir):
        progress = out_dir / ".progress"
        outcomes = {
            case.id: _outcome(detector, case, progress) for case in tqdm(cases, "Predicting", unit="case", delay=1)
        }
        results = gather_results(outcomes, {**described, "version": __version__, **(about or {})})
        if left_out is not None and len(left_out):
            results = replace(results, cases=pd.concat([results.cases, left_out], ignore_index=True))
        write_results(results, out_dir)
        if not len(results.failed):
            shutil.rmtree(progress, ignore_errors=True)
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


def _outcome(detector: Detector, case: Case, progress: Path) -> Detection | str:
    try:
        note = _note_path(detector, case, progress)
        if note and note.exists():
            saved = json.loads(note.read_bytes())
            return Detection(pd.DataFrame(saved["marks"]), tuple(saved["shape"]))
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
