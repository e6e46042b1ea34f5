"""Both stages behind the detector protocol, and in model files that hold arrays and plain settings only."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import InputError, reading
from monai_dbt.core.files import PathLike
from monai_dbt.core.results import Detection
from monai_dbt.core.volume import WINDOW_RULE
from monai_dbt.detectors.base import OPERATING_FPS, Detector
from monai_dbt.detectors.featureless.blend import Blend
from monai_dbt.detectors.featureless.knowledge import Kind, KnowledgeBase, KnownRegions, content_of
from monai_dbt.detectors.featureless.scan import Scan
from monai_dbt.detectors.featureless.settings import FeaturelessSettings, StageOne
from monai_dbt.detectors.loading import load_detector
from monai_dbt.detectors.store import read_tensors, write_model
from monai_dbt.io.volumes import open_case
from monai_dbt.metrics.curves import FrocCurve

_FACTS = ("trained_on", "threshold", "parent")
_IF_NOT_STORED = {"margin": 0.5, "robust": False}  # How stage 1 ran for a model whose file lacks these settings.


@dataclass(frozen=True, eq=False)
class FeaturelessDetector(Detector):
    """Finds masses in two stages: filters propose marks, and mutual information with known regions scores them.

    Marks also hold ``searched`` (projections or slices), stage 1's cues, ``first_score`` and ``decision_index``.
    ``fit`` makes a detector from a knowledge base, with its blend and its operating threshold.

    Args:
        stage_one: how marks are proposed.
        knowledge: the known regions, with the settings of stage 2.
        blend: joins both stages into the score. Without one the score is the decision index.
        about: plain facts for reports, such as the ``threshold``.

    Examples:
        >>> from monai_dbt import io
        >>> from monai_dbt.detectors import featureless
        >>> settings = featureless.make_settings(source="slices")
        >>> known = featureless.RegionCollector(settings)(io.read_dataset("cohort").split("train"))
        >>> knowledge = featureless.KnowledgeBase(known, settings.stage_two)
        >>> detector = featureless.FeaturelessDetector.fit(settings.stage_one, knowledge)
        >>> "decision_index" in detector.predict("cohort/images/sim0-00002.dcm")
        True
    """

    stage_one: StageOne
    knowledge: KnowledgeBase
    blend: Blend | None = None
    about: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def fit(cls, stage_one: StageOne, knowledge: KnowledgeBase) -> "FeaturelessDetector":
        """Score the base's own candidates, a patient left out at a time, to set the blend and the threshold."""
        queries = knowledge.known[knowledge.known.kinds != Kind.NORMAL]
        scores, hits = np.empty(len(queries)), queries.kinds == Kind.MASS
        for patient in np.unique(queries.patients):
            own = queries.patients == patient
            scores[own] = knowledge.decision_index(queries.images[own], patient)
        blend = Blend.fit(queries.table(scores), hits) if knowledge.settings.blend else None
        scores = blend(queries.table(scores)) if blend else scores
        least = FrocCurve(scores[hits], scores[~hits], len(np.unique(queries.volumes))).threshold(OPERATING_FPS)
        per = "slice" if np.mean(queries.slices == 1) > 0.5 else "volume"
        threshold = {"score": float(min(least, scores.max())), "false_positives": OPERATING_FPS, "per": per}
        return cls(stage_one, knowledge, blend, {"threshold": threshold})

    @property
    def settings(self) -> FeaturelessSettings:
        """Those of both stages."""
        return FeaturelessSettings(stage_one=self.stage_one, stage_two=self.knowledge.settings)

    def detect(self, case: Case) -> Detection:
        scan = Scan(case, self.settings)
        return Detection(self.rescore(scan, scan.candidates(), self.blend), scan.source.shape, scan.nipple())

    def has_seen(self, case: Case) -> bool:
        content = content_of(open_case(case))
        return bool(content and (self.knowledge.known.contents == content).any())

    def describe(self) -> dict[str, Any]:
        variant = "slice variant" if self.stage_one.source == "slices" else self.stage_one.method
        return {"model": f"featureless ({variant}, scheme {self.knowledge.settings.scheme})", **self.about}

    def rescore(self, scan: Scan, marks: pd.DataFrame, blend: Blend | None = None) -> pd.DataFrame:
        """Stage 2 on any detector's marks, best first. ``blend`` must be fitted to that detector's scores."""
        index = self.knowledge.decision_index(scan.regions(marks), scan.patient)
        marks = marks.assign(first_score=marks["score"], decision_index=index)
        marks = marks.assign(score=blend(marks) if blend else index)
        return marks.sort_values("score", ascending=False, kind="stable", ignore_index=True)

    def most_similar(
        self, case: Case, mark: Mapping[Any, Any] | pd.Series, count: int = 3
    ) -> tuple[np.ndarray, KnownRegions, np.ndarray]:
        """A mark's region, the known masses and negatives most like it, and their mutual information with it."""
        scan = Scan(case, self.settings)
        region = scan.regions(pd.DataFrame([mark]))[0]
        return region, *self.knowledge.most_similar(region, scan.patient, count)


def save(detector: FeaturelessDetector, folder: PathLike) -> None:
    """Write ``model.pt`` and ``model.json`` into ``folder``, where ``load_detector`` finds them.

    The model holds regions of its training images, so treat it as patient data.

    Examples:
        >>> from monai_dbt import io, load_detector
        >>> from monai_dbt.detectors import featureless
        >>> settings = featureless.make_settings(source="slices")
        >>> known = featureless.RegionCollector(settings)(io.read_dataset("cohort").split("train"))
        >>> knowledge = featureless.KnowledgeBase(known, settings.stage_two)
        >>> featureless.save(featureless.FeaturelessDetector.fit(settings.stage_one, knowledge), "saved/models")
        >>> load_detector("saved").describe()["threshold"]["per"]
        'volume'
    """
    known = detector.knowledge.known
    description = {
        "detector": "featureless",
        "window": WINDOW_RULE,
        "settings": detector.settings.model_dump(mode="json"),
        "blend": detector.blend and detector.blend.model_dump(),
        "regions": {kind.name.lower(): int((known.kinds == kind).sum()) for kind in Kind},
        **{name: detector.about.get(name) for name in _FACTS},
    }
    write_model(folder, description, {name: torch.tensor(column) for name, column in vars(known).items()})


def load(folder: Path, description: Mapping[str, Any]) -> FeaturelessDetector:
    """The detector in a ``models`` folder, given its checked ``model.json``."""
    source = f"{folder / 'model.json'}:"
    settings = FeaturelessSettings.checked(description.get("settings"), source)
    lacking = _IF_NOT_STORED.keys() - settings.stage_one.model_fields_set
    settings = settings.changed(**{name: _IF_NOT_STORED[name] for name in lacking})
    blend = Blend.checked(description.get("blend"), source) if settings.stage_two.blend else None
    with reading(folder / "model.pt"):
        columns = {name: tensor.numpy().copy() for name, tensor in read_tensors(folder).items()}
    try:
        knowledge = KnowledgeBase(KnownRegions.checked(columns, settings.stage_two.pixels), settings.stage_two)
    except InputError as error:
        raise InputError(f"{folder / 'model.pt'}: {error}") from None
    about = {"checksums": [description["sha256"]], **{name: description.get(name) for name in _FACTS}}
    return FeaturelessDetector(settings.stage_one, knowledge, blend, about)


def load_featureless(model: PathLike) -> FeaturelessDetector:
    """``load_detector``, for work that needs a knowledge base."""
    detector = load_detector(model)
    if not isinstance(detector, FeaturelessDetector):
        raise InputError(f"{model} has no knowledge base. The featureless bundle trains one.")
    return detector
