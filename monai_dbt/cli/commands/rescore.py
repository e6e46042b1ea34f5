"""Score any detector's marks again by mutual information with a featureless model's knowledge base.

The new score is the decision index or, with --calibration, a blend of it and the old score. Check with compare
whether it helps.
"""

import argparse
from pathlib import Path

from monai_dbt.core.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a featureless training run's folder, or its packed bundle")
    parser.add_argument("dataset", type=Path, metavar="DATASET", help="the dataset that the marks are of")
    parser.add_argument("results", type=Path, metavar="RESULTS", help="the results folder to rescore")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the results folder to write")
    parser.add_argument(
        "--calibration", type=Path, metavar="RESULTS", help="the same detector's results on other labelled patients"
    )


def run(args: argparse.Namespace) -> int:
    from monai_dbt.detectors.featureless.stored import load_featureless
    from monai_dbt.engines.rescoring import rescore_results
    from monai_dbt.io import read_dataset, read_results

    if args.out.resolve() in [folder.resolve() for folder in (args.results, args.calibration) if folder]:
        raise InputError(f"--out would overwrite {args.out}, which this command reads. Choose another folder.")
    dataset, first = read_dataset(args.dataset), read_results(args.results)
    calibration = args.calibration and read_results(args.calibration)
    results = rescore_results(load_featureless(args.model), dataset, first, args.out, calibration)
    print(f"{len(results.marks):,} marks in {args.out / 'marks.csv'}. Failed cases: {len(results.failed):,}.")
    return int(len(results.failed) > 0)
