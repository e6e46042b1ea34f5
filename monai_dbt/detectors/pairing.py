"""Pairs the marks in the CC and MLO views of one breast by their distance from the nipple, and lets them add support.

Compression moves a lesion in the image, but keeps it at about the same distance from the nipple.
"""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from operator import attrgetter

import numpy as np
import pandas as pd
from scipy import ndimage, special
from tqdm.auto import tqdm

from monai_dbt.core.boxes import CanvasMap, box_centres, boxes_from_table
from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import InputError
from monai_dbt.core.results import Results
from monai_dbt.io.source import VolumeSource
from monai_dbt.io.volumes import open_case
from monai_dbt.metrics.exams import group_cases
from monai_dbt.transforms.breast import segment_breast

PAIRED_VIEWS = ("cc", "mlo")
NIPPLE_COLUMNS = ("nipple_y", "nipple_x")
SPREAD_MM = 12.0  # The standard deviation of the difference between a lesion's two distances from the nipple.
MOST_APART_MM = 2.5 * SPREAD_MM
_OUTLINE_MM = 1.0  # The pixel size at which the outline is traced.
_LEAST_MM2 = 200.0  # Nothing smaller is a breast.
_MUSCLE_SLOPE = np.tan(np.radians(20))  # In an MLO view the breast points this far down, square to the muscle.
_ENDS = 0.12  # This share of the breast's rows at each end holds the armpit, the abdomen or a film's border.

logger = logging.getLogger(__name__)


def find_nipple(image: np.ndarray, spacing: tuple[float, float], view: str | None = "cc") -> tuple[float, float] | None:
    """The (row, column) of the nipple in one slice, or None if the slice shows no skin line.

    The nipple is taken to be the foremost point of the breast's outline. In an MLO view, forward is 20 degrees away
    from the armpit. The chest wall may lie at the left or the right, and the armpit at the top or the bottom.

    Args:
        image: a slice of shape (rows, columns) in which tissue is brighter than air.
        spacing: the distance between its rows and between its columns, in millimetres.
        view: ``"cc"`` or ``"mlo"``. In any other view the nipple is not sought.

    Examples:
        >>> import numpy as np
        >>> rows, columns = np.ogrid[:120, :90]
        >>> breast = np.hypot(rows - 49.5, columns) < 45
        >>> np.round(find_nipple(breast, (1.0, 1.0))).tolist()
        [50.0, 46.0]
    """
    if view not in PAIRED_VIEWS:
        return None
    steps = np.maximum(np.divide(_OUTLINE_MM, spacing).astype(int), 1)
    row_mm, column_mm = steps * spacing
    mask = _largest_body(segment_breast(image[None, steps[0] // 2 :: steps[0], steps[1] // 2 :: steps[1]]))
    if mask.all() or mask.sum() * row_mm * column_mm < _LEAST_MM2:
        return None
    heights = np.trim_zeros(mask.sum(axis=0))
    faces_left = heights[: len(heights) // 2].sum() < heights[::-1][: len(heights) // 2].sum()
    fronts = ((mask[:, ::-1] if faces_left else mask) * np.arange(1.0, mask.shape[1] + 1)).max(axis=1)
    body = np.flatnonzero(fronts)
    rows = body[(end := int(_ENDS * len(body))) : len(body) - end]
    forward = ndimage.gaussian_filter1d(fronts[rows], 1.5 / row_mm, mode="nearest") * column_mm
    if view == "mlo":
        forward += _MUSCLE_SLOPE * row_mm * (-rows if _armpit_is_below(fronts[body]) else rows)
    row = special.softmax(forward) @ rows  # The middle of the last millimetre or so, as the tip may be flat.
    front = np.interp(row, rows, fronts[rows])
    column = mask.shape[1] - front if faces_left else front
    return float((row + 0.5) * steps[0]), float(column * steps[1])


def _largest_body(mask: np.ndarray) -> np.ndarray:
    """The breast, without labels and without the thin lines that a paddle or a frame leaves."""
    pieces, count = ndimage.label(ndimage.grey_opening(mask, (5, 3), mode="nearest"))
    return pieces == 1 + np.bincount(pieces.ravel(), minlength=count + 2)[1:].argmax()


def _armpit_is_below(fronts: np.ndarray) -> bool:
    """A breast hangs, so its foremost point lies nearer to its lower end. In doubt, the image is upright."""
    fronts = fronts[fronts > fronts.min() + 0.2 * np.ptp(fronts) - 1]  # Without the thin fold of the abdomen.
    middle = np.flatnonzero(fronts >= np.quantile(fronts, 0.8)).mean()
    return bool(middle < 0.47 * len(fronts))


def nipple_on_canvas(
    image: np.ndarray, canvas: CanvasMap, spacing: tuple[float, float, float], view: str | None
) -> tuple[float, float] | None:
    """``Detection.nipple``, from a slice that a detector has cropped and resized. ``spacing`` is the stored one."""
    if (found := find_nipple(image, tuple(spacing[1:] / canvas.scale), view)) is None:
        return None
    row, column = canvas.to_stored(np.tile(found, 2))[0, :2].tolist()
    return row, column


def read_nipple(source: VolumeSource, view: str | None) -> tuple[float, float] | None:
    """``find_nipple`` in the middle slice of an opened volume. No other slice is decoded, if the format allows."""
    middle, windows = source.order[source.shape[0] // 2], source.windows
    source.windows = [replace(each, limits=each.limits or (0, 1)) for each in windows]  # Or all slices would set them.
    try:
        part = source.read(middle, reduce=max(int(np.log2(_OUTLINE_MM / max(source.spacing[1:]))), 0))
    finally:
        source.windows = windows
    found = find_nipple(replace(part, windows=(windows[middle],)).windowed(0), part.spacing[1:], view)
    factor = part.spacing[1] / source.spacing[1]
    return found and (found[0] * factor, found[1] * factor)


def pair_views(results: Results, cases: Iterable[Case]) -> Results:
    """The results of any detector, with the marks in the CC and MLO views of each breast paired. No score changes.

    Marks gain ``nipple_mm``, their distance from the nipple. A paired mark also has ``pair_case``, the case that holds
    its partner, and ``pair``, a number that the two share within their breast. The best mark chooses first. It takes
    the free mark of the other view that scores best, weighted by how well the two distances agree, within 30 mm.
    The cases gain ``nipple_x`` and ``nipple_y``. Results in which no breast has both views are returned as they are.

    Args:
        results: the marks of the cases.
        cases: a dataset or its cases. Those of one patient, study and side are the views of one breast.

    Examples:
        >>> import monai_dbt
        >>> exam = monai_dbt.data.simulate_cohort("exam", 1, pixel_mm=1, settings="tiny", exams=True)
        >>> perfect = monai_dbt.core.Results(exam.lesions.assign(score=1.0), exam.cases.assign(status="ok"))
        >>> pair_views(perfect, exam).marks["pair"].tolist()
        [1, 1]
    """
    known = {case.id: case for case in cases}
    views = paired_views(results, known.values())
    if views.empty:
        return results
    marks = results.marks.reset_index(drop=True)
    nipples = results.cases.set_index("case").reindex(columns=list(NIPPLE_COLUMNS)).astype(float)
    rows_of, centres = marks.groupby("case").indices, box_centres(boxes_from_table(marks))
    distances = marks.reindex(columns=["nipple_mm"])["nipple_mm"].to_numpy(float, copy=True)
    for name, view in tqdm(views["view"].items(), "Pairing", len(views), unit="case", delay=2, leave=False):
        if name in known:  # A case that has left the input keeps the distances that it has.
            nipple, spacing = _nipple_and_spacing(known[name], view, nipples.loc[name].to_numpy())
            nipples.loc[name], own = nipple, rows_of.get(name, [])
            distances[own] = np.hypot(*((centres[own] - nipple) * spacing).T).round(1)
    names, scores = marks["case"].to_numpy(), marks["score"].to_numpy(float)
    is_cc = marks["case"].map(views["view"]).eq("cc").to_numpy()
    numbers, partners = np.full(len(marks), np.nan), np.full(len(marks), None)
    for rows in marks.groupby(marks["case"].map(views["breast"])).indices.values():
        for number, pair in enumerate(_pairs(scores[rows], distances[rows], is_cc[rows]), start=1):
            numbers[rows[pair]], partners[rows[pair]] = number, names[rows[pair[::-1]]]
    marks = marks.assign(nipple_mm=distances, pair_case=partners, pair=pd.array(numbers, "Int64"))
    places = {name: nipples[name].round(1).to_numpy() for name in NIPPLE_COLUMNS[::-1]}
    return replace(results, marks=marks, cases=results.cases.assign(**places))


def with_support(results: Results, cases: Iterable[Case], spread_mm: float = SPREAD_MM) -> Results:
    """Results whose marks are paired, and score higher where the breast's other view has a mark that agrees.

    A mark's logit gains the best score in the other view, weighted by a Gaussian of the difference between the two
    distances from the nipple. No score falls, and the old one is kept as ``single_view_score``.

    Args:
        results: the marks of any detector whose scores lie between 0 and 1.
        cases: a dataset or its cases, as for ``pair_views``.
        spread_mm: the Gaussian's standard deviation.

    Examples:
        >>> import monai_dbt
        >>> exam = monai_dbt.data.simulate_cohort("exam", 1, pixel_mm=1, settings="tiny", exams=True)
        >>> unsure = monai_dbt.core.Results(exam.lesions.assign(score=0.5), exam.cases.assign(status="ok"))
        >>> with_support(unsure, exam).marks["score"].round(1).tolist()
        [0.6, 0.6]
    """
    cases = list(cases)
    results = pair_views(without_support(results), cases)
    views, marks = paired_views(results, cases), results.marks.reset_index(drop=True)
    scores, gains = marks["score"].to_numpy(float), np.zeros(len(marks))
    if ((scores < 0) | (scores > 1)).any():
        raise InputError(
            f"Support needs scores from 0 to 1, but these run from {scores.min():.3g} to {scores.max():.3g}."
        )
    is_cc = marks["case"].map(views["view"]).eq("cc").to_numpy()
    for rows in marks.groupby(marks["case"].map(views["breast"])).indices.values():
        distances = marks["nipple_mm"].to_numpy()[rows]
        for row, distance in zip(rows, distances, strict=True):
            offers = scores[rows] * _agreement(distances - distance, spread_mm) * (is_cc[rows] != is_cc[row])
            gains[row] = np.nan_to_num(offers).max()
    raised = np.where(gains > 0, special.expit(special.logit(scores) + gains), scores)
    marks = _best_first(marks.assign(score=raised, single_view_score=scores))
    return Results(marks, results.cases, {**results.about, "support": True})


def without_support(results: Results) -> Results:
    """The results as they were before ``with_support``; other results as they are."""
    if "single_view_score" not in results.marks:
        return results
    marks = results.marks.assign(score=results.marks["single_view_score"]).drop(columns="single_view_score")
    return Results(_best_first(marks), results.cases, {k: v for k, v in results.about.items() if k != "support"})


def _best_first(marks: pd.DataFrame) -> pd.DataFrame:
    """The cases keep their order."""
    return marks.iloc[np.lexsort([-marks["score"].to_numpy(float), pd.factorize(marks["case"])[0]])].reset_index(
        drop=True
    )


def paired_views(results: Results, cases: Iterable[Case]) -> pd.DataFrame:
    """By case, the ``view`` and a number for the ``breast``, of the answered views of breasts that have both.

    What ``cases`` do not say is taken from the results' own table.
    """
    columns = ["patient", "study", "side", "view"]
    given = pd.DataFrame.from_dict({case.id: attrgetter(*columns)(case) for case in cases}, "index", object, columns)
    table = results.cases[results.cases["status"] == "ok"].set_index("case").reindex(columns=columns).astype(object)
    table = given.reindex(table.index).combine_first(table)
    table = table[table["view"].isin(PAIRED_VIEWS)]
    table = table.assign(breast=group_cases(table.reset_index(), "breast")[1])
    return table.loc[table.groupby("breast")["view"].transform("nunique") > 1, ["view", "breast"]]


def _nipple_and_spacing(case: Case, view: str, known: np.ndarray) -> tuple[np.ndarray, tuple[float, ...]]:
    """NaN where the nipple cannot be found, which leaves the case's marks unpaired."""
    try:
        source = open_case(case)
        found = read_nipple(source, view) if np.isnan(known).any() else known
        if found is not None:
            return np.array(found), source.spacing[1:]
        cause = "its middle slice shows no skin line."
    except InputError as error:
        cause = str(error)
    logger.warning(f"The marks of case {case.id!r} are not paired: {cause}")
    return np.full(2, np.nan), (1.0, 1.0)


def _pairs(scores: np.ndarray, distances: np.ndarray, is_cc: np.ndarray) -> Iterator[np.ndarray]:
    """The two positions of each pair among one breast's marks, best first."""
    chances = scores if ((scores >= 0) & (scores <= 1)).all() else pd.Series(scores).rank(pct=True).to_numpy()
    free = np.isfinite(distances)
    for first in np.argsort(-scores, kind="stable"):
        apart = np.abs(distances - distances[first])
        others = np.flatnonzero(free & (is_cc != is_cc[first]) & (apart <= MOST_APART_MM))
        if free[first] and len(others):
            pair = np.array([first, others[np.argmax(chances[others] * _agreement(apart[others]))]])
            free[pair] = False
            yield pair


def _agreement(apart_mm: np.ndarray, spread_mm: float = SPREAD_MM) -> np.ndarray:
    """1 for two marks that are equally far from the nipple, falling as a Gaussian of the difference."""
    return np.exp(-0.5 * (apart_mm / spread_mm) ** 2)
