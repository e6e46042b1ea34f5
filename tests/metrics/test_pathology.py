from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import mannwhitneyu

from monai_dbt.core.pathology import read_pathology
from monai_dbt.metrics import compare, evaluate, summarise
from tests.studies import dataset_of, results_of

CASES = [f"{patient}-{view}" for patient in "pqr" for view in ("lcc", "lmlo", "rcc", "rmlo")]
SCORES = {"p-lcc": 0.3, "p-lmlo": 0.9, "q-rcc": 0.5, "q-lcc": 0.55, "r-lmlo": 0.6, "p-rcc": 0.2}


def study(status="ok", **columns):
    """Cancers in p's left breast (0.9) and q's right (0.5), and a benign lesion in r's left (0.6).

    The other breasts score 0.2, 0.55 and nothing. So 6 of 8 pairs of breasts are in order, and 1 of 2 pairs of exams.
    """
    lesions = [(case, 10, 10, 9, 9, 1) for case in ("p-lcc", "p-lmlo", "q-rcc", "r-lmlo")]
    columns = {"patient": [case[0] for case in CASES], "view": [case[2:] for case in CASES], **columns}
    marks = [(case, 10, 10, 9, 9, 1, score) for case, score in SCORES.items()]
    return dataset_of(CASES, lesions, **columns), results_of(CASES, marks, status)


def by_breast(*words):
    return np.repeat(words, 2)


def areas(dataset, results):
    pathology = evaluate(dataset, results, bootstrap=0).pathology
    return {per: roc.area.value for per, roc in pathology.rocs.items()}, " ".join(pathology.notes)


LESIONS = {"lesion_pathology": ["cancer", "cancer", "Malignant", "benign"]}


@pytest.mark.parametrize(
    "columns",
    [
        LESIONS,
        {"pathology": by_breast("IDC", "normal", "", "Invasive lobular carcinoma", "fibroadenoma", "n/a")},
        {" Pathology": by_breast(1.0, 0, 0, 1, 0, np.nan)},
        {"label": by_breast("cancer", "normal", "normal", "cancer", "benign", "actionable")},
        {"pathology": by_breast("M", "", "", "\uff2d", "B", ""), **LESIONS},
    ],
)
def test_a_worked_example_however_it_is_written(columns):
    assert areas(*study(**columns)) == ({"breast": 0.75, "exam": 0.5}, "")


@pytest.mark.parametrize(
    ("meaning", "cells"),
    [
        ("cancer", ["MALIGNANT", "DCIS, grade 2", "IDC + DCIS", "B5b", "triple-negative breast cancer", "True"]),
        ("other", ["BENIGN_WITHOUT_CALLBACK", "non-malignant", "No evidence of malignancy", "LCIS", "benign (cyst)"]),
        ("unknown", ["probably benign", "rule out carcinoma", "cancer?", "benign/malignant", "pending", "invasive"]),
        ("unknown", ["not benign", "no DCIS", "history of cancer", "?", "4", "malignnat"]),
        ("empty", ["", " - ", "N/A"]),
    ],
)
def test_words_are_read_and_never_guessed_at(meaning, cells):
    assert [read_pathology(cell) for cell in cells] == [meaning] * len(cells)


def test_without_pathology_there_is_no_curve():
    assert summarise(evaluate(*study(label=range(12)), bootstrap=0))["pathology"] is None
    found, notes = areas(*study(lesion_pathology="benign"))
    assert not found and "none have cancer" in notes
    assert "'2'" in areas(*study(pathology=by_breast(2, 0, 0, 2, 1, 0)))[1]


@pytest.mark.parametrize(
    ("columns", "expected", "named"),
    [
        ({"lesion_pathology": ["cancer", "cancer", "cancer", "pending"]}, 5 / 6, "not understood: 'pending'"),
        ({"lesion_pathology": ["cancer", "cancer", "cancer", ""]}, 5 / 6, "not given: 'r-lcc', 'r-lmlo'"),
        ({"pathology": by_breast("", "", "", "benign", "", ""), **LESIONS}, 1, "none: 'q-rcc', 'q-rmlo'"),
        ({"pathology": ["cancer"] * 8 + ["benign"] * 4}, 3 / 4, "only the other breast has a lesion: 'p-rcc'"),
        ({"labelled": [case != "q-lmlo" for case in CASES], **LESIONS}, 5 / 6, "never a negative: 'q-lcc'"),
        ({"status": ["failed" if case == "q-rmlo" else "ok" for case in CASES], **LESIONS}, 1, "a view failed"),
    ],
)
def test_what_cannot_be_judged_is_left_out_and_named(columns, expected, named):
    found, notes = areas(*study(**columns))
    assert found["breast"] == pytest.approx(expected) and named in notes


def test_an_unlabelled_view_of_a_cancer_still_adds_its_marks():
    dataset, results = study(labelled=[case != "q-rmlo" for case in CASES], **LESIONS)
    marks = results.marks.replace({"case": {"p-lmlo": "q-rmlo"}})
    table = evaluate(dataset, replace(results, marks=marks), bootstrap=0).pathology.rocs["breast"].table
    assert table.loc[table["cancer"], "score"].tolist() == [0.3, 0.9]


def test_a_comparison_keeps_to_the_breasts_that_all_answered():
    dataset, whole = study(**LESIONS)
    broken = study(["failed" if case == "q-rmlo" else "ok" for case in CASES])[1]
    means = compare(dataset, {"whole": whole, "broken": broken}, bootstrap=100).means()
    assert means.query("figure == 'cancer_auc_breast'")["value"].tolist() == [1, 1]


def test_the_area_is_mann_and_whitney_s_and_views_add_no_confidence():
    random, count = np.random.default_rng(0), 60
    cancer = np.arange(count) % 3 == 0
    scores = (cancer + random.normal(size=count)).round(1)

    def area(views):
        cases = [f"{number:02}-{view}" for number in range(count) for view in views]
        columns = {"patient": [case[:2] for case in cases], "view": [case[3:] for case in cases]}
        dataset = dataset_of(cases, [(c, 0, 0, 9, 9, 1) for c in cases], **columns)
        dataset.cases["pathology"] = np.repeat(np.where(cancer, "cancer", "benign"), len(views))
        marks = [(c, 0, 0, 9, 9, 1, scores[int(c[:2])]) for c in cases]
        return summarise(evaluate(dataset, results_of(cases, marks), bootstrap=200))["pathology"]["breast"]["roc_area"]

    once = area(["lcc"])
    assert once["value"] == pytest.approx(mannwhitneyu(scores[cancer], scores[~cancer]).statistic / 20 / 40)
    assert once["low"] < once["value"] < once["high"] and area(["lcc", "lmlo", "rcc", "rmlo"]) == pytest.approx(once)
