"""Train a detector with a bundle that ships in the package, and score it on held-out patients.

Any other key of the bundle's train.json can be given as --KEY VALUE. The same command resumes an interrupted run.
"""

import argparse

from monai_dbt.cli.overrides import add_training_arguments, training_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dataset_dir", "--dataset-dir", metavar="DIR", help="default: a simulated demonstration cohort"
    )
    parser.add_argument(
        "--output_dir", "--output-dir", metavar="DIR", help="gets models/ and eval/ (default: runs/BUNDLE)"
    )
    parser.add_argument("--fold", type=int, metavar="K", help="score this fold and train on the others")
    add_training_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from monai_dbt.engines.bundles import run_bundle

    run_bundle(args.bundle, training_overrides(args, "dataset_dir", "output_dir", "fold"))
    return 0
