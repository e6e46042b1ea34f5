"""Writes one case's marks where clinicians and researchers look: DICOM objects, overlays and pictures."""

import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike, file_name
from monai_dbt.io.dicom.source import DicomSource
from monai_dbt.io.exchange import slicer
from monai_dbt.io.source import VolumeSource
from monai_dbt.io.volumes import open_case
from monai_dbt.reporting.drawing import write_marked_slices

logger = logging.getLogger(__name__)

OUTPUT_FORMATS = ("sr", "gsps", "slicer", "nifti", "png")
_SLICES = "slice-[0-9][0-9][0-9]*.png"


def write_outputs(case: Case, marks: pd.DataFrame, out_dir: PathLike, formats: Iterable[str]) -> list[Path]:
    """Write the marks of a case that succeeded into its own folder below ``out_dir``, and return the files.

    ``marks`` may be empty, or hold other cases too; they are numbered from the highest score. ``formats`` are any of
    ``sr`` (``report.dcm``), ``gsps`` (``presentation.dcm``), ``slicer`` (``marks.mrk.json``), ``nifti``
    (``mask.nii.gz``) and ``png`` (``slice-NNN.png``). The first two need a DICOM image and are left out for others.
    """
    formats = set(formats)
    if unknown := formats - set(OUTPUT_FORMATS):
        raise InputError(f"There is no output format {min(unknown)!r}. Choose from {', '.join(OUTPUT_FORMATS)}.")
    source, folder = open_case(case), Path(out_dir) / file_name(case.id)
    marks = marks[marks["case"] == case.id] if "case" in marks else marks
    marks = marks.sort_values("score", ascending=False, kind="stable").assign(
        slice=lambda table: table["slice"].astype(float).round()
    )
    if not marks["slice"].between(0, source.shape[0] - 1).all():
        raise InputError(f"Case {case.id!r} has {source.shape[0]} slices, but a mark lies beyond them.")

    written = _write_dicom(case, source, marks, folder, formats) if formats & {"sr", "gsps"} else []
    if "nifti" in formats:
        written.append(folder / "mask.nii.gz")
        slicer.write_box_mask(source, marks, written[-1])
    if "slicer" in formats:
        written.append(folder / "marks.mrk.json")
        slicer.write_markups(source, marks, written[-1])
        if source.affine is None:  # Slicer would have to guess where the image lies, so it gets a copy that says
            grey = np.concatenate([np.rint(part.windowed() * 255).astype(np.uint8) for part in source.chunks()])
            written.append(folder / "image.nii.gz")
            slicer.write_nifti(source, grey, written[-1])
    if "png" in formats:
        written += write_marked_slices(source, marks, folder)
        for stale in set(folder.glob(_SLICES)).difference(written):
            stale.unlink()
    return written


def remove_outputs(case_id: str, out_dir: PathLike) -> None:
    """Delete the files in which ``write_outputs`` showed a case's marks, and no others."""
    for pattern in ("report.dcm", "presentation.dcm", "marks.mrk.json", "mask.nii.gz", _SLICES):
        for path in (Path(out_dir) / file_name(case_id)).glob(pattern):
            path.unlink()


def _write_dicom(case: Case, source: VolumeSource, marks: pd.DataFrame, folder: Path, formats: set[str]) -> list[Path]:
    if not isinstance(source, DicomSource):
        logger.warning(f"Case {case.id!r} is not DICOM, so it gets no structured report or presentation state.")
        return []
    from monai_dbt.io.dicom.write_marks import write_presentation_state, write_structured_report

    writers = {"sr": ("report.dcm", write_structured_report), "gsps": ("presentation.dcm", write_presentation_state)}
    chosen = [writer for name, writer in writers.items() if name in formats]
    for name, write in chosen:
        try:
            write(source, marks, folder / name)
        except (ValueError, TypeError, AttributeError, KeyError) as error:  # highdicom is strict about headers
            raise InputError(f"Case {case.id!r}: {name} cannot be made from its header: {error}") from error
    return [folder / name for name, _ in chosen]
