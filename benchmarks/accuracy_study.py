"""Trains architectures and recipe variants under one budget, and writes paired comparison tables.

    python benchmarks/accuracy_study.py slices OUT --dataset DIR    # every fold of a dataset of single slices
    python benchmarks/accuracy_study.py volumes OUT                 # the hard simulated cohort

Every row is the ``compact`` recipe with a few changes, for a fixed number of steps, so nothing is selected on the
cases that are scored. The first row is the reference. Run again, the study goes on where it stopped.
"""

import argparse
import time
from pathlib import Path

from monai_dbt import data, engines, io
from monai_dbt.core import Results
from monai_dbt.core.files import write_text
from monai_dbt.networks import ARCHITECTURES

PAPER = engines.make_recipe("paper")
PAPER_TRAINING = ("crop", "transpose", "tone", "negatives", "off_centre", "normals", "optimizer", "learning_rate")
PAPER_TRAINING += ("backbone_rate", "weight_decay", "schedule", "warmup_steps", "clip_norm", "batch_size")
ROWS = {
    **{name: {"architecture": name} for name in ARCHITECTURES},
    **{f"k={bins}": {"bins": bins} for bins in (4, 16, 32)},
    "no top-down path": {"settings#top_down": False},
    "no flips": {"settings#flips": False},
    "paper's training and merging": {
        f"settings#{name}": "none" if value is None else value
        for name, value in [*PAPER.model_dump(include=set(PAPER_TRAINING)).items(), *PAPER.inference, ("context_mm", 0)]
    },
}
SCORING = {"slices": {"rule": "dbtex", "fps": (0.25, 0.5, 1, 2)}, "volumes": {"rule": "centre", "fps": (1, 2, 3, 4)}}


def held_out_results(dataset: Path, folded: bool, run: Path, overrides: dict) -> Results:
    """The marks of every fold, or of the test split. Trains unless that is done, and notes the minutes that it took."""
    if not (run / "minutes.txt").exists():
        start = time.monotonic()
        if folded:
            engines.cross_validate(dataset, run, "cunet", overrides)
        else:
            engines.run_bundle("cunet", {"dataset_dir": dataset, "output_dir": run, **overrides})
        write_text(run / "minutes.txt", f"{(time.monotonic() - start) / 60:.1f}\n")
    return io.read_results(run / ("pooled" if folded else "eval"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=SCORING)
    parser.add_argument("out", type=Path)
    parser.add_argument("--dataset", type=Path, help="with a fold column; by default a simulated cohort")
    parser.add_argument("--system", default="hologic", help="of the simulated cohort")
    parser.add_argument("--cases", type=int, default=240, help="of the simulated cohort")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--epoch-length", type=int, help="steps, to shorten every row alike")
    args = parser.parse_args()

    folder = args.dataset or args.out / "cohort"
    if args.dataset is None:
        data.simulate_cohort(folder, args.cases, system=args.system, settings="hard")
    dataset = io.read_dataset(folder)
    shared = {"recipe": "compact", "cache_dir": args.out / "cache", "epoch_length": args.epoch_length}
    results = {}
    for name in args.rows:
        run = args.out / f"{name}, {args.epoch_length or 'full'} steps an epoch"
        results[name] = held_out_results(folder, "fold" in dataset.cases, run, shared | ROWS[name])
    engines.write_comparison(dataset, results, args.out, **SCORING[args.kind])
    print((args.out / "comparison.md").read_text())


if __name__ == "__main__":
    main()
