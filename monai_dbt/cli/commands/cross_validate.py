"""Train and test on each fold of patients, and write one table with the mean and standard deviation.

Any other key of the bundle's train.json can be given as --KEY VALUE. The same command resumes an interrupted run.
"""

import argparse
from pathlib import Path

from monai_dbt.cli.overrides import add_training_arguments, training_overrides
from monai_dbt.cli.scoring import add_scoring_arguments, scoring_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, metavar="DATASET", help="folder with cases.csv and lesions.csv")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="gets a run for each fold and the table")
    parser.add_argument("--folds", type=int, metavar="N", help="draw N folds (default: the fold column, else 5)")
    add_training_arguments(parser)
    add_scoring_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from monai_dbt.engines.cross_validation import cross_validate

    overrides = training_overrides(args)
    evaluation = cross_validate(
        args.dataset, args.out, args.bundle, overrides, folds=args.folds, **scoring_options(args)
    )
    print(f"\n{(args.out / 'table.md').read_text(encoding='utf-8')}")
    print(f"Report of all folds: {args.out / 'pooled/report.html'}")
    return int(not evaluation.matches.scored.all())
