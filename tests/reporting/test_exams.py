from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from monai_dbt.core import Case
from monai_dbt.reporting.exams import MOST_VIEWS, group_exams, hang
from tests.studies import results_of


def grouped(cases, **columns):
    results = results_of([case.id for case in cases], [])
    for name, values in columns.items():
        results.cases[name] = values
    return {exam.name: [view.label for view in exam.views] for exam in group_exams(cases, results)}


def test_a_patient_s_study_hangs_right_before_left_and_cc_before_mlo():
    views = [("left", "mlo"), ("left", "cc"), ("right", "xccl"), ("right", "mlo"), ("right", "cc")]
    cases = [Case(str(i), Path(), "p", study="1", side=side, view=view) for i, (side, view) in enumerate(views)]
    others = [Case("later", Path(), "p", study="2", side="left"), Case("other", Path(), "q", study="1")]
    assert grouped([*cases, *others]) == {
        "p / 1": ["R CC", "L CC", "R MLO", "L MLO", "R XCCL"],
        "later": ["L, view unknown"],
        "other": ["Side and view unknown"],
    }


def test_scanned_files_take_their_exam_from_the_results():
    cases = [Case(name, Path()) for name in ("x/y/1", "x/y/2", "z")]
    found = grouped(cases, study=["1.2.3.4", "1.2.3.4", None], side=["left", "right", None], view="cc")
    assert found == {"x/y": ["R CC", "L CC"], "z": ["CC, side unknown"]}


def test_a_collection_under_one_study_is_not_one_exam():
    assert len(grouped([Case(str(i), Path(), study="trial") for i in range(MOST_VIEWS + 1)])) == MOST_VIEWS + 1


@pytest.mark.parametrize(
    ("form", "side", "tissue", "note"),
    [
        ("DICOM", "left", slice(0, 30), ""),
        ("DICOM", "right", slice(0, 30), "turned by 180°"),
        ("picture", "left", slice(30, 60), "mirrored"),
        ("picture", None, slice(30, 60), ""),
        ("DICOM", "left", slice(0, 60), ""),
    ],
)
def test_the_chest_wall_goes_to_the_side_s_edge_only_where_it_is_clear(form, side, tissue, note):
    grey = np.zeros((80, 60))
    grey[10:70, tissue] = 0.4
    assert hang(SimpleNamespace(format=form, shape=(9, 80, 60)), grey, side).note == note
