"""Patient-level bootstrap: the draws, percentile intervals and paired differences."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from monai_dbt.core.errors import InputError

TAIL = 0.025
MIN_SAMPLES, MAX_SAMPLES = 100, 100_000


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval, which is None without a bootstrap."""

    value: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Difference:
    """First minus second, its 95% interval and the two-sided p-value against no difference."""

    value: float
    low: float
    high: float
    p: float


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
    Each sample therefore gains a patient who scores 0 and one who scores 1, with random weights of mean one half.
    That is Jeffreys's prior: for a plain proportion the result is close to his interval.
    """
    missed, found = np.random.default_rng(0).gamma(0.5, size=(2, len(samples)))
    low, high = np.quantile((samples.T * patients + found) / (patients + missed + found), [TAIL, 1 - TAIL], axis=-1)
    return np.minimum(low, value), np.maximum(high, value)


def fraction_estimate(value: float, samples: np.ndarray, patients: int) -> Estimate:
    """``value`` with its ``fraction_interval``, or alone where there are no samples."""
    if not len(samples):
        return Estimate(float(value))
    low, high = fraction_interval(value, samples, patients)
    return Estimate(float(value), float(low), float(high))


def paired_difference(value: float, samples: np.ndarray, patients: int) -> Difference:
    """The percentile interval and p-value of a difference, from its bootstrap samples.

    A few ``patients`` with lesions can all favour one side by chance, which no redrawing of them shows. So p is never
    below that chance, ``2 ** (1 - patients)``.
    """
    samples = samples.round(12)  # equal figures reached by different sums are ties
    low, high = np.quantile(samples, [TAIL, 1 - TAIL])
    beyond = min((samples <= 0).sum(), (samples >= 0).sum())
    p = max(float(2 * (beyond + 1) / (len(samples) + 1)), 2.0 ** (1 - patients))
    return Difference(float(value), float(low), float(high), min(p, 1.0))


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
    """``statistic(labels, scores)``, a figure in 0..1 such as ``roc_area``, with its interval.

    All arrays are ``(rows,)``. Rows of one patient are drawn together; without ``patients`` each row stands alone.
    """
    labels, scores = np.asarray(labels), np.asarray(scores)
    value, patient = statistic(labels, scores), _patient_numbers(patients, len(labels))
    drawn = [statistic(labels[rows], scores[rows]) for rows in _drawn_rows(labels, patient, samples, seed)]
    return fraction_estimate(value, np.array(drawn), len(np.unique(patient[labels.astype(bool)])))


def paired_bootstrap(
    statistic: Statistic,
    labels: ArrayLike,
    first: ArrayLike,
    second: ArrayLike,
    patients: ArrayLike | None = None,
    samples: int = 2000,
    seed: int = 0,
) -> Difference:
    """``statistic(labels, first) - statistic(labels, second)`` for two scores of the same rows, drawn alike."""
    if not samples:
        raise InputError("A paired difference needs bootstrap samples.")
    labels, first, second = np.asarray(labels), np.asarray(first), np.asarray(second)
    value, patient = statistic(labels, first) - statistic(labels, second), _patient_numbers(patients, len(labels))
    drawn = [
        statistic(labels[rows], first[rows]) - statistic(labels[rows], second[rows])
        for rows in _drawn_rows(labels, patient, samples, seed)
    ]
    return paired_difference(value, np.array(drawn), len(np.unique(patient[labels.astype(bool)])))


def _patient_numbers(patients: ArrayLike | None, rows: int) -> np.ndarray:
    return np.arange(rows) if patients is None else pd.factorize(np.asarray(patients), sort=True)[0]


def _drawn_rows(labels: np.ndarray, patient: np.ndarray, samples: int, seed: int) -> Iterator[np.ndarray]:
    for times in draw_patients(patient, labels.astype(bool), samples, seed):
        rows = np.repeat(np.arange(len(labels)), times[patient])
        if not labels[rows].all():  # where negatives belong to positive patients, a draw may hold none
            yield rows
