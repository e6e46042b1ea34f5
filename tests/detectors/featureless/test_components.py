import numpy as np
import pytest

from monai_dbt.detectors.featureless.components import components_in_focus


def starburst(plane=4):
    """A 9 x 5 patch seen in three views, which slide a row apart with each plane."""
    votes = np.zeros((12, 50, 20))
    for z in range(12):
        for slope in (-1, 0, 1):
            top = 20 + slope * (z - plane)
            votes[z, top : top + 9, 3:8] += 1 / 3
    return votes


@pytest.mark.parametrize(("agreement", "rule"), [(0, "least_area"), (0.9, "greatest_area")])
def test_both_readings_find_the_plane_of_focus(agreement, rule):
    boxes, planes, scores = components_in_focus(starburst(), agreement, rule)
    assert boxes.tolist() == [[20, 3, 29, 8]]
    assert planes.tolist() == [4]
    assert scores == pytest.approx([1])


def test_least_area_finds_a_spindles_tip():
    assert components_in_focus(starburst(), 0.9, "least_area")[1].tolist() in ([0], [8])


def test_voxels_that_share_a_corner_are_one_component():
    votes = np.zeros((3, 5, 5))
    votes[0, 0, 0] = votes[1, 1, 1] = votes[1, 3, 3] = 1
    assert len(components_in_focus(votes)[0]) == 2


def test_no_votes_give_no_components():
    assert components_in_focus(np.zeros((2, 3, 4)))[0].shape == (0, 4)
