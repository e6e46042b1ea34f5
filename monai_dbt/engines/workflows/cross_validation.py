"""Studies of several training runs, over folds of patients and over seeds, that end in one table."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from monai_dbt import io
from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError, unknown_name
from monai_dbt.core.files import PathLike, lock_folder, write_json, write_text
from monai_dbt.core.results import MARK_COLUMNS, Results
from monai_dbt.core.splits import draw_folds, fold_numbers
from monai_dbt.engines.workflows.bundles import run_bundle
from monai_dbt.engines.workflows.compare import STUDY_FILE
from monai_dbt.engines.workflows.evaluate import with_header_facts, write_evaluation
from monai_dbt.metrics.comparison import evaluate_runs
from monai_dbt.metrics.evaluation import VOLUME_FPS, Evaluation, evaluate
from monai_dbt.metrics.groups import subgroups
from monai_dbt.reporting.tables import cancer_caption, caption_of, unanswered_text, write_tables

logger = logging.getLogger(__name__)

FOLDS = 5
PROTOCOLS = ("split", "folds", "fixed-test")
_POOLED = "Each fold was predicted by another model, and their scores are pooled here as if on one scale."
_SUMMARIES = ("table.csv", "table.md", "table.tex", STUDY_FILE)


def cross_validate(
    dataset_dir: PathLike,
    out_dir: PathLike,
    bundle: str = "cunet",
    overrides: Mapping[str, Any] | None = None,
    **options: Any,
) -> Evaluation:
    """Train and test on every fold of patients, write the table, and return the evaluation of all folds together.

    This is ``run_study`` with the protocol ``folds`` and one seed, and it takes the same arguments.

    Examples:
        >>> cross_validate("cohort", "cv", overrides={"recipe": "compact"}, folds=3)  # doctest: +SKIP
    """
    if options.get("seeds"):
        raise InputError("For several seeds, call run_study with the protocol 'folds'.")
    return run_study(dataset_dir, out_dir, bundle, overrides, protocol="folds", **options)[0]


def run_study(
    dataset_dir: PathLike,
    out_dir: PathLike,
    bundle: str = "cunet",
    overrides: Mapping[str, Any] | None = None,
    *,
    protocol: str = "split",
    seeds: Sequence[int] = (),
    folds: int | None = None,
    by: Sequence[str] = (),
    **options: Any,
) -> list[Evaluation]:
    """Train one method several times, and write a table of the runs with their mean and standard deviation.

    The runs share one cache, and a second call resumes where the first stopped. It returns an evaluation for each
    seed or, with a fixed test set, for each model. The ``compare`` command takes ``out_dir`` as one method.

    Args:
        dataset_dir: the dataset's folder.
        out_dir: gets the runs as ``seed-N/`` and ``fold-K/``, and ``table`` as ``.csv``, ``.md`` and ``.tex``.
        bundle: ``cunet`` or ``featureless``.
        overrides: those of the bundle's training, such as ``recipe``.
        protocol: ``split`` trains one model and scores it on the test split. ``folds`` scores each fold with a model
            that was trained on the others, and pools the marks in ``pooled/``. ``fixed-test``, the CU-Net paper's,
            sets the test split aside, validates a model on each fold of the rest, and scores each on the test split.
        seeds: repeat the protocol with each of these. By default it is run once.
        folds: draw this many. By default the ``fold`` column is followed; without it, five are drawn. No draw depends
            on a seed, so studies of one dataset can be compared.
        by: columns of either table to add to the subgroups of the pooled report.
        options: the arguments of ``metrics.evaluate``.

    Examples:
        >>> run_study("cohort", "study", overrides={"recipe": "compact"}, seeds=[0, 1, 2])  # doctest: +SKIP
    """
    overrides, out, source = dict(overrides or {}), Path(out_dir), Path(dataset_dir)
    _check_study(protocol, seeds, folds, overrides)
    if bundle == "cunet":
        overrides.setdefault("cache_dir", out / "cache")
    dataset = io.read_dataset(source)
    dataset, parts = _plan(dataset, protocol, folds)
    options = {"fps": VOLUME_FPS, **options}
    _rehearse_scoring(dataset, by, options)

    with lock_folder(out):
        runs = _runs(parts, protocol, source, out / "drawn-folds")
        repeats = {f"seed-{seed}": {"seed": seed} for seed in seeds} or {"": {}}
        scored: dict[str, Path] = {}
        for count, (repeat, seeded) in enumerate(repeats.items()):
            for position, (name, own) in enumerate(runs.items(), start=count * len(runs) + 1):
                logger.info(f"Run {position} of {len(repeats) * len(runs)}: {out / repeat / name}")
                run_bundle(bundle, overrides | seeded | own | {"output_dir": out / repeat / name})
                for stale in (folder / file for folder in (out, out / repeat) for file in _SUMMARIES):
                    stale.unlink(missing_ok=True)  # an earlier table may no longer be of these runs
                if protocol != "folds":
                    scored[Path(repeat, name).as_posix()] = Path(repeat, name, "eval")
            if protocol == "folds":
                results = {own["fold"]: io.read_results(out / repeat / name / "eval") for name, own in runs.items()}
                evaluations = [_write_folds(dataset, results, out / repeat, by, **options)]
                scored[repeat] = Path(repeat, "pooled")
        if seeds or protocol != "folds":
            results = {name: io.read_results(out / folder) for name, folder in scored.items()}
            comparison = evaluate_runs(with_header_facts(dataset, *results.values()), results, **options)
            evaluations = list(comparison.evaluations.values())
            _write_table(comparison.evaluations, "run", evaluations[0], dataset.name, out)
        write_json(out / STUDY_FILE, {"protocol": protocol, "results": [each.as_posix() for each in scored.values()]})
    return evaluations


def pool_results(folds: Sequence[Results], about: dict[str, Any]) -> Results:
    """The marks and cases of all folds as one result."""
    return Results(
        pd.concat([each.marks for each in folds], ignore_index=True),
        pd.concat([each.cases for each in folds], ignore_index=True),
        about,
    )


def _check_study(protocol: str, seeds: Sequence[int], folds: int | None, overrides: Mapping[str, Any]) -> None:
    if protocol not in PROTOCOLS:
        raise unknown_name("protocol", protocol, PROTOCOLS)
    if len(set(seeds)) < len(seeds) or not all(type(seed) is int and seed >= 0 for seed in seeds):
        raise InputError(f"The seeds must be different whole numbers from 0, not {list(seeds)}.")
    if protocol == "split" and (not seeds or folds is not None):
        raise InputError("The protocol 'split' needs seeds, and takes no folds.")
    own = {"dataset_dir", "output_dir", *["fold"] * (protocol != "split"), *["seed"] * bool(seeds)}
    if given := sorted(overrides.keys() & own):
        raise InputError(f"A study sets {given[0]} for each of its runs, so it cannot be overridden.")


def _plan(dataset: Dataset, protocol: str, folds: int | None) -> tuple[Dataset, dict[int, Dataset | None]]:
    """The dataset as it is scored and, for each fold, the dataset to train with, or None for the user's own."""
    if protocol == "split":
        return dataset, {}
    if protocol == "folds":
        drawn = (
            None
            if folds is None and "fold" in dataset.cases
            else draw_folds(dataset, FOLDS if folds is None else folds)
        )
        dataset = dataset if drawn is None else drawn
        return dataset, dict.fromkeys(fold_numbers(dataset), drawn)

    cases, test = dataset.cases.drop(columns="fold", errors="ignore"), dataset.split("test").labelled().cases["case"]
    if test.empty:
        logger.info(f"{dataset.name!r} has no test split, so a fifth of its patients is set aside as one.")
        test, folds = cases.loc[draw_folds(dataset, FOLDS).cases["fold"].isin([0]), "case"], folds or FOLDS
    held = cases["case"].isin(test)
    rest = dataset.select(cases.loc[~held & cases["labelled"], "case"])
    if folds is not None or "fold" not in rest.cases or rest.cases["fold"].isna().any():
        rest = draw_folds(rest, FOLDS if folds is None else folds)
    fold = cases["case"].map(rest.cases.set_index("case")["fold"])

    def validated_on(number: int) -> Dataset:
        split = pd.Series(np.select([held, fold.isin([number])], ["test", "val"], "train"))
        return replace(dataset, cases=cases.assign(split=split.where(cases["labelled"])))

    parts: dict[int, Any] = {number: validated_on(number) for number in fold_numbers(rest)}
    return next(iter(parts.values())), parts


def _runs(parts: Mapping[int, Dataset | None], protocol: str, source: Path, drawn: Path) -> dict[str, dict[str, Any]]:
    """Write the datasets that were drawn, and return each run's overrides by the name of its folder."""
    runs: dict[str, dict[str, Any]] = {}
    for fold, part in parts.items():
        folder = source if part is None else drawn if protocol == "folds" else drawn / f"fold-{fold}"
        if part is not None:
            io.write_dataset(part, folder)
            if (marker := source / "simulation.json").is_file():  # the models then say what they learnt from
                write_text(folder / marker.name, marker.read_text(encoding="utf-8"))
        runs[f"fold-{fold}"] = {"dataset_dir": folder} | ({"fold": fold} if protocol == "folds" else {})
    return runs or {"": {"dataset_dir": source}}


def _write_folds(
    dataset: Dataset, results: Mapping[int, Results], out: Path, by: Sequence[str] = (), **options: Any
) -> Evaluation:
    """Write the table of the folds' results and the pooled evaluation."""
    dataset, first = with_header_facts(dataset, *results.values()), next(iter(results.values())).about
    about = {name: first[name] for name in ("model", "version", "trained_on") if name in first} | {"data": dataset.name}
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
        rows[str(fold)] = evaluate(part, each, **options)
    _write_table(rows, "fold", evaluation, dataset.name, out)
    return evaluation


def _write_table(rows: Mapping[str, Evaluation], kind: str, whole: Evaluation, dataset_name: str, out: Path) -> None:
    """Write a row for each fold or run, then their mean and deviation. A figure that one of them lacks is left out."""
    values = {
        row: {name: figure.value for name, figure in each.bootstrapped().items() if name not in each.areas}
        for row, each in rows.items()
    }
    table = pd.DataFrame(values).dropna().T[lambda table: [name for name in whole.bootstrapped() if name in table]]
    table = pd.concat([table, table.agg(["mean", "std"]).set_axis(["mean", "sd"])]).reset_index(names=kind)
    caption = f"{caption_of(whole, dataset_name)} Mean and sample standard deviation over the {kind}s."
    caption += "".join(unanswered_text(each, f"The {kind} {row}") for row, each in rows.items())
    write_tables(table, caption, out / "table", cancer_caption(whole))


def _rehearse_scoring(dataset: Dataset, by: Sequence[str], options: Mapping[str, Any]) -> None:
    """Score empty results, so that a wrong option stops the study before the first run and not after the last."""
    marks = pd.DataFrame(columns=list(MARK_COLUMNS))
    evaluation = evaluate(dataset, Results(marks, dataset.cases[["case"]].assign(status="ok")), **options)
    subgroups(evaluation, by)
