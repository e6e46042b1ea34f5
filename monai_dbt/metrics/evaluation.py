"""FROC analysis of a detector's results on a dataset, with patient-level intervals."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError, unknown_name
from monai_dbt.core.results import Results
from monai_dbt.metrics.curves import FrocCurve, mean_height
from monai_dbt.metrics.intervals import Bootstrapped, Estimate, draw_patients, fraction_estimate, fraction_interval
from monai_dbt.metrics.jafroc import detector_areas
from monai_dbt.metrics.matching import Matches, highest, match_results
from monai_dbt.metrics.pathology import Pathology, cancer_rocs

VOLUME_FPS = (1.0, 2.0, 3.0, 4.0)
SLICE_FPS = (0.25, 0.5, 1.0, 2.0)
UNITS = ("lesion", "volume", "breast")
VOLUME_SETS = ("all", "with-lesions")
_BAND_POINTS = 101
_FEW_PATIENTS = 10


class FrocSamples(NamedTuple):
    """The figures of each bootstrap sample."""

    sensitivity: np.ndarray  #: (samples, rates)
    partial_area: np.ndarray  #: (samples,)
    band: np.ndarray  #: (samples, points): sensitivity at ``Evaluation.band_fps``
    corner: np.ndarray  #: (samples, rates): how far along the curve's staircase each rate lies


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The figures of one detector on one set of cases. ``evaluate`` makes it.

    Each figure is computed when it is first asked for.

    Examples:
        >>> from monai_dbt import io
        >>> evaluation = evaluate(io.read_dataset("cohort"), io.read_results("results"), bootstrap=100)
        >>> mean = evaluation.estimates()["mean_sensitivity"]
        >>> mean.low <= evaluation.mean_sensitivity <= mean.high
        True
    """

    matches: Matches
    fps: tuple[float, ...]
    draws: np.ndarray  #: (samples, patients): the bootstrap's draws, shared by every figure
    unit: str = "lesion"
    volumes: str = "all"
    seed: int = 0
    compared_with: tuple[Results, ...] = ()  #: the ROC curves for cancer keep to what these answered too

    def __post_init__(self) -> None:
        if not self.fps or not all(0 <= rate < np.inf for rate in self.fps) or max(self.fps) == 0:
            raise InputError(f"False-positive rates must be finite, not negative and not all 0, but are {self.fps}.")
        if self.unit not in UNITS:
            raise unknown_name("unit", self.unit, UNITS)
        if self.volumes not in VOLUME_SETS:
            raise unknown_name("set of volumes", self.volumes, VOLUME_SETS)
        self.matches.units(self.unit)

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
        if self.diseased_patients < _FEW_PATIENTS:
            notes.append(f"These figures rest on few patients with lesions ({self.diseased_patients}), and say little.")
        return notes

    def estimates(self) -> dict[str, Estimate]:
        """Sensitivity by rate (``"1"``, ``"0.5"``), ``mean_sensitivity`` and ``partial_area``, with 95% intervals."""
        return {
            name: fraction_estimate(value, samples, self.diseased_patients)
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

    @cached_property
    def areas(self) -> dict[str, Bootstrapped]:
        """The areas that tell cases with lesions from normal ones, with each volume or breast as a case.

        They are ``wafroc``, ``afroc``, and the ``roc_area`` and ``partial_roc_area`` of each case's highest score.
        Without normal cases they are ``wafroc1`` and ``afroc1``.
        """
        return detector_areas(self.matches, self.unit, self.draws)

    @cached_property
    def pathology(self) -> Pathology | None:
        """The ROC curves of each breast's and each exam's score for cancer; None if the dataset states no pathology."""
        return cancer_rocs(self.matches, len(self.draws), self.seed, self.compared_with)

    def bootstrapped(self) -> dict[str, Bootstrapped]:
        """``figures``, ``areas``, and ``cancer_auc_breast`` and ``cancer_auc_exam`` where there is pathology."""
        froc = {name: Bootstrapped(*each, self.diseased_patients) for name, each in self.figures().items()}
        rocs = self.pathology.rocs if self.pathology else {}
        return froc | self.areas | {f"cancer_auc_{per}": roc.area for per, roc in rocs.items()}

    @property
    def band_fps(self) -> np.ndarray:
        """The rates at which ``band`` is given: from 0 to a quarter beyond the highest."""
        return np.linspace(0, 1.25 * max(self.fps), _BAND_POINTS)

    def band(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The pointwise 95% interval of the curve at ``band_fps``; None without a bootstrap."""
        if not len(self.draws):
            return None
        return fraction_interval(self.curve.sensitivity(self.band_fps), self.samples.band, self.diseased_patients)

    @cached_property
    def curve(self) -> FrocCurve:
        """The whole curve."""
        found = highest(self.matches.lesion_scores, self.lesion_target, len(self.target_case))
        return FrocCurve(found, self.matches.scores[self.counted_false], self.case_share.sum().round(9))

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
        matches, group = self.matches, self.matches.units(self.unit)
        share = matches.scored / np.bincount(group)[group]
        return share if self.volumes == "all" else share * (np.bincount(group, matches.positive) > 0)[group]

    @cached_property
    def counted_false(self) -> np.ndarray:
        """Per mark: it is a false positive on a case that counts."""
        return self.matches.false & (self.case_share > 0)[self.matches.mark_case]

    @property
    def target_patient(self) -> np.ndarray:
        """The patient's number for each target: a lesion, or a volume or breast with lesions, as ``unit`` says."""
        return self.matches.patient[self.target_case]

    @cached_property
    def target_case(self) -> np.ndarray:
        """Per target: the position of its case, or of one of them."""
        return self.matches.lesion_case[np.unique(self.lesion_target, return_index=True)[1]]

    @cached_property
    def lesion_target(self) -> np.ndarray:
        """Per lesion: the number of the target that it belongs to."""
        if self.unit == "lesion":
            return np.arange(len(self.matches.lesions))
        return np.unique(self.matches.units(self.unit)[self.matches.lesion_case], return_inverse=True)[1]

    @property
    def _patient_volumes(self) -> np.ndarray:
        return np.bincount(self.matches.patient, self.case_share)

    @cached_property
    def diseased_patients(self) -> int:
        """How many patients have a lesion that counts."""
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
    training_patients: Collection[str] = (),
) -> Evaluation:
    """Score a detector's results against a dataset, by FROC analysis. It needs neither pixels nor a model.

    Patients whom the results flag as ``seen_in_training`` are left out, and the notes say how many.

    Args:
        dataset: the cases and their lesions.
        results: the marks of any detector.
        rule: when a mark hits a lesion: ``centre``, ``dbtex`` or ``iou``.
        fps: false-positive rates. None takes 1, 2, 3, 4, or 0.25, 0.5, 1, 2 where every case is one slice.
        bootstrap: how many times to redraw the patients; 0 gives no intervals.
        unit: what is to be found: each ``lesion``, or any lesion of a ``volume`` or of a ``breast``.
        volumes: whose false positives count: ``all``, or those ``with-lesions`` (the DBTex challenge's ranking).
        split: score this split only; ``train`` scores the training patients. By default, the splits or folds that
            the results cover are scored.
        seed: fixes the draws of patients.
        training_patients: more patients to treat as seen in training, for results that do not say so themselves.

    Raises:
        InputError: for unknown cases, marks that are not finite or not in the frame of the lesions, or a set
            without lesions or without any answer.

    Examples:
        >>> from monai_dbt import io
        >>> evaluation = evaluate(io.read_dataset("cohort"), io.read_results("results"), fps=[1, 2], bootstrap=0)
        >>> list(evaluation.sensitivity)
        [1.0, 2.0]
    """
    matches = match_results(dataset, results, rule, split, training_patients)
    if fps is None:
        fps = SLICE_FPS if _single_slices(matches) else VOLUME_FPS
    draws = draw_patients(matches.patient, matches.positive, bootstrap, seed)
    return Evaluation(matches, tuple(sorted({float(rate) for rate in fps})), draws, unit, volumes, seed)


def _single_slices(matches: Matches) -> bool:
    known = matches.slices[~np.isnan(matches.slices)]
    return len(known) > 0 and bool((known == 1).all())
