"""Reads what is to be reviewed: results, and the dataset or the plain folder of images that they were made from."""

import logging
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pandas as pd

from monai_dbt.core.dataset import Case, Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import fingerprint
from monai_dbt.core.results import Results
from monai_dbt.io.dicom.header import is_dicom, read_header
from monai_dbt.io.discovery import find_cases
from monai_dbt.io.folders.dataset import BOX_COLUMNS, cases_table, image_path, read_cases, read_dataset
from monai_dbt.io.folders.results import holds_dataset, read_results
from monai_dbt.io.naming import image_key
from monai_dbt.metrics.scope import name_some

logger = logging.getLogger(__name__)

_LINKS = ".series"  # Hidden, so that a search of the images never finds their slices twice.
_OF_RESULTS = ["status", "reason", "seen_in_training", "image_key"]  # In a folder that is both dataset and results.


def read_inputs(images: Path, results_folder: Path, out: Path) -> tuple[Dataset, Results]:
    """The cases under the ids that the results use, with any spacing that was supplied for the prediction."""
    results = read_results(results_folder)
    if not images.exists():
        raise InputError(f"{images} does not exist.")
    if holds_dataset(images) or images.suffix.lower() == ".csv":
        dataset = _with_or_without_labels(images)
    else:
        dataset = _folder_as_dataset(images, results, out.absolute() / _LINKS)
    searched = results.cases.loc[results.cases["status"] == "ok", "case"]
    absent = searched[~searched.isin(dataset.cases["case"])]
    if len(searched) and len(absent) == len(searched):
        raise InputError(
            f"{images} holds none of the cases of {results_folder}, which are {name_some(searched)}. "
            "Name the dataset or the folder that the results were made from."
        )
    if len(absent):
        logger.warning(f"{len(absent):,} cases of the results are not in {images}: {name_some(absent)}.")
    cases, rows = dataset.cases.drop(columns=_OF_RESULTS, errors="ignore"), results.cases.set_index("case")
    for name in ("pixel", "slice"):
        if {column := f"{name}_mm", f"{name}_source"} <= set(rows):
            supplied = cases["case"].map(rows[column].where(rows[f"{name}_source"] == "supplied"))
            if supplied.notna().any():
                cases[column] = supplied.fillna(cases[column]) if column in cases else supplied
    return replace(dataset, cases=cases), results


def _with_or_without_labels(folder: Path) -> Dataset:
    if cases_table(folder).with_name("lesions.csv").exists():
        return read_dataset(folder)
    dataset = read_cases(folder)
    return replace(dataset, cases=dataset.cases.assign(labelled=False))


def _folder_as_dataset(folder: Path, results: Results, links: Path) -> Dataset:
    """The images that the results speak of: known by their content or, if the results record none, by their name."""
    by_key, by_name = {}, defaultdict(list)
    for case in find_cases(folder)[0]:
        by_key[image_key(_files(case))] = case
        for start in range(len(parts := case.id.split("/"))):  # An id may name only the last folders of its path.
            by_name["/".join(parts[start:])].append(case)
    rows = []
    for name, key in results.cases.reindex(columns=["case", "image_key"]).to_numpy():
        matches = by_name[name] if pd.isna(key) else [by_key[key]] if key in by_key else []
        if len(matches) == 1:
            case, files = matches[0], _files(matches[0])
            image = image_path(files, links / image_key(files)) if case.files and is_dicom(files[0]) else case.image
            rows.append((name, str(image), _patient(case) or name, case.study, case.side, case.view, False))
    cases = pd.DataFrame(rows, columns=["case", "image", "patient", "study", "side", "view", "labelled"])
    return Dataset(cases, pd.DataFrame(columns=[*BOX_COLUMNS, "depth", "ignore"]), folder.resolve().name)


def _files(case: Case) -> tuple[Path, ...]:
    return case.files or (Path(str(case.image)),)


def _patient(case: Case) -> str | None:
    """A code that is the same for all of a patient's studies, so that training keeps them in one split."""
    file = _files(case)[0]
    patient = (read_header(file, brief=True).text("PatientID") if is_dicom(file) else None) or case.study
    return patient and f"patient-{fingerprint(patient)[:10]}"
