"""Packs a trained model as a MONAI bundle that is safe to share."""

import hashlib
import json
import re
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from monai_dbt.core.errors import InputError, reading
from monai_dbt.core.files import PathLike, atomic_path
from monai_dbt.detectors.definitions import needs_trust
from monai_dbt.detectors.store import MODEL_FILES, models_folder, read_description
from monai_dbt.engines.workflows.bundles import bundle_folder
from monai_dbt.reporting.model_card import model_card


def pack_bundle(
    model: PathLike,
    out: PathLike,
    data: str | None = None,
    licence: str | None = None,
    include_knowledge_base: bool = False,
) -> Path:
    """Write a zip with the model, the shipped configs, a model card and ``SHA256SUMS``, and nothing else.

    Args:
        data: a sentence for the card on where the training data came from.
        licence: the terms of the weights, which often follow those of the data.
        include_knowledge_base: consent to pack a featureless model, which holds regions of patients' images.

    Examples:
        >>> pack_bundle("model", "mine.zip", licence="CC0").name
        'mine.zip'
    """
    out = Path(out)
    if out.suffix.lower() != ".zip":
        raise InputError(f"A packed bundle is a zip file: name it {out.name}.zip.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = models_folder(model, Path(scratch))
        description = read_description(folder)
        featureless = description.get("detector") == "featureless"
        if featureless and not include_knowledge_base:
            raise InputError(
                "This model is a knowledge base: it holds regions of the training patients' images. "
                "If you may share those, say so with include_knowledge_base."
            )
        shipped = bundle_folder("featureless" if featureless else "cunet")
        files = {f"configs/{path.name}": path.read_bytes() for path in sorted((shipped / "configs").glob("*.*"))}
        files |= {f"models/{name}": (folder / name).read_bytes() for name in MODEL_FILES}
        files["LICENSE"] = (shipped / "LICENSE").read_bytes()
        own_code = bool(needs_trust([description.get("network_def"), description.get("preprocessing")]))
        card = model_card(out.name, description, _metrics(folder, description), data, licence, own_code)
        files["docs/README.md"] = card.encode()
    files["SHA256SUMS"] = "".join(
        f"{hashlib.sha256(each).hexdigest()}  {name}\n" for name, each in files.items()
    ).encode()

    top = re.sub(r"[^\w-]", "_", out.stem)
    with atomic_path(out) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, content in files.items():
            archive.writestr(f"{top}/{name}", content)
    return out


def _metrics(folder: Path, description: dict[str, Any]) -> dict[str, Any] | None:
    """The run's evaluation, if it is of these very weights."""
    path = folder.parent / "eval" / "metrics.json"
    if not path.exists():
        return None
    with reading(path):
        metrics = json.loads(path.read_bytes())
        return metrics if metrics["about"].get("checksums") == [description["sha256"]] else None
