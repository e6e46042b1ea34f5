import numpy as np
import pandas as pd
import pytest

from monai_dbt.core.dataset import NEGATIVE_COLUMNS, Dataset, side_and_view


@pytest.mark.parametrize(
    ("cells", "side", "view"),
    [
        (("lcc",), "left", "cc"),
        (("RMLO1",), "right", "mlo"),
        ((" Left CC ",), "left", "cc"),
        (("R-MLO_2",), "right", "mlo"),
        (("MLO_R",), "right", "mlo"),
        (("CC (L)",), "left", "cc"),
        (("cranio-caudal", "R"), "right", "cc"),
        (("medio-lateral oblique", "LEFT"), "left", "mlo"),
        (("LM", "R"), "right", "lm"),  # The L of latero-medial is no side,
        (("LMO",), None, "lmo"),
        (("XCCL", "R"), "right", "xccl"),  # nor is that of an exaggerated lateral view.
        (("LML",), "left", "ml"),
        (("lcc", "R"), "left", "cc"),
        (("lcc", "B"), "left", "cc"),
        (("cc", "lateral"), None, "cc"),
        (("Spot compression", "L"), "left", "spot compression"),
        ((None, "r"), "right", None),
        ((np.nan, pd.NA), None, None),
        (("", ""), None, None),
    ],
)
def test_side_and_view_as_people_write_them(cells, side, view):
    assert side_and_view(*cells) == {"side": side, "view": view}


def two_cases(**tables):
    cases = pd.DataFrame({"case": ["a", "b"], "image": "x", "patient": "p", "study": 7, "view": ["lcc", None]})
    return Dataset(cases.assign(laterality=[None, "R"]), pd.DataFrame({"case": ["a"]}), **tables)


def test_cases_know_their_exam():
    assert [(case.study, case.side, case.view) for case in two_cases()] == [("7", "left", "cc"), ("7", "right", None)]


def test_negatives_are_empty_by_default_and_follow_their_cases():
    assert two_cases().select(["a"]).negatives.empty
    assert tuple(two_cases().negatives) == NEGATIVE_COLUMNS
    negatives = pd.DataFrame([("a", 1, 2, 3, 4, 5), ("b", 6, 7, 8, 9, 10)], columns=NEGATIVE_COLUMNS)
    assert two_cases(negatives=negatives).select(["b"]).negatives.to_numpy().tolist() == [["b", 6, 7, 8, 9, 10]]
