"""Run the featureless paper's studies on a labelled dataset, and write their tables and figures.

The search over two sigmas (figure 4), ROC areas of three schemes by slice and slab (table 1, figure 7), the size of
the knowledge base (figures 5 and 6), and FROC curves before and after stage 2, with JAFROC (figure 8).
"""

import argparse
import json
from pathlib import Path

from monai_dbt.core.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, metavar="DATASET", help="folder with cases.csv and lesions.csv")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder to write")
    parser.add_argument("--recipe", default="paper", metavar="NAME", help="paper (default), literal or default")
    parser.add_argument(
        "--settings", type=json.loads, default={}, metavar="JSON", help="""changes to it, such as '{"bins": 32}'"""
    )
    parser.add_argument(
        "--sigmas",
        type=float,
        nargs="*",
        metavar="MM",
        help="the values to search on the train split; none skips the search (default: six from 2.72 to 12.92)",
    )
    parser.add_argument(
        "--rule", choices=("centre", "dbtex", "iou"), default="centre", help="when a mark hits (default: centre)"
    )
    parser.add_argument("--bootstrap", type=int, default=2000, metavar="N", help="samples of patients (default: 2000)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="of the random regions and draws (default: 0)")


def run(args: argparse.Namespace) -> int:
    from monai_dbt.detectors.featureless.settings import make_settings
    from monai_dbt.detectors.featureless.sigma_search import SIGMAS_MM
    from monai_dbt.engines.featureless_study import write_study
    from monai_dbt.io import read_dataset

    if not isinstance(args.settings, dict):
        raise InputError("""--settings takes a JSON object, such as '{"bins": 32}'.""")
    settings = make_settings(args.recipe).changed(**args.settings)
    sigmas = SIGMAS_MM if args.sigmas is None else args.sigmas
    write_study(read_dataset(args.dataset), settings, args.out, sigmas, args.rule, args.seed, args.bootstrap)
    for table in ("areas.md", "comparison.md"):
        print((args.out / table).read_text(encoding="utf-8"))
    print(f"Figures and tables: {args.out}")
    return 0
