"""Writes simulated cases as a dataset folder, and resumes one that was begun."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock
from pydicom.uid import generate_uid
from tqdm import tqdm

from monai_dbt import io
from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import write_json
from monai_dbt.core.threads import map_in_threads
from monai_dbt.data.cohort_case import SimulatedCase
from monai_dbt.io.datasets import BOX_COLUMNS
from monai_dbt.io.exam import NO_DATE, NO_TIME
from monai_dbt.io.problems import reading
from monai_dbt.physics.fbp import WINDOW

RECIPE_FILE = "simulation.json"
_CASES_AT_ONCE_PER_MM2 = 200  # Memory grows as 1 / pixel_mm**2: two cases at once at 0.1 mm, one at 0.085 mm.


@dataclass(frozen=True)
class PlannedCase:
    """A case that ``simulate`` makes when it is not yet in the folder."""

    name: str
    split: str
    simulate: Callable[[], SimulatedCase]


def fill_folder(out: Path, plans: Sequence[PlannedCase], recipe: Mapping[str, Any], projections: bool) -> Dataset:
    """Write the cases that ``out`` lacks, then tables of the planned ones.

    ``recipe`` holds ``pixel_mm`` and all else that decides the pixels; a folder made from another is refused.
    """
    recipe = json.loads(json.dumps({"format": 1, **recipe}))
    at_once = max(int(_CASES_AT_ONCE_PER_MM2 * recipe["pixel_mm"] ** 2), 1)
    if not (out / RECIPE_FILE).exists() and any(not path.name.startswith(".") for path in out.glob("*")):
        raise InputError(f"{out} holds files that were not simulated; choose a new or empty folder")

    def provide(plan: PlannedCase) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        rows = _provide(out, plan, recipe, projections)
        progress.update()
        return rows

    out.mkdir(parents=True, exist_ok=True)
    with FileLock(out / ".lock"), tqdm(desc="Simulating", total=len(plans), unit="case", delay=1) as progress:
        _claim(out, recipe)
        batches = (plans[start : start + at_once] for start in range(0, len(plans), at_once))
        done = [rows for batch in batches for rows in map_in_threads(provide, batch)]
        lesions = [lesion for _, lesions in done for lesion in lesions]
        io.write_table(pd.DataFrame(lesions, columns=None if lesions else list(BOX_COLUMNS)), out / "lesions.csv")
        io.write_table(pd.DataFrame([case for case, _ in done]), out / "cases.csv")
        return io.read_dataset(out)


def _claim(out: Path, recipe: Mapping[str, Any]) -> None:
    """Record how the cases are made, or check that those already there were made the same way."""
    path = out / RECIPE_FILE
    if not path.exists():
        write_json(path, recipe)
    with reading(path):
        earlier = dict(json.loads(path.read_text()))
    if changed := [key for key in recipe if earlier.get(key) != recipe[key]]:
        raise InputError(f"{out} holds cases simulated with another {', '.join(changed)}; choose a new folder")


def _provide(
    out: Path, plan: PlannedCase, recipe: Mapping[str, Any], projections: bool
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The case's rows in the two tables, once its files are there."""
    files = {"image": f"images/{plan.name}.dcm", "projections": f"projections/{plan.name}.dcm"}
    if not projections and not (out / files["projections"]).exists():
        del files["projections"]
    truth = out / "truth" / f"{plan.name}.json"
    if not (truth.exists() and all((out / file).exists() for file in files.values())):
        case = plan.simulate()
        exam = _exam(plan.name, case.facts["view"], recipe)
        io.write_tomosynthesis(out / files["image"], case.volume, case.grid.spacing, WINDOW, exam)
        if projections:
            io.write_projections(out / files["projections"], case.projections, exam)
        write_json(truth, {"facts": case.facts, "lesions": case.lesions})
    with reading(truth):
        record = json.loads(truth.read_text())
        row = {"case": plan.name, **files, "patient": plan.name, "split": plan.split, **record["facts"]}
        return row, [{"case": plan.name, **lesion} for lesion in record["lesions"]]


def _exam(name: str, view: str, recipe: Mapping[str, Any]) -> io.Exam:
    identity = {
        "PatientName": f"Simulated^{name}",
        "PatientID": name,
        "PatientSex": "F",
        "StudyID": "1",
        "StudyDate": NO_DATE,
        "StudyTime": NO_TIME,
        "StudyInstanceUID": generate_uid(entropy_srcs=[name, json.dumps(recipe)]),
    }
    return io.Exam(view, identity, f"Simulated {view.upper()}")
