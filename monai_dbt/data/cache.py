"""Prepared volumes on disk, so that a training step reads three slices and decodes nothing."""

import json
import logging
import math
import shutil
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from monai_dbt.core.boxes import CanvasMap
from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import InputError, raise_problems
from monai_dbt.core.files import PathLike, atomic_path, content_key, fingerprint, write_json
from monai_dbt.core.parallel import map_in_threads, rank, world_size
from monai_dbt.data.preparation import Preparation, PreparedVolume, prepare_volume
from monai_dbt.io.naming import without_patient
from monai_dbt.io.source import VolumeSource
from monai_dbt.io.volumes import open_case
from monai_dbt.transforms.breast import Tissue

logger = logging.getLogger(__name__)


def content_of(case: Case) -> str | None:
    """A key of the bytes in a case's image files, wherever they lie; None for a volume in memory."""
    files = open_case(case).files
    return content_key(files)[:16] if files else None


class VolumeCache:
    """Keeps prepared volumes in a folder, by the content of their files, their spacing and their preparation.

    An entry is an array file and a JSON file, written atomically in that order. One that cannot be read is made again,
    so a run can be stopped at any moment, and several runs can share the folder.

    Examples:
        >>> from monai_dbt import io
        >>> case = next(iter(io.read_dataset("cohort")))
        >>> VolumeCache("cache", Preparation(pixel_mm=1.0)).load(case).image.dtype
        dtype('float16')
    """

    def __init__(self, folder: PathLike, preparation: Preparation):
        self.folder, self.preparation = Path(folder), preparation
        self._entries: dict[Case, Path] = {}

    def fill(self, cases: Iterable[Case]) -> None:
        """Prepare what is missing, in parallel. Cases that fail are named together, after the others are done.

        Under ``torchrun`` each process begins at another case, so those that share the folder share the work.
        """
        cases = list(cases)
        first = len(cases) * rank() // world_size()
        if not (missing := self.missing(cases[first:] + cases[:first])):
            return
        self._require_space(missing)

        def problem(case: Case) -> str | None:
            try:
                self.load(case)
            except InputError as error:
                return f"Case {case.id!r}: {without_patient(case, error)}"
            finally:
                progress.update()
            return None

        with tqdm(total=len(missing), desc="Preparing", unit="volume", delay=1, disable=rank() > 0) as progress:
            raise_problems([found for found in map_in_threads(problem, missing) if found])

    def missing(self, cases: Iterable[Case]) -> list[Case]:
        """Those that are not yet prepared."""
        return [case for case in cases if self._read(case) is None]

    def load(self, case: Case) -> PreparedVolume:
        """The prepared volume, mapped into memory and not read; it is prepared first if need be."""
        if (cached := self._read(case)) is not None:
            return cached
        prepared, entry = prepare_volume(open_case(case), self.preparation), self._entry(case)
        with atomic_path(entry.with_suffix(".npy")) as partial:
            np.save(partial, np.asarray(prepared.image))
        facts = {name: value for name, value in vars(prepared).items() if name not in ("image", "transform")}
        write_json(entry.with_suffix(".json"), facts | {"canvas": prepared.canvas._asdict()})
        return prepared

    def _read(self, case: Case) -> PreparedVolume | None:
        entry = self._entry(case)
        try:
            facts = json.loads(entry.with_suffix(".json").read_bytes())
            canvas, tissue = CanvasMap(**_tuples(facts.pop("canvas"))), Tissue(*facts.pop("tissue"))
            image = np.load(entry.with_suffix(".npy"), mmap_mode="r")
            return PreparedVolume(image, canvas, tissue, order=facts.pop("order"), **_tuples(facts))
        except (OSError, ValueError, EOFError, KeyError, TypeError):
            return None

    def _entry(self, case: Case) -> Path:
        if case not in self._entries:
            source = open_case(case)
            if not source.files:
                raise InputError(f"Case {case.id!r} is a volume in memory; only files can be cached.")
            key = [_code_key(), content_key(source.files), source.spacing, self.preparation.model_dump()]
            self._entries[case] = self.folder / fingerprint(key)
        return self._entries[case]

    def _require_space(self, cases: list[Case]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        need, free = sum(self._most_bytes(open_case(case)) for case in cases), shutil.disk_usage(self.folder).free
        logger.info(f"Preparing {len(cases):,} volumes in {self.folder}: at most {need / 1e9:.2f} GB of disk.")
        if need / 2 > free:  # Cropping to the breast saves about half.
            raise InputError(
                f"The cache needs up to {need / 1e9:.2f} GB, but {self.folder} has {free / 1e9:.2f} GB free. "
                "Choose another place as cache_dir."
            )

    def _most_bytes(self, source: VolumeSource) -> float:
        pixels, pixel_mm = float(math.prod(self.preparation.size)), self.preparation.pixel_mm
        if pixel_mm is not None:
            pixels = min(pixels, math.prod(source.shape[1:]) * math.prod(source.spacing[1:]) / pixel_mm**2)
        return 2 * source.shape[0] * pixels


@cache
def _code_key() -> str:
    """Entries that other code prepared are not found."""
    package = Path(__file__).parents[1]
    steps = ("core/volume.py", "data/preparation.py", "transforms/breast.py", "transforms/canvas.py")
    return content_key(
        [package / name for name in (*steps, "io/dicom/windows.py", "io/dicom/jpeg2000.py", "io/pictures.py")]
    )


def _tuples(facts: dict) -> dict:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in facts.items()}
