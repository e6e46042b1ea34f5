"""Compares results and writes the table, the curves and the report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.files import PathLike, write_json, write_text
from monai_dbt.core.results import Results
from monai_dbt.engines.workflows.evaluate import summarise_results, with_header_facts
from monai_dbt.metrics.comparison import Comparison, compare
from monai_dbt.metrics.summary import FORMAT_VERSION, records
from monai_dbt.reporting.curves import froc_figure
from monai_dbt.reporting.pages import comparison_report
from monai_dbt.reporting.tables import caption_of, save_figure, unanswered_text, write_tables


def write_comparison(
    dataset: Dataset, results: Mapping[str, Results], out_dir: PathLike, *, by: Sequence[str] = (), **options: Any
) -> Comparison:
    """Write ``comparison`` as ``.csv``, ``.md``, ``.tex``, ``.json``, ``.html`` and, of the curves, ``.pdf``.

    The first of ``results`` is the reference. ``options`` are those of ``metrics.evaluate``.
    """
    comparison = compare(with_header_facts(dataset, *results.values()), results, **options)
    evaluations, differences = comparison.evaluations, comparison.differences()
    summaries = {name: summarise_results(each, dataset, results[name], by) for name, each in evaluations.items()}
    reference = next(iter(evaluations))
    summary = {
        "format_version": FORMAT_VERSION,
        "reference": reference,
        "results": summaries,
        "differences": records(differences),
        "jafroc": _jafroc(comparison),
    }
    p = differences[differences["figure"] == "mean_sensitivity"].set_index("name")["p_holm"]
    table = pd.DataFrame([{"name": name, **_figures(each), "p": p.get(name)} for name, each in summaries.items()])
    caption = (
        f"{caption_of(evaluations[reference], dataset.name)} Brackets: 95% patient bootstrap interval. "
        f"p: paired test of the mean against {reference}, adjusted by Holm's method."
    )
    caption += "".join(unanswered_text(each, name) for name, each in evaluations.items())

    stem = Path(out_dir, "comparison")
    write_tables(table, caption, stem)
    write_json(stem.with_suffix(".json"), summary)
    write_text(stem.with_suffix(".html"), comparison_report(evaluations, summary))
    save_figure(froc_figure(evaluations), stem.with_suffix(".pdf"))
    return comparison


def _figures(summary: Mapping[str, Any]) -> dict[str, float]:
    low, high = summary["intervals"]["mean_sensitivity"]
    mean = {"mean_sensitivity": summary["mean_sensitivity"], "mean_sensitivity_low": low, "mean_sensitivity_high": high}
    return {**summary["sensitivity"], **mean, "partial_area": summary["partial_area"]}


def _jafroc(comparison: Comparison) -> dict[str, Any] | None:
    if (tested := comparison.jafroc()) is None:
        return None
    figure, test = tested
    return {
        "figure": figure,
        "values": test.means.to_dict(),
        "f": test.f if np.isfinite(test.f) else None,
        "df": test.df,
        "p": test.p,
        "differences": records(test.differences),
    }
