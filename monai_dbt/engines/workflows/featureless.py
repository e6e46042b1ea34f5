"""Trains the featureless detector: one pass over the cases fills its knowledge base."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike, atomic_path, fingerprint, write_json
from monai_dbt.detectors.featureless.collecting import RegionCollector, map_scans
from monai_dbt.detectors.featureless.detector import FeaturelessDetector, load_featureless, save
from monai_dbt.detectors.featureless.knowledge import Kind, KnowledgeBase, KnownRegions
from monai_dbt.detectors.featureless.scan import Scan
from monai_dbt.detectors.featureless.settings import FeaturelessSettings, make_settings
from monai_dbt.detectors.featureless.study import SIGMAS_MM
from monai_dbt.engines.workflows.config import as_path, running_config
from monai_dbt.engines.workflows.featureless_study import write_sigma_search
from monai_dbt.engines.workflows.run import TrainingRun, lineage
from monai_dbt.metrics.evaluation import Evaluation

logger = logging.getLogger(__name__)


def train_knowledge_base() -> Evaluation:
    """Do the work of the featureless bundle's ``training`` with the entries of its config. ``run_bundle`` runs it."""
    with running_config("train.json") as config:
        config.refresh_code()
        config["settings"]
        job = config["job"]
        _require_search(config["search_sigmas"], config["earlier"])
        job.start(lambda: [config["train#dataset"]], projections=True)
        return job.finish(notes=config["train#trainer"].run())


@dataclass(frozen=True, eq=False)
class KnowledgeBaseTrainer:
    """Collects the regions of ``dataset`` and stores the model in a started ``job``. Run again, it resumes.

    Args:
        earlier: a model whose knowledge base is to be extended.
        search: True, or a list of millimetres, chooses the two sigmas on ``dataset`` first.
        max_epochs: what MONAI asks of every trainer. One pass does all there is to do.
    """

    job: TrainingRun
    dataset: Dataset
    inferer: RegionCollector
    earlier: FeaturelessDetector | None = None
    search: bool | Sequence[float] = False
    max_epochs: int = 1

    def __post_init__(self) -> None:
        _require_search(self.search, self.earlier)

    def run(self) -> list[str]:
        """Train, and return notes for the report."""
        collector = replace(self.inferer, settings=self.inferer.settings.changed(sigmas_mm=self._searched_sigmas()))
        settings = collector.settings

        def collect(scan: Scan, lesions: pd.DataFrame) -> KnownRegions:
            path = self.job.state_dir / "regions" / f"{fingerprint([scan.case.id, scan.case.projections])}.npz"
            if not path.exists():
                with atomic_path(path) as partial:
                    np.savez(partial, **vars(collector.collect(scan, lesions)))
            with np.load(path) as arrays:
                return KnownRegions(**arrays)

        known = KnownRegions.joined(map_scans(collect, self.dataset, settings, "Collecting regions"))
        knowledge = self.earlier.knowledge.extended(known) if self.earlier else KnowledgeBase(known, settings.stage_two)
        detector = FeaturelessDetector.fit(settings.stage_one, knowledge)
        save(replace(detector, about={**detector.about, **self._lineage(knowledge)}), self.job.models_dir)
        masses, false, normal = (int((knowledge.known.kinds == kind).sum()) for kind in Kind)
        notes = [f"The knowledge base holds {masses:,} masses, {false:,} false candidates, {normal:,} normal regions."]
        scored = self.job.splits.scored
        if variant := sum(not settings.stage_one.uses_projections(case) for case in scored):
            notes.append(f"Slice variant: stage 1 searched the slices, not projections, of {variant:,} of the cases.")
        logger.info(" ".join(notes))
        return notes

    def _searched_sigmas(self) -> tuple[float, float] | None:
        if self.search is False:
            return None
        chosen = self.job.state_dir / "sigmas.json"
        if not chosen.exists():
            grid, collector = SIGMAS_MM if self.search is True else self.search, self.inferer
            write_json(
                chosen, write_sigma_search(self.dataset, collector.settings, chosen.parent, grid, collector.rule)
            )
        return tuple(json.loads(chosen.read_bytes()))

    def _lineage(self, knowledge: KnowledgeBase) -> dict[str, object]:
        """With counts of what the base holds, earlier cases included."""
        known, own = knowledge.known, self.job.trained_on
        counts = {"cases": len(np.unique(known.volumes)), "patients": len(np.unique(known.patients))}
        limits = {name: own[name] for name in ("simulated", "single_slices")}
        return lineage(limits | counts, self.earlier.describe() if self.earlier else None)


def _require_search(search: object, earlier: FeaturelessDetector | None) -> None:
    if not isinstance(search, bool | list | tuple):
        raise InputError(f"search_sigmas is True, False or a list such as [3,5,8], not {search!r}.")
    if search and earlier:
        raise InputError("An extended knowledge base keeps its sigmas: leave out search_sigmas or init_from.")


def earlier_model(init_from: PathLike | None) -> FeaturelessDetector | None:
    """The model that a bundle's ``init_from`` names, if any.

    Examples:
        >>> earlier_model(None) is None
        True
    """
    return None if init_from is None else load_featureless(as_path(init_from))


def featureless_settings(
    recipe: str | None = None, earlier: FeaturelessDetector | None = None, **changes: object
) -> FeaturelessSettings:
    """``make_settings``; but a model that is being extended keeps its own, or its regions would not compare.

    Examples:
        >>> featureless_settings("paper", bins=32).stage_two.bins
        32
    """
    if earlier is None:
        return make_settings(recipe, **changes)
    if (
        earlier.settings.changed(**changes) if recipe is None else make_settings(recipe, **changes)
    ) != earlier.settings:
        raise InputError("init_from extends a knowledge base under its own settings. Leave out the other settings.")
    return earlier.settings
