"""Chooses the runtime of a stored network by the amount of work."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from monai_dbt.core.errors import InputError, unknown_name
from monai_dbt.data.preparation import PreparedVolume
from monai_dbt.detectors.runtimes.cache import KeptModel
from monai_dbt.detectors.runtimes.pytorch import Runtime, TorchRuntime
from monai_dbt.detectors.slicewise.plan import SlicePass, input_size

if TYPE_CHECKING:
    from monai_dbt.detectors.runtimes.streams import Streams
    from monai_dbt.networks.dense import DetectionNetwork

RUNTIMES = ("auto", "eager", "openvino", "compiled")
# The pixels of a job from which tuning pays: on the CPU 16 slices of 1024 x 512, on CUDA a thousand volumes of them.
WORTH_TUNING = {"cpu": 2**23, "cuda": 2**35}

logger = logging.getLogger(__name__)


class ChosenRuntime(Runtime):
    """Eager PyTorch until the work done and foreseen is worth more: OpenVINO on the CPU, ``torch.compile`` on CUDA.

    A model that was converted before runs in OpenVINO from the start, and its network is not even built.

    Args:
        build: makes the network, on the CPU.
        identity: see ``KeptModel``; None for a network that cannot be converted or compiled.
        name: one of ``RUNTIMES``. Any but ``auto`` is used at once.
        limits: compute the backbone in 8 bits, if OpenVINO is allowed and can; ``quantised`` tells.
        light: the network gains nothing from OpenVINO in float32, so ``auto`` does not convert it.
        bfloat16: see ``TorchRuntime``.
    """

    def __init__(
        self,
        build: Callable[[], "DetectionNetwork"],
        identity: Any,
        device: torch.device,
        name: str = "auto",
        limits: Mapping[str, float] | None = None,
        light: bool = False,
        bfloat16: bool = False,
    ):
        if name not in RUNTIMES:
            raise unknown_name("runtime", name, RUNTIMES)
        if name == "openvino" and (device.type != "cpu" or identity is None):
            raise InputError("OpenVINO runs only the library's dense networks, on the CPU. Choose another runtime.")
        if device.type == "cpu" and not find_spec("openvino"):
            if name == "openvino":
                raise InputError("OpenVINO is not installed. Install it, or choose another runtime.")
            identity = None
        self._build, self._identity, self._device, self._name = build, identity, device, name
        self._streams: Streams | None = None
        self._pixels, self.quantised, self._bfloat16 = 0, False, bfloat16
        self._settled = name != "auto" or identity is None or (light and device.type == "cpu")
        if device.type == "cpu" and identity is not None and name in ("auto", "openvino"):
            self._streams = self._converted(limits, create=name == "openvino" or bool(limits))
            self.quantised = bool(limits) and self._streams is not None
        if self._streams is None:
            self.network.eval()  # Builds it, so that a wrong model file is reported now and not by every case.
        if name == "compiled":
            self._eager.compile()

    @property
    def network(self) -> torch.nn.Module:
        return self._eager.network

    @property
    def device(self) -> torch.device:
        return self._device

    def run(self, volume: PreparedVolume, passes: Sequence[SlicePass], volumes_left: int = 0) -> np.ndarray:
        pixels = len(passes) * math.prod(input_size(volume))
        self._pixels += pixels
        worth_it = self._pixels + volumes_left * pixels >= WORTH_TUNING[self.device.type]
        if worth_it and not self._settled and self._streams is None:
            self._settled = True
            if self.device.type == "cpu":
                self._streams = self._converted(None, create=True)
            else:
                self._eager.compile()
        return (self._streams or self._eager).run(volume, passes)

    @cached_property
    def _eager(self) -> TorchRuntime:
        network = self._build().to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return TorchRuntime(network, self._bfloat16)

    def _converted(self, limits: Mapping[str, float] | None, create: bool) -> "Streams | None":
        kept = KeptModel([self._identity, limits or None])
        if (model := kept.read()) is None:
            if not create:
                return None
            from monai_dbt.detectors.runtimes.conversion import convert

            try:
                model = convert(self.network, limits)  # type: ignore[arg-type]
            except InputError:
                raise
            except Exception as error:  # Any backbone may be asked for, and OpenVINO does not know them all.
                problem = f"OpenVINO cannot run this network: {' '.join(str(error).split())[:300]}"
                if self._name == "openvino":
                    raise InputError(problem) from None
                logger.warning(f"{problem}\nIt runs in PyTorch, which is slower.")
                return None
            kept.write(model)
            model = kept.read() or model  # The copy holds nothing of the conversion, and is what later runs get.
        from monai_dbt.detectors.runtimes.streams import Streams

        return Streams(model)
