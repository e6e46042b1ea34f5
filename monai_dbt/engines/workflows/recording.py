"""What a model records of its config, so that prediction repeats training: its network and its transforms."""

import copy
from contextlib import suppress
from typing import Any

import torch
from monai.transforms import Compose, InvertibleTransform, RandomizableTrait

from monai_dbt.core.errors import InputError
from monai_dbt.detectors import definitions
from monai_dbt.detectors.slicewise.model import build_own_network, network_tensors
from monai_dbt.engines.trainer import trial_sample
from monai_dbt.engines.workflows.config import BundleConfig
from monai_dbt.transforms.intensity import DensityMapd

_BUILDER = "monai_dbt.networks.build_network"
_PARTS = ("backbone", "neck", "head")


def prediction_transforms(training: Any) -> Compose:
    """Those of the training transforms that prediction repeats: all but the random ones and ``DensityMapd``.

    Example:
        >>> from monai_dbt import transforms
        >>> training = Compose([transforms.RandFlipWithBoxesd(), transforms.NormaliseBreastd()])
        >>> [type(each).__name__ for each in prediction_transforms(training).transforms]
        ['NormaliseBreastd']
    """
    return Compose([each for each in _steps(training) if not isinstance(each, RandomizableTrait | DensityMapd)])


def record_model(config: BundleConfig) -> dict[str, Any]:
    """The parts of ``model.json`` that come from the config. Raises ``InputError`` for what could not be loaded."""
    steps = _steps(config["validate#preprocessing"])
    _require_repeatable(steps)
    facts: dict[str, Any] = {"network_def": None, "preprocessing": config.definition(steps)}
    target, arguments = config.component(config["network_def"])
    parts = {name: each for name in _PARTS if not isinstance(each := arguments.get(name), str | None)}
    if target not in (_BUILDER, "monai_dbt.engines.bundle_network"):
        facts |= {"network": None, "network_def": config.definition(config["network_def"])}
        name = target
    else:
        spec, own = config["network_def"].spec, config.definition(parts)
        facts["network"] = config.definition(spec)
        if own:
            facts["network_def"] = {"_target_": _BUILDER, "spec": facts["network"], "weights": "random", **own}
        backbone = own.pop("backbone", {"_target_": spec.backbone})["_target_"]
        name = ", ".join([f"{spec.architecture} ({backbone})", *(f"{key} {own[key]['_target_']}" for key in own)])
    if (loss := config["loss"]) is not None:
        facts["loss"] = {"_target_": f"{type(loss).__module__}.{type(loss).__name__}"}
        with suppress(InputError):  # Prediction needs no loss, so one without a definition is only named.
            loss_target, loss_arguments = config.component(loss)
            loss_arguments.pop("network", None)
            facts["loss"] = {"_target_": loss_target, **config.definition(loss_arguments)}
        if not facts["loss"]["_target_"].startswith("monai_dbt."):
            name += f", loss {facts['loss']['_target_']}"
    facts["code"] = definitions.local_sources(definitions.targets([facts["network_def"], facts["preprocessing"]]))
    if facts["network_def"] is not None:
        _require_loadable(config["network"], facts)
    return facts | {"name": name}


def _steps(transform: Any) -> list[Any]:
    if type(transform) is Compose:
        return [step for each in transform.transforms for step in _steps(each)]
    return [] if transform is None else [transform]


def _require_repeatable(steps: list[Any]) -> None:
    sample = trial_sample()
    for step in steps:
        first, *others = (step(copy.deepcopy(sample)) for _ in range(5))
        name, image = type(step).__name__, torch.as_tensor(first["image"])
        if isinstance(step, InvertibleTransform) or image.shape[1:] != sample["image"].shape[1:]:
            raise InputError(
                f"{name} moves the image in every sample, so prediction could not place its marks. Set the size by "
                "the recipe's pixel_mm and size, or make the transform random."
            )
        if not all(image.equal(torch.as_tensor(other["image"])) for other in others):
            raise InputError(
                f"{name} is random, but would be repeated in prediction. Derive it from MONAI's Randomizable and draw "
                "from self.R, which also lets a run resume exactly."
            )
        sample = first


def _require_loadable(network: torch.nn.Module, facts: dict[str, Any]) -> None:
    tensors = network_tensors(network)
    if stray := [name for name, each in tensors.items() if not isinstance(each, torch.Tensor)]:
        raise InputError(f"A model stores tensors alone, but the network's state holds {stray[0]!r}, which is none.")
    try:
        with torch.random.fork_rng([]):
            build_own_network(facts["network_def"], facts["code"], tensors)
    except Exception as error:
        cause = " ".join(str(error).split())[:400]
        raise InputError(
            f"The network could not be built again from its config, so it cannot be stored: {cause}"
        ) from error
