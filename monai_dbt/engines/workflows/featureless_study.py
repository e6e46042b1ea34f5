"""Runs the featureless paper's studies, and writes their tables and figures."""

import logging
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from monai_dbt import __version__, io
from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike, lock_folder, write_json, write_text
from monai_dbt.core.splits import make_splits
from monai_dbt.detectors.featureless.settings import FeaturelessSettings
from monai_dbt.detectors.featureless.study import SIGMAS_MM, SLABS_MM, Study, best_sigmas, search_sigmas
from monai_dbt.engines.workflows.compare import write_comparison
from monai_dbt.metrics.curves import roc_curve
from monai_dbt.metrics.intervals import MAX_SAMPLES, MIN_SAMPLES
from monai_dbt.metrics.summary import FORMAT_VERSION
from monai_dbt.reporting.curves import froc_figure
from monai_dbt.reporting.featureless import roc_figure, sigma_figure, size_figure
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
    """Write ``sigmas`` (figure 4), ``areas`` (table 1), ``sizes`` (figures 5, 6), ``roc`` (7) and ``comparison`` (8).

    The search over ``sigmas_mm``, if any are given, sees the training split alone. The other studies use every
    labelled case, and so keep the sigmas of ``settings``: the search's choice would be tuned on some of them.
    """
    out = Path(out_dir)
    if seed < 0 or not MIN_SAMPLES <= bootstrap <= MAX_SAMPLES:
        raise InputError(f"The study needs a seed from 0, and {MIN_SAMPLES} to {MAX_SAMPLES:,} bootstrap samples.")
    io.require_sound(dataset)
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
        comparison = write_comparison(
            dataset, study.results(), out, rule=rule, fps=None, bootstrap=bootstrap, seed=seed
        )
        save_figure(froc_figure(comparison.evaluations), out / "froc.png")
        curve = comparison.evaluations["Stage 1"].curve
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
