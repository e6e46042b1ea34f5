"""A training run's folder and data, from the first check to the final score. Both bundles use it."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from monai_dbt import data, io
from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError, require_no_failures, unknown_name
from monai_dbt.core.files import PathLike, content_key, fingerprint, lock_folder, write_json
from monai_dbt.core.parallel import map_in_threads, rank
from monai_dbt.core.results import inherited_limits, limit_flags, training_limits
from monai_dbt.core.splits import Splits, make_splits
from monai_dbt.data.cache import content_of
from monai_dbt.detectors.base import Detector
from monai_dbt.detectors.loading import load_detector
from monai_dbt.engines.distributed import gather, on_first
from monai_dbt.engines.workflows.config import BundleConfig, as_path
from monai_dbt.engines.workflows.evaluate import write_evaluation
from monai_dbt.engines.workflows.predict import predict_cases
from monai_dbt.io.folders.results import new_earlier_folder
from monai_dbt.metrics.evaluation import Evaluation
from monai_dbt.metrics.hit_rules import RULES
from monai_dbt.reporting.tables import evaluation_text

SIMULATED = "the simulated demonstration cohort"
_PLACES = ("bundle_root", "output_dir", "dataset_dir", "cache_dir", "init_from", "trust_code", "_meta_")
_HARDWARE = ("device", "workers", "compile", "initialize", "finalize")  # A run may resume on other machines.

logger = logging.getLogger(__name__)


class TrainingRun:
    """The folder and the data of one training run.

    Call ``start``, train on ``splits``, write the model into ``models_dir``, then call ``finish``. A run that is found
    in ``output_dir`` is resumed if it had the same images, tables, settings and code. Otherwise it moves to
    ``earlier/``.

    Args:
        dataset_dir: None simulates a cohort into ``work/``, with the arguments ``demonstration``.
        fold: score this fold, and train on the others.
        seed: of the training. It does not change which patients are held out.
        selects: something is chosen on the validation cases; see ``make_splits``.
        rule: the hit rule of the final score.
        settings: any plain data that tells this run from others.
        split_seed: of the patients who are drawn where the dataset leaves the split open.

    Examples:
        >>> run = TrainingRun("run", "cohort", selects=False)
        >>> run.start()
        >>> run.trained_on["simulated"], (run.output_dir / "splits.csv").exists()
        (True, True)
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
        split_seed: int = 0,
    ):
        for name, value in {"seed": seed, "split_seed": split_seed, "fold": 0 if fold is None else fold}.items():
            if type(value) is not int or value < 0:
                raise InputError(f"{name} must be a whole number from 0, not {value!r}.")
        if rule not in RULES:
            raise unknown_name("hit rule", rule, RULES)
        self.output_dir = as_path(output_dir)
        self.dataset_dir = None if dataset_dir is None else as_path(dataset_dir)
        self.demonstration = dict(demonstration or {"cases": 100})
        self.fold, self.seed, self.selects, self.rule, self.settings = fold, seed, selects, rule, settings
        self.split_seed = split_seed
        self.models_dir, self.eval_dir = self.output_dir / "models", self.output_dir / "eval"
        self.work_dir = self.output_dir / "work"  #: shared by the runs in this folder: cohort and cache
        self.state_dir = self.work_dir / "run"  #: this run's own: checkpoint and TensorBoard logs
        self.image_keys: dict[str, str | None] = {}  #: of the cases that the run reads, once it has started
        self._held = ExitStack()

    @cached_property
    def dataset(self) -> Dataset:
        """All cases."""
        if self.dataset_dir is not None:
            return io.read_dataset(self.dataset_dir)
        logger.info(f"No dataset_dir: using {SIMULATED}. It shows the software at work, not clinical accuracy.")
        folder = self.work_dir / f"simulated-{fingerprint(self.demonstration)[:6]}"
        return data.simulate_cohort(folder, **self.demonstration)

    @cached_property
    def splits(self) -> Splits:
        """The cases to train, validate and score on."""
        return make_splits(self.dataset, self.split_seed, self.fold, self.selects)

    @property
    def trained_on(self) -> dict[str, Any]:
        """Facts about the training data for ``model.json``: counts, and no names or paths."""
        train = self.splits.train
        return {
            "simulated": self.dataset_dir is None or (self.dataset_dir / "simulation.json").exists(),
            "single_slices": all(io.open_case(case).shape[0] == 1 for case in train),
            "cases": len(train),
            "patients": train.cases["patient"].nunique(),
            "lesions": len(train.lesions),
        }

    @property
    def seen(self) -> set[str]:
        """The keys of the images that were trained on, or that were drawn from the training patients to select on."""
        splits = self.splits
        own_val = self.fold is None and splits.scored_name == "test" and len(self.dataset.split("val"))
        parts = [splits.train, *([splits.val] if self.selects and not own_val else [])]
        return {key for part in parts for name in part.cases["case"] if (key := self.image_keys.get(name))}

    def start(self, used: Callable[[], Iterable[Dataset]] | None = None, projections: bool = False) -> None:
        """Check the data, take the folder, and resume the run there or move it aside.

        Under ``torchrun`` the first process does this for all.

        Args:
            used: gives the cases that training will read, if those are fewer than all of train and val. Their images
                are identified by content.
            projections: training reads their projections too.
        """
        self.dataset, self.splits, self.image_keys = on_first(self._take_folder, used, projections)
        if not all(gather((self.state_dir / "run.json").exists())):
            raise InputError(f"Not every process sees {self.output_dir}. Put output_dir on a shared file system.")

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
            detector = load_detector(self.models_dir, device, trust_code=True)  # Its code is this run's own.
            return score_detector(detector, splits.scored, self.eval_dir, self.rule, about)

    def _take_folder(
        self, used: Callable[[], Iterable[Dataset]] | None, projections: bool
    ) -> tuple[Dataset, Splits, dict[str, str | None]]:
        table = self.splits.table()
        if self.dataset_dir is not None:
            self._require_sound(table.set_index("case")["split"])
        self._held.enter_context(lock_folder(self.output_dir))
        cases = [case for part in (used() if used else (self.splits.train, self.splits.val)) for case in part]
        keys = dict(zip([case.id for case in cases], map_in_threads(content_of, cases, "Checksums"), strict=True))
        views = [case.projections and content_key(case.projections) for case in cases if projections]
        dataset = self.dataset
        tables = dataset.cases.drop(columns=["image", "projections"], errors="ignore"), dataset.lesions
        identity = {
            "data": fingerprint([keys, views, *(each.to_csv() for each in (*tables, dataset.negatives, table))]),
            "settings": fingerprint([self.settings, self.fold, self.seed, self.selects, self.rule, _config_key()]),
        }
        record = self.state_dir / "run.json"
        if not record.exists() or json.loads(record.read_bytes()) != identity:
            move_aside(self.output_dir, self.models_dir, self.eval_dir, self.output_dir / "splits.csv", self.state_dir)
            write_json(record, identity)
        io.write_table(table, self.output_dir / "splits.csv")
        parts = table["split"].value_counts(sort=False)
        logger.info(f"Cases: {', '.join(f'{count:,} {name}' for name, count in parts.items())}.")
        return dataset, self.splits, keys

    def _require_sound(self, split_of: Any) -> None:
        """The check sees the splits as this run has them, and the run then takes the boxes as it clipped them."""
        listed = self.dataset.select(split_of.index)
        cases = listed.cases.drop(columns="fold", errors="ignore").assign(split=listed.cases["case"].map(split_of))
        lesions = io.require_sound(replace(listed, cases=cases)).lesions
        parts = {name: getattr(self.splits, name) for name in ("train", "val", "scored")}
        clipped = {name: replace(part, lesions=lesions).select(part.cases["case"]) for name, part in parts.items()}
        self.splits = replace(self.splits, **clipped)


def score_detector(
    detector: Detector, dataset: Dataset, out_dir: Path, rule: str = "centre", about: Mapping[str, Any] | None = None
) -> Evaluation:
    """Write results, ``metrics.json`` and ``report.html``, and print the figures. Failed cases then raise."""
    results = predict_cases(detector, list(dataset), out_dir, about)
    evaluation = on_first(lambda: write_evaluation(dataset, results, out_dir, rule, detector=detector))
    if rank() == 0:
        print(f"Scored: {results.about.get('data', dataset.name)}, split {results.about.get('split') or 'all'}.")
        print(f"{evaluation_text(evaluation)}\nReport: {out_dir / 'report.html'}")
    require_no_failures(results, out_dir)
    return evaluation


def move_aside(output_dir: Path, *paths: Path) -> None:
    """Move those of ``paths`` that exist into a new folder under ``output_dir/earlier``."""
    if present := [path for path in paths if path.exists()]:
        target = new_earlier_folder(output_dir)
        for path in present:
            path.rename(target / path.name)
        logger.info(f"{output_dir} held a run with other settings, data or code. It is now in {target}.")


def lineage(trained_on: Mapping[str, Any], parent: Mapping[str, Any] | None) -> dict[str, Any]:
    """``trained_on`` and ``parent`` for the ``model.json`` of a model that started from the one described."""
    if parent is None:
        return {"trained_on": dict(trained_on)}
    limits = inherited_limits(training_limits({"trained_on": trained_on}), training_limits(parent))
    return {
        "trained_on": {**trained_on, **limit_flags(limits)},
        "parent": {name: parent.get(name) for name in ("model", "checksums", "trained_on", "parent")},
    }


def _config_key() -> str | None:
    try:
        config = BundleConfig()
    except InputError:  # The run is driven from Python, not by a bundle.
        return None
    return config.key(*_PLACES, *_HARDWARE)
