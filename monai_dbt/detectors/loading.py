"""From a stored model to a detector."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike
from monai_dbt.detectors.base import Detector
from monai_dbt.detectors.store import models_folder, read_description


def load_detector(
    model: PathLike | Sequence[PathLike], device: str | None = None, trust_code: bool = False, **options: Any
) -> Detector:
    """The detector in a run's output folder, a bundle's folder or zip, or ``hf://OWNER/NAME`` on Hugging Face.

    Only ``model.json`` and the tensors of ``model.pt`` are read. Nothing in them is executed without ``trust_code``.

    Args:
        model: one model, or several networks that prepare volumes alike, such as the folds of a cross-validation.
            Those make an ensemble.
        device: ``cpu``, ``cuda`` or ``cuda:N``. By default it is CUDA where there is one.
        trust_code: allow a model with parts of its author's own to run their code. Other models never run any.
        options: how a network runs, such as ``fast=True``.

    Examples:
        >>> load_detector("model", "cpu").describe()["model"]
        'cunet (lcnet_035)'
    """
    scratch = Path(tempfile.mkdtemp(prefix="monai_dbt-"))
    try:
        models = [model] if isinstance(model, str | os.PathLike) else model
        detector = _load(
            [models_folder(each, scratch) for each in models], device, {**options, "trust_code": trust_code}
        )
    except BaseException:
        shutil.rmtree(scratch, ignore_errors=True)
        raise
    weakref.finalize(detector, shutil.rmtree, scratch, ignore_errors=True)
    return detector


def _load(folders: list[Path], device: str | None, options: dict[str, Any]) -> Detector:
    descriptions = [read_description(folder) for folder in folders]
    kinds = [description.get("detector") for description in descriptions]
    if kinds == ["featureless"]:
        from monai_dbt.detectors import featureless

        return featureless.load(folders[0], descriptions[0])
    if kinds and all(kind == "network" for kind in kinds):
        from monai_dbt.detectors.slicewise.model import load_networks

        return load_networks(folders, descriptions, device, **options)
    raise InputError(f"A detector is one featureless model, or one or more networks, but these are {kinds!r:.200}.")
