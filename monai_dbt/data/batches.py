"""Batches of slices with any number of boxes, in an order that resuming and more processes do not change."""

import multiprocessing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from monai.utils import convert_to_tensor
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset, Sampler

from monai_dbt.core.errors import InputError
from monai_dbt.core.labels import LESION, PADDING
from monai_dbt.core.processes import rank, world_size
from monai_dbt.core.threads import thread_budget
from monai_dbt.transforms.canvas import pad_canvas


def collate_slices(samples: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
    """``image`` (B, 3, H, W), ``boxes`` (B, M, 4), ``labels`` (B, M) and, if the samples have it, ``density``.

    Images are padded with their darkest value to a common multiple of 32. Boxes are float32 and padded to a common
    M >= 1 with the label ``PADDING``, so a batch without lesions is an ordinary batch.
    """
    rows, columns = (max(sample["image"].shape[axis] for sample in samples) for axis in (-2, -1))
    batch = {}
    for key in ("image", "density") if "density" in samples[0] else ("image",):
        images = [convert_to_tensor(sample[key], torch.float32) for sample in samples]
        batch[key] = torch.stack([pad_canvas(image, float(image.min()), (rows, columns)) for image in images])
    boxes = [torch.as_tensor(sample["boxes"], dtype=torch.float32).reshape(-1, 4) for sample in samples]
    labels = [
        torch.as_tensor(sample.get("labels", [LESION] * len(own)), dtype=torch.int64)
        for sample, own in zip(samples, boxes, strict=True)
    ]
    batch["boxes"] = pad_sequence([*boxes, torch.zeros(1, 4)], batch_first=True)[:-1]
    batch["labels"] = pad_sequence([*labels, torch.tensor([PADDING])], batch_first=True, padding_value=PADDING)[:-1]
    return batch


class EpochSampler(Sampler[int]):
    """Counts on from epoch to epoch (the first is 1); each process takes its share of every batch."""

    def __init__(self, samples: int):
        self.samples, self.epoch = samples, 1

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.samples // world_size()

    def __iter__(self) -> Iterator[int]:
        return iter(range((self.epoch - 1) * self.samples + rank(), self.epoch * self.samples, world_size()))


def slice_loader(
    dataset: Dataset, batch_size: int, steps: int, device: torch.device | str = "cpu", workers: int | None = 0
) -> DataLoader:
    """A loader of ``steps`` batches an epoch. ``batch_size`` counts the samples of all processes together.

    ``workers`` are processes that make samples ahead of the steps; None chooses their number.
    """
    cuda = torch.device(device).type == "cuda"
    if workers is None:
        workers = _workers(cuda, steps)
    if type(workers) is not int or workers < 0:
        raise InputError(f"--workers must be a whole number from 0, not {workers!r}.")
    if batch_size % world_size():
        raise InputError(f"--batch_size ({batch_size}) must be a multiple of the {world_size()} processes.")
    return DataLoader(
        dataset,
        batch_size // world_size(),
        sampler=EpochSampler(steps * batch_size),
        collate_fn=collate_slices,
        num_workers=workers,
        persistent_workers=cuda and workers > 0,  # The CPU's one worker is soon started, and ends with training.
        pin_memory=cuda,
        generator=torch.Generator(),  # Starting the loader then draws nothing from the global random state.
    )


def _workers(cuda: bool, steps: int) -> int:
    """A GPU needs many to keep it fed. On the CPU one is enough, and it is not worth starting for a few steps."""
    if cuda:
        return min(max(thread_budget() - 1, 4), 12)  # torchrun sets a budget of one thread unless told otherwise.
    forks = multiprocessing.get_all_start_methods()[0] == "fork"  # Other workers would run the user's script again.
    return int(forks and thread_budget() > 1 and steps >= 20)
