from dataclasses import replace

import pandas as pd
import pytest
from PIL import Image

import monai_dbt
from monai_dbt import io
from monai_dbt.cli.main import main
from monai_dbt.core.errors import InputError
from monai_dbt.engines import rescore_results
from tests.studies import BOX, results_of


@pytest.fixture(scope="module")
def given(tiny_featureless, tiny_cohort):
    """The model, the dataset, and the model's own results with a wrong score, as another detector's."""
    results = io.read_results(tiny_featureless / "eval")
    marks = results.marks[[*BOX, "z", "depth"]].assign(score=0.5, kept="yes")
    return monai_dbt.load_detector(tiny_featureless), io.read_dataset(tiny_cohort), replace(results, marks=marks)


def test_any_marks_get_the_index_that_the_detector_gives_there(given, tiny_featureless, tmp_path):
    marks = rescore_results(*given, tmp_path).marks.merge(io.read_results(tiny_featureless / "eval").marks, on=BOX)
    assert len(marks) == len(given[2].marks) and set(marks["kept"]) == {"yes"} and set(marks["first_score_x"]) == {0.5}
    assert marks["score_x"].tolist() == pytest.approx(marks["decision_index_y"].tolist())


def test_a_failed_case_stays_failed_and_a_stray_mark_fails_its_case(given, tmp_path):
    detector, dataset, _ = given
    cases = dataset.cases["case"][:3].tolist()
    results = results_of(cases, [(cases[1], 9000, 5, 9, 9, 3, 0.5)], ["failed", "ok", "ok"])
    status = rescore_results(detector, dataset, results, tmp_path).cases.set_index("case")["status"]
    assert status[cases].tolist() == ["failed", "failed", "ok"]


def test_the_blend_is_fitted_on_other_patients_only(given, tmp_path):
    _, dataset, results = given
    with pytest.raises(InputError, match="shares 2 patients"):
        rescore_results(*given, tmp_path, calibration=results)
    others = dataset.split("train")
    hits = others.lesions[BOX].assign(score=0.9)
    marks = pd.concat([hits, hits.assign(x=0, y=0, score=0.1)]).to_numpy().tolist()
    blended = rescore_results(*given, tmp_path, results_of(others.cases["case"], marks))
    assert blended.about["blend"]["weights"]["first_score"] > 0 and blended.marks["score"].between(0, 1).all()
    assert 0 < blended.about["threshold"]["score"] < 1 and blended.about["trained_on"]["simulated"]


def test_the_commands(tiny_featureless, tiny_cohort, tmp_path):
    inputs = [str(tiny_featureless), str(tiny_cohort)]
    rescore = ["rescore", *inputs, str(tiny_featureless / "eval"), "--out"]
    assert main([*rescore, str(tiny_featureless / "eval")]) == 2
    assert main([*rescore, str(tmp_path / "new")]) == 0
    case = io.read_results(tmp_path / "new").marks["case"][0]
    explain = ["explain", *inputs, "--case", case, "--results", str(tmp_path / "new")]
    assert main([*explain, "--out", str(tmp_path / "similar.png")]) == 0
    with Image.open(tmp_path / "similar.png") as picture:
        assert picture.width > 4 * picture.height
