"""Networks in model files."""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pydantic import Field

from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike
from monai_dbt.core.settings import Settings
from monai_dbt.data.preparation import Preparation, SampleTransform
from monai_dbt.detectors import definitions
from monai_dbt.detectors.devices import choose_device
from monai_dbt.detectors.runtimes.choosing import ChosenRuntime
from monai_dbt.detectors.runtimes.winograd import CHANNELS
from monai_dbt.detectors.slicewise.detector import SlicewiseDetector
from monai_dbt.detectors.store import models_folder, read_description, read_tensors
from monai_dbt.networks.spec import NetworkSpec
from monai_dbt.transforms.candidates import Inference

_NORMALISE = [{"_target_": "monai_dbt.transforms.NormaliseBreastd"}]
_VERSION_1 = {"preparation": {"robust": False}, "inference": {"separate_peaks": False}}  # what keeps their marks
_FAST_NOTE = "Predicted the fast way, which approximates: reduced decoding and a coarse pass in depth."

logger = logging.getLogger(__name__)


class NetworkModel(Settings):
    """The part of ``model.json`` that inference needs."""

    network: NetworkSpec | None  #: None for a whole network of the user's own
    preparation: Preparation
    inference: Inference
    preprocessing: list[dict[str, Any]] = _NORMALISE  #: the definitions of the transforms that each stack goes through
    network_def: dict[str, Any] | None = None  #: the definition of a network that has any part of the user's own
    code: dict[str, str] = Field(default_factory=dict)  #: the user's modules that those definitions need
    trained_only: bool = False  #: ``model.pt`` leaves out what is frozen, which the pinned backbone supplies
    name: str | None = None
    seen: list[str] = Field(default_factory=list)  #: a checksum of each training image

    def title(self) -> str:
        """The name under which the model is scored."""
        return self.name or (f"{self.network.architecture} ({self.network.backbone})" if self.network else "network")


def network_model(folder: Path, description: Mapping[str, Any], trust_code: bool = False) -> NetworkModel:
    """The checked settings of a stored network. One that would run its author's code needs ``trust_code``."""
    if description.get("detector") != "network":
        raise InputError(f"{folder} holds no network.")
    parts = {name: description[name] for name in NetworkModel.model_fields if name in description}
    for name, before in _VERSION_1.items() if description["format_version"] == 1 else ():
        parts[name] = before | parts[name] if isinstance(parts.get(name), dict) else None
    model = NetworkModel.checked(parts, f"{folder / 'model.json'}:")
    if model.network is None and model.network_def is None:
        raise InputError(f"{folder / 'model.json'} names no network.")
    own = definitions.needs_trust([model.network_def, model.preprocessing])
    if (own or model.code or model.network_def is not None) and trust_code is not True:
        names = ", ".join(name for name in own if not name.startswith("monai_dbt.")) or "definitions"
        raise InputError(
            f"This model runs code of its author's ({names[:200]}), which could do anything that you can. Its text is "
            "in models/model.json. If you trust it, load the model with trust_code."
        )
    return model


def network_tensors(network: torch.nn.Module) -> dict[str, torch.Tensor]:
    """What a model stores of a network: its state, without that of its loss."""
    return {name: each for name, each in network.state_dict().items() if not name.startswith("criterion.")}


def load_network(folder: Path, model: NetworkModel) -> Any:
    """The trained network, in evaluation mode. Every name and shape must match, and every value be finite."""
    from monai_dbt.networks.backbones import PINNED  # A converted model spares the import of timm.
    from monai_dbt.networks.factory import build_network

    tensors = read_tensors(folder)
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError(f"{folder / 'model.pt'} holds weights that are not finite.")
    try:
        if model.network_def is not None:
            return build_own_network(model.network_def, model.code, tensors)
        if not model.trained_only:
            return _filled(build_network(model.network, weights="random"), tensors)
        if model.network is None or model.network.backbone not in PINNED:  # No other download may start from a file.
            raise InputError(f"{folder / 'model.json'} leaves out a backbone that this release has not pinned.")
        network = build_network(model.network)
        frozen = {name: each for name, each in network.named_parameters() if not each.requires_grad}
        return _filled(network, frozen | tensors)
    except (RuntimeError, ImportError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"{folder / 'model.pt'} does not fit the network that model.json describes: {cause}"
        ) from error


def build_own_network(
    definition: Mapping[str, Any], code: Mapping[str, str], tensors: Mapping[str, torch.Tensor]
) -> torch.nn.Module:
    """A network with parts of the user's own, built by the very code that it was trained with."""
    from monai_dbt.networks.factory import as_detection_network

    with definitions.importable(code):
        return _filled(as_detection_network(definitions.build(definition)), tensors)


def stored_network(model: PathLike, trust_code: bool = False) -> Any:
    """The trained network of anything that ``load_detector`` takes, on the CPU and in evaluation mode.

    Examples:
        >>> stored_network("model")(torch.zeros(1, 3, 64, 64)).shape
        torch.Size([1, 9, 84])
    """
    with tempfile.TemporaryDirectory() as scratch:
        folder = models_folder(model, Path(scratch))
        return load_network(folder, network_model(folder, read_description(folder), trust_code))


def load_networks(
    folders: Sequence[Path],
    descriptions: Sequence[Mapping[str, Any]],
    device: str | None,
    trust_code: bool = False,
    fast: bool = False,
    runtime: str = "auto",
) -> SlicewiseDetector:
    """One network, or an ensemble, as a detector.

    Args:
        fast: give reduced decoding and a coarse pass in depth to a model that lacks them, and record that.
        runtime: ``auto``, ``eager``, ``openvino`` or ``compiled``; see ``ChosenRuntime``.
    """
    if not isinstance(fast, bool):
        raise InputError(f"fast is True or False, not {fast!r}.")
    models = [network_model(*each, trust_code) for each in zip(folders, descriptions, strict=True)]
    first, description = models[0], descriptions[0]
    for folder, model in zip(folders, models, strict=True):
        if _steps(model) != _steps(first):
            raise InputError(f"{folder} and {folders[0]} prepare or merge differently, so they make no ensemble.")
    chosen = choose_device(device)
    runtimes = [_runtime(*each, chosen, runtime) for each in zip(folders, models, descriptions, strict=True)]
    about: dict[str, Any] = {
        "model": " + ".join(dict.fromkeys(each.title() for each in models)),
        "checksums": [each["sha256"] for each in descriptions],
        "trained_on": description.get("trained_on"),
        "threshold": description.get("threshold") if len(models) == 1 else None,
    }
    if "parent" in description:
        about["parent"] = description["parent"]
    if fast and not (first.preparation.reduced and first.inference.coarse_mm):
        about |= {"fast": True, "notes": [_FAST_NOTE]}
        logger.info(_FAST_NOTE)
    seen = {key for model in models for key in model.seen}
    return SlicewiseDetector(runtimes, first.preparation, first.inference, None, about, fast, _transform(first), seen)


def _runtime(
    folder: Path, model: NetworkModel, description: Mapping[str, Any], device: torch.device, name: str
) -> ChosenRuntime:
    spec = model.network if model.network_def is None else None
    # Without Winograd's convolutions, which need width, OpenVINO gains too little.
    converts = spec and spec.modules.dense and not spec.skip_air and (spec.channels in CHANNELS or name == "openvino")
    identity = [description["sha256"], spec.model_dump()] if spec and converts else None
    return ChosenRuntime(partial(load_network, folder, model), identity, device, name, model.inference.bfloat16)


def _steps(model: NetworkModel) -> list[Any]:
    """What the members of an ensemble must share. In shortcuts and format versions, the first one's ways hold."""
    return [
        model.preprocessing,
        *(getattr(model, name).model_dump(exclude={*own, "reduced", "coarse_mm"}) for name, own in _VERSION_1.items()),
    ]


def _filled(network: torch.nn.Module, tensors: Mapping[str, torch.Tensor]) -> torch.nn.Module:
    loss = {name: each for name, each in network.state_dict().items() if name.startswith("criterion.")}
    network.load_state_dict({**tensors, **loss})
    return network.eval()


def _transform(model: NetworkModel) -> SampleTransform | None:
    """Normalisation alone needs no MONAI, whose import would take longer than a small volume."""
    if model.preprocessing == _NORMALISE:
        return None
    from monai.transforms import Compose

    with definitions.importable(model.code):
        return Compose(definitions.build(model.preprocessing))
