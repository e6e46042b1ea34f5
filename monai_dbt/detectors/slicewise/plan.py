"""Looks: which slices a network sees, and flipped which way."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from monai_dbt.data.preparation import PreparedVolume
from monai_dbt.transforms.canvas import pad_canvas

FLIPS: tuple[tuple[int, ...], ...] = ((), (0,), (0, 1), (1,))
CANDIDATES = 300  # The most that one look passes on.
THIN = 8  # With fewer slices to look at, each is seen in every flip, and none is skipped.


class Look(NamedTuple):
    """One pass of a network over the stack around a slice of the prepared volume."""

    centre: int
    flip: tuple[int, ...] = ()  #: the reversed axes; 0 is rows


def plan_looks(count: int, step: int, flips: bool) -> list[Look]:
    """Every ``step``-th of ``count`` slices. The four ``flips`` take turns, or all see each slice of a thin volume."""
    centres, ways = range((count - 1) % step // 2, count, step), FLIPS[: 4 if flips else 1]
    if len(centres) < THIN:
        return [Look(centre, flip) for centre in centres for flip in ways]
    return [Look(centre, ways[i % len(ways)]) for i, centre in enumerate(centres)]


def coarse_looks(plan: Sequence[Look], every: int) -> list[Look]:
    """One of each ``every`` looks in a row, but all those of a thin volume."""
    thin = len({look.centre for look in plan}) < THIN
    return list(plan if thin else plan[(len(plan) - 1) % every // 2 :: every])


def looks_near(slices: Iterable[int], unseen: Sequence[Look], each: int = 2) -> list[Look]:
    """The ``each`` nearest of ``unseen`` to every one of ``slices``."""
    centres = np.array([look.centre for look in unseen])
    nearest = {int(i) for z in slices for i in np.argsort(abs(centres - z), kind="stable")[:each]}
    return [unseen[i] for i in sorted(nearest)]


def stand_in(rows: np.ndarray, seen: list[Look], plan: Sequence[Look]) -> tuple[np.ndarray, list[Look]]:
    """Extend the ``(networks, len(seen), candidates, 9)`` of some looks to all the slices of the plan.

    A skipped slice borrows from the nearest look; of two, from the later, which was taken because of a mark. Borrowed
    candidates score a hair less, so that the best box of a mark is one that was seen.
    """
    skipped = np.array([look.centre for look in plan if look not in seen], int)
    nearest = len(seen) - 1 - abs(skipped[:, None] - [look.centre for look in reversed(seen)]).argmin(axis=1)
    borrowed = rows[:, nearest]
    borrowed[..., 4] = np.nextafter(borrowed[..., 4], 0)
    looks = [Look(int(centre), seen[source].flip) for centre, source in zip(skipped, nearest, strict=True)]
    return np.concatenate([rows, borrowed], axis=1), seen + looks


def input_size(volume: PreparedVolume) -> tuple[int, ...]:
    """The rows and columns of ``network_input``."""
    return tuple(pad_canvas(torch.empty(0, *volume.canvas.size), 0).shape[1:])


def network_input(volume: PreparedVolume, looks: Sequence[Look]) -> Tensor:
    """``(len(looks), 3, H, W)``: padded, normalised and flipped, on the volume's device."""
    images = volume.tissue.normalise(pad_canvas(volume.stacks(np.array([look.centre for look in looks])), 0))
    return torch.stack(
        [image.flip([axis + 1 for axis in look.flip]) for image, look in zip(images, looks, strict=True)]
    )


def best_candidates(output: Tensor) -> Tensor:
    """A network's ``(B, 9, N)`` as the ``(B, CANDIDATES, 9)`` with the highest scores, or all if there are fewer."""
    top = output[:, 4].topk(min(CANDIDATES, output.shape[2])).indices
    return output.take_along_dim(top[:, None], 2).transpose(1, 2)
