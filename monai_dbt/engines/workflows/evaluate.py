"""Scores results and writes the figures and the report."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from monai_dbt import __version__, io
from monai_dbt.core.dataset import Case, Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike, write_json, write_text
from monai_dbt.core.parallel import map_in_threads
from monai_dbt.core.results import Results
from monai_dbt.detectors.base import Detector
from monai_dbt.io.folders.validation import clip_lesions
from monai_dbt.metrics.comparison import Comparison
from monai_dbt.metrics.evaluation import Evaluation, evaluate
from monai_dbt.metrics.summary import summarise
from monai_dbt.reporting.curves import curve_table, roc_table
from monai_dbt.reporting.gallery import PICTURES
from monai_dbt.reporting.pages import evaluation_report, prediction_report
from monai_dbt.reporting.tables import (
    cancer_caption,
    caption_of,
    figure_table,
    latex_table,
    printed_tables,
    unanswered_text,
)


def write_evaluation(
    dataset: Dataset,
    results: Results,
    out_dir: PathLike,
    rule: str = "centre",
    fps: Sequence[float] | None = None,
    detector: Detector | None = None,
    *,
    by: Sequence[str] = (),
    pictures: int = PICTURES,
    **options: Any,
) -> Evaluation:
    """Score results and write the files of the ``evaluate`` command.

    These are ``report.html``, ``metrics.json``, ``metrics.tex``, ``froc.csv`` and, with pathology, ``roc.csv``.

    Args:
        dataset: the cases and their lesions.
        results: the marks of any detector.
        out_dir: the folder to write into.
        rule: when a mark hits a lesion: ``centre``, ``dbtex`` or ``iou``.
        fps: None takes 1, 2, 3, 4, or 0.25, 0.5, 1, 2 where every case is one slice.
        detector: the model that made the marks, to add its heat maps to the report.
        by: columns of either table to add to the subgroups.
        pictures: how many hits, misses and false marks, each, get a stack of slices in the report.
        options: the other arguments of ``metrics.evaluate``.

    Examples:
        >>> from monai_dbt import io
        >>> dataset, results = io.read_dataset("cohort"), io.read_results("results")
        >>> write_evaluation(dataset, results, "scored", pictures=0, bootstrap=0).matches.scope
        'split test'
    """
    evaluation = evaluate(with_header_facts(dataset, results), results, rule, fps, **options)
    summary = summarise_results(evaluation, dataset, results, by)
    report = evaluation_report(evaluation, summary, detector, pictures)
    write_json(Path(out_dir, "metrics.json"), summary)
    write_text(Path(out_dir, "froc.csv"), curve_table(evaluation).to_csv(index=False, float_format="%.6g"))
    Path(out_dir, "roc.csv").unlink(missing_ok=True)
    if (corners := roc_table(evaluation)) is not None:
        io.write_table(corners, Path(out_dir, "roc.csv"))
    name = str(results.about.get("model") or "The detector")
    caption = caption_of(evaluation, dataset.name) + " Brackets: 95% interval." * bool(len(evaluation.draws))
    table, caption = figure_table(Comparison({name: evaluation})), caption + unanswered_text(evaluation, name)
    printed = printed_tables(table, caption, cancer_caption(evaluation))
    write_text(Path(out_dir, "metrics.tex"), "\n".join(latex_table(*each) for each in printed))
    write_text(Path(out_dir, "report.html"), report)
    return evaluation


def write_prediction_report(
    cases: Iterable[Case], results: Results, out_dir: PathLike, detector: Detector | None = None
) -> Path:
    """Write ``report.html`` for results without labels, and return its path.

    Args:
        cases: the cases that were predicted, whose images the report shows.
        results: their marks.
        out_dir: the folder to write into.
        detector: the model that made the marks, to add its heat maps.

    Examples:
        >>> from monai_dbt import io
        >>> write_prediction_report([], io.read_results("results"), "predicted").name
        'report.html'
    """
    path = Path(out_dir, "report.html")
    write_text(path, prediction_report(cases, results, detector))
    return path


def summarise_results(
    evaluation: Evaluation, dataset: Dataset, results: Results, by: Sequence[str] = ()
) -> dict[str, Any]:
    """The content of ``metrics.json``: the figures, and where the marks came from."""
    about = json.loads(json.dumps(results.about), parse_constant=lambda _: None)  # strict JSON has no NaN
    return summarise(evaluation, by) | {"dataset": dataset.name, "about": about, "version": __version__}


def with_header_facts(dataset: Dataset, *results: Results) -> Dataset:
    """The dataset with the size and spacing filled in for the answered cases that have lesions.

    The depth test, the check of the marks' frame and the sizes in millimetres need them. Only headers are read, and
    only where the table leaves a gap. An unreadable image, an assumed spacing and pixels that are not square leave it.
    Boxes that overhang their image are clipped, as in training.
    """
    columns, ids = ["slices", "rows", "columns", "pixel_mm", "slice_mm"], dataset.cases["case"]
    known = dataset.cases.reindex(columns=columns).apply(pd.to_numeric, errors="coerce").set_axis(ids)
    answered = ids.isin({name for each in results for name in each.cases["case"].tolist()})
    cases = list(
        dataset.select(ids[answered & ids.isin(dataset.lesions["case"]) & known.isna().any(axis=1).to_numpy()])
    )
    read = map_in_threads(_header_facts, cases, "Headers")
    known = known.fillna(pd.DataFrame(read, [case.id for case in cases], columns, dtype=float))
    completed = dataset.cases.assign(**{name: known[name].to_numpy() for name in columns})
    return replace(dataset, cases=completed, lesions=clip_lesions(dataset.lesions, known))


def _header_facts(case: Case) -> tuple[float | None, ...]:
    try:
        source = io.open_case(case)
    except (InputError, OSError):
        return (None,) * 5
    step, row, column = source.spacing
    pixel_mm = row if source.pixel_source != "assumed" and row == column else None
    return *source.shape, pixel_mm, None if source.slice_source == "assumed" else step
