"""The work of ``predict`` and of the bundles' inference configs."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from tqdm.auto import tqdm

from monai_dbt import engines
from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import InputError, unknown_name
from monai_dbt.core.processes import rank
from monai_dbt.core.results import Results
from monai_dbt.detectors.base import Detector
from monai_dbt.engines.outputs import OUTPUT_FORMATS, remove_outputs, write_outputs
from monai_dbt.engines.prediction import predict_cases
from monai_dbt.io.problems import raise_problems

logger = logging.getLogger(__name__)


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
