"""A reader's verdicts, and the journal on disk that they are added to and never taken from."""

import os
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from monai_dbt.core.errors import InputError

JOURNAL = "verdicts.jsonl"


class ConflictError(InputError):
    """An action was made on a state that has changed since, as a rule in another tab."""


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Verdict(_Strict):
    """What a reader says of one box. It carries the box, so it outlives the results that the mark came from."""

    x: float
    y: float
    width: float = Field(ge=0)
    height: float = Field(ge=0)
    slice: int
    verdict: Literal["accepted", "rejected", "unsure"] | None  #: None for a box that was only moved

    @property
    def box(self) -> dict[str, float]:
        """``x, y, width, height, slice``."""
        return self.model_dump(exclude={"verdict"})

    def inside(self, shape: tuple[int, int, int]) -> "Verdict":
        """The verdict with its box cut to a volume, and at least one pixel large."""
        cut: dict[str, float] = {"slice": min(max(self.slice, 0), shape[0] - 1)}
        for corner, side, size in (("x", "width", shape[2]), ("y", "height", shape[1])):
            cut[corner] = min(max(self.box[corner], 0.0), size - 1.0)
            cut[side] = max(min(self.box[corner] + self.box[side], size) - cut[corner], 1.0)
        return self.model_copy(update={name: round(value, 2) for name, value in cut.items()})


class Change(_Strict):
    """Replaces the verdict on a detector's mark, a known lesion or a drawn one, if it still is ``before``."""

    case: str
    finding: str = Field(pattern=r"^(mark|known|drawn)-[0-9a-z]{1,32}$")
    before: Verdict | None = None
    after: Verdict | None = None


class Action(_Strict):
    """One step of a reader, done wholly or not at all. ``signed`` signs cases as read, or reopens them."""

    changes: list[Change] = []
    signed: dict[str, bool] = {}

    @property
    def cases(self) -> list[str]:
        """The cases that it touches."""
        return list(dict.fromkeys([*(change.case for change in self.changes), *self.signed]))


class Image(_Strict):
    """The image that was read. ``key`` comes from its content, so verdicts never pass to another of the same name."""

    key: str
    slices: int


class _Entry(Action):
    format_version: Literal[1]
    time: datetime
    images: dict[str, Image]


@dataclass(frozen=True)
class Reading:
    """Where the reading of one case stands. ``verdicts`` are by finding, in the order in which they were given."""

    slices: int = 1
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    signed: bool = False

    def after(self, action: Action, case: str, slices: int) -> "Reading":
        """The reading once an action is done."""
        verdicts = dict(self.verdicts)
        for change in (change for change in action.changes if change.case == case):
            if change.after:
                verdicts[change.finding] = change.after
            else:
                verdicts.pop(change.finding, None)
        return Reading(slices, verdicts, action.signed.get(case, self.signed))

    def require_current(self, action: Action, case: str) -> None:
        """Raise ``ConflictError`` if the action would overwrite something that its author has not seen."""
        if action.signed.get(case) is self.signed:
            raise ConflictError(f"This view was already {'signed' if self.signed else 'reopened'} in another tab.")
        if self.signed and case not in action.signed:
            raise ConflictError("This view is signed as read. Reopen it to change it.")
        for change in action.changes:
            if change.case == case and change.before != self.verdicts.get(change.finding):
                raise ConflictError("This finding was changed in another tab. It is now shown as it stands.")


class Journal:
    """One line of JSON for each action. ``readings`` has their sum, by case and then by the key of its image.

    Only one process may have it open, and one thread at a time may add to it.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / JOURNAL
        self.path.touch()
        self.readings: dict[str, dict[str, Reading]] = {}
        content = self.path.read_bytes()
        *lines, last = content.split(b"\n")
        self._ends_line, self._size = True, len(content) - len(last)
        for number, line in enumerate(lines, start=1):
            if line.strip() and not self._replay(line):
                raise InputError(
                    f"{self.path}, line {number}: this is damaged, or was written by a later release. "
                    "Upgrade, restore the file, or remove that line."
                )
        if self._replay(last):  # Otherwise a crash cut it short, and its reader was never told that it was saved.
            self._ends_line, self._size = False, len(content)

    def add(self, action: Action, images: dict[str, Image]) -> None:
        """Returns once the action is on the disk."""
        entry = _Entry(**dict(action), format_version=1, time=datetime.now(UTC), images=images)
        line = (b"" if self._ends_line else b"\n") + entry.model_dump_json().encode() + b"\n"
        with self.path.open("r+b") as file:
            file.truncate(self._size)  # Whatever lies beyond is what a crash or a full disk left of a line.
            file.seek(self._size)
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._ends_line, self._size = True, self._size + len(line)
        self._apply(entry)

    def _replay(self, line: bytes) -> bool:
        try:
            self._apply(_Entry.model_validate_json(line))
        except ValidationError:
            return False
        return True

    def _apply(self, entry: _Entry) -> None:
        for case, image in entry.images.items():
            own = self.readings.setdefault(case, {})
            own[image.key] = own.pop(image.key, Reading()).after(entry, case, image.slices)
