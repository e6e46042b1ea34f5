"""Draws boxes and captions on slices, and writes marked slices as picture files."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont

from monai_dbt.core.files import atomic_path
from monai_dbt.core.parallel import map_in_threads
from monai_dbt.io.pictures import as_picture
from monai_dbt.io.source import VolumeSource

YELLOW, BLUE, RED = "#ffd900", "#4db8ff", "#ff5a4d"


def draw_box(
    picture: Image.Image, box: Mapping[Any, Any], view: tuple[float, float, float, float], colour: str, label: str = ""
) -> None:
    """Draw just around a box. ``view`` is the (left, top, right, bottom) of the stored pixels in the picture."""
    across, down = picture.width / (view[2] - view[0]), picture.height / (view[3] - view[1])
    line = max(1, round(max(picture.size) / 700))
    left, top = (box["x"] - view[0]) * across, (box["y"] - view[1]) * down
    right, bottom = left + box["width"] * across, top + box["height"] * down
    corners = np.round([left - line, top - line, right + line - 1, bottom + line - 1]).clip(-line, max(picture.size))
    ImageDraw.Draw(picture).rectangle(corners.tolist(), outline=colour, width=line)
    if label:
        draw_text(picture, (corners[0], corners[3] + line), label, colour)


def draw_text(picture: Image.Image, at: tuple[float, float], text: str, colour: str = "white", size: int = 0) -> None:
    """Draw one line with a dark rim, moved inside the picture if need be. The size defaults to suit the picture."""
    font = ImageFont.load_default(size or _text_size(picture))
    draw, text = ImageDraw.Draw(picture), "".join(letter if letter.isprintable() else "?" for letter in text)
    _, _, width, height = draw.textbbox((0, 0), text, font, stroke_width=1)
    place = (max(min(at[0], picture.width - width), 0), max(min(at[1], picture.height - height), 0))
    draw.text(place, text, colour, font, stroke_width=1, stroke_fill="black")


def write_marked_slices(
    source: VolumeSource, marks: pd.DataFrame, folder: Path, remarks: Sequence[str] = ()
) -> list[Path]:
    """Write each slice that is a mark's best, or else the middle one, at its stored size and with the remarks."""
    count, rows, columns = source.shape
    numbered = list(enumerate(marks.to_dict("records"), start=1))

    def write(index: int) -> Path:
        picture = as_picture(source.read(index).windowed(0)).convert("RGB")
        for number, mark in reversed(numbered):
            if mark["slice"] == index:
                draw_box(picture, mark, (0, 0, columns, rows), YELLOW, f"{number}: {mark['score']:.2f}")
        sentences = [f"Slice {index}{'' if numbered else '. No marks'}. Research use only.", *remarks]
        size = _text_size(picture)
        lines = [line for text in sentences for line in textwrap.wrap(text, max(round(1.9 * columns / size), 12))]
        for row, line in enumerate(lines):
            draw_text(picture, (2, 2 + 1.2 * size * row), line)
        with atomic_path(path := folder / f"slice-{index:03}.png") as partial:
            picture.save(partial, compress_level=1)
        return path

    return map_in_threads(write, sorted({int(mark["slice"]) for _, mark in numbered}) or [count // 2])


def _text_size(picture: Image.Image) -> int:
    return max(10, max(picture.size) // 60)
