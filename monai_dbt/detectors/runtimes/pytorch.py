"""A network in PyTorch, on any device."""

import math
from collections.abc import Sequence
from itertools import batched

import numpy as np
import torch

from monai_dbt.core.errors import InputError
from monai_dbt.data.preparation import PreparedVolume
from monai_dbt.detectors.devices import reduced_precision
from monai_dbt.detectors.slicewise.plan import SlicePass, best_candidates, input_size, network_input
from monai_dbt.networks.adapters import merged_view


class TorchRuntime:
    """Runs on the network's own device: a CPU takes single slices, and CUDA batches, which halve if memory runs out.

    CUDA always computes in reduced precision. With ``bfloat16``, so does a CPU that can.
    """

    def __init__(self, network: torch.nn.Module, bfloat16: bool = False, compiled: bool = False):
        self.network, self._bfloat16 = network, bfloat16
        self._compiled = torch.compile(network, dynamic=True) if compiled else None
        self.batch_pixels = 2**24 if self.device.type == "cuda" else 0  # Larger batches gain nothing.

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def run(self, volume: PreparedVolume, passes: Sequence[SlicePass], volumes_left: int = 0) -> np.ndarray:
        """``best_candidates`` of each pass. From ``volumes_left``, a runtime can judge whether converting pays."""
        self.network.eval()
        forward = self._compiled or merged_view(self.network)
        precision = reduced_precision(self.device, self._bfloat16)
        volume, pixels = volume.to(self.device), math.prod(input_size(volume))
        while True:
            size, best = min(max(self.batch_pixels // pixels, 1), len(passes)), []
            try:
                for some in batched(passes, size):
                    images = network_input(volume, some).contiguous(memory_format=torch.channels_last)
                    with torch.inference_mode(), torch.autocast(self.device.type, precision, precision is not None):
                        best.append(best_candidates(forward(images)))
                return torch.cat(best).cpu().numpy()
            except torch.OutOfMemoryError:
                if size == 1:
                    raise InputError(f"One slice does not fit on {self.device}. Free it, or use the CPU.") from None
            self.batch_pixels = size // 2 * pixels
