"""The command that opens the review page."""

import argparse
from pathlib import Path

from monai_dbt.core.errors import InputError


def _review_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, metavar="DATASET", help="the dataset or folder that was predicted on")
    parser.add_argument("results", type=Path, metavar="RESULTS", help="folder with any detector's marks.csv")
    parser.add_argument("--port", type=int, default=0, metavar="P", help="on 127.0.0.1 (default: any free one)")
    parser.add_argument("--out", type=Path, metavar="DIR", help="gets the verdicts (default: RESULTS-review)")
    parser.add_argument(
        "--threshold", type=float, metavar="S", help="the least score that needs a verdict (default: the model's)"
    )
    parser.add_argument("--keep-labels", action="store_true", help="cases that are not signed keep their labels")


def _review(args: argparse.Namespace) -> int:
    """Read a detector's marks in the browser, correct them, and make a dataset of the verdicts.

    It prints an address to open on this machine, and runs until Ctrl-C. Each verdict is saved at once, and the same
    command goes on where the reader stopped. DATASET and RESULTS are only read.
    """
    try:
        from monai_dbt.apps.review.server import ReviewServer
    except ModuleNotFoundError as error:
        raise InputError(f"The review needs {error.name}. Install the extra: pip install '.[review]'") from error
    from monai_dbt.apps.review.session import Review

    with Review(args.dataset, args.results, args.out, args.threshold, args.keep_labels) as review:
        server = ReviewServer(review, args.port)
        print(f"Open {server.address}\nVerdicts are saved in {review.out}. Stop with Ctrl-C.", flush=True)
        server.run()
        dataset = review.dataset().labelled()
    splits = dataset.cases["split"].value_counts().items() if "split" in dataset.cases else ()
    print(
        f"\nLabelled cases: {len(dataset):,}{''.join(f', {count:,} in {split}' for split, count in splits)}. "
        f"Lesions: {(~dataset.lesions['ignore'].astype(bool)).sum():,}. Hard negatives: {len(dataset.negatives):,}.\n"
        f"To train on them: monai-dbt train --dataset_dir {review.out} --init_from MODEL"
    )
    return 0


COMMANDS = {"review": (_review_arguments, _review)}
