"""Tests each claim of the CU-Net paper with several seeds, and draws the detectors side by side on one case.

    python benchmarks/accuracy_study.py OUT [--slices DIR] [--frozen] [--only CLAIM...] [--jobs N]

--slices is a dataset of single DBT slices with a fold column, and every fold is scored. Without it the study uses
simulated volumes of the hard preset. It writes claims.md, side-by-side.png and a comparison of all rows into OUT.
Run again, the study goes on where it stopped.
"""

import argparse
import multiprocessing
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from frozen_backbone import train_heads
from PIL import Image

from monai_dbt import data, engines, io, metrics
from monai_dbt.core import Case, Results
from monai_dbt.core.files import atomic_path, write_text
from monai_dbt.core.parallel import thread_budget
from monai_dbt.core.splits import fold_numbers
from monai_dbt.data.simulation.settings import COHORT_PRESETS
from monai_dbt.engines.workflows.cross_validation import pool_results
from monai_dbt.io.pictures import as_picture
from monai_dbt.metrics.evaluation import SLICE_FPS, VOLUME_FPS
from monai_dbt.metrics.intervals import Bootstrapped, Difference, difference_of_runs, holm
from monai_dbt.reporting.drawing import YELLOW, draw_box, draw_text

# Every row is the compact recipe with these changes: BDPM as the paper describes it, no top-down path beside CA-FPN,
# and boxes that start at one size. CA-FPN prefers what is near, without which it cannot align the levels.
FAIR = {"top_down": False, "density_on_maps": True, "density_per_positive": True}
FAIR |= {"start_distance": 2.5, "attention_sigma": 1.5}
# The paper's rate of learning suits a ResNet with GroupNorm in the head, so both ways of training get that network.
RESNET = {"backbone": "resnet18.tv_in1k"}
PAPERS_WAY = engines.make_recipe("paper").model_dump(
    exclude={"name", "network", "preparation", "inference", "epoch_length", "max_epochs", "val_interval", "patience"}
)
PAPERS_WAY |= {"group_norm": True, "centre_radius": None, "context_mm": 0.0}
PAPERS_WAY |= engines.make_recipe("paper").inference.model_dump()
# What --frozen changes. The backbone and the rate of learning were chosen with FCOS on film mammograms.
FROZEN = {"backbone": "convnext_tiny.fb_in22k", "learning_rate": 1e-3, "crop": 160, "flips": False}

ROWS = {
    **{name: {"architecture": name} for name in ("fcos", "fcos_cafpn", "fcos_cafpn_bdpm", "fcos_ubm", "cunet")},
    **{name: {"architecture": name} for name in ("gfl", "gfl_ubm", "retinanet", "faster_rcnn", "cascade_rcnn")},
    "fcos_cafpn_no_positions": {"architecture": "fcos_cafpn", "attention_sigma": None},
    **{f"cunet_k{bins}": {"bins": bins} for bins in (4, 16, 32)},
    "cunet_top_down": {"top_down": True},
    "resnet_papers_way": RESNET | PAPERS_WAY,
    "resnet_our_way": RESNET,
}
# By claim, the pairs of rows that test it. The claim is that the second of each pair is the better.
CLAIMS = {
    "ca-fpn": [("fcos", "fcos_cafpn_no_positions"), ("fcos", "fcos_cafpn")],
    "bdpm": [("fcos_cafpn", "fcos_cafpn_bdpm")],
    "ubm": [("fcos", "fcos_ubm"), ("fcos_cafpn_bdpm", "cunet"), ("gfl", "gfl_ubm")],
    "k": [(f"cunet_k{bins}", "cunet") for bins in (4, 16, 32)],
    "baselines": [(name, "cunet") for name in ("fcos", "gfl", "retinanet", "faster_rcnn", "cascade_rcnn")],
    "additions": [("cunet", "cunet_top_down"), ("resnet_papers_way", "resnet_our_way")],
}
HARD = {"cases": 240, "seed": 1, "settings": replace(COHORT_PRESETS["hard"], split_shares=(0.6, 0, 0.4))}
LESION_COLOUR, HIT_COLOUR, PANEL = "#33dd55", "#33e0e0", 480


def overrides(row: str, steps: int, batch: int, frozen: bool = False) -> dict:
    """Those of the bundle's training. Every row takes the same steps, and its last weights are scored."""
    settings = FAIR | (FROZEN if frozen else {}) | ROWS[row]
    settings |= {"max_epochs": 1, "epoch_length": steps, "batch_size": batch}
    if "warmup_steps" in settings:  # The paper warms up for three tenths of its steps, and slows after two thirds.
        settings |= {"warmup_steps": round(0.3 * steps), "max_epochs": 3, "epoch_length": steps // 3}
    return {"recipe": "compact"} | {f"settings#{k}": "none" if v is None else v for k, v in settings.items()}


def finished(run: dict) -> bool:
    folder = run["output_dir"] / "eval"
    return (folder / "marks.csv").exists() and io.read_results(folder).failed.empty


def train(runs: Sequence[dict], frozen: bool) -> None:
    """Make those of the runs that have not finished before."""
    left = [run for run in runs if not finished(run)]
    if frozen:
        return train_heads(left)
    for run in left:
        engines.run_bundle("cunet", run)


def train_all(runs: Sequence[dict], frozen: bool, jobs: int) -> None:
    """The rows of one seed and fold see the same samples, so they stay together to share a frozen backbone's maps."""
    groups = defaultdict(list)
    for run in runs:
        groups[(run["seed"], run["fold"]) if frozen else run["output_dir"]].append(run)
    if jobs == 1:
        for group in groups.values():
            train(group, frozen)
        return
    os.environ["OMP_NUM_THREADS"] = str(max(thread_budget() // jobs, 1))
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(partial(train, frozen=frozen), groups.values()))


def overlap_difference(before: Sequence[metrics.Evaluation], after: Sequence[metrics.Evaluation]) -> Difference | None:
    """The gain in the mean IoU of a lesion's best hit, on the lesions that every run of both rows finds."""
    runs = [*before, *after]
    fits = pd.concat(
        [metrics.localisation(run.matches, run.threshold(max(run.fps)))["iou"] for run in runs], axis=1
    ).dropna()
    if fits.empty:
        return None
    patient = runs[0].matches.patient[runs[0].matches.lesion_case[fits.index]]
    weights = runs[0].draws[:, patient].astype(float)
    weights = weights[weights.any(axis=1)]
    each = [Bootstrapped(iou.mean(), weights @ iou / weights.sum(axis=1), len(set(patient))) for iou in fits.T.values]
    return difference_of_runs(each[len(before) :], each[: len(before)])


def claims_table(comparison: metrics.Comparison, claims: Sequence[str]) -> str:
    """A verdict on each pair, by its mean sensitivity. Holm's method allows for the pairs of one claim."""
    lines = ["| Claim | From | To | Mean sensitivity | p | Verdict | Box overlap |", "|---" * 7 + "|"]
    for claim in claims:
        figures = [[comparison.figures[row]["mean_sensitivity"] for row in pair] for pair in CLAIMS[claim]]
        gains = [difference_of_runs(after, before) for before, after in figures]
        for pair, gain, p in zip(CLAIMS[claim], gains, holm([gain.p for gain in gains]), strict=True):
            verdict = ("holds" if gain.value > 0 else "does not hold") if p < 0.05 else "undecided"
            overlap = overlap_difference(*(comparison.runs[row] for row in pair))
            lines.append(f"| {' | '.join([claim, *pair, _signed(gain), f'{p:.3f}', verdict, _signed(overlap)])} |")
    return "\n".join(lines) + "\n"


def _signed(difference: Difference | None) -> str:
    return f"{difference.value:+.2f} ({difference.low:+.2f} to {difference.high:+.2f})" if difference else ""


def side_by_side(evaluations: Mapping[str, metrics.Evaluation], case: Case, across: int = 4) -> Image.Image:
    """The paper's figure 7: a lesion's slice with each detector's marks, at one false positive for each case.

    Lesions are green, hits aqua and false marks yellow.
    """
    lesions = next(iter(evaluations.values())).matches.lesions.loc[lambda table: table["case"] == case.id]
    index = int(lesions["slice"].iloc[0])
    picture = as_picture(io.open_case(case).read(index).windowed(0)).convert("RGB")
    view, size = (0, 0, *picture.size), tuple(round(side * PANEL / max(picture.size)) for side in picture.size)
    sheet = Image.new("RGB", (size[0] * min(across, len(evaluations)), size[1] * -(-len(evaluations) // across)))
    for number, (name, evaluation) in enumerate(evaluations.items()):
        panel, marks = picture.resize(size, Image.Resampling.LANCZOS), evaluation.matches.marks
        marks = marks.assign(colour=np.where(evaluation.matches.false, YELLOW, HIT_COLOUR))
        here = (marks["case"] == case.id) & (marks["z"] <= index) & (index < marks["z"] + marks["depth"])
        for lesion in lesions[lesions["slice"] == index].to_dict("records"):
            draw_box(panel, lesion, view, LESION_COLOUR)
        for mark in marks[here & (marks["score"] >= evaluation.threshold(1))].to_dict("records"):
            draw_box(panel, mark, view, mark["colour"], f"{mark['score']:.2f}")
        draw_text(panel, (4, 4), name, size=16)
        sheet.paste(panel, (number % across * size[0], number // across * size[1]))
    return sheet


def report(folder: Path, results: Mapping[str, Sequence[Results]], claims: Sequence[str], out: Path, **scoring) -> None:
    """The picture shows the first scored case with a lesion, so that nobody has chosen it."""
    dataset = io.read_dataset(folder)
    comparison = engines.write_comparison(dataset, results, out, **scoring)
    write_text(out / "claims.md", table := claims_table(comparison, claims))
    (case,) = dataset.select(next(iter(comparison.evaluations.values())).matches.lesions["case"][:1])
    with atomic_path(out / "side-by-side.png") as picture:
        side_by_side(comparison.evaluations, case).save(picture)
    print(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--slices", type=Path)
    parser.add_argument("--only", nargs="+", choices=CLAIMS)
    parser.add_argument("--frozen", action="store_true", help="train necks and heads alone, which suits a CPU")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--batch", type=int, default=12)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time; a dozen can share one GPU")
    args = parser.parse_args()
    claims = args.only or [claim for claim in CLAIMS if not (args.frozen and claim == "additions")]
    if args.frozen and ("additions" in claims or not args.slices):
        parser.error("--frozen needs --slices, whose maps fit in memory, and cannot test the additions.")

    folder, folds, scoring = args.slices, [None], {"rule": "dbtex", "fps": SLICE_FPS}
    if args.slices:
        folds = fold_numbers(io.read_dataset(folder))
    else:
        folder, scoring = args.out / "cohort", {"rule": "centre", "fps": VOLUME_FPS}
        data.simulate_cohort(folder, **HARD)
    rows = list(dict.fromkeys(row for claim in claims for pair in CLAIMS[claim] for row in pair))
    shared = {"dataset_dir": folder, "cache_dir": args.out / "cache"} | ({"workers": 0} if args.jobs > 1 else {})
    study = args.out / f"{args.steps}x{args.batch}{'-frozen' * args.frozen}"
    runs = {
        (row, seed, fold): overrides(row, args.steps, args.batch, args.frozen)
        | shared
        | {"seed": seed, "fold": fold, "output_dir": study / f"{row}-{seed}-{fold}"}
        for row in rows
        for seed in range(args.seeds)
        for fold in folds
    }
    train_all(list(runs.values()), args.frozen, args.jobs)
    done = {key: io.read_results(run["output_dir"] / "eval") for key, run in runs.items()}
    results = {
        row: [pool_results([done[row, seed, fold] for fold in folds], {"model": row}) for seed in range(args.seeds)]
        for row in rows
    }
    report(folder, results, claims, args.out, **scoring)


if __name__ == "__main__":
    main()
