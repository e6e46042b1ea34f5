"""What the trainer does differently on CUDA, played through on the CPU."""

import math

import pytest
import torch
from ignite.engine import Events
from torch.utils.data import DataLoader

from monai_dbt import InputError
from monai_dbt.engines import DetectionTrainer, trainer


class Scripted(torch.nn.Linear):
    def __init__(self, step):
        super().__init__(1, 1)
        self.step, self.steps = step, 0

    def loss(self, batch):
        self.steps += 1
        return {"box": self.weight.sum() * self.step(self.steps)}


def engine(step):
    network, loader = Scripted(step), DataLoader([{"image": torch.zeros(3, 32, 32)}] * 7)
    return DetectionTrainer("cpu", 2, loader, network, torch.optim.SGD(network.parameters(), 0.1))


@pytest.mark.parametrize("bad", [2, 6, 7])
def test_a_loss_checked_now_and_then_still_stops_before_its_epoch_is_saved(bad, monkeypatch):
    monkeypatch.setitem(trainer._CHECK_EVERY, "cpu", 5)
    run, saved = engine(lambda step: math.nan if step == bad else 1.0), []
    run.add_event_handler(Events.EPOCH_COMPLETED, lambda: saved.append(True))
    with pytest.raises(InputError, match=f"not finite at step {bad} "):
        run.run()
    assert not saved


def test_running_out_of_memory_names_the_remedy():
    def too_large(_):
        raise torch.OutOfMemoryError

    with pytest.raises(InputError, match="Lower batch_size"):
        engine(too_large).run()
