"""Predicts labelled cases and scores the marks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.processes import rank
from monai_dbt.detectors.base import Detector
from monai_dbt.engines.distributed import on_first
from monai_dbt.engines.evaluation import write_evaluation
from monai_dbt.engines.failures import require_no_failures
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
