"""Which cases are scored, and whether results fit the dataset at all."""

from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from monai_dbt.core.boxes import box_centres, box_iou, boxes_from_table
from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.results import Results

_IN_PIXELS = "Give x (the column), y (the row), width and height in pixels of the image as it is stored."
_FRACTION = 2.0  # No box that is given in fractions of its image ends beyond this.
_CONVINCING = 5  # How many lesions another frame must explain before the marks are taken to be in it.


def name_some(names: Iterable[object], most: int = 3) -> str:
    """``'a', 'b', 'c' and 7 more``, for messages."""
    distinct = list(dict.fromkeys(names))
    rest = f" and {len(distinct) - most:,} more" if len(distinct) > most else ""
    return ", ".join(repr(str(name)) for name in distinct[:most]) + rest


def numbers(table: pd.DataFrame, column: str) -> np.ndarray:
    """A numeric column, with NaN where it is empty or absent."""
    if column not in table:
        return np.full(len(table), np.nan)
    return pd.to_numeric(table[column], errors="coerce").to_numpy(np.float64, na_value=np.nan)


def require_finite(table: pd.DataFrame, columns: list[str], what: str) -> None:
    """Raise ``InputError`` unless the table has these columns and they hold only finite numbers."""
    for column in columns:
        if column not in table:
            raise InputError(f"The {what} have no {column!r} column.")
        bad = ~np.isfinite(numbers(table, column))
        if bad.any():
            row = int(bad.argmax())
            case = f", case {str(table['case'].iloc[row])!r}" if "case" in table else ""
            raise InputError(
                f"In {bad.sum():,} of the {what}, {column!r} is not a finite number "
                f"(the first is {table[column].iloc[row]} in data row {row + 1}{case}). Correct or remove those rows."
            )


def check_results(dataset: Dataset, results: Results) -> None:
    """Raise ``InputError`` for marks that are not finite, and for cases that are unknown, unlisted or listed twice."""
    marks, listed = results.marks, results.cases["case"]
    require_finite(marks, ["score", "x", "y", "width", "height", "slice"], "marks")
    marked = marks["case"].drop_duplicates()
    for names in (marked, listed[results.cases["status"] == "ok"]):
        unknown = names[~names.isin(dataset.cases["case"])]
        if len(unknown):
            raise InputError(
                f"The results name cases that dataset {dataset.name!r} does not have: {name_some(unknown)}. "
                f"Its cases are named like {name_some(dataset.cases['case'][:1])}; ids must match exactly."
            )
    if listed.duplicated().any():
        raise InputError(f"The results list a case twice: {name_some(listed[listed.duplicated()])}.")
    if len(unlisted := marked[~marked.isin(listed)]):
        raise InputError(f"The results have marks for cases that their cases.csv does not list: {name_some(unlisted)}.")


def scope_of(dataset: Dataset, results: Results, split: str | None = None) -> tuple[Dataset, str]:
    """The part of the dataset that the results should cover, and a phrase for it.

    That is ``split`` if given. Otherwise it is the smallest set of whole splits, or of whole folds, that holds every
    case of the results, so that a case left out of them is noticed. Only results that name a split which the dataset
    does not record (one drawn by a training run) are taken at their word.
    """
    cases = dataset.cases
    if split is not None:
        chosen = dataset.split(split)
        if split == "train" and "split" not in cases:
            chosen = dataset.select(cases.loc[cases["patient"].isin(seen_patients(dataset, results)), "case"])
        if not len(chosen):
            known = f"It has {name_some(cases['split'])}." if "split" in cases else "It has no 'split' column."
            raise InputError(f"Dataset {dataset.name!r} has no cases in split {split!r}. {known}")
        return chosen, f"split {split}"

    listed = cases["case"].isin(results.cases["case"])
    options = [(pd.Series(True, cases.index), "all cases")]
    for column in ("split", "fold"):
        if column in cases and listed.any():
            values = cases.loc[listed, column].drop_duplicates()
            names = ", ".join(sorted(str(value).removesuffix(".0") for value in values.dropna())) or "unset"
            options.append((cases[column].isin(values), f"{column} {names}"))
    drawn_by_run = "split" not in cases or (results.about.get("fold") is not None and "fold" not in cases)
    if results.about.get("split") and drawn_by_run:
        options.append((listed, f"the run's own split {results.about['split']}"))
    members, phrase = min(options, key=lambda option: option[0].sum())
    return dataset.select(cases.loc[members, "case"]), phrase


def seen_patients(dataset: Dataset, results: Results) -> set[str]:
    """The patients who have a case that the results flag as ``seen_in_training``."""
    seen = results.cases.loc[numbers(results.cases, "seen_in_training") == 1, "case"]
    return set(dataset.cases.loc[dataset.cases["case"].isin(seen), "patient"])


def held_out_scope(
    dataset: Dataset, results: Results, split: str | None = None, training_patients: Collection[str] = ()
) -> tuple[Dataset, str, int, list[str]]:
    """``scope_of`` without training patients: the cases, a phrase, how many patients are left out, and notes.

    Training patients stay only where the split ``train`` is asked for, here or by the results, and are then named so.
    """
    in_scope, phrase = scope_of(dataset, results, split)
    cases = in_scope.cases
    seen = cases["patient"].isin({*training_patients, *seen_patients(dataset, results)})
    count = cases.loc[seen, "patient"].nunique()
    if count and (split or results.about.get("split")) == "train":
        note = f"These are training patients ({count:,}), so the figures are better than new patients would give."
        return in_scope, f"{phrase}, training patients", 0, [note]

    notes = []
    if count:
        in_scope = in_scope.select(cases.loc[~seen, "case"])
        if in_scope.labelled().lesions["ignore"].all():
            raise InputError(
                f"The model was trained on {count:,} of the {cases['patient'].nunique():,} patients of "
                f"{dataset.name!r} ({phrase}), and no other has a lesion to find. Predict patients that it has not "
                "seen or, to see how well it fits its training patients, score the split 'train'."
            )
        phrase = f"{phrase}, without training patients"
        notes.append(f"Training patients are left out: {count:,}, with {seen.sum():,} of the {len(cases):,} cases.")
    held_out = phrase.startswith("fold") or results.about.get("split") not in (None, "train")
    kept = in_scope.cases
    if "split" in kept and not held_out and (trained := (kept["labelled"] & (kept["split"] == "train")).sum()):
        notes.append(f"Cases of the train split are included: {trained:,}. A model trained on them scores too well.")
    return in_scope, phrase, count, notes


def require_pixels(marks: pd.DataFrame, lesions: pd.DataFrame) -> None:
    """Raise ``InputError`` if one table gives its boxes as fractions of the image and the other does not."""
    if len(marks) and len(lesions):
        boxes = {"marks": boxes_from_table(marks), "lesions": boxes_from_table(lesions)}
        small = [what for what, own in boxes.items() if own.max() <= _FRACTION]
        if len(small) == 1 and (boxes[small[0]] % 1).any():
            raise InputError(f"The boxes of all {small[0]} look like fractions of the image. {_IN_PIXELS}")


def image_sizes(cases: pd.DataFrame, answers: pd.DataFrame) -> np.ndarray:
    """``(cases, 3)`` slices, rows and columns by either table, or NaN. Raises ``InputError`` where they disagree."""
    ours, theirs = (np.stack([numbers(t, name) for name in ("slices", "rows", "columns")], 1) for t in (cases, answers))
    if (differs := (np.abs(ours - theirs)[:, 1:] > 0).any(axis=1)).any():
        first = ["{1:g} rows and {2:g} columns".format(*sizes[differs.argmax()]) for sizes in (theirs, ours)]
        raise InputError(
            f"The marks of {name_some(cases['case'][differs])} were made on images of another size: the first has "
            f"{first[0]} in the results, and {first[1]} in the dataset. {_IN_PIXELS}"
        )
    return np.where(np.isnan(theirs), ours, theirs)


def require_same_frame(marks: pd.DataFrame, lesions: pd.DataFrame, sizes: np.ndarray) -> None:
    """Raise ``InputError`` where marks and lesions cannot be in the same frame. ``sizes`` has a row for each mark."""
    require_pixels(marks, lesions)
    boxes = boxes_from_table(marks)
    best = marks[marks["case"].isin(lesions["case"].unique())].sort_values("score", ascending=False, kind="stable")
    best = best.drop_duplicates("case").set_index("case")
    lesions = lesions[lesions["case"].isin(best.index)]
    if len(lesions) >= _CONVINCING:
        _require_no_better_frame(boxes_from_table(best.loc[lesions["case"]]), boxes_from_table(lesions))

    for outside, known, cause in (
        ((boxes[:, :2] >= sizes[:, 1:]).any(axis=1), sizes[:, 1], f"lie outside their image. {_IN_PIXELS}"),
        (numbers(marks, "slice") > sizes[:, 0], sizes[:, 0], "lie beyond the last slice. Count slices from 0."),
    ):
        if outside.sum() > np.isfinite(known).sum() / 4:  # a few may lie in a network's padding
            raise InputError(f"{outside.sum():,} marks, such as those of {name_some(marks['case'][outside])}, {cause}")


def _require_no_better_frame(marks: np.ndarray, lesions: np.ndarray) -> None:
    """Each lesion is set beside the best mark of its case, as given and with the axes exchanged or rescaled."""

    def fitting(boxes: np.ndarray) -> int:  # copies of one box count once, as any scale would fit them all
        return len(np.unique(boxes[box_iou(boxes, lesions) > 0.3], axis=0))

    ratios = box_centres(lesions) / np.maximum(box_centres(marks), 1e-6)
    rows, columns = scale = np.array([_densest(each) for each in ratios.T])
    needed = max(_CONVINCING, len(lesions) / 4, 4 * fitting(marks))
    for boxes, change in (
        (marks[:, [1, 0, 3, 2]], "x and y were exchanged"),
        (marks * np.tile(scale, 2), f"x were multiplied by {columns:.3g} and y by {rows:.3g}"),
    ):
        if (count := fitting(boxes)) >= needed:
            raise InputError(
                f"The marks are not in the frame of the lesions: the best marks fit {fitting(marks):,} of "
                f"{len(lesions):,} lesions, but would fit {count:,} if {change}. {_IN_PIXELS}"
            )


def _densest(ratios: np.ndarray) -> float:
    """The middle of the closest third of the ratios, since the best mark of many a case is a false one."""
    logs, span = np.sort(np.log(np.maximum(ratios, 1e-6))), max(len(ratios) // 3, 2)
    start = np.argmin(logs[span:] - logs[:-span])
    return float(np.exp(np.median(logs[start : start + span + 1])))
