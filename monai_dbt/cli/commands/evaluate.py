"""Score results against a dataset, and write metrics.json and report.html.

The status is 1 when cases failed or are missing from the results; their lesions count as missed.
"""

import argparse
from pathlib import Path

from monai_dbt.cli.scoring import add_scoring_arguments, scoring_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, metavar="DATASET", help="folder with cases.csv and lesions.csv")
    parser.add_argument("results", type=Path, metavar="RESULTS", help="folder with marks.csv and cases.csv")
    parser.add_argument("--out", type=Path, metavar="DIR", help="where to write (default: the results folder)")
    parser.add_argument("--split", help="score this split (default: the splits or folds that the results cover)")
    parser.add_argument("--model", type=Path, help="the model that made the marks, to add its heat maps to the report")
    parser.add_argument("--pictures", type=int, default=12, metavar="N", help="pictures per gallery (default: 12)")
    add_scoring_arguments(parser)


def run(args: argparse.Namespace) -> int:
    import monai_dbt
    from monai_dbt.engines.evaluation import write_evaluation
    from monai_dbt.reporting.tables import evaluation_text

    dataset = monai_dbt.io.read_dataset(args.dataset)
    results = monai_dbt.io.read_results(args.results)
    out = args.out or args.results
    detector = monai_dbt.load_detector(args.model) if args.model else None
    evaluation = write_evaluation(
        dataset, results, out, detector=detector, pictures=args.pictures, split=args.split, **scoring_options(args)
    )
    print(f"{evaluation_text(evaluation)}\nReport: {out / 'report.html'}")
    return int(not evaluation.matches.scored.all())
