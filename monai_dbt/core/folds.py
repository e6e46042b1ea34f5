"""Folds by patient, for cross-validation."""

from dataclasses import replace

import numpy as np
import pandas as pd

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.splits import with_lesions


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
        raise InputError(f"{dataset.name!r} has {cause}. Change its 'fold' column, or draw new folds with --folds.")
    return [int(fold) for fold in usable.index]
