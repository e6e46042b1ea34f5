"""What verdicts do: to the journal, to the dataset, and to nothing else."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from monai_dbt import io
from monai_dbt.apps.review.labels import lesion_under, standing_lesions
from monai_dbt.apps.review.session import Review
from monai_dbt.apps.review.verdicts import Action, ConflictError, Reading, Verdict
from monai_dbt.core import Results
from monai_dbt.core.errors import InputError
from monai_dbt.io.naming import image_key
from monai_dbt.metrics.hit_rules import assign_marks
from tests.apps.review.reviews import PLACE, boxes, change, findings, judge, write_study
from tests.io import dicom_files
from tests.studies import results_of


@pytest.fixture
def study(tmp_path):
    return write_study(tmp_path)


def drawn(case, name="drawn-1", **place):
    box = {"x": 50, "y": 60, "width": 8, "height": 9, "slice": 2} | place
    return Action(changes=[change(case, box | {"id": name, "saved": None}, "accepted")])


def test_only_signed_cases_are_labelled_and_the_inputs_stay_as_they_were(tmp_path):
    data, results = write_study(tmp_path, labelled=False)
    before = {path: path.read_bytes() for folder in (data, results) for path in folder.iterdir()}
    with Review(data, results) as review:
        review.act(drawn("a"))
        judge(review, "a", {0.9: "accepted", 0.6: "accepted", 0.5: "rejected", 0.3: "unsure"}, sign=True)
        judge(review, "b", {0.7: "accepted", 0.2: "rejected"})
        judge(review, "c", {}, sign=True)
        assert [exam["state"] for exam in review.worklist()["exams"]] == ["started", "started"]
    dataset = io.read_dataset(tmp_path / "results-review")
    assert list(dataset.labelled().cases["case"]) == ["a", "c"] and len(dataset) == 4
    assert boxes(dataset.lesions, "ignore") == [
        ("a", 20, 90, 16, 12, 6, False),
        ("a", 50, 60, 8, 9, 2, False),
        ("a", 70, 20, 10, 10, 11, True),
    ]
    assert dataset.lesions["depth"].isna().all() and boxes(dataset.negatives) == [("a", 80, 120, 10, 10, 6)]
    io.require_sound(dataset)
    assert before == {path: path.read_bytes() for folder in (data, results) for path in folder.iterdir()}


def test_known_lesions_stay_unless_corrected_and_are_never_doubled_or_negatives(study):
    with Review(*study) as review:
        first, second = (finding for finding in findings(review, "a").values() if finding["origin"] == "known")
        assert findings(review, "a")[0.9]["on"] == first["id"] and not findings(review, "a")[0.9]["open"]
        review.act(Action(changes=[change("a", second, None, x=105, slice=40)]))
        judge(review, "a", {0.9: "accepted", 0.6: "rejected", 0.5: "rejected"}, sign=True)
        judge(review, "c", {next(iter(findings(review, "c"))): "rejected"}, sign=True)
        dataset = io.read_dataset(review.out)
        assert boxes(dataset.lesions) == [("a", 20, 90, 16, 12, 6), ("a", 105, 20, 5, 10, 19)]
        assert boxes(dataset.negatives) == [("a", 80, 120, 10, 10, 6)]
    with Review(*study, keep_labels=True) as review:
        dataset = io.read_dataset(review.out)
        assert dataset.cases["labelled"].all() and list(dataset.lesions["case"]) == ["b", "a", "a"]


def test_a_case_is_not_signed_over_an_unjudged_mark_and_is_locked_once_signed(study):
    with Review(*study) as review:
        with pytest.raises(ConflictError, match="no verdict"):
            judge(review, "d", {}, sign=True)
        judge(review, "d", {0.8: "rejected"}, sign=True)
        with pytest.raises(ConflictError, match="Reopen"):
            judge(review, "d", {0.8: "accepted"})
        review.act(Action(signed={"d": False}))
        dataset = io.read_dataset(review.out)
        assert not dataset.cases["labelled"].any() and dataset.negatives.empty


def test_two_tabs_add_up_and_the_later_of_two_on_one_finding_is_refused(study):
    with Review(*study) as review, ThreadPoolExecutor(4) as tabs:
        stale = findings(review, "d")[0.8]
        list(tabs.map(review.act, [drawn("d", f"drawn-{i}", x=9 * i) for i in range(12)]))
        judge(review, "d", {0.8: "rejected"})
        with pytest.raises(ConflictError, match="another tab"):
            review.act(Action(changes=[*drawn("d", "drawn-x").changes, change("d", stale, "accepted")]))
    with Review(*study) as review:
        assert [each["verdict"] for each in findings(review, "d").values()] == ["rejected"] + 12 * ["accepted"]


@pytest.mark.parametrize(("lost", "kept"), [(1, 2), (30, 1)])
def test_a_line_that_a_crash_cut_short_costs_no_other_verdict(study, lost, kept):
    with Review(*study) as review:
        review.act(drawn("d", "drawn-1"))
        review.act(drawn("d", "drawn-2"))
    journal = review.out / "verdicts.jsonl"
    journal.write_bytes(journal.read_bytes()[:-lost])
    with Review(*study) as review:
        review.act(drawn("d", "drawn-3"))
    with Review(*study) as review:
        assert len(findings(review, "d")) == 1 + kept + 1
    journal.write_bytes(b"?" + journal.read_bytes())
    with pytest.raises(InputError, match="line 1"):
        Review(*study)


def test_verdicts_outlive_their_results_and_never_pass_to_another_image(study):
    data, results = study
    with Review(*study) as review:
        judge(review, "d", {0.8: "accepted"}, sign=True)
        judge(review, "c", {}, sign=True)
        io.write_results(results_of("abcd", [("d", 1, 1, 5, 5, 1, 0.99)]), results)
        assert review.worklist()["exams"][0]["score"] == 0.99
        assert [each["verdict"] for each in findings(review, "d").values()] == [None, "accepted"]
    shutil.copy(data / "0.nii", data / "2.nii")
    with Review(*study) as review:
        assert boxes(io.read_dataset(review.out).lesions) == [("d", 30, 30, 10, 10, 5)]
    shutil.copy(data / "0.nii", data / "3.nii")
    with pytest.raises(InputError, match="on other images"):
        Review(*study)


def test_no_table_of_the_user_s_is_overwritten(study):
    for folder in study:
        with pytest.raises(InputError, match="that no review wrote"):
            Review(*study, out=folder)
    with Review(*study) as review:
        (review.out / "cases.csv").write_text("my own columns")
        judge(review, "c", {}, sign=True)
    assert [path.read_text() for path in review.out.glob("edited-*")] == ["my own columns"]
    assert len(io.read_dataset(review.out).labelled()) == 1


def test_a_newly_labelled_case_gets_its_patient_s_split(study):
    table = study[0] / "cases.csv"
    cases = pd.read_csv(table).assign(split=["test", None, None, None], labelled=[True, False, False, False])
    cases.to_csv(table, index=False)
    (study[0] / "lesions.csv").write_text("case,x,y,width,height,slice\n")
    with Review(*study, threshold=2) as review:
        review.act(Action(signed={"b": True, "c": True}))
    assert list(io.read_dataset(review.out).labelled().cases["split"]) == ["test", "train"]


@pytest.mark.parametrize("keyed", [True, False])
def test_a_plain_folder_is_matched_by_content_or_else_by_name(tmp_path, tiny_cohort, keyed):
    files = sorted((tiny_cohort / "images").iterdir())[:2]
    (folder := tmp_path / "export/deep").mkdir(parents=True)
    for file in files:
        shutil.copy(file, folder / (f"moved-{file.name}" if keyed else file.name))
    names = [file.stem for file in files]
    cases = pd.DataFrame({"case": names, "status": "ok", "pixel_mm": 0.7, "pixel_source": "supplied"})
    cases = cases.assign(image_key=[image_key([file]) for file in files]) if keyed else cases.assign(rows=[None, 5])
    io.write_results(Results(results_of(names, [(names[0], 5, 5, 9, 9, 3, 0.9)]).marks, cases), tmp_path / "results")
    with Review(tmp_path / "export", tmp_path / "results") as review:
        judge(review, names[0], {0.9: "accepted"}, sign=True)
        if not keyed:
            with pytest.raises(InputError, match="not the image in which"):
                judge(review, names[1], {}, sign=True)
    (case,) = io.read_dataset(review.out).labelled()
    assert case.image.read_bytes() == files[0].read_bytes() and case.pixel_mm == 0.7 and case.side
    assert case.patient.startswith("patient-")


def test_two_series_in_one_folder_are_each_shown_and_trained_on(tmp_path):
    volumes = [dicom_files.noise(seed=seed) for seed in (1, 2)]
    for prefix, volume in zip("ab", volumes, strict=True):
        dicom_files.write_series(tmp_path / "export", volume, prefix)
    found = io.find_cases(tmp_path / "export")[0]
    names = [case.id for case in found]
    cases = pd.DataFrame({"case": names, "status": "ok", "image_key": [image_key(case.files) for case in found]})
    io.write_results(Results(results_of(names, []).marks, cases), tmp_path / "export/results")
    for name in names:  # The second start finds the first one's folder among the images.
        with Review(tmp_path / "export", tmp_path / "export/results") as review:
            judge(review, name, {}, sign=True)
    read = [io.read_case(case).array.tolist() for case in io.read_dataset(review.out).labelled()]
    assert read == [io.read_case(case).array.tolist() for case in found] and read[0] != read[1]


def test_results_of_other_cases_are_refused(study):
    io.write_results(results_of("xy", []), study[1])
    with pytest.raises(InputError, match="holds none of the cases"):
        Review(*study)


def test_the_worklist_tells_a_failed_view_from_one_without_marks(study):
    results = io.read_results(study[1])
    io.write_results(replace(results, cases=results.cases.assign(status=["ok", "ok", "ok", "failed"])), study[1])
    with Review(*study) as review:
        rows = [[exam[key] for key in ("views", "score", "marks", "unsearched")] for exam in review.worklist()["exams"]]
    assert rows == [[["R CC", "L CC"], 0.9, 4, 0], [["R MLO", "L MLO"], 0.4, 0, 1]]


def test_a_mark_lies_on_a_lesion_exactly_where_the_centre_rule_says_so():
    rng = np.random.default_rng(0)
    marks, lesions = (pd.DataFrame(rng.integers(1, 12, (500, 5)), columns=PLACE) for _ in range(2))
    lesions["depth"] = 4
    for table in (marks, lesions[list(PLACE)].copy(), lesions):
        table["case"] = np.arange(500)
        if table is not marks:
            pairs = zip(marks.to_dict("records"), table.to_dict("records"), strict=True)
            ours = [bool(lesion_under(mark, {"known": lesion}, 12)) for mark, lesion in pairs]
            assert any(ours) and ours == list(assign_marks(marks, table, np.full(500, 12)) >= 0)


def test_two_accepted_masses_above_one_another_stay_two():
    marks = {f"mark-{z}": Verdict(x=5, y=5, width=9, height=9, slice=z, verdict="accepted") for z in (30, 33, 50)}
    assert list(standing_lesions({}, Reading(100, marks))) == ["mark-30", "mark-50"]


def test_a_folder_that_is_both_dataset_and_results_can_grow(tmp_path, study):
    folder, table = study[0], pd.read_csv(study[0] / "cases.csv").assign(status="ok", labelled=False)
    (folder / "lesions.csv").unlink()
    results_of("a", [("a", 5, 5, 9, 9, 3, 0.9)]).marks.to_csv(folder / "marks.csv", index=False)
    table[:1].to_csv(folder / "cases.csv", index=False)
    with Review(folder, folder) as review:
        judge(review, "a", {0.9: "accepted"}, sign=True)
        table.to_csv(folder / "cases.csv", index=False)
        assert [exam["state"] for exam in review.worklist()["exams"]] == ["started", "unread"]
    assert list(io.read_dataset(tmp_path / "data-review").cases["labelled"]) == [True, False, False, False]


def test_any_box_is_cut_to_its_volume():
    for x, y, width, height, z in np.random.default_rng(0).uniform(-60, 90, (200, 5)):
        cut = Verdict(x=x, y=y, width=abs(width), height=abs(height), slice=int(z), verdict=None).inside((9, 40, 30))
        assert (
            0 <= cut.x < cut.x + cut.width <= 30.01 and 0 <= cut.y < cut.y + cut.height <= 40.01 and 0 <= cut.slice < 9
        )
