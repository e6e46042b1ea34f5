import math

import numpy as np
import pandas as pd
import pytest

from monai_dbt import InputError
from monai_dbt.metrics import assign_marks
from tests.studies import BOX

LESION = ("a", 100, 200, 40, 20, 10)


def hits(mark, rule, slices=40, lesion=LESION, **columns):
    lesions = pd.DataFrame([lesion], columns=BOX).assign(**columns)
    return assign_marks(pd.DataFrame([mark], columns=BOX), lesions, np.array([slices]), rule)[0] == 0


@pytest.mark.parametrize(
    ("rule", "mark", "expected"),
    [
        ("centre", ("a", 99, 199, 2, 2, 10), True),  # the box is half-open
        ("centre", ("a", 139, 209, 2, 2, 10), False),
        ("centre", ("a", 109, 229, 2, 2, 10), False),  # x and y are not exchanged
        ("centre", ("a", 100, 200, 40, 20, 20), True),
        ("centre", ("a", 100, 200, 40, 20, 21), False),
        ("centre", ("b", 100, 200, 40, 20, 10), False),
        ("dbtex", ("a", 160, 280, 40, 20, 0), True),  # exactly 100 pixels away
        ("dbtex", ("a", 161, 280, 40, 20, 10), False),
        ("iou", ("a", 100, 200, 12, 20, 10), False),  # exactly 0.3
        ("iou", ("a", 100, 200, 13, 20, 10), True),
    ],
)
def test_the_edges_of_each_rule(rule, mark, expected):
    assert hits(mark, rule) == expected


def test_a_known_depth_replaces_the_quarter_except_under_dbtex():
    assert [hits(("a", 100, 200, 40, 20, z), "centre", depth=5) for z in (7, 8, 12, 13)] == [False, True, True, False]
    assert hits(("a", 100, 200, 40, 20, 20), "dbtex", depth=5)


def test_an_unknown_slice_count_is_refused_only_where_it_decides():
    assert hits(LESION, "centre", np.nan)
    with pytest.raises(InputError, match="number of slices of case 'a'"):
        hits(("a", 100, 200, 40, 20, 11), "centre", np.nan)


def test_an_unknown_rule_is_named():
    with pytest.raises(InputError, match="Did you mean 'centre'"):
        hits(LESION, "center")


def plain_assignment(mark, lesions, rule):
    options = []
    for position, lesion in enumerate(lesions):
        dx, dy = (mark[a] + mark[s] / 2 - lesion[a] - lesion[s] / 2 for a, s in (("x", "width"), ("y", "height")))
        dz = mark["slice"] - lesion["slice"]
        overlap = math.prod(
            max(0, min(mark[a] + mark[s], lesion[a] + lesion[s]) - max(mark[a], lesion[a]))
            for a, s in (("x", "width"), ("y", "height"))
        )
        iou = overlap / (mark["width"] * mark["height"] + lesion["width"] * lesion["height"] - overlap)
        near = {
            "centre": -lesion["width"] <= 2 * dx < lesion["width"] and -lesion["height"] <= 2 * dy < lesion["height"],
            "dbtex": math.hypot(dx, dy) <= max(100, math.hypot(lesion["width"], lesion["height"]) / 2),
            "iou": iou > 0.3,
        }[rule]
        if near and abs(dz) <= 5 and mark["case"] == lesion["case"]:
            options.append((lesion["ignore"], -iou if rule == "iou" else math.hypot(dx, dy, dz), position))
    return min(options, default=(-1,))[-1]


@pytest.mark.parametrize("rule", ["centre", "dbtex", "iou"])
def test_random_boxes_match_a_plain_loop(rule):
    random = np.random.default_rng(1)
    marks, lesions = (
        pd.DataFrame(random.integers([0, 0, 0, 60, 60, 0], [5, 200, 200, 250, 250, 20], (n, 6)), columns=BOX)
        for n in (400, 25)
    )
    lesions["ignore"] = random.random(25) < 0.3
    expected = [plain_assignment(mark, lesions.to_dict("records"), rule) for mark in marks.to_dict("records")]
    assert 50 < (np.array(expected) >= 0).sum() < 390
    assert assign_marks(marks, lesions, np.full(25, 20), rule).tolist() == expected
