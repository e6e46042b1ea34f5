"""Compare two or more results on the same cases, with paired tests against the first.

Writes the table as CSV, Markdown and LaTeX, the curves as PDF, every figure as JSON, and an HTML report.
"""

import argparse
from pathlib import Path

from monai_dbt.cli.scoring import add_scoring_arguments, scoring_options
from monai_dbt.core.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, metavar="DATASET", help="folder with cases.csv and lesions.csv")
    parser.add_argument(
        "results", type=Path, nargs="+", metavar="RESULTS", help="results folders; the first is the reference"
    )
    parser.add_argument("--out", type=Path, default="comparison", metavar="DIR", help="default: comparison")
    parser.add_argument("--names", nargs="+", metavar="NAME", help="a name for each (default: from their paths)")
    parser.add_argument("--split", help="score this split (default: the splits or folds that the results cover)")
    add_scoring_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from monai_dbt.engines.comparison import write_comparison
    from monai_dbt.io import read_dataset, read_results

    names = args.names or _names(args.results)
    if not len(names) == len(set(names)) == len(args.results):
        raise InputError(f"--names needs {len(args.results)} different names, one for each of the results.")
    dataset = read_dataset(args.dataset)
    results = {name: read_results(path) for name, path in zip(names, args.results, strict=True)}
    comparison = write_comparison(dataset, results, args.out, split=args.split, **scoring_options(args))
    print((args.out / "comparison.md").read_text(encoding="utf-8"))
    print(f"Report: {args.out / 'comparison.html'}")
    return int(not all(each.matches.scored.all() for each in comparison.evaluations.values()))


def _names(paths: list[Path]) -> list[str]:
    """What tells the paths apart: ``runs/a/eval`` and ``runs/b/eval`` are ``a`` and ``b``. Repeats are numbered."""
    parts = [path.resolve().parts for path in paths]
    while len(set(parts)) > 1 and all(len(each) > 1 and each[-1] == parts[0][-1] for each in parts):
        parts = [each[:-1] for each in parts]
    last = [each[-1] for each in parts]
    names = last if len(set(last)) == len(last) else ["/".join(each[-2:]) for each in parts]
    return [f"{name} ({i + 1})" if names.count(name) > 1 else name for i, name in enumerate(names)]
