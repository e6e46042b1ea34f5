"""The options that several commands share: a bundle's overrides, and how results are scored."""

import argparse
from pathlib import Path
from typing import Any

from monai_dbt.core.errors import InputError
from monai_dbt.engines.workflows.bundles import BUNDLES

_NAMED = ("recipe", "architecture", "seed", "device", "max_epochs", "init_from")
_PATHS = ("dataset_dir", "output_dir", "init_from", "cache_dir")


def add_training_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the common overrides, and let the command take any other as ``--KEY VALUE``."""
    parser.add_argument("--bundle", choices=BUNDLES, default="cunet")
    parser.add_argument("--recipe", metavar="NAME", help="default, paper or compact")
    parser.add_argument("--architecture", metavar="NAME", help="cunet (default), fcos, gfl, retinanet, and more")
    seeds = parser.add_mutually_exclusive_group()
    seeds.add_argument("--seed", type=int, metavar="N")
    seeds.add_argument(
        "--seeds", type=_seeds, nargs="+", metavar="0,1,2", help="train with each of these seeds, and tabulate the runs"
    )
    parser.add_argument(
        "--config_file", "--config-file", nargs="+", action="extend", metavar="JSON", help="overlays for train.json"
    )
    parser.add_argument("--device", metavar="D", help="cpu, cuda or cuda:N (default: CUDA where there is one)")
    parser.add_argument("--max_epochs", "--max-epochs", type=int, metavar="N")
    parser.add_argument("--init_from", "--init-from", metavar="MODEL", help="start from this trained model")
    parser.set_defaults(other_options=[])


def training_overrides(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """The overrides that were given: the common ones, ``names``, and the others, read as MONAI's command reads them."""
    from fire.parser import DefaultParseValue

    values = {name: getattr(args, name) for name in (*_NAMED, *names) if getattr(args, name) is not None}
    words = [part for word in args.other_options for part in (word.split("=", 1) if word[:2] == "--" else [word])]
    if len(words) % 2 or not all(word.startswith("--") for word in words[::2]):
        raise InputError(f"Other options come in pairs, as --KEY VALUE, but these are {' '.join(args.other_options)}")
    for key, value in zip(words[::2], words[1::2], strict=True):
        name = key[2:].replace("-", "_")
        values[name] = value if name in _PATHS else DefaultParseValue(value)
    if args.config_file:
        lists = [DefaultParseValue(word) if word.startswith("[") else word for word in args.config_file]
        values["config_file"] = [Path(str(f)) for each in lists for f in (each if isinstance(each, list) else [each])]
        if absent := [path for path in values["config_file"] if not path.is_file()]:
            raise InputError(f"The --config_file {absent[0]} does not exist.")
    return values | {name: Path(values[name]) for name in _PATHS if name in values}


def seeds_of(args: argparse.Namespace) -> list[int]:
    """The seeds of ``--seeds``; none if it was not given."""
    seeds = [seed for each in args.seeds or [] for seed in each]
    if len(seeds) == 1:
        raise InputError("--seeds lists two or more seeds, such as 0,1,2. For one run, give --seed.")
    return seeds


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that say how results are scored."""
    group = parser.add_argument_group("scoring")
    group.add_argument(
        "--rule", choices=("centre", "dbtex", "iou"), default="centre", help="when a mark hits (default: centre)"
    )
    group.add_argument("--fps", type=_rates, default="1,2,3,4", help="false positives per volume (default: 1,2,3,4)")
    group.add_argument(
        "--unit", choices=("lesion", "volume", "breast"), default="lesion", help="what is to be found (default: lesion)"
    )
    group.add_argument(
        "--volumes", choices=("all", "with-lesions"), default="all", help="whose false positives count (default: all)"
    )
    group.add_argument(
        "--by", action="append", default=[], metavar="COLUMN", help="add subgroups by a column of either table"
    )
    group.add_argument("--bootstrap", type=int, default=2000, metavar="N", help="samples of patients (default: 2000)")
    group.add_argument("--bootstrap-seed", type=int, default=0, metavar="N", help="seed of the samples (default: 0)")


def scoring_options(args: argparse.Namespace) -> dict[str, Any]:
    """The options as arguments of ``write_evaluation`` and ``write_comparison``."""
    names = ("rule", "fps", "unit", "volumes", "by", "bootstrap")
    return {name: getattr(args, name) for name in names} | {"seed": args.bootstrap_seed}


def _seeds(text: str) -> list[int]:
    if not all(word.strip().isdecimal() for word in text.strip(",").split(",")):
        raise argparse.ArgumentTypeError(f"expected whole numbers such as 0,1,2, got {text!r}")
    return [int(word) for word in text.strip(",").split(",")]


def _rates(text: str) -> list[float]:
    try:
        rates = [float(rate) for rate in text.split(",")]
    except ValueError:
        rates = []
    if not (rates and all(0 <= rate < float("inf") for rate in rates) and max(rates) > 0):
        raise argparse.ArgumentTypeError(f"expected rates such as 0.5,1,2 (none negative, not all 0), got {text!r}")
    return rates
