"""Commands of the featureless detector."""

import argparse
import json
from pathlib import Path

from monai_dbt.core.errors import InputError


def _study_arguments(parser: argparse.ArgumentParser) -> None:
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


def _study(args: argparse.Namespace) -> int:
    """Run the featureless paper's studies on a labelled dataset, and write their tables and figures.

    The search over two sigmas (figure 4), ROC areas of three schemes by slice and slab (table 1, figure 7), the size of
    the knowledge base (figures 5 and 6), the false positives that stage 2 removes at 91.5% sensitivity (figures 8
    and 9), and the JAFROC test.
    """
    from monai_dbt.detectors.featureless.settings import make_settings
    from monai_dbt.detectors.featureless.study import SIGMAS_MM
    from monai_dbt.engines.workflows.featureless_study import write_study
    from monai_dbt.io import read_dataset

    if not isinstance(args.settings, dict):
        raise InputError("""--settings takes a JSON object, such as '{"bins": 32}'.""")
    settings = make_settings(args.recipe).changed(**args.settings)
    sigmas = SIGMAS_MM if args.sigmas is None else args.sigmas
    write_study(read_dataset(args.dataset), settings, args.out, sigmas, args.rule, args.seed, args.bootstrap)
    for table in ("reduction.md", "areas.md", "comparison.md"):
        print((args.out / table).read_text(encoding="utf-8"))
    print(f"Figures and tables: {args.out}")
    return 0


def _rescore_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a featureless training run's folder, or its packed bundle")
    parser.add_argument("dataset", type=Path, metavar="DATASET", help="the dataset that the marks are of")
    parser.add_argument("results", type=Path, metavar="RESULTS", help="the results folder to rescore")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the results folder to write")
    parser.add_argument(
        "--calibration", type=Path, metavar="RESULTS", help="the same detector's results on other labelled patients"
    )


def _rescore(args: argparse.Namespace) -> int:
    """Score any detector's marks again by mutual information with a featureless model's knowledge base.

    The new score is the decision index or, with --calibration, a blend of it and the old score. Check with compare
    whether it helps.
    """
    from monai_dbt.detectors.featureless.detector import load_featureless
    from monai_dbt.engines.workflows.rescoring import rescore_results
    from monai_dbt.io import read_dataset, read_results

    if args.out.resolve() in [folder.resolve() for folder in (args.results, args.calibration) if folder]:
        raise InputError(f"--out would overwrite {args.out}, which this command reads. Choose another folder.")
    dataset, first = read_dataset(args.dataset), read_results(args.results)
    calibration = args.calibration and read_results(args.calibration)
    results = rescore_results(load_featureless(args.model), dataset, first, args.out, calibration)
    print(f"{len(results.marks):,} marks in {args.out / 'marks.csv'}. Failed cases: {len(results.failed):,}.")
    return int(len(results.failed) > 0)


COMMANDS = {"study": (_study_arguments, _study), "rescore": (_rescore_arguments, _rescore)}
