"""One review: the worklist, the findings of each exam, and what a reader's actions do to them."""

import logging
import math
import threading
from collections import defaultdict
from contextlib import ExitStack, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from monai_dbt.apps.review import labels
from monai_dbt.apps.review.images import OpenImage
from monai_dbt.apps.review.inputs import read_inputs
from monai_dbt.apps.review.verdicts import Action, ConflictError, Image, Journal, Reading, Verdict
from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike, file_stamps, lock_folder
from monai_dbt.core.results import marks_to_show, operating_threshold
from monai_dbt.io.naming import image_key, without_patient
from monai_dbt.io.volumes import open_case
from monai_dbt.reporting.exams import Exam, View, group_exams, notes_of, slices_of

logger = logging.getLogger(__name__)

MOST_MARKS = 200  # Of one case; the best.
_OPEN_IMAGES = 8


class Review:
    """A reader's work on a detector's results. Use it in a ``with`` block, which holds the folder of verdicts.

    Args:
        images: the dataset, or the plain folder of images, that the results were made from. It is only read.
        results: the results folder of any detector. It is only read.
        out: the folder for the verdicts and the dataset made of them. By default it lies beside ``results``, with
            ``-review`` added to the name.
        threshold: the score from which marks need a verdict, instead of the model's operating threshold.
        keep_labels: whether cases that are not signed keep the labels that the dataset gives them.

    Examples:
        >>> with Review("cohort", "results") as review:
        ...     review.out.name, review.worklist()["exams"][0]["state"]
        ('results-review', 'unread')
    """

    def __init__(
        self,
        images: PathLike,
        results: PathLike,
        out: PathLike | None = None,
        threshold: float | None = None,
        keep_labels: bool = False,
    ) -> None:
        if threshold is not None and not math.isfinite(threshold):
            raise InputError(f"The threshold must be a number, not {threshold}.")
        self._inputs = (Path(images), Path(results))
        self.out = Path(out) if out else Path(f"{Path(results).resolve()}-review")
        self.threshold, self.keep_labels = threshold, keep_labels
        self._lock = threading.RLock()
        labels.require_review_folder(self.out)
        self._load()
        with ExitStack() as held:
            held.enter_context(lock_folder(self.out))
            self._journal = Journal(self.out)
            strays = set(self._journal.readings) - set(self._readings())
            if strays and len(strays) == len(self._journal.readings):
                raise InputError(f"The verdicts in {self.out} are on other images. Choose another folder for these.")
            if strays:
                logger.warning(f"The verdicts on {len(strays):,} cases are not used: their images are gone or changed.")
            self._write_tables()
            self._held = held.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._held.close()

    def worklist(self) -> dict[str, Any]:
        """The exams by falling score, with how far each is read. Results that have grown meanwhile are read again."""
        with self._lock:
            with suppress(InputError, OSError):  # They are being written; the next call will find them whole.
                if self._stamps != self._result_stamps():
                    self._load()
                    self._write_tables()
            readings = self._readings()
            return {
                "title": f"{self._results.about.get('model') or 'Marks'} on {self._dataset.name}",
                "notes": self._notes(),
                "out": str(self.out),
                "exams": [row | {"state": _state(exam, readings)} for exam, row in self._rows],
            }

    def exam(self, case: str) -> dict[str, Any]:
        """The exam that holds a case, with the findings of each view."""
        with self._lock:
            self._view(case)
            exam = self._exams[case]
            views = [self._describe(view, self._reading(view.case.id)) for view in exam.views]
            return {"name": exam.name, "notes": self._notes(), "views": views}

    def image(self, case: str) -> OpenImage:
        """A case's image."""
        return self._open(self._view(case))

    def without_names(self, error: Exception, case: str | None) -> str:
        """An error's message, without the patient's name that the path of a case may hold."""
        return without_patient(self._cases[case], error) if case in self._cases else str(error)

    def act(self, action: Action) -> Action:
        """Put an action on the disk, and return it as it was done: with its boxes cut to their images.

        Raises ``ConflictError``, and does nothing, if it rests on an old state or signs over a mark without a verdict.
        """
        shapes = {case: self.image(case).source.shape for case in action.cases}
        changes = [
            change.model_copy(update={"after": change.after and change.after.inside(shapes[change.case])})
            for change in action.changes
        ]
        action = action.model_copy(update={"changes": changes})
        with self._lock:
            for case in action.cases:
                reading = self._reading(case)
                reading.require_current(action, case)
                if action.signed.get(case):
                    view = self._describe(self._view(case), reading.after(action, case, shapes[case][0]))
                    if any(finding["open"] for finding in view["findings"]):
                        raise ConflictError("A view cannot be signed while one of its marks has no verdict.")
            self._journal.add(action, {case: Image(key=self._key(case), slices=shapes[case][0]) for case in shapes})
            if action.signed:
                self._write_tables()
        return action

    def dataset(self) -> Dataset:
        """The dataset that the verdicts make, as it stands in ``out``."""
        with self._lock:
            return labels.reviewed_dataset(self._dataset, self._known, self._readings(), self.keep_labels)

    def _write_tables(self) -> None:
        """If that fails, as when a spreadsheet holds a table open, the verdicts are still safe and reading goes on."""
        self._trouble = []
        try:
            labels.write_tables(self.dataset(), self.out)
        except OSError as error:
            self._trouble = [f"The dataset is behind the verdicts until the next signature or start: {error}"]
            logger.warning(self._trouble[0])

    def _notes(self) -> list[str]:
        return [*notes_of(self._results.about), *self._trouble]

    def _result_stamps(self) -> list[tuple[str, int, int]]:
        return file_stamps(sorted(self._inputs[1].glob("*.csv")))

    def _load(self) -> None:
        stamps = self._result_stamps()
        self._dataset, self._results = read_inputs(*self._inputs, self.out)
        self._stamps, self._cases = stamps, {case.id: case for case in self._dataset}
        self._open, self._key = lru_cache(_OPEN_IMAGES)(OpenImage), cache(self._image_key)
        lesions = defaultdict(list)
        for lesion in self._dataset.lesions.to_dict("records"):
            lesions[lesion["case"]].append(lesion)
        self._known = {case: labels.by_id("known", own) for case, own in lesions.items()}
        self._marks = self._results.marks.sort_values("score", ascending=False, kind="stable")
        self._scores, self._mark_rows = self._marks["score"].to_numpy(float), self._marks.groupby("case").indices
        exams = [each for each in group_exams(self._cases.values(), self._results) if any(v.result for v in each.views)]
        self._exams = {view.case.id: exam for exam in exams for view in exam.views}
        self._views = {view.case.id: view for exam in exams for view in exam.views}
        rows = [(exam, self._row(exam)) for exam in exams]
        self._rows = sorted(rows, key=lambda each: math.inf if each[1]["score"] is None else -each[1]["score"])

    def _row(self, exam: Exam) -> dict[str, Any]:
        """An exam's line in the worklist. ``marks`` reach the threshold; it is None where there is no threshold."""
        scores = [
            (self._scores[self._rows_of(view)], self._threshold(view)) for view in exam.views if view.status == "ok"
        ]
        counted = scores and all(least is not None for _, least in scores)
        return {
            "name": exam.name,
            "cases": [view.case.id for view in exam.views],
            "views": [view.label for view in exam.views],
            "score": max((float(own[0]) for own, _ in scores if len(own)), default=None),
            "marks": sum(int(np.count_nonzero(own >= least)) for own, least in scores) if counted else None,
            "lesions": sum(len(self._known.get(view.case.id, ())) for view in exam.views),
            "unsearched": len(exam.views) - len(scores),
        }

    def _rows_of(self, view: View) -> Any:
        return self._mark_rows.get(view.case.id, []) if view.status == "ok" else []

    def _threshold(self, view: View) -> float | None:
        own = operating_threshold(self._results.about, view.result.get("slices", math.nan))
        return own if self.threshold is None else self.threshold

    def _view(self, case: str) -> View:
        if case not in self._views:
            raise InputError(f"This review has no case {case!r}.")
        return self._views[case]

    def _image_key(self, case: str) -> str:
        image = Path(str(self._cases[case].image))
        return image_key(open_case(self._cases[case]).files if image.is_dir() else [image])

    def _readings(self) -> dict[str, Reading]:
        """Those of the journal that are on this dataset's images."""
        found = {}
        for case in self._journal.readings.keys() & self._cases.keys():
            if (reading := self._reading(case)) in self._journal.readings[case].values():
                found[case] = reading
        return dict(sorted(found.items()))

    def _reading(self, case: str) -> Reading:
        if not (own := self._journal.readings.get(case)):
            return Reading(slices=0)
        try:
            return own.get(self._key(case), Reading(slices=0))
        except (InputError, OSError):  # A drive that is not mounted takes no labels away.
            return next(reversed(own.values()))

    def _describe(self, view: View, reading: Reading) -> dict[str, Any]:
        """A view with its known lesions, its marks by falling score, and what the reader added."""
        case, slices, least = view.case.id, view.result.get("slices", math.nan), self._threshold(view)
        rows = self._marks.iloc[self._rows_of(view)]
        shown, which = marks_to_show(rows, self._results.about, slices, self.threshold)
        known, marks = self._known.get(case, {}), labels.by_id("mark", rows[:MOST_MARKS].to_dict("records"))
        due = labels.by_id("mark", shown[:MOST_MARKS].to_dict("records"))
        depth = reading.slices or slices
        if math.isnan(depth):
            depth = 1
            with suppress(InputError, OSError):
                depth = self.image(case).source.shape[0]
        lesions, findings = labels.standing_lesions(known, reading), []
        for name in {**known, **marks, **{name: each for name, each in reading.verdicts.items() if each.verdict}}:
            saved, source = reading.verdicts.get(name), known.get(name) or marks.get(name) or {}
            box = source | (saved.box if saved else {"slice": round(source["slice"])})
            if source and box["slice"] != round(source["slice"]):
                box.pop("z", None)
            origin, verdict = name.partition("-")[0], saved and saved.verdict
            on = None if name in lesions or origin != "mark" else labels.lesion_under(box, lesions, depth)
            findings.append(
                {key: box.get(key) for key in (*Verdict.model_fields, "score", "ignore", "pair", "pair_case")}
                | dict(zip(("first", "last"), slices_of(box), strict=True))
                | {"id": name, "origin": origin, "verdict": verdict, "saved": saved and saved.model_dump(), "on": on}
                | {"weak": origin == "mark" and name not in due, "open": name in due and not verdict and not on}
            )
        return {
            "case": case,
            "label": view.label,
            "side": view.side,
            "projection": view.projection,
            "spacing": view.spacing,
            "searched": view.status == "ok",
            "note": which
            if view.status == "ok"
            else f"The detector did not search it. {view.result.get('reason', '')}",
            "thresholded": least is not None and len(shown) == int((rows["score"] >= least).sum()),
            "signed": reading.signed,
            "findings": findings,
        }


def _state(exam: Exam, readings: dict[str, Reading]) -> str:
    own = [readings.get(view.case.id) for view in exam.views]
    if all(each and each.signed for each in own):
        return "signed"
    return "started" if any(each and (each.signed or each.verdicts) for each in own) else "unread"
