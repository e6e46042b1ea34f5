"""Handlers of a training run: progress, TensorBoard, the choice of weights, and the checkpoint."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from torchvision.utils import draw_bounding_boxes, make_grid
from tqdm.auto import tqdm

from monai_dbt.core.boxes import LESION
from monai_dbt.core.errors import reading
from monai_dbt.core.files import PathLike, atomic_path
from monai_dbt.core.parallel import rank
from monai_dbt.engines.evaluator import VolumeEvaluator
from monai_dbt.metrics.merging import suppress

logger = logging.getLogger(__name__)


class ProgressHandler:
    """One bar for the whole run, with the loss and the time left.

    Examples:
        >>> engine = Engine(lambda *_: {"loss": torch.zeros(())})
        >>> ProgressHandler().attach(engine)
        >>> engine.run(range(3)).iteration
        3
    """

    def attach(self, engine: Engine) -> None:
        if rank() == 0:
            engine.add_event_handler(Events.EPOCH_STARTED, self._open)
            engine.add_event_handler(Events.ITERATION_COMPLETED, self._advance)
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._clear)
        self._bar: Any = None
        self._losses: list[torch.Tensor] = []

    def _open(self, engine: Engine) -> None:
        state = engine.state
        if self._bar is None:
            total = (state.max_epochs or 0) * (state.epoch_length or 0)
            self._bar = tqdm(total=total, initial=state.iteration, unit="step", smoothing=0, mininterval=2)
            engine.add_event_handler(Events.COMPLETED, self._bar.close)
        self._bar.set_description(f"Epoch {state.epoch}/{state.max_epochs}", refresh=False)

    def _advance(self, engine: Any) -> None:
        self._losses.append(engine.state.output["loss"].detach())
        if len(self._losses) == 20:  # Reading a loss makes a GPU wait.
            self._bar.set_postfix_str(f"loss {torch.stack(self._losses).mean():.3f}", refresh=False)
            self._losses.clear()
        self._bar.update()

    def _clear(self) -> None:
        self._bar.clear()  # Makes room for the validation's line.


class TensorBoardHandler:
    """Writes the loss terms, the learning rate, the validation score, and each epoch a picture of the last batch.

    The picture shows lesions in green and the network's two best boxes in orange.

    Examples:
        >>> from monai_dbt import io, load_detector
        >>> detector = load_detector("model")
        >>> evaluator = VolumeEvaluator(detector, io.read_dataset("cohort").split("val"))
        >>> TensorBoardHandler("curves", detector.networks[0], evaluator).attach(Engine(lambda *_: None))
    """

    def __init__(self, log_dir: PathLike, network: torch.nn.Module, evaluator: VolumeEvaluator, every: int = 10):
        self.log_dir, self.network, self.evaluator, self.every = Path(log_dir), network, evaluator, every

    def attach(self, engine: Engine) -> None:
        if rank() == 0:
            engine.add_event_handler(Events.EPOCH_STARTED, self._open)
            engine.add_event_handler(Events.ITERATION_COMPLETED(every=self.every), self._losses)
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._epoch)
        self._writer: Any = None

    def _open(self, engine: Engine) -> None:
        from torch.utils.tensorboard import SummaryWriter

        if self._writer is None:  # Purging hides the steps of an epoch that was interrupted.
            self._writer = SummaryWriter(str(self.log_dir), purge_step=engine.state.iteration + 1)
            engine.add_event_handler(Events.COMPLETED, self._writer.close)

    def _losses(self, engine: Any) -> None:
        step, output = engine.state.iteration, engine.state.output
        for name, value in {"total": output["loss"], **output["pred"]}.items():
            self._writer.add_scalar(f"loss/{name}", value.item(), step)
        self._writer.add_scalar("learning_rate", engine.optimizer.param_groups[0]["lr"], step)

    def _epoch(self, engine: Any) -> None:
        step, metrics = engine.state.iteration, self.evaluator.state.metrics
        if metrics and self.evaluator.state.epoch == engine.state.epoch:
            self._writer.add_scalar("validation/mean_sensitivity", metrics["mean_sensitivity"], step)
        batch = {name: values[:4] for name, values in engine.state.output["image"].items()}
        with torch.no_grad():
            candidates = self.network.eval()(batch["image"]).transpose(1, 2).cpu().numpy()
        pictures = map(_picture, batch["image"].cpu(), batch["boxes"].cpu(), batch["labels"].cpu(), candidates)
        self._writer.add_image("training/batch", make_grid(list(pictures)), step)
        self._writer.flush()


def _picture(image: torch.Tensor, boxes: torch.Tensor, labels: torch.Tensor, candidates: np.ndarray) -> torch.Tensor:
    grey = (255 * (image[1] - image[1].min()) / (image[1].max() - image[1].min() + 1e-6)).byte().expand(3, -1, -1)
    lesions, best = boxes[labels == LESION], candidates[suppress(candidates[:, :4], candidates[:, 4], 0.1, most=2)]
    drawn = torch.cat([lesions, torch.from_numpy(best[:, :4]).nan_to_num().clamp(0, max(grey.shape))])[:, [1, 0, 3, 2]]
    captions = [""] * len(lesions) + [f"{score:.2f}" for score in best[:, 4]]
    return draw_bounding_boxes(grey, drawn, captions, ["lime"] * len(lesions) + ["orange"] * len(best))


class ModelSelection:
    """A handler that validates every ``interval`` epochs and after the last.

    With ``patience`` it keeps the weights of the best validation (the later of equals), stops after that many
    validations without a gain, and puts the kept weights into the network at the end. Patience starts to count at
    the first score above zero, and after ``least_steps``. Without it the last epoch is kept, and validation selects
    nothing.

    Examples:
        >>> from monai_dbt import io, load_detector
        >>> detector = load_detector("model")
        >>> evaluator = VolumeEvaluator(detector, io.read_dataset("cohort").split("val"))
        >>> selection, engine = ModelSelection(detector.networks[0], evaluator), Engine(lambda *_: None)
        >>> selection.attach(engine)
        >>> engine.run([0]).epoch == selection.kept["epoch"]
        True
    """

    def __init__(
        self,
        network: torch.nn.Module,
        evaluator: VolumeEvaluator,
        interval: int = 1,
        patience: int | None = None,
        least_steps: float = 0,
    ):
        self.least_steps = least_steps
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
            counts = kept["score"] > 0 and engine.state.iteration > self.least_steps
            kept["waited"] = kept["waited"] + 1 if counts and score <= kept["score"] else 0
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


class ResumeHandler:
    """Saves ``parts`` (anything with a ``state_dict``) atomically after each epoch, and goes on from there.

    List it after the handlers whose state it saves.

    Examples:
        >>> engine = Engine(lambda *_: None)
        >>> ResumeHandler("checkpoint.pt", {"network": torch.nn.Linear(1, 1)}).attach(engine)
        >>> engine.run([0], max_epochs=2).epoch, Path("checkpoint.pt").exists()
        (2, True)
    """

    def __init__(self, path: PathLike, parts: Mapping[str, Any]):
        self.path, self.parts = Path(path), parts

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._load)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._save)

    def _stateful(self, engine: Engine) -> dict[str, Any]:
        scaler = getattr(engine, "scaler", None)
        return {**self.parts, **({"scaler": scaler} if scaler and scaler.is_enabled() else {})}

    def _load(self, engine: Engine) -> None:
        if not self.path.exists():
            return
        with reading(self.path):
            saved = torch.load(self.path, map_location="cpu", weights_only=True)
            for name, part in self._stateful(engine).items():
                if name in saved:
                    part.load_state_dict(saved[name])
        engine.state.epoch, engine.state.iteration = saved["epoch"], saved["iteration"]
        logger.info(f"Resuming after epoch {saved['epoch']}.")
        if saved["stopped"]:
            engine.terminate()

    def _save(self, engine: Engine) -> None:
        if rank() > 0:
            return
        state = {name: part.state_dict() for name, part in self._stateful(engine).items()}
        state |= {"epoch": engine.state.epoch, "iteration": engine.state.iteration}
        with atomic_path(self.path) as partial, partial.open("wb") as stream:
            torch.save(state | {"stopped": bool(engine.should_terminate)}, stream)
