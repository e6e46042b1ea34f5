import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from monai_dbt.io.exchange.pacs import regions


@pytest.mark.parametrize("seed", range(25))
def test_a_box_survives_any_crop_flip_and_exchange_of_axes(seed):
    rng = np.random.default_rng(seed)
    volume, target = np.zeros(rng.integers(6, 20, 3), bool), np.eye(4)
    target[:3] = np.column_stack([Rotation.random(random_state=seed).as_matrix() * rng.uniform(0.1, 2, 3), [9, -70, 4]])
    low = rng.integers(1, 4, 3)
    high = low + rng.integers(1, 4, 3)
    volume[tuple(map(slice, low, high))] = True

    indices = np.moveaxis(np.indices(volume.shape), 0, -1)  # rearranged with the mask, to know where each voxel was
    cut = tuple(slice(rng.integers(0, start + 1), None) for start in low)
    flipped, order = tuple(np.flatnonzero(rng.random(3) < 0.5)), rng.permutation(3)
    mask, was = np.flip(volume[cut], flipped).transpose(order), np.flip(indices[cut], flipped).transpose(*order, 3)
    to_volume = np.eye(4)
    to_volume[:3] = np.column_stack(
        [*(np.array([was[1, 0, 0], was[0, 1, 0], was[0, 0, 1]]) - was[0, 0, 0]), was[0, 0, 0]]
    )

    found = regions.same_grid((target @ to_volume).astype(np.float32), mask.shape, target)
    (piece,) = regions.pieces_of(np.ascontiguousarray(mask))
    np.testing.assert_array_equal(regions.mapped(piece, found), [low, high])
    assert regions.same_grid(target @ to_volume @ np.diag([1.3, 1, 1, 1]), mask.shape, target) is None
