"""Brings pixels to a CUDA device, and windows them there."""

import numpy as np
import torch
from torch import Tensor

from monai_dbt.core.threads import map_in_threads
from monai_dbt.core.volume import Volume


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """A copy of ``(Z, ...)`` values on the device. It goes through pinned memory, so the host does not wait for it."""
    dtype = torch.from_numpy(np.empty(0, array.dtype)).dtype
    staged = torch.empty(array.shape, dtype=dtype, pin_memory=device.type == "cuda")
    target = staged.numpy()
    map_in_threads(lambda index: np.copyto(target[index], array[index]), range(len(array)))
    return staged.to(device, non_blocking=True)


def windowed_on(device: torch.device, volume: Volume) -> Tensor:
    """``volume.windowed()`` on the device. Integers of up to 16 bits travel as they are, and are looked up there."""
    dtype, size = volume.array.dtype, volume.array.itemsize
    if dtype.kind not in "iu" or size > 2 or not dtype.isnative:
        return upload(volume.windowed(), device)
    every_value = np.arange(256**size, dtype=f"u{size}").view(dtype)
    windows = list(dict.fromkeys(volume.slice_windows))
    tables = upload(np.stack([window(every_value) for window in windows]), device)
    bits = upload(volume.array.view(f"i{size}"), device).int() & (256**size - 1)
    return torch.stack([tables[windows.index(window)][bits[i]] for i, window in enumerate(volume.slice_windows)])
