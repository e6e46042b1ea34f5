"""The coarse pass and reading ahead, with a network that marks bright pixels."""

import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from monai_dbt.core import Case, Volume, Window
from monai_dbt.data import Preparation
from monai_dbt.detectors import Inference, SlicewiseDetector, SlicewiseInferer
from monai_dbt.detectors.slicewise.plan import coarse_passes, plan_passes
from monai_dbt.engines import predict_cases
from monai_dbt.transforms import ApplyWindowd, FitToCanvasd, MergeInDepthd


class Brightest(torch.nn.Conv2d):
    """One box around the brightest pixel of the middle slice, scored by its brightness."""

    def __init__(self):
        super().__init__(1, 1, 1)
        self.seen = 0

    def forward(self, images):
        self.seen += len(images)
        value, place = images[:, 1].flatten(1).max(1)
        centre = torch.stack([place // images.shape[3], place % images.shape[3]], 1) + 0.5
        return torch.cat([centre - 4, centre + 4, (value[:, None] / 15).clamp(0, 1), 0 * centre, 0 * centre], 1)[
            ..., None
        ]


def spot(name, brightness, count=30):
    array = np.full((count, 64, 64), 0.3, np.float32)
    for z, value in brightness.items():
        array[z, 20, 40] = value
    return Case(name, Volume(array, windows=(Window((0, 1)),)))


def detector(fast, **inference):
    return SlicewiseDetector(Brightest(), Preparation(size=(64, 64)), Inference(**inference), fast=fast)


@pytest.mark.parametrize("count", range(3, 40))
def test_every_run_of_three_slices_meets_the_coarse_pass(count):
    seen = {slice_pass.centre for slice_pass in coarse_passes(plan_passes(count, 1, flips=False), 3)}
    assert all(seen & {z, z + 1, z + 2} for z in range(count - 2))


@pytest.mark.parametrize("centre", [1, 12, 13, 14, 28])
def test_a_mass_of_three_slices_keeps_its_box_slice_and_score(centre):
    case = spot("mass", {centre - 1: 0.7, centre: 0.9, centre + 1: 0.7})
    full, fast = detector(False), detector(True)
    columns = ["x", "y", "width", "height", "slice", "score"]
    pd.testing.assert_frame_equal(fast.predict(case)[columns], full.predict(case)[columns])
    assert len(full.predict(case)) == 1 and fast.networks[0].seen == 12


def test_a_closer_look_removes_what_shows_on_one_slice_only():
    fast = detector(True)
    assert fast.predict(spot("speck", {13: 0.9})).empty
    assert fast.networks[0].seen == 12


def test_fused_marks_stay_where_they_are():
    case = spot("mass", {z: 0.3 + 0.6 * np.exp(-(((z - 17) / 4) ** 2)) for z in range(30)})
    full, fast = (detector(each, merge="fusion", flips=True).predict(case).iloc[0] for each in (False, True))
    assert fast[["x", "y", "slice"]].tolist() == pytest.approx(full[["x", "y", "slice"]].tolist(), abs=0.1)
    assert fast["score"] == pytest.approx(full["score"], abs=0.02)


@pytest.mark.parametrize(("step_mm", "passes"), [(0, 12), (2, 15)])
def test_fusion_never_steps_wider_than_three_and_a_half_millimetres(step_mm, passes):
    fast = detector(True, merge="fusion", step_mm=step_mm)
    fast.predict(spot("mass", dict.fromkeys(range(10, 17), 0.9)))
    assert fast.networks[0].seen == passes


def test_the_next_case_is_read_meanwhile_and_keeps_its_own_failure(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    cases = [spot("a", dict.fromkeys([3, 4, 5], 0.8)), spot("blank", {}), spot("b", {8: 0.7, 9: 0.9, 10: 0.7})]
    cases.append(spot("c", {20: 0.7, 21: 0.9, 22: 0.7}))
    ahead, threads = detector(False), {}
    prepare = ahead.prepare
    ahead.prepare = lambda case: threads.update({case.id: threading.current_thread()}) or prepare(case)
    results = predict_cases(ahead, cases, tmp_path)
    assert results.cases["status"].tolist() == ["ok", "failed", "ok", "ok"]
    assert dict(zip(results.marks["case"], results.marks["slice"], strict=True)) == {"a": 3, "b": 9, "c": 21}
    assert threads["a"] is threading.current_thread() is not threads["c"]


@pytest.mark.parametrize(("slice_mm", "passes"), [(1.0, 15 + 2), (0.5, 8 + 2), (0.7, 10 + 2)])
def test_a_models_own_coarse_pass_is_that_of_monais_inferer_too(slice_mm, passes):
    brightness = {z: 0.3 + 0.6 * np.exp(-(((z - 33) * slice_mm / 4) ** 2)) for z in range(60)}
    volume = replace(spot("mass", brightness, 60).image, spacing=(slice_mm, 1.0, 1.0))
    own = detector(False, merge="fusion", step_mm=2, coarse_mm=4.5, min_score=0.1)
    marks = own.predict(volume)
    assert own.networks[0].seen == passes and marks["slice"].tolist() == [33]

    data = FitToCanvasd(size=(64, 64))(ApplyWindowd()({"image": volume}))
    data["pred"] = SlicewiseInferer(own.inference)(data["image"][None], Brightest())[0]
    stepwise = MergeInDepthd(inference=own.inference)(data)["pred"]
    pd.testing.assert_frame_equal(stepwise, marks.drop(columns="case"), atol=0.01, check_dtype=False)  # float16
