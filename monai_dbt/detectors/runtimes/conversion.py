"""From a PyTorch network to an OpenVINO model that takes one image of any size."""

import copy
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from monai_dbt.detectors.runtimes.library import frontends, openvino
from monai_dbt.detectors.runtimes.quantising import quantise
from monai_dbt.detectors.runtimes.streams import compile_for_cpu
from monai_dbt.detectors.runtimes.winograd import use_winograd
from monai_dbt.networks.adapters import merge_adapters
from monai_dbt.networks.dense import DetectionNetwork


def convert(network: DetectionNetwork, limits: Mapping[str, float] | None = None) -> openvino.Model:
    """Normalisation and adapters are folded into the weights, and wide 3 x 3 convolutions become Winograd's.

    With ``limits``, from ``measure_limits``, the backbone computes in 8 bits. Raises if the network's steps depend on
    its input, or if the result differs from the network on an image of another size than the one that was traced.
    """
    # Not openvino.convert_model, which would report to a telemetry that another library has started.
    from openvino._offline_transformations import apply_moc_transformations
    from openvino.frontend.pytorch.ts_decoder import TorchScriptPythonDecoder

    rewritten = copy.deepcopy(network).eval().to(memory_format=torch.contiguous_format)
    merge_adapters(rewritten)
    quantise(rewritten.backbone, limits or {})
    probe = torch.randn(1, 3, 160, 64, generator=torch.Generator().manual_seed(0))
    with torch.no_grad(), warnings.catch_warnings(record=True) as doubts:
        expected = rewritten(probe).numpy()
        use_winograd(rewritten)
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", category=torch.jit.TracerWarning, module=r"(?!torch\.)")
        options = {"example_input": torch.zeros(1, 3, 64, 96), "trace_kwargs": {"check_trace": False}}
        traced = TorchScriptPythonDecoder(rewritten, shared_memory=False, skip_freeze=True, **options)
    if doubts := [each for each in doubts if each.category is torch.jit.TracerWarning]:
        raise ValueError(f"its steps depend on its input, at {Path(doubts[0].filename).name}:{doubts[0].lineno}")
    frontend = frontends.load_by_framework("pytorch")
    model = frontend.convert(frontend.load(traced))
    model.reshape([1, 3, -1, -1])
    apply_moc_transformations(model, cf=False, smart_reshape=False)

    errors = abs(compile_for_cpu(model, threads=1)(probe.numpy())[0] - expected)[0]
    if not (errors[4].mean() < 0.02 if limits else errors[4].max() < 1e-3 and np.max(errors) < 0.1):
        raise ValueError(f"converted, its scores differ by up to {errors[4].max():.2g}")
    return model
