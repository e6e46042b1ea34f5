"""Commands that train."""

import argparse
from pathlib import Path

from monai_dbt.cli.options import add_scoring_arguments, add_training_arguments, scoring_options, training_overrides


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

    run_bundle(args.bundle, training_overrides(args, "dataset_dir", "output_dir", "fold"))
    return 0


def _cross_validate_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, metavar="DATASET", help="folder with cases.csv and lesions.csv")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="gets a run for each fold and the table")
    parser.add_argument("--folds", type=int, metavar="N", help="draw N folds (default: the fold column, else 5)")
    add_training_arguments(parser)
    add_scoring_arguments(parser)


def _cross_validate(args: argparse.Namespace) -> int:
    """Train and test on each fold of patients, and write one table with the mean and standard deviation.

    Any other key of the bundle's train.json can be given as --KEY VALUE. The same command resumes an interrupted run.
    """
    from monai_dbt.engines.workflows.cross_validation import cross_validate

    overrides = training_overrides(args)
    evaluation = cross_validate(
        args.dataset, args.out, args.bundle, overrides, folds=args.folds, **scoring_options(args)
    )
    print(f"\n{(args.out / 'table.md').read_text(encoding='utf-8')}")
    print(f"Report of all folds: {args.out / 'pooled/report.html'}")
    return int(not evaluation.matches.scored.all())


COMMANDS = {"train": (_train_arguments, _train), "cross-validate": (_cross_validate_arguments, _cross_validate)}
