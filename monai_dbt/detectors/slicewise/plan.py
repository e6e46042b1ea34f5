"""The passes of a network over a volume: which slices it sees, and flipped which way."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from monai_dbt.core.boxes import flip_boxes
from monai_dbt.data.preparation import PreparedVolume
from monai_dbt.transforms.candidates import Inference, merge_candidates
from monai_dbt.transforms.canvas import pad_canvas

FLIPS: tuple[tuple[int, ...], ...] = ((), (0,), (0, 1), (1,))
CANDIDATES = 300  # The most that one pass hands on.
REFINED_MARKS = 4  # Around this many of a coarse pass's best marks, the skipped slices are seen after all.
THIN = 8  # With fewer slices to see, each is seen in every flip, and none is skipped.


class SlicePass(NamedTuple):
    """One pass of a network over the stack around a slice of the prepared volume."""

    centre: int
    flip: tuple[int, ...] = ()  #: the reversed axes; 0 is rows


def scan_volume(
    run: Callable[[list[SlicePass]], np.ndarray], volume: PreparedVolume, inference: Inference
) -> tuple[np.ndarray, np.ndarray]:
    """The ``(passes, candidates, 9)`` of a volume and each pass's slice: a coarse pass, then more at its best marks.

    ``run`` takes passes to the ``(networks, passes, candidates, 9)`` that they give, as if none were flipped.
    """

    def filled() -> tuple[np.ndarray, np.ndarray]:
        whole, centres = fill_skipped(rows, passes, planned)
        return np.concatenate(whole), np.tile(centres, len(whole))

    planned, passes = first_passes(volume, inference)
    rows = run(passes)
    if unseen := [each for each in planned if each not in passes]:
        marks = merge_candidates(*filled(), inference, tuple(volume.image.shape), volume.spacing[0], np.eye(3))
        if closer := passes_near(marks["slice"][:REFINED_MARKS], unseen):
            rows, passes = np.concatenate([rows, run(closer)], axis=1), passes + closer
    return filled()


def first_passes(volume: PreparedVolume, inference: Inference) -> tuple[list[SlicePass], list[SlicePass]]:
    """All passes that are planned, and those of the coarse pass. Any run of three slices contains every third one."""
    step = max(round(inference.step_mm / volume.spacing[0]), 1)
    planned = plan_passes(len(volume.image), step, inference.flips)
    if inference.merge == "runs":
        return planned, coarse_passes(planned, 3 if inference.coarse_mm else 1)
    return planned, coarse_passes(planned, min(max(int(inference.coarse_mm / step / volume.spacing[0]), 1), 3))


def plan_passes(count: int, step: int, flips: bool) -> list[SlicePass]:
    """Every ``step``-th of ``count`` slices. The four ``flips`` take turns, or all see each slice of a thin volume."""
    centres, ways = range((count - 1) % step // 2, count, step), FLIPS[: 4 if flips else 1]
    if len(centres) < THIN:
        return [SlicePass(centre, flip) for centre in centres for flip in ways]
    return [SlicePass(centre, ways[i % len(ways)]) for i, centre in enumerate(centres)]


def coarse_passes(plan: Sequence[SlicePass], every: int) -> list[SlicePass]:
    """One of each ``every`` passes in a row, but all those of a thin volume."""
    thin = len({each.centre for each in plan}) < THIN
    return list(plan if thin else plan[(len(plan) - 1) % every // 2 :: every])


def passes_near(slices: Iterable[int], unseen: Sequence[SlicePass], count: int = 2) -> list[SlicePass]:
    """The ``count`` nearest of ``unseen`` to every one of ``slices``."""
    centres = np.array([each.centre for each in unseen])
    nearest = {int(i) for z in slices for i in np.argsort(abs(centres - z), kind="stable")[:count]}
    return [unseen[i] for i in sorted(nearest)]


def fill_skipped(rows: np.ndarray, seen: list[SlicePass], plan: Sequence[SlicePass]) -> tuple[np.ndarray, np.ndarray]:
    """Extend the ``(networks, len(seen), candidates, 9)`` of some passes to all of the plan, and give their slices.

    A skipped slice borrows from the nearest pass; of two, from the later, which was made because of a mark. Borrowed
    candidates score a hair less, so that the best box of a mark is one that was seen.
    """
    centres = np.array([each.centre for each in seen])
    skipped = np.array([each.centre for each in plan if each not in seen], int)
    borrowed = rows[:, len(seen) - 1 - abs(skipped[:, None] - centres[::-1]).argmin(axis=1)]
    borrowed[..., 4] = np.nextafter(borrowed[..., 4], 0)
    return np.concatenate([rows, borrowed], axis=1), np.concatenate([centres, skipped])


def input_size(volume: PreparedVolume) -> tuple[int, ...]:
    """The rows and columns of ``network_input``."""
    return tuple(pad_canvas(torch.empty(0, *volume.canvas.size), 0).shape[1:])


def network_input(volume: PreparedVolume, passes: Sequence[SlicePass]) -> Tensor:
    """``(len(passes), 3, H, W)``: padded, transformed and flipped, on the volume's device."""
    images = volume.inputs(np.array([each.centre for each in passes]))
    return torch.stack(
        [image.flip([axis + 1 for axis in each.flip]) for image, each in zip(images, passes, strict=True)]
    )


def best_candidates(output: Tensor) -> Tensor:
    """A network's ``(B, 9, N)`` as the ``(B, CANDIDATES, 9)`` with the highest scores, or all if there are fewer."""
    top = output[:, 4].topk(min(CANDIDATES, output.shape[2])).indices
    return output.take_along_dim(top[:, None], 2).transpose(1, 2)


def unflipped(rows: np.ndarray, passes: Sequence[SlicePass], volume: PreparedVolume) -> np.ndarray:
    """The ``(len(passes), candidates, 9)`` of a network, as if no pass had been flipped."""
    rows, size = rows.copy(), input_size(volume)
    for own, each in zip(rows, passes, strict=True):
        own[:, :4] = flip_boxes(own[:, :4], size, each.flip)
        for axis in each.flip:
            own[:, [5 + axis, 7 + axis]] = own[:, [7 + axis, 5 + axis]]
    return rows
