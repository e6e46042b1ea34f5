"""Contact sheets: every lesion on its whole slice and close up, so that a wrong box convention shows at a glance."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from monai_dbt.core.files import atomic_path
from monai_dbt.io.pictures import as_picture
from monai_dbt.reporting.drawing import BLUE, RED, YELLOW, draw_box, draw_text

SIDE, CAPTION, GAP = 170, 16, 6
ACROSS, DOWN = 5, 10
TILE = (2 * SIDE, SIDE + CAPTION)


def lesion_tile(
    grey: np.ndarray, lesion: Mapping[Any, Any], shape: tuple[int, int, int], doubtful: bool
) -> Image.Image:
    """A tile for one lesion. ``grey`` is its windowed slice, at any scale of the stored ``shape``.

    The box is yellow, blue if the lesion is ignored, and red if it is ``doubtful``.
    """
    picture, (_, rows, columns) = as_picture(grey), shape
    colour = RED if doubtful else BLUE if lesion["ignore"] else YELLOW
    reach = min(max(lesion["width"], lesion["height"], 4), max(rows, columns))
    x = np.clip(lesion["x"] + lesion["width"] / 2, 0, columns)
    y = np.clip(lesion["y"] + lesion["height"] / 2, 0, rows)
    whole, close = (
        (0, 0, columns, rows),
        (max(x - reach, 0), max(y - reach, 0), min(x + reach, columns), min(y + reach, rows)),
    )
    tile = Image.new("RGB", TILE, "#181818")
    for place, view in enumerate((whole, close)):
        sides = np.subtract(view[2:], view[:2])
        width, height = np.ceil(sides * (SIDE - 1) / sides.max()).astype(int).tolist()
        region = np.minimum(np.multiply(view, [picture.width / columns, picture.height / rows] * 2), picture.size * 2)
        part = picture.resize((width, height), Image.Resampling.BILINEAR, tuple(region)).convert("RGB")
        draw_box(part, lesion, view, colour)
        tile.paste(part, (place * SIDE + (SIDE - width) // 2, (SIDE - height) // 2))
    draw_text(tile, (2, SIDE + 1), f"{lesion['case'][-42:]}, slice {lesion['slice']}", colour, size=11)
    return tile


def write_sheet(tiles: Sequence[Image.Image], path: Path) -> None:
    """Write up to ``ACROSS * DOWN`` tiles as one picture."""
    width, height = TILE[0] + GAP, TILE[1] + GAP
    sheet = Image.new(
        "RGB", (min(len(tiles), ACROSS) * width + GAP, -(-len(tiles) // ACROSS) * height + GAP), "#404040"
    )
    for index, tile in enumerate(tiles):
        sheet.paste(tile, (GAP + index % ACROSS * width, GAP + index // ACROSS * height))
    with atomic_path(path) as partial:
        sheet.save(partial, "PNG", compress_level=1)
