from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from monai_dbt import InputError
from monai_dbt.metrics import compare, evaluate, summarise
from tests.studies import dataset_of, results_of, worked_example


def seen(results, *names):
    return replace(results, cases=results.cases.assign(seen_in_training=results.cases["case"].isin(names)))


def test_every_case_of_a_training_patient_is_left_out_and_counted():
    dataset, results = worked_example(patient=list("pqqr"))
    summary = summarise(evaluate(dataset, seen(results, "b"), bootstrap=0))
    assert (summary["cases"], summary["mean_sensitivity"], summary["training_patients_left_out"]) == (2, 1, 1)
    assert summary["notes"][0] == "Training patients are left out: 1, with 2 of the 4 cases."


@pytest.mark.parametrize("columns", [{}, {"split": ["train", "train", "test", "test"]}])
def test_training_patients_are_scored_when_asked_for_and_labelled(columns):
    dataset, results = worked_example(**columns)
    matches = evaluate(dataset, seen(results, "a", "b"), bootstrap=0, split="train").matches
    assert matches.cases["case"].tolist() == ["a", "b"] and matches.scope == "split train, training patients"


def test_nobody_left_is_an_error_that_says_how_to_go_on():
    dataset, results = worked_example()
    with pytest.raises(InputError, match="trained on 3 of the 4 patients.*split 'train'"):
        evaluate(dataset, seen(results, *"abc"))
    assert len(evaluate(dataset, replace(seen(results, *"abc"), about={"split": "train"})).matches.cases) == 4


def test_a_comparison_leaves_out_whom_any_model_has_seen():
    dataset, results = worked_example()
    comparison = compare(dataset, {"one": seen(results, "a"), "old": results, "two": seen(results, "d")}, bootstrap=100)
    assert [each.matches.cases["case"].tolist() for each in comparison.evaluations.values()] == [["b", "c"]] * 3


def scattered(seed, count=20):
    """Lesions all over 2000 x 1500 images, and a detector whose best mark is on three in five of them."""
    random, names = np.random.default_rng(seed), [str(number) for number in range(count)]

    def boxes():
        return np.c_[random.uniform(0, (1300, 1800), (count, 2)), random.uniform(80, 200, (count, 2))]

    true, false = boxes(), boxes()
    hits = true + random.normal(0, 4, true.shape)
    marks = [(name, *box, 5, 0.9 if i % 5 < 3 else 0.2) for i, (name, box) in enumerate(zip(names, hits, strict=True))]
    marks += [(name, *box, 5, 0.5) for name, box in zip(names, false, strict=True)]
    lesions = [(name, *box, 5) for name, box in zip(names, true, strict=True)]
    return dataset_of(names, lesions), results_of(names, marks)


def scaled(table, x, y):
    return table.assign(x=table.x * x, width=table.width * x, y=table.y * y, height=table.height * y)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda marks: scaled(marks, 1 / 1500, 1 / 2000), "marks look like fractions"),
        (lambda marks: scaled(marks, 0.1, 0.1), r"multiplied by (10|9\.9)"),
        (lambda marks: scaled(marks, 640 / 1500, 640 / 2000), r"by 2\.3\d and y by 3\.1"),
        (lambda marks: scaled(marks, 2, 2), r"multiplied by 0\.[45]"),
        (lambda marks: marks.rename(columns={"x": "y", "y": "x", "width": "height", "height": "width"}), "exchanged"),
        (lambda marks: marks.assign(slice=50), "beyond the last slice"),
    ],
)
def test_marks_in_another_frame_are_refused(seed, change, message):
    dataset, results = scattered(seed)
    with pytest.raises(InputError, match=message):
        evaluate(dataset, replace(results, marks=change(results.marks)), bootstrap=0)


def test_sizes_and_lesions_that_cannot_fit_the_marks_are_refused():
    dataset, results = worked_example(rows=150, columns=110)
    with pytest.raises(InputError, match="lesions look like fractions"):
        evaluate(replace(dataset, lesions=scaled(dataset.lesions, 1 / 110, 1 / 150)), results)
    with pytest.raises(InputError, match="outside their image"):
        evaluate(dataset, replace(results, marks=scaled(results.marks, 4, 4)))
    with pytest.raises(InputError, match="75 rows and 55 columns in the results, and 150 rows"):
        evaluate(dataset, replace(results, cases=results.cases.assign(rows=75, columns=55)))


@pytest.mark.parametrize("seed", range(20))
def test_a_detector_that_guesses_is_scored_and_not_refused(seed):
    dataset, guesses = scattered(seed, 6 + seed)[0], scattered(100 + seed, 6 + seed)[1]
    assert evaluate(dataset, guesses, bootstrap=0).mean_sensitivity < 0.4


def test_marks_that_hit_nothing_get_a_note():
    dataset, results = worked_example()
    assert "No mark hits" in evaluate(dataset, replace(results, marks=pd.DataFrame(results.marks[4:5]))).notes[0]
