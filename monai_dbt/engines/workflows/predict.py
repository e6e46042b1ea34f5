"""Runs a detector over many cases: the work of ``predict`` and of the bundles' inference configs."""

import json
import logging
import math
import shutil
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from tqdm.auto import tqdm

from monai_dbt import __version__, engines
from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import InputError, raise_problems
from monai_dbt.core.files import PathLike, file_name, file_stamps, fingerprint, lock_folder, write_json
from monai_dbt.core.parallel import rank
from monai_dbt.core.results import (
    EXAM_COLUMNS,
    MARK_COLUMNS,
    SPACING_COLUMNS,
    STATUS_COLUMNS,
    Detection,
    Results,
    cautions,
    marks_to_show,
)
from monai_dbt.detectors.base import Detector
from monai_dbt.detectors.pairing import NIPPLE_COLUMNS, pair_views, with_support, without_support
from monai_dbt.engines.distributed import gather, on_first, own_share
from monai_dbt.engines.workflows.viewer_files import OUTPUT_FORMATS, checked_formats, write_outputs
from monai_dbt.io import naming
from monai_dbt.io.folders.results import continued, earlier_results, require_results_folder, viewer_files, write_results
from monai_dbt.io.folders.tables import write_table
from monai_dbt.io.volumes import open_case
from monai_dbt.metrics.exams import LEVELS, exam_scores

logger = logging.getLogger(__name__)

CASE_COLUMNS = (*STATUS_COLUMNS, *EXAM_COLUMNS, *SPACING_COLUMNS, "seen_in_training", "image_key")
_SUPPORT_NOTE = "Scores include support from the other view, so more marks reach the model's threshold than without."
_SPACING_SOURCES = {"read": "read from the file", "supplied": "as given", "assumed": "assumed, as the file gives none"}


class Outcome(NamedTuple):
    """A case's row of ``cases.csv``, its detection unless it failed, and any doubt about its spacing."""

    row: dict[str, Any]
    detection: Detection | None = None
    doubt: str | None = None


def predict_cases(
    detector: Detector,
    cases: Sequence[Case],
    out_dir: PathLike,
    about: Mapping[str, Any] | None = None,
    left_out: pd.DataFrame | None = None,
    support: bool = False,
) -> Results:
    """Detect in every case and write a results folder. A case that fails is recorded, and the others go on.

    The marks in the CC and MLO views of a breast are paired, and each breast and exam gets a score.
    After an interruption or a failure, a second call with the same stored model does only what is left. Results that
    would be replaced move to ``out_dir/earlier``, and cases that have left a searched folder stay in the results.
    Under ``torchrun`` the processes share the cases, and all of them return the results.

    Args:
        detector: what ``load_detector`` returns, or any other ``Detector``.
        cases: the cases of a dataset, or those that ``io.find_cases`` found.
        out_dir: the results folder to write.
        about: facts to add to ``about.json``.
        left_out: rows to add to ``cases.csv``, with at least ``case``, ``status`` and ``reason``.
        support: raise the scores of marks that the breast's other view supports; see ``detectors.with_support``.

    Examples:
        >>> from monai_dbt import io, load_detector
        >>> cases, _ = io.find_cases("cohort/images/sim0-00002.dcm")
        >>> results = predict_cases(load_detector("model"), cases, "one-case")
        >>> results.cases.loc[0, ["status", "source", "pixel_source"]].tolist()
        ['ok', 'sim0-00002.dcm', 'read']
    """
    out_dir, described, about = Path(out_dir), detector.describe(), dict(about or {})
    progress = out_dir / ".progress"

    def write() -> None:
        write_results(results, out_dir)
        patients = results.cases["case"].map({case.id: case.patient for case in cases})
        for per in LEVELS:
            scores = exam_scores(replace(results, cases=results.cases.assign(patient=patients)), per=per)
            write_table(scores, out_dir / f"{per}s.csv")
        if not len(results.failed):
            shutil.rmtree(progress, ignore_errors=True)

    with ExitStack() as held:
        earlier = on_first(_take_folder, out_dir, held)
        outcomes = ChainMap(*gather(dict(_outcomes(detector, own_share(cases), progress))))
        if keys := naming.input_keys(cases):
            about["input_keys"] = keys
        if notes := [*about.get("notes", []), *described.get("notes", []), *([_SUPPORT_NOTE] if support else [])]:
            about["notes"] = notes
        results = results_of([outcomes[case.id] for case in cases], {**described, "version": __version__, **about})
        if left_out is not None and len(left_out):
            rows = pd.concat([results.cases, left_out.assign(seen_in_training=False).dropna(axis=1, how="all")])
            results = replace(results, cases=rows.reset_index(drop=True))
        results = results if earlier is None else continued(results, without_support(earlier))
        results = on_first(with_support if support else pair_views, results, cases)
        on_first(write)
    return results


def gather_results(outcomes: Mapping[str, Detection | str], about: Mapping[str, Any] | None = None) -> Results:
    """Results from each case's detection, or the reason why it failed."""
    done = {name: each for name, each in outcomes.items() if isinstance(each, Detection)}
    found = [each.marks.assign(case=name) for name, each in done.items() if len(each.marks)]
    marks = pd.concat(found, ignore_index=True) if found else pd.DataFrame(columns=MARK_COLUMNS)
    rows = [
        (name, "ok", "", *each.shape) if isinstance(each, Detection) else (name, "failed", each, None, None, None)
        for name, each in outcomes.items()
    ]
    columns = [*MARK_COLUMNS, *marks.columns.difference(MARK_COLUMNS, sort=False)]
    return Results(marks[columns], pd.DataFrame(rows, columns=STATUS_COLUMNS), dict(about or {}))


def results_of(outcomes: Sequence[Outcome], about: Mapping[str, Any]) -> Results:
    """Results that also say what each image is. Doubts about the spacing join the ``notes``."""
    results = gather_results({each.row["case"]: each.detection or each.row["reason"] for each in outcomes}, about)
    facts = pd.DataFrame([each.row for each in outcomes], columns=CASE_COLUMNS[len(STATUS_COLUMNS) :])
    if nipples := {
        n: each.detection.nipple for n, each in enumerate(outcomes) if each.detection and each.detection.nipple
    }:
        facts = facts.join(pd.DataFrame.from_dict(nipples, "index", columns=NIPPLE_COLUMNS).round(1).iloc[:, ::-1])
    if doubts := list(dict.fromkeys(each.doubt for each in outcomes if each.doubt)):
        results.about["notes"] = [*about.get("notes", []), *doubts[:3]]
    return replace(results, cases=results.cases.join(facts.astype({"seen_in_training": bool})))


def outcome_of(detector: Detector, case: Case, answer: Detection | Exception) -> Outcome:
    """Record what ``Detector.detect_each`` gave for a case. No patient's name or path above the input is kept."""
    row: dict[str, Any] = {"case": case.id, "study": case.study, "side": case.side, "view": case.view}
    doubt, seen = None, False
    with suppress(InputError, OSError):  # The detector says what is wrong with an image, if it needs the image.
        source = open_case(case)
        row |= {name: row[name] or getattr(source, name) for name in ("study", "side", "view")}
        spacing = (source.spacing[1], source.spacing[0], source.pixel_source, source.slice_source)
        row, doubt = row | dict(zip(SPACING_COLUMNS, spacing, strict=True)), source.spacing_doubt
        row["image_key"] = naming.image_key(source.files) if source.files else None
    try:
        seen = isinstance(answer, Detection) and detector.has_seen(case)
    except Exception as error:
        answer = error
    if isinstance(answer, Detection):
        return Outcome(row | naming.source_and_reason(case) | {"seen_in_training": seen}, answer, doubt)
    reason = str(answer) if isinstance(answer, InputError) else f"{type(answer).__name__}: {answer}"
    row |= naming.source_and_reason(case, reason) | {"seen_in_training": False}
    logger.warning(f"Case {case.id!r} failed: {row['reason']}")
    return Outcome(row)


def _take_folder(out_dir: Path, held: ExitStack) -> Results | None:
    """Lock the folder until ``held`` is left, and return the results that it holds."""
    require_results_folder(out_dir)
    held.enter_context(lock_folder(out_dir))
    return earlier_results(out_dir)


def _outcomes(detector: Detector, cases: list[Case], progress: Path) -> Iterator[tuple[str, Outcome]]:
    """Each finished case is noted in ``progress``, where a later call finds it."""
    waiting = [] if progress.exists() else cases
    for case in tqdm(cases if progress.exists() else [], "Resuming", unit="case", delay=2, disable=rank() > 0):
        if (note := _note_path(detector, case, progress)) and note.exists():
            saved = json.loads(note.read_bytes())
            nipple = saved.get("nipple") and tuple(saved["nipple"])
            detection = Detection(pd.DataFrame(saved["marks"]), tuple(saved["shape"]), nipple)
            yield case.id, outcome_of(detector, case, detection)
        else:
            waiting.append(case)
    answers = detector.detect_each(waiting)
    for case in tqdm(waiting, "Predicting", unit="case", delay=1, disable=rank() > 0):
        note = _note_path(detector, case, progress)
        outcome = outcome_of(detector, case, next(answers))
        if note and outcome.detection:
            write_json(note, vars(outcome.detection) | {"marks": outcome.detection.marks.to_dict("list")})
        yield case.id, outcome


def _note_path(detector: Detector, case: Case, progress: Path) -> Path | None:
    """Where a case's marks are kept; None if the model or the image cannot be recognised, as when it is in memory."""
    described = detector.describe()
    if "checksums" not in described or not isinstance(case.image, Path):
        return None
    try:
        files = list(open_case(case).files)
        if case.projections and case.projections.exists():
            files += sorted(case.projections.iterdir()) if case.projections.is_dir() else [case.projections]
        return progress / f"{fingerprint([__version__, described, vars(case), file_stamps(files)])}.json"
    except (InputError, OSError):
        return None


@dataclass(frozen=True, eq=False)
class Predictor:
    """All that the ``predict`` command does: the results, a summary, and on request a report and files for viewers.

    Args:
        detector: what ``load_detector`` returns, or any other ``Detector``.
        inputs: what ``io.find_cases`` returns.
        out_dir: the results folder to write.
        report: also write ``report.html``.
        write: the formats for viewers; see ``write_outputs``. They show the marks that reach the model's operating
            threshold, while ``marks.csv`` always holds all.
        threshold: show viewers every mark from this score instead.
        support: raise the scores of marks that the breast's other view supports.

    Examples:
        >>> from pathlib import Path
        >>> from monai_dbt import io, load_detector
        >>> inputs = io.find_cases("cohort/images/sim0-00002.dcm")
        >>> results = Predictor(load_detector("model"), inputs, Path("predictions")).run()  # doctest: +ELLIPSIS
        Cases: 1 ok. ...
    """

    detector: Detector
    inputs: tuple[list[Case], pd.DataFrame]
    out_dir: Path
    report: bool = False
    write: str | Sequence[str] = ()
    threshold: float | None = None
    support: bool = False

    def run(self) -> Results:
        """Predict, write and print a summary. Failed cases are in the results, and raise nothing."""
        formats = checked_formats(filter(None, self.write.split(",")) if isinstance(self.write, str) else self.write)
        if self.threshold is not None and math.isnan(self.threshold):
            raise InputError("The threshold must be a number.")
        cases, left_out = self.inputs
        for reason, count in left_out["reason"].value_counts().head(10).items():
            logger.info(f"Left out ({count:,}): {reason}")
        nothing = not cases and not (left_out["status"] == "failed").any()
        with ExitStack() as held:
            if earlier := on_first(_take_folder, self.out_dir, held):
                if nothing:
                    raise InputError(f"Found no tomosynthesis volume. The results in {self.out_dir} are unchanged.")
                cases = naming.with_earlier_ids(cases, earlier, left_out["case"].tolist())
            results = predict_cases(self.detector, cases, self.out_dir, left_out=left_out, support=self.support)
            if nothing:
                raise InputError(f"Found no tomosynthesis volume. {self.out_dir / 'cases.csv'} says what was skipped.")
            if rank() > 0:
                return results
            self._print_summary(results)
            if self.report:
                print(f"Report: {engines.write_prediction_report(cases, results, self.out_dir, self.detector)}")
            if formats:
                self._write_for_viewers(cases, results, formats)
        return results

    def _print_summary(self, results: Results) -> None:
        counts = ", ".join(f"{count:,} {status}" for status, count in results.cases["status"].value_counts().items())
        print(f"Cases: {counts}. {len(results.marks):,} marks in {self.out_dir / 'marks.csv'}")
        paired = results.marks["pair"].count() if "pair" in results.marks else 0
        pairs = f"{paired:,} marks are paired between CC and MLO views. " if paired else ""
        print(f"{pairs}Scores of breasts and exams: {self.out_dir / 'breasts.csv'} and exams.csv")
        done = results.cases[results.cases["status"] == "ok"]
        for kind, label, cases in (("pixel", "Pixel size", done), ("slice", "Slice step", done[done["slices"] > 1])):
            for source, values in cases.groupby(f"{kind}_source")[f"{kind}_mm"]:
                span = " to ".join(dict.fromkeys(f"{value:.3g}" for value in (values.min(), values.max())))
                print(f"{label} of {len(values):,}: {span} mm, {_SPACING_SOURCES[str(source)]}.")
        said = self.detector.describe().get("notes", [])
        for note in (*(note for note in results.about.get("notes", []) if note not in said), *cautions(results.about)):
            print(note)
        if seen := done["seen_in_training"].sum():
            print(f"The model was trained on {seen:,} of these cases, so evaluation will leave their patients out.")

    def _write_for_viewers(self, cases: list[Case], results: Results, formats: list[str]) -> None:
        """A case's earlier files of other formats are written again, so that all its files show the same marks."""
        folder, done = self.out_dir / "viewer", results.cases[results.cases["status"] == "ok"].set_index("case")
        each_case = dict(iter(results.marks.groupby("case")))
        problems, rules, shown, total = [], [], 0, 0
        for case in tqdm([case for case in cases if case.id in done.index], "Writing", unit="case", delay=1):
            marks = each_case.get(case.id, results.marks[:0])
            present = [name for name in OUTPUT_FORMATS if viewer_files(folder / file_name(case.id), [name])]
            try:
                write_outputs(case, marks, folder, [*formats, *present], results.about, self.threshold)
            except InputError as error:
                problems.append(f"Case {case.id!r}: {naming.source_and_reason(case, str(error))['reason']}")
            chosen, sentence = marks_to_show(marks, results.about, done.at[case.id, "slices"], self.threshold)
            rules.append(sentence.partition(": ")[2].removesuffix("."))
            shown, total = shown + len(chosen), total + len(marks)
        if rules:
            print(f"For viewers, {shown:,} of {total:,} marks in {folder}")
            for rule, count in pd.Series(rules).value_counts().items():
                print(f"  In {count:,} of the cases: {rule}.")
        raise_problems(problems)
