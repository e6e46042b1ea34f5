"""The DBTex challenge's score, computed as its official scorer does."""

import logging

import numpy as np
import pandas as pd

from monai_dbt.core.errors import InputError
from monai_dbt.metrics.curves import FrocCurve
from monai_dbt.metrics.evaluation import VOLUME_FPS
from monai_dbt.metrics.hit_rules import assign_marks
from monai_dbt.metrics.matching import highest
from monai_dbt.metrics.scope import name_some, require_finite, require_pixels

logger = logging.getLogger(__name__)

_BOX = {"X": "x", "Y": "y", "Width": "width", "Height": "height"}


def dbtex_score(labels: pd.DataFrame, boxes: pd.DataFrame, predictions: pd.DataFrame) -> dict[str, float]:
    """Score a submission to the DBTex challenge, and return the official keys and values.

    Unlike ``evaluate``, this interpolates between the scores of hits only (repeated hits included) and the two ends,
    which raises sensitivity a little where hits are few. A volume is its ``StudyUID`` and ``View``, compared exactly.
    Predictions for volumes that the labels lack count as false positives, as they do officially, with a warning.

    Args:
        labels: the collection's labels table, with a row for each volume.
        boxes: its boxes table.
        predictions: the submission.

    Examples:
        >>> import pandas as pd
        >>> labels = pd.DataFrame({"StudyUID": ["S1"], "View": "lcc"})
        >>> box = labels.assign(X=100, Y=200, Width=50, Height=50)
        >>> score = dbtex_score(labels, box.assign(Slice=20, VolumeSlices=60), box.assign(Z=18, Depth=4, Score=0.9))
        >>> score["mean_sensitivity_positive"]
        1.0
    """
    require_finite(boxes, [*_BOX, "Slice", "VolumeSlices"], "boxes")
    require_finite(predictions, [*_BOX, "Z", "Depth", "Score"], "predictions")
    volumes = _volume_keys(labels, "labels")
    lesions = boxes[list(_BOX)].astype(float).rename(columns=_BOX)
    lesions = lesions.assign(case=_volume_keys(boxes, "boxes"), slice=boxes["Slice"].astype(float))
    marks = predictions[list(_BOX)].astype(float).rename(columns=_BOX)
    middle = predictions["Z"].astype(float) + predictions["Depth"].astype(float) / 2
    marks = marks.assign(case=_volume_keys(predictions, "predictions"), slice=middle)
    _check_volumes(volumes, lesions["case"], marks["case"])
    require_pixels(marks, lesions)

    slices = boxes["VolumeSlices"].astype(float).groupby(lesions["case"]).transform("first").to_numpy()
    assigned = assign_marks(marks, lesions, slices, "dbtex")
    scores, hit = predictions["Score"].to_numpy(np.float64), assigned >= 0
    lesion_scores = highest(scores[hit], assigned[hit], len(lesions))
    thresholds = np.concatenate([[np.inf], np.sort(scores[hit])[::-1], [-np.inf]])

    def sensitivity(false: np.ndarray, volume_count: int, rates: tuple[float, ...]) -> list[float]:
        found, kept = FrocCurve(lesion_scores, scores[false], volume_count).counts(thresholds)
        return np.interp(rates, kept / volume_count, found / len(lesions)).tolist()

    on_positive = marks["case"].isin(lesions["case"]).to_numpy()
    positive = sensitivity(~hit & on_positive, volumes.isin(lesions["case"]).sum(), VOLUME_FPS)
    return {
        "sensitivity_at_2_fps_all": sensitivity(~hit, len(volumes), (2.0,))[0],
        **{f"sensitivity_at_{rate:g}_fps_positive": value for rate, value in zip(VOLUME_FPS, positive, strict=True)},
        "mean_sensitivity_positive": float(np.mean(positive)),
    }


def _volume_keys(table: pd.DataFrame, what: str) -> pd.Series:
    for column in ("StudyUID", "View"):
        if column not in table or table[column].isna().any():
            raise InputError(f"The {what} need a {column!r} in every row.")
    return table["StudyUID"].astype(str) + " " + table["View"].astype(str)


def _check_volumes(volumes: pd.Series, with_lesion: pd.Series, with_mark: pd.Series) -> None:
    if with_lesion.empty:
        raise InputError("The boxes hold no lesions, so sensitivity is undefined.")
    if len(twice := volumes[volumes.duplicated()]):
        raise InputError(
            f"The labels list a volume twice, which would lower the false-positive rate: {name_some(twice)}."
        )
    if len(unknown := with_lesion[~with_lesion.isin(volumes)]):
        raise InputError(f"The boxes name volumes that the labels lack: {name_some(unknown)}. Use tables of one split.")
    if len(unknown := with_mark[~with_mark.isin(volumes)]):
        logger.warning(
            f"{len(unknown):,} of {len(with_mark):,} predictions are for volumes that the labels lack "
            f"({name_some(unknown)}) and count as false positives. Check the split, and that views are in lower case."
        )
    if with_mark.empty:
        logger.warning("There are no predictions, so every sensitivity is 0.")
