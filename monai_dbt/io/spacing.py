"""Chooses a volume's spacing: supplied, else the first plausible value in the file, else assumed."""

import math
from collections.abc import Iterable

from monai_dbt.core.errors import InputError
from monai_dbt.core.volume import SpacingSource

ASSUMED_PIXEL_MM = 0.1
ASSUMED_SLICE_MM = 1.0
PIXEL_RANGE_MM = (0.01, 5.0)
SLICE_RANGE_MM = (0.05, 12.0)
LARGEST_FIELD_MM = 600.0


def choose_pixel_spacing(
    stated: Iterable[tuple[float, float]], size: tuple[int, int], supplied: float | None
) -> tuple[tuple[float, float], SpacingSource]:
    """The spacing (between rows, between columns) of an image of ``size`` (rows, columns), and its source."""
    if supplied is not None:
        return (_positive(supplied, "pixel_mm"),) * 2, "supplied"
    low, high = PIXEL_RANGE_MM
    for pair in stated:
        if all(low <= step <= min(high, LARGEST_FIELD_MM / count) for step, count in zip(pair, size, strict=True)):
            return pair, "read"
    return (ASSUMED_PIXEL_MM, ASSUMED_PIXEL_MM), "assumed"


def choose_slice_spacing(stated: Iterable[float], supplied: float | None) -> tuple[float, SpacingSource]:
    """The step between slices, and its source."""
    if supplied is not None:
        return _positive(supplied, "slice_mm"), "supplied"
    low, high = SLICE_RANGE_MM
    for step in stated:
        if low <= step <= high:
            return step, "read"
    return ASSUMED_SLICE_MM, "assumed"


def _positive(value: float, name: str) -> float:
    if not 0 < value < math.inf:
        raise InputError(f"{name} must be a positive number of millimetres, not {value}.")
    return float(value)
