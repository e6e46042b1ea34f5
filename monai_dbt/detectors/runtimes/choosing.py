"""Chooses the runtime of a stored network by the amount of work, and keeps what was converted."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from importlib import metadata, util
from typing import Any

import numpy as np
import platformdirs
import torch

from monai_dbt import __version__
from monai_dbt.core.errors import InputError, unknown_name
from monai_dbt.core.files import fingerprint
from monai_dbt.data.preparation import PreparedVolume
from monai_dbt.detectors.runtimes.pytorch import TorchRuntime
from monai_dbt.detectors.slicewise.plan import SlicePass, input_size
from monai_dbt.networks.adapters import merged_view

RUNTIMES = ("auto", "eager", "openvino", "compiled")
WORTH_CONVERTING = 2**24  # pixels in all, or 32 slices of 1024 x 512
MOST_KEPT = 10  # converted models in the user's cache folder
logger = logging.getLogger(__name__)


class ChosenRuntime:
    """PyTorch, until the work done and foreseen is worth a conversion. A model that was converted is not even built.

    ``identity`` is plain data that tells the network and its weights from any other; None keeps it out of OpenVINO.
    """

    def __init__(self, build: Callable[[], Any], identity: Any, device: torch.device, name: str, bfloat16: bool):
        if name not in RUNTIMES:
            raise unknown_name("runtime", name, RUNTIMES)
        self._build, self.device, self._name, self._bfloat16 = build, device, name, bfloat16
        self._kept, self._converted, self._pixels = None, None, 0
        if identity and device.type == "cpu" and name in ("auto", "openvino") and util.find_spec("openvino"):
            key = fingerprint([__version__, metadata.version("openvino"), identity])
            self._kept = platformdirs.user_cache_path("monai_dbt") / "openvino" / f"{key}.xml"
            self._convert(name == "openvino")
        elif name == "openvino":
            raise InputError('OpenVINO needs the extra "openvino", the CPU, and a dense convolutional network of ours.')
        if self._converted is None:
            self.network.eval()  # Builds it, so that a wrong model file is reported now and not by every case.

    @property
    def network(self) -> torch.nn.Module:
        return self._torch.network

    @cached_property
    def _torch(self) -> TorchRuntime:
        network = self._build().to(self.device, memory_format=torch.channels_last)
        return TorchRuntime(network, self._bfloat16, compiled=self._name == "compiled")

    def run(self, volume: PreparedVolume, passes: Sequence[SlicePass], volumes_left: int = 0) -> np.ndarray:
        self._pixels += (pixels := len(passes) * math.prod(input_size(volume)))
        if self._converted is None and self._pixels + volumes_left * pixels >= WORTH_CONVERTING:
            self._convert(True)
        if self._converted is None:
            return self._torch.run(volume, passes)
        from monai_dbt.detectors.runtimes.openvino import run_converted

        return run_converted(self._converted, volume, passes)

    def _convert(self, anew: bool) -> None:
        if (kept := self._kept) is None or not (anew or kept.exists()):
            return
        from monai_dbt.detectors.runtimes import openvino

        with suppress(OSError, ValueError):
            self._converted = openvino.read_converted(kept)
        if self._converted is None and anew:
            self._kept = None  # One attempt is enough.
            try:
                self._converted = openvino.convert(merged_view(self.network))
            except Exception as error:  # Any backbone may be asked for, and OpenVINO does not know them all.
                problem = f"OpenVINO cannot run this network: {' '.join(str(error).split())[:300]}"
                if self._name == "openvino":
                    raise InputError(problem) from None
                return logger.warning(f"{problem}\nIt runs in PyTorch, which is slower.")
            with suppress(OSError, RuntimeError):  # Without room or rights, nothing is kept.
                openvino.write_converted(self._converted, kept)
                for old in sorted(kept.parent.iterdir(), key=lambda file: file.stat().st_mtime)[: -3 * MOST_KEPT]:
                    old.unlink()
