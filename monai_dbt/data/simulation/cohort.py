"""The simulated cohort: which patients it holds, and the dataset folder that is written or resumed."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock
from pydicom.uid import generate_uid
from tqdm import tqdm

from monai_dbt import io
from monai_dbt.core.dataset import SPLITS, Dataset
from monai_dbt.core.errors import InputError, reading
from monai_dbt.core.files import PathLike, write_json
from monai_dbt.core.geometry import System, get_system
from monai_dbt.core.parallel import map_in_threads
from monai_dbt.data.simulation.case import VIEWS, SimulatedCase, require_scan_options, simulate_case, simulate_exam_view
from monai_dbt.data.simulation.settings import CohortSettings, get_settings
from monai_dbt.io.dicom.write_images import NO_DATE, NO_TIME
from monai_dbt.io.folders.dataset import BOX_COLUMNS
from monai_dbt.physics.fbp import WINDOW

RECIPE_FILE = "simulation.json"
_CASES_AT_ONCE_PER_MM2 = 200  # Memory grows as 1 / pixel_mm**2: two cases at once at 0.1 mm, one at 0.085 mm.
MAX_CASES = 100_000


@dataclass(frozen=True)
class PlannedCase:
    """A case that ``simulate`` makes when it is not yet in the folder. The views of an exam name their ``patient``."""

    name: str
    split: str
    simulate: Callable[[], SimulatedCase]
    patient: str | None = None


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
    progress = tqdm(desc="Simulating", total=len(plans), unit="case", delay=1)
    with _writing(out), FileLock(out / ".lock"), progress:
        _claim(out, recipe)
        batches = (plans[start : start + at_once] for start in range(0, len(plans), at_once))
        done = [rows for batch in batches for rows in map_in_threads(provide, batch)]
        lesions = [lesion for _, lesions in done for lesion in lesions]
        io.write_table(pd.DataFrame(lesions, columns=None if lesions else list(BOX_COLUMNS)), out / "lesions.csv")
        io.write_table(pd.DataFrame([case for case, _ in done]), out / "cases.csv")
        return io.read_dataset(out)


@contextmanager
def _writing(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {out}: {error.strerror or error}. Finished cases are kept, so run this again once the "
            "folder has room and can be written."
        ) from error


def _claim(out: Path, recipe: Mapping[str, Any]) -> None:
    """Record how the cases are made, or check that those already there were made the same way."""
    path = out / RECIPE_FILE
    if not path.exists():
        write_json(path, recipe)
    with reading(path):
        earlier = dict(json.loads(path.read_text()))
    if changed := [key for key in earlier | dict(recipe) if earlier.get(key) != recipe.get(key)]:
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
        exam = _exam(plan.patient or plan.name, case.facts["view"], recipe)
        io.write_tomosynthesis(out / files["image"], case.volume, case.grid.spacing, WINDOW, exam)
        if projections:
            io.write_projections(out / files["projections"], case.projections, exam)
        write_json(truth, {"facts": case.facts, "lesions": case.lesions})
    with reading(truth):
        record = json.loads(truth.read_text())
        who = {"patient": plan.patient, "study": f"{plan.patient}-1"} if plan.patient else {"patient": plan.name}
        row = {"case": plan.name, **files, **who, "split": plan.split, **record["facts"]}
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


def simulate_cohort(
    out: PathLike,
    cases: int,
    seed: int = 0,
    system: str | System = "hologic",
    pixel_mm: float = 0.4,
    projections: bool = False,
    settings: str | CohortSettings = "default",
    exams: bool = False,
    at_most: Mapping[str, int] | None = None,
) -> Dataset:
    """Write a dataset of simulated patients into a folder, and return it.

    A patient and her split do not depend on how many others there are, so a second call resumes or extends the
    cohort. A folder that holds other data is refused.

    Args:
        out: the folder.
        cases: the number of patients.
        seed: the same seed gives the same pixels.
        system: ``"hologic"``, ``"siemens"``, ``"ge"`` or a ``monai_dbt.core.System``.
        pixel_mm: the size of the volumes' pixels. Slices are 1 mm apart.
        projections: whether to write the raw projections too.
        settings: the population, which is ``"default"``, ``"tiny"``, ``"hard"`` or a ``CohortSettings``.
        exams: whether each patient has four volumes, the CC and MLO views of both breasts, and not one. The tables
            then also give ``study`` and ``pathology``.
        at_most: by split, how many of its patients to keep, such as ``{"train": 12}``. The others stay the same.

    Examples:
        >>> from monai_dbt.data import simulate_cohort
        >>> simulate_cohort("one_exam", 1, pixel_mm=1, settings="tiny", exams=True).cases["view"].tolist()
        ['lcc', 'rcc', 'lmlo', 'rmlo']
    """
    system, settings = get_system(system), get_settings(settings)
    require_scan_options(seed, pixel_mm)
    if not 1 <= cases <= MAX_CASES:
        raise InputError(f"the number of cases must lie between 1 and {MAX_CASES}, not {cases}")
    left = dict.fromkeys(SPLITS, cases) | dict(at_most or {})
    if len(left) > len(SPLITS) or not all(type(count) is int and count >= 0 for count in left.values()):
        raise InputError(f"at_most gives a number of patients for train, val or test, but is {at_most}")
    scan: dict[str, Any] = {"system": system, "pixel_mm": pixel_mm, "settings": settings}
    plans = []
    for index, (split, with_mass) in enumerate(_assign(cases, settings)):
        if not left[split]:
            continue
        left[split] -= 1
        if exams:
            patient = f"exam{seed}-{index:05d}"
            views = {view: partial(simulate_exam_view, (seed, index), view, with_mass, **scan) for view in VIEWS}
            plans += [PlannedCase(f"{patient}-{view}", split, simulate, patient) for view, simulate in views.items()]
        else:
            simulate = partial(simulate_case, (seed, index), with_mass, **scan)
            plans.append(PlannedCase(f"sim{seed}-{index:05d}", split, simulate))
    recipe = {"seed": int(seed), "system": asdict(system), "pixel_mm": pixel_mm, **asdict(settings)}
    if exams:  # The recipe enters each file's UIDs, so that of single views has no such entry.
        recipe["number of views"] = len(VIEWS)
    return fill_folder(Path(out), plans, recipe, projections)


def _assign(cases: int, settings: CohortSettings) -> Iterator[tuple[str, bool]]:
    """Each case's split, and whether it has a mass. The shares hold in every split, and however few are taken."""
    shares = {split: share for split, share in zip(SPLITS, settings.split_shares, strict=True) if share}
    counts = dict.fromkeys(shares, 0)
    for _ in range(cases):
        split = min(shares, key=lambda name: counts[name] / shares[name])
        before, after = (math.ceil((counts[split] + step) * settings.with_mass - 1e-9) for step in (0, 1))
        counts[split] += 1
        yield split, after > before
