"""A training run's folder and data, from the first check to the final score. Both bundles use it."""

import json
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from monai_dbt import data, io
from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError, unknown_name
from monai_dbt.core.files import PathLike, fingerprint, lock_folder, write_json
from monai_dbt.core.splits import Splits, make_splits
from monai_dbt.detectors.loading import load_detector
from monai_dbt.engines.distributed import gather, on_first
from monai_dbt.engines.workflows.config import as_path, config_values
from monai_dbt.engines.workflows.evaluate import score_detector
from monai_dbt.metrics.evaluation import Evaluation
from monai_dbt.metrics.hit_rules import RULES

SIMULATED = "the simulated demonstration cohort"
_NOT_SETTINGS = ("bundle_root", "output_dir", "dataset_dir", "cache_dir", "_meta_")
_HARDWARE = ("device", "workers", "compile", "initialize", "finalize")  # A run may resume on other machines.

logger = logging.getLogger(__name__)


class TrainingRun:
    """Call ``start``, train on ``splits``, write the model into ``models_dir``, then call ``finish``.

    Args:
        dataset_dir: None simulates a cohort into ``work/``, with the arguments ``demonstration``.
        selects: something is chosen on the validation cases; see ``make_splits``.
        settings: plain data. Together with the data, the other arguments and the running bundle's configuration,
            it decides whether a run found in ``output_dir`` is resumed or moved to ``earlier/``.
    """

    def __init__(
        self,
        output_dir: PathLike,
        dataset_dir: PathLike | None = None,
        demonstration: Mapping[str, Any] | None = None,
        fold: int | None = None,
        seed: int = 0,
        selects: bool = True,
        rule: str = "centre",
        settings: Any = None,
    ):
        for name, value in {"seed": seed, "fold": 0 if fold is None else fold}.items():
            if type(value) is not int or value < 0:
                raise InputError(f"--{name} must be a whole number from 0, not {value!r}.")
        if rule not in RULES:
            raise unknown_name("hit rule", rule, RULES)
        self.output_dir = as_path(output_dir)
        self.dataset_dir = None if dataset_dir is None else as_path(dataset_dir)
        self.demonstration = dict(demonstration or {"cases": 100})
        self.fold, self.seed, self.selects, self.rule, self.settings = fold, seed, selects, rule, settings
        self.models_dir, self.eval_dir = self.output_dir / "models", self.output_dir / "eval"
        self.work_dir = self.output_dir / "work"  #: shared by the runs in this folder: cohort and cache
        self.state_dir = self.work_dir / "run"  #: this run's own: checkpoint and TensorBoard logs
        self._held = ExitStack()

    @cached_property
    def dataset(self) -> Dataset:
        """All cases."""
        if self.dataset_dir is not None:
            return io.read_dataset(self.dataset_dir)
        logger.info(f"No --dataset_dir: using {SIMULATED}. It shows the software at work, not clinical accuracy.")
        folder = self.work_dir / f"simulated-{fingerprint(self.demonstration)[:6]}"
        return data.simulate_cohort(folder, **self.demonstration)

    @cached_property
    def splits(self) -> Splits:
        """The cases to train, validate and score on."""
        return make_splits(self.dataset, self.seed, self.fold, self.selects)

    @property
    def trained_on(self) -> dict[str, Any]:
        """Facts about the training data for ``model.json``: counts, and no names or paths."""
        train = self.splits.train
        counts = {"cases": len(train), "patients": train.cases["patient"].nunique(), "lesions": len(train.lesions)}
        return {"simulated": self.dataset_dir is None or (self.dataset_dir / "simulation.json").exists(), **counts}

    def start(self) -> None:
        """Check the data, take the folder, and resume the run there or move it aside.

        Under ``torchrun`` the first process does this for all.
        """
        self.dataset = on_first(self._take_folder)
        if not all(gather((self.state_dir / "run.json").exists())):
            raise InputError(f"Not every process sees {self.output_dir}. Put --output_dir on a shared file system.")

    def _take_folder(self) -> Dataset:
        if self.dataset_dir is not None:
            io.require_sound(self.dataset.select(self.splits.table()["case"]))
        self._held.enter_context(lock_folder(self.output_dir))
        record, identity = self.state_dir / "run.json", self._identity()
        if not record.exists() or json.loads(record.read_bytes()) != identity:
            move_aside(self.output_dir, self.models_dir, self.eval_dir, self.output_dir / "splits.csv", self.state_dir)
            write_json(record, identity)
        table = self.splits.table()
        io.write_table(table, self.output_dir / "splits.csv")
        parts = table["split"].value_counts(sort=False)
        logger.info(f"Cases: {', '.join(f'{count:,} {name}' for name, count in parts.items())}.")
        return self.dataset

    def finish(self, device: str | None = None, notes: Sequence[str] = ()) -> Evaluation:
        """Score the stored model on the held-out cases into ``eval/``, and print the figures."""
        splits = self.splits
        if self.dataset_dir is None:
            notes = (*notes, f"Trained and scored on {SIMULATED}; the figures say nothing about patients.")
        if splits.scored_name == "val":
            notes = (*notes, "The dataset has no test split, so val is scored. The weights were not selected on it.")
        source = SIMULATED if self.dataset_dir is None else self.dataset.name
        about = {"data": source, "split": splits.scored_name, "fold": self.fold, "notes": list(notes)}
        with self._held:
            detector = load_detector(self.models_dir, device)
            return score_detector(detector, splits.scored, self.eval_dir, self.rule, about)

    def _identity(self) -> dict[str, str]:
        cases = self.dataset.cases
        paths = [path for case in self.dataset for path in (case.image, case.projections) if isinstance(path, Path)]
        sizes = [path.stat().st_size if path.is_file() else None for path in paths]
        tables = [cases.drop(columns=["image", "projections"], errors="ignore"), self.dataset.lesions]
        config = {name: value for name, value in config_values().items() if name not in _NOT_SETTINGS + _HARDWARE}
        return {
            "data": fingerprint([sizes, *(table.to_csv() for table in tables)]),
            "settings": fingerprint([self.settings, self.fold, self.seed, self.selects, self.rule, config]),
        }


def move_aside(output_dir: Path, *paths: Path) -> None:
    """Move those of ``paths`` that exist into a new folder under ``output_dir/earlier``."""
    if present := [path for path in paths if path.exists()]:
        stamp, earlier = time.strftime("%Y-%m-%d_%H%M%S"), output_dir / "earlier"
        target = earlier / f"{stamp}_{len(list(earlier.glob(f'{stamp}*'))) + 1}"
        target.mkdir(parents=True)
        for path in present:
            path.rename(target / path.name)
        logger.info(f"{output_dir} held a run with other settings or data. It is now in {target}.")
