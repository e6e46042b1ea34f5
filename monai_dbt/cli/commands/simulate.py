"""Write a dataset of simulated patients.

Run it again to resume, or with more cases to extend the cohort: the same seed gives the same pixels.
"""

import argparse
import math
from pathlib import Path

from monai_dbt.core.errors import InputError
from monai_dbt.core.geometry import SYSTEMS
from monai_dbt.data.cohort_settings import COHORT_PRESETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", type=Path, metavar="OUT", help="a new or empty folder, or a cohort to extend")
    parser.add_argument("--cases", type=int, metavar="N", help="patients, one volume each (default: 100)")
    parser.add_argument(
        "--seed", type=int, default=0, metavar="S", help="another seed gives other patients (default: 0)"
    )
    parser.add_argument("--system", choices=SYSTEMS, default="hologic", help="the scan's geometry (default: hologic)")
    parser.add_argument("--pixel-mm", type=float, default=0.4, metavar="P", help="from 0.07 to 1 (default: 0.4)")
    parser.add_argument("--projections", action="store_true", help="also write the raw projections")
    parser.add_argument(
        "--preset",
        choices=COHORT_PRESETS,
        help="tiny: miniature breasts, for tests; hard: smaller, more often obscured masses in denser breasts",
    )
    parser.add_argument(
        "--phantom", type=Path, metavar="FILE", help="instead, scan one volume of VICTRE tissue labels, such as a .mhd"
    )


def run(args: argparse.Namespace) -> int:
    from monai_dbt import data, io

    scan = {"seed": args.seed, "system": args.system, "pixel_mm": args.pixel_mm, "projections": args.projections}
    if args.phantom is None:
        cases = 100 if args.cases is None else args.cases
        dataset = data.simulate_cohort(args.out, cases, settings=args.preset or "default", **scan)
    elif args.cases is not None or args.preset:
        raise InputError("--phantom gives one case as it is; leave out --cases and --preset")
    else:
        labels = io.read_volume(args.phantom)
        if labels.pixel_source == "assumed" or not math.isclose(min(labels.spacing), max(labels.spacing), rel_tol=1e-3):
            raise InputError(f"{args.phantom} must state the size of its voxels, and they must be cubes")
        dataset = data.simulate_phantom(args.out, labels.array, labels.spacing[0], **scan)
    print(f"Simulated dataset in {args.out}: cases {len(dataset)}, masses {len(dataset.lesions)}")
    return 0
