"""Cuts the slices around a finding into small pictures. Every position is in stored pixels."""

import base64
import io
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image
from tqdm import tqdm

from monai_dbt.core.boxes import boxes_from_table
from monai_dbt.core.errors import InputError
from monai_dbt.core.parallel import map_in_threads
from monai_dbt.detectors.base import Detector
from monai_dbt.io import VolumeSource, open_case
from monai_dbt.io.naming import without_patient
from monai_dbt.io.pictures import as_picture
from monai_dbt.reporting.exams import Hanging, View, hang
from monai_dbt.reporting.gallery import Finding, Row
from monai_dbt.reporting.overlays import Edges, edges_of, overlay_images

logger = logging.getLogger(__name__)

SLICES_AROUND = 5
STACK_PIXELS, SINGLE_PIXELS = (320, 900), (200, 440)  # The longer side of the close-up, and of the whole breast.
MIN_FIELD_MM, FIELD_PER_BOX = 40.0, 2.5


class Region(NamedTuple):
    """A rectangle of stored pixels."""

    x: int
    y: int
    width: int
    height: int


@dataclass(eq=False)
class Picture:
    """A finding with its images as ``data:`` addresses. Without ``region``, its image could not be read."""

    finding: Finding
    view: View
    region: Region | None = None
    shape: tuple[int, int, int] = (0, 0, 0)
    spacing: tuple[float, float, float] = (1.0, 1.0, 1.0)
    measured: bool = False  #: the pixel size is known, not assumed
    hanging: Hanging = field(default_factory=Hanging)
    opening: int = 0  #: the slice shown first
    slices: dict[int, str] = field(default_factory=dict)
    overview: str = ""
    overlays: dict[str, str] = field(default_factory=dict)
    edges: Edges = field(default_factory=dict)


def take_pictures(
    findings: Sequence[Finding], views: Mapping[str, View], detector: Detector | None = None
) -> list[Picture]:
    """A picture for each finding, reading only the slices shown. A ``detector`` explains the marks with a stack."""
    pictures = [Picture(finding, views[finding.case]) for finding in findings]
    by_case: dict[str, list[Picture]] = {}
    for picture in pictures:
        by_case.setdefault(picture.finding.case, []).append(picture)
    if errors := list(filter(None, map_in_threads(_take_case, list(by_case.values()), "Pictures"))):
        logger.warning(f"The report lacks pictures of {len(errors):,} cases. The first: {errors[0]}")
    if detector:
        stacks = [each for own in by_case.values() for each in own if each.region and each.finding.stack]
        for picture in tqdm(stacks, "Heat maps", delay=3, leave=False):
            _add_explanation(picture, detector)
    return pictures


def region_around(rows: Sequence[Row], shape: tuple[int, int, int], spacing: tuple[float, float, float]) -> Region:
    """A region that is square in millimetres, shows the boxes with their surroundings, and stays inside the image."""
    boxes, pixel, size = boxes_from_table(pd.DataFrame(rows)), np.array(spacing[1:]), np.array(shape[1:])
    low, high = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
    field_mm = max(MIN_FIELD_MM, FIELD_PER_BOX * ((high - low) * pixel).max())
    sides = np.minimum(np.ceil(field_mm / pixel), size)
    corner = ((low + high - sides) / 2).round().clip(0, size - sides)
    return Region(int(corner[1]), int(corner[0]), int(sides[1]), int(sides[0]))


def _take_case(pictures: list[Picture]) -> str | None:
    """Fills the pictures of one case, and returns what stopped that."""
    try:
        source = open_case(pictures[0].view.case)
        for picture in pictures:
            _take(picture, source)
    except (InputError, OSError) as error:
        return without_patient(pictures[0].view.case, error)
    return None


def _take(picture: Picture, source: VolumeSource) -> None:
    finding, (depth, height, width) = picture.finding, source.shape
    rows = [row for row in (finding.subject, finding.mark, finding.lesion) if row]
    region = region_around(rows, source.shape, source.spacing)
    centres = [int(np.clip(round(row["slice"]), 0, depth - 1)) for row in rows]
    middle, around = source.order.index(centres[0]), SLICES_AROUND if finding.stack else 0
    shown = [index for i, index in enumerate(source.order) if abs(i - middle) <= around or index in centres]
    (close, whole), side = STACK_PIXELS if finding.stack else SINGLE_PIXELS, max(region.width, region.height)
    volume = source.read(shown, reduce=int(max(np.log2(min(side / close, max(height, width) / whole)), 0)))
    quality = 75 if side > close * 2 / 3 else 92  # small ones are shown enlarged
    factor = volume.spacing[1] / source.spacing[1]
    for i, index in enumerate(shown):
        image = as_picture(grey := volume.windowed(i))
        picture.slices[index] = _address(_cut(image, region, factor, close), "jpeg", quality=quality)
        if index == centres[0]:
            picture.overview = _address(_cut(image, Region(0, 0, width, height), factor, whole), "jpeg")
            picture.hanging = hang(source, grey, picture.view.side)
    picture.region, picture.opening = region, centres[0]
    picture.shape, picture.spacing, picture.measured = source.shape, source.spacing, source.pixel_source != "assumed"


def _add_explanation(picture: Picture, detector: Detector) -> None:
    try:
        explanation = picture.finding.mark and detector.explain(picture.view.case, picture.finding.mark)
    except (InputError, OSError) as error:
        reason = without_patient(picture.view.case, error)
        logger.warning(f"The report lacks a heat map of case {picture.finding.case!r}: {reason}")
        return
    if explanation and picture.region:
        overlays = overlay_images(explanation, *picture.region)
        picture.overlays = {name: _address(image, "png") for name, image in overlays.items()}
        picture.edges = edges_of(explanation)


def _cut(image: Image.Image, region: Region, factor: float, most: int) -> Image.Image:
    """The region of a slice whose pixel ``i`` lies on stored pixel ``i * factor``, with no side above ``most``."""
    x, y, width, height = region
    box = ((np.array([x, y, x + width, y + height]) - 0.5) / factor + 0.5).clip(0, image.size * 2)
    shrink = min(1, most / max(width, height))
    size = (max(round(width * shrink), 1), max(round(height * shrink), 1))
    return image.resize(size, Image.Resampling.BILINEAR, tuple(box))


def _address(image: Image.Image, kind: str, **options: Any) -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind, optimize=kind == "jpeg", **options)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
