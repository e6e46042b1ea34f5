"""Write a DBTex challenge file, or a dataset in COCO's format."""

import argparse
import sys
from pathlib import Path

from monai_dbt.core.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    targets = parser.add_subparsers(dest="target", required=True)
    dbtex = targets.add_parser("dbtex", help="marks as a challenge submission, in the challenge's frame")
    dbtex.add_argument("dataset", type=Path, metavar="DATASET", help="made by 'import bcs-dbt'")
    dbtex.add_argument("results", type=Path, metavar="RESULTS")
    dbtex.add_argument("--out", type=Path, required=True, metavar="CSV")
    coco = targets.add_parser("coco", help="slices as 8-bit pictures, with a COCO file for each split")
    coco.add_argument("dataset", type=Path, metavar="DATASET")
    coco.add_argument("--out", type=Path, required=True, metavar="DIR")
    coco.add_argument("--all-slices", action="store_true", help="of training cases too, not only those with lesions")


def run(args: argparse.Namespace) -> int:
    from monai_dbt import io
    from monai_dbt.metrics.scope import name_some, scope_of

    dataset = io.read_dataset(args.dataset)
    if args.target == "coco":
        files = io.export_coco(dataset, args.out, args.all_slices)
        print(f"Wrote {args.out}: {', '.join(file.name for file in files)} and the folder images.")
        return 0
    if args.out.name in ("cases.csv", "lesions.csv", "marks.csv"):
        raise InputError(f"{args.out} is the name of a dataset's or results' own table. Choose another name.")
    results = io.read_results(args.results)
    print(f"Wrote {args.out}: {len(io.export_dbtex(dataset, results, args.out)):,} marks.")
    names = scope_of(dataset, results)[0].cases["case"]
    unanswered = names[~names.isin(results.cases.loc[results.cases["status"] == "ok", "case"])]
    if len(unanswered):
        cases = name_some(unanswered)
        print(f"Failed, skipped or missing, which the challenge reads as nothing found: {cases}.", file=sys.stderr)
    return 1 if len(unanswered) else 0
