"""Cases and their lesions."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from monai_dbt.core.volume import Volume

SPLITS = ("train", "val", "test")
_VIEW = re.compile(r"(?:(?P<side>[lr])(?:eft|ight)?[ _-]?)?(?P<view>x?cc[lm]?|mlo?|lmo?|fb|sio|iso)[ _-]?[0-9]*")


@dataclass(frozen=True)
class Case:
    """What a detector needs to know of one volume. ``pixel_mm`` and ``slice_mm`` override the file's spacing.

    ``files`` lists the slices of a series that shares its folder, ``image``, with other images. ``side`` is ``left``
    or ``right``, and ``view`` the projection without the side, such as ``cc`` or ``mlo``; each is None if unknown.
    """

    id: str
    image: Path | Volume
    patient: str | None = None
    pixel_mm: float | None = None
    slice_mm: float | None = None
    projections: Path | None = None
    files: tuple[Path, ...] = ()
    study: str | None = None
    side: str | None = None
    view: str | None = None


def side_and_view(view: object, side: object = None) -> dict[str, Any]:
    """A case's ``side`` and ``view`` from a table's cells. A view may begin with its side, and end in a count.

    Example:
        >>> side_and_view("RMLO1"), side_and_view("cc", "L")
        ({'side': 'right', 'view': 'mlo'}, {'side': 'left', 'view': 'cc'})
    """
    text = str(view or "").strip().lower()
    parts = _VIEW.fullmatch(text)
    letter = str(side or "").strip().lower()[:1] or (parts and parts["side"])
    return {"side": {"l": "left", "r": "right"}.get(letter or ""), "view": parts["view"] if parts else text or None}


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
                study=given.get("study"),
                **side_and_view(given.get("view"), given.get("side", given.get("laterality"))),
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
