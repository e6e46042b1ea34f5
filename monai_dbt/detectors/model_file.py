"""A stored model: ``models/model.pt`` holds tensors only, and ``models/model.json`` says what they are."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from monai_dbt import __version__
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike, atomic_path, write_json
from monai_dbt.core.fingerprint import checksum
from monai_dbt.io.problems import reading

FORMAT_VERSION = 1
MAX_DESCRIPTION_BYTES = 16 * 2**20


def write_model(folder: PathLike, description: Mapping[str, Any], tensors: Mapping[str, torch.Tensor]) -> None:
    """Write both files into a ``models`` folder. The description comes last and holds the other's checksum."""
    weights = Path(folder) / "model.pt"
    with atomic_path(weights) as partial, partial.open("wb") as stream:
        torch.save({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, stream)
    about = {"format_version": FORMAT_VERSION, "version": __version__, "sha256": checksum(weights)}
    write_json(weights.with_suffix(".json"), {**description, **about})


def read_description(folder: PathLike) -> dict[str, Any]:
    """The content of ``model.json``, once its version is known and ``model.pt`` is the file that it describes."""
    path, weights = Path(folder) / "model.json", Path(folder) / "model.pt"
    with reading(path):
        if path.stat().st_size > MAX_DESCRIPTION_BYTES:
            raise InputError(f"{path} is larger than {MAX_DESCRIPTION_BYTES >> 20} MiB, so it describes no model.")
        description = dict(json.loads(path.read_bytes()))
    if (version := description.get("format_version")) != FORMAT_VERSION:
        raise InputError(f"{path} has the format version {version!r:.20}; this release reads {FORMAT_VERSION}.")
    with reading(weights):
        if checksum(weights) != description.get("sha256"):
            raise InputError(f"{weights} is damaged, or is not the file that {path.name} describes. Copy both again.")
    return description


def read_tensors(folder: PathLike) -> dict[str, torch.Tensor]:
    """The content of ``model.pt``. Nothing in the file is executed."""
    path = Path(folder) / "model.pt"
    with reading(path):
        tensors = dict(torch.load(path, map_location="cpu", weights_only=True, mmap=True))
    if not all(isinstance(tensor, torch.Tensor) for tensor in tensors.values()):
        raise InputError(f"{path} must hold named tensors and nothing else.")
    return tensors
