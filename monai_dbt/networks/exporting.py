"""Writes a network for other runtimes."""

import copy
from importlib.util import find_spec
from pathlib import Path

import torch

from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike, atomic_path
from monai_dbt.networks.adapters import merge_adapters
from monai_dbt.networks.dense import DenseDetector, DetectionNetwork


def export_network(network: DetectionNetwork, path: PathLike) -> None:
    """Write ``forward`` as ONNX (``.onnx``) or as a ``torch.export`` program (``.pt2``).

    The file takes any batch size, and any sides from 64 that are multiples of 32. It holds the network alone:
    preparing the slices and merging the boxes are left to its user.

    Examples:
        >>> from monai_dbt.networks import build_network
        >>> export_network(build_network(backbone="lcnet_035", weights="random"), "network.pt2")  # doctest: +SKIP
    """
    suffix = Path(path).suffix.lower()
    if suffix not in (".onnx", ".pt2"):
        raise InputError(f"The name of an exported network ends in .onnx or .pt2, unlike {path}.")
    if suffix == ".onnx" and not find_spec("onnxscript"):
        raise InputError("Writing ONNX needs two more packages: pip install onnx onnxscript")
    if not isinstance(network, DenseDetector):
        raise InputError("RetinaNet and the R-CNNs cannot be exported; the other architectures can.")
    rows, columns = (32 * torch.export.Dim(name, min=2, max=128) for name in ("rows", "columns"))
    shapes = [{0: torch.export.Dim("batch", max=1024), 2: rows, 3: columns}]
    merge_adapters(merged := copy.deepcopy(network).cpu().eval())
    for layer in merged.modules():
        if isinstance(layer, torch.nn.Hardswish):
            layer.inplace = False  # In place, it is most of the time that a conversion to ONNX takes.
    program = torch.export.export(merged, (torch.zeros(2, 3, 96, 128),), dynamic_shapes=shapes)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # These name folders of this machine.
    with atomic_path(path) as partial:
        if suffix == ".pt2":
            torch.export.save(program, partial)
        else:
            names = {"input_names": ["image"], "output_names": ["candidates"]}
            torch.onnx.export(program, (), partial, external_data=False, verbose=False, **names)  # type: ignore[arg-type]
