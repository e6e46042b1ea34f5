"""Commands that train."""

import argparse
from pathlib import Path

from monai_dbt.cli.options import (
    add_scoring_arguments,
    add_training_arguments,
    scoring_options,
    seeds_of,
    training_overrides,
)
from monai_dbt.core.errors import InputError


def _train_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dataset_dir", "--dataset-dir", metavar="DIR", help="default: a simulated demonstration cohort"
    )
    parser.add_argument(
        "--output_dir", "--output-dir", metavar="DIR", help="gets models/ and eval/ (default: runs/BUNDLE)"
    )
    parser.add_argument("--fold", type=int, metavar="K", help="score this fold and train on the others")
    add_training_arguments(parser)


def _train(args: argparse.Namespace) -> int:
    """Train a detector with a bundle that ships in the package, and score it on held-out patients.

    Any other key of the bundle's train.json can be given as --KEY VALUE. The same command resumes an interrupted run.
    """
    from monai_dbt.engines.workflows.bundles import run_bundle

    overrides = training_overrides(args, "dataset_dir", "output_dir", "fold")
    if not (seeds := seeds_of(args)):
        run_bundle(args.bundle, overrides)
        return 0

    from monai_dbt.engines.workflows.cross_validation import run_study

    if "dataset_dir" not in overrides:
        raise InputError("--seeds needs --dataset_dir. To try it without data, make some with 'monai-dbt simulate'.")
    dataset, out = overrides.pop("dataset_dir"), overrides.pop("output_dir", Path("runs", args.bundle))
    run_study(dataset, out, args.bundle, overrides, seeds=seeds, rule=overrides.get("rule", "centre"), fps=None)
    _print_table(out)
    return 0


def _print_table(out: Path) -> None:
    print(f"\n{(out / 'table.md').read_text(encoding='utf-8')}")
    print(f"The table, also as CSV and LaTeX: {out / 'table.md'}")


def _cross_validate_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, metavar="DATASET", help="folder with cases.csv and lesions.csv")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="gets a run for each fold and the table")
    parser.add_argument("--folds", type=int, metavar="N", help="draw N folds (default: the fold column, else 5)")
    parser.add_argument(
        "--fixed-test",
        action="store_true",
        help="the CU-Net paper's protocol: each fold validates one model, and every model is scored on the test split",
    )
    add_training_arguments(parser)
    add_scoring_arguments(parser)


def _cross_validate(args: argparse.Namespace) -> int:
    """Train and test on each fold of patients, and write one table with the mean and standard deviation.

    Any other key of the bundle's train.json can be given as --KEY VALUE. The same command resumes an interrupted run.
    """
    from monai_dbt.engines.workflows.cross_validation import run_study

    protocol, seeds = "fixed-test" if args.fixed_test else "folds", seeds_of(args)
    options = {"protocol": protocol, "seeds": seeds, "folds": args.folds, **scoring_options(args)}
    evaluations = run_study(args.dataset, args.out, args.bundle, training_overrides(args), **options)
    _print_table(args.out)
    if protocol == "folds" and not seeds:
        print(f"Report of all folds: {args.out / 'pooled/report.html'}")
    return int(not all(each.matches.scored.all() for each in evaluations))


COMMANDS = {"train": (_train_arguments, _train), "cross-validate": (_cross_validate_arguments, _cross_validate)}
