import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from monai_dbt import io
from monai_dbt.cli.main import main
from monai_dbt.core import CanvasMap, Case, Detection, InputError, Results, Volume
from monai_dbt.detectors import Detector, load_detector
from monai_dbt.detectors.pairing import find_nipple, nipple_on_canvas, pair_views, read_nipple, with_support
from monai_dbt.engines import predict_cases
from monai_dbt.io.arrays import NumpySource

SPACING = (0.5, 0.25)


def half_disc(centre_mm=90, radius_mm=60, tail=False):
    """A breast of 180 x 100 mm with the chest wall at the left. The tail runs up to the armpit."""
    y, x = (np.arange(360)[:, None] + 0.5) * SPACING[0], (np.arange(400) + 0.5) * SPACING[1]
    return ((np.hypot(y - centre_mm, x) < radius_mm) | (tail & (y < centre_mm) & (x < 30))).astype(np.float32)


@pytest.mark.parametrize("flips", [(), (0,), (1,), (0, 1)])
@pytest.mark.parametrize(("view", "degrees"), [("cc", 0), ("mlo", 20)])
def test_the_nipple_is_the_foremost_point_however_the_image_lies(view, degrees, flips):
    image = half_disc(110, tail=view == "mlo")
    image[10:40, 330:390] = 1  # A label.
    expected = np.array([110 + 60 * np.sin(np.radians(degrees)), 60 * np.cos(np.radians(degrees))])
    expected[list(flips)] = (np.array([180, 100]) - expected)[list(flips)]
    assert np.multiply(find_nipple(np.flip(image, flips), SPACING, view), SPACING) == pytest.approx(expected, abs=2)


@pytest.mark.parametrize("image", [np.ones((50, 40)), np.zeros((1, 1)), np.eye(60)])
def test_an_image_without_a_skin_line_has_no_nipple(image):
    assert find_nipple(image, (1, 1)) is None


def test_a_nipple_on_a_canvas_returns_to_stored_pixels():
    stored, canvas = half_disc()[:, ::-1], CanvasMap((40, 120, 340, 400), (150, 70), mirror=True)
    image = stored[40:340:2, 120::4][:, ::-1]
    assert nipple_on_canvas(image, canvas, (1, *SPACING), "cc") == pytest.approx((180, 160), abs=5)
    assert nipple_on_canvas(image, canvas, (1, *SPACING), None) is None


def test_only_one_slice_is_decoded_though_the_file_has_no_window(tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", np.stack([1000 + 300 * half_disc()[:, ::2]] * 9))
    decoded, decode = [], NumpySource._decode
    monkeypatch.setattr(NumpySource, "_decode", lambda self, *how: decoded.extend(how[0]) or decode(self, *how))
    source = io.open_case(Case("a", tmp_path / "a.npy", pixel_mm=0.5))
    assert read_nipple(source, "cc") == pytest.approx((180, 120), abs=3)
    assert decoded == [4] and source.windows[0].limits is None


def view(name, patient="p", study="s", side="left"):
    image = Volume(half_disc()[None], (1.0, *SPACING))
    return Case(name, image, patient, study=study, side=side, view="mlo" if "mlo" in name else "cc")


def results_with(cases, *marks, failed=()):
    """Each mark is (case, millimetres behind the nipple, score). The nipple is given, at row 180 and column 240."""
    rows = [(case, 240 - mm / SPACING[1] - 5, 175, 10, 10, 0, score) for case, mm, score in marks]
    names = [case.id for case in cases]
    table = pd.DataFrame({"case": names, "status": ["failed" if name in failed else "ok" for name in names]})
    columns = ["case", "x", "y", "width", "height", "slice", "score"]
    return Results(pd.DataFrame(rows, columns=columns), table.assign(nipple_x=240, nipple_y=180))


@pytest.mark.parametrize("shift", [0, -5])
def test_a_worked_example(shift):
    """The best mark takes a good one 4 mm off, not a poor one at its own distance, nor a better one 35 mm off."""
    cases = [view("cc"), view("mlo")]
    marks = [("cc", 10, 0.9), ("cc", 52, 0.3), ("mlo", 14, 0.7), ("mlo", 10, 0.05), ("mlo", 45, 0.8)]
    results = results_with(cases, *((case, mm, score + shift) for case, mm, score in marks))
    paired = pair_views(results, cases).marks
    assert paired["nipple_mm"].tolist() == [10, 52, 14, 10, 45]
    assert paired["pair"].fillna(0).tolist() == [1, 2, 1, 0, 2]
    assert paired["pair_case"].fillna("").tolist() == ["mlo", "mlo", "cc", "", "cc"]
    pd.testing.assert_frame_equal(paired[results.marks.columns], results.marks)


def test_support_in_a_worked_example():
    cases = [view("cc"), view("mlo"), view("cc right", side="right")]
    results = results_with(cases, ("cc", 200, 0.55), ("cc", 10, 0.5), ("mlo", 22, 0.8), ("cc right", 22, 0.3))
    marks = with_support(results, cases).marks
    one_spread = np.exp(-0.5)
    expected = [1 / (1 + np.exp(-0.8 * one_spread)), 0.55, 1 / (1 + np.exp(-0.5 * one_spread) / 4), 0.3]
    assert marks["score"].tolist() == pytest.approx(expected)
    assert marks["single_view_score"].tolist() == [0.5, 0.55, 0.8, 0.3]
    again = with_support(with_support(results, cases), cases).marks
    assert again["score"].tolist() == marks["score"].tolist()


def test_support_needs_probabilities_but_no_marks():
    cases = [view("cc"), view("mlo")]
    assert with_support(results_with(cases), cases).marks.empty
    with pytest.raises(InputError, match="scores from 0 to 1"):
        with_support(results_with(cases, ("cc", 10, -0.1)), cases)


@pytest.mark.parametrize("other", [{"patient": "q"}, {"study": "t"}, {"side": "right"}, {"side": None}, "failed"])
def test_only_answered_views_of_one_breast_in_one_exam_are_paired(other):
    cases = [view("cc"), view("mlo", **({} if other == "failed" else other))]
    results = results_with(cases, ("cc", 10, 0.9), ("mlo", 10, 0.9), failed=["mlo"] * (other == "failed"))
    assert pair_views(results, cases) is results


@pytest.mark.parametrize("seed", range(5))
def test_pairs_are_mutual_near_and_leave_none_that_could_be_made(seed):
    rng, cases = np.random.default_rng(seed), [view(name) for name in ("cc", "cc again", "mlo", "mlo without marks")]
    found = zip(rng.choice(["cc", "cc again", "mlo"], 14), rng.uniform(0, 150, 14), rng.random(14), strict=True)
    marks = pair_views(results_with(cases, *found), cases).marks
    for _, pair in marks.groupby("pair"):
        assert pair["case"].tolist() == pair["pair_case"].tolist()[::-1] and (pair["case"] == "mlo").sum() == 1
        assert np.ptp(pair["nipple_mm"]) <= 30
    free = marks[marks["pair"].isna()]
    mlo, cc = (free.loc[(free["case"] == "mlo") == side, "nipple_mm"].to_numpy() for side in (True, False))
    assert (abs(mlo[:, None] - cc) > 30).all()


def test_a_view_without_a_nipple_is_named_and_left_unpaired(caplog):
    cases = [view("cc"), replace(view("mlo"), image=Volume(np.eye(60)[None], (1.0, 1.0, 1.0)))]
    results = results_with(cases, ("cc", 10, 0.9), ("mlo", 10, 0.9))
    assert pair_views(replace(results, cases=results.cases[["case", "status"]]), cases).marks["pair"].isna().all()
    assert "'mlo' are not paired" in caplog.text


@pytest.fixture(scope="module")
def exams(tmp_path_factory):
    from monai_dbt.data import simulate_cohort

    return simulate_cohort(tmp_path_factory.mktemp("exams"), 2, pixel_mm=0.8, settings="tiny", exams=True)


class Perfect(Detector):
    def __init__(self, dataset):
        self.marks = dataset.lesions.assign(z=0, depth=1, score=1 / (1 + dataset.lesions["mass_number"]))

    def detect(self, case):
        own = self.marks[self.marks["case"] == case.id.split("/")[-1]]
        return Detection(own.drop(columns="case"), io.open_case(case).shape)

    def describe(self):
        return {"model": "perfect"}


@pytest.mark.parametrize("as_dataset", [True, False])
def test_any_detectors_results_hold_pairs_and_scores_of_breasts_and_exams(exams, tmp_path, as_dataset):
    cases = list(exams) if as_dataset else io.find_cases(next(iter(exams)).image.parent)[0]
    predict_cases(Perfect(exams), cases, tmp_path)
    marks = io.read_results(tmp_path).marks
    assert marks["pair"].tolist() == marks["mass_number"].tolist()
    assert (marks["pair_case"].str[:13] == marks["case"].str[:13]).all() and (marks["pair_case"] != marks["case"]).all()
    breasts, studies = (pd.read_csv(tmp_path / name) for name in ("breasts.csv", "exams.csv"))
    assert breasts[["views", "score"]].to_numpy().tolist() == [[2, 0.5], [2, 0.5], [2, 0], [2, 0]]
    assert studies[["views", "score"]].to_numpy().tolist() == [[4, 0.5], [4, 0.5]]


def test_support_stays_the_same_when_run_again_and_when_a_view_leaves(exams, tiny_featureless, tmp_path):
    folder, out = shutil.copytree(next(iter(exams)).image.parent, tmp_path / "in"), tmp_path / "out"
    command = ["predict", str(tiny_featureless), str(folder), "--out", str(out), "--support"]
    assert main(command) == 0
    first = io.read_results(out).marks.sort_values(["case", "score"], ignore_index=True)
    assert (first["score"] >= first["single_view_score"]).all() and (first["score"] > first["single_view_score"]).any()
    (folder / "exam0-00000-lcc.dcm").unlink()
    assert main(command) == 0
    pd.testing.assert_frame_equal(io.read_results(out).marks.sort_values(["case", "score"], ignore_index=True), first)
    assert not (out / "earlier").exists()


@pytest.mark.parametrize("model", ["tiny_featureless", "tiny_run"])
def test_our_detectors_give_the_nipple_without_reading_again(exams, model, request, tmp_path, monkeypatch):
    cases, detector = list(exams)[:4], load_detector(request.getfixturevalue(model))
    expected = [read_nipple(io.open_case(case), case.view) for case in cases]
    monkeypatch.delattr("monai_dbt.detectors.pairing.read_nipple")
    results = predict_cases(detector, cases, tmp_path)
    assert results.cases[["nipple_y", "nipple_x"]].to_numpy() == pytest.approx(np.array(expected), abs=2)
    assert results.marks["nipple_mm"].notna().all()
