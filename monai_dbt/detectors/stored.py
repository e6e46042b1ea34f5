"""Networks in model files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from monai_dbt.core.errors import InputError
from monai_dbt.core.settings import Settings
from monai_dbt.core.window import WINDOW_RULE
from monai_dbt.data.preparation import Preparation
from monai_dbt.detectors.devices import choose_device
from monai_dbt.detectors.model_file import read_tensors
from monai_dbt.detectors.slicewise import Inference, SlicewiseDetector
from monai_dbt.networks.base import DetectionNetwork
from monai_dbt.networks.building import build_network
from monai_dbt.networks.spec import NetworkSpec


class NetworkModel(Settings):
    """The part of ``model.json`` that inference needs."""

    network: NetworkSpec
    preparation: Preparation
    inference: Inference

    def description(self) -> dict[str, Any]:
        """For ``write_model``."""
        parts = self.model_dump(mode="json", include=set(NetworkModel.model_fields))
        return {"detector": "network", "window": WINDOW_RULE, **parts}


def network_model(folder: Path, description: Mapping[str, Any]) -> NetworkModel:
    """The checked settings of a stored network."""
    parts = {name: description.get(name) for name in NetworkModel.model_fields}
    return NetworkModel.checked(parts, f"{folder / 'model.json'}:")


def load_weights(network: torch.nn.Module, folder: Path) -> None:
    """Load a model's tensors strictly: every name and shape must match, and every value be finite."""
    tensors = read_tensors(folder)
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        cause = " ".join(str(error).split("\n")[1:2]).strip()[:200]
        raise InputError(f"{folder / 'model.pt'} holds another network than the one asked for: {cause}") from None
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError(f"{folder / 'model.pt'} holds weights that are not finite.")


def load_network(folder: Path, spec: NetworkSpec) -> DetectionNetwork:
    """The trained network, in evaluation mode."""
    network = build_network(spec, weights="random")
    load_weights(network, folder)
    return network.eval()


def load_networks(
    folders: Sequence[Path], descriptions: Sequence[Mapping[str, Any]], device: str | None
) -> SlicewiseDetector:
    """One network, or an ensemble, as a detector."""
    models = list(map(network_model, folders, descriptions))
    first, description = models[0], descriptions[0]
    for folder, model in zip(folders, models, strict=True):
        if (model.preparation, model.inference) != (first.preparation, first.inference):
            raise InputError(f"{folder} and {folders[0]} prepare or merge differently, so they make no ensemble.")
    chosen = choose_device(device)
    networks = [load_network(folder, model.network).to(chosen) for folder, model in zip(folders, models, strict=True)]
    about = {
        "model": " + ".join(dict.fromkeys(f"{each.network.architecture} ({each.network.backbone})" for each in models)),
        "checksums": [each["sha256"] for each in descriptions],
        "trained_on": description.get("trained_on"),
        "threshold": description.get("threshold") if len(models) == 1 else None,
    }
    return SlicewiseDetector(networks, first.preparation, first.inference, about=about)
