from dataclasses import replace

import numpy as np
import pytest

from monai_dbt.metrics import exam_scores
from tests.studies import dataset_of, results_of

VIEWS = {"patient": list("ppppqq"), "study": ["1"] * 6, "view": ["lcc", "LMLO", "rcc", "rmlo", "lcc", "lmlo"]}


def marked(status="ok", **scores):
    return results_of("abcdef", [(case, 0, 0, 5, 5, 1, score) for case, score in scores.items()], status)


def rows(table):
    return table.drop(columns="study").astype(object).where(table.notna(), None).to_numpy().tolist()


@pytest.mark.parametrize("form", [lambda dataset: dataset, list])
def test_breasts_and_exams_take_their_highest_mark(form):
    cases, results = form(dataset_of("abcdef", [], **VIEWS)), marked(a=0.3, b=0.7, e=0.8)
    assert rows(exam_scores(results, cases, "breast")) == [
        ["q", "left", 2, "ok", 0.8, "e"],
        ["p", "left", 2, "ok", 0.7, "b"],
        ["p", "right", 2, "ok", 0, None],
    ]
    assert rows(exam_scores(results, cases)) == [["q", 2, "ok", 0.8, "e"], ["p", 4, "ok", 0.7, "b"]]


def test_a_failed_or_missing_view_gives_no_score_and_an_untouched_exam_no_row():
    results = marked(["ok", "failed", "ok", "ok", "ok", "ok"], a=0.1)
    scores = exam_scores(replace(results, cases=results.cases[:3]), dataset_of("abcdef", [], **VIEWS), "breast")
    assert scores["status"].tolist() == ["incomplete"] * 2 and scores["score"].isna().all()


def test_no_mark_scores_below_every_mark():
    scores = exam_scores(marked(a=-2.5, b=0.0))
    assert scores["score"].tolist() == [0, -2.5, -3, -3, -3, -3]


def test_the_results_own_columns_do_and_a_failed_view_of_unknown_side_holds_back_its_exam():
    results = marked(["ok", "ok", "failed", "ok", "ok", "skipped"], a=0.2, d=0.4)
    cases = results.cases.assign(study=list("111222"), side=["left", "right", np.nan, "left", "left", "left"])
    scores = exam_scores(replace(results, cases=cases), per="breast")
    assert scores[["study", "views", "status"]].to_numpy().tolist() == [["2", 2, "ok"], *[["1", 1, "incomplete"]] * 3]
