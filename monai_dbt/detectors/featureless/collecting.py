"""From labelled cases to known regions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.detectors.featureless.knowledge import CUES, NEGATIVES, Kind, KnownRegions, content_of, key_of
from monai_dbt.detectors.featureless.scan import Scan
from monai_dbt.detectors.featureless.settings import FeaturelessSettings, StageTwo
from monai_dbt.metrics.hit_rules import assign_marks


@dataclass(frozen=True)
class RegionCollector:
    """Runs stage 1 on labelled cases, and cuts and labels the region of each candidate.

    Args:
        settings: those of both stages.
        rule: the hit rule that decides which candidates are masses.
        seed: decides the random regions of normal cases, which schemes B and C use.

    Examples:
        >>> from monai_dbt import io
        >>> from monai_dbt.detectors import featureless
        >>> collect = featureless.RegionCollector(featureless.make_settings(candidates=1))
        >>> len(collect(io.read_dataset("cohort").select(["sim0-00002"])))
        1
    """

    settings: FeaturelessSettings
    rule: str = "centre"
    seed: int = 0

    def __call__(self, dataset: Dataset) -> KnownRegions:
        """The known regions of a dataset's labelled cases."""
        return KnownRegions.joined(map_scans(self.collect, dataset, self.settings, "Collecting regions"))

    def collect(self, scan: Scan, lesions: pd.DataFrame) -> KnownRegions:
        """Those of one case."""
        return known_regions(scan, self.marks(scan, lesions))

    def marks(self, scan: Scan, lesions: pd.DataFrame) -> pd.DataFrame:
        """Stage 1's marks, and a normal case's random ones if the scheme uses them, with the column ``region_kind``.

        Marks on ignored lesions are left out: they are neither masses nor false.
        """
        marks = scan.candidates()
        hit = lesions_hit(scan, marks, lesions, self.rule)
        ignored = np.isin(hit, np.flatnonzero(lesions["ignore"]))
        marks = marks.assign(region_kind=np.where(hit < 0, Kind.FALSE, Kind.MASS))[~ignored]
        if len(lesions) or Kind.NORMAL not in NEGATIVES[self.settings.stage_two.scheme]:
            return marks
        normal = scan.random_marks(np.random.default_rng([self.seed, key_of(scan.case.id)]))
        return pd.concat([marks, normal.assign(region_kind=Kind.NORMAL)])


def lesions_hit(scan: Scan, marks: pd.DataFrame, lesions: pd.DataFrame, rule: str) -> np.ndarray:
    """For each of a case's marks, the position of the lesion that it hits, or -1."""
    return assign_marks(marks.assign(case=scan.case.id), lesions, np.full(len(lesions), scan.source.shape[0]), rule)


def known_regions(scan: Scan, marks: pd.DataFrame, settings: StageTwo | None = None) -> KnownRegions:
    """The regions at marks from ``RegionCollector.marks``."""
    return KnownRegions(
        images=scan.regions(marks, settings),
        kinds=marks["region_kind"].to_numpy(np.uint8),
        patients=np.full(len(marks), scan.patient),
        volumes=np.full(len(marks), key_of(f"{scan.patient} {scan.case.id}")),
        cues=marks.assign(first_score=marks["score"]).reindex(columns=CUES).fillna(0).to_numpy(np.float64),
        contents=np.full(len(marks), content_of(scan.source)),
        slices=np.full(len(marks), scan.source.shape[0]),
    )


def map_scans[Result](
    work: Callable[[Scan, pd.DataFrame], Result], dataset: Dataset, settings: FeaturelessSettings, progress: str
) -> list[Result]:
    """``work(scan, its lesions)`` for each labelled case. A case that cannot be read ends it, by name."""
    labelled = dataset.labelled()
    if not len(labelled):
        raise InputError(f"{progress} needs labelled cases, and {dataset.name!r} has none for it.")
    results = []
    for case in tqdm(labelled, progress, unit="case", delay=1):
        try:
            results.append(work(Scan(case, settings), labelled.lesions[labelled.lesions["case"] == case.id]))
        except InputError as error:
            raise InputError(f"Case {case.id!r}: {error}") from error
    return results
