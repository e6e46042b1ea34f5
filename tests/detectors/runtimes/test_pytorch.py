import numpy as np
import pytest
import torch

from monai_dbt import InputError
from monai_dbt.core import Case, Volume
from monai_dbt.data import Preparation, prepare_volume
from monai_dbt.detectors.runtimes import pytorch
from monai_dbt.detectors.runtimes.pytorch import TorchRuntime
from monai_dbt.detectors.slicewise.plan import plan_passes
from monai_dbt.io import open_case
from monai_dbt.networks import build_network

PASSES = plan_passes(20, 1, flips=True)


@pytest.fixture(scope="module")
def volume():
    array = np.random.default_rng(0).random((20, 64, 40), np.float32)
    return prepare_volume(open_case(Case("noise", Volume(array))), Preparation(size=(64, 64)))


@pytest.fixture
def network():
    torch.manual_seed(0)
    return build_network(weights="random", backbone="test_resnet", channels=8, tower_depth=1)


def with_room_for(network, slices):
    sizes = []

    def allocate(_, inputs):
        sizes.append(len(inputs[0]))
        if sizes[-1] > slices:
            raise torch.OutOfMemoryError

    network.register_forward_pre_hook(allocate)
    return sizes


def test_batches_shrink_until_they_fit_and_stay_small(network, volume):
    expected = TorchRuntime(network).run(volume, PASSES)
    sizes, runtime = with_room_for(network, 6), TorchRuntime(network)
    runtime.batch_pixels = 2**24
    for _ in range(2):
        np.testing.assert_allclose(runtime.run(volume, PASSES)[..., 4], expected[..., 4], atol=1e-6)
    assert sizes == [20, 10] + [5] * 8


def test_a_device_too_small_for_one_slice_is_named(network, volume):
    with_room_for(network, 0)
    with pytest.raises(InputError, match="One slice does not fit"):
        TorchRuntime(network).run(volume, PASSES)


def test_reduced_precision_keeps_float32_boxes(network, volume, monkeypatch):
    exact = TorchRuntime(network).run(volume, PASSES[:1])
    monkeypatch.setattr(pytorch, "reduced_precision", lambda *_: torch.bfloat16)
    reduced = TorchRuntime(network).run(volume, PASSES[:1])
    assert reduced.dtype == np.float32 and 0 < abs(reduced - exact)[..., 4].max() < 0.01
    np.testing.assert_allclose(np.sort(reduced[..., :4], 1), np.sort(exact[..., :4], 1), atol=0.5)
