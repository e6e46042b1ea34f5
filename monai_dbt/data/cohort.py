"""The simulated cohort, written as a dataset of DICOM files."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock
from pydicom.uid import generate_uid
from tqdm import tqdm

from monai_dbt import io
from monai_dbt.core.dataset import SPLITS, Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike, write_json
from monai_dbt.core.geometry import System, get_system
from monai_dbt.core.threads import map_in_threads
from monai_dbt.data.cohort_case import require_pixel_size, simulate_case
from monai_dbt.data.cohort_settings import CohortSettings, get_settings
from monai_dbt.io.exam import NO_DATE, NO_TIME
from monai_dbt.physics.fbp import WINDOW

RECIPE_FILE = "simulation.json"
MAX_CASES = 100_000
_LESION_COLUMNS = ("case", "x", "y", "width", "height", "slice", "depth", "kind", "shape", "size_mm", "obscured")
_CASES_AT_ONCE_PER_MM2 = 200  # Memory grows as 1 / pixel_mm**2: two cases at once at 0.1 mm, one at 0.085 mm.


def simulate_cohort(
    out: PathLike,
    cases: int,
    seed: int = 0,
    system: str | System = "hologic",
    pixel_mm: float = 0.4,
    projections: bool = False,
    settings: str | CohortSettings = "default",
) -> Dataset:
    """Write a dataset of ``cases`` simulated patients, one volume each, into ``out``.

    ``settings`` is ``"default"``, ``"tiny"``, ``"hard"`` or your own. A case and its split do not depend on how many
    others there are, so a second call resumes or extends the cohort. A folder that holds other data is refused.
    """
    out, system, settings = Path(out), get_system(system), get_settings(settings)
    require_pixel_size(pixel_mm)
    if not 1 <= cases <= MAX_CASES:
        raise InputError(f"the number of cases must lie between 1 and {MAX_CASES}, not {cases}")
    if seed < 0:
        raise InputError(f"the seed must not be negative, but is {seed}")
    recipe = {"format": 1, "seed": seed, "system": asdict(system), "pixel_mm": pixel_mm, **asdict(settings)}

    def provide(plan: tuple[int, str, bool]) -> dict[str, Any]:
        index, split, with_mass = plan
        name = f"sim{seed}-{index:05d}"
        files = {kind: f"{folder}/{name}.dcm" for kind, folder in (("image", "images"), ("projections", "projections"))}
        if not projections and not (out / files["projections"]).exists():
            del files["projections"]
        truth = out / "truth" / f"{name}.json"  # Written last: the case is complete if this exists.
        if not (truth.exists() and all((out / file).exists() for file in files.values())):
            case = simulate_case((seed, index), with_mass, system, pixel_mm, settings)
            exam = _exam(name, case.facts["view"], recipe)
            io.write_tomosynthesis(out / files["image"], case.volume, case.grid.spacing, WINDOW, exam)
            if projections:
                io.write_projections(out / files["projections"], case.projections, exam)
            write_json(truth, {"facts": case.facts, "lesions": case.lesions})
        progress.update()
        record = json.loads(truth.read_text())
        row = {"case": name, **files, "patient": name, "split": split, **record["facts"]}
        return {"row": row, "lesions": [{"case": name, **lesion} for lesion in record["lesions"]]}

    plans, batch = list(_plan(cases, settings)), max(int(_CASES_AT_ONCE_PER_MM2 * pixel_mm**2), 1)
    _require_own_folder(out)
    with FileLock(out / ".lock"), tqdm(desc="Simulating", total=cases, unit="case", delay=1) as progress:
        _claim(out, json.loads(json.dumps(recipe)))
        done = [
            each for start in range(0, cases, batch) for each in map_in_threads(provide, plans[start : start + batch])
        ]
        lesions = pd.DataFrame([lesion for each in done for lesion in each["lesions"]], columns=_LESION_COLUMNS)
        io.write_table(lesions, out / "lesions.csv")
        io.write_table(pd.DataFrame([each["row"] for each in done]), out / "cases.csv")
    return io.read_dataset(out)


def _plan(cases: int, settings: CohortSettings) -> Iterator[tuple[int, str, bool]]:
    """Each case's index and split, and whether it has a mass. Shares hold in every split and for any first few."""
    shares = {split: share for split, share in zip(SPLITS, settings.split_shares, strict=True) if share}
    counts = dict.fromkeys(shares, 0)
    for index in range(cases):
        split = min(shares, key=lambda name: counts[name] / shares[name])
        before, after = (math.ceil((counts[split] + step) * settings.with_mass - 1e-9) for step in (0, 1))
        counts[split] += 1
        yield index, split, after > before


def _require_own_folder(out: Path) -> None:
    if (
        out.exists()
        and not (out / RECIPE_FILE).exists()
        and any(not path.name.startswith(".") for path in out.iterdir())
    ):
        raise InputError(f"{out} holds files that are not a simulated cohort; choose a new or empty folder")


def _claim(out: Path, recipe: dict[str, Any]) -> None:
    """Record how the cohort is made, or check that the cases already there were made the same way."""
    path = out / RECIPE_FILE
    if not path.exists():
        write_json(path, recipe)
    earlier = json.loads(path.read_text())
    if changed := [key for key in recipe if earlier.get(key) != recipe[key]]:
        raise InputError(f"{out} holds a cohort simulated with another {', '.join(changed)}; choose a new folder")


def _exam(name: str, view: str, recipe: dict[str, Any]) -> io.Exam:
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
