"""FROC analysis of a detector's results on a dataset, with patient-level intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.results import Results
from monai_dbt.metrics.curves import FrocCurve, mean_height
from monai_dbt.metrics.intervals import Estimate, draw_patients, fraction_estimate, fraction_interval
from monai_dbt.metrics.matching import Matches, highest, match_results

VOLUME_FPS = (1.0, 2.0, 3.0, 4.0)
SLICE_FPS = (0.25, 0.5, 1.0, 2.0)
UNITS = ("lesion", "volume", "breast")
VOLUME_SETS = ("all", "with-lesions")
_BAND_POINTS = 101


class FrocSamples(NamedTuple):
    """The figures of each bootstrap sample."""

    sensitivity: np.ndarray  #: (samples, rates)
    partial_area: np.ndarray  #: (samples,)
    band: np.ndarray  #: (samples, points): sensitivity at ``Evaluation.band_fps``
    corner: np.ndarray  #: (samples, rates): how far along the curve's staircase each rate lies


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What ``evaluate`` returns. Figures are computed when first asked for."""

    matches: Matches
    fps: tuple[float, ...]
    draws: np.ndarray  #: (samples, patients): the bootstrap's draws, shared by every figure
    unit: str = "lesion"
    volumes: str = "all"

    def __post_init__(self) -> None:
        if not self.fps or not all(0 <= rate < np.inf for rate in self.fps) or max(self.fps) == 0:
            raise InputError(f"False-positive rates must be finite, not negative and not all 0, but are {self.fps}.")
        if self.unit not in UNITS or self.volumes not in VOLUME_SETS:
            raise InputError(
                f"unit must be one of {UNITS} and volumes one of {VOLUME_SETS}, not {self.unit!r} and {self.volumes!r}."
            )
        if self.unit == "breast" and self.matches.breast is None:
            raise InputError("Scoring per breast needs each case's side: a 'view' such as lcc, or a 'laterality'.")

    @property
    def sensitivity(self) -> dict[float, float]:
        """The fraction found at each false-positive rate."""
        return dict(zip(self.fps, self.curve.sensitivity(self.fps).tolist(), strict=True))

    @property
    def mean_sensitivity(self) -> float:
        """The mean over the rates."""
        return float(self.curve.sensitivity(self.fps).mean())

    @property
    def partial_area(self) -> float:
        """The mean height of the curve from 0 to the highest rate."""
        return self.curve.partial_area(max(self.fps))

    def threshold(self, fps: float) -> float:
        """The lowest score that keeps at most this many false positives per volume; infinite if none does."""
        return self.curve.threshold(fps)

    def variant(self, unit: str = "lesion", volumes: str = "all") -> "Evaluation":
        """The same matches and draws, counted another way."""
        return self if (unit, volumes) == (self.unit, self.volumes) else replace(self, unit=unit, volumes=volumes)

    @property
    def rate_unit(self) -> str:
        """What false positives are counted per: ``breast``, ``volume``, or ``slice`` where no volume has more."""
        if self.unit == "breast":
            return "breast"
        return "slice" if _single_slices(self.matches) else "volume"

    @property
    def notes(self) -> list[str]:
        """What a reader of the figures must be told."""
        notes, end = list(self.matches.notes), self.curve.fps[-1]
        if not len(self.matches.marks):
            notes.append("The results hold no marks for these cases.")
        elif end < max(self.fps):
            notes.append(
                f"The marks run out at {end:.2f} false positives per {self.rate_unit}; "
                "beyond that, sensitivity is held at its last value."
            )
        stairs = self.curve.stairs
        if tied := np.isin(stairs.positive_corner, stairs.negative_corner).sum():
            notes.append(
                f"Hits that tie with a false positive's score: {tied:,}. The curve crosses each tie in a straight line."
            )
        return notes

    def estimates(self) -> dict[str, Estimate]:
        """Sensitivity by rate (``"1"``, ``"0.5"``), ``mean_sensitivity`` and ``partial_area``, with 95% intervals."""
        return {
            name: fraction_estimate(value, samples, self._diseased_patients)
            for name, (value, samples) in self.figures().items()
        }

    def figures(self) -> dict[str, tuple[float, np.ndarray]]:
        """Each figure of ``estimates`` with its bootstrap samples."""
        drawn = self.samples.sensitivity
        return {
            **{f"{rate:g}": (value, drawn[:, i]) for i, (rate, value) in enumerate(self.sensitivity.items())},
            "mean_sensitivity": (self.mean_sensitivity, drawn.mean(axis=1)),
            "partial_area": (self.partial_area, self.samples.partial_area),
        }

    @property
    def band_fps(self) -> np.ndarray:
        """The rates at which ``band`` is given: from 0 to a quarter beyond the highest."""
        return np.linspace(0, 1.25 * max(self.fps), _BAND_POINTS)

    def band(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The pointwise 95% interval of the curve at ``band_fps``; None without a bootstrap."""
        if not len(self.draws):
            return None
        return fraction_interval(self.curve.sensitivity(self.band_fps), self.samples.band, self._diseased_patients)

    @cached_property
    def curve(self) -> FrocCurve:
        """The whole curve."""
        return FrocCurve(self._targets[0], self.matches.scores[self.counted_false], self.case_share.sum().round(9))

    @cached_property
    def samples(self) -> FrocSamples:
        """The bootstrap."""
        curve, patient, count = self.curve, self.matches.patient, len(self.draws)
        rates, corners = np.concatenate([self.fps, self.band_fps]), np.arange(curve.stairs.corners, dtype=np.float64)
        targets, volumes = np.bincount(self.target_patient, minlength=patient.max() + 1), self._patient_volumes
        found_at, corner, area = np.empty((count, len(rates))), np.empty((count, len(self.fps))), np.empty(count)
        false_patient = patient[self.matches.mark_case[self.counted_false]]
        drawn = curve.stairs.resampled(self.target_patient[curve.marked], false_patient, self.draws)
        for i, (false, found) in enumerate(drawn):
            fps, total = false / max(self.draws[i] @ volumes, 1e-9), self.draws[i] @ targets
            found_at[i] = np.interp(rates, fps, found) / total
            corner[i] = np.interp(self.fps, fps, corners)
            area[i] = mean_height(fps, found, 0, max(self.fps)) / total
        return FrocSamples(found_at[:, : len(self.fps)], area, found_at[:, len(self.fps) :], corner)

    @cached_property
    def case_share(self) -> np.ndarray:
        """Per case: what it adds to the denominator of the false-positive rate. A breast's views share its 1."""
        matches, group = self.matches, self._group
        share = matches.scored / np.bincount(group)[group]
        return share if self.volumes == "all" else share * (np.bincount(group, matches.positive) > 0)[group]

    @cached_property
    def counted_false(self) -> np.ndarray:
        """Per mark: it is a false positive on a case that counts."""
        return self.matches.false & (self.case_share > 0)[self.matches.mark_case]

    @property
    def target_patient(self) -> np.ndarray:
        """The patient's number for each thing to find: lesion, volume with lesions or breast with lesions."""
        return self._targets[1]

    @cached_property
    def _targets(self) -> tuple[np.ndarray, np.ndarray]:
        scores, case = self.matches.lesion_scores, self.matches.lesion_case
        if self.unit != "lesion":
            _, first, target = np.unique(self._group[case], return_index=True, return_inverse=True)
            scores, case = highest(scores, target, len(first)), case[first]
        return scores, self.matches.patient[case]

    @property
    def _group(self) -> np.ndarray:
        breast = self.matches.breast if self.unit == "breast" else None
        return np.arange(len(self.matches.cases)) if breast is None else breast

    @property
    def _patient_volumes(self) -> np.ndarray:
        return np.bincount(self.matches.patient, self.case_share)

    @cached_property
    def _diseased_patients(self) -> int:
        return len(np.unique(self.target_patient))


def evaluate(
    dataset: Dataset,
    results: Results,
    rule: str = "centre",
    fps: Sequence[float] | None = VOLUME_FPS,
    bootstrap: int = 2000,
    *,
    unit: str = "lesion",
    volumes: str = "all",
    split: str | None = None,
    seed: int = 0,
) -> Evaluation:
    """Score results against a dataset. Needs neither pixels nor a model.

    Args:
        rule: ``centre``, ``dbtex`` or ``iou``.
        fps: false-positive rates. None takes 1, 2, 3, 4, or 0.25, 0.5, 1, 2 where every case is one slice.
        bootstrap: how many times to redraw the patients; 0 gives no intervals.
        unit: what is to be found: each ``lesion``, or any lesion of a ``volume`` or of a ``breast``.
        volumes: whose false positives count: ``all``, or those ``with-lesions`` (the DBTex challenge's ranking).
        split: score this split only. By default, the splits or folds that the results cover.

    Raises:
        InputError: for unknown cases, non-finite marks, or a set without lesions or without any answer.
    """
    matches = match_results(dataset, results, rule, split)
    if fps is None:
        fps = SLICE_FPS if _single_slices(matches) else VOLUME_FPS
    draws = draw_patients(matches.patient, matches.positive, bootstrap, seed)
    return Evaluation(matches, tuple(sorted({float(rate) for rate in fps})), draws, unit, volumes)


def _single_slices(matches: Matches) -> bool:
    known = matches.slices[~np.isnan(matches.slices)]
    return len(known) > 0 and bool((known == 1).all())
