"""Checks a dataset against the headers of its images."""

from pathlib import Path

from tqdm import tqdm

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.io.datasets import leaks
from monai_dbt.io.problems import raise_problems
from monai_dbt.io.volumes import open_case

_ROUNDING_PIXELS = 1.0


def require_sound(dataset: Dataset) -> None:
    """Raise one ``InputError`` for all missing or damaged files, boxes outside their image and shared patients."""
    raise_problems(leaks(dataset.cases) + image_problems(dataset)[0])


def image_problems(dataset: Dataset) -> tuple[list[str], dict[str, dict[str, object]]]:
    """The problems that headers show, and the size and spacing of each case that opens. No pixels are decoded."""
    problems: list[str] = []
    facts: dict[str, dict[str, object]] = {}
    boxes: dict[str, list] = {}
    for lesion in dataset.lesions.itertuples():
        boxes.setdefault(lesion.case, []).append(lesion)
    for case in tqdm(dataset, "Checking headers", unit="case", delay=2, leave=False):
        if case.projections and not Path(case.projections).exists():
            problems.append(f"Case {case.id!r}: the projections {case.projections} do not exist.")
        try:
            source = open_case(case)
        except InputError as error:
            problems.append(f"Case {case.id!r}: {error}")
            continue
        facts[case.id] = {"shape": source.shape, "spacing": source.spacing, "pixel_source": source.pixel_source}
        lesions = boxes.get(case.id, [])
        rows = dataset.lesion_rows.get(case.id, [])
        for index, lesion in enumerate(lesions):
            if fault := box_fault(lesion.x, lesion.y, lesion.width, lesion.height, lesion.slice, source.shape):
                where = f"lesions.csv, row {rows[index]}" if len(rows) == len(lesions) else "lesions.csv"
                problems.append(f"{where}, case {case.id!r}: {fault}")
    return problems, facts


def box_fault(x: float, y: float, width: float, height: float, index: int, shape: tuple[int, int, int]) -> str | None:
    """Why a box on slice ``index`` does not fit a volume, with both sizes; None if it fits, give or take a pixel."""
    slices, rows, columns = shape
    if max(-x, -y, x + width - columns, y + height - rows) > _ROUNDING_PIXELS or x >= columns or y >= rows:
        return (
            f"the box spans x {x:g} to {x + width:g} and y {y:g} to {y + height:g}, outside the image, which is "
            f"{columns} pixels wide and {rows} high."
        )
    if not 0 <= index < slices:
        return f"the box is on slice {index:g}, outside the image, whose {slices} slices count from 0 to {slices - 1}."
    return None
