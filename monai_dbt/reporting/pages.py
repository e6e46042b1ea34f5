"""The HTML reports: each is one file that opens offline."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import jinja2
import numpy as np
from numpy.typing import ArrayLike

from monai_dbt import __version__
from monai_dbt.core.dataset import Case, Dataset
from monai_dbt.core.results import Results
from monai_dbt.detectors.base import Detector
from monai_dbt.metrics.curves import count_kept
from monai_dbt.metrics.evaluation import Evaluation
from monai_dbt.metrics.hit_rules import RULES
from monai_dbt.reporting import gallery
from monai_dbt.reporting.curves import line_style, visible_curve
from monai_dbt.reporting.pictures import take_pictures
from monai_dbt.reporting.tables import p_text, percent

SLIDER_STEPS, LISTED_CASES = 1000, 500


def evaluation_report(
    evaluation: Evaluation,
    summary: Mapping[str, Any],
    detector: Detector | None = None,
    pictures: int = gallery.PICTURES,
) -> str:
    """The page for one evaluation.

    Args:
        summary: the content of ``metrics.json``.
        detector: the model that made the marks, to add its heat maps.
        pictures: how many hits, misses and false positives to show, each. With 0 no image is read.
    """
    gallery.require_count(pictures)
    matches, curve, per_lesion = evaluation.matches, evaluation.curve, evaluation.variant("lesion", evaluation.volumes)
    stops = {f"{rate:g}": evaluation.threshold(rate) for rate in evaluation.fps}
    charted = (curve.thresholds() >= curve.threshold(evaluation.band_fps[-1])).sum()
    thresholds = _slider_steps(curve.thresholds(), charted, stops.values())
    found, false = curve.counts(thresholds)
    opening = evaluation.threshold(evaluation.fps[(len(evaluation.fps) - 1) // 2])
    findings = [*gallery.lesion_findings(evaluation, opening, pictures), *gallery.false_findings(evaluation, pictures)]
    cases = Dataset(matches.cases, matches.lesions).select(finding.case for finding in findings)
    return _render(
        "evaluation.html",
        summary=summary,
        evaluation=evaluation,
        pictures=take_pictures(findings, cases, detector),
        stops={rate: int((thresholds > threshold).sum()) for rate, threshold in stops.items()},
        opening=int((thresholds > opening).sum()),
        steps={
            "thresholds": [None, *thresholds[1:].tolist()],
            "found": found.tolist(),
            "false": false.tolist(),
            "lesionsFound": per_lesion.curve.counts(thresholds)[0].tolist(),
            "lesions": len(matches.lesions),
            "targets": len(curve.lesion_scores),
            "volumes": float(curve.volumes),
            "chartEnd": float(evaluation.band_fps[-1]),
        },
    )


def prediction_report(
    cases: Iterable[Case], results: Results, detector: Detector | None = None, pictures: int = 2 * gallery.PICTURES
) -> str:
    """The page for results without labels: the leading marks, and the cases by their highest score."""
    gallery.require_count(pictures)
    marks, answered = results.marks, results.cases["status"] == "ok"
    scores = marks["score"].to_numpy(np.float64)
    thresholds = _slider_steps(np.unique(scores)[::-1], max(5 * answered.sum(), 50))
    listed = results.cases.join(marks.groupby("case")["score"].agg(marks="size", top="max"), on="case")
    return _render(
        "prediction.html",
        about=results.about,
        status=results.cases["status"].value_counts().to_dict(),
        answered=listed[answered].sort_values("top", ascending=False, kind="stable")[:LISTED_CASES].to_dict("records"),
        unanswered=listed[~answered].sort_values("status", kind="stable")[:LISTED_CASES].to_dict("records"),
        pictures=take_pictures(gallery.leading_findings(marks, pictures), cases, detector),
        opening=len(thresholds) - 1,
        steps={
            "thresholds": [None, *thresholds[1:].tolist()],
            "marks": count_kept(scores, thresholds).tolist(),
            "cases": count_kept(listed["top"].dropna().to_numpy(np.float64), thresholds).tolist(),
            "volumes": int(answered.sum()),
        },
    )


def comparison_report(evaluations: Mapping[str, Evaluation], summary: Mapping[str, Any]) -> str:
    """The page for several results on the same cases. ``summary`` is the content of ``comparison.json``."""
    return _render("comparison.html", evaluations=evaluations, summary=summary)


def _slider_steps(falling: np.ndarray, leading: int, required: Iterable[float] = ()) -> np.ndarray:
    """Infinity, the required scores and a choice of the others, in which the ``leading`` ones get most of the way."""
    head = gallery.spread(falling[:leading], SLIDER_STEPS)
    return np.unique([np.inf, *head, *gallery.spread(falling[leading:], len(head) // 3 + 2), *required])[::-1]


def _render(template: str, **content: Any) -> str:
    return _environment().get_template(template).render(**content)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("monai_dbt.reporting"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals.update(
        version=__version__, rules=RULES, line_style=line_style, visible_curve=visible_curve, points=_points
    )
    environment.filters.update(percent=percent, p=p_text, lines=_lines, count=lambda number: f"{number:,.0f}")
    return environment


def _lines(notes: object) -> list[object]:
    """The notes of an ``about.json``, where one may stand without a list."""
    return notes if isinstance(notes, list) else [notes] if notes else []


def _points(x: ArrayLike, y: ArrayLike) -> str:
    """The ``points`` of an SVG line."""
    return " ".join(f"{a:.5g},{b:.4g}" for a, b in np.column_stack([x, y]))
