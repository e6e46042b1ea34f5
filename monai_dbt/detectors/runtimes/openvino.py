"""A network in OpenVINO, on the CPU. No other module imports that library."""

import sys
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from monai_dbt.core.files import atomic_path, checksum, write_text
from monai_dbt.core.parallel import thread_budget
from monai_dbt.data.preparation import PreparedVolume
from monai_dbt.detectors.runtimes.winograd import with_winograd
from monai_dbt.detectors.slicewise.plan import SlicePass, best_candidates, input_size, network_input

sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # OpenVINO then reports nothing.
import openvino  # noqa: E402

# One of each for the process: ending one unloads libraries that its models and threads may still use.
_core, _frontends = openvino.Core(), openvino.frontend.FrontEndManager()


def convert(network: torch.nn.Module) -> openvino.Model:
    """A model for one image of any size. Raises if it differs from the network at a size that was not traced."""
    # Not openvino.convert_model, which would report to a telemetry that another library has started.
    from openvino._offline_transformations import apply_moc_transformations
    from openvino.frontend.pytorch.fx_decoder import TorchFXPythonDecoder

    probe, free = torch.randn(1, 3, 160, 64, generator=torch.Generator().manual_seed(0)), torch.export.Dim.AUTO
    with torch.no_grad():
        expected, example = network(probe).numpy(), (torch.zeros(1, 3, 160, 224),)
        program = torch.export.export(with_winograd(network), example, dynamic_shapes=[{2: free, 3: free}])
    if any(sides.upper < 4096 for sides in program.range_constraints.values()):
        raise ValueError("its steps depend on the size of its input")
    frontend, graph = _frontends.load_by_framework("pytorch"), TorchFXPythonDecoder.from_exported_program(program)
    model = frontend.convert(frontend.load(graph))
    model.reshape([1, 3, -1, -1])
    apply_moc_transformations(model, cf=False, smart_reshape=False)
    errors = abs(_compile(model, None)(probe.numpy())[0] - expected)[0]
    if not (errors[4].max() < 1e-3 and errors.max() < 0.1):
        raise ValueError(f"converted, its scores differ by up to {errors[4].max():.2g}")
    return model


def write_converted(model: openvino.Model, path: Path) -> None:
    """Write ``path``, an ``.xml`` file, with the weights beside it and then the checksums of both."""
    with atomic_path(path) as graph, atomic_path(path.with_suffix(".bin")) as weights:
        openvino.serialize(model, graph, weights)
    write_text(path.with_suffix(".sha256"), checksum(path) + checksum(path.with_suffix(".bin")))


def read_converted(path: Path) -> openvino.Model | None:
    """What ``write_converted`` wrote, unless it is damaged."""
    whole = path.with_suffix(".sha256").read_text() == checksum(path) + checksum(path.with_suffix(".bin"))
    return _core.read_model(path) if whole else None


def run_converted(model: openvino.Model, volume: PreparedVolume, passes: Sequence[SlicePass]) -> np.ndarray:
    """``best_candidates`` of each pass, several at once. For a whole volume it pays to compile for its size."""
    queue = openvino.AsyncInferQueue(_compile(model, input_size(volume) if len(volume.image) >= 16 else None))
    found: dict[int, torch.Tensor] = {}
    queue.set_callback(lambda done, i: found.update({i: torch.from_numpy(done.get_output_tensor().data.copy())}))
    for number, each in enumerate(passes):
        queue.start_async(network_input(volume, [each]).numpy(), number)
    queue.wait_all()
    return torch.cat([best_candidates(found[number]) for number in range(len(passes))]).numpy()


@lru_cache(2)
def _compile(model: openvino.Model, size: tuple[int, ...] | None) -> openvino.CompiledModel:
    """Slices side by side scale better than threads within one. Pinned processes would share the same cores."""
    (sized := model.clone()).reshape([1, 3, *(size or (-1, -1))])
    threads = {"INFERENCE_NUM_THREADS": thread_budget(), "NUM_STREAMS": min(thread_budget(), 4)}
    return _core.compile_model(sized, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False} | threads)
