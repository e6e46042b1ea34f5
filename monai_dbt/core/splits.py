"""Which patients a run trains on, validates on and is scored on, and the folds of a cross-validation."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError

HELD_OUT = 0.15  # The share of patients in a split that is drawn here.


@dataclass(frozen=True)
class Splits:
    """Labelled cases only. ``val`` may be empty, or the same as ``scored``, only if nothing is selected on it."""

    train: Dataset
    val: Dataset
    scored: Dataset
    scored_name: str  #: ``test``, or ``val`` for a dataset without a test split

    def table(self) -> pd.DataFrame:
        """``case, patient, split`` of every case used. Where val is scored, those selected on stay under train."""
        val_name = "train" if self.scored_name == "val" else "val"
        parts = [("train", self.train), (val_name, self.val), (self.scored_name, self.scored)]
        table = pd.concat([part.cases[["case", "patient"]].assign(split=name) for name, part in parts])
        return table.drop_duplicates("case", keep="last")


def make_splits(dataset: Dataset, seed: int = 0, fold: int | None = None, selects: bool = True) -> Splits:
    """Follow the ``fold`` or ``split`` column, and draw by patient what the table leaves open.

    Args:
        seed: of the draw. A training run's own seed never changes it.
        fold: score this fold and train on the others. The ``split`` column is then not used.
        selects: the run chooses something (an epoch, a setting) on ``val``. It then gets validation patients who are
            not scored, from the training patients if need be.

    Examples:
        >>> from monai_dbt import io
        >>> make_splits(io.read_dataset("cohort")).scored_name
        'test'
    """
    dataset = dataset.labelled()
    rng, cases, none = np.random.default_rng(seed), dataset.cases, dataset.select([])
    if fold is not None:
        train, scored = _by_fold(dataset, fold)
        val, name = none, "test"
    elif "split" in cases:
        train, val = dataset.split("train"), dataset.split("val")
        name = "test" if len(dataset.split("test")) else "val"
        scored = dataset.split(name)
    else:
        train, scored = _draw(dataset, rng)
        val, name = none, "test"
    if selects and (name == "val" or not len(val)):
        train, val = _draw(train, rng)

    for label, part in [("train", train), (name, scored), *([("val", val)] if selects else [])]:
        if not len(part) or not with_lesions(part).any():
            raise InputError(
                f"The {label} split of {dataset.name!r} has no {'lesions' if len(part) else 'labelled cases'}. "
                "Training needs patients with lesions in train, and others in val or test: see cases.csv."
            )
    return Splits(train, val if with_lesions(val).any() else none, scored, name)


def with_lesions(dataset: Dataset) -> pd.Series:
    """Per case: it has a lesion that counts."""
    return dataset.cases["case"].isin(dataset.lesions.loc[~dataset.lesions["ignore"], "case"])


def limit_normals(dataset: Dataset, per_lesion_case: float, seed: int = 0) -> Dataset:
    """Every case with lesions, and a seeded choice of at most this many normal cases for each.

    Cases with places that a reader rejected are always kept.

    Examples:
        >>> from monai_dbt import io
        >>> dataset = limit_normals(io.read_dataset("cohort"), 0)
        >>> len(dataset) == dataset.lesions["case"].nunique()
        True
    """
    if not isinstance(per_lesion_case, int | float) or not 0 <= per_lesion_case < np.inf:
        raise InputError(f"The normal cases for each case with lesions must be 0 or more, not {per_lesion_case!r}.")
    diseased, names = with_lesions(dataset), dataset.cases["case"]
    normal = np.random.default_rng(seed).permutation(names[~diseased].tolist())
    return dataset.select(
        [*names[diseased], *dataset.negatives["case"], *normal[: int(per_lesion_case * diseased.sum())]]
    )


def _by_fold(dataset: Dataset, fold: int) -> tuple[Dataset, Dataset]:
    if "fold" not in dataset.cases:
        raise InputError(f"Scoring a fold needs a fold column in the cases.csv of {dataset.name!r}.")
    folds, names = pd.to_numeric(dataset.cases["fold"], errors="coerce"), dataset.cases["case"]
    if not (folds == fold).any():
        known = ", ".join(f"{each:g}" for each in sorted(folds.dropna().unique()))
        raise InputError(f"{dataset.name!r} has no fold {fold!r}; its folds are {known}.")
    return dataset.select(names[folds.notna() & (folds != fold)]), dataset.select(names[folds == fold])


def _draw(dataset: Dataset, rng: np.random.Generator) -> tuple[Dataset, Dataset]:
    """The rest, and a held-out share of the patients with lesions and of those without."""
    diseased = with_lesions(dataset).groupby(dataset.cases["patient"]).any()
    held: list[str] = []
    for group in (diseased.index[diseased], diseased.index[~diseased]):
        count = max(round(HELD_OUT * len(group)), 1) if len(group) > 1 else 0
        held.extend(rng.permutation(group.tolist())[:count])
    chosen, names = dataset.cases["patient"].isin(held), dataset.cases["case"]
    return dataset.select(names[~chosen]), dataset.select(names[chosen])


def draw_folds(dataset: Dataset, count: int, seed: int = 0) -> Dataset:
    """The dataset with a ``fold`` for each labelled case. Patients with lesions and without are dealt out evenly."""
    cases = dataset.cases
    diseased = with_lesions(dataset)[cases["labelled"]].groupby(cases["patient"]).any()
    if not 2 <= count <= diseased.sum():
        raise InputError(
            f"Cross-validation needs two or more folds with a lesion in each. {dataset.name!r} has "
            f"{diseased.sum():,} patients with lesions, which cannot fill {count} folds."
        )
    dealt = diseased.iloc[np.random.default_rng(seed).permutation(len(diseased))].sort_values(kind="stable").index
    fold = cases["patient"].map(pd.Series(np.arange(len(dealt)) % count, dealt)).where(cases["labelled"])
    return replace(dataset, cases=cases.assign(fold=fold.astype("Int64")))


def fold_numbers(dataset: Dataset) -> list[int]:
    """The folds of the labelled cases. Raises ``InputError`` unless there are two or more, each with a lesion."""
    labelled = dataset.cases["labelled"]
    usable = with_lesions(dataset)[labelled].groupby(dataset.cases["fold"]).any()
    if len(usable) < 2 or not usable.all():
        cause = "only one fold" if len(usable) < 2 else f"no lesion in fold {usable.idxmin():g}"
        raise InputError(f"{dataset.name!r} has {cause}. Change its 'fold' column, or have new folds drawn.")
    return [int(fold) for fold in usable.index]
