"""The Dorfman-Berbaum-Metz test: do modalities differ in a figure of merit?"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from monai_dbt.core.errors import InputError
from monai_dbt.metrics.intervals import TAIL
from monai_dbt.metrics.jafroc import ratings_of

_ROUNDING = 1e-20  # A mean square below this is the noise of arithmetic.


@dataclass(frozen=True, eq=False)
class DbmResult:
    """The F test that all modalities are equal, and each pair's difference. ``dbm_test`` makes it.

    Where the cases show no variation at all, as a handful may, there is nothing to test against. ``f``, ``p`` and the
    intervals are then NaN, except that modalities with equal figures have a ``p`` of 1.

    Examples:
        >>> import pandas as pd
        >>> truth = pd.DataFrame({"case": [1, 2, 3, 4], "lesion": [0, 0, 1, 1]})
        >>> marks = pd.DataFrame({"modality": ["DBT", "DBT", "2D"], "case": [3, 4, 3], "lesion": 1, "rating": 5})
        >>> dbm_test(marks, truth).means.to_dict()
        {'DBT': 1.0, '2D': 0.75}
    """

    figures: pd.DataFrame  #: a row per modality, a column per reader
    intervals: pd.DataFrame  #: a row per modality: the ``low`` and ``high`` end of its mean's 95% interval
    f: float
    df: tuple[float, float]
    p: float
    differences: pd.DataFrame  #: ``first, second, difference, standard_error, low, high, p``

    @property
    def means(self) -> pd.Series:
        """Each modality's figure, averaged over readers."""
        return self.figures.mean(axis=1)


def dbm_test(marks: pd.DataFrame, truth: pd.DataFrame, figure: str = "wafroc") -> DbmResult:
    """Test a study in which every reader saw every case in every modality.

    With several readers, readers and cases are random, with Hillis's denominator and degrees of freedom. With one
    (a detector; the ``reader`` column may be absent), only cases are. Where ``truth`` has a ``patient`` column, the
    jackknife leaves out a patient at a time.

    Args:
        marks: ``modality, reader, case, lesion, rating``. Make ``modality`` categorical to include one without marks.
        truth: ``case, lesion`` and optionally ``weight, patient``; see ``metrics.jafroc``.
        figure: ``wafroc``, ``afroc``, ``wafroc1``, ``afroc1`` or ``roc``.

    Examples:
        >>> import pandas as pd
        >>> truth = pd.DataFrame({"case": [1, 2, 3, 4], "lesion": [0, 0, 1, 1]})
        >>> marks = pd.DataFrame({"modality": ["DBT", "DBT", "2D"], "case": [3, 4, 3], "lesion": 1, "rating": 5})
        >>> dbm_test(marks, truth).p > 0.05
        True
    """
    from scipy.special import fdtrc, stdtr, stdtrit

    if "modality" not in marks:
        raise InputError("The marks have no 'modality' column.")
    given = marks["modality"]
    modalities = list(given.cat.categories if isinstance(given.dtype, pd.CategoricalDtype) else given.unique())
    reader = marks["reader"] if "reader" in marks else pd.Series(1, marks.index)
    readers = list(reader.unique()) or [1]
    if len(modalities) < 2:
        raise InputError(f"The test compares at least two modalities, but the marks have {len(modalities)}.")

    pseudovalues = []
    for modality in modalities:
        readings = [marks[(given == modality) & (reader == name)] for name in readers]
        for name, reading in zip(readers, readings, strict=True):
            if len(readers) > 1 and reading.empty:
                raise InputError(f"Reader {name} has no marks in modality {modality}; all must read every modality.")
        pseudovalues.append([ratings_of(reading, truth, figure).pseudovalues() for reading in readings])
    values = np.array(pseudovalues)  # (modalities, readers, cases)
    means, per_modality = values.mean(axis=(1, 2)), values[0].size
    error, error_df = _error_term(values, (0,))
    f = _ratio(per_modality * means.var(ddof=1), error)

    standard_error = np.sqrt(2 * error / per_modality)
    margin = stdtrit(error_df, 1 - TAIL) * standard_error
    rows = []
    for (first, one), (second, other) in combinations(zip(modalities, means, strict=True), 2):
        change = one - other
        p = 2 * stdtr(error_df, -np.sqrt(_ratio(change**2, standard_error**2)))
        rows.append((first, second, change, standard_error, change - margin, change + margin, p))
    own_error, own_df = np.array([_error_term(one[None], ()) for one in values]).T
    own_margin = stdtrit(own_df, 1 - TAIL) * np.sqrt(own_error / per_modality)
    return DbmResult(
        figures=pd.DataFrame(values.mean(axis=2), modalities, readers),
        intervals=pd.DataFrame({"low": means - own_margin, "high": means + own_margin}, modalities),
        f=f,
        df=(len(modalities) - 1.0, error_df),
        p=float(fdtrc(len(modalities) - 1, error_df, f)),
        differences=pd.DataFrame(rows, columns=["first", "second", "difference", "standard_error", "low", "high", "p"]),
    )


def _error_term(values: np.ndarray, effect: tuple[int, ...]) -> tuple[float, float]:
    """The error's mean square and degrees of freedom, for the modality effect ``(0,)`` or for the mean ``()``."""
    by_case, case_df = _interaction(values, (*effect, 2))
    error, df = by_case, case_df
    if values.shape[1] > 1:
        by_reader, reader_df = _interaction(values, (*effect, 1))
        error = by_reader + max(by_case - _interaction(values, (*effect, 1, 2))[0], 0)
        df = (error / by_reader) ** 2 * reader_df if by_reader > _ROUNDING else case_df
    return error if error > _ROUNDING else np.nan, df


def _interaction(values: np.ndarray, axes: tuple[int, ...]) -> tuple[float, float]:
    """The mean square of the interaction between these factors, and its degrees of freedom."""
    effect = values.mean(axis=tuple(set(range(values.ndim)) - set(axes)), keepdims=True)
    for axis in axes:
        effect = effect - effect.mean(axis=axis, keepdims=True)
    df = float(np.prod([values.shape[axis] - 1 for axis in axes]))
    return float((effect**2).sum() * (values.size / effect.size) / df), df


def _ratio(effect: float, error: float) -> float:
    """``effect / error``; identical modalities have neither, and give 0."""
    return 0.0 if effect < _ROUNDING else float(effect / error)
