"""Intervals and paired tests: a bootstrap of patients, and the variation between training runs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from monai_dbt.core.errors import InputError

TAIL = 0.025
MIN_SAMPLES, MAX_SAMPLES = 100, 100_000
FEWEST_PATIENTS = 6  # Fewer can all favour one side by chance more than one time in twenty.


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval. Both ends are None where no bootstrap was asked for.

    Examples:
        >>> Estimate(0.8, low=0.7, high=0.9).low
        0.7
    """

    value: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Difference:
    """One figure minus another, with its 95% interval and the two-sided p-value against no difference.

    Examples:
        >>> Difference(0.1, low=0.02, high=0.18, p=0.01).p < 0.05
        True
    """

    value: float
    low: float
    high: float
    p: float


class Bootstrapped(NamedTuple):
    """A figure in 0..1 with its value in each sample of patients; NaN where a sample does not define it."""

    value: float
    samples: np.ndarray
    patients: int  #: how many it rests on; for an area, those of the smaller class

    def estimate(self) -> Estimate:
        """The figure with its interval."""
        return fraction_estimate(self.value, self.samples, self.patients)


def blocks(rows: int, width: int) -> Iterator[slice]:
    """Slices over ``rows`` that keep a block of that width near half a million numbers."""
    step = max(1, 2**19 // max(width, 1))
    return (slice(start, start + step) for start in range(0, rows, step))


def draw_patients(patient: np.ndarray, positive: np.ndarray, samples: int = 2000, seed: int = 0) -> np.ndarray:
    """``(samples, patients)`` uint8: how often each patient is drawn.

    Patients with and without a positive row are drawn separately, so every sample has as many of each as the study.

    Args:
        patient: ``(rows,)`` patient numbers from 0.
        positive: ``(rows,)`` bool.
    """
    if samples and not MIN_SAMPLES <= samples <= MAX_SAMPLES:
        raise InputError(f"The bootstrap takes 0 or {MIN_SAMPLES} to {MAX_SAMPLES:,} samples, not {samples:,}.")
    if seed < 0:
        raise InputError(f"The seed must not be negative, but is {seed}.")
    diseased = np.bincount(patient, positive) > 0
    draws = np.zeros((samples, len(diseased)), np.uint8)
    random = np.random.default_rng(seed)
    for members in filter(len, (np.flatnonzero(diseased), np.flatnonzero(~diseased))):
        for row in draws:
            row[members] = np.bincount(random.integers(len(members), size=len(members)), minlength=len(members))
    return draws


def fraction_interval(value: ArrayLike, samples: np.ndarray, patients: int) -> tuple[np.ndarray, np.ndarray]:
    """The 95% percentile interval, over axis 0, of a figure in 0..1 that rests on this many patients.

    A bootstrap cannot draw a kind of patient that the study missed, so 20 found of 20 would get the interval 1 to 1.
    Each sample therefore gains a patient who scores 0 and one who scores 1, each worth half a patient on average.
    That is Jeffreys's prior: for a plain proportion the result is close to his interval, however few the patients.
    """
    low, high = np.quantile(_with_unseen(samples.T, patients, 0), [TAIL, 1 - TAIL], axis=-1)
    return np.minimum(low, value), np.maximum(high, value)


def fraction_estimate(value: float, samples: np.ndarray, patients: int) -> Estimate:
    """``value`` with its ``fraction_interval``, or alone where there are no samples."""
    if not len(samples := samples[~np.isnan(samples)]):
        return Estimate(float(value))
    low, high = fraction_interval(value, samples, patients)
    return Estimate(float(value), float(low), float(high))


def _with_unseen(samples: np.ndarray, patients: int, worst: int) -> np.ndarray:
    """The samples, along the last axis, after each gains about half a patient at ``worst`` and half a patient at 1."""
    seen, bad, good = np.random.default_rng(0).dirichlet([patients, 0.5, 0.5], samples.shape[-1]).T
    return samples * seen + worst * bad + good


def paired_difference(value: float, samples: np.ndarray, patients: int) -> Difference:
    """The percentile interval and p-value of a difference between fractions, from its bootstrap samples.

    Redrawing shows nothing of the patients that a study missed, so two limits hold for few ``patients``. The interval
    is at least as wide as unseen patients who favour either side would make it (see ``fraction_interval``). And p is
    never below the chance that all patients favour one side, ``2 ** (1 - patients)``.
    """
    samples = samples[~np.isnan(samples)]
    both = np.stack([samples, _with_unseen(np.full(len(samples), value), patients, -1)])
    both = both.round(12)  # equal figures reached by different sums are ties
    lows, highs = np.quantile(both, [TAIL, 1 - TAIL], axis=1)
    beyond = np.minimum((both <= 0).sum(axis=1), (both >= 0).sum(axis=1)).max()
    p = min(max(float(2 * (beyond + 1) / (len(samples) + 1)), 2.0 ** (1 - patients)), 1.0)
    ends = [*lows, *highs, value, *([0.0] if p >= 2 * TAIL else [])]
    return Difference(float(value), float(min(ends)), float(max(ends)), p)


def mean_of_runs(runs: Sequence[Bootstrapped]) -> Estimate:
    """The mean of a figure over training runs, with an interval that covers both patients and runs."""
    mean = _mean(runs)
    alone = mean.estimate()
    if len(runs) == 1 or alone.low is None or alone.high is None:
        return alone
    margin, _ = _t_test(mean, [runs])
    return Estimate(
        mean.value, max(min(alone.low, mean.value - margin), 0.0), min(max(alone.high, mean.value + margin), 1.0)
    )


def difference_of_runs(first: Sequence[Bootstrapped], second: Sequence[Bootstrapped]) -> Difference:
    """The mean of the ``first`` runs minus that of the ``second``, all on the same draws of patients.

    The interval covers both patients and runs. A side with one run is taken as fixed.
    """
    one, other = _mean(first), _mean(second)
    change = Bootstrapped(one.value - other.value, one.samples - other.samples, min(one.patients, other.patients))
    alone = paired_difference(*change)
    if len(first) == len(second) == 1:
        return alone
    margin, p = _t_test(change, [first, second])
    low, high = min(alone.low, change.value - margin), max(alone.high, change.value + margin)
    return Difference(change.value, max(low, -1.0), min(high, 1.0), max(p, alone.p))


def _mean(runs: Sequence[Bootstrapped]) -> Bootstrapped:
    values, samples, patients = zip(*runs, strict=True)
    return Bootstrapped(float(np.mean(values)), np.mean(samples, axis=0), min(patients))


def _t_test(figure: Bootstrapped, methods: Sequence[Sequence[Bootstrapped]]) -> tuple[float, float]:
    """The half-width of the 95% interval of a sum or difference of the methods' means, and its p-value against 0.

    This is Obuchowski and Rockette's model, with runs as readers who are nested in their method. The bootstrap's
    variance already holds the runs' disagreement about single patients, so only the rest of their spread is added.
    The degrees of freedom are Satterthwaite's.
    """
    from scipy.special import stdtr, stdtrit

    variance = float(np.nanvar(figure.samples))
    doubt = variance**2 / max(figure.patients - 1, 1)
    for runs in (each for each in methods if len(each) > 1):
        samples = np.array([run.samples for run in runs])
        between = np.var([run.value for run in runs], ddof=1) / len(runs)
        within = np.nanvar(samples - samples.mean(axis=0), axis=1).mean() / (len(runs) - 1)
        variance += max(between - within, 0)
        doubt += between**2 / (len(runs) - 1)
    if variance < 1e-20:
        return 0.0, 0.0  # the limits for few patients decide
    df, error = variance**2 / doubt, np.sqrt(variance)
    return float(stdtrit(df, 1 - TAIL) * error), float(2 * stdtr(df, -abs(figure.value) / error))


def holm(p_values: ArrayLike) -> np.ndarray:
    """P-values adjusted for their number by Holm's step-down method."""
    p = np.asarray(p_values, np.float64)
    order = np.argsort(p)
    adjusted = np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)
    return adjusted


Statistic = Callable[[np.ndarray, np.ndarray], float]


def bootstrap_interval(
    statistic: Statistic,
    labels: ArrayLike,
    scores: ArrayLike,
    patients: ArrayLike | None = None,
    samples: int = 2000,
    seed: int = 0,
) -> Estimate:
    """Compute a figure such as the ROC area from plain arrays, with a 95% interval from redrawing the patients.

    Args:
        statistic: takes labels and scores, and returns a figure from 0 to 1.
        labels: 1 or true for each positive row.
        scores: a score for each row.
        patients: each row's patient, whose rows are drawn together. By default each row stands alone.
        samples: how many times to redraw; 0 gives no interval.
        seed: fixes the draws.

    Examples:
        >>> from monai_dbt.metrics import roc_area
        >>> area = bootstrap_interval(roc_area, [0, 0, 1, 1], [0.1, 0.2, 0.8, 0.9], samples=100)
        >>> area.value, area.low < 0.6
        (1.0, True)
    """
    labels, scores = np.asarray(labels), np.asarray(scores)
    value, patient = statistic(labels, scores), _patient_numbers(patients, len(labels))
    drawn = [statistic(labels[rows], scores[rows]) for rows in _drawn_rows(labels, patient, samples, seed)]
    return fraction_estimate(value, np.array(drawn), _smaller_class(labels, patient))


def paired_bootstrap(
    statistic: Statistic,
    labels: ArrayLike,
    first: ArrayLike,
    second: ArrayLike,
    patients: ArrayLike | None = None,
    samples: int = 2000,
    seed: int = 0,
) -> Difference:
    """Test whether two scores of the same rows differ in a figure, by redrawing the same patients for both.

    The result is the figure of ``first`` minus that of ``second``. The other arguments are those of
    ``bootstrap_interval``.

    Examples:
        >>> from monai_dbt.metrics import roc_area
        >>> change = paired_bootstrap(roc_area, [1, 1, 0, 0], [4, 3, 2, 1], [1, 2, 3, 4], samples=100)
        >>> change.value, change.p  # two patients of each kind prove nothing
        (1.0, 0.5)
    """
    if not samples:
        raise InputError("A paired difference needs bootstrap samples.")
    labels, first, second = np.asarray(labels), np.asarray(first), np.asarray(second)
    value, patient = statistic(labels, first) - statistic(labels, second), _patient_numbers(patients, len(labels))
    drawn = [
        statistic(labels[rows], first[rows]) - statistic(labels[rows], second[rows])
        for rows in _drawn_rows(labels, patient, samples, seed)
    ]
    return paired_difference(value, np.array(drawn), _smaller_class(labels, patient))


def _smaller_class(labels: np.ndarray, patient: np.ndarray) -> int:
    return min(len(np.unique(patient[labels == kind])) for kind in np.unique(labels))


def _patient_numbers(patients: ArrayLike | None, rows: int) -> np.ndarray:
    return np.arange(rows) if patients is None else pd.factorize(np.asarray(patients), sort=True)[0]


def _drawn_rows(labels: np.ndarray, patient: np.ndarray, samples: int, seed: int) -> Iterator[np.ndarray]:
    for times in draw_patients(patient, labels.astype(bool), samples, seed):
        rows = np.repeat(np.arange(len(labels)), times[patient])
        if not labels[rows].all():  # where negatives belong to positive patients, a draw may hold none
            yield rows
