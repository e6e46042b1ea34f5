"""A trained network into its model files, and back into MONAI's hands."""

import tempfile
from pathlib import Path

import torch

from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike
from monai_dbt.detectors.locating import models_folder
from monai_dbt.detectors.model_file import read_description, write_model
from monai_dbt.detectors.stored import load_network, network_model
from monai_dbt.engines.recipes import Recipe, make_recipe
from monai_dbt.engines.run import TrainingRun
from monai_dbt.engines.selection import ModelSelection
from monai_dbt.engines.workflow import as_path
from monai_dbt.networks.base import DetectionNetwork
from monai_dbt.networks.building import build_network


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
