"""Training samples: three slices with the boxes that show on them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from monai.transforms import Randomizable

from monai_dbt.core.boxes import box_areas, boxes_from_table, clip_boxes
from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.labels import IGNORED, LESION, PADDING
from monai_dbt.data.cache import VolumeCache
from monai_dbt.data.preparation import PreparedVolume

IN_FOCUS = 0.25  # A lesion is a target within this share of its depth from its central slice,
VISIBLE = 0.6  # neither target nor background up to this share, and beyond it an echo that crops can seek out.


class SliceDataset(torch.utils.data.Dataset):
    """An endless, seeded series of samples. Sample ``i`` depends on ``seed`` and ``i`` alone, augmentation included.

    A sample has ``image`` (3, rows, columns) in 0..1, ``boxes`` (N, 4), ``labels`` (N,) and ``tissue``. Lesions take
    turns in shuffled rounds. A lesion of unknown depth is taken to be as deep as it is wide.

    Args:
        negatives: the share of samples drawn instead from any slice of any case: normal cases, and the lesion-free
            slices of the others.
        off_centre: draw any slice on which the lesion is in focus, not only its central one.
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
        self._targets = np.flatnonzero(~self._ignore)
        if not len(self._targets):
            raise InputError(f"{dataset.name!r} has no lesions to train on.")
        cache.fill(self.cases)

    def __len__(self) -> int:
        """One round: the number of lesions. Higher indices are valid too."""
        return len(self._targets)

    def __getitem__(self, index: int) -> dict[str, Any]:
        rng = np.random.default_rng([self.seed, 0, index])
        if rng.random() < self.negatives:
            case = int(rng.integers(len(self.cases)))
            volume = self.cache.load(self.cases[case])
            centre = rng.integers(len(volume.image))
        else:
            turn, place = divmod(index, len(self))
            lesion = np.random.default_rng([self.seed, 1, turn]).permutation(self._targets)[place]
            case = self._case[lesion]
            volume = self.cache.load(self.cases[case])
            (central,), (depth,) = self._extents(volume, np.array([lesion]))
            reach = int(IN_FOCUS * depth) if self.off_centre else 0
            centre = rng.integers(max(central - reach, 0), min(central + reach + 1, len(volume.image)))
        sample = self._sample(volume, np.flatnonzero(self._case == case), int(centre))
        if isinstance(self.transform, Randomizable):
            self.transform.set_random_state(int(rng.integers(2**31)))
        return sample if self.transform is None else self.transform(sample)  # bool(Compose) would reseed it.

    def _sample(self, volume: PreparedVolume, lesions: np.ndarray, centre: int) -> dict[str, Any]:
        central, depths = self._extents(volume, lesions)
        away = abs(centre - central) / depths
        boxes = clip_boxes(volume.canvas.to_canvas(self._boxes[lesions]), volume.canvas.size)
        labels = np.select(
            [self._ignore[lesions], away <= IN_FOCUS, away <= VISIBLE], [IGNORED, LESION, IGNORED], PADDING
        )
        shown = box_areas(boxes) > 0
        return {"image": volume.stacks(centre), "boxes": boxes[shown], "labels": labels[shown], "tissue": volume.tissue}

    def _extents(self, volume: PreparedVolume, lesions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The central slice in the prepared volume, and the depth in slices."""
        step, row, column = volume.spacing
        assumed = np.sqrt(box_areas(self._boxes[lesions]) * row * column) / step
        depths = np.where(np.isnan(self._depth[lesions]), assumed, self._depth[lesions])
        return np.argsort(volume.order)[self._slice[lesions]], depths.clip(1)
