"""The Ignite engine that trains a detection network."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import IterationEvents, SupervisedTrainer, Workflow
from monai.inferers import Inferer
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from monai_dbt.core.errors import InputError, error_cause
from monai_dbt.core.parallel import rank, world_size
from monai_dbt.data.slices import collate_slices
from monai_dbt.detectors.devices import reduced_precision
from monai_dbt.engines.distributed import gather, join_processes
from monai_dbt.transforms.breast import Tissue
from monai_dbt.transforms.canvas import pad_canvas
from monai_dbt.transforms.intensity import DensityMapd

WORTH_COMPILING = 20_000  # steps on CUDA; compiling takes minutes
_CHECK_EVERY = {"cpu": 1, "cuda": 50}  # steps; the host waits for the device whenever it looks at the loss


class DetectionTrainer(SupervisedTrainer):
    """MONAI's ``SupervisedTrainer`` on ``network.loss(batch)``, with mixed precision on CUDA and clipped gradients.

    ``state.output["pred"]`` holds the named terms and ``state.output["loss"]`` their sum. A loss that is not finite
    stops the run. Random state is set anew each epoch, so a resumed run repeats an unbroken one. Under ``torchrun``
    the network is data-parallel. ``compile`` uses ``torch.compile``; by default only a long run on CUDA does.
    ``bfloat16`` uses mixed precision on a CPU too, if it has the instructions.

    Examples:
        >>> from monai_dbt import data, networks
        >>> network = networks.build_network(architecture="fcos", backbone="lcnet_035", channels=16, weights="random")
        >>> loader = data.slice_loader([trial_sample()] * 2, batch_size=2, steps=1)
        >>> trainer = DetectionTrainer("cpu", 1, loader, network, torch.optim.AdamW(network.parameters()))
        >>> trainer.run()
        >>> list(trainer.state.output["pred"])
        ['classification', 'centerness', 'box']
    """

    def __init__(
        self,
        device: torch.device | str,
        max_epochs: int,
        train_data_loader: DataLoader,
        network: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        inferer: Inferer | None = None,
        train_handlers: Sequence[Any] | None = None,
        clip_norm: float = 35.0,
        amp: bool = True,
        seed: int = 0,
        compile: bool | None = None,
        bfloat16: bool = False,
    ):
        device = torch.device(device)
        if compile not in (None, True, False):
            raise InputError(f"compile is True or False, not {compile!r}.")
        if compile is None:
            compile = device.type == "cuda" and max_epochs * len(train_data_loader) >= WORTH_COMPILING
        precision = reduced_precision(device, bfloat16) if amp else None
        super().__init__(
            device,
            max_epochs,
            train_data_loader,
            _data_parallel(_Objective(network, precision), device),
            optimizer,
            loss_function=lambda terms, _: torch.stack(list(terms.values())).sum(),
            non_blocking=True,
            prepare_batch=_to_device,
            inferer=inferer,
            train_handlers=train_handlers,
            amp=amp and device.type == "cuda",
            amp_kwargs={"dtype": precision},
            decollate=False,
            optim_set_to_none=True,
            compile=compile,
        )
        self.clip_norm, self.seed = clip_norm, seed
        self._unchecked: list[Tensor] = []
        self.add_event_handler(Events.EPOCH_STARTED, self._begin_epoch)
        self.add_event_handler(IterationEvents.BACKWARD_COMPLETED, self._check_loss)
        self.add_event_handler(IterationEvents.BACKWARD_COMPLETED, self._clip)

    def run(self) -> None:  # type: ignore[override]
        """Only float16 gets a working scaler: bfloat16 needs none, and a scaler makes the host wait at every step."""
        scaled = self.amp_kwargs["dtype"] == torch.float16
        self.scaler = torch.amp.GradScaler("cuda", enabled=scaled) if self.amp else None  # type: ignore[assignment]
        try:
            Workflow.run(self)
        except torch.OutOfMemoryError:  # Smaller batches would be another recipe, which is the user's to choose.
            raise InputError(f"{self.state.device} ran out of memory. Lower batch_size, or use more devices.") from None

    def _begin_epoch(self) -> None:
        torch.manual_seed(int(np.random.SeedSequence([self.seed, self.state.epoch, rank()]).generate_state(1)[0]))
        if hasattr(sampler := getattr(self.data_loader, "sampler", None), "set_epoch"):
            sampler.set_epoch(self.state.epoch)  # type: ignore[union-attr]

    def _check_loss(self) -> None:
        """Look at the steps since the last look; always before an epoch ends, and so before anything is saved."""
        state, terms = self.state, self.state.output["pred"]
        self._unchecked.append(torch.stack(list(terms.values())).detach())
        if len(self._unchecked) < _CHECK_EVERY[state.device.type] and state.iteration % state.epoch_length:
            return
        steps, self._unchecked = torch.stack(self._unchecked).tolist(), []
        for step, values in enumerate(steps, start=state.iteration - len(steps) + 1):
            if not np.isfinite(values).all():
                named = ", ".join(f"{name} {value:.3g}" for name, value in zip(terms, values, strict=True))
                raise InputError(
                    f"The loss is not finite at step {step} ({named}), so no model was written. "
                    "Lower learning_rate, and look at the data with monai-dbt check."
                )

    def _clip(self) -> None:
        if self.scaler is not None:
            self.scaler.unscale_(self.optimizer)
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), self.clip_norm, foreach=True)


def trial_sample(contrast: float = 0.4) -> dict[str, Any]:
    """A training sample of noise, with one lesion of this added ``contrast``."""
    image = 0.4 + 0.2 * torch.rand(3, 64, 96, generator=torch.Generator().manual_seed(0))
    image[:, 8:24, 14:34] += contrast
    return {
        "image": image,
        "boxes": np.array([[8, 14, 24, 34]], np.float32),
        "labels": np.array([1]),
        "tissue": Tissue(0.5, 0.3),
    }


def trial_step(network: torch.nn.Module, batch: Mapping[str, Tensor], precision: torch.dtype | None = None) -> float:
    """A batch's loss, with gradients as in training. It waits for the device, and leaves the random state as it was."""
    device = next(network.parameters()).device
    with _own_random_state(device):
        terms = _Objective(network, precision)(_moved(batch, device))
        (loss := torch.stack(list(terms.values())).sum()).backward()
    return loss.item()


def try_network(network: torch.nn.Module, transform: Callable[[dict[str, Any]], Any] | None = None) -> list[str]:
    """Take a training step and predict at another size, with a copy, so that a fault shows before any long work.

    Returns the names of the parameters that got no gradient.
    """
    step: Any = DensityMapd() if transform is None else transform
    samples = [step(trial_sample()) for _ in range(2)]
    trial, batch = copy.deepcopy(network).train(), collate_slices(samples)
    images = torch.zeros(1, batch["image"].shape[1], 96, 160, device=next(network.parameters()).device)
    try:
        trial_step(trial, batch)
        with torch.no_grad(), _own_random_state(images.device):
            candidates = trial.eval()(images)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The network or its loss fails on a trial batch. Both must take any size that is a multiple of 32. "
            f"{error_cause(error)}"
        ) from error
    if not isinstance(candidates, Tensor) or candidates.ndim != 3 or candidates.shape[:2] != (1, 9):
        raise InputError("The network's forward must return candidates as (B, 9, N); see DetectionNetwork.")
    return [name for name, each in trial.named_parameters() if each.requires_grad and each.grad is None]


def _own_random_state(device: torch.device) -> AbstractContextManager:
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


class _Objective(torch.nn.Module):
    """Makes the loss a ``forward``, which is what inferers and data-parallel wrappers call.

    It also applies the reduced precision, because MONAI's trainer does so only for CUDA.
    """

    def __init__(self, network: Any, precision: torch.dtype | None = None):
        super().__init__()
        self.network, self.precision = network, precision

    def forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        with torch.autocast(batch["image"].device.type, self.precision, enabled=self.precision is not None):
            terms = self.network.loss(batch)
        return {name: term.mean() for name, term in ({"loss": terms} if isinstance(terms, Tensor) else terms).items()}


def _data_parallel(objective: _Objective, device: torch.device) -> torch.nn.Module:
    if world_size() == 1:
        return objective
    join_processes(device)
    gather(None)  # Processes that still prepare volumes are awaited here, where no short timeout applies.
    devices, unused = [device] if device.type == "cuda" else None, bool(try_network(objective.network))
    return DistributedDataParallel(objective, devices, find_unused_parameters=unused, gradient_as_bucket_view=True)


def _to_device(batch: Mapping[str, Tensor], device: torch.device, non_blocking: bool) -> tuple[dict[str, Tensor], None]:
    """Images are padded to the largest of any process, as they would be in one batch: the padding enters the loss."""
    rows, columns = map(max, zip(*gather(tuple(batch["image"].shape[2:])), strict=True))
    padded = dict(batch)
    if (rows, columns) != batch["image"].shape[2:]:
        for name in batch.keys() & {"image", "density"}:
            padded[name] = torch.stack([pad_canvas(each, float(each.min()), (rows, columns)) for each in batch[name]])
    return _moved(padded, device, non_blocking), None


def _moved(batch: Mapping[str, Tensor], device: torch.device, non_blocking: bool = False) -> dict[str, Tensor]:
    moved = {name: values.to(device, non_blocking=non_blocking) for name, values in batch.items()}
    return moved | {"image": moved["image"].contiguous(memory_format=torch.channels_last)}
