"""Turns the text of table cells into numbers and flags. What cannot be read becomes NaN."""

import numpy as np
import pandas as pd

AMBIGUOUS = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"  # as in 1,234: a decimal mark, or one between the thousands

_EMPTY = ("", "na", "n/a", "nan", "null", "none", "-")
_FLAGS = dict.fromkeys(("true", "yes", "y", "t", "wahr", "vrai", "verdadero"), 1.0) | dict.fromkeys(
    ("false", "no", "n", "f", "falsch", "faux", "falso"), 0.0
)
_PLAIN_SIGNS = {0x2212: "-", **{code: chr(code - 0xFEE0) for code in range(0xFF0B, 0xFF1A)}}  # minus; full-width forms
_GROUPED = r"[+-]?[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+"


def is_empty(cells: pd.Series) -> pd.Series:
    """Which cells of a column of numbers or flags hold no value."""
    return cells.str.lower().isin(_EMPTY)


def parse_flags(cells: pd.Series) -> pd.Series:
    """1 for true and 0 for false."""
    numbers = parse_numbers(cells, None)
    return cells.str.lower().map(_FLAGS).astype(float).fillna(numbers.where(numbers.isin([0, 1])))


def parse_numbers(cells: pd.Series, decimal: str | None) -> pd.Series:
    """Finite numbers, with a decimal point or comma and with or without marks between the thousands.

    ``1,234`` and ``1.234`` are read by the table's ``decimal`` mark, and not at all where that is unknown.
    """
    if decimal == "." and "_" not in "".join(cells.tolist()):  # the usual case; Python would read 1_0 as 10
        try:
            return _finite(cells.astype(float))
        except ValueError:
            pass
    cells = cells.str.translate(_PLAIN_SIGNS).str.replace(
        "(?<=[0-9])[ '\u2019\u00a0\u202f](?=[0-9]{3}(?![0-9]))", "", regex=True
    )
    if decimal is None:
        cells = cells.mask(cells.str.fullmatch(AMBIGUOUS), "")
    else:
        other = "," if decimal == "." else "."
        grouped = cells.str.fullmatch(_GROUPED.format(mark=f"[{other}]") + f"(?:[{decimal}][0-9]*)?")
        cells = cells.mask(grouped, cells.str.replace(other, ""))
    cells = cells.str.replace(",", ".")
    return _finite(cells.where(pd.to_numeric(cells, errors="coerce").notna(), "nan").astype(float))


def decimal_mark(cells: pd.Series, separator: str) -> str | None:
    """The decimal mark that the numbers of a table show; None if they show both, or neither where either is usual."""
    if separator == "," and "," not in "".join(cells.tolist()):
        return "."
    clear = cells[~cells.str.fullmatch(AMBIGUOUS)]
    shown = [mark for mark in ".," if clear.str.fullmatch(f"[^{mark}]*[0-9][{mark}][0-9]+(?:[eE][+-]?[0-9]+)?").any()]
    return shown[0] if len(shown) == 1 else None


def _finite(numbers: pd.Series) -> pd.Series:
    return numbers.where(np.isfinite(numbers))
