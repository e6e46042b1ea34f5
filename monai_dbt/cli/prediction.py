"""Commands that run a trained model."""

import argparse
import sys
from pathlib import Path
from typing import Any

from monai_dbt.core.errors import InputError

_FORMATS = (".png", ".pdf", ".svg")


def add_trust_code(parser: argparse.ArgumentParser) -> None:
    """The option of every command that loads a model."""
    parser.add_argument(
        "--trust-code", action="store_true", help="let a model whose network is someone's own code import and run it"
    )


def trust(args: argparse.Namespace) -> dict[str, Any]:
    """That option, as arguments of ``load_detector``."""
    return {"trust_code": True} if args.trust_code else {}


def add_spacing(parser: argparse.ArgumentParser) -> None:
    """The options for images whose files do not give their true spacing."""
    parser.add_argument("--pixel-mm", type=float, metavar="P", help="the pixel size, instead of what each file says")
    parser.add_argument("--slice-mm", type=float, metavar="S", help="the distance between slices, likewise")


def _predict_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a training run's output folder, or a packed bundle")
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="datasets, files or folders")
    parser.add_argument("--out", required=True, type=Path, metavar="RESULTS", help="the folder to write")
    parser.add_argument("--split", metavar="S", help="only this split of a dataset")
    parser.add_argument("--device", metavar="D", help="cpu, cuda or cuda:N (default: CUDA where there is one)")
    parser.add_argument("--fast", action="store_true", help="skip slices and detail, where the model does not already")
    parser.add_argument(
        "--runtime", default="auto", metavar="R", help="auto (by the amount of work), eager, openvino or compiled"
    )
    parser.add_argument("--ensemble", action="append", default=[], metavar="MODEL", help="average with this model too")
    parser.add_argument("--support", action="store_true", help="raise marks that the breast's other view supports")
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
    add_spacing(parser)
    add_trust_code(parser)


def _predict(args: argparse.Namespace) -> int:
    """Find masses in datasets, files or folders, and write marks.csv and cases.csv.

    Marks in the CC and MLO views of a breast are paired, and breasts.csv and exams.csv give a score for each.
    The status is 1 when some cases failed. The same command goes on where an interrupted one stopped. Results that
    would be replaced move to RESULTS/earlier. Started by torchrun, the processes share the cases.
    """
    import monai_dbt
    from monai_dbt.engines.workflows.predict import Predictor

    inputs = monai_dbt.io.find_cases(args.inputs, args.split, pixel_mm=args.pixel_mm, slice_mm=args.slice_mm)
    models = [args.model, *args.ensemble]
    detector = monai_dbt.load_detector(models, args.device, fast=args.fast, runtime=args.runtime, **trust(args))
    results = Predictor(detector, inputs, args.out, args.report, args.write, args.threshold, args.support).run()
    said = " ".join([*results.failed["reason"], *results.about.get("notes", [])])
    if flags := [f"--{name}-mm" for name in ("pixel", "slice") if f"{name}_mm" in said]:
        print(f"Give the true spacing with {' and '.join(flags)}.", file=sys.stderr)
    return int(len(results.failed) > 0)


def _explain_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a training run's folder, or a packed bundle")
    parser.add_argument("input", type=Path, metavar="INPUT", help="a dataset, file or folder")
    parser.add_argument("--case", help="which case, where INPUT holds several")
    parser.add_argument("--mark", type=int, default=1, metavar="N", help="the case's Nth best mark (default: 1)")
    parser.add_argument("--results", type=Path, metavar="DIR", help="take the marks from here instead of predicting")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help=f"the figure: {', '.join(_FORMATS)}")
    add_spacing(parser)
    add_trust_code(parser)


def _explain(args: argparse.Namespace) -> int:
    """Draw Grad-CAM, the predicted density map and the four edge distributions of one mark.

    With a featureless model it draws the known regions that are most like the mark, which may be any detector's.
    """
    import monai_dbt
    from monai_dbt.detectors.featureless import FeaturelessDetector
    from monai_dbt.io.naming import with_earlier_ids
    from monai_dbt.metrics.matching import name_some
    from monai_dbt.reporting.tables import save_figure

    if args.out.suffix.lower() not in _FORMATS:
        raise InputError(f"--out must end in one of {', '.join(_FORMATS)}, but is {args.out}.")
    found, left_out = monai_dbt.io.find_cases([args.input], pixel_mm=args.pixel_mm, slice_mm=args.slice_mm)
    results = args.results and monai_dbt.io.read_results(args.results)
    found = with_earlier_ids(found, results) if results else found
    if not found:
        raise InputError(f"{args.input} holds no volume. {' '.join(left_out['reason'][:1])}")
    cases = [case for case in found if args.case in (None, case.id)]
    if len(cases) != 1:
        raise InputError(f"Choose one case of {args.input} with --case. It has {name_some(c.id for c in found)}.")
    case, detector = cases[0], monai_dbt.load_detector(args.model, **trust(args))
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


COMMANDS = {
    "predict": (_predict_arguments, _predict),
    "explain": (_explain_arguments, _explain),
}
