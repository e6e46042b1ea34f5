import pytest

from benchmarks.simulated_marks import simulate_marks
from monai_dbt import InputError
from monai_dbt.core import limit_normals, make_splits
from monai_dbt.core.splits import draw_folds, fold_numbers
from tests.studies import dataset_of, worked_example


def study(**columns):
    """Forty cases of twenty patients; the first ten patients have a lesion in one view."""
    names = [f"c{i}" for i in range(40)]
    lesions = [(name, 1, 1, 5, 5, 0) for name in names[:20:2]]
    return dataset_of(names, lesions, patient=[f"p{i // 2}" for i in range(40)], **columns)


def patients(part):
    return set(part.cases["patient"])


@pytest.mark.parametrize("seed", range(8))
def test_drawn_splits_share_no_patient_and_each_has_lesions(seed):
    splits = make_splits(study(), seed)
    parts = [splits.train, splits.val, splits.scored]
    assert sum(len(patients(part)) for part in parts) == 20 and sum(map(len, parts)) == 40
    assert all(len(part.lesions) for part in parts) and splits.table().equals(make_splits(study(), seed).table())


def test_a_scored_val_split_is_never_selected_on():
    dataset = study(split=(["train"] * 6 + ["val"] * 2) * 5)
    selecting, fixed = make_splits(dataset), make_splits(dataset, selects=False)
    assert selecting.scored_name == "val" and not patients(selecting.val) & patients(selecting.scored)
    assert len(fixed.train) == 30 and len(selecting.train) + len(selecting.val) == 30
    for splits in (selecting, fixed):
        assert splits.table().set_index("case")["split"].to_dict() == dataset.cases.set_index("case")["split"].to_dict()


def test_a_fold_is_scored_and_the_others_train():
    splits = make_splits(study(fold=[i // 2 % 3 for i in range(40)]), fold=1, selects=False)
    assert set(splits.scored.cases["fold"]) == {1} and set(splits.train.cases["fold"]) == {0, 2} and not len(splits.val)


def test_unlabelled_cases_are_in_no_split():
    assert len(make_splits(study(labelled=[i < 30 for i in range(40)])).table()) == 30


@pytest.mark.parametrize(
    ("columns", "fold", "message"),
    [
        ({"split": "train"}, None, "val split of 'study' has no labelled cases"),
        ({"split": ["test"] * 20 + ["train"] * 20}, None, "train split of 'study' has no lesions"),
        ({}, 0, "needs a fold column"),
        ({"fold": [i // 20 for i in range(40)]}, 5, "no fold 5; its folds are 0, 1"),
    ],
)
def test_an_unusable_split_names_its_cause(columns, fold, message):
    with pytest.raises(InputError, match=message):
        make_splits(study(**columns), fold=fold)


def test_normal_cases_are_limited_and_no_lesion_is_lost():
    limited = limit_normals(study(), 1.5)
    assert len(limited) == 25 and len(limited.lesions) == 10


@pytest.mark.parametrize("count", [-1, "two", float("nan")])
def test_a_wrong_number_of_normal_cases_is_refused(count):
    with pytest.raises(InputError, match="0 or more"):
        limit_normals(study(), count)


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
