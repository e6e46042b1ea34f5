"""Handlers that show how training goes."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from torchvision.utils import draw_bounding_boxes, make_grid
from tqdm.auto import tqdm

from monai_dbt.core.files import PathLike
from monai_dbt.core.labels import LESION
from monai_dbt.core.processes import rank
from monai_dbt.engines.evaluator import VolumeEvaluator
from monai_dbt.metrics.merging import suppress


class ProgressHandler:
    """One bar for the whole run, with the loss and the time left."""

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
