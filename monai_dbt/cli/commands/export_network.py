"""Write a trained network as an ONNX or torch.export file, for other runtimes."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a training run's output folder, or a packed bundle")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE", help="NAME.onnx or NAME.pt2")


def run(args: argparse.Namespace) -> int:
    from monai_dbt.engines.storing import stored_network
    from monai_dbt.networks.exporting import export_network

    export_network(stored_network(args.model), args.out)
    print(f"Wrote {args.out}")
    return 0
