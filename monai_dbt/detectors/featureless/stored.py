"""A featureless detector in model files: arrays and plain settings, and no pickled object."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike
from monai_dbt.core.window import WINDOW_RULE
from monai_dbt.detectors.featureless.blend import Blend
from monai_dbt.detectors.featureless.detector import FeaturelessDetector
from monai_dbt.detectors.featureless.knowledge import Kind, KnowledgeBase, KnownRegions
from monai_dbt.detectors.featureless.settings import FeaturelessSettings
from monai_dbt.detectors.loading import load_detector
from monai_dbt.detectors.model_file import read_tensors, write_model
from monai_dbt.io.problems import reading

_FACTS = ("trained_on", "threshold")


def save(detector: FeaturelessDetector, folder: PathLike) -> None:
    """Write ``model.pt`` and ``model.json`` into ``folder``, where ``load_detector`` finds them."""
    known = detector.knowledge.known
    description = {
        "detector": "featureless",
        "window": WINDOW_RULE,
        "settings": detector.settings.model_dump(mode="json"),
        "blend": detector.blend and detector.blend.model_dump(),
        "regions": {kind.name.lower(): int((known.kinds == kind).sum()) for kind in Kind},
        **{name: detector.about.get(name) for name in _FACTS},
    }
    write_model(folder, description, {name: torch.tensor(column) for name, column in vars(known).items()})


def load(folder: Path, description: Mapping[str, Any]) -> FeaturelessDetector:
    """The detector in a ``models`` folder, given its checked ``model.json``."""
    source = f"{folder / 'model.json'}:"
    settings = FeaturelessSettings.checked(description.get("settings"), source)
    blend = Blend.checked(description.get("blend"), source) if settings.stage_two.blend else None
    with reading(folder / "model.pt"):
        columns = {name: tensor.numpy().copy() for name, tensor in read_tensors(folder).items()}
    try:
        knowledge = KnowledgeBase(KnownRegions.checked(columns, settings.stage_two.pixels), settings.stage_two)
    except InputError as error:
        raise InputError(f"{folder / 'model.pt'}: {error}") from None
    about = {"checksums": [description["sha256"]], **{name: description.get(name) for name in _FACTS}}
    return FeaturelessDetector(settings.stage_one, knowledge, blend, about)


def load_featureless(model: PathLike) -> FeaturelessDetector:
    """``load_detector``, for work that needs a knowledge base."""
    detector = load_detector(model)
    if not isinstance(detector, FeaturelessDetector):
        raise InputError(f"{model} has no knowledge base. Make one with: monai-dbt train --bundle featureless")
    return detector
