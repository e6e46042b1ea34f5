import math

import pandas as pd
import pytest

from monai_dbt.core.results import cautions, marks_to_show, operating_threshold

MARKS = pd.DataFrame({"score": [number / 50 for number in range(45)]})


def model(per, score=0.5):
    return {"threshold": {"score": score, "per": per}}


@pytest.mark.parametrize(
    ("about", "slices", "given", "count", "words"),
    [
        (model("volume", 0.8), 60, None, 5, "5 of 45 marks: those with a score from 0.8"),
        (model("volume", 0.9), 60, None, 0, "0 of 45"),
        (model("volume"), 60, None, 10, "more than 10"),
        (model("slice", 0.8), 1, None, 5, "those with"),
        (model("slice", 0.8), 60, None, 3, "for single slices"),
        (model("slice", 0.87), 60, None, 1, "for single slices"),
        ({"threshold": None}, 60, None, 3, "no operating threshold"),
        ({"threshold": 0.3}, 60, None, 3, "no operating threshold"),
        (model("slice"), 60, 0.0, 45, "45 of 45"),
    ],
)
def test_viewers_are_never_flooded_and_are_told_what_is_left_out(about, slices, given, count, words):
    shown, sentence = marks_to_show(MARKS, about, slices, given)
    assert shown["score"].tolist() == MARKS["score"].tolist()[::-1][:count]
    assert words in sentence


def test_a_threshold_for_slices_suits_no_volume():
    assert [operating_threshold(model("slice"), slices) for slices in (1, 2, math.nan)] == [0.5, None, None]
    assert [operating_threshold(model("volume"), slices) for slices in (1, 2, math.nan)] == [0.5] * 3


def test_cautions_follow_the_training_data():
    assert cautions({}) == cautions({"trained_on": None}) == cautions({"trained_on": {"simulated": False}}) == []
    simulated, slices = cautions({"trained_on": {"simulated": True, "single_slices": True}})
    assert "simulated" in simulated and "single slices" in slices
    assert cautions(model("slice")) == [slices]  # a stored model that lacks the fact
    assert cautions(model("slice") | {"trained_on": {"single_slices": False}}) == []
