"""Stored models: ``models/model.pt`` holds tensors only, and ``models/model.json`` says what they are.

The two files are found in a folder, in a zip or on Hugging Face.
"""

import json
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import torch

from monai_dbt import __version__
from monai_dbt.core.errors import InputError, reading
from monai_dbt.core.files import PathLike, atomic_path, checksum, write_json

FORMAT_VERSION = 2  # Version 1 knew no robust preparation, recorded transforms or networks of the user's own.
MAX_DESCRIPTION_BYTES = 16 * 2**20
MODEL_FILES = ("model.json", "model.pt")
MAX_UNPACKED_BYTES = 2 * 2**30
STARTER = "starter"  # The model that ships.
HUB_PREFIX = "hf:"  # Without it a mistyped path could be sent to the hub as a name.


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
    if (version := description.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{path} has the format version {version!r:.20}; this release reads 1 to {FORMAT_VERSION}.")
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


def models_folder(model: PathLike, scratch: Path) -> Path:
    """The folder that holds ``model.json``. The files of a zip are unpacked below ``scratch``.

    ``starter`` names the model that ships, unless the working directory holds a model of that name.
    """
    if str(model).startswith(HUB_PREFIX):
        return _download(str(model).removeprefix(HUB_PREFIX).lstrip("/"))
    path = Path(model)
    for folder in (path / "models", path, *([path.parent] if path.name in MODEL_FILES else [])):
        if (folder / "model.json").is_file():
            return folder
    if str(model) == STARTER:
        return starter_folder() / "models"
    if path.is_file():
        return _unpack(path, Path(tempfile.mkdtemp(prefix=f"{path.name[:50]}-", dir=scratch)))
    if not path.exists():
        raise InputError(f"The model {path} does not exist. For one on Hugging Face, write hf://OWNER/NAME.")
    raise InputError(f"{path} holds no trained model (models/model.json). Train first, or let the run finish.")


def starter_folder() -> Path:
    """The starter's bundle: inside the installed package, or beside it in a checkout."""
    package = Path(__file__).parents[1]
    return (package if (package / "bundles").is_dir() else package.parent) / "bundles" / STARTER


def _unpack(path: Path, folder: Path) -> Path:
    """Names in the zip only choose members; they never become paths."""
    with reading(path), zipfile.ZipFile(path) as archive:
        for name in MODEL_FILES:
            members = [
                each for each in archive.infolist() if PurePosixPath(each.filename).parts[-2:] == ("models", name)
            ]
            if len(members) != 1:
                raise InputError(
                    f"{path} is not a packed bundle: it holds models/{name} {len(members)} times, not once."
                )
            if members[0].file_size > MAX_UNPACKED_BYTES:  # zipfile reads no more than the size that a member claims,
                raise InputError(f"{name} in {path} would unpack past the limit of {MAX_UNPACKED_BYTES >> 30} GiB.")
            if members[0].compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # in pieces only for these.
                raise InputError(f"{path} uses a rare compression. Unzip it and name the folder.")
            with archive.open(members[0]) as packed, (folder / name).open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
    return folder


def _download(name: str) -> Path:
    """``OWNER/NAME``, or ``OWNER/NAME@REVISION``, into Hugging Face's own cache."""
    from huggingface_hub import hf_hub_download

    repository, _, revision = name.partition("@")
    with reading(f"hf://{name}"):
        folder = Path(hf_hub_download(repository, "models/model.json", revision=revision or None)).parent
        hf_hub_download(repository, "models/model.pt", revision=folder.parent.name)  # The same commit.
    return folder
