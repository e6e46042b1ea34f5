"""Cases and their lesions."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from monai_dbt.core.volume import Volume

SPLITS = ("train", "val", "test")
NEGATIVE_COLUMNS = ("case", "x", "y", "width", "height", "slice")
_SIDES = {"l": "left", "lt": "left", "left": "left", "r": "right", "rt": "right", "right": "right"}
_SIDE = "|".join(_SIDES)
_VIEW = re.compile(rf"(?P<before>{_SIDE})?(?P<view>xcc[lm]?|cc|mlo?|lmo?|fb|sio|iso)(?P<after>{_SIDE})?[0-9]*")
_SPELT_OUT = {"craniocaudal": "cc", "mediolateraloblique": "mlo", "mediolateral": "ml", "lateromedial": "lm"}


@dataclass(frozen=True)
class Case:
    """One volume, and what is known of it apart from its lesions. Whatever is unknown is None.

    Args:
        id: the case's name in tables.
        image: its file or series folder, or a volume in memory.
        patient: the id of the patient.
        pixel_mm: the size of its pixels, to use in place of the file's.
        slice_mm: the distance between its slices, likewise.
        projections: the file or folder of its raw projections.
        files: the slices of a series that shares its folder, ``image``, with other images.
        study: the id of the exam, which the views taken at one visit share.
        side: ``"left"`` or ``"right"``.
        view: the projection without the side, such as ``"cc"`` or ``"mlo"``.

    Examples:
        >>> from monai_dbt import io
        >>> case = next(iter(io.read_dataset("cohort")))
        >>> case.id, case.image.name
        ('sim0-00000', 'sim0-00000.dcm')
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
    """A case's ``side`` and ``view`` from a table's cells; each is None where the cells do not give it.

    A view may be spelt out, may begin or end with its side, and may end in a count. A side within the view comes
    before ``side``, since a table's side is sometimes the patient's and not the image's. Any other view is kept, in
    lower case.

    Examples:
        >>> side_and_view("RMLO1"), side_and_view("cc", "L")
        ({'side': 'right', 'view': 'mlo'}, {'side': 'left', 'view': 'cc'})
    """
    view, side = ("" if pd.isna(cell) else str(cell).strip().lower() for cell in (view, side))
    letters = re.sub(r"[\W_]", "", view)
    for words, short in _SPELT_OUT.items():
        letters = letters.replace(words, short)
    if parts := _VIEW.fullmatch(letters):
        view, side = parts["view"], parts["before"] or parts["after"] or side
    return {"side": _SIDES.get(side), "view": view or None}


def _no_negatives() -> pd.DataFrame:
    return pd.DataFrame(columns=list(NEGATIVE_COLUMNS), dtype=float).astype({"case": str, "slice": "int64"})


@dataclass(frozen=True, eq=False)
class Dataset:
    """The tables of a dataset, checked and completed. Iterating over it gives each ``Case``.

    Args:
        cases: always has ``case``, ``image`` (an absolute path, as text), ``patient`` and ``labelled``.
        lesions: always has ``case, x, y, width, height, slice``, ``depth`` (NaN where unknown) and ``ignore``
            (True for a lesion that counts neither as a miss nor as a false mark). Both tables keep other columns.
        name: what reports call the dataset.
        lesion_rows: for messages, the rows of ``lesions.csv`` that each case's lesions came from.
        negatives: has ``case, x, y, width, height, slice`` for each place that a reader rejected. Training samples
            these places as hard negatives, and scoring does not use them.

    Examples:
        >>> from monai_dbt import io
        >>> dataset = io.read_dataset("cohort")
        >>> len(dataset), len(dataset.split("train"))
        (8, 5)
    """

    cases: pd.DataFrame
    lesions: pd.DataFrame
    name: str = "dataset"
    lesion_rows: dict[str, list[int]] = field(default_factory=dict, repr=False)
    negatives: pd.DataFrame = field(default_factory=_no_negatives, repr=False)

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
                study=str(given["study"]) if "study" in given else None,
                **side_and_view(given.get("view"), given.get("side", given.get("laterality"))),
            )

    def select(self, cases: Iterable[str]) -> "Dataset":
        """The named cases with their lesions and negatives, in the dataset's order."""
        names = set(cases)
        return replace(
            self,
            cases=self.cases[self.cases["case"].isin(names)].reset_index(drop=True),
            lesions=self.lesions[self.lesions["case"].isin(names)].reset_index(drop=True),
            negatives=self.negatives[self.negatives["case"].isin(names)].reset_index(drop=True),
        )

    def labelled(self) -> "Dataset":
        """The cases in which someone has looked for lesions."""
        return self.select(self.cases.loc[self.cases["labelled"].astype(bool), "case"])

    def split(self, name: str) -> "Dataset":
        """The cases of one split; empty where the dataset has no such split."""
        return self.select(self.cases.loc[self.cases["split"] == name, "case"] if "split" in self.cases else [])
