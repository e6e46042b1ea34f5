"""Everything about one evaluation as plain data: the content of ``metrics.json``."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from monai_dbt.metrics.evaluation import UNITS, VOLUME_SETS, Evaluation
from monai_dbt.metrics.groups import automatic_columns, subgroups
from monai_dbt.metrics.hit_rules import paired_iou
from monai_dbt.metrics.matching import Matches
from monai_dbt.metrics.pathology import CAVEAT, Pathology

FORMAT_VERSION = 1


def summarise(evaluation: Evaluation, by: Sequence[str] = ()) -> dict[str, Any]:
    """Gather all figures of an evaluation as plain data, ready to be written as JSON.

    Args:
        evaluation: as ``evaluate`` returns it.
        by: columns of either table to form subgroups by, besides those that are chosen automatically.

    Examples:
        >>> from monai_dbt import io, metrics
        >>> evaluation = metrics.evaluate(io.read_dataset("cohort"), io.read_results("results"), bootstrap=0)
        >>> summarise(evaluation)["rule"]
        'centre'
    """
    matches = evaluation.matches
    groups = subgroups(evaluation, [*by, *automatic_columns(matches)])
    thresholds = {f"{rate:g}": evaluation.threshold(rate) for rate in evaluation.fps}
    return {
        "format_version": FORMAT_VERSION,
        "rule": matches.rule,
        "scope": matches.scope,
        "cases": len(matches.cases),
        "cases_with_lesions": int(matches.positive.sum()),
        "cases_by_status": {
            kind: int((matches.status == kind).sum()) for kind in ("ok", "failed", "skipped", "missing")
        },
        "patients": int(matches.patient.max()) + 1,
        "training_patients_left_out": matches.training_patients_left_out,
        "lesions": len(matches.lesions),
        "ignored_lesions": len(matches.ignored_lesions),
        "marks": {kind: int((matches.outcome == kind).sum()) for kind in ("hit", "repeat", "false", "ignored")},
        **_froc(evaluation),
        "thresholds": {rate: value if np.isfinite(value) else None for rate, value in thresholds.items()},
        "bootstrap_samples": len(evaluation.draws),
        "notes": evaluation.notes,
        "variants": [_froc(variant) for variant in _variants(evaluation)],
        "areas": {name: asdict(area.estimate()) for name, area in evaluation.areas.items()},
        "pathology": evaluation.pathology and _pathology(evaluation.pathology),
        "localisation": _localisation(evaluation),
        "subgroups": records(groups),
    }


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """The rows of a table as JSON data, with None for what is missing."""
    return json.loads(table.to_json(orient="records", double_precision=15))


def _froc(evaluation: Evaluation) -> dict[str, Any]:
    estimates = evaluation.estimates()
    return {
        "unit": evaluation.unit,
        "volumes": evaluation.volumes,
        "targets": len(evaluation.curve.lesion_scores),
        "false_positives_per": evaluation.rate_unit,
        "denominator": float(evaluation.curve.volumes),
        "sensitivity": {f"{rate:g}": value for rate, value in evaluation.sensitivity.items()},
        "mean_sensitivity": evaluation.mean_sensitivity,
        "partial_area": evaluation.partial_area,
        "intervals": {name: [each.low, each.high] for name, each in estimates.items() if each.low is not None},
        "max_fps": float(evaluation.curve.fps[-1]),
        "max_sensitivity": float(evaluation.curve.sensitivities[-1]),
    }


def _pathology(pathology: Pathology) -> dict[str, Any]:
    content: dict[str, Any] = {"breast": None, "exam": None, "caveat": CAVEAT, "notes": pathology.notes}
    for per, roc in pathology.rocs.items():
        false, true = roc.curve()
        content[per] = {
            "roc_area": asdict(roc.area.estimate()),
            "cancers": int(roc.table["cancer"].sum()),
            "others": int((~roc.table["cancer"]).sum()),
            "patients": roc.table["patient"].nunique(),
            "curve": {"false_positive_fraction": false.tolist(), "sensitivity": true.tolist()},
        }
    return content


def _variants(evaluation: Evaluation) -> list[Evaluation]:
    """The other ways of counting that these cases allow."""
    matches = evaluation.matches
    units = [unit for unit in UNITS if unit != "breast" or matches.breast is not None]
    differs = (matches.scored & matches.positive).any() and (matches.scored & ~matches.positive).any()
    variants = (evaluation.variant(*way) for way in product(units, VOLUME_SETS if differs else VOLUME_SETS[:1]))
    return [variant for variant in variants if variant is not evaluation]


def _localisation(evaluation: Evaluation) -> dict[str, Any]:
    """Median, mean and quartiles over the lesions found at the highest rate."""
    fits = localisation(evaluation.matches, evaluation.threshold(max(evaluation.fps)))
    spreads = {
        name: {"median": values.median(), "mean": values.mean(), "quartiles": values.quantile([0.25, 0.75]).tolist()}
        for name, values in fits.items()
        if len(values) and values.notna().all()
    }
    return {"at_fps": max(evaluation.fps), "lesions": len(fits), **spreads}


def localisation(matches: Matches, threshold: float = -np.inf) -> pd.DataFrame:
    """Measure how well the best hit fits each lesion that is found at the threshold.

    The table has ``depth_error_slices, depth_error_mm, iou``, and its index is the lesion's position in
    ``matches.lesions``. Millimetres are NaN where the dataset has no ``slice_mm``.

    Examples:
        >>> from monai_dbt import io, metrics
        >>> list(localisation(metrics.match_results(io.read_dataset("cohort"), io.read_results("results"))))
        ['depth_error_slices', 'depth_error_mm', 'iou']
    """
    found = np.flatnonzero((matches.best_mark >= 0) & (matches.lesion_scores >= threshold))
    lesions, marks = matches.lesions.iloc[found], matches.marks.iloc[matches.best_mark[found]]
    error = np.abs(marks["slice"].to_numpy(np.float64) - lesions["slice"].to_numpy(np.float64))
    slice_mm = matches.case_values("slice_mm")[matches.lesion_case[found]]
    return pd.DataFrame(
        {"depth_error_slices": error, "depth_error_mm": error * slice_mm, "iou": paired_iou(marks, lesions)}, found
    )
