"""Reconstruct a volume from projections, by filtered backprojection.

PROJECTIONS is a Breast Projection DICOM file, a folder with one file for each view, or an array or pictures with
--system. The volume is written as Breast Tomosynthesis DICOM, in the study of its projections.
"""

import argparse
from pathlib import Path

from monai_dbt.core.errors import InputError
from monai_dbt.core.geometry import SYSTEMS


def add_arguments(parser: argparse.ArgumentParser) -> None:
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


def run(args: argparse.Namespace) -> int:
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
