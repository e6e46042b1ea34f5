"""Score predictions as the DBTex challenge does, and print the official keys as JSON."""

import argparse
import json
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--labels", type=Path, required=True, metavar="CSV", help="the BCS-DBT labels table")
    parser.add_argument("--boxes", type=Path, required=True, metavar="CSV", help="the BCS-DBT boxes table")
    parser.add_argument("--predictions", type=Path, required=True, metavar="CSV", help="a challenge submission")


def run(args: argparse.Namespace) -> int:
    from monai_dbt.io.dbtex import read_boxes, read_labels, read_predictions
    from monai_dbt.metrics import dbtex_score

    score = dbtex_score(read_labels(args.labels), read_boxes(args.boxes), read_predictions(args.predictions))
    print(json.dumps(score, indent=2))
    return 0
