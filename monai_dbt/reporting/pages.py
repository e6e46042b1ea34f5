"""The HTML reports: each is one file that opens offline."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from monai_dbt import __version__
from monai_dbt.core.dataset import Case, Dataset
from monai_dbt.core.results import Results, operating_threshold
from monai_dbt.detectors.base import Detector
from monai_dbt.io.naming import without_paths
from monai_dbt.metrics.curves import count_kept
from monai_dbt.metrics.evaluation import Evaluation
from monai_dbt.metrics.hit_rules import RULES
from monai_dbt.reporting import gallery
from monai_dbt.reporting.curves import line_style, visible_curve
from monai_dbt.reporting.exams import Exam, View, filled, group_exams, notes_of, slices_of
from monai_dbt.reporting.pictures import SLICES_AROUND, take_pictures
from monai_dbt.reporting.tables import p_text, percent

SLIDER_STEPS = 1000
MOST_LISTED = 5000  # Exams, and files that were not searched.
_COUNTED_MARKS, _LEAST_COUNTED = 200_000, 20  # The best marks that the list of exams counts: in all, and for each case.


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
        pictures: how many hits, misses and false positives get a stack of slices, each. With 0 no image is read.
    """
    gallery.require_count(pictures)
    matches, curve, per_lesion = evaluation.matches, evaluation.curve, evaluation.variant("lesion", evaluation.volumes)
    results = matches.results
    exams = group_exams(Dataset(matches.cases, matches.lesions), results)
    views = _views(exams)
    stops = {f"{rate:g} FP": evaluation.threshold(rate) for rate in evaluation.fps}
    own, middle = _model_threshold(results, views), evaluation.fps[(len(evaluation.fps) - 1) // 2]
    opening = evaluation.threshold(middle) if own is None else own
    charted = int((curve.thresholds() >= curve.threshold(evaluation.band_fps[-1])).sum())
    thresholds = _slider_steps(curve.thresholds(), charted, [opening, *stops.values()])
    found, false = curve.counts(thresholds)
    findings = [*gallery.lesion_findings(evaluation, opening, pictures), *gallery.false_findings(evaluation, pictures)]
    return render(
        "evaluation.html",
        **_reader_parts(results, exams, matches.marks, thresholds, opening, own, stops),
        summary=summary,
        evaluation=evaluation,
        middle_rate=middle,
        lesion_counts=matches.lesions["case"].value_counts().to_dict(),
        pictures=take_pictures(findings, views, detector),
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
    """The page for results without labels: the exams by their highest score, and pictures of the marks.

    Args:
        cases: where the images are. A searched case that is not among them is listed without pictures.
        detector: the model that made the marks, to add its heat maps.
        pictures: how many marks get a stack of slices. With 0 no image is read.
    """
    gallery.require_count(pictures)
    given, rows = {case.id: case for case in cases}, map(filled, results.cases.to_dict("records"))
    listed = [row["case"] for row in rows if row["case"] in given or row["status"] == "ok" or _is_view(row)]
    exams = group_exams([given.get(name) or Case(name, Path()) for name in listed], results)
    views = _views(exams)
    searched = [name for name, view in views.items() if view.status == "ok"]
    marks = results.marks[results.marks["case"].isin(searched)]
    falling = np.sort(marks["score"].to_numpy(np.float64))[::-1]
    own = _model_threshold(results, views)
    opening = falling[: len(searched)].min(initial=np.inf) if own is None else own
    leading = max(5 * len(searched), 50, (falling >= opening).sum())
    thresholds = _slider_steps(np.unique(falling)[::-1], leading, [opening])
    top = marks.groupby("case")["score"].max().to_dict()
    tops = np.array([max(top.get(view.case.id, -np.inf) for view in exam.views) for exam in exams])
    findings = gallery.leading_findings(marks[marks["case"].isin(list(given))], opening, pictures)
    return render(
        "prediction.html",
        **_reader_parts(results, exams, marks, thresholds, opening, own, {}),
        status=results.cases["status"].value_counts().to_dict(),
        pictures=take_pictures(findings, views, detector),
        steps={
            "thresholds": [None, *thresholds[1:].tolist()],
            "marks": count_kept(falling, thresholds).tolist(),
            "exams": count_kept(tops, thresholds).tolist(),
        },
    )


def render(template: str, **content: Any) -> str:
    """Fill one of the package's templates. Text in ``content`` is escaped."""
    return _environment().get_template(template).render(**content)


def _views(exams: Sequence[Exam]) -> dict[str, View]:
    return {view.case.id: view for exam in exams for view in exam.views}


def _is_view(row: Mapping[str, Any]) -> bool:
    """A file that failed before it became a case still belongs to its exam, which then does not read as complete."""
    return row["status"] == "failed" and "study" in row


def _model_threshold(results: Results, views: Mapping[str, View]) -> float | None:
    """The model's operating threshold, if it suits every case that was searched."""
    sizes = {view.result.get("slices", np.nan) for view in views.values() if view.status == "ok"}
    thresholds = {operating_threshold(results.about, slices) for slices in sizes}
    return thresholds.pop() if len(thresholds) == 1 else None


def _reader_parts(
    results: Results,
    exams: Sequence[Exam],
    marks: pd.DataFrame,
    thresholds: np.ndarray,
    opening: float,
    own: float | None,
    stops: Mapping[str, float],
) -> dict[str, Any]:
    """What both reports say of the model, of each exam and of the files that were not searched."""
    views = _views(exams)
    ranked = marks.sort_values("score", ascending=False, kind="stable")
    scores, most = ranked["score"].to_numpy(np.float64), max(_COUNTED_MARKS // max(len(views), 1), _LEAST_COUNTED)
    first_step = np.searchsorted(-thresholds, -scores)  # The slider's step from which each mark is kept.
    counted = {
        case: {"top": scores[rows[0]], "steps": first_step[rows[:most]].tolist(), "more": len(rows) > most}
        for case, rows in ranked.groupby("case").indices.items()
    }

    def top(exam: Exam) -> float:
        return max(counted[view.case.id]["top"] if view.case.id in counted else -np.inf for view in exam.views)

    rows = {row["case"]: row for row in map(filled, results.cases.query("status != 'ok'").to_dict("records"))}
    rows |= {name: {"case": name, "status": "missing"} for name, view in views.items() if view.status == "missing"}
    reasons: dict[tuple[str, str], list[str]] = {}
    for row in sorted(rows.values(), key=lambda row: row["status"])[:MOST_LISTED]:
        reason = without_paths(str(row.get("reason", "")), [], None, {})  # A report is sent around.
        reasons.setdefault((row["status"], reason), []).append(row["case"])
    if not stops:
        stops = {"Back to the start" if own is None else "Model's threshold": opening}
    elif own is not None:
        stops = {"Model's": own, **stops}
    return {
        "about": results.about,
        "own_threshold": own,
        "opening": int((thresholds > opening).sum()),
        "stops": {name: int((thresholds > score).sum()) for name, score in stops.items()},
        "exams": [(exam, top(exam)) for exam in sorted(exams, key=top, reverse=True)[:MOST_LISTED]],
        "exam_count": len(exams),
        "counted": counted,
        "has_spacing": any(view.spacing for view in views.values()),
        "assumed": sum(view.spacing_assumed for view in views.values()),
        "reasons": reasons,
        "unsearched": len(rows),
    }


def _slider_steps(falling: np.ndarray, leading: int, required: Iterable[float] = ()) -> np.ndarray:
    """Infinity, the required scores and a choice of the others, in which the ``leading`` ones get most of the way."""
    head = gallery.spread(falling[:leading], SLIDER_STEPS)
    return np.unique([np.inf, *head, *gallery.spread(falling[leading:], len(head) // 3 + 2), *required])[::-1]


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("monai_dbt.reporting"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals.update(
        version=__version__,
        rules=RULES,
        line_style=line_style,
        visible_curve=visible_curve,
        points=_points,
        notes_of=notes_of,
        slices_of=slices_of,
        stack_slices=2 * SLICES_AROUND + 1,
    )
    environment.filters.update(percent=percent, p=p_text, count=lambda number: f"{number:,.0f}")
    return environment


def _points(x: ArrayLike, y: ArrayLike) -> str:
    """The ``points`` of an SVG line."""
    return " ".join(f"{a:.5g},{b:.4g}" for a, b in np.column_stack([x, y]))
