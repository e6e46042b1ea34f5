"""Measure on your own cases what predict --fast needs for 8-bit arithmetic.

Training does this on its validation cases. Repeat it for images from another source. Only model.json changes.
"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", type=Path, metavar="MODEL", help="a training run's output folder, or an unzipped bundle"
    )
    parser.add_argument("dataset", type=Path, metavar="DATASET", help="folder with cases.csv")
    parser.add_argument("--split", metavar="S", help="default: val, or all cases if the dataset has no such split")


def run(args: argparse.Namespace) -> int:
    from monai_dbt.engines.calibration import calibrate_model
    from monai_dbt.io import read_dataset

    dataset = read_dataset(args.dataset)
    calibration = calibrate_model(
        args.model, dataset.split(args.split) if args.split else dataset.split("val") or dataset
    )
    print(f"Calibrated {len(calibration.limits)} layers on {calibration.cases} cases.")
    return 0
