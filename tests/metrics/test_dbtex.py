import json

import pandas as pd
import pytest

from monai_dbt import InputError
from monai_dbt.metrics import dbtex_score

LABELS = pd.DataFrame({"StudyUID": "s", "View": ["lcc", "rcc"]})
BOXES = pd.DataFrame({"StudyUID": "s", "View": "lcc", "X": [0, 500], "Y": 0, "Width": 50, "Height": 50})
BOXES = BOXES.assign(Slice=10, VolumeSlices=40)


def predictions(*marks):
    table = pd.DataFrame(marks, columns=["X", "Score"])
    return table.assign(StudyUID="s", View="lcc", Y=0, Width=50, Height=50, Z=8, Depth=4)


def test_the_curve_is_interpolated_between_hits_and_a_repeated_hit_adds_a_point():
    marks = [(0, 9), (900, 8), (900, 7), (900, 5), (900, 4), (500, 3)]
    assert dbtex_score(LABELS, BOXES, predictions(*marks))["sensitivity_at_2_fps_positive"] == 0.75
    score = dbtex_score(LABELS, BOXES, predictions(*marks, (1, 6)))
    assert list(score.values()) == [1, 0.5, 0.5, 0.75, 1, 0.6875]


def test_a_view_in_upper_case_is_another_volume_with_a_warning(caplog):
    assert dbtex_score(LABELS, BOXES, predictions((0, 1)).assign(View="LCC"))["mean_sensitivity_positive"] == 0
    assert "lower case" in caplog.text


def test_no_predictions_score_zero():
    assert set(dbtex_score(LABELS, BOXES, predictions()).values()) == {0}


@pytest.mark.parametrize(
    ("labels", "boxes", "marks", "message"),
    [
        (LABELS, BOXES[:0], predictions((0, 1)), "no lesions"),
        (LABELS[1:], BOXES, predictions((0, 1)), "labels lack"),
        (pd.concat([LABELS, LABELS]), BOXES, predictions((0, 1)), "twice"),
        (LABELS, BOXES, predictions((0, float("nan"))), "'Score' is not a finite"),
    ],
)
def test_bad_tables_are_named(labels, boxes, marks, message):
    with pytest.raises(InputError, match=message):
        dbtex_score(labels, boxes, marks)


@pytest.mark.parametrize("name", ["distinct-scores.csv", "tied-scores.csv", "many-marks.csv"])
def test_the_official_values(real_data, name):
    tables = [pd.read_csv(real_data / f"bcs_dbt_tables/BCS-DBT-{kind}-train-v2.csv") for kind in ("labels", "boxes")]
    expected = json.loads((real_data / "dbtex_scoring/expected.json").read_text())[name]
    assert dbtex_score(*tables, pd.read_csv(real_data / "dbtex_scoring" / name)) == pytest.approx(expected, abs=1e-9)
