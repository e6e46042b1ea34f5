"""A finished run as the bundles' evaluate and inference configs use it."""

import logging
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from monai_dbt import io
from monai_dbt.core.dataset import Case, Dataset
from monai_dbt.core.errors import InputError, require_no_failures, unknown_name
from monai_dbt.core.files import PathLike
from monai_dbt.core.results import Results
from monai_dbt.detectors.base import Detector
from monai_dbt.detectors.loading import load_detector
from monai_dbt.engines.distributed import on_first
from monai_dbt.engines.workflows.config import as_path, running_config
from monai_dbt.engines.workflows.run import SIMULATED, move_aside, score_detector
from monai_dbt.metrics.evaluation import Evaluation
from monai_dbt.metrics.hit_rules import RULES
from monai_dbt.metrics.matching import name_some

logger = logging.getLogger(__name__)


def evaluate_bundle() -> Evaluation:
    """Do the work of a bundle's ``evaluating`` with the entries of its config. ``run_bundle`` runs it."""
    with running_config("evaluate.json") as config:
        return config["job"].evaluate(config["rule"])


def predict_bundle() -> Results:
    """Do the work of a bundle's ``inference`` with the entries of its config. Failed cases raise at the end."""
    with running_config("inference.json") as config:
        predictor = config["evaluator"]
        require_no_failures(results := predictor.run(), predictor.out_dir)
        return results


class TrainedRun:
    """A stored model with the data that a bundle's config is to predict or to score.

    Args:
        model: by default the one in ``output_dir``, else the bundle's own.
        dataset_dir: by default the test split of the simulated cohort that the model was trained with.
        split: only this split of the dataset.
        pixel_mm: the pixel size of images to predict, if their files do not state it.
        slice_mm: their step between slices, likewise.
        options: those of ``load_detector``.

    Examples:
        >>> cases, left_out = TrainedRun("model", "out", dataset_dir="cohort", split="test").inputs()
        >>> len(cases)
        2
    """

    def __init__(
        self,
        bundle_root: PathLike,
        output_dir: PathLike,
        model: PathLike | None = None,
        dataset_dir: PathLike | None = None,
        split: str | None = None,
        pixel_mm: float | None = None,
        slice_mm: float | None = None,
        **options: Any,
    ):
        self.spacing = {"pixel_mm": pixel_mm, "slice_mm": slice_mm}
        self.output_dir, self.split, self.options = as_path(output_dir), split, options
        own = self.output_dir if (self.output_dir / "models").exists() else bundle_root
        self.model = as_path(own if model is None else model)
        self.dataset_dir = None if dataset_dir is None else as_path(dataset_dir)

    @cached_property
    def detector(self) -> Detector:
        """The stored model."""
        logger.info(f"Model: {self.model}")
        return load_detector(self.model, **self.options)

    def inputs(self) -> tuple[list[Case], pd.DataFrame]:
        """The cases to predict, and those left out."""
        return io.find_cases(self._folder(), self.split or (None if self.dataset_dir else "test"), **self.spacing)

    def evaluate(self, rule: str = "centre") -> Evaluation:
        """Score ``split`` into ``eval/``: by default the cases that training scored, else test, else val, else all.

        Results of other cases or another model that lie there are moved to ``earlier/``.
        """
        if rule not in RULES:
            raise unknown_name("hit rule", rule, RULES)
        detector, dataset, out = self.detector, io.read_dataset(self._folder()), self.output_dir / "eval"
        scored, split = self._held_out(dataset.labelled())
        if not len(scored):
            raise InputError(f"{dataset.name!r} has no labelled cases in the split {split or 'all'!r}.")
        scored = io.require_sound(scored)
        on_first(self._keep_other_results, out, scored)
        about = {"data": dataset.name if self.dataset_dir else SIMULATED, "split": split}
        return score_detector(detector, scored, out, rule, about)

    def _keep_other_results(self, out: Path, scored: Dataset) -> None:
        if (out / "cases.csv").exists():
            earlier, checksums = io.read_results(out), self.detector.describe()["checksums"]
            if set(earlier.cases["case"]) != set(scored.cases["case"]) or earlier.about.get("checksums") != checksums:
                move_aside(self.output_dir, out)

    def _held_out(self, dataset: Dataset) -> tuple[Dataset, str | None]:
        """The run's own splits count where the dataset holds all their cases; otherwise the dataset's do."""
        if not (saved := self.model / "splits.csv").exists():
            return self._listed_split(dataset)
        table = io.read_table(saved, {"case": "text", "patient": "text", "split": "text"})
        if table["case"].isin(dataset.cases["case"]).all():
            name = self.split or ("test" if (table["split"] == "test").any() else "val")
            return dataset.select(table.loc[table["split"] == name, "case"]), name
        scored, listed = self._listed_split(dataset)
        seen = set(scored.cases["patient"]) & set(table.loc[table["split"] == "train", "patient"])
        if seen and listed != "train":
            raise InputError(
                f"{saved} says that the model was trained on patients who would be scored: {name_some(sorted(seen))}. "
                "Leave them out of the test split in cases.csv or, if they are other people, give them other ids."
            )
        return scored, listed

    def _listed_split(self, dataset: Dataset) -> tuple[Dataset, str | None]:
        name = self.split or next((each for each in ("test", "val") if len(dataset.split(each))), None)
        return (dataset.split(name) if name else dataset), name

    def _folder(self) -> Path:
        if self.dataset_dir is not None:
            return self.dataset_dir
        cohorts = sorted(self.model.glob("work/simulated-*/cases.csv"), key=lambda table: table.stat().st_mtime)
        if not cohorts:
            raise InputError(f"Give dataset_dir: {self.model} has no simulated cohort of its own.")
        logger.info(f"No dataset_dir: using {SIMULATED}.")
        return cohorts[-1].parent
