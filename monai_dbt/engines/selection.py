"""Validation during training, and the choice of the weights to keep."""

import logging
from typing import Any

import torch
from ignite.engine import Engine, Events

from monai_dbt.engines.evaluator import VolumeEvaluator

logger = logging.getLogger(__name__)


class ModelSelection:
    """A handler that validates every ``interval`` epochs and after the last.

    With ``patience`` it keeps the weights of the best validation (the later of equals), stops after that many
    validations without a gain, and puts the kept weights into the network at the end. Patience starts to count at
    the first score above zero. Without it the last epoch is kept, and validation selects nothing.
    """

    def __init__(
        self, network: torch.nn.Module, evaluator: VolumeEvaluator, interval: int = 1, patience: int | None = None
    ):
        self.network, self.evaluator, self.interval, self.patience = network, evaluator, interval, patience
        self.kept: dict[str, Any] = {"epoch": 0, "score": 0.0, "threshold": None, "weights": None, "waited": 0}

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._validate)
        engine.add_event_handler(Events.COMPLETED, self._restore)

    def state_dict(self) -> dict[str, Any]:
        return self.kept

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.kept = state

    def _validate(self, engine: Engine) -> None:
        epoch, kept = engine.state.epoch, self.kept
        if not len(self.evaluator.dataset):
            kept["epoch"] = epoch
        elif epoch % self.interval == 0 or epoch == engine.state.max_epochs:
            self.evaluator.run(epoch)
            score = self.evaluator.state.metrics["mean_sensitivity"]
            logger.info(f"Epoch {epoch}: mean sensitivity {score:.3f} on the validation cases.")
            kept["waited"] = 0 if score > kept["score"] or kept["score"] == 0 else kept["waited"] + 1
            if self.patience is None or score >= kept["score"]:
                kept.update(epoch=epoch, score=score, threshold=self.evaluator.threshold, weights=self._weights())
            if self.patience is not None and kept["waited"] >= self.patience:
                logger.info(f"No gain in {self.patience} validations: stopping, and keeping epoch {kept['epoch']}.")
                engine.terminate()

    def _weights(self) -> dict[str, torch.Tensor] | None:
        if self.patience is None:
            return None
        return {name: tensor.to("cpu", copy=True) for name, tensor in self.network.state_dict().items()}

    def _restore(self) -> None:
        if self.kept["weights"] is not None:
            self.network.load_state_dict(self.kept["weights"])
