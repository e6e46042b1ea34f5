"""Shift-and-add against the same sum by SciPy and PyTorch: OMP_NUM_THREADS=1 python benchmarks/backprojection.py"""

import timeit
from functools import partial

import numpy as np
import torch
from scipy import ndimage

from monai_dbt.core.geometry import SYSTEMS
from monai_dbt.physics import shift_and_add


def shadows(geometry, grid, z):
    """For each view: the enlargement, and the detector position in pixels of the slice's first pixel."""
    for source_z, source_y in geometry.sources():
        scale = source_z / (source_z - z)
        first = np.array([source_y + (grid.centres(1)[0] - source_y) * scale, grid.centres(2)[0] * scale])
        yield scale, (first - geometry.corner) / geometry.pitch_mm - 0.5


def by_scipy(views, geometry, grid):
    return [
        sum(
            ndimage.affine_transform(view, (scale, scale), first, grid.shape[1:], order=1)
            for view, (scale, first) in zip(views, shadows(geometry, grid, z), strict=True)
        )
        / len(views)
        for z in grid.centres(0)
    ]


def by_torch(views, geometry, grid):
    def sample(view, scale, first):
        y, x = (
            (2 * (first[axis] + scale * torch.arange(grid.shape[axis + 1])) + 1) / geometry.shape[axis] - 1
            for axis in (0, 1)
        )
        points = torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1)
        return torch.nn.functional.grid_sample(view[None, None], points[None], align_corners=False)[0, 0]

    return [
        sum(sample(view, *at) for view, at in zip(torch.from_numpy(views), shadows(geometry, grid, z), strict=True))
        / len(views)
        for z in grid.centres(0)
    ]


def main():
    for shape, pitch, slices in (((500, 280), 0.42, 10), ((2048, 1664), 0.14, 1)):
        geometry = SYSTEMS["hologic"].geometry(shape, pitch)
        grid = geometry.volume_grid((slices, int(0.9 * shape[0]), int(0.9 * shape[1])), (1.0, pitch, pitch))
        views = np.random.default_rng(0).random((15, *shape), np.float32)
        calls = [partial(method, views, geometry, grid) for method in (shift_and_add, by_scipy, by_torch)]
        results = [np.stack(call()) for call in calls]
        ours, scipy_s, torch_s = (min(timeit.repeat(call, number=1, repeat=2)) / slices for call in calls)
        error = max(np.abs(result - results[0]).max() for result in results)
        print(
            f"{shape}: {ours * 1000:.1f} ms a slice; SciPy {scipy_s / ours:.1f}x, PyTorch {torch_s / ours:.1f}x",
            f"(largest difference {error:.2g})",
        )


if __name__ == "__main__":
    main()
