"""Writes one case's marks where clinicians and researchers look: DICOM objects, overlays and pictures."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import InputError, unknown_name
from monai_dbt.core.files import PathLike, file_name
from monai_dbt.core.results import cautions, marks_to_show
from monai_dbt.io.dicom.source import DicomSource
from monai_dbt.io.exchange import slicer
from monai_dbt.io.folders.results import VIEWER_FILES, VIEWER_IMAGE, viewer_files
from monai_dbt.io.naming import source_and_reason
from monai_dbt.io.source import VolumeSource
from monai_dbt.io.volumes import open_case
from monai_dbt.reporting.drawing import write_marked_slices

logger = logging.getLogger(__name__)

OUTPUT_FORMATS = tuple(VIEWER_FILES)
DICOM_FORMATS = ("sr", "gsps")


def write_outputs(
    case: Case,
    marks: pd.DataFrame,
    out_dir: PathLike,
    formats: Iterable[str],
    about: Mapping[str, Any] | None = None,
    threshold: float | None = None,
) -> list[Path]:
    """Write one case's marks for viewers, into the case's own folder below ``out_dir``, and return the files.

    The marks are numbered from the highest score. If a format cannot be made, the others are still written, and an
    ``InputError`` then says why.

    Args:
        case: a case that succeeded. A failed one must get no files, because they would read as "nothing found".
        marks: rows of ``marks.csv``. They may be none, or hold other cases too.
        out_dir: the folder that holds a folder for each case.
        formats: any of ``sr`` (``report.dcm``), ``gsps`` (``presentation.dcm``), ``slicer`` (``marks.mrk.json``),
            ``nifti`` (``mask.nii.gz``) and ``png`` (``slice-NNN.png``). The first two need a DICOM image, and are
            left out for others.
        about: the ``about`` of the results. With it, only the marks that reach the model's threshold are shown, ten at
            most, and the files say what was left out and what the model was trained on. Without it, all are shown.
        threshold: show every mark from this score instead.

    Examples:
        >>> from monai_dbt import io
        >>> results = io.read_results("results")
        >>> (case,) = io.read_dataset("cohort").select(results.cases["case"][:1])
        >>> [path.name for path in write_outputs(case, results.marks, "viewer", ["slicer"], results.about)]
        ['marks.mrk.json']
    """
    formats = checked_formats(formats)
    source, folder = open_case(case), Path(out_dir) / file_name(case.id)
    marks = marks[marks["case"] == case.id] if "case" in marks else marks
    marks, selection = marks.sort_values("score", ascending=False, kind="stable"), ""
    if about is not None or threshold is not None:
        marks, selection = marks_to_show(marks, about or {}, source.shape[0], threshold)
    marks = marks.assign(slice=marks["slice"].astype(float).round())
    if not marks["slice"].between(0, source.shape[0] - 1).all():
        raise InputError(f"The image has {source.shape[0]} slices, but a mark lies beyond them.")
    if not isinstance(source, DicomSource) and set(formats) & set(DICOM_FORMATS):
        logger.warning(f"Case {case.id!r} is not DICOM, so it gets no structured report or presentation state.")
        formats = [name for name in formats if name not in DICOM_FORMATS]

    written: list[Path] = []
    problems: dict[str, list[str]] = {}
    for name in formats:
        try:
            written += _write_format(name, source, marks, folder, about or {}, selection)
        except InputError as error:
            problems.setdefault(source_and_reason(case, str(error))["reason"], []).append(name)
    for stale in set(viewer_files(folder, formats)).difference(written):
        stale.unlink()
    if problems:
        raise InputError(" ".join(f"No {' or '.join(names)} was written. {why}" for why, names in problems.items()))
    return written


def checked_formats(formats: Iterable[str]) -> list[str]:
    """The formats, each once and in the order in which they are written."""
    formats = set(formats)
    if unknown := formats - set(OUTPUT_FORMATS):
        raise unknown_name("format", min(unknown), OUTPUT_FORMATS)
    return [name for name in (*DICOM_FORMATS, "nifti", "slicer", "png") if name in formats]


def _write_format(
    name: str, source: VolumeSource, marks: pd.DataFrame, folder: Path, about: Mapping[str, Any], selection: str
) -> list[Path]:
    path, remarks = folder / VIEWER_FILES[name], [*cautions(about), *filter(None, [selection])]
    if name == "png":
        return write_marked_slices(source, marks, folder, remarks)
    if name == "nifti":
        slicer.write_box_mask(source, marks, path)
    elif name == "slicer":
        slicer.write_markups(source, marks, path)
        if source.affine is None:  # Slicer would have to guess where the image lies, so it gets a copy that says
            grey = np.concatenate([np.rint(part.windowed() * 255).astype(np.uint8) for part in source.chunks()])
            slicer.write_nifti(source, grey, folder / VIEWER_IMAGE)
            return [path, folder / VIEWER_IMAGE]
    else:
        from monai_dbt.io.dicom import write_marks

        assert isinstance(source, DicomSource)
        write = write_marks.write_structured_report if name == "sr" else write_marks.write_presentation_state
        try:
            write(source, write_marks.Findings(marks, remarks, about), path)
        except InputError:
            raise
        except (ValueError, TypeError, AttributeError, LookupError) as error:  # highdicom is strict about headers
            # Its message may quote the header, and so a name.
            raise InputError(f"It cannot be made from the image's header ({type(error).__name__}).") from error
    return [path]
