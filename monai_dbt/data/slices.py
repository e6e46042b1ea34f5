"""Training samples of three slices with their boxes, and batches of them in an order that resuming does not change."""

import logging
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.transforms import Randomizable
from monai.utils import convert_to_tensor
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Sampler

from monai_dbt.core.boxes import ECHO, IGNORED, LESION, PADDING, box_areas, boxes_from_table, clip_boxes
from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.parallel import rank, thread_budget, world_size
from monai_dbt.data.cache import VolumeCache
from monai_dbt.data.preparation import PreparedVolume
from monai_dbt.transforms.canvas import pad_canvas
from monai_dbt.transforms.tensors import as_boxes

IN_FOCUS = 0.25  # A lesion is a target within this share of its depth from its central slice,
VISIBLE = 0.6  # neither target nor background up to this share, and beyond it an echo that crops can seek out.
SHARED_MEMORY = Path("/dev/shm")  # Workers hand their batches over through it. Docker makes it 64 MB.

logger = logging.getLogger(__name__)


class SliceDataset(torch.utils.data.Dataset):
    """An endless, seeded series of samples. Sample ``i`` depends on ``seed`` and ``i`` alone, augmentation included.

    A sample has ``image`` (3, rows, columns) in 0..1, ``boxes`` (N, 4), ``labels`` (N,), ``tissue``, and the middle
    channel again as ``whole_slice``, which no crop changes. Lesions take turns in shuffled rounds. A lesion of unknown
    depth is taken to be as deep as it is wide.

    Args:
        negatives: the share of samples drawn instead from any slice of any case: normal cases, and the lesion-free
            slices of the others. If the dataset lists places that a reader rejected, half of these show one.
        off_centre: draw any slice on which the lesion is in focus, not only its central one.

    Examples:
        >>> from monai_dbt import data, io
        >>> samples = SliceDataset(io.read_dataset("cohort"), VolumeCache("cache", data.Preparation(pixel_mm=1.0)))
        >>> sorted(samples[0])
        ['boxes', 'image', 'labels', 'tissue', 'whole_slice']
    """

    def __init__(
        self,
        dataset: Dataset,
        cache: VolumeCache,
        transform: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
        negatives: float = 0.25,
        off_centre: bool = True,
        seed: int = 0,
    ):
        dataset = dataset.labelled()
        self.cases, self.cache, self.transform = list(dataset), cache, transform
        self.negatives, self.off_centre, self.seed = negatives, off_centre, seed
        lesions, number = dataset.lesions, {case.id: i for i, case in enumerate(self.cases)}
        self._case, self._boxes = lesions["case"].map(number).to_numpy(int), boxes_from_table(lesions)
        self._slice, self._depth = lesions["slice"].to_numpy(int), lesions["depth"].to_numpy(float)
        self._ignore = lesions["ignore"].to_numpy(bool)
        rejected = dataset.negatives
        places = rejected["case"].map(number), rejected["slice"].astype(int), boxes_from_table(rejected)
        self._rejected = list(zip(*places, strict=True))
        self._targets = np.flatnonzero(~self._ignore)
        if not len(self._targets):
            raise InputError(f"{dataset.name!r} has no lesions to train on.")
        cache.fill(self.cases)

    def __len__(self) -> int:
        """One round: the number of lesions. Higher indices are valid too."""
        return len(self._targets)

    def __getitem__(self, index: int) -> dict[str, Any]:
        rng = np.random.default_rng([self.seed, 0, index])
        negative, sought = rng.random() < self.negatives, np.empty((0, 4))
        if negative and self._rejected and rng.random() < 0.5:
            case, stored, sought = self._rejected[rng.integers(len(self._rejected))]
            volume = self.cache.load(self.cases[case])
            centre = volume.order.index(stored)
        elif negative:
            case = int(rng.integers(len(self.cases)))
            volume = self.cache.load(self.cases[case])
            centre = int(rng.integers(len(volume.image)))
        else:
            turn, place = divmod(index, len(self))
            lesion = np.random.default_rng([self.seed, 1, turn]).permutation(self._targets)[place]
            case = self._case[lesion]
            volume = self.cache.load(self.cases[case])
            (central,), (depth,) = self._extents(volume, np.array([lesion]))
            reach = int(IN_FOCUS * depth) if self.off_centre else 0
            centre = int(rng.integers(max(central - reach, 0), min(central + reach + 1, len(volume.image))))
        sample = self._sample(volume, np.flatnonzero(self._case == case), centre, sought)
        if isinstance(self.transform, Randomizable):
            self.transform.set_random_state(int(rng.integers(2**31)))
        return sample if self.transform is None else self.transform(sample)  # bool(Compose) would reseed it.

    def _sample(self, volume: PreparedVolume, lesions: np.ndarray, centre: int, sought: np.ndarray) -> dict[str, Any]:
        """A box in ``sought`` is background that crops seek out, as they do a lesion's echo."""
        central, depths = self._extents(volume, lesions)
        away = abs(centre - central) / depths
        boxes = clip_boxes(volume.canvas.to_canvas(np.vstack([self._boxes[lesions], sought])), volume.canvas.size)
        labels = np.select([self._ignore[lesions], away <= IN_FOCUS, away <= VISIBLE], [IGNORED, LESION, IGNORED], ECHO)
        labels = np.pad(labels, (0, len(boxes) - len(labels)), constant_values=ECHO)
        shown = box_areas(boxes) > 0
        image = volume.stacks(centre)
        whole = {"tissue": volume.tissue, "whole_slice": image[1]}
        return {"image": image, "boxes": boxes[shown], "labels": labels[shown], **whole}

    def _extents(self, volume: PreparedVolume, lesions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The central slice in the prepared volume, and the depth in slices."""
        step, row, column = volume.spacing
        assumed = np.sqrt(box_areas(self._boxes[lesions]) * row * column) / step
        depths = np.where(np.isnan(self._depth[lesions]), assumed, self._depth[lesions])
        return np.argsort(volume.order)[self._slice[lesions]], depths.clip(1)


def collate_slices(samples: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
    """``image`` (B, 3, H, W), ``boxes`` (B, M, 4), ``labels`` (B, M) and, if the samples have it, ``density``.

    Images are padded with their darkest value to a common multiple of 32. Boxes are float32 and padded to a common
    M >= 1 with the label ``PADDING``, so a batch without lesions is an ordinary batch. Pass it to any loader as
    ``collate_fn``.

    Examples:
        >>> samples = [{"image": torch.zeros(3, 40, 20), "boxes": boxes} for boxes in ([], [[2, 2, 9, 9]])]
        >>> batch = collate_slices(samples)
        >>> batch["image"].shape, batch["labels"].tolist()
        (torch.Size([2, 3, 64, 32]), [[0], [1]])
    """
    if wrong := [shape for sample in samples if len(shape := tuple(sample["image"].shape)) != 3]:
        raise InputError(f"A sample's image is a stack (C, Y, X), not {wrong[0]}. Add StackSlicesd.")
    rows, columns = (max(sample["image"].shape[axis] for sample in samples) for axis in (-2, -1))
    batch = {}
    for key in ("image", "density") if "density" in samples[0] else ("image",):
        images = [convert_to_tensor(sample[key], torch.float32) for sample in samples]
        batch[key] = torch.stack([pad_canvas(image, float(image.min()), (rows, columns)) for image in images])
    boxes = [torch.from_numpy(as_boxes(sample["boxes"])) for sample in samples]
    labels = [
        convert_to_tensor(sample.get("labels", [LESION] * len(own)), torch.int64, wrap_sequence=True)
        for sample, own in zip(samples, boxes, strict=True)
    ]
    labels = [own.clamp(max=LESION).masked_fill(own == 0, LESION) for own in labels]  # There is one class.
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
    dataset: torch.utils.data.Dataset,
    batch_size: int,
    steps: int,
    device: torch.device | str = "cpu",
    workers: int | None = 0,
) -> DataLoader:
    """A loader of ``steps`` batches an epoch. ``batch_size`` counts the samples of all processes together.

    Args:
        workers: processes that make samples ahead of the steps. None chooses their number on Linux, where they are
            forked, within the free shared memory. It takes none elsewhere, because a spawned process would run the
            user's script again.

    Examples:
        >>> samples = [{"image": torch.zeros(3, 32, 32), "boxes": []}] * 6
        >>> len(list(slice_loader(samples, batch_size=2, steps=3)))
        3
    """
    cuda = torch.device(device).type == "cuda"
    if workers is None:
        workers = _within_shared_memory(_workers(cuda, steps), dataset, batch_size)
    if type(workers) is not int or workers < 0:
        raise InputError(f"workers must be a whole number from 0, not {workers!r}.")
    if batch_size % world_size():
        raise InputError(f"batch_size ({batch_size}) must be a multiple of the {world_size()} processes.")
    return DataLoader(
        dataset,
        batch_size // world_size(),
        sampler=EpochSampler(steps * batch_size),
        collate_fn=collate_slices,
        num_workers=workers,
        multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
        persistent_workers=cuda and workers > 0,  # The CPU's one worker is soon started, and ends with training.
        pin_memory=cuda,
        generator=torch.Generator(),  # Starting the loader then draws nothing from the global random state.
    )


def _workers(cuda: bool, steps: int) -> int:
    """A GPU needs many to keep it fed. On the CPU one is enough, and it is not worth starting for a few steps."""
    if sys.platform != "linux":
        return 0
    if cuda:
        return min(max(thread_budget() - 1, 4), 12)  # torchrun sets a budget of one thread unless told otherwise.
    return int(thread_budget() > 1 and steps >= 20)


def _within_shared_memory(workers: int, dataset: torch.utils.data.Dataset, batch_size: int) -> int:
    """A worker holds three batches, which may be twice as large as the first sample suggests."""
    if not workers or not SHARED_MEMORY.is_dir():
        return 0
    need = 6 * batch_size * sum(each.nbytes for each in collate_slices([dataset[0]]).values())
    if (fitting := (free := shutil.disk_usage(SHARED_MEMORY).free) // need) < workers:
        logger.warning(
            f"Only {free / 1e6:,.0f} MB of shared memory are free, so there are {fitting} workers and not {workers}. "
            f"In Docker, add --shm-size={-(-workers * need // 2**30)}g."
        )
    return min(workers, fitting)
