"""Trains architectures and recipes for equal processor time, and writes the tables of docs/reference/accuracy.md.

    python benchmarks/accuracy_study.py OUT --slices DIR --mammograms DIR

--slices is a dataset of single DBT slices with a fold column, and every fold is scored. --mammograms is CBIS-DDSM's
masses at 800 x 800, and fold 0 is scored. The volumes are simulated. A table whose data is not given is left out.
Run again, the study goes on where it stopped.
"""

import argparse
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import repeat
from pathlib import Path

import pandas as pd
from timed_training import Prediction, Training, predict, step_seconds, train

from monai_dbt import data, engines, io, metrics
from monai_dbt.core import Results
from monai_dbt.core.files import write_text
from monai_dbt.core.parallel import thread_budget
from monai_dbt.core.splits import fold_numbers
from monai_dbt.data.simulation.settings import COHORT_PRESETS
from monai_dbt.engines.workflows.cross_validation import pool_results
from monai_dbt.metrics.evaluation import SLICE_FPS, VOLUME_FPS

Table = dict[str, list[Prediction]]  # Each row has a prediction for every fold. The first row is the reference.

PAPER = engines.make_recipe("paper")
SAMPLING = ("crop", "zoom", "degrees", "transpose", "tone", "negatives", "off_centre", "normals")
OPTIMISER = ("optimizer", "learning_rate", "backbone_rate", "weight_decay", "schedule", "clip_norm", "batch_size")
PAPER_WARMUP = 0.3  # 500 of the 1,665 steps that the paper takes on BCS-DBT
PAPER_MERGING = PAPER.inference.model_dump()
FIFTH = 0.2

RIVALS = ("fcos", "fcos_cafpn", "fcos_cafpn_bdpm", "cunet", "retinanet", "faster_rcnn")
# The paper's CA-FPN has no top-down path, and the other architectures always have one.
ARCHITECTURES = {name: {"architecture": name, "top_down": False} for name in RIVALS}
GFL = {name: {"architecture": name} for name in ("gfl", "gfl_ubm")}
BINS = {f"cunet, k = {bins}": {"bins": bins, "top_down": False} for bins in (4, 16, 32)}
TOP_DOWN = {"cunet with a top-down path": {}}
# The difference of each pair tests one claim.
PAIRS = [
    ("fcos", "fcos_cafpn"),
    ("fcos_cafpn", "fcos_cafpn_bdpm"),
    ("fcos_cafpn_bdpm", "cunet"),
    ("gfl", "gfl_ubm"),
    *(("cunet", name) for name in (*BINS, *TOP_DOWN, "retinanet", "faster_rcnn")),
    ("a fifth of the time", "a fifth, from a mammogram model"),
]

FILM = {"pixel_mm": 0.18}  # The files state no spacing, so this shrinks them to 444 pixels.
COHORTS = {
    "hologic": {"cases": 240, "seed": 1, "settings": replace(COHORT_PRESETS["hard"], split_shares=(0.6, 0, 0.4))},
    "siemens": {"cases": 48, "seed": 2, "settings": replace(COHORT_PRESETS["hard"], split_shares=(0, 0, 1))},
}
ON_SLICES, ON_FILM = ({"rule": rule, "fps": SLICE_FPS} for rule in ("dbtex", "centre"))
ON_VOLUMES = {"rule": "centre", "fps": VOLUME_FPS}


def from_paper(*names: str) -> dict:
    return {name: "none" if (value := getattr(PAPER, name)) is None else value for name in names}


def the_papers_way(training: Training) -> Training:
    """The same network and pixels, with the paper's samples, neighbouring slices and optimiser."""
    changes = training.changes | from_paper(*SAMPLING, *OPTIMISER) | {"context_mm": 0}
    return replace(training, changes=changes, warmup_share=PAPER_WARMUP)


def variants(folds: list[Training], rows: dict[str, dict], **inference) -> Table:
    """Changes to the recipe, each trained for a fifth of its time."""
    return {
        name: [Prediction(replace(each, time=FIFTH, changes=each.changes | changes), inference) for each in folds]
        for name, changes in rows.items()
    }


def recipes(folds: list[Training]) -> Table:
    """The paper's way and ours, each for the recipe's whole time, and what lies between."""
    paper = [the_papers_way(each) for each in folds]
    rows = {
        "the paper's training and merging": (paper, PAPER_MERGING),
        "the paper's training, our flips and fusion": (paper, {}),
        "compact, a fifth of the time": ([replace(each, time=FIFTH) for each in folds], {}),
        "compact": (folds, {}),
    }
    return {name: [Prediction(each, changes) for each in runs] for name, (runs, changes) in rows.items()}


def slice_tables(slices: Path, mammograms: Path | None) -> dict[str, Table]:
    folds = [Training(slices, fold) for fold in fold_numbers(io.read_dataset(slices))]
    parts = {"compact": [Prediction(each) for each in folds]}
    parts["without flips"] = [Prediction(each, {"flips": False}) for each in folds]
    parts |= variants(folds, {"a fifth of the time": {}})
    if mammograms:
        tuned = [replace(each, time=FIFTH, init_from=Training(mammograms, 0, changes=FILM)) for each in folds]
        parts["a fifth, from a mammogram model"] = [Prediction(each) for each in tuned]
        parts["compact and that, as an ensemble"] = [
            Prediction(a, partner=b) for a, b in zip(folds, tuned, strict=True)
        ]
    return {"recipes": recipes(folds), "architectures": variants(folds, ARCHITECTURES | TOP_DOWN), "parts": parts}


def film_tables(mammograms: Path) -> dict[str, Table]:
    """The architectures that real slices leave close together."""
    close = {name: changes for name, changes in (ARCHITECTURES | TOP_DOWN).items() if name != "retinanet"}
    return {"architectures": variants([Training(mammograms, 0, changes=FILM)], close, flips=False)}


def volume_tables(cohort: Path) -> dict[str, Table]:
    split = [Training(cohort)]
    architectures = variants(split, ARCHITECTURES | GFL | BINS | TOP_DOWN, step_mm=4.0)
    return {"recipes": recipes(split), "architectures": architectures}


def transfer_tables(cohort: Path, other: Path) -> dict[str, Table]:
    """The paper's way and ours, trained on one system's volumes and scored on another's."""
    first, *_, last = recipes([Training(cohort)]).items()
    return {"recipes": {name: [replace(each, elsewhere=other) for each in row] for name, row in (first, last)}}


def carry_out(table: Table, out: Path, workers: int) -> None:
    """Trials, training and prediction, each in processes of one thread."""
    predictions = [each for row in table.values() for each in row]
    trainings = [run for each in predictions for run in (each.training, each.partner) if run]
    starts = [each.init_from for each in trainings if each.init_from]
    trials = [kind for each in starts + trainings for kind in (replace(each, changes={}), each)]

    def each_once(work: Callable, jobs: dict) -> None:
        list(pool.map(work, jobs.values(), repeat(out)))

    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        each_once(step_seconds, {each.kind: each for each in trials})
        for runs in (starts, trainings):
            each_once(train, {each.folder(out): each for each in runs})
        each_once(predict, {each.folder(out): each for each in predictions})


def pooled(predictions: list[Prediction], out: Path) -> Results:
    folds = [io.read_results(each.folder(out)) for each in predictions]
    return pool_results(folds, folds[0].about)


def differences(comparison: metrics.Comparison) -> dict[str, str]:
    """Each row's mean sensitivity minus the reference's, and Holm's p, as two cells."""
    rows = comparison.differences().query("figure == 'mean_sensitivity'").to_dict("records")
    return {row["name"]: "{value:+.2f} ({low:+.2f} to {high:+.2f}) | {p_holm:.3f}".format(**row) for row in rows}


def write_table(table: Table, dataset: Path, scoring: dict, out: Path, name: str) -> None:
    """The comparison of the folds' pooled marks, and ``table.md`` with each row's cost and the paired differences."""
    results = {row: pooled(predictions, out) for row, predictions in table.items()}
    comparison = engines.write_comparison(io.read_dataset(dataset), results, out / name, **scoring)
    evaluations, changes = comparison.evaluations, differences(comparison)

    lines = ["| | Steps | Seconds | Mean sensitivity | Difference | p |", "|---|---|---|---|---|---|"]
    for row, evaluation in evaluations.items():
        cost = pd.DataFrame([train(each.training, out) for each in table[row]]).mean()
        mean = "{value:.2f} ({low:.2f} to {high:.2f})".format(**vars(evaluation.estimates()["mean_sensitivity"]))
        lines.append(f"| {row} | {cost['steps']:,.0f} | {cost['seconds']:.0f} | {mean} | {changes.get(row, '|')} |")
    if pairs := [pair for pair in PAIRS if set(pair) <= set(table)]:
        lines += ["", "| From | To | Difference | p |", "|---|---|---|---|"]
    for before, after in pairs:
        change = differences(metrics.Comparison({row: evaluations[row] for row in (before, after)}))
        lines.append(f"| {before} | {after} | {change[after]} |")
    write_text(out / name / "table.md", "\n".join(lines) + "\n")
    print(name, *lines, "", sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--slices", type=Path)
    parser.add_argument("--mammograms", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], metavar="NAME", help="tables whose names begin so")
    parser.add_argument("--workers", type=int, default=thread_budget())
    args = parser.parse_args()

    hologic, siemens = (args.out / "cohorts" / system for system in COHORTS)
    groups = [
        *([("slices", args.slices, ON_SLICES, slice_tables(args.slices, args.mammograms))] if args.slices else []),
        *([("mammograms", args.mammograms, ON_FILM, film_tables(args.mammograms))] if args.mammograms else []),
        ("volumes", hologic, ON_VOLUMES, volume_tables(hologic)),
        ("siemens", siemens, ON_VOLUMES, transfer_tables(hologic, siemens)),
    ]
    os.environ["OMP_NUM_THREADS"] = "1"
    for group, dataset, scoring, tables in groups:
        for title, table in tables.items():
            if (name := f"{group}-{title}").startswith(tuple(args.only)):
                for cohort in {hologic, siemens} & {dataset, next(iter(table.values()))[0].training.dataset}:
                    data.simulate_cohort(cohort, system=cohort.name, **COHORTS[cohort.name])
                carry_out(table, args.out, args.workers)
                write_table(table, dataset, scoring, args.out, name)


if __name__ == "__main__":
    main()
