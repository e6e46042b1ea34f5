"""Runs the featureless paper's studies, and writes their tables and figures."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from monai_dbt import __version__, io
from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike, lock_folder, write_json, write_text
from monai_dbt.core.splits import make_splits
from monai_dbt.detectors.featureless.settings import FeaturelessSettings
from monai_dbt.detectors.featureless.study import (
    OPERATING_SENSITIVITY,
    SIGMAS_MM,
    SLABS_MM,
    Study,
    best_sigmas,
    search_sigmas,
)
from monai_dbt.engines.workflows.compare import write_comparison
from monai_dbt.metrics.curves import roc_curve
from monai_dbt.metrics.evaluation import Evaluation
from monai_dbt.metrics.intervals import MAX_SAMPLES, MIN_SAMPLES
from monai_dbt.metrics.summary import FORMAT_VERSION
from monai_dbt.reporting.curves import froc_figure
from monai_dbt.reporting.featureless import before_after_figure, reduction_figure, roc_figure, sigma_figure, size_figure
from monai_dbt.reporting.tables import markdown_table, p_text, save_figure

logger = logging.getLogger(__name__)


def write_study(
    dataset: Dataset,
    settings: FeaturelessSettings,
    out_dir: PathLike,
    sigmas_mm: Sequence[float] = SIGMAS_MM,
    rule: str = "centre",
    seed: int = 0,
    bootstrap: int = 2000,
) -> Study:
    """Run the featureless paper's studies on a labelled dataset, and write their tables and figures.

    These are ``sigmas`` (figure 4), ``areas`` (table 1), ``sizes`` (figures 5 and 6), ``roc`` (7), ``reduction`` (the
    headline, with 8), ``before_after`` (9) and ``comparison`` (the JAFROC test).

    Args:
        dataset: the cases.
        settings: those of both stages.
        out_dir: the folder to write.
        sigmas_mm: the sigmas to search, on the training split alone; none skips the search. The other studies use
            every labelled case, and so keep the sigmas of ``settings``: the search's choice would be tuned on them.
        rule: the hit rule.
        seed: decides the random regions and the draws.
        bootstrap: the number of samples of patients.

    Examples:
        The figures take some seconds to draw.

        >>> from monai_dbt import io
        >>> from monai_dbt.detectors.featureless import make_settings
        >>> study = write_study(io.read_dataset("cohort"), make_settings(), "study", sigmas_mm=[])  # doctest: +SKIP
    """
    out = Path(out_dir)
    if seed < 0 or not MIN_SAMPLES <= bootstrap <= MAX_SAMPLES:
        raise InputError(f"The study needs a seed from 0, and {MIN_SAMPLES} to {MAX_SAMPLES:,} bootstrap samples.")
    dataset = io.require_sound(dataset)
    with lock_folder(out):
        for stale in ("study.json", "sigmas.csv", "sigmas.png"):
            (out / stale).unlink(missing_ok=True)
        if len(sigmas_mm):
            write_sigma_search(make_splits(dataset, seed, selects=False).train, settings, out, sigmas_mm, rule)
        study = Study(dataset, settings, rule, seed)
        areas, sizes = study.areas(bootstrap), study.sizes()
        io.write_table(areas, out / "areas.csv")
        write_text(out / "areas.md", _areas_text(areas, study, dataset.name, rule))
        io.write_table(sizes, out / "sizes.csv")
        save_figure(size_figure(sizes), out / "sizes.png")
        curves = {f"Scheme {scheme}": roc_curve(study.hits, study.indices(scheme)) for scheme in study.schemes}
        save_figure(roc_figure(curves), out / "roc.png")
        results = study.results()
        if settings.stage_one.method == "threshold" and len(results) > 2:
            del results["Stage 1"]  # The paper's stage 1 proposes candidates, and does not rank them.
        comparison = write_comparison(dataset, results, out, rule=rule, fps=None, bootstrap=bootstrap, seed=seed)
        save_figure(froc_figure(comparison.evaluations), out / "froc.png")
        reduction = study.reduction(samples=bootstrap)
        _write_reduction(reduction, comparison.evaluations, dataset.name, rule, out)
        _write_example(study, dataset, reduction["threshold"][0], out / "before_after.png")
        curve = comparison.evaluations["Scheme A"].curve
        facts = {"format_version": FORMAT_VERSION, "version": __version__, "dataset": dataset.name, "rule": rule}
        stage_one = {"sensitivity": curve.sensitivities[-1], "fps": curve.fps[-1]}
        write_json(
            out / "study.json", facts | {"seed": seed, "settings": settings.model_dump(), "stage_one": stage_one}
        )
    return study


def write_sigma_search(
    training: Dataset, settings: FeaturelessSettings, out_dir: Path, sigmas_mm: Sequence[float], rule: str
) -> tuple[float, float]:
    """Write ``sigmas.csv`` and its heat map ``sigmas.png``, and return the best pair."""
    table = search_sigmas(training, settings, sigmas_mm, rule)
    best = best_sigmas(table)
    io.write_table(table, out_dir / "sigmas.csv")
    save_figure(sigma_figure(table, best), out_dir / "sigmas.png")
    logger.info(f"Best sigmas on the training cases: {best[0]:g} and {best[1]:g} mm. See {out_dir / 'sigmas.png'}")
    return best


def _write_reduction(
    table: pd.DataFrame, evaluations: Mapping[str, Evaluation], dataset_name: str, rule: str, out: Path
) -> None:
    """Write ``Study.reduction`` with the whole detector's figures at each threshold, and its figure."""
    thresholds = dict(zip("Scheme " + table["scheme"], table["threshold"], strict=True))
    curves, per = {name: evaluations[name].curve for name in thresholds}, evaluations["Scheme A"].rate_unit
    found, false = np.transpose([curves[name].counts(least) for name, least in thresholds.items()])
    first = curves["Scheme A"]
    table = table.assign(sensitivity=found / len(first.lesion_scores), fps=false / first.volumes)
    io.write_table(table, out / "reduction.csv")
    save_figure(reduction_figure(curves, thresholds, per), out / "reduction.png")
    rows = [("Before stage 2", "", f"{first.sensitivities[-1]:.0%}", f"{first.fps[-1]:.1f}")]
    for name, row in zip(thresholds, table.itertuples(), strict=True):
        removed = f"{row.removed:.0%} ({row.low:.0%} to {row.high:.0%})"
        rows.append((name, removed, f"{row.sensitivity:.0%}", f"{row.fps:.1f}"))
    columns = ["Stage", "False positives removed", "Lesions found", f"False positives per {per}"]
    caption = (
        f"Stage 2 on {dataset_name}, each patient left out in turn, at the threshold that keeps "
        f"{OPERATING_SENSITIVITY:.1%} of the candidates that hit a lesion ({rule} rule). The threshold is read from "
        "these same cases. Brackets: 95% patient bootstrap interval."
    )
    write_text(out / "reduction.md", markdown_table(pd.DataFrame(rows, columns=columns), caption))


def _write_example(study: Study, dataset: Dataset, threshold: float, path: Path) -> None:
    """Draw a typical case under scheme A: of those with a hit, the one with the median share of false marks left."""
    marks = study.marks.assign(hit=study.hits, kept=study.indices("A") >= threshold)
    with_hit = marks[marks["case"].isin(marks.loc[marks["hit"], "case"])]
    shares = (with_hit["kept"] & ~with_hit["hit"]).groupby(with_hit["case"]).mean().sort_values(kind="stable")
    one = dataset.select([shares.index[len(shares) // 2]])
    (case,), own = one, marks[marks["case"].isin(one.cases["case"])]
    image = io.open_case(case).read(int(own.loc[own["hit"], "slice"].iloc[0])).windowed(0)
    save_figure(before_after_figure(image, one.lesions, own, own["kept"].to_numpy()), path)


def _areas_text(areas: pd.DataFrame, study: Study, dataset_name: str, rule: str) -> str:
    text = pd.DataFrame({"Scheme": areas["scheme"], "ROC": areas["figure"]})
    for region in SLABS_MM:
        estimates = areas[[region, f"{region}_low", f"{region}_high"]].to_numpy()
        text[region.capitalize()] = [f"{value:.2f} ({low:.2f} to {high:.2f})" for value, low, high in estimates]
    caption = (
        f"Stage 2 on {dataset_name}, each patient left out in turn: {study.hits.sum():,} candidates that hit a lesion "
        f"({rule} rule) against {(~study.hits).sum():,} false ones. The partial area lies above 90% sensitivity. "
        "Brackets: 95% patient bootstrap interval. p: slice against slab."
    )
    if len(study.schemes) == 1:
        caption += " Schemes B and C need two or more patients with a normal case."
    return markdown_table(text.assign(p=areas["p"].map(p_text)), caption)
