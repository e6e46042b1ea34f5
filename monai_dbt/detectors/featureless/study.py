"""The paper's studies: the search over two sigmas, and those of stage 2, which share one matrix of information."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from itertools import combinations

import numpy as np
import pandas as pd

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.results import STATUS_COLUMNS, Results
from monai_dbt.core.splits import with_lesions
from monai_dbt.detectors.featureless.blend import Blend
from monai_dbt.detectors.featureless.collecting import RegionCollector, known_regions, lesions_hit, map_scans
from monai_dbt.detectors.featureless.knowledge import NEGATIVES, Kind, KnowledgeBase, KnownRegions
from monai_dbt.detectors.featureless.scan import Scan
from monai_dbt.detectors.featureless.settings import FeaturelessSettings, Scheme
from monai_dbt.metrics.curves import partial_roc_area, roc_area
from monai_dbt.metrics.information import decision_index
from monai_dbt.metrics.intervals import bootstrap_interval, paired_bootstrap

SIGMAS_MM = (2.72, 3.4, 4.76, 6.12, 8.16, 12.92)  # the ends of the paper's range, and its two best pairs
OPERATING_SENSITIVITY = 0.915
SLABS_MM = {"slice": 0.0, "slab": 5.0}
_AREAS = {"area": roc_area, "partial area": partial_roc_area}
_NEGATIVES_PER_MASS = (0.25, 0.5, 1, 2, 3, 5, 10, 15, 20, 25, 30, 40, 50)


def search_sigmas(
    training: Dataset, settings: FeaturelessSettings, sigmas_mm: Sequence[float] = SIGMAS_MM, rule: str = "centre"
) -> pd.DataFrame:
    """Run stage 1 with each rising pair of sigmas, on those of the training cases that have lesions.

    The table has a row for each pair: ``first_mm, second_mm``, the ``sensitivity`` of all its candidates, and their
    false positives per volume, ``fps``.

    Examples:
        >>> from monai_dbt import io
        >>> from monai_dbt.detectors import featureless
        >>> two_cases = io.read_dataset("cohort").select(["sim0-00000", "sim0-00001"])
        >>> len(featureless.search_sigmas(two_cases, featureless.make_settings(), sigmas_mm=[2, 3, 4]))
        3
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
    """Choose from ``search_sigmas`` as the paper does: the most sensitive pair, then the fewest false positives.

    Examples:
        >>> import pandas as pd
        >>> from monai_dbt.detectors.featureless import best_sigmas
        >>> best_sigmas(pd.DataFrame({"first_mm": [3, 4], "second_mm": 8, "sensitivity": 0.9, "fps": [9, 7]}))
        (4.0, 8.0)
    """
    best = table.sort_values(["sensitivity", "fps"], ascending=[False, True]).iloc[0]
    return float(best["first_mm"]), float(best["second_mm"])


class Study:
    """The paper's studies of stage 2. Each candidate of each labelled case is compared with all other patients.

    ``marks`` lists the candidates, and ``hits`` says which are masses. ``schemes`` lacks B and C unless two or more
    patients have a normal case.

    Args:
        dataset: the cases. Splits play no part.
        settings: those of both stages. Their scheme and slab are replaced by each in turn.
        rule: the hit rule that decides which candidates are masses.
        seed: decides the random regions and the draws.

    Examples:
        >>> from monai_dbt import io
        >>> from monai_dbt.detectors import featureless
        >>> study = featureless.Study(io.read_dataset("cohort"), featureless.make_settings(source="slices"))
        >>> study.indices("A").shape == study.hits.shape
        True
    """

    def __init__(self, dataset: Dataset, settings: FeaturelessSettings, rule: str = "centre", seed: int = 0):
        cases, self.seed, self.blends = dataset.cases, seed, settings.stage_two.blend
        normal = cases[cases["labelled"] & ~cases["case"].isin(dataset.lesions["case"])]
        self.schemes: list[Scheme] = ["A", "B", "C"] if normal["patient"].nunique() > 1 else ["A"]
        collector = RegionCollector(settings.changed(scheme=self.schemes[-1]), rule, seed)
        cuts = [collector.settings.changed(slab_mm=mm).stage_two for mm in SLABS_MM.values()]

        def collect(scan: Scan, lesions: pd.DataFrame) -> tuple:
            marks = collector.marks(scan, lesions).assign(case=scan.case.id)
            return (
                marks,
                (scan.case.id, "ok", "", *scan.source.shape),
                *(known_regions(scan, marks, cut) for cut in cuts),
            )

        marks, statuses, *regions = zip(*map_scans(collect, dataset, settings, "Collecting regions"), strict=True)
        bases = [KnowledgeBase(KnownRegions.joined(parts), cut) for parts, cut in zip(regions, cuts, strict=True)]
        known = bases[0].known
        self._kinds, queries = known.kinds, known.kinds != Kind.NORMAL
        self._information = {
            name: base.information(base.known.images[queries]) for name, base in zip(SLABS_MM, bases, strict=True)
        }
        self._queries, self.hits = known[queries], known.kinds[queries] == Kind.MASS
        self._others = self._queries.patients[:, None] != known.patients
        self._cases = pd.DataFrame(statuses, columns=STATUS_COLUMNS)
        self.marks = pd.concat(marks, ignore_index=True)[queries].drop(columns="region_kind").reset_index(drop=True)

    def indices(self, scheme: Scheme, region: str = "slice") -> np.ndarray:
        """Each candidate's decision index, for the central ``slice`` or the ``slab``."""
        return self._indices(region, np.isin(self._kinds, NEGATIVES[scheme]))

    def areas(self, samples: int = 2000) -> pd.DataFrame:
        """Table 1: a row for each scheme and figure, with the slice's and the slab's estimate, and their p-value.

        The partial area lies above 90% sensitivity, and is 1 at best. The bootstrap draws patients.
        """
        rows, draws = [], (self._queries.patients, samples, self.seed)
        for scheme in self.schemes:
            scores = {region: self.indices(scheme, region) for region in SLABS_MM}
            for figure, area in _AREAS.items():
                row: dict[str, object] = {"scheme": scheme, "figure": figure}
                for region, indices in scores.items():
                    estimate = asdict(bootstrap_interval(area, self.hits, indices, *draws))
                    row |= {f"{region}_{name}".removesuffix("_value"): value for name, value in estimate.items()}
                rows.append(row | {"p": paired_bootstrap(area, self.hits, scores["slice"], scores["slab"], *draws).p})
        return pd.DataFrame(rows)

    def reduction(self, sensitivity: float = OPERATING_SENSITIVITY, samples: int = 2000) -> pd.DataFrame:
        """The paper's headline: the share of false candidates that each scheme removes, on the central slice.

        The ``threshold`` on the decision index is the highest that keeps ``sensitivity`` of the candidates that hit a
        lesion. As in the paper it is read from these same candidates, so ``removed`` is a point on their ROC curve.
        ``low`` and ``high`` are its 95% interval; the bootstrap draws patients and sets the threshold anew each time.
        """

        def threshold(hits: np.ndarray, indices: np.ndarray) -> float:
            return float(np.sort(indices[hits])[-math.ceil(sensitivity * hits.sum() - 1e-9)])

        def removed(hits: np.ndarray, indices: np.ndarray) -> float:
            return float(np.mean(indices[~hits] < threshold(hits, indices)))

        if not 0 < sensitivity <= 1:
            raise InputError(f"The sensitivity is a share above 0 and up to 1, not {sensitivity}.")
        rows = []
        for scheme in self.schemes:
            indices = self.indices(scheme)
            estimate = bootstrap_interval(removed, self.hits, indices, self._queries.patients, samples, self.seed)
            rows.append((scheme, threshold(self.hits, indices), estimate.value, estimate.low, estimate.high))
        return pd.DataFrame(rows, columns=["scheme", "threshold", "removed", "low", "high"])

    def sizes(self, draws: int = 20) -> pd.DataFrame:
        """Figures 5 and 6: the ROC area's mean and deviation over random choices of scheme A's or B's negatives."""
        rows, rng, masses = [], np.random.default_rng(self.seed), int(self.hits.sum())
        for scheme in self.schemes[:2]:
            members = np.isin(self._kinds, NEGATIVES[scheme])
            pool, own = np.flatnonzero(members), (~self._others[:, members]).sum(axis=1).max()
            counts = {round(multiple * masses) for multiple in _NEGATIVES_PER_MASS} | {len(pool)}
            for count in sorted(each for each in counts if own < each <= len(pool)):  # more than any one patient has
                chosen = [
                    np.isin(np.arange(len(members)), rng.choice(pool, count, replace=False)) for _ in range(draws)
                ]
                for region in SLABS_MM:
                    areas = [roc_area(self.hits, self._indices(region, negatives)) for negatives in chosen]
                    rows.append((scheme, region, count, count / masses, np.mean(areas), np.std(areas, ddof=1)))
        return pd.DataFrame(rows, columns=["scheme", "region", "negatives", "per_mass", "area", "deviation"])

    def results(self) -> dict[str, Results]:
        """Figure 8: stage 1's marks, then the same scored by each scheme's central slice, and by the blend if set."""
        scores = {"Stage 1": self.marks["score"].to_numpy()}
        scores |= {f"Scheme {scheme}": self.indices(scheme) for scheme in self.schemes}
        if self.blends:
            scores["Blend with scheme A"] = self._blended(scores["Scheme A"])
        about = {"split": "each patient left out in turn"}
        return {
            name: Results(self.marks.assign(score=each), self._cases, about | {"model": f"featureless, {name}"})
            for name, each in scores.items()
        }

    def _indices(self, region: str, negatives: np.ndarray) -> np.ndarray:
        masses = self._kinds == Kind.MASS
        return decision_index(self._information[region], masses, self._others & (masses | negatives))

    def _blended(self, indices: np.ndarray) -> np.ndarray:
        cues, scores = self._queries.table(indices), np.empty(len(indices))
        for patient in np.unique(self._queries.patients):
            own = self._queries.patients == patient
            scores[own] = Blend.fit(cues[~own], self.hits[~own])(cues[own])
        return scores
