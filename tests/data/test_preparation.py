from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.clinical_volume import write_clinical_volume
from monai_dbt import InputError
from monai_dbt.core import Case, Volume, Window
from monai_dbt.data import Preparation, VolumeCache, prepare_volume
from monai_dbt.data.preparation import windowed_on
from monai_dbt.io import open_case

CPU = torch.device("cpu")


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", ">u2", "i4", "f4"])
def test_windows_looked_up_on_a_device_are_the_volumes_own(dtype):
    array = np.random.default_rng(0).integers(-100, 128, (3, 6, 9)).astype(dtype)
    windows = (Window((-20, 90), padding=(0, 4)), Window((10, 60), sigmoid=True, invert=True), Window(slope=2.0))
    volume = Volume(array[:, 1:, ::-2], windows=windows)
    np.testing.assert_allclose(windowed_on(CPU, volume), volume.windowed(), atol=1e-6)


def test_preparation_on_a_device_equals_the_ordinary_one_in_any_frame_order():
    rng = np.random.default_rng(0)
    array = rng.integers(200, 900, (37, 50, 40)).astype(np.uint16)
    array[:, :, :15] = 0
    source, preparation = open_case(Case("case", Volume(array))), Preparation(size=(32, 32))
    source.order = rng.permutation(37).tolist()
    source._decode = lambda indices, _: array[indices]
    ordinary, there = prepare_volume(source, preparation), prepare_volume(source, preparation, device=CPU)
    np.testing.assert_allclose(there.image, ordinary.image, atol=1e-3)
    torch.testing.assert_close(there.stacks(np.array([0, 9])), ordinary.stacks(np.array([0, 9])), atol=1e-3, rtol=0)


def test_reduced_decoding_reads_less_and_leaves_the_breast_in_place(tmp_path, monkeypatch):
    case = Case("case", write_clinical_volume(tmp_path / "volume.dcm", (7, 601, 450), distinct=2))
    source, preparation, asked = open_case(replace(case, pixel_mm=0.1)), Preparation(pixel_mm=0.45), []
    full, decode = prepare_volume(source, preparation), source._decode
    monkeypatch.setattr(source, "_decode", lambda indices, reduce: asked.append(reduce) or decode(indices, reduce))
    reduced = prepare_volume(source, preparation.model_copy(update={"reduced": True}))
    assert asked[-1] == 2 and (reduced.canvas, reduced.tissue) == (full.canvas, full.tissue)
    shifts = [(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)]
    errors = [abs(np.roll(reduced.image, shift, (1, 2)) - full.image).mean(dtype=float) for shift in shifts]
    assert 2 * errors[0] < min(errors[1:])


@pytest.mark.parametrize("context_mm", [None, 2.0])
def test_on_demand_only_the_slices_of_a_stack_are_decoded_and_they_are_those_of_the_cache(tmp_path, context_mm):
    case = Case("case", write_clinical_volume(tmp_path / "volume.dcm", (12, 601, 450), distinct=4), pixel_mm=0.1)
    source, preparation = open_case(case), Preparation(pixel_mm=0.35, context_mm=context_mm, reduced=True)
    volume, decode, asked = prepare_volume(source, preparation, on_demand=True), source._decode, []
    source._decode = lambda indices, reduce: asked.append((indices, reduce)) or decode(indices, reduce)
    centres, cached = np.array([4, 8]), VolumeCache(tmp_path / "cache", preparation).load(case)
    for _ in range(2):
        assert volume.stacks(centres).equal(cached.stacks(centres))
    assert asked == [([2, 4, 6, 8, 10] if context_mm else [4, 8], 1)]


def test_a_blank_volume_is_refused_on_demand_too():
    with pytest.raises(InputError, match="blank"):
        prepare_volume(open_case(Case("blank", Volume(np.zeros((20, 40, 40))))), Preparation(), on_demand=True)
