"""Commands that score marks against the truth."""

import argparse
import json
from pathlib import Path

from monai_dbt.cli.options import add_scoring_arguments, scoring_options
from monai_dbt.core.errors import InputError


def _evaluate_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, metavar="DATASET", help="folder with cases.csv and lesions.csv")
    parser.add_argument("results", type=Path, metavar="RESULTS", help="folder with marks.csv and cases.csv")
    parser.add_argument("--out", type=Path, metavar="DIR", help="where to write (default: the results folder)")
    parser.add_argument("--split", help="score this split (default: the splits or folds that the results cover)")
    parser.add_argument("--model", type=Path, help="the model that made the marks, to add its heat maps to the report")
    parser.add_argument("--trust-code", action="store_true", help="let --model import the code that it names")
    parser.add_argument(
        "--pictures",
        type=int,
        default=12,
        metavar="N",
        help="hits, misses and false marks to show as stacks (default: 12)",
    )
    add_scoring_arguments(parser)


def _evaluate(args: argparse.Namespace) -> int:
    """Score results against a dataset, and write metrics.json and report.html.

    Patients that the model was trained on are left out, unless --split is train.
    The status is 1 when cases failed or are missing from the results; their lesions count as missed.
    """
    import monai_dbt
    from monai_dbt.engines.workflows.evaluate import write_evaluation
    from monai_dbt.reporting.tables import evaluation_text

    dataset = monai_dbt.io.read_dataset(args.dataset)
    results = monai_dbt.io.read_results(args.results)
    out = args.out or args.results
    detector = monai_dbt.load_detector(args.model, trust_code=args.trust_code) if args.model else None
    evaluation = write_evaluation(
        dataset, results, out, detector=detector, pictures=args.pictures, split=args.split, **scoring_options(args)
    )
    print(f"{evaluation_text(evaluation)}\nReport: {out / 'report.html'}")
    return int(not evaluation.matches.scored.all())


def _compare_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, metavar="DATASET", help="folder with cases.csv and lesions.csv")
    parser.add_argument(
        "results",
        type=Path,
        nargs="*",
        metavar="RESULTS",
        help="results, run or study folders; the first is the reference",
    )
    parser.add_argument(
        "--method",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME", "RESULTS"),
        help="a method's name and the folders of its runs, such as seeds; give it once for each method",
    )
    parser.add_argument("--out", type=Path, default="comparison", metavar="DIR", help="default: comparison")
    parser.add_argument("--names", nargs="+", metavar="NAME", help="a name for each (default: from their paths)")
    parser.add_argument("--split", help="score this split (default: the splits or folds that the results cover)")
    add_scoring_arguments(parser)


def _compare(args: argparse.Namespace) -> int:
    """Compare two or more methods on the same cases, with paired tests against the first.

    Writes the table as CSV, Markdown and LaTeX, the curves as PDF, every figure as JSON, and an HTML report.
    """
    from monai_dbt.engines.workflows.compare import read_runs, write_comparison
    from monai_dbt.io import read_dataset
    from monai_dbt.reporting.tables import verdict

    names = args.names or _names(args.results)
    if not len(names) == len(set(names)) == len(args.results):
        raise InputError(f"--names needs {len(args.results)} different names, one for each of the results.")
    folders = {name: [path] for name, path in zip(names, args.results, strict=True)}
    for name, *paths in args.method:
        if not paths or name in folders or Path(name, "marks.csv").exists():
            raise InputError(f"--method takes a new name and then its results folders, but has {[name, *paths]}.")
        folders[name] = [Path(path) for path in paths]
    dataset, results = read_dataset(args.dataset), {name: read_runs(paths) for name, paths in folders.items()}
    comparison = write_comparison(dataset, results, args.out, split=args.split, **scoring_options(args))
    print(f"{verdict(comparison)}\n\n{(args.out / 'comparison.md').read_text(encoding='utf-8')}")
    summary = json.loads((args.out / "comparison.json").read_bytes())
    for note in summary["notes"] + (next(iter(summary["results"].values()))["pathology"] or {}).get("notes", []):
        print(f"Note: {note}")
    print(f"Report: {args.out / 'comparison.html'}")
    return int(not all(run.matches.scored.all() for runs in comparison.runs.values() for run in runs))


def _names(paths: list[Path]) -> list[str]:
    """What tells the paths apart: ``runs/a/eval`` and ``runs/b/eval`` are ``a`` and ``b``. Repeats are numbered."""
    parts = [path.resolve().parts for path in paths]
    while len(set(parts)) > 1 and all(len(each) > 1 and each[-1] == parts[0][-1] for each in parts):
        parts = [each[:-1] for each in parts]
    last = [each[-1] for each in parts]
    names = last if len(set(last)) == len(last) else ["/".join(each[-2:]) for each in parts]
    return [f"{name} ({i + 1})" if names.count(name) > 1 else name for i, name in enumerate(names)]


def _dbtex_score_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--labels", type=Path, required=True, metavar="CSV", help="the BCS-DBT labels table")
    parser.add_argument("--boxes", type=Path, required=True, metavar="CSV", help="the BCS-DBT boxes table")
    parser.add_argument("--predictions", type=Path, required=True, metavar="CSV", help="a challenge submission")


def _dbtex_score(args: argparse.Namespace) -> int:
    """Score predictions as the DBTex challenge does, and print the official keys as JSON."""
    from monai_dbt.io.exchange.dbtex import read_boxes, read_labels, read_predictions
    from monai_dbt.metrics import dbtex_score

    score = dbtex_score(read_labels(args.labels), read_boxes(args.boxes), read_predictions(args.predictions))
    print(json.dumps(score, indent=2))
    return 0


COMMANDS = {
    "evaluate": (_evaluate_arguments, _evaluate),
    "compare": (_compare_arguments, _compare),
    "dbtex-score": (_dbtex_score_arguments, _dbtex_score),
}
