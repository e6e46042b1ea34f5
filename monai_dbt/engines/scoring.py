"""Predicts labelled cases and scores the marks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.processes import rank
from monai_dbt.core.results import Results
from monai_dbt.detectors.base import Detector
from monai_dbt.engines.distributed import on_first
from monai_dbt.engines.evaluation import write_evaluation
from monai_dbt.engines.prediction import predict_cases
from monai_dbt.metrics.evaluation import Evaluation
from monai_dbt.reporting.tables import evaluation_text


def score_detector(
    detector: Detector, dataset: Dataset, out_dir: Path, rule: str = "centre", about: Mapping[str, Any] | None = None
) -> Evaluation:
    """Write results, ``metrics.json`` and ``report.html``, and print the figures. Failed cases then raise."""
    results = predict_cases(detector, list(dataset), out_dir, about)
    evaluation = on_first(lambda: write_evaluation(dataset, results, out_dir, rule, detector=detector))
    if rank() == 0:
        print(f"Scored: {results.about.get('data', dataset.name)}, split {results.about.get('split') or 'all'}.")
        print(f"{evaluation_text(evaluation)}\nReport: {out_dir / 'report.html'}")
    require_no_failures(results, out_dir)
    return evaluation


def require_no_failures(results: Results, out_dir: Path) -> None:
    """Raise if any case failed, so that the exit status says so."""
    if len(results.failed):
        raise InputError(
            f"{len(results.failed):,} of {len(results.cases):,} cases failed: see {out_dir / 'cases.csv'}."
        )
