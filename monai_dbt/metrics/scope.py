"""Which cases of a dataset a set of results answers for."""

from collections.abc import Iterable

import pandas as pd

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.results import Results


def name_some(names: Iterable[object], most: int = 3) -> str:
    """``'a', 'b', 'c' and 7 more``, for messages."""
    distinct = list(dict.fromkeys(names))
    rest = f" and {len(distinct) - most:,} more" if len(distinct) > most else ""
    return ", ".join(repr(str(name)) for name in distinct[:most]) + rest


def scope_of(dataset: Dataset, results: Results, split: str | None = None) -> tuple[Dataset, str]:
    """The part of the dataset to score, and a phrase for it.

    That is ``split`` if given. Otherwise it is the smallest set of whole splits, or of whole folds, that holds every
    case of the results, so that a case left out of them is noticed. Only results that name a split which the dataset
    does not record (one drawn by a training run) are taken at their word.
    """
    cases = dataset.cases
    if split is not None:
        chosen = dataset.split(split)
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
