import pytest

from monai_dbt.core.errors import InputError
from monai_dbt.detectors.featureless import make_settings


def test_the_paper_recipe_has_the_papers_sizes_in_its_pixels():
    paper = make_settings("paper")
    assert [mm / 0.085 for mm in (*paper.stage_one.sigmas_mm, paper.stage_two.region_mm)] == pytest.approx(
        [56, 96, 256]
    )


def test_changes_reach_either_stage():
    settings = make_settings("paper", agreement=0, scheme="B", bins=None)
    assert (settings.stage_one.agreement, settings.stage_two.scheme, settings.stage_two.bins) == (0, "B", 64)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"recipe": "papr"}, "Did you mean 'paper'"),
        ({"sheme": "B"}, "Did you mean 'scheme'"),
        ({"sigmas_mm": [5, 3]}, "smaller than the second"),
        ({"bins": 1}, "bins"),
        ({"method": "threshold"}, "another scale"),
    ],
)
def test_a_wrong_setting_is_named(changes, words):
    with pytest.raises(InputError, match=words):
        make_settings(**changes)
