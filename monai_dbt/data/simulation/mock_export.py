"""A simulated cohort as a hospital would hand it over: DICOM files, masks and a spreadsheet."""

import shutil
from pathlib import Path

import numpy as np

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike, atomic_path
from monai_dbt.io.dicom.header import read_header
from monai_dbt.io.exchange.slicer import write_nifti
from monai_dbt.io.folders.validation import Box, lesions_by_case
from monai_dbt.io.volumes import open_case


def write_mock_export(cohort: Dataset, out: PathLike) -> None:
    """Write a simulated cohort as the raw material of ``import_dicom``, to try it without patient data.

    ``out`` gets ``export``, with DICOM files under names that say nothing; ``masks``, with a NIfTI mask for each
    volume that has masses, named by its SeriesInstanceUID; and ``pathology.xlsx``, with a row for each breast.

    Args:
        cohort: made by ``simulate_cohort``. One with ``exams=True`` has the pathology of each breast.
        out: a new folder, or that of an earlier call for the same cohort.

    Examples:
        >>> from monai_dbt import io
        >>> from monai_dbt.data.simulation.mock_export import write_mock_export
        >>> write_mock_export(io.read_dataset("cohort"), "hospital")
        >>> len(io.import_dicom("hospital/export", "imported", "hospital/masks").dataset)
        8
    """
    import openpyxl

    if "glandular_fraction" not in cohort.cases:
        raise InputError(f"{cohort.name!r} is not a simulated cohort.")
    out, lesions, breasts = Path(out), lesions_by_case(cohort), {}
    patients = {patient: number for number, patient in enumerate(cohort.cases["patient"].unique(), start=1)}
    for number, (case, row) in enumerate(zip(cohort, cohort.cases.to_dict("records"), strict=True), start=1):
        source = open_case(case)
        header = read_header(source.path, brief=True)
        with atomic_path(out / f"export/DICOM/PA{patients[case.patient]:06}/ST000001/IM{number:06}") as partial:
            shutil.copyfile(source.path, partial)
        if case.id in lesions:
            mask = np.max([_ellipsoid(lesion, source.shape) for lesion in lesions[case.id]], axis=0).astype(np.uint8)
            write_nifti(source, mask, out / "masks" / f"{header.text('SeriesInstanceUID')}.nii.gz")
        found = row.get("pathology", "benign" if case.id in lesions else "normal").replace("cancer", "malignant")
        who = (header.text("PatientID"), header.text("PatientName"), str(case.side)[0].upper())
        breasts[who] = [*who, found.capitalize(), row["density"].upper(), row["split"]]
    book = openpyxl.Workbook()
    header_row = ["Patient ID", "Patient name", "Side", "Pathology", "Density", "Split"]
    for cells in (["Simulated patients"], [], header_row, *breasts.values()):
        book.worksheets[0].append(cells)
    with atomic_path(out / "pathology.xlsx") as partial:
        book.save(partial)


def _ellipsoid(lesion: Box, shape: tuple[int, int, int]) -> np.ndarray:
    """The voxels of the ellipsoid that touches each face of a lesion's box."""
    sides = np.array([lesion["depth"], lesion["height"], lesion["width"]])
    centre = np.array([lesion["slice"] - sides[0] // 2, lesion["y"], lesion["x"]]) + sides / 2
    axes = np.ogrid[: shape[0], : shape[1], : shape[2]]
    reach = [np.maximum(abs(axis + 0.5 - middle) - 0.5, 0) for axis, middle in zip(axes, centre, strict=True)]
    return np.asarray(sum((2 * far / side) ** 2 for far, side in zip(reach, sides, strict=True))) < 1
