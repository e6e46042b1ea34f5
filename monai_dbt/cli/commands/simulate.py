"""Write a dataset of simulated patients.

Run it again to resume, or with more cases to extend the cohort: the same seed gives the same pixels.
"""

import argparse
from pathlib import Path

from monai_dbt.core.geometry import SYSTEMS
from monai_dbt.data.cohort_settings import COHORT_PRESETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", type=Path, metavar="OUT", help="a new or empty folder, or a cohort to extend")
    parser.add_argument("--cases", type=int, default=100, metavar="N", help="patients, one volume each (default: 100)")
    parser.add_argument(
        "--seed", type=int, default=0, metavar="S", help="another seed gives other patients (default: 0)"
    )
    parser.add_argument("--system", choices=SYSTEMS, default="hologic", help="the scan's geometry (default: hologic)")
    parser.add_argument("--pixel-mm", type=float, default=0.4, metavar="P", help="from 0.07 to 1 (default: 0.4)")
    parser.add_argument("--projections", action="store_true", help="also write the raw projections")
    parser.add_argument(
        "--preset",
        choices=COHORT_PRESETS,
        default="default",
        help="tiny: miniature breasts, for tests; hard: smaller, more often obscured masses in denser breasts",
    )


def run(args: argparse.Namespace) -> int:
    from monai_dbt.data.cohort import simulate_cohort

    dataset = simulate_cohort(
        args.out, args.cases, args.seed, args.system, args.pixel_mm, args.projections, args.preset
    )
    print(f"Simulated cohort in {args.out}: cases {len(dataset)}, masses {len(dataset.lesions)}")
    return 0
