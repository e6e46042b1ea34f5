"""The simulated cohort: which patients it holds."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path

from monai_dbt.core.dataset import SPLITS, Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike
from monai_dbt.core.geometry import System, get_system
from monai_dbt.data.cohort_case import require_scan_options, simulate_case
from monai_dbt.data.cohort_folder import PlannedCase, fill_folder
from monai_dbt.data.cohort_settings import CohortSettings, get_settings

MAX_CASES = 100_000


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
    system, settings = get_system(system), get_settings(settings)
    require_scan_options(seed, pixel_mm)
    if not 1 <= cases <= MAX_CASES:
        raise InputError(f"the number of cases must lie between 1 and {MAX_CASES}, not {cases}")
    simulate = partial(simulate_case, system=system, pixel_mm=pixel_mm, settings=settings)
    plans = [
        PlannedCase(f"sim{seed}-{index:05d}", split, partial(simulate, (seed, index), with_mass))
        for index, (split, with_mass) in enumerate(_assign(cases, settings))
    ]
    recipe = {"seed": int(seed), "system": asdict(system), "pixel_mm": pixel_mm, **asdict(settings)}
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
