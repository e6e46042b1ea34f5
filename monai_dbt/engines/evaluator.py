"""Validation in Ignite: an engine for whole volumes, and FROC as a handler."""

import math
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

from ignite.engine import Events
from monai.engines import Evaluator
from monai.handlers import IgniteMetricHandler

from monai_dbt.core.dataset import Case, Dataset
from monai_dbt.core.results import Detection
from monai_dbt.detectors.base import OPERATING_FPS, Detector
from monai_dbt.engines.distributed import gather, own_share
from monai_dbt.engines.workflows.predict import gather_results
from monai_dbt.metrics.cumulative import FROCMetric
from monai_dbt.metrics.evaluation import VOLUME_FPS, evaluate


class VolumeEvaluator(Evaluator):
    """Predicts every case of a dataset and scores the marks, exactly as ``predict`` and ``evaluate`` do.

    Afterwards ``state.metrics`` has ``mean_sensitivity``, ``results`` the marks, and ``threshold`` the operating point.
    Under ``torchrun`` the processes share the cases, and each scores the marks of all.

    Examples:
        >>> from monai_dbt import io, load_detector
        >>> evaluator = VolumeEvaluator(load_detector("model"), io.read_dataset("cohort").split("val"))
        >>> evaluator.run()
        >>> list(evaluator.state.metrics)
        ['mean_sensitivity']
    """

    def __init__(
        self, detector: Detector, dataset: Dataset, rule: str = "centre", val_handlers: Sequence[Any] | None = None
    ):
        super().__init__("cpu", own_share(list(dataset)) or [None], decollate=False)  # MONAI skips an empty run.
        self.detector, self.dataset, self.rule = detector, dataset, rule
        self.threshold: dict[str, Any] | None = None
        self._detections: dict[str, Detection] = {}
        self.add_event_handler(Events.EPOCH_COMPLETED, self._score)
        self._register_handlers(val_handlers or [])

    def _iteration(self, engine: Any, case: Case | None) -> dict[str, Any]:  # type: ignore[override]
        if case is None:
            return {}
        self._detections[case.id] = self.detector.detect(case)
        return {"case": case, "marks": self._detections[case.id].marks}

    def _score(self) -> None:
        detections = ChainMap(*gather(self._detections))
        self.results = gather_results({name: detections[name] for name in self.dataset.cases["case"]})
        evaluation = evaluate(self.dataset, self.results, self.rule, fps=None, bootstrap=0)
        self.state.metrics["mean_sensitivity"] = evaluation.mean_sensitivity
        score = evaluation.threshold(OPERATING_FPS)
        point = {"score": score, "false_positives": OPERATING_FPS, "per": evaluation.rate_unit, "rule": self.rule}
        self.threshold = point | {"validation_cases": len(self.dataset)} if math.isfinite(score) else None


class FROCHandler(IgniteMetricHandler):
    """Puts the mean sensitivity of an epoch into ``engine.state.metrics``; fits ``key_val_metric``.

    ``output_transform`` turns ``engine.state.output`` into the two lists that ``metrics.FROCMetric`` takes, for
    example ``monai.handlers.from_engine(["pred", "label"])``. ``options`` are the metric's other arguments.

    Examples:
        >>> import torch
        >>> from ignite.engine import Engine
        >>> boxes = torch.tensor([[10.0, 10, 20, 20]])
        >>> engine = Engine(lambda *_: ([{"boxes": boxes, "scores": torch.ones(1)}], [{"boxes": boxes}]))
        >>> FROCHandler().attach(engine, "froc")
        >>> engine.run([0]).metrics["froc"]
        1.0
    """

    def __init__(
        self,
        rule: str = "centre",
        fps: Sequence[float] = VOLUME_FPS,
        output_transform: Callable[[Any], Any] = tuple,
        **options: Any,
    ) -> None:
        super().__init__(FROCMetric(rule, fps, **options), output_transform=output_transform, save_details=False)
