"""Whole slices with their marks drawn in, as picture files."""

from pathlib import Path

import pandas as pd

from monai_dbt.core.files import atomic_path
from monai_dbt.core.threads import map_in_threads
from monai_dbt.io.pictures import as_picture
from monai_dbt.io.source import VolumeSource
from monai_dbt.reporting.drawing import YELLOW, draw_box, draw_text


def write_marked_slices(source: VolumeSource, marks: pd.DataFrame, folder: Path) -> list[Path]:
    """Write each slice that is a mark's best, at its stored size; without marks, the middle slice."""
    count, rows, columns = source.shape
    numbered = list(enumerate(marks.to_dict("records"), start=1))

    def write(index: int) -> Path:
        picture = as_picture(source.read(index).windowed(0)).convert("RGB")
        for number, mark in reversed(numbered):
            if mark["slice"] == index:
                draw_box(picture, mark, (0, 0, columns, rows), YELLOW, f"{number}: {mark['score']:.2f}")
        draw_text(picture, (2, 2), f"Slice {index}{'' if numbered else '. No marks'}. Research use only.")
        with atomic_path(path := folder / f"slice-{index:03}.png") as partial:
            picture.save(partial, compress_level=1)
        return path

    return map_in_threads(write, sorted({int(mark["slice"]) for _, mark in numbered}) or [count // 2])
