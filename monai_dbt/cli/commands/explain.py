"""Draw Grad-CAM, the predicted density map and the four edge distributions of one mark.

With a featureless model it draws the known regions that are most like the mark, which may be any detector's.
"""

import argparse
from pathlib import Path

from monai_dbt.core.errors import InputError

_FORMATS = (".png", ".pdf", ".svg")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a training run's folder, or a packed bundle")
    parser.add_argument("input", type=Path, metavar="INPUT", help="a dataset, file or folder")
    parser.add_argument("--case", help="which case, where INPUT holds several")
    parser.add_argument("--mark", type=int, default=1, metavar="N", help="the case's Nth best mark (default: 1)")
    parser.add_argument("--results", type=Path, metavar="DIR", help="take the marks from here instead of predicting")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help=f"the figure: {', '.join(_FORMATS)}")


def run(args: argparse.Namespace) -> int:
    import monai_dbt
    from monai_dbt.detectors.featureless import FeaturelessDetector
    from monai_dbt.engines.saving import save_figure
    from monai_dbt.metrics.scope import name_some

    if args.out.suffix.lower() not in _FORMATS:
        raise InputError(f"--out must end in one of {', '.join(_FORMATS)}, but is {args.out}.")
    found, left_out = monai_dbt.io.find_cases([args.input])
    if not found:
        raise InputError(f"{args.input} holds no volume. {' '.join(left_out['reason'][:1])}")
    cases = [case for case in found if args.case in (None, case.id)]
    if len(cases) != 1:
        raise InputError(f"Choose one case of {args.input} with --case. It has {name_some(c.id for c in found)}.")
    case, detector = cases[0], monai_dbt.load_detector(args.model)
    results = args.results and monai_dbt.io.read_results(args.results)
    if results and not results.cases.loc[results.cases["case"] == case.id, "status"].eq("ok").any():
        raise InputError(f"Case {case.id!r} failed or was not predicted: see {args.results / 'cases.csv'}.")
    marks = results.marks if results else detector.predict(case)
    marks = marks[marks["case"] == case.id].sort_values("score", ascending=False, kind="stable")
    if not 1 <= args.mark <= len(marks):
        raise InputError(f"Case {case.id!r} has {len(marks):,} marks, counted from 1, so --mark {args.mark} is none.")
    mark = marks.iloc[args.mark - 1].to_dict()
    if isinstance(detector, FeaturelessDetector):
        figure = monai_dbt.reporting.similar_figure(*detector.most_similar(case, mark))
    elif explanation := detector.explain(case, mark):
        figure = monai_dbt.reporting.explanation_figure(case, mark, explanation)
    else:
        raise InputError(f"{args.model} gives no heat map for this mark; only networks do, for marks that they made.")
    save_figure(figure, args.out)
    print(f"Figure: {args.out}")
    return 0
