"""The thread-like tissues of a breast, as tubes: vessels, ducts and fibrous strands."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from monai_dbt.physics import tissues
from monai_dbt.physics.outline import Outline
from monai_dbt.physics.solids import tubes_along


def wander(
    rng: np.random.Generator, starts: np.ndarray, headings: np.ndarray, lengths: np.ndarray, steps: int, sway: float
) -> np.ndarray:
    """(N, steps + 1, 3) smooth random paths from (N, 3) starts. ``sway`` is how far they stray from their headings."""
    noise = gaussian_filter1d(rng.standard_normal((len(starts), steps, 3)), 2.0, axis=1) * (1.0, 2.6, 2.6)
    directions = _unit(_unit(headings)[:, None] + sway * noise)
    moves = np.cumsum(directions * (lengths / steps)[:, None, None], axis=1)
    return np.concatenate([starts[:, None], starts[:, None] + moves], axis=1)


def grow_fibres(rng: np.random.Generator, outline: Outline) -> np.ndarray:
    """All the tubes of one breast; see :func:`~monai_dbt.physics.solids.tubes_along`."""
    return np.concatenate([_vessels(rng, outline), _ducts(rng, outline), _strands(rng, outline)])


def scatter_points(rng: np.random.Generator, outline: Outline, mm3_each: float) -> np.ndarray:
    """(N, 3) points spread evenly at random over the breast's box."""
    count = max(round(float(np.prod(outline.extent)) / mm3_each), 2)
    return (rng.random((count, 3)) - (0, 0.5, 0)) * outline.extent


def _vessels(rng: np.random.Generator, outline: Outline) -> np.ndarray:
    """Trunks that enter at the chest wall and wind towards the nipple, each with two thinner branches."""
    count, steps = rng.integers(4, 9), 48
    starts = rng.uniform((0.12, -0.45, 0), (0.88, 0.45, 0), (count, 3)) * outline.extent
    headings = (outline.nipple - starts) * (0.2, 0.6, 1)
    trunks = wander(rng, starts, headings, outline.length * rng.uniform(0.8, 1.4, count), steps, 0.6)
    radii = rng.uniform(0.6, 1.3, (count, 1)) * np.linspace(1, 0.45, steps)
    parent, fork = np.repeat(np.arange(count), 2), rng.integers(5, steps - 10, 2 * count)
    turned = _unit(headings[parent]) + rng.normal(0, (0.15, 0.9, 0.3), (2 * count, 3))
    branches = wander(rng, trunks[parent, fork], turned, outline.length * rng.uniform(0.3, 0.7, 2 * count), 28, 0.6)
    branch_radii = radii[parent, fork, None] * np.linspace(0.75, 0.35, 28)
    return np.concatenate([tubes_along(*each, tissues.BLOOD) for each in ((trunks, radii), (branches, branch_radii))])


def _ducts(rng: np.random.Generator, outline: Outline) -> np.ndarray:
    """A fan that opens behind the nipple."""
    count, steps = rng.integers(12, 20), 24
    starts = outline.nipple + rng.normal((0, 0, -2), (1.5, 1.5, 0), (count, 3))
    headings = rng.normal((0, 0, -1), (0.2, 0.55, 0), (count, 3))
    paths = wander(rng, starts, headings, outline.length * rng.uniform(0.3, 0.8, count), steps, 0.3)
    return tubes_along(paths, rng.uniform(0.4, 0.8, (count, 1)) * np.linspace(1, 0.4, steps), tissues.GLAND)


def _strands(rng: np.random.Generator, outline: Outline) -> np.ndarray:
    """Short fibres everywhere, which lean towards the nipple and taper at both ends."""
    starts, steps = scatter_points(rng, outline, 1200), 10
    headings = _unit(outline.nipple * (1, 1, 1.3) - starts) * (0.5, 1, 1) + rng.normal(0, (0.1, 0.3, 0.3), starts.shape)
    paths = wander(rng, starts, headings, rng.uniform(10, 35, len(starts)), steps, 0.35)
    radii = rng.uniform(0.25, 0.7, (len(starts), 1)) * np.sin(np.linspace(0.4, np.pi - 0.4, steps))
    return tubes_along(paths, radii, tissues.GLAND)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
