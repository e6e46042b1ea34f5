"""The tables of BCS-DBT and its DBTex challenge, and the frame that their boxes are given in."""

import numpy as np
import pandas as pd

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike
from monai_dbt.core.results import Results
from monai_dbt.io.folders.tables import ColumnType, read_table, write_table
from monai_dbt.io.source import VolumeSource
from monai_dbt.io.volumes import open_case

KEY = ["PatientID", "StudyUID", "View"]
LABELS = ["Normal", "Actionable", "Benign", "Cancer"]

_KEY: dict[str, ColumnType] = dict.fromkeys(KEY, "text")
_BOX: dict[str, ColumnType] = dict.fromkeys(("X", "Y", "Width", "Height"), "number")


def read_paths(path: PathLike) -> pd.DataFrame:
    """The file-paths table."""
    return read_table(path, {**_KEY, "classic_path": "text"}, {"descriptive_path": "text"})


def read_labels(path: PathLike) -> pd.DataFrame:
    """The labels table."""
    return read_table(path, _KEY, dict.fromkeys(LABELS, "flag"))


def read_boxes(path: PathLike) -> pd.DataFrame:
    """The boxes table."""
    optional: dict[str, ColumnType] = {"VolumeSlices": "integer", "AD": "flag", "Class": "text"}
    return read_table(path, {**_KEY, **_BOX, "Slice": "integer"}, optional)


def read_predictions(path: PathLike) -> pd.DataFrame:
    """A challenge submission."""
    return read_table(path, {**_KEY, **_BOX, "Z": "number", "Depth": "number", "Score": "number"})


def is_turned(source: VolumeSource, view: str) -> bool:
    """Whether a volume is stored turned by 180 degrees from the challenge's frame.

    It is if the brighter of the first slice's outer columns, the chest wall, is not on the side that the view names.
    """
    for reduce in (3, 0):  # a small version settles it, unless the two sides are alike
        left, right = source.read(0, reduce).array[0][:, [0, -1]].sum(axis=0, dtype=np.float64)
        if abs(left - right) > (left + right) / 2:
            break
    return ("r" if right > left else "l") != view[0].lower()


def turn_boxes(boxes: pd.DataFrame) -> pd.DataFrame:
    """Move ``x`` and ``y`` between the stored and the challenge's frame, given ``turned``, ``rows`` and ``columns``."""
    turned = boxes["turned"].astype(bool)
    return boxes.assign(
        x=boxes["x"].mask(turned, boxes["columns"] - boxes["x"] - boxes["width"]),
        y=boxes["y"].mask(turned, boxes["rows"] - boxes["y"] - boxes["height"]),
    )


def export_dbtex(dataset: Dataset, results: Results, path: PathLike) -> pd.DataFrame:
    """Write marks as a challenge submission, in the challenge's frame, and return the table.

    The scorer takes ``Z + Depth / 2`` as a mark's slice, so the range is centred on the slice of best focus.

    Args:
        dataset: gives each case's ``patient``, ``study`` and ``view``, as that of ``import_bcs_dbt`` does.
        results: the marks for those cases.
        path: the new CSV file.

    Examples:
        >>> from monai_dbt import io
        >>> dataset = io.read_dataset("cohort")
        >>> dataset.cases["study"] = "first"
        >>> list(io.export_dbtex(dataset, io.read_results("results"), "submission.csv"))[:3]
        ['PatientID', 'StudyUID', 'View']
    """
    marks = results.marks[["case", "x", "y", "width", "height", "slice", "depth", "score"]]
    if not (known := marks["case"].isin(dataset.cases["case"])).all():
        raise InputError(f"The results have the case {marks['case'][~known].iloc[0]!r}, which the dataset lacks.")
    if not {"study", "view"} <= set(dataset.cases) or dataset.cases[["study", "view"]].isna().any(axis=None):
        raise InputError("A challenge file needs each case's 'study' and 'view'. An import of BCS-DBT gives them.")
    marks = turn_boxes(marks.merge(_frames(dataset.select(marks["case"])), on="case", how="left"))
    half = np.minimum(marks["depth"] // 2, marks["slice"])
    table = pd.DataFrame(
        {
            "PatientID": marks["patient"],
            "StudyUID": marks["study"],
            "View": marks["view"].str.lower(),
            **{name.title(): marks[name].round(4) for name in ("x", "width", "y", "height")},
            "Z": marks["slice"] - half,
            "Depth": (2 * half + marks["depth"] % 2).clip(lower=1),
            "Score": marks["score"],
        }
    )
    write_table(table, path)
    return table


def _frames(dataset: Dataset) -> pd.DataFrame:
    """Each case's key, size and turn: as the import recorded them, else from its image."""
    frames = dataset.cases.reindex(columns=["case", "patient", "study", "view", "turned", "rows", "columns"])
    frames = frames.astype(dict.fromkeys(("turned", "rows", "columns"), float)).set_index("case")
    for case in dataset.select(frames.index[frames.isna().any(axis=1)]):
        source = open_case(case)
        turned = is_turned(source, str(frames.loc[case.id, "view"]))
        frames.loc[case.id, ["turned", "rows", "columns"]] = [float(turned), *source.shape[1:]]
    return frames.reset_index()
