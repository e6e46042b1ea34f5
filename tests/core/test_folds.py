import pytest

from benchmarks.simulated_marks import simulate_marks
from monai_dbt import InputError
from monai_dbt.core.folds import draw_folds, fold_numbers
from tests.studies import worked_example


def test_patients_stay_whole_and_are_dealt_out_evenly():
    dataset, _ = simulate_marks(42, 0)
    dataset.cases.loc[83, "labelled"] = False
    cases = draw_folds(dataset, 4).cases
    assert cases["fold"].isna().tolist() == [False] * 83 + [True]
    assert (cases.groupby("patient")["fold"].nunique() == 1).all()
    assert sorted(cases.groupby("fold")["patient"].nunique()) == [10, 10, 11, 11]
    assert sorted(cases[cases["case"].isin(dataset.lesions["case"])].groupby("fold")["patient"].nunique()) == [
        5,
        5,
        5,
        6,
    ]
    assert cases.equals(draw_folds(dataset, 4).cases)


def test_a_fold_without_lesions_is_refused():
    assert fold_numbers(worked_example(fold=[3, 1, 1, 3])[0]) == [1, 3]
    with pytest.raises(InputError, match="no lesion in fold 2"):
        fold_numbers(worked_example(fold=[0, 1, 1, 2])[0])
    with pytest.raises(InputError, match="3 patients with lesions"):
        draw_folds(worked_example()[0], 4)
