"""Pack a trained model as a MONAI bundle to share, with a model card and checksums.

The zip holds no paths, case lists or results.
"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a training run's output folder")
    parser.add_argument("--out", required=True, type=Path, metavar="BUNDLE.zip")
    parser.add_argument("--data", metavar="TEXT", help="for the card: where the training data came from")
    parser.add_argument("--licence", "--license", metavar="TEXT", help="for the card: the terms of the weights")
    parser.add_argument(
        "--include-knowledge-base",
        action="store_true",
        help="needed for a featureless model, which holds regions of the training patients' images",
    )


def run(args: argparse.Namespace) -> int:
    from monai_dbt.engines.packing import pack_bundle

    print(f"Packed {pack_bundle(args.model, args.out, args.data, args.licence, args.include_knowledge_base)}")
    return 0
