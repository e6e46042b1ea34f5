"""Cross-validation by patient: a training run for each fold, then one table."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from monai_dbt import io
from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike, lock_folder, write_text
from monai_dbt.core.results import MARK_COLUMNS, Results
from monai_dbt.core.splits import draw_folds, fold_numbers
from monai_dbt.engines.workflows.bundles import run_bundle
from monai_dbt.engines.workflows.evaluate import with_header_facts, write_evaluation
from monai_dbt.metrics.evaluation import VOLUME_FPS, Evaluation, evaluate
from monai_dbt.metrics.groups import subgroups
from monai_dbt.reporting.tables import caption_of, unanswered_text, write_tables

logger = logging.getLogger(__name__)

FOLDS = 5
_POOLED = "Each fold was predicted by another model, and their scores are pooled here as if on one scale."


def cross_validate(
    dataset_dir: PathLike,
    out_dir: PathLike,
    bundle: str = "cunet",
    overrides: Mapping[str, Any] | None = None,
    *,
    folds: int | None = None,
    by: Sequence[str] = (),
    **options: Any,
) -> Evaluation:
    """Train and test on every fold, write the table, and return the evaluation of all folds' marks together.

    ``out_dir`` gets a training run ``fold-K/`` for each fold, ``table`` as ``.csv``, ``.md`` and ``.tex``, and the
    results folder ``pooled/``. Called again, it resumes.

    Args:
        overrides: those of the bundle's training, such as ``recipe``.
        folds: draw this many into ``out_dir/drawn-folds``. By default the ``fold`` column is followed; without it, five
            are drawn. The draw does not depend on the training seed, so runs on one dataset can be compared.
        options: those of ``metrics.evaluate``.
    """
    overrides, out, source = dict(overrides or {}), Path(out_dir), Path(dataset_dir)
    if given := sorted(overrides.keys() & {"dataset_dir", "output_dir", "fold"}):
        raise InputError(f"Cross-validation sets --{given[0]} for each run. Give DATASET, --out and --folds instead.")
    if bundle == "cunet":
        overrides.setdefault("cache_dir", out / "cache")
    dataset, drawn = io.read_dataset(source), out / "drawn-folds"
    if folds is not None or "fold" not in dataset.cases:
        dataset, source = draw_folds(dataset, FOLDS if folds is None else folds), drawn
    numbers = fold_numbers(dataset)
    _rehearse_scoring(dataset, by, options)

    with lock_folder(out):
        if source is drawn:
            io.write_dataset(dataset, drawn)
            if (marker := Path(dataset_dir, "simulation.json")).is_file():  # the models then say what they learnt from
                write_text(drawn / marker.name, marker.read_text(encoding="utf-8"))
        results = {}
        for position, fold in enumerate(numbers, start=1):
            logger.info(f"Fold {fold} ({position} of {len(numbers)})")
            run = out / f"fold-{fold}"
            run_bundle(bundle, overrides | {"dataset_dir": source, "output_dir": run, "fold": fold})
            results[fold] = io.read_results(run / "eval")
            for name in ("table.csv", "table.md", "table.tex"):  # an earlier table may no longer be of these runs
                (out / name).unlink(missing_ok=True)
        return _write_folds(dataset, results, out, by, **options)


def pool_results(folds: Sequence[Results], about: dict[str, Any]) -> Results:
    """The marks and cases of all folds as one result."""
    return Results(
        pd.concat([each.marks for each in folds], ignore_index=True),
        pd.concat([each.cases for each in folds], ignore_index=True),
        about,
    )


def _write_folds(
    dataset: Dataset, results: Mapping[int, Results], out: Path, by: Sequence[str] = (), **options: Any
) -> Evaluation:
    """Write the table of the folds' results and the pooled evaluation."""
    dataset, options = with_header_facts(dataset, *results.values()), {"fps": VOLUME_FPS, **options}
    first = next(iter(results.values())).about
    about = {name: first[name] for name in ("model", "version") if name in first} | {"data": dataset.name}
    pooled = pool_results(
        list(results.values()),
        about | {"split": f"{len(results)}-fold cross-validation", "notes": [*first.get("notes", []), _POOLED]},
    )
    io.write_results(pooled, out / "pooled")
    evaluation = write_evaluation(dataset, pooled, out / "pooled", by=by, **options)

    rows = {}
    options.update(bootstrap=0, fps=evaluation.fps)
    for fold, each in results.items():
        part = dataset.select(dataset.cases.loc[dataset.cases["fold"].isin([fold]), "case"])
        scored = evaluate(part, each, **options)
        rows[str(fold)] = {name: value for name, (value, _) in scored.figures().items()}
    table = pd.DataFrame(rows).T
    table = pd.concat([table, table.agg(["mean", "std"]).set_axis(["mean", "sd"])]).reset_index(names="fold")
    caption = f"{caption_of(evaluation, dataset.name)} Mean and sample standard deviation over the folds."
    write_tables(table, caption + unanswered_text(evaluation, "The model"), out / "table")
    return evaluation


def _rehearse_scoring(dataset: Dataset, by: Sequence[str], options: Mapping[str, Any]) -> None:
    """Score empty results, so that a wrong option stops the run before the first fold and not after the last."""
    marks = pd.DataFrame(columns=list(MARK_COLUMNS))
    evaluation = evaluate(dataset, Results(marks, dataset.cases[["case"]].assign(status="ok")), **options)
    subgroups(evaluation, by)
