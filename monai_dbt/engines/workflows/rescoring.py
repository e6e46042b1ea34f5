"""The featureless detector's stage 2 on another detector's results."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from monai_dbt.core.dataset import Case, Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike
from monai_dbt.core.results import Detection, Results, limit_flags, training_limits
from monai_dbt.detectors.base import OPERATING_FPS, Detector
from monai_dbt.detectors.featureless.blend import SCORES, Blend
from monai_dbt.detectors.featureless.collecting import lesions_hit, map_scans
from monai_dbt.detectors.featureless.detector import FeaturelessDetector
from monai_dbt.detectors.featureless.scan import Scan
from monai_dbt.engines.workflows.predict import predict_cases
from monai_dbt.metrics.curves import FrocCurve
from monai_dbt.metrics.matching import name_some


def rescore_results(
    detector: FeaturelessDetector,
    dataset: Dataset,
    results: Results,
    out_dir: PathLike,
    calibration: Results | None = None,
    rule: str = "centre",
) -> Results:
    """Give another detector's marks new scores with the featureless detector, and write them as results.

    The old scores stay in the column ``first_score``, and cases that failed stay failed.

    Args:
        detector: a featureless detector. Its decision index becomes the new score.
        dataset: the dataset that holds the cases of ``results``.
        results: the first detector's results.
        out_dir: the results folder to write.
        calibration: the first detector's results on other labelled patients of the dataset. The new score is then a
            blend of both scores, fitted on those patients, who also give its operating threshold.
        rule: the hit rule by which the marks of ``calibration`` are judged.

    Examples:
        >>> from monai_dbt import io, load_detector
        >>> first, dataset = io.read_results("results"), io.read_dataset("cohort")
        >>> rescore_results(load_detector("featureless"), dataset, first, "rescored")  # doctest: +SKIP
    """
    answered, blend, threshold = _answered(dataset, results), None, None
    if calibration is not None:
        known = _answered(dataset, calibration)
        if shared := set(known.cases["patient"]) & set(answered.cases["patient"]):
            raise InputError(
                f"The calibration shares {len(shared):,} patients with the results, whose scores would then be tuned "
                "on their own truth. Calibrate on other patients, such as those of the val split."
            )
        blend, threshold = _fit_blend(detector, known, calibration, rule)
    about = {name: value for name, value in results.about.items() if name in ("data", "split", "fold", "notes")}
    left_out = results.cases[results.cases["status"] != "ok"]
    return predict_cases(_Rescorer(detector, results, blend, threshold), list(answered), out_dir, about, left_out)


@dataclass(frozen=True, eq=False)
class _Rescorer(Detector):
    second: FeaturelessDetector
    first: Results
    blend: Blend | None
    threshold: dict[str, Any] | None

    def detect(self, case: Case) -> Detection:
        scan = Scan(case, self.second.settings)
        return Detection(self.second.rescore(scan, _marks_of(self.first, case), self.blend), scan.source.shape)

    def describe(self) -> dict[str, Any]:
        joined = "blended with" if self.blend else "rescored by"
        name = f"{self.first.about.get('model', 'a detector')}, {joined} mutual information"
        limits = {*training_limits(self.first.about), *training_limits(self.second.describe())}
        blend = self.blend and self.blend.model_dump()
        return {"model": name, "blend": blend, "trained_on": limit_flags(limits), "threshold": self.threshold}

    def has_seen(self, case: Case) -> bool:
        first = self.first.cases.reindex(columns=["case", "seen_in_training"])
        return bool(first.loc[first["case"] == case.id, "seen_in_training"].any()) or self.second.has_seen(case)


def _fit_blend(
    detector: FeaturelessDetector, dataset: Dataset, results: Results, rule: str
) -> tuple[Blend, dict[str, Any]]:
    """The blend of both scores, and its operating threshold on the same cases."""

    def judged(scan: Scan, lesions: pd.DataFrame) -> pd.DataFrame:
        marks = detector.rescore(scan, _marks_of(results, scan.case))
        hit = lesions_hit(scan, marks, lesions, rule)
        return marks.assign(hit=hit >= 0)[~np.isin(hit, np.flatnonzero(lesions["ignore"]))]

    marks = pd.concat(map_scans(judged, dataset, detector.settings, "Calibrating"))
    hits = marks["hit"].to_numpy(bool)
    blend = Blend.fit(marks[list(SCORES)], hits)
    scores = blend(marks)
    least = min(FrocCurve(scores[hits], scores[~hits], len(dataset)).threshold(OPERATING_FPS), scores.max())
    flat = results.cases.reindex(columns=["slices"])["slices"].max() == 1
    return blend, {"score": float(least), "false_positives": OPERATING_FPS, "per": "slice" if flat else "volume"}


def _marks_of(results: Results, case: Case) -> pd.DataFrame:
    return results.marks[results.marks["case"] == case.id].drop(columns="case")


def _answered(dataset: Dataset, results: Results) -> Dataset:
    names = results.cases.loc[results.cases["status"] == "ok", "case"]
    if len(unknown := names[~names.isin(dataset.cases["case"])]):
        raise InputError(f"The results name cases that dataset {dataset.name!r} does not have: {name_some(unknown)}.")
    return dataset.select(names)
