import pytest
import torch

from monai_dbt import InputError
from monai_dbt.detectors import choose_device


@pytest.fixture
def current(monkeypatch):
    """An imitated machine with a V100 and an A100, and the devices that were made current on it."""
    chosen = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: [(7, 0), (8, 0)][device.index])
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: ["V100", "A100"][device.index])
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    return chosen


def test_a_second_card_becomes_the_current_one(current):
    assert [choose_device("cuda:1")] == current == [torch.device("cuda", 1)]


@pytest.mark.parametrize(
    ("name", "words"), [("cuda:0", "V100.*CUDA 12.6"), ("cuda:2", "has 2 CUDA"), ("gpu", "cuda:N")]
)
def test_a_device_that_cannot_be_used_is_named(current, name, words):
    with pytest.raises(InputError, match=words):
        choose_device(name)
    assert not current
