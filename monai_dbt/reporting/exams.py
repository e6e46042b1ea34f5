"""Exams as radiologists read them: which cases belong together, their order, and which way round each is shown."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from monai_dbt.core.dataset import Case
from monai_dbt.core.files import fingerprint
from monai_dbt.core.results import EXAM_COLUMNS, SPACING_COLUMNS, STATUS_COLUMNS, Results, cautions
from monai_dbt.io.source import VolumeSource

MOST_VIEWS = 16  # More cases under one patient and study are a collection, not an exam.
_UID = re.compile(r"[0-9]+(\.[0-9]+){3,}")
_SIDES = {"right": "R", "left": "L"}
_ORIGINS = {"read": "from the file", "supplied": "supplied", "assumed": "assumed"}


@dataclass(frozen=True, eq=False)
class View:
    """One case of an exam. ``result`` holds the filled cells of its row in the results' ``cases.csv``."""

    case: Case
    result: dict[Any, Any]

    @property
    def side(self) -> str | None:
        """``left`` or ``right``, where it is known."""
        return self.case.side or self.result.get("side")

    @property
    def projection(self) -> str | None:
        """Such as ``cc`` or ``mlo``, where it is known."""
        return self.case.view or self.result.get("view")

    @property
    def label(self) -> str:
        """Such as ``R MLO``. It says so where the side or the view is not known."""
        side, projection = _SIDES.get(self.side or ""), (self.projection or "").upper()
        if side and projection:
            return f"{side} {projection}"
        if side or projection:
            return f"{side or projection}, {'view' if side else 'side'} unknown"
        return "Side and view unknown"

    @property
    def status(self) -> str:
        """``ok``, ``failed``, ``skipped``, or ``missing`` for a case that the results do not list."""
        return self.result.get("status", "missing")

    @property
    def spacing(self) -> str:
        """The spacing that the detector worked with and where it came from; empty if the results do not say."""
        names = ("pixel",) if self.result.get("slices") == 1 else ("pixel", "slice")
        by_origin = defaultdict(list)
        for name in names:
            if origin := self.result.get(f"{name}_source"):
                size = f"{self.result[f'{name}_mm']:.3g} mm " if f"{name}_mm" in self.result else ""
                by_origin[_ORIGINS.get(origin, origin)].append(f"{size}{name}s")
        return "; ".join(f"{' and '.join(sizes)}, {origin}" for origin, sizes in by_origin.items())

    @property
    def spacing_assumed(self) -> bool:
        """Whether the detector had to guess the size of the pixels."""
        return self.result.get("pixel_source") == "assumed"


@dataclass(frozen=True, eq=False)
class Exam:
    """The views of one patient's study: CC before MLO before any other, and the right breast before the left."""

    name: str
    views: list[View]


def group_exams(cases: Iterable[Case], results: Results) -> list[Exam]:
    """Cases that share their patient and study, as far as these are known, are one exam. Any other is its own."""
    table = results.cases.filter([*STATUS_COLUMNS, *EXAM_COLUMNS, *SPACING_COLUMNS])
    rows = {row["case"]: filled(row) for row in table.to_dict("records")}
    groups: dict[tuple[Any, ...], list[View]] = defaultdict(list)
    for case in cases:
        view = View(case, rows.get(case.id, {}))
        key = (None if case.patient == case.id else case.patient, case.study or view.result.get("study"))
        groups[key if any(key) else (case.id,)].append(view)
    names = {key: _name(*key, views=views) for key, views in groups.items() if 1 < len(views) <= MOST_VIEWS}
    exams, uses = [], Counter(names.values())
    for key, views in groups.items():
        if key not in names:
            exams += [Exam(view.case.id, [view]) for view in views]
        else:  # Ids may share only words that all ids have, as a node's do.
            name = names[key] if uses[names[key]] == 1 else f"{key[0] or names[key]} / S{fingerprint(key[1])[:4]}"
            exams.append(Exam(name, sorted(views, key=_hanging_order)))
    return exams


def notes_of(about: Mapping[str, Any]) -> list[str]:
    """What a reader must be told of the model and of how the results were made. One note may stand without a list."""
    notes = about.get("notes") or []
    return list(dict.fromkeys(map(str, [*cautions(about), *(notes if isinstance(notes, list) else [notes])])))


def filled(row: dict[Any, Any]) -> dict[Any, Any]:
    """The cells of a table's row that hold a value."""
    return {name: value for name, value in row.items() if not pd.isna(value) and value != ""}


class Hanging(NamedTuple):
    """The axes along which an image is reversed for display. Positions in tables stay those of the stored image."""

    across: bool = False
    down: bool = False

    @property
    def note(self) -> str:
        """What was done, for a caption."""
        return "turned by 180°" if self.down else "mirrored" if self.across else ""


def hang(source: VolumeSource, grey: np.ndarray, side: str | None) -> Hanging:
    """Puts the chest wall of a right breast at the right edge and that of a left breast at the left.

    Scanners store volumes as seen from the tube, so a DICOM volume that faces the wrong way is upside down too. Films
    and exports were more likely mirrored. ``grey`` is any windowed slice, at any scale. An image whose side is unknown,
    or in which neither edge is clearly the chest wall, stays as it is stored.
    """
    band = max(grey.shape[1] // 20, 1)
    air = float(np.quantile(grey[::4, ::4], 0.05))
    left, right = (float(edge.mean()) - air for edge in (grey[:, :band], grey[:, -band:]))
    wall, nipple = (right, left) if side == "right" else (left, right)
    wrong = side in _SIDES and nipple > max(4 * wall, 0.02)
    return Hanging(wrong, wrong and source.format == "DICOM" and source.shape[0] > 1)


def slices_of(box: dict[Any, Any]) -> tuple[float, float]:
    """The first and the last slice of a mark's or a lesion's box. Without a depth, it is on its own slice alone."""
    box = filled(box)
    depth = max(box.get("depth", 1), 1)
    if "score" in box and "z" in box:
        return box["z"], box["z"] + depth - 1
    return box["slice"] - depth / 2, box["slice"] + depth / 2


def _hanging_order(view: View) -> tuple[int, str, bool, str]:
    projection = view.projection or "~"
    return {"cc": 0, "mlo": 1}.get(projection, 2), projection, view.side != "right", view.case.id


def _name(patient: str | None, study: str | None, *, views: list[View]) -> str:
    """The patient and the study. In place of a study's long UID, the folder or the words that the views' ids share."""
    study = study and str(study)
    if study and _UID.fullmatch(study):
        shared = posixpath.commonprefix([view.case.id for view in views])
        if name := posixpath.dirname(shared) or re.sub(r"[\W_]*[^\W_]*$", "", shared):
            return name
    return study if study and study.startswith(patient or "") else " / ".join(filter(None, [patient, study]))
