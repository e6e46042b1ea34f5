"""What a model records of its config, so that prediction repeats training: its network and its transforms."""

import tempfile
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.transforms import Compose, MapTransform, RandomizableTrait

from monai_dbt.core.errors import InputError
from monai_dbt.detectors import definitions
from monai_dbt.detectors.slicewise.model import build_own_network, network_tensors
from monai_dbt.engines.trainer import trial_sample
from monai_dbt.engines.workflows.config import BundleConfig, explained
from monai_dbt.transforms.intensity import DensityMapd, NormaliseBreastd

_BUILDER = "monai_dbt.networks.build_network"
_BLIND_TO_BOXES = ("monai.transforms.spatial.", "monai.transforms.croppad.")
_USE_OURS = "RandLesionCropd and RandFlipWithBoxesd move both, and the recipe's pixel_mm sets the size."
_TRIALS = 16
_PARTS = ("backbone", "neck", "head")


def prediction_transforms(training: Any) -> Compose:
    """Those of the training transforms that prediction repeats: all but the random ones and those of targets alone.

    Examples:
        >>> from monai_dbt import transforms
        >>> training = Compose([transforms.RandFlipWithBoxesd(), transforms.NormaliseBreastd()])
        >>> [type(each).__name__ for each in prediction_transforms(training).transforms]
        ['NormaliseBreastd']
    """
    return Compose([each for each in _steps(training) if not isinstance(each, RandomizableTrait) and _on_image(each)])


def try_transforms(config: BundleConfig) -> None:
    """Refuse transforms that would part lesions from their boxes, or that prediction could not repeat."""
    training, entry = config["train#preprocessing"], "train#dataset#transform"
    if entry in config.parser and config[entry] is not training:
        raise InputError(f"Prediction repeats train#preprocessing, so change that entry and not {entry}.")
    with explained("The transforms fail on a trial sample."):
        for step in _steps(training):
            if type(step).__module__.startswith(_BLIND_TO_BOXES):
                raise InputError(f"{type(step).__name__} moves the image, but not its boxes. {_USE_OURS}")
            if isinstance(step, Compose) and any(isinstance(each, NormaliseBreastd) for each in step.transforms):
                raise InputError(f"Prediction cannot repeat what {type(step).__name__} holds. Use a plain Compose.")
        _require_repeatable(_steps(config["validate#preprocessing"]))
        if sum(not _lesion_in_box(training, seed) for seed in range(_TRIALS)) > 1:
            raise InputError(f"A transform of train#preprocessing moves the image, but not its boxes. {_USE_OURS}")


def record_model(config: BundleConfig) -> dict[str, Any]:
    """The parts of ``model.json`` that come from the config. Raises ``InputError`` for what could not be loaded."""
    network = config["network"]
    steps = _steps(config["validate#preprocessing"])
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
    facts["network_def"] = _without_files(facts["network_def"])
    if facts["preprocessing"] != _without_files(facts["preprocessing"]):
        raise InputError("A transform that prediction repeats reads a file, which the model could not store.")
    facts["code"] = definitions.local_sources(definitions.targets([facts["network_def"], facts["preprocessing"]]))
    definitions.require_imports_at_top(facts["code"])
    if facts["network_def"] is not None:
        _require_loadable(network, facts)
    return facts | {"name": name}


def _steps(transform: Any) -> list[Any]:
    if type(transform).__call__ is Compose.__call__:
        return [step for each in transform.transforms for step in _steps(each)]
    return [] if transform is None else [transform]


def _on_image(step: Any) -> bool:
    return not isinstance(step, DensityMapd) and (not isinstance(step, MapTransform) or "image" in step.keys)


def _require_repeatable(steps: list[Any]) -> None:
    for count, step in enumerate(steps, start=1):
        chain, name = Compose(steps[:count]), getattr(step, "__name__", type(step).__name__)
        first, *others = (torch.as_tensor(chain(trial_sample())["image"]) for _ in range(5))
        if not all(first.equal(other) for other in others):
            raise InputError(
                f"{name} is random, but would be repeated in prediction. Derive it from MONAI's Randomizable and draw "
                "from self.R, which also lets a run resume exactly."
            )
        if first.shape[1:] != trial_sample()["image"].shape[1:] or not _lesion_in_box(chain, 0, unmoved=True):
            raise InputError(f"{name} moves the image in every sample, so prediction could not place its marks.")


def _lesion_in_box(transform: Any, seed: int, unmoved: bool = False) -> bool:
    """A trial lesion lies where the same draw makes most difference between a sample with it and one without."""
    samples = []
    for contrast in (0.4, 0.0):
        if isinstance(transform, Compose):
            transform.set_random_state(seed)
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            samples.append(transform(trial_sample(contrast)))
    lesion, plain = (np.asarray(each["image"]) for each in samples)
    boxes = np.asarray((trial_sample() if unmoved else samples[0])["boxes"]).reshape(-1, 2, 2)
    if lesion.shape != plain.shape or not len(boxes) or np.allclose(lesion, plain):
        return True
    change = abs(lesion - plain - np.median(lesion - plain)).sum(0)
    place = np.median(np.argwhere(change >= change.max() / 2), axis=0) + 0.5
    return bool(((boxes[:, 0] - 2 <= place) & (place <= boxes[:, 1] + 2)).all(1).any())


def _without_files(definition: Any) -> Any:
    """An argument that names a file, such as of starting weights, is stored as None: the file stays on this machine."""
    if isinstance(definition, dict):
        return {name: _without_files(each) for name, each in definition.items()}
    if isinstance(definition, list):
        return [_without_files(each) for each in definition]
    return None if isinstance(definition, str) and len(definition) < 250 and Path(definition).is_file() else definition


def _require_loadable(network: torch.nn.Module, facts: dict[str, Any]) -> None:
    tensors = network_tensors(network)
    if stray := [name for name, each in tensors.items() if not isinstance(each, torch.Tensor)]:
        raise InputError(f"A model stores tensors alone, but the network's state holds {stray[0]!r}, which is none.")
    try:
        with torch.random.fork_rng([]), tempfile.TemporaryDirectory() as elsewhere, chdir(elsewhere):
            build_own_network(facts["network_def"], facts["code"], tensors)
    except Exception as error:
        cause = " ".join(str(error).split())[:400]
        raise InputError(
            f"The network could not be built again without this machine's files, so it cannot be stored: {cause}"
        ) from error
