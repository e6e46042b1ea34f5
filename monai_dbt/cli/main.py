"""Parses the command line, runs a subcommand and turns a user's mistake into a short message."""

import argparse
import importlib
import inspect
import logging
import pkgutil
import re
import sys
from collections.abc import Sequence

from monai_dbt import __version__, cli
from monai_dbt.core.errors import FailedCasesError, InputError


def build_parser() -> argparse.ArgumentParser:
    """The parser, with the ``COMMANDS`` of every module in this package.

    A command is a function that adds its arguments and one that runs it, whose docstring is the help. The second
    imports the library itself, so that ``--help`` answers at once.
    """
    parser = argparse.ArgumentParser(
        prog="monai-dbt",
        description="Mass detection in digital breast tomosynthesis. Research software, not a medical device.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    modules = [importlib.import_module(f"{cli.__name__}.{each.name}") for each in pkgutil.iter_modules(cli.__path__)]
    commands = {name: command for module in modules for name, command in getattr(module, "COMMANDS", {}).items()}
    for name, (add_arguments, run) in sorted(commands.items()):
        description = inspect.getdoc(run) or ""
        subparser = subparsers.add_parser(
            name,
            help=description.partition("\n")[0],
            description=description,
            allow_abbrev=False,
        )
        add_arguments(subparser)
        subparser.set_defaults(run=run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. The status is 0 when all was done, 1 when some cases failed and 2 for bad input."""
    parser = build_parser()
    args, others = parser.parse_known_args(argv)
    if others and "other_options" not in args:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    args.other_options = others
    logging.basicConfig(format="%(message)s")
    logging.getLogger("monai_dbt").setLevel(logging.INFO)
    try:
        return args.run(args)
    except (InputError, OSError) as error:
        print(f"monai-dbt: error: {error}{_flags_named(str(error), args)}", file=sys.stderr)
        return 1 if isinstance(error, FailedCasesError) else 2
    except KeyboardInterrupt:
        print("monai-dbt: interrupted", file=sys.stderr)
        return 130


def _flags_named(message: str, args: argparse.Namespace) -> str:
    """The library's errors name arguments as Python does. This gives the command's options of those names."""
    options = [
        f"--{name.replace('_', '-')}" for name in vars(args) if "_" in name and re.search(rf"\b{name}\b", message)
    ]
    new = [option for option in options if option not in message]
    return f" (With this command: {', '.join(new)}.)" if new else ""
