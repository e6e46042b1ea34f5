"""Trains architectures and recipes for equal processor time, and writes the tables of docs/accuracy.md.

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

from monai_dbt import data, engines, io
from monai_dbt.core import Results
from monai_dbt.core.files import write_text
from monai_dbt.core.folds import fold_numbers
from monai_dbt.core.threads import thread_budget
from monai_dbt.data.cohort_settings import COHORT_PRESETS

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
BOUNDARIES = {name: {"architecture": name} for name in ("gfl", "gfl_ubm")}
BOUNDARIES |= {f"cunet, k = {bins}": {"bins": bins, "top_down": False} for bins in (4, 16, 32)}
TOP_DOWN = {"cunet with a top-down path": {}}

FILM = {"pixel_mm": 0.18}  # The files state no spacing, so this shrinks them to 444 pixels.
COHORTS = {
    "hologic": {"cases": 240, "seed": 1, "settings": replace(COHORT_PRESETS["hard"], split_shares=(0.6, 0, 0.4))},
    "siemens": {"cases": 48, "seed": 2, "settings": replace(COHORT_PRESETS["hard"], split_shares=(0, 0, 1))},
}
ON_SLICES, ON_FILM = ({"rule": rule, "fps": (0.25, 0.5, 1, 2)} for rule in ("dbtex", "centre"))
ON_VOLUMES = {"rule": "centre", "fps": (1, 2, 3, 4)}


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


def recipes(folds: list[Training], elsewhere: Path | None = None) -> Table:
    """The paper's way and ours, each for the recipe's whole time, and what lies between."""
    paper = [the_papers_way(each) for each in folds]
    rows = {
        "the paper's training and merging": (paper, PAPER_MERGING),
        "the paper's training, our flips and fusion": (paper, {}),
        "compact, a fifth of the time": ([replace(each, time=FIFTH) for each in folds], {}),
        "compact": (folds, {}),
    }
    return {name: [Prediction(each, changes, elsewhere) for each in runs] for name, (runs, changes) in rows.items()}


def slice_tables(slices: Path, mammograms: Path | None) -> dict[str, Table]:
    folds = [Training(slices, fold) for fold in fold_numbers(io.read_dataset(slices))]
    parts = variants(folds, {"compact": {}, "ResNet-18": {"backbone": "resnet18.a1_in1k"}})
    parts |= variants(folds, {"no flips": {}}, flips=False)
    if mammograms:
        start = Training(mammograms, 0, changes=FILM)
        parts["from mammograms"] = [Prediction(replace(each, time=FIFTH, init_from=start)) for each in folds]
    return {"recipes": recipes(folds), "architectures": variants(folds, ARCHITECTURES | TOP_DOWN), "parts": parts}


def film_tables(mammograms: Path) -> dict[str, Table]:
    fold = [Training(mammograms, 0, changes=FILM)]
    parts = {"compact": {}, "the paper's samples": from_paper(*SAMPLING), "the paper's SGD": from_paper(*OPTIMISER)}
    return {
        "architectures": variants(fold, ARCHITECTURES | TOP_DOWN, flips=False),
        "parts": variants(fold, parts, flips=False),
    }


def volume_tables(cohort: Path) -> dict[str, Table]:
    split = [Training(cohort)]
    architectures = variants(split, ARCHITECTURES | BOUNDARIES | TOP_DOWN, step_mm=3.0)
    return {"recipes": recipes(split), "architectures": architectures}


def carry_out(table: Table, out: Path, workers: int) -> None:
    """Trials, training and prediction, each in processes of one thread."""
    predictions = [each for row in table.values() for each in row]
    trainings = [each.training for each in predictions]
    starts = [each.init_from for each in trainings if each.init_from]
    trials = [kind for each in starts + trainings for kind in (replace(each, changes={}), each)]

    def each_once(work: Callable, jobs: dict) -> None:
        list(pool.map(work, jobs.values(), repeat(out)))

    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        each_once(step_seconds, {each.kind: each for each in trials})
        for runs in (starts, trainings):
            each_once(train, {each.folder(out): each for each in runs})
        each_once(predict, {each.folder(out): each for each in predictions})


def write_table(table: Table, dataset: Path, scoring: dict, out: Path, name: str) -> None:
    """The paired comparison of the folds' pooled marks, and ``table.md`` with each row's cost and difference."""
    results = {}
    for row, predictions in table.items():
        folds = [io.read_results(each.folder(out)) for each in predictions]
        marks, cases = (
            pd.concat([getattr(each, part) for each in folds], ignore_index=True) for part in ("marks", "cases")
        )
        results[row] = Results(marks, cases, folds[0].about)
    comparison = engines.write_comparison(io.read_dataset(dataset), results, out / name, **scoring)
    differences = comparison.differences().query("figure == 'mean_sensitivity'").set_index("name")

    lines = ["| | Steps | Seconds | Mean sensitivity | Difference | p |", "|---|---|---|---|---|---|"]
    for row, evaluation in comparison.evaluations.items():
        cost = pd.DataFrame([train(each.training, out) for each in table[row]]).mean()
        mean = "{value:.2f} ({low:.2f} to {high:.2f})".format(**vars(evaluation.estimates()["mean_sensitivity"]))
        change = " | "
        if row in differences.index:
            change = "{value:+.2f} ({low:+.2f} to {high:+.2f}) | {p_holm:.3f}".format(**differences.loc[row])
        lines.append(f"| {row} | {cost['steps']:,.0f} | {cost['seconds']:.0f} | {mean} | {change} |")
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
        ("siemens", siemens, ON_VOLUMES, {"recipes": recipes([Training(hologic)], elsewhere=siemens)}),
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
