"""From a stored model to a detector."""

import os
from collections.abc import Sequence
from pathlib import Path

from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike
from monai_dbt.detectors.base import Detector
from monai_dbt.detectors.model_file import read_description


def load_detector(model: PathLike | Sequence[PathLike], device: str | None = None) -> Detector:
    """The detector in a training run's output folder. Nothing in the model is executed.

    Several networks that prepare volumes alike, such as the folds of a cross-validation, make an ensemble.
    ``device`` is ``cpu``, ``cuda`` or ``cuda:N``; by default CUDA where there is one.
    """
    folders = [models_folder(each) for each in ([model] if isinstance(model, str | os.PathLike) else model)]
    descriptions = [read_description(folder) for folder in folders]
    kinds = [description.get("detector") for description in descriptions]
    if kinds == ["featureless"]:
        from monai_dbt.detectors import featureless

        return featureless.load(folders[0], descriptions[0])
    if kinds and all(kind == "network" for kind in kinds):
        from monai_dbt.detectors.stored import load_networks

        return load_networks(folders, descriptions, device)
    raise InputError(f"A detector is one featureless model, or one or more networks, but these are {kinds!r:.200}.")


def models_folder(model: PathLike) -> Path:
    """The folder with ``model.json``, given that folder, the one above it or one of its two files."""
    path = Path(model)
    for folder in (path / "models", path, *([path.parent] if path.name in ("model.pt", "model.json") else [])):
        if (folder / "model.json").is_file():
            return folder
    if not path.exists():
        raise InputError(f"The model {path} does not exist.")
    raise InputError(f"{path} holds no trained model (models/model.json). Train first, or let the run finish.")
