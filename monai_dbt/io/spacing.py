"""Chooses a volume's spacing (supplied, else read, else assumed), and tells where a guess cannot be right."""

import math
from collections.abc import Iterable

from monai_dbt.core.errors import InputError
from monai_dbt.core.volume import SpacingSource

ASSUMED_PIXEL_MM = 0.1
ASSUMED_SLICE_MM = 1.0
PIXEL_RANGE_MM = (0.01, 5.0)
SLICE_RANGE_MM = (0.05, 12.0)
LARGEST_FIELD_MM = 600.0

_BREAST_IMAGE_MM = (70.0, 400.0)  # The longer side: from the smallest breast, cropped, to well past any detector.
_USUAL_FROM_MM = 120.0
_THICKEST_BREAST_MM = 160.0
_PLACEHOLDERS_MM = (1.0, 25.4 / 72, 25.4 / 96)  # What programs write that know no better; pictures have 72 or 96 dpi.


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


def spacing_fault(
    shape: tuple[int, int, int], spacing: tuple[float, float, float], pixels: SpacingSource, slices: SpacingSource
) -> str | None:
    """Why a spacing that nobody stated gives an impossible breast, with the remedy; None if it does not."""
    thickness, height, width = (count * step for count, step in zip(shape, spacing, strict=True))
    if slices == "assumed" and thickness > _THICKEST_BREAST_MM:
        return (
            f"no step between slices is stated, and the assumed {spacing[0]:g} mm makes a breast {thickness:.0f} mm "
            f"thick. Give the true step as slice_mm{', and the pixel size as pixel_mm' * (pixels == 'assumed')}."
        )
    least, most = _BREAST_IMAGE_MM
    if pixels == "assumed":
        possible = least <= max(height, width) <= most and thickness <= min(height, width)
        cause = f"no pixel size is stated, and the assumed {spacing[1]:g} mm"
    else:
        unset = pixels == "read" and any(math.isclose(spacing[1], mm, rel_tol=1e-4) for mm in _PLACEHOLDERS_MM)
        possible = not unset or max(height, width) <= 0.8 * most
        cause = f"the stated pixel size, {spacing[1]:g} mm, seems never to have been set: it"
    if possible:
        return None
    thick = f" and {thickness:.0f} mm thick" if shape[0] > 1 else ""
    return (
        f"{cause} makes the image {height:.0f} x {width:.0f} mm{thick}, which no breast is. "
        "Give the true pixel size as pixel_mm."
    )


def spacing_doubt(size: tuple[int, int], pixels: SpacingSource) -> str | None:
    """A note on an image whose assumed pixel size makes a possible breast, but an unusually small one."""
    if pixels != "assumed" or not _BREAST_IMAGE_MM[0] <= max(size) * ASSUMED_PIXEL_MM < _USUAL_FROM_MM:
        return None
    height, width = (count * ASSUMED_PIXEL_MM for count in size)
    return (
        f"At the assumed {ASSUMED_PIXEL_MM:g} mm the image is only {height:.0f} x {width:.0f} mm. If it was scaled "
        "down, a detector sees its masses too small; give the true pixel size as pixel_mm."
    )


def _positive(value: float, name: str) -> float:
    if not 0 < value < math.inf:
        raise InputError(f"{name} must be a positive number of millimetres, not {value}.")
    return float(value)
