import numpy as np
import pytest
import torch
from torchvision.ops import nms

from monai_dbt.metrics import fuse_in_depth, merge_runs, suppress

COLUMNS = ["x", "y", "width", "height", "slice", "z", "depth", "score"]


def columns(rows):
    """Rows of (row0, col0, row1, col1, score, slice)."""
    rows = np.array(rows, float).reshape(-1, 6)
    return rows[:, :4], rows[:, 4], rows[:, 5].astype(int)


def random_boxes(rng, count):
    start = rng.uniform(0, 30, (count, 2))
    return np.hstack([start, start + rng.uniform(15, 25, (count, 2))])


def test_a_run_of_three_becomes_its_union_with_the_top_score_and_a_run_of_two_is_dropped():
    run = [(10, 20, 30, 50, 0.5, 4), (12, 20, 32, 50, 0.8, 5), (10, 18, 30, 48, 0.6, 6)]
    short = [(70, 70, 90, 90, 0.99, 4), (70, 70, 90, 90, 0.99, 5), (70, 70, 90, 90, 0.99, 7)]
    marks = merge_runs(*columns(run + short), slice_count=10)
    assert marks[COLUMNS].to_numpy().tolist() == [[18, 10, 32, 22, 5, 4, 3, 0.8]] and marks.index.tolist() == [1]


def test_an_iou_of_exactly_a_half_does_not_link():
    assert merge_runs(*columns([(0, 0, 10, 10, 1, 0), (0, 0, 10, 20, 1, 1), (0, 0, 10, 20, 1, 2)]), 9).empty


def test_links_are_one_to_one_by_best_overlap():
    rows = [(0, 0, 10, 10, 0.1, 0), (0, 0, 10, 13, 0.9, 1), (0, 0, 10, 11, 0.2, 1), (0, 0, 10, 10, 0.3, 2)]
    assert merge_runs(*columns(rows), 9)[["width", "score"]].to_numpy().tolist() == [[11, 0.3]]


def test_a_thin_volume_keeps_runs_through_all_of_it():
    assert len(merge_runs(*columns([(0, 0, 9, 9, 0.5, 0)]), slice_count=1)) == 1


@pytest.mark.parametrize("seed", range(10))
def test_every_box_is_in_exactly_one_run_whatever_the_order(seed):
    rng = np.random.default_rng(seed)
    boxes, scores, slices, order = random_boxes(rng, 60), rng.random(60), rng.integers(0, 8, 60), rng.permutation(60)
    marks = merge_runs(boxes, scores, slices, 8, min_run=1)
    assert marks["depth"].sum() == 60
    np.testing.assert_array_equal(marks, merge_runs(boxes[order], scores[order], slices[order], 8, min_run=1))


@pytest.mark.parametrize("seed", range(10))
def test_suppression_equals_torchvision(seed):
    rng = np.random.default_rng(seed)
    boxes, scores = random_boxes(rng, 80), rng.random(80)
    assert suppress(boxes, scores).tolist() == nms(torch.tensor(boxes), torch.tensor(scores), 0.5).tolist()


def test_fusion_prefers_support_to_a_lone_high_score_and_absorbs_echoes():
    mass = [(10, 10, 30, 40, 0.6, z) for z in range(8, 23)] + [(11, 10, 31, 40, 0.2, 35)]
    marks = fuse_in_depth(*columns([*mass, (60, 60, 80, 80, 0.9, 20)]), look_slices=range(40))
    assert marks[["x", "slice"]].round(6).to_numpy().tolist() == [[10, 15], [60, 20]]
    assert marks["score"].tolist() == pytest.approx([0.6, 0.9 / (2.5 * np.sqrt(2 * np.pi))], abs=0.002)
    assert marks[["z", "depth"]].iloc[0].tolist() == [9, 13]


def test_echoes_on_one_side_lengthen_a_mark_and_do_not_move_it():
    rows = [(10, 10, 30, 30, 0.8 if 11 <= z <= 19 else 0.6, z) for z in range(5, 40)]
    (mark,) = fuse_in_depth(*columns(rows), look_slices=range(50), peak_share=0.85).itertuples()
    assert mark.slice == 15 and mark.depth > 25


def test_masses_far_apart_in_depth_stay_two():
    rows = [(10, 10, 30, 30, 0.7, z) for z in (*range(3, 10), *range(50, 57))]
    assert sorted(fuse_in_depth(*columns(rows), look_slices=range(60))["slice"]) == [6, 53]


def test_passes_over_one_slice_are_averaged_and_a_silent_one_votes_zero():
    rows = [(0, 0, 10, 10, 0.8, 0), (0, 0, 10, 10, 0.7, 0), (0, 0, 10, 10, 0.4, 2)]
    assert fuse_in_depth(*columns(rows), look_slices=[0] * 4)["score"].tolist() == pytest.approx([0.3])


def test_no_boxes_give_an_empty_table():
    assert list(merge_runs(*columns([]), 5)) == list(fuse_in_depth(*columns([]), range(5))) == COLUMNS


def profile_of(*masses, slice_mm=1.0, noise=0.0, seed=0):
    """A box on every slice, whose score falls slowly away from each (depth in mm, score) as echoes do."""
    depths = np.arange(0, 70, slice_mm)
    scores = np.max([top / (1 + ((depths - centre) / 12) ** 2) for centre, top in masses], axis=0)
    scores = scores + np.random.default_rng(seed).normal(0, noise, len(depths))
    return columns([(10, 10, 30, 30, score, z) for z, score in enumerate(scores.clip(0.05, 1))])


@pytest.mark.parametrize("slice_mm", [0.5, 1.0, 2.0])
@pytest.mark.parametrize(("gap", "second"), [(20, 0.8), (25, 0.85), (30, 0.6), (-20, 0.9)])
def test_two_masses_above_one_another_are_two_marks(gap, second, slice_mm):
    found = profile_of((32, 0.85), (32 + gap, second), slice_mm=slice_mm)
    count = len(found[0])
    for marks in (
        fuse_in_depth(*found, range(count), slice_mm, peak_share=0.85),
        merge_runs(*found, count, slice_mm=slice_mm),
    ):
        strong = marks[marks["score"] > 0.3]
        assert sorted(strong["slice"] * slice_mm) == pytest.approx(sorted([32, 32 + gap]), abs=1.5)


def test_a_faint_mass_clear_of_a_strong_one_is_a_mark():
    rows = [(10, 10, 30, 30, score, z) for score, first in ((0.9, 10), (0.35, 32)) for z in range(first, first + 9)]
    assert fuse_in_depth(*columns(rows), range(60))["slice"].tolist() == [14, 36]


@pytest.mark.parametrize("seed", range(10))
def test_one_mass_with_noisy_echoes_stays_one_mark(seed):
    found = profile_of((35, 0.85), noise=0.08, seed=seed)
    assert len(merge_runs(*found, 70)) == 1
    assert (fuse_in_depth(*found, range(70))["score"] > 0.2).sum() == 1
