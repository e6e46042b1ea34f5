"""Finds a model's two files in a folder, in a zip or on Hugging Face."""

import shutil
import tempfile
import zipfile
from pathlib import Path, PurePosixPath

from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike
from monai_dbt.io.problems import reading

MODEL_FILES = ("model.json", "model.pt")
MAX_UNPACKED_BYTES = 2 * 2**30
HUB_PREFIX = "hf:"  # Without it a mistyped path could be sent to the hub as a name.


def models_folder(model: PathLike, scratch: Path) -> Path:
    """The folder that holds ``model.json``. The files of a zip are unpacked below ``scratch``."""
    if str(model).startswith(HUB_PREFIX):
        return _download(str(model).removeprefix(HUB_PREFIX).lstrip("/"))
    path = Path(model)
    for folder in (path / "models", path, *([path.parent] if path.name in MODEL_FILES else [])):
        if (folder / "model.json").is_file():
            return folder
    if path.is_file():
        return _unpack(path, Path(tempfile.mkdtemp(prefix=f"{path.name[:50]}-", dir=scratch)))
    if not path.exists():
        raise InputError(f"The model {path} does not exist. For one on Hugging Face, write hf://OWNER/NAME.")
    raise InputError(f"{path} holds no trained model (models/model.json). Train first, or let the run finish.")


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
