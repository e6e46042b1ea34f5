"""The Ignite engine that trains a detection network."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import IterationEvents, SupervisedTrainer
from monai.inferers import Inferer
from torch import Tensor
from torch.utils.data import DataLoader

from monai_dbt.core.errors import InputError
from monai_dbt.core.processes import rank
from monai_dbt.detectors.devices import reduced_precision
from monai_dbt.networks.base import DetectionNetwork


class DetectionTrainer(SupervisedTrainer):
    """MONAI's ``SupervisedTrainer`` on ``network.loss(batch)``, with mixed precision on CUDA and clipped gradients.

    ``state.output["pred"]`` holds the named terms and ``state.output["loss"]`` their sum. A loss that is not finite
    stops the run. Random state is set anew each epoch, so a resumed run repeats an unbroken one.
    """

    def __init__(
        self,
        device: torch.device | str,
        max_epochs: int,
        train_data_loader: DataLoader,
        network: DetectionNetwork,
        optimizer: torch.optim.Optimizer,
        inferer: Inferer | None = None,
        train_handlers: Sequence[Any] | None = None,
        clip_norm: float = 35.0,
        amp: bool = True,
        seed: int = 0,
    ):
        precision = reduced_precision(torch.device(device)) if amp else None
        super().__init__(
            device,
            max_epochs,
            train_data_loader,
            _Objective(network),
            optimizer,
            loss_function=lambda terms, _: torch.stack(list(terms.values())).sum(),
            non_blocking=True,
            prepare_batch=_to_device,
            inferer=inferer,
            train_handlers=train_handlers,
            amp=precision is not None,
            amp_kwargs={"dtype": precision},
            decollate=False,
            optim_set_to_none=True,
        )
        self.clip_norm, self.seed = clip_norm, seed
        self.add_event_handler(Events.EPOCH_STARTED, self._begin_epoch)
        self.add_event_handler(IterationEvents.BACKWARD_COMPLETED, self._check_and_clip)

    def _begin_epoch(self) -> None:
        torch.manual_seed(int(np.random.SeedSequence([self.seed, self.state.epoch, rank()]).generate_state(1)[0]))
        if hasattr(sampler := getattr(self.data_loader, "sampler", None), "set_epoch"):
            sampler.set_epoch(self.state.epoch)  # type: ignore[union-attr]

    def _check_and_clip(self) -> None:
        output = self.state.output
        if not output["loss"].isfinite():
            terms = ", ".join(f"{name} {value.item():.3g}" for name, value in output["pred"].items())
            raise InputError(
                f"The loss is not finite at step {self.state.iteration} ({terms}), so no model was written. "
                "Lower --learning_rate, and look at the data with monai-dbt check."
            )
        if self.scaler is not None:
            self.scaler.unscale_(self.optimizer)
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), self.clip_norm, foreach=True)


class _Objective(torch.nn.Module):
    """Makes the loss a ``forward``, which is what inferers and data-parallel wrappers call."""

    def __init__(self, network: DetectionNetwork):
        super().__init__()
        self.network = network

    def forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self.network.loss(batch)


def _to_device(batch: Mapping[str, Tensor], device: torch.device, non_blocking: bool) -> tuple[dict[str, Tensor], None]:
    moved = {name: values.to(device, non_blocking=non_blocking) for name, values in batch.items()}
    return moved | {"image": moved["image"].contiguous(memory_format=torch.channels_last)}, None
