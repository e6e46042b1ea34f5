"""The grid search over the two sigmas (figure 4)."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.splits import with_lesions
from monai_dbt.detectors.featureless.collecting import lesions_hit, map_scans
from monai_dbt.detectors.featureless.scan import Scan
from monai_dbt.detectors.featureless.settings import FeaturelessSettings

SIGMAS_MM = (2.72, 3.4, 4.76, 6.12, 8.16, 12.92)  # the ends of the paper's range, and its two best pairs


def search_sigmas(
    training: Dataset, settings: FeaturelessSettings, sigmas_mm: Sequence[float] = SIGMAS_MM, rule: str = "centre"
) -> pd.DataFrame:
    """Stage 1 with each rising pair of ``sigmas_mm``, on those of the training cases that have lesions.

    Returns a row for each pair: ``first_mm, second_mm``, the ``sensitivity`` of all its candidates, and their
    false positives per volume, ``fps``.
    """
    pairs = list(combinations(sorted(set(sigmas_mm)), 2))
    if not pairs:
        raise InputError(f"The search needs two or more different sigmas, not {list(sigmas_mm)}.")
    trials = [settings.changed(sigmas_mm=pair).stage_one for pair in pairs]

    def count(scan: Scan, lesions: pd.DataFrame) -> list[tuple[int, int]]:
        counted = np.flatnonzero(~lesions["ignore"])
        hits = (lesions_hit(scan, scan.candidates(trial), lesions, rule) for trial in trials)
        return [(int(np.isin(counted, hit).sum()), int((hit < 0).sum())) for hit in hits]

    diseased = training.select(training.cases.loc[with_lesions(training), "case"])
    found, false = np.sum(map_scans(count, diseased, settings, "Searching sigmas"), axis=0).T
    table = pd.DataFrame(pairs, columns=["first_mm", "second_mm"])
    return table.assign(sensitivity=found / (~diseased.lesions["ignore"]).sum(), fps=false / len(diseased))


def best_sigmas(table: pd.DataFrame) -> tuple[float, float]:
    """The paper's choice: the most sensitive pair, and among equals the one with the fewest false positives."""
    best = table.sort_values(["sensitivity", "fps"], ascending=[False, True]).iloc[0]
    return float(best["first_mm"]), float(best["second_mm"])
