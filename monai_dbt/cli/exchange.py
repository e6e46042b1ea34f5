"""Commands that bring data in from other formats, and write it out to them."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from monai_dbt.core.errors import InputError

if TYPE_CHECKING:
    from monai_dbt.core.dataset import Dataset


def _import_arguments(parser: argparse.ArgumentParser) -> None:
    sources = parser.add_subparsers(dest="source", required=True)
    bcs = sources.add_parser("bcs-dbt", help="TCIA's Breast-Cancer-Screening-DBT download, whole or in part")
    bcs.add_argument("download", type=Path, metavar="DOWNLOAD", help="any folder above the DICOM files")
    for name, word in (("paths", "file-paths"), ("labels", "labels"), ("boxes", "boxes")):
        text = f"the {word} tables, one for each split (default: those in DOWNLOAD)"
        bcs.add_argument(f"--{name}", type=Path, nargs="+", metavar="CSV", help=text)
    bcs.add_argument(
        "--lesions",
        choices=("all", "masses"),
        default="all",
        help="all, as in the challenge (default); or masses, as in the CU-Net paper, with distortions ignored",
    )
    bcs.add_argument(
        "--actionable",
        choices=("unlabelled", "normal"),
        default="unlabelled",
        help="recalled volumes without a box: never negatives (default), or normal as in the challenge",
    )
    coco = sources.add_parser("coco", help="a COCO annotation file")
    coco.add_argument("annotations", type=Path, metavar="JSON")
    coco.add_argument("--images", type=Path, metavar="DIR", help="default: the folder of JSON, or 'images' in it")
    coco.add_argument("--patient-pattern", metavar="REGEX", help="finds the patient in a file name, as in '^([0-9]+)_'")
    found = sources.add_parser("coco-results", help="another detector's COCO detections, joined in depth")
    found.add_argument("detections", type=Path, metavar="JSON")
    found.add_argument("--annotations", type=Path, required=True, metavar="JSON", help="the file it predicted on")
    found.add_argument(
        "--image-ids",
        choices=("id", "name"),
        help="whether an image_id is COCO's id or, as YOLO writes it, the picture's name; needed only where both fit",
    )
    for source, out in ((bcs, "DATASET"), (coco, "DATASET"), (found, "RESULTS")):
        source.add_argument("--out", type=Path, required=True, metavar=out)
        source.add_argument("--overwrite", action="store_true", help=f"replace the tables that {out} already has")


def _import(args: argparse.Namespace) -> int:
    """Make a dataset from BCS-DBT or COCO annotations, or results from COCO detections.

    Images stay where they are; only tables are written.
    """
    from monai_dbt import io

    if not args.overwrite and any((args.out / name).exists() for name in ("cases.csv", "lesions.csv")):
        raise InputError(f"{args.out} already has tables. Choose another folder, or add --overwrite.")
    if args.source == "coco-results":
        from monai_dbt.engines.workflows.coco_results import import_coco_results

        results = import_coco_results(args.detections, args.annotations, args.image_ids)
        io.write_results(results, args.out)
        print(f"Wrote {args.out}: {len(results.marks):,} marks in {len(results.cases):,} cases.")
        return 0
    if args.source == "coco":
        _write(io.import_coco(args.annotations, args.images, args.patient_pattern), args.out)
        return 0
    found = io.import_bcs_dbt(args.download, args.paths, args.labels, args.boxes, args.lesions, args.actionable)
    _write(found.dataset, args.out)
    cases = found.dataset.cases
    print(f"Stored turned by 180 degrees: {cases['turned'].sum():,} volumes. Their boxes are in stored coordinates.")
    if "label" in cases and (actionable := (cases["label"] == "actionable").sum()):
        print(f"Actionable, without a box: {actionable:,} volumes, taken as {args.actionable}.")
    if found.absent:
        print(f"Listed, but absent from the download: {len(found.absent):,} volumes, such as {found.absent[0]}.")
    for case, reason in found.failed.items():
        print(f"Left out {case}: {reason}", file=sys.stderr)
    return 1 if found.failed else 0


def _write(dataset: "Dataset", folder: Path) -> None:
    from monai_dbt.io import write_dataset

    write_dataset(dataset, folder)
    counted = dataset.lesions[~dataset.lesions["ignore"]]
    ignored = len(dataset.lesions) - len(counted)
    print(
        f"Wrote {folder}: {len(dataset):,} cases of {dataset.cases['patient'].nunique():,} patients, with "
        f"{len(counted):,} lesions on {counted['case'].nunique():,} volumes"
        + (f", and {ignored:,} more that are ignored." if ignored else ".")
    )


def _export_arguments(parser: argparse.ArgumentParser) -> None:
    targets = parser.add_subparsers(dest="target", required=True)
    dbtex = targets.add_parser("dbtex", help="marks as a challenge submission, in the challenge's frame")
    dbtex.add_argument("dataset", type=Path, metavar="DATASET", help="made by 'import bcs-dbt'")
    dbtex.add_argument("results", type=Path, metavar="RESULTS")
    dbtex.add_argument("--out", type=Path, required=True, metavar="CSV")
    coco = targets.add_parser("coco", help="slices as 8-bit pictures, with a COCO file for each split")
    coco.add_argument("dataset", type=Path, metavar="DATASET")
    coco.add_argument("--out", type=Path, required=True, metavar="DIR")
    coco.add_argument("--all-slices", action="store_true", help="of training cases too, not only those with lesions")


def _export(args: argparse.Namespace) -> int:
    """Write a DBTex challenge file, or a dataset in COCO's format."""
    from monai_dbt import io
    from monai_dbt.metrics.matching import name_some, scope_of

    dataset = io.read_dataset(args.dataset)
    if args.target == "coco":
        files = io.export_coco(dataset, args.out, args.all_slices)
        print(f"Wrote {args.out}: {', '.join(file.name for file in files)} and the folder images.")
        return 0
    if args.out.name in ("cases.csv", "lesions.csv", "marks.csv"):
        raise InputError(f"{args.out} is the name of a dataset's or results' own table. Choose another name.")
    results = io.read_results(args.results)
    print(f"Wrote {args.out}: {len(io.export_dbtex(dataset, results, args.out)):,} marks.")
    names = scope_of(dataset, results)[0].cases["case"]
    unanswered = names[~names.isin(results.cases.loc[results.cases["status"] == "ok", "case"])]
    if len(unanswered):
        cases = name_some(unanswered)
        print(f"Failed, skipped or missing, which the challenge reads as nothing found: {cases}.", file=sys.stderr)
    return 1 if len(unanswered) else 0


COMMANDS = {"import": (_import_arguments, _import), "export": (_export_arguments, _export)}
