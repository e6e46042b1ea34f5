"""Cases and their lesions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from monai_dbt.core.volume import Volume

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Case:
    """What a detector needs to know of one volume. ``pixel_mm`` and ``slice_mm`` override the file's spacing.

    ``files`` lists the slices of a series that shares its folder, ``image``, with other images.
    """

    id: str
    image: Path | Volume
    patient: str | None = None
    pixel_mm: float | None = None
    slice_mm: float | None = None
    projections: Path | None = None
    files: tuple[Path, ...] = ()


@dataclass(frozen=True, eq=False)
class Dataset:
    """The two tables of a dataset, checked and completed.

    ``cases`` always has ``case``, ``image`` (an absolute path, as text), ``patient`` and ``labelled``.
    ``lesions`` always has ``case, x, y, width, height, slice``, ``depth`` (NaN where unknown) and ``ignore``
    (True for a lesion that counts neither as a miss nor as a false mark). Other columns are kept.
    ``lesion_rows`` gives, for messages, the rows of ``lesions.csv`` that each case's lesions came from.
    """

    cases: pd.DataFrame
    lesions: pd.DataFrame
    name: str = "dataset"
    lesion_rows: dict[str, list[int]] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.cases)

    def __iter__(self) -> Iterator[Case]:
        for row in self.cases.to_dict("records"):
            given: dict[Any, Any] = {key: value for key, value in row.items() if not pd.isna(value) and value != ""}
            yield Case(
                id=given["case"],
                image=Path(given["image"]),
                patient=given["patient"],
                pixel_mm=given.get("pixel_mm"),
                slice_mm=given.get("slice_mm"),
                projections=Path(given["projections"]) if "projections" in given else None,
            )

    def select(self, cases: Iterable[str]) -> "Dataset":
        """The named cases with their lesions, in the dataset's order."""
        names = set(cases)
        return replace(
            self,
            cases=self.cases[self.cases["case"].isin(names)].reset_index(drop=True),
            lesions=self.lesions[self.lesions["case"].isin(names)].reset_index(drop=True),
        )

    def labelled(self) -> "Dataset":
        """The cases in which someone has looked for lesions."""
        return self.select(self.cases.loc[self.cases["labelled"].astype(bool), "case"])

    def split(self, name: str) -> "Dataset":
        """The cases of one split; empty where the dataset has no such split."""
        return self.select(self.cases.loc[self.cases["split"] == name, "case"] if "split" in self.cases else [])
