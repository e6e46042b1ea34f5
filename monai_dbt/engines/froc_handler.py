"""FROC as an Ignite handler."""

from collections.abc import Callable, Sequence
from typing import Any

from monai.handlers import IgniteMetricHandler

from monai_dbt.metrics.cumulative import FROCMetric
from monai_dbt.metrics.evaluation import VOLUME_FPS


class FROCHandler(IgniteMetricHandler):
    """Puts the mean sensitivity of an epoch into ``engine.state.metrics``; fits ``key_val_metric``.

    ``output_transform`` turns ``engine.state.output`` into the two lists that ``metrics.FROCMetric`` takes, for
    example ``monai.handlers.from_engine(["pred", "label"])``.
    """

    def __init__(
        self, rule: str = "centre", fps: Sequence[float] = VOLUME_FPS, output_transform: Callable[[Any], Any] = tuple
    ) -> None:
        super().__init__(FROCMetric(rule, fps), output_transform=output_transform, save_details=False)
