"""The options that say how results are scored, shared by the commands that score."""

import argparse
from typing import Any


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options."""
    group = parser.add_argument_group("scoring")
    group.add_argument(
        "--rule", choices=("centre", "dbtex", "iou"), default="centre", help="when a mark hits (default: centre)"
    )
    group.add_argument("--fps", type=_rates, default="1,2,3,4", help="false positives per volume (default: 1,2,3,4)")
    group.add_argument(
        "--unit", choices=("lesion", "volume", "breast"), default="lesion", help="what is to be found (default: lesion)"
    )
    group.add_argument(
        "--volumes", choices=("all", "with-lesions"), default="all", help="whose false positives count (default: all)"
    )
    group.add_argument(
        "--by", action="append", default=[], metavar="COLUMN", help="add subgroups by a column of either table"
    )
    group.add_argument("--bootstrap", type=int, default=2000, metavar="N", help="samples of patients (default: 2000)")
    group.add_argument("--bootstrap-seed", type=int, default=0, metavar="N", help="seed of the samples (default: 0)")


def scoring_options(args: argparse.Namespace) -> dict[str, Any]:
    """The options as arguments of ``write_evaluation`` and ``write_comparison``."""
    names = ("rule", "fps", "unit", "volumes", "by", "bootstrap")
    return {name: getattr(args, name) for name in names} | {"seed": args.bootstrap_seed}


def _rates(text: str) -> list[float]:
    try:
        rates = [float(rate) for rate in text.split(",")]
    except ValueError:
        rates = []
    if not (rates and all(0 <= rate < float("inf") for rate in rates) and max(rates) > 0):
        raise argparse.ArgumentTypeError(f"expected rates such as 0.5,1,2 (none negative, not all 0), got {text!r}")
    return rates
