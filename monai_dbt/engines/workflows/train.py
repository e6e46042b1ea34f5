"""The parts of a network's training run: its starting weights, optimiser, schedule and stored model."""

import math
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch.optim.lr_scheduler import LambdaLR

from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike
from monai_dbt.detectors.slicewise.model import load_network, network_model
from monai_dbt.detectors.store import models_folder, read_description, write_model
from monai_dbt.engines.handlers import ModelSelection
from monai_dbt.engines.workflows.config import as_path
from monai_dbt.engines.workflows.recipes import Recipe, make_recipe
from monai_dbt.engines.workflows.run import TrainingRun
from monai_dbt.networks.dense import DetectionNetwork
from monai_dbt.networks.factory import build_network


def initial_network(
    recipe: Recipe,
    weights: PathLike = "imagenet",
    init_from: PathLike | None = None,
    seed: int = 0,
    device: torch.device | str = "cpu",
) -> DetectionNetwork:
    """The network before training: all of the model ``init_from``, or a backbone with ``weights`` and a seeded rest."""
    torch.manual_seed(seed)
    network = build_network(recipe.network, str(weights) if init_from is None else "random")
    if init_from is not None:
        try:
            network.load_state_dict(stored_network(as_path(init_from)).state_dict())
        except RuntimeError:
            raise InputError(
                f"--init_from {init_from} is another network than this run's ({recipe.summary()}) "
                "Give the --recipe, --architecture and --backbone that it was trained with."
            ) from None
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def make_optimizer(network: DetectionNetwork, recipe: Recipe) -> torch.optim.Optimizer:
    """SGD with momentum 0.9, or AdamW, with the backbone in a group of its own."""
    trained = {name: each for name, each in network.named_parameters() if each.requires_grad}
    backbone = [trained.pop(name) for name in list(trained) if name.startswith("backbone.")]
    groups: list[dict[str, Any]] = [
        {"params": list(trained.values())},
        {"params": backbone, "lr": recipe.learning_rate * recipe.backbone_rate},
    ]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, recipe.learning_rate, momentum=0.9, weight_decay=recipe.weight_decay)
    return torch.optim.AdamW(groups, recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True)


def make_scheduler(optimizer: torch.optim.Optimizer, recipe: Recipe, steps_per_epoch: int) -> LambdaLR:
    """A schedule to step after every batch.

    ``step`` is MMDetection's for FCOS: a third of the rate while warming up, and a tenth from two thirds of the
    epochs on (after 30 of 45). ``cosine`` rises in a line while warming up and falls to zero by the end.
    """
    total = steps_per_epoch * recipe.max_epochs
    drop = steps_per_epoch * math.ceil(2 * recipe.max_epochs / 3)

    def share(step: int) -> float:
        if recipe.schedule == "step":
            return (1 / 3 if step < recipe.warmup_steps else 1) * (0.1 if step >= drop else 1)
        return (
            min((step + 1) / (min(recipe.warmup_steps, total // 4) + 1), 1) * (1 + math.cos(math.pi * step / total)) / 2
        )

    return LambdaLR(optimizer, share)


def store_network(network: torch.nn.Module, recipe: Recipe, selection: ModelSelection, run: TrainingRun) -> None:
    """Write the run's model, with its operating threshold and how it was trained."""
    if not all(tensor.isfinite().all() for tensor in network.state_dict().values()):
        raise InputError(
            "The last step made weights that are not finite, so no model was written. Lower --learning_rate."
        )
    training = recipe.model_dump(mode="json", exclude={"network", "preparation", "inference"})
    facts = {
        "threshold": selection.kept["threshold"],
        "trained_on": run.trained_on,
        "training": training | {"seed": run.seed, "kept_epoch": selection.kept["epoch"]},
    }
    write_model(run.models_dir, recipe.description() | facts, network.state_dict())


def bundle_network(bundle_root: PathLike) -> DetectionNetwork:
    """A bundle's ``network_def``, for MONAI's tools to load, verify and export.

    It is the trained network, whatever its architecture. In a bundle not yet trained it is the default one with
    random weights; neither training nor prediction uses it.
    """
    if not (as_path(bundle_root) / "models" / "model.json").exists():
        return build_network(make_recipe().network, weights="random")
    return stored_network(as_path(bundle_root))


def stored_network(model: PathLike) -> DetectionNetwork:
    """The trained network of anything that ``load_detector`` takes, on the CPU and in evaluation mode."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = models_folder(model, Path(scratch))
        description = read_description(folder)
        if description.get("detector") != "network":
            raise InputError(f"{model} holds no network.")
        return load_network(folder, network_model(folder, description).network)
