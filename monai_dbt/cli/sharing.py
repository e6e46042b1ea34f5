"""Commands that write a trained model for others."""

import argparse
from pathlib import Path


def _pack_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a training run's output folder")
    parser.add_argument("--out", required=True, type=Path, metavar="BUNDLE.zip")
    parser.add_argument("--data", metavar="TEXT", help="for the card: where the training data came from")
    parser.add_argument("--licence", "--license", metavar="TEXT", help="for the card: the terms of the weights")
    parser.add_argument(
        "--include-knowledge-base",
        action="store_true",
        help="needed for a featureless model, which holds regions of the training patients' images",
    )


def _pack(args: argparse.Namespace) -> int:
    """Pack a trained model as a MONAI bundle to share, with a model card and checksums.

    The zip holds no paths, case lists or results.
    """
    from monai_dbt.engines.workflows.packing import pack_bundle

    print(f"Packed {pack_bundle(args.model, args.out, args.data, args.licence, args.include_knowledge_base)}")
    return 0


def _export_network_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a training run's output folder, or a packed bundle")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE", help="NAME.onnx or NAME.pt2")
    parser.add_argument(
        "--trust-code", action="store_true", help="let a model with its author's own parts run their code"
    )


def _export_network(args: argparse.Namespace) -> int:
    """Write a trained network as an ONNX or torch.export file, for other runtimes."""
    from monai_dbt.detectors.slicewise.model import stored_network
    from monai_dbt.networks.exporting import export_network

    export_network(stored_network(args.model, args.trust_code), args.out)
    print(f"Wrote {args.out}")
    return 0


COMMANDS = {"pack": (_pack_arguments, _pack), "export-network": (_export_network_arguments, _export_network)}
