"""Devices, the contract of a runtime, and a network in PyTorch."""

import logging
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monai_dbt.core.errors import InputError
from monai_dbt.data.preparation import PreparedVolume
from monai_dbt.detectors.slicewise.plan import SlicePass, best_candidates, input_size, network_input

_BATCH_PIXELS = {"cpu": 2**19, "cuda": 2**24}  # The most; larger batches gain nothing.
_BYTES_PER_PIXEL = 1000  # A generous guess at the peak of ResNet-50 CU-Net in reduced precision.
logger = logging.getLogger(__name__)


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device; by default this process's CUDA device where there is one, else the CPU.

    Examples:
        >>> choose_device("cpu")
        device(type='cpu')
    """
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"Unknown device {name!r}. Use cpu, cuda or cuda:N.") from None
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    if device.type != "cpu" and (device.type != "cuda" or device.index >= torch.cuda.device_count()):
        raise InputError(f"There is no device {name}: this machine has {torch.cuda.device_count()} CUDA devices.")
    return device


def reduced_precision(device: torch.device, on_cpu: bool = False) -> torch.dtype | None:
    """The type for mixed precision on a device. A CPU has one only with ``on_cpu`` and instructions for bfloat16."""
    if device.type != "cuda":
        return torch.bfloat16 if on_cpu and torch.cpu._is_avx512_bf16_supported() else None
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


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
    def run(self, volume: PreparedVolume, passes: Sequence[SlicePass], volumes_left: int = 0) -> np.ndarray:
        """``best_candidates`` of each pass, in float32.

        ``volumes_left`` more volumes will follow, from which a runtime judges whether converting or compiling pays.
        """


class TorchRuntime(Runtime):
    """Runs on the network's own device. Batches are sized to the free memory, and halved whenever it runs out.

    CUDA always computes in reduced precision. With ``bfloat16``, so does a CPU that can.
    """

    def __init__(self, network: torch.nn.Module, bfloat16: bool = False):
        self._network, self._bfloat16 = network, bfloat16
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

    def run(self, volume: PreparedVolume, passes: Sequence[SlicePass], volumes_left: int = 0) -> np.ndarray:
        self.network.eval()
        volume, pixels = volume.to(self.device), math.prod(input_size(volume))
        while True:
            batches = math.ceil(len(passes) / max(self._batch_pixels() // pixels, 1))
            size = math.ceil(len(passes) / batches)
            try:
                best = [self._best(network_input(volume, passes[i : i + size])) for i in range(0, len(passes), size)]
                return torch.cat(best).cpu().numpy()
            except torch.OutOfMemoryError:
                if size == 1:
                    raise InputError(f"One slice does not fit on {self.device}. Free it, or use the CPU.") from None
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
        precision = reduced_precision(images.device, self._bfloat16)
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
