"""Find masses in datasets, files or folders, and write marks.csv and cases.csv.

The status is 1 when some cases failed. The same command goes on where an interrupted one stopped. Started by
torchrun, the processes share the cases.
"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a training run's output folder, or a packed bundle")
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="datasets, files or folders")
    parser.add_argument("--out", required=True, type=Path, metavar="RESULTS", help="the folder to write")
    parser.add_argument("--split", metavar="S", help="only this split of a dataset")
    parser.add_argument("--device", metavar="D", help="cpu, cuda or cuda:N (default: CUDA where there is one)")
    parser.add_argument("--fast", action="store_true", help="approximate, about twice as fast; the results say so")
    parser.add_argument(
        "--runtime", default="auto", metavar="R", help="auto (by the amount of work), eager, openvino or compiled"
    )
    parser.add_argument("--ensemble", action="append", default=[], metavar="MODEL", help="average with this model too")
    parser.add_argument("--report", action="store_true", help="also write report.html, with pictures of the best marks")
    parser.add_argument(
        "--write",
        type=lambda text: text.lower().split(","),
        default=[],
        metavar="FORMATS",
        help="also write for viewers, any of sr,gsps,slicer,nifti,png",
    )
    parser.add_argument(
        "--threshold", type=float, help="the least score shown by --write (default: the model's operating threshold)"
    )


def run(args: argparse.Namespace) -> int:
    import monai_dbt
    from monai_dbt.engines.predictor import Predictor

    inputs = monai_dbt.io.find_cases(args.inputs, args.split)
    detector = monai_dbt.load_detector([args.model, *args.ensemble], args.device, fast=args.fast, runtime=args.runtime)
    results = Predictor(detector, inputs, args.out, args.report, args.write, args.threshold).run()
    return int(len(results.failed) > 0)
