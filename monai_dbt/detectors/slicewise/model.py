"""Networks in model files."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import torch
from pydantic import Field

from monai_dbt.core.errors import InputError
from monai_dbt.core.files import fingerprint
from monai_dbt.core.settings import Settings
from monai_dbt.core.volume import WINDOW_RULE
from monai_dbt.data.preparation import Preparation
from monai_dbt.detectors.devices import choose_device
from monai_dbt.detectors.runtimes.choosing import ChosenRuntime
from monai_dbt.detectors.runtimes.winograd import CHANNELS
from monai_dbt.detectors.slicewise.detector import Inference, SlicewiseDetector
from monai_dbt.detectors.store import read_tensors
from monai_dbt.networks.spec import NetworkSpec

if TYPE_CHECKING:
    from monai_dbt.networks.dense import DetectionNetwork

logger = logging.getLogger(__name__)


class Calibration(Settings):
    """The part of ``model.json`` that 8-bit arithmetic needs: one number for each layer, and no pixels."""

    cases: int = Field(ge=1)  #: how many it was measured on
    limits: dict[str, Annotated[float, Field(gt=0)]]  #: see ``measure_limits``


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


def load_network(folder: Path, spec: NetworkSpec) -> "DetectionNetwork":
    """The trained network, in evaluation mode."""
    from monai_dbt.networks.factory import build_network  # A converted model spares the import of timm.

    network = build_network(spec, weights="random")
    load_weights(network, folder)
    return network.eval()


def load_networks(
    folders: Sequence[Path],
    descriptions: Sequence[Mapping[str, Any]],
    device: str | None,
    fast: bool = False,
    runtime: str = "auto",
) -> SlicewiseDetector:
    """One network, or an ensemble, as a detector.

    Args:
        fast: approximate, and record how: reduced decoding, a coarse pass in depth, and on the CPU an 8-bit backbone
            if the model is calibrated.
        runtime: ``auto``, ``eager``, ``openvino`` or ``compiled``; see ``ChosenRuntime``.
    """
    if not isinstance(fast, bool):
        raise InputError(f"--fast is True or False, not {fast!r}.")
    models = list(map(network_model, folders, descriptions))
    first, description = models[0], descriptions[0]
    for folder, model in zip(folders, models, strict=True):
        if (model.preparation, model.inference) != (first.preparation, first.inference):
            raise InputError(f"{folder} and {folders[0]} prepare or merge differently, so they make no ensemble.")
    chosen = choose_device(device)
    limits = [_limits(folder, each) if fast else None for folder, each in zip(folders, descriptions, strict=True)]
    runtimes = []
    for folder, model, each, own in zip(folders, models, descriptions, limits, strict=True):
        identity = [each["sha256"], model.network.model_dump()] if model.network.modules.dense else None
        build, light = partial(load_network, folder, model.network), model.network.channels < CHANNELS.start
        runtimes.append(ChosenRuntime(build, identity, chosen, runtime, own, light))
    about: dict[str, Any] = {
        "model": " + ".join(dict.fromkeys(f"{each.network.architecture} ({each.network.backbone})" for each in models)),
        "checksums": [each["sha256"] for each in descriptions],
        "trained_on": description.get("trained_on"),
        "threshold": description.get("threshold") if len(models) == 1 else None,
    }
    if fast:
        about |= _about_fast([own if each.quantised else None for each, own in zip(runtimes, limits, strict=True)])
        logger.info(about["notes"][0])
        if chosen.type == "cpu" and None in limits:
            logger.info("The model has no calibration for 8 bits. To add one: monai-dbt calibrate MODEL DATASET")
    return SlicewiseDetector(runtimes, first.preparation, first.inference, about=about, fast=fast)


def _limits(folder: Path, description: Mapping[str, Any]) -> dict[str, float] | None:
    if description.get("calibration") is None:
        return None
    return Calibration.checked(description["calibration"], f"{folder / 'model.json'}: calibration").limits


def _about_fast(limits: Sequence[Mapping[str, float] | None]) -> dict[str, Any]:
    """For the results, from the limits with which each network is quantised."""
    note = (
        "Predicted with --fast, which approximates: reduced decoding, a coarse pass in depth, and "
        f"{'an 8-bit backbone' if any(limits) else 'no 8-bit arithmetic'}."
    )
    return {"fast": True, "calibration": fingerprint(limits) if any(limits) else None, "notes": [note]}
