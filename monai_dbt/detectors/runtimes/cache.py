"""Converted models in the user's own cache folder. Nothing that came with a model is ever read from there."""

import json
import logging
import shutil
import tempfile
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import platformdirs

from monai_dbt import __version__
from monai_dbt.core.files import checksum, fingerprint, write_json

if TYPE_CHECKING:
    from monai_dbt.detectors.runtimes.library import openvino

LAYOUT = 1  # Raise this when a network or its conversion changes: older entries are then no longer found.
MOST_ENTRIES = 10
_FILES = ("model.xml", "model.bin")

logger = logging.getLogger(__name__)


class KeptModel:
    """The entry for ``identity``: plain data that tells one network and its weights from any other."""

    def __init__(self, identity: Any):
        key = fingerprint([LAYOUT, __version__, metadata.version("openvino"), identity])
        self.folder = platformdirs.user_cache_path("monai_dbt") / "converted" / key

    def read(self) -> "openvino.Model | None":
        """The model, unless it is absent or damaged."""
        try:
            if json.loads((self.folder / "checksums.json").read_bytes()) != _checksums(self.folder):
                return None
            from monai_dbt.detectors.runtimes.library import core

            return core.read_model(self.folder / _FILES[0])
        except (OSError, ValueError, RuntimeError):
            return None

    def write(self, model: "openvino.Model") -> None:
        """Keep the model, and drop the oldest beyond ``MOST_ENTRIES``. Without room or rights nothing is kept."""
        from monai_dbt.detectors.runtimes.library import openvino

        try:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix="partial-", dir=self.folder.parent) as scratch:
                partial = Path(scratch, "entry")
                partial.mkdir()
                openvino.save_model(model, partial / _FILES[0], compress_to_fp16=False)
                write_json(partial / "checksums.json", _checksums(partial))
                shutil.rmtree(self.folder, ignore_errors=True)
                partial.rename(self.folder)
            for old in sorted(self.folder.parent.iterdir(), key=lambda entry: entry.stat().st_mtime)[:-MOST_ENTRIES]:
                shutil.rmtree(old, ignore_errors=True)
        except (OSError, RuntimeError) as error:
            logger.info(f"The converted model is not kept in {self.folder.parent}: {str(error)[:200]}")


def _checksums(folder: Path) -> list[str]:
    return [checksum(folder / name) for name in _FILES]
