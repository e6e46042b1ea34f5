"""Commands that make and inspect images and datasets."""

import argparse
import json
import math
import sys
from pathlib import Path
from typing import Any

from monai_dbt.core.errors import InputError
from monai_dbt.core.geometry import SYSTEMS
from monai_dbt.data.simulation.settings import COHORT_PRESETS


def _info_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="an image file, a series folder or a PACS export")
    parser.add_argument("--json", action="store_true", help="print the facts as JSON")


def _info(args: argparse.Namespace) -> int:
    """Say what an image file or folder is.

    Only headers are read, and nothing is shown that identifies a patient.
    """
    from monai_dbt.io.description import describe_file

    facts = describe_file(args.file)
    print(json.dumps(facts, indent=2) if args.json else "\n".join(_lines(facts)))
    return 0


def _lines(facts: dict[str, Any]) -> list[str]:
    if "shape" in facts:
        z, y, x = facts["spacing"]
        facts = facts | {
            "shape": "{} slices x {} rows x {} columns".format(*facts["shape"]),
            "spacing": f"{y:g} x {x:g} mm pixels ({facts['pixel_source']}), {z:g} mm slices ({facts['slice_source']})",
            "padding": facts["padding"] and "{:g} to {:g}".format(*facts["padding"]),
        }
    lines = [f"This is {facts['description']}."]
    for name, value in facts.items():
        if name not in ("kind", "description", "pixel_source", "slice_source") and value is not None:
            values = (
                value if isinstance(value, list) else [("yes" if value else "no") if isinstance(value, bool) else value]
            )
            lines += [f"  {name.replace('_', ' '):<17}{item}" for item in values]
    return lines


def _check_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, metavar="DATASET", help="a folder with cases.csv and lesions.csv")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("contact_sheet.png"),
        metavar="PNG",
        help="the contact sheet, or a folder for it (default: contact_sheet.png)",
    )
    parser.add_argument("--every-slice", action="store_true", help="decode all pixels, to find any damaged slice")


def _check(args: argparse.Namespace) -> int:
    """List all that is wrong with a dataset, count its cases and draw every box."""
    from monai_dbt.engines.workflows.checking import check_dataset

    sheet = args.out if args.out.suffix.lower() == ".png" else args.out / "contact_sheet.png"
    check = check_dataset(args.dataset, sheet, args.every_slice)
    print(check.counts.to_string())
    if len(check.sizes):
        print(f"\nLonger side of the boxes\n{check.sizes.to_string(float_format='{:.1f}'.format)}")
    if check.sheets:
        more = f" to {check.sheets[-1].name}" if len(check.sheets) > 1 else ""
        print(f"\nEvery box is drawn in {check.sheets[0]}{more}")
    if check.warnings:
        print(f"\nWarnings: {len(check.warnings):,}", *check.warnings, sep="\n  ", flush=True)
    if not check.problems:
        print("\nNo problems.")
        return 0
    sys.stdout.flush()
    print(f"\nProblems: {len(check.problems):,}", *check.problems, sep="\n  ", file=sys.stderr)
    return 2


def _simulate_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", type=Path, metavar="OUT", help="a new or empty folder, or a cohort to extend")
    parser.add_argument("--cases", type=int, metavar="N", help="the number of patients (default: 100)")
    parser.add_argument(
        "--exams", action="store_true", help="give each patient four views and a pathology, not one view"
    )
    parser.add_argument(
        "--seed", type=int, default=0, metavar="S", help="another seed gives other patients (default: 0)"
    )
    parser.add_argument("--system", choices=SYSTEMS, default="hologic", help="the scan's geometry (default: hologic)")
    parser.add_argument("--pixel-mm", type=float, default=0.4, metavar="P", help="from 0.07 to 1 (default: 0.4)")
    parser.add_argument("--projections", action="store_true", help="also write the raw projections")
    parser.add_argument(
        "--preset",
        choices=COHORT_PRESETS,
        help="tiny: miniature breasts, for tests; hard: smaller, more often obscured masses in denser breasts",
    )
    parser.add_argument(
        "--phantom", type=Path, metavar="FILE", help="instead, scan one volume of VICTRE tissue labels, such as a .mhd"
    )


def _simulate(args: argparse.Namespace) -> int:
    """Write a dataset of simulated patients.

    Run it again to resume, or with more cases to extend the cohort: the same seed gives the same pixels.
    """
    from monai_dbt import data, io

    scan = {"seed": args.seed, "system": args.system, "pixel_mm": args.pixel_mm, "projections": args.projections}
    if args.phantom is None:
        cases = 100 if args.cases is None else args.cases
        dataset = data.simulate_cohort(args.out, cases, settings=args.preset or "default", exams=args.exams, **scan)
    elif args.cases is not None or args.preset or args.exams:
        raise InputError("--phantom gives one case as it is; leave out --cases, --exams and --preset")
    else:
        labels = io.read_volume(args.phantom)
        if labels.pixel_source == "assumed" or not math.isclose(min(labels.spacing), max(labels.spacing), rel_tol=1e-3):
            raise InputError(f"{args.phantom} must state the size of its voxels, and they must be cubes")
        dataset = data.simulate_phantom(args.out, labels.array, labels.spacing[0], **scan)
    print(f"Simulated dataset in {args.out}: cases {len(dataset)}, masses {len(dataset.lesions)}")
    return 0


def _reconstruct_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("projections", type=Path, metavar="PROJECTIONS", help="the file or folder of one scan")
    parser.add_argument("--out", type=Path, required=True, metavar="VOLUME.dcm", help="the new file")
    parser.add_argument("--pixel-mm", type=float, metavar="P", help="the volume's pixel size (default: the detector's)")
    parser.add_argument("--slice-mm", type=float, default=1.0, metavar="S", help="the step between slices (default: 1)")
    parser.add_argument("--system", choices=SYSTEMS, help="the geometry, where the files lack it")
    parser.add_argument(
        "--pitch-mm", type=float, metavar="P", help="the detector's pixel size, where the files lack it"
    )
    parser.add_argument(
        "--thickness-mm", type=float, metavar="T", help="the breast's thickness, where the files lack it"
    )


def _reconstruct(args: argparse.Namespace) -> int:
    """Reconstruct a volume from projections, by filtered backprojection.

    PROJECTIONS is a Breast Projection DICOM file, a folder with one file for each view, or an array or pictures with
    --system. The volume is written as Breast Tomosynthesis DICOM, in the study of its projections.
    """
    from monai_dbt import io
    from monai_dbt.physics.fbp import WINDOW, reconstruct, reconstruction_grid

    if args.out.suffix.lower() != ".dcm":
        raise InputError(f"--out must name a .dcm file, not {args.out}")
    if args.out.exists():
        raise InputError(f"{args.out} exists; remove it or choose another --out")
    projections = io.read_projections(args.projections, args.system, args.pitch_mm, args.thickness_mm)
    if projections.thickness_mm is None:
        raise InputError(f"{args.projections} does not state the breast's thickness; give --thickness-mm")
    exam = io.read_exam(args.projections, projections.geometry.chest_wall)
    grid = reconstruction_grid(projections, args.pixel_mm, args.slice_mm)
    io.write_tomosynthesis(args.out, reconstruct(projections, grid), grid.spacing, WINDOW, exam)
    print("Wrote {}: {} slices of {} x {} pixels".format(args.out, *grid.shape))
    return 0


COMMANDS = {
    "info": (_info_arguments, _info),
    "check": (_check_arguments, _check),
    "simulate": (_simulate_arguments, _simulate),
    "reconstruct": (_reconstruct_arguments, _reconstruct),
}
