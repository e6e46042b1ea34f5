"""The contract of a runtime, and a network in PyTorch: float32 on the CPU, reduced precision in batches on CUDA."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monai_dbt.core.errors import InputError
from monai_dbt.data.preparation import PreparedVolume
from monai_dbt.detectors.devices import reduced_precision
from monai_dbt.detectors.slicewise.plan import Look, best_candidates, input_size, network_input

_BATCH_PIXELS = {"cpu": 2**19, "cuda": 2**24}  # The most; larger batches gain nothing.
_BYTES_PER_PIXEL = 1000  # A generous guess at the peak of ResNet-50 CU-Net in reduced precision.
logger = logging.getLogger(__name__)


class Runtime(ABC):
    """Stands for a network's ``forward`` and nothing else."""

    @property
    @abstractmethod
    def network(self) -> Any:
        """The network in PyTorch: a module that keeps the contract of ``DetectionNetwork``."""

    @property
    @abstractmethod
    def device(self) -> torch.device:
        """Where it computes."""

    @abstractmethod
    def run(self, volume: PreparedVolume, looks: Sequence[Look], volumes_left: int = 0) -> np.ndarray:
        """``best_candidates`` of each look, in float32. ``volumes_left`` tells whether tuning would pay."""


class TorchRuntime(Runtime):
    """Runs on the network's own device. Batches are sized to the free memory, and halved whenever it runs out."""

    def __init__(self, network: torch.nn.Module):
        self._network = network
        self._compiled: Callable[[Tensor], Tensor] | None = None
        self._most_pixels = math.inf

    @property
    def network(self) -> torch.nn.Module:
        return self._network

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def compile(self) -> None:
        """Use ``torch.compile`` from now on, for inputs of any size. If it fails, the network runs as before."""
        self._compiled = torch.compile(self.network, dynamic=True)

    def run(self, volume: PreparedVolume, looks: Sequence[Look], volumes_left: int = 0) -> np.ndarray:
        self.network.eval()
        volume, pixels = volume.to(self.device), math.prod(input_size(volume))
        while True:
            batches = math.ceil(len(looks) / max(self._batch_pixels() // pixels, 1))
            size = math.ceil(len(looks) / batches)
            try:
                best = [self._best(network_input(volume, looks[i : i + size])) for i in range(0, len(looks), size)]
                return torch.cat(best).cpu().numpy()
            except torch.OutOfMemoryError:
                if size == 1:
                    raise InputError(
                        f"One slice does not fit on {self.device}. Free it, or use --device cpu."
                    ) from None
            self._most_pixels = size // 2 * pixels
            logger.info(f"{self.device} ran out of memory; going on in batches of {size // 2}.")

    def _batch_pixels(self) -> int:
        device = self.device
        pixels = min(_BATCH_PIXELS[device.type], self._most_pixels)
        if device.type == "cuda":
            reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
            pixels = min(pixels, (torch.cuda.mem_get_info(device)[0] + reusable) / _BYTES_PER_PIXEL)
        return int(pixels)

    def _best(self, images: Tensor) -> Tensor:
        precision = reduced_precision(images.device)
        with torch.inference_mode(), torch.autocast(images.device.type, precision, enabled=precision is not None):
            return best_candidates(self._forward(images.contiguous(memory_format=torch.channels_last)))

    def _forward(self, images: Tensor) -> Tensor:
        if self._compiled is not None:
            try:
                return self._compiled(images)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # Most often a machine without a C compiler.
                logger.warning(f"The network runs uncompiled: {str(error).strip()[:200]}")
                self._compiled = None
        return self.network(images)
