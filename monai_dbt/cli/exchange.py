"""Commands that bring data in from other formats, and write it out to them."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from monai_dbt.core.errors import InputError

if TYPE_CHECKING:
    from monai_dbt.core.dataset import Dataset


def _bcs_dbt_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--lesions",
        choices=("all", "masses"),
        default="all",
        help="all, as in the challenge (default); or masses, as in the CU-Net paper, with distortions ignored",
    )
    parser.add_argument(
        "--actionable",
        choices=("unlabelled", "normal"),
        default="unlabelled",
        help="recalled volumes without a box: never negatives (default), or normal as in the challenge",
    )


def _import_arguments(parser: argparse.ArgumentParser) -> None:
    sources = parser.add_subparsers(dest="source", required=True)
    dicom = sources.add_parser("dicom", help="a PACS export, with its annotations and a spreadsheet")
    dicom.add_argument("export", type=Path, nargs="+", metavar="EXPORT", help="any folder above the DICOM files")
    dicom.add_argument(
        "--out", type=Path, required=True, metavar="DATASET", help="a new folder, or a dataset to extend"
    )
    dicom.add_argument(
        "--annotations",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="PATH",
        help="files or folders: masks, 3D Slicer markups and segmentations, DICOM SEG and SR, tables of boxes",
    )
    dicom.add_argument("--table", type=Path, metavar="FILE", help="pathology and other columns, as .csv or .xlsx")
    dicom.add_argument(
        "--unannotated",
        choices=("unlabelled", "normal"),
        default="unlabelled",
        help="volumes without an annotation: never negatives (default), or normal",
    )
    bcs = sources.add_parser("bcs-dbt", help="TCIA's Breast-Cancer-Screening-DBT download, whole or in part")
    bcs.add_argument("download", type=Path, metavar="DOWNLOAD", help="any folder above the DICOM files")
    for name, word in (("paths", "file-paths"), ("labels", "labels"), ("boxes", "boxes")):
        text = f"the {word} tables, one for each split (default: those in DOWNLOAD)"
        bcs.add_argument(f"--{name}", type=Path, nargs="+", metavar="CSV", help=text)
    _bcs_dbt_options(bcs)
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
    """Make a dataset from a PACS export, BCS-DBT or COCO annotations, or results from COCO detections.

    Images stay where they are; only tables are written.
    """
    from monai_dbt import io

    if args.source == "dicom":
        done = io.import_dicom(args.export, args.out, args.annotations, args.table, args.unannotated)
        _summarise(done.dataset, args.out)
        unlabelled = (~done.dataset.cases["labelled"]).sum()
        print(f"New cases: {len(done.added):,}. Unlabelled cases, which are never negatives: {unlabelled:,}.")
        if unlabelled and args.unannotated != "normal":
            print("If the volumes without an annotation are normal, run this again with --unannotated normal.")
        for line in [*(f"Skipped {count:,} x {reason}." for reason, count in done.skipped.items()), *done.notes]:
            print(line)
        return _list_problems("Not imported", done.problems)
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
    _summarise(dataset, folder)


def _list_problems(heading: str, problems: list[str]) -> int:
    if problems:
        sys.stdout.flush()
        print(f"{heading}: {len(problems):,}", *problems, sep="\n  ", file=sys.stderr)
    return 1 if problems else 0


def _summarise(dataset: "Dataset", folder: Path) -> None:
    counted = dataset.lesions[~dataset.lesions["ignore"]]
    ignored = len(dataset.lesions) - len(counted)
    print(
        f"Wrote {folder}: {len(dataset):,} cases of {dataset.cases['patient'].nunique():,} patients, with "
        f"{len(counted):,} lesions on {counted['case'].nunique():,} volumes"
        + (f", and {ignored:,} more that are ignored." if ignored else ".")
    )


def _normals(text: str) -> int | str:
    if text != "all" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"give a whole number or 'all', not {text!r}")
    return text if text == "all" else int(text)


def _download_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("collection", choices=("bcs-dbt", "cbis-ddsm"))
    parser.add_argument(
        "--tables", type=Path, required=True, metavar="DIR", help="the collection's CSV files, from TCIA"
    )
    parser.add_argument("--out", type=Path, metavar="DATASET", help="a new folder, or a download to resume or extend")
    parser.add_argument(
        "--normals", type=_normals, metavar="N|all", help="normal volumes (default: as many as have a lesion)"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="chooses the normal volumes (default: 0)")
    parser.add_argument("--plan", action="store_true", help="only state the size and terms; open no connection")
    parser.add_argument("--endpoint", metavar="URL", help="an S3 mirror of the archive (default: its own, at AWS)")
    _bcs_dbt_options(parser)


def _download(args: argparse.Namespace) -> int:
    """Fetch a public collection's volumes with lesions, and some normal ones, as a checked dataset.

    The files come from the Imaging Data Commons. Run it again to resume.
    """
    from monai_dbt import io

    if args.out is None and not args.plan:
        raise InputError("Name the dataset's folder with --out, or add --plan to see only the size.")
    plan = io.plan_download(args.collection, args.tables, args.normals, args.seed, args.lesions, args.actionable)
    print(f"{plan.volumes:,} volumes, {plan.gigabytes:,.1f} GB. Known to have a lesion: {plan.with_lesions:,}.")
    print(f"Terms: {plan.terms}", flush=True)
    if args.plan:
        return _list_problems("Not in the archive", plan.unlisted)
    done = io.download_dataset(plan, args.out, *filter(None, [args.endpoint]))
    _summarise(done.dataset, args.out)
    return _list_problems("Problems (run this again to fetch what is missing)", done.problems)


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


COMMANDS = {
    "import": (_import_arguments, _import),
    "download": (_download_arguments, _download),
    "export": (_export_arguments, _export),
}
