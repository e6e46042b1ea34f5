"""Runs an OpenVINO model on the CPU, several slices at once."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np
import torch

from monai_dbt.core.parallel import thread_budget
from monai_dbt.data.preparation import PreparedVolume
from monai_dbt.detectors.runtimes.library import core, openvino
from monai_dbt.detectors.slicewise.plan import SlicePass, best_candidates, input_size, network_input

_MOST_STREAMS = 4  # Slices side by side scale better than threads within one, but each has its own memory.
_OWN_SIZE_PIXELS = 2**21  # From this much work for each thread, compiling for a volume's own size pays.


def compile_for_cpu(model: openvino.Model, threads: int) -> openvino.CompiledModel:
    """In float32, also on processors where OpenVINO would choose less."""
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": min(threads, _MOST_STREAMS),
        "ENABLE_CPU_PINNING": False,  # Processes that share a machine would pin themselves to the same cores.
    }
    return core.compile_model(model, "CPU", settings)


class Streams:
    """Keeps the model compiled for any size, and for the size of the last large volume."""

    def __init__(self, model: openvino.Model):
        self.model = model
        self._compiled: dict[tuple[int, ...] | None, openvino.CompiledModel] = {}

    def run(self, volume: PreparedVolume, passes: Sequence[SlicePass]) -> np.ndarray:
        """``best_candidates`` of each pass."""
        compiled, best = self._compiled_for(input_size(volume), len(passes)), []
        running: deque[openvino.InferRequest] = deque()
        for number, slice_pass in enumerate(passes, start=1):
            running.append(compiled.create_infer_request())
            running[-1].start_async(network_input(volume, [slice_pass]).numpy())
            while len(running) > (2 * _MOST_STREAMS if number < len(passes) else 0):
                (request := running.popleft()).wait()
                best.append(best_candidates(torch.from_numpy(request.get_output_tensor().data)))
        return torch.cat(best).numpy()

    def _compiled_for(self, size: tuple[int, ...], passes: int) -> openvino.CompiledModel:
        threads = thread_budget()
        key = size if size in self._compiled or passes * math.prod(size) >= threads * _OWN_SIZE_PIXELS else None
        if key not in self._compiled:
            model = self.model.clone()
            if key is not None:
                self._compiled = {None: self._compiled[None]} if None in self._compiled else {}
                model.reshape([1, 3, *size])
            self._compiled[key] = compile_for_cpu(model, threads)
        return self._compiled[key]
