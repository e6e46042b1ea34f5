"""The contract of a runtime."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from monai_dbt.data.preparation import PreparedVolume
from monai_dbt.detectors.looks import Look


class Runtime(ABC):
    """Stands for a network's ``forward`` and nothing else."""

    @property
    @abstractmethod
    def network(self) -> Any:
        """The network in PyTorch: a module that keeps the contract of ``DetectionNetwork``."""

    @property
    @abstractmethod
    def device(self) -> torch.device:
        """Where it computes."""

    @abstractmethod
    def run(self, volume: PreparedVolume, looks: Sequence[Look], volumes_left: int = 0) -> np.ndarray:
        """``best_candidates`` of each look, in float32. ``volumes_left`` tells whether tuning would pay."""
