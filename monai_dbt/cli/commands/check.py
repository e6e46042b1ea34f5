"""List all that is wrong with a dataset, count its cases and draw every box."""

import argparse
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, metavar="DATASET", help="a folder with cases.csv and lesions.csv")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("contact_sheet.png"),
        metavar="PNG",
        help="the contact sheet, or a folder for it (default: contact_sheet.png)",
    )
    parser.add_argument("--every-slice", action="store_true", help="decode all pixels, to find any damaged slice")


def run(args: argparse.Namespace) -> int:
    from monai_dbt.engines.checking import check_dataset

    sheet = args.out if args.out.suffix.lower() == ".png" else args.out / "contact_sheet.png"
    check = check_dataset(args.dataset, sheet, args.every_slice)
    print(check.counts.to_string())
    if len(check.sizes):
        print(f"\nLonger side of the boxes\n{check.sizes.to_string(float_format='{:.1f}'.format)}")
    if check.sheets:
        more = f" to {check.sheets[-1].name}" if len(check.sheets) > 1 else ""
        print(f"\nEvery box is drawn in {check.sheets[0]}{more}")
    if check.warnings:
        print(f"\nWarnings: {len(check.warnings):,}", *check.warnings, sep="\n  ", flush=True)
    if not check.problems:
        print("\nNo problems.")
        return 0
    sys.stdout.flush()
    print(f"\nProblems: {len(check.problems):,}", *check.problems, sep="\n  ", file=sys.stderr)
    return 2
