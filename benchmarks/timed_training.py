"""One run of the accuracy study: the bundle's own training for a given processor time, then its marks.

Nothing is validated or selected. The number of steps comes from a short trial, so the schedule is fixed in advance.
Every function does only what its folder still lacks.
"""

import json
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from ignite.engine import Events
from monai.bundle import ConfigParser

from monai_dbt import engines, io
from monai_dbt.core.files import atomic_path, fingerprint, write_json
from monai_dbt.detectors import SlicewiseDetector
from monai_dbt.engines.workflows.bundles import bundle_folder

COMPACT = engines.make_recipe("compact")
EPOCHS = 3  # The paper's schedule drops after two thirds of them.
TRIAL_STEPS = (4, 24)  # The steps between these are timed.


@dataclass(frozen=True)
class Training:
    """The ``compact`` recipe with ``changes``, on a dataset's train split or on all folds but one."""

    dataset: Path
    fold: int | None = None
    time: float = 1.0  #: as a share of what the unchanged recipe takes
    changes: dict = field(default_factory=dict)
    warmup_share: float | None = None  #: of the steps, in place of the recipe's number
    seed: int = 0
    init_from: "Training | None" = None

    @property
    def kind(self) -> str:
        """The same for runs whose steps cost the same."""
        recipe = engines.make_recipe("compact", **self.changes).model_dump(exclude={"inference"})
        return fingerprint([self.dataset.name, recipe])[:12]

    def folder(self, out: Path) -> Path:
        """Named by everything that shapes the weights, so tables share runs and a changed recipe starts anew."""
        start = self.init_from and str(self.init_from.folder(Path()))
        return out / "runs" / self.kind / fingerprint([self.fold, self.time, self.warmup_share, self.seed, start])[:12]


@dataclass(frozen=True)
class Prediction:
    """A trained network on its held-out cases, or on all cases of ``elsewhere``."""

    training: Training
    inference: dict = field(default_factory=dict)  #: changes to the recipe's
    elsewhere: Path | None = None
    partner: Training | None = None  #: of the same cases and pixels, to make an ensemble

    def folder(self, out: Path) -> Path:
        inference = engines.make_recipe("compact", **self.inference).inference.model_dump()
        partner = [str(self.partner.folder(Path()))] if self.partner else []
        return (
            self.training.folder(out) / fingerprint([inference, self.elsewhere and self.elsewhere.name, *partner])[:12]
        )


def step_seconds(training: Training, out: Path) -> float:
    """The processor time of one step, sampling included."""
    note, (first, last) = training.folder(out).with_name("trial.json"), TRIAL_STEPS
    if not note.exists():
        _, clock = _timed(replace(training, init_from=None), out, last // EPOCHS)
        write_json(note, (clock[last] - clock[first]) / (last - first))
    return json.loads(note.read_bytes())


def train(training: Training, out: Path) -> dict:
    """Write ``weights.pt``, and return the ``steps`` and the ``seconds`` that they took."""
    folder = training.folder(out)
    if not (folder / "run.json").exists():
        speed = step_seconds(replace(training, changes={}), out) / step_seconds(training, out)
        steps = training.time * speed * COMPACT.max_epochs * COMPACT.epoch_length
        network, clock = _timed(training, out, max(round(steps / EPOCHS), 1))
        with atomic_path(folder / "weights.pt") as partial:
            torch.save(network.state_dict(), partial)
        write_json(folder / "run.json", {"steps": len(clock) - 1, "seconds": clock[-1] - clock[0]})
    return json.loads((folder / "run.json").read_bytes())


def predict(prediction: Prediction, out: Path) -> None:
    """Write the results folder of a finished training."""
    folder, training, elsewhere = prediction.folder(out), prediction.training, prediction.elsewhere
    if (folder / "cases.csv").exists() and not (folder / ".progress").exists():
        return
    members = filter(None, (training, prediction.partner))
    networks = [_with_weights(_config(each, out, weights="random"), each, out) for each in members]
    config = _config(training, out)
    cache = config.get_parsed_content("cache")
    cases = io.read_dataset(elsewhere) if elsewhere else config.get_parsed_content("job").splits.scored
    inference = engines.make_recipe("compact", **prediction.inference).inference
    detector = SlicewiseDetector(networks, cache.preparation, inference, cache)
    engines.require_no_failures(engines.predict_cases(detector, list(cases), folder), folder)


def _timed(training: Training, out: Path, epoch_length: int) -> tuple[torch.nn.Module, list[float]]:
    """The trained network, and the processor's time before the first step and after each."""
    config = _config(training, out, max_epochs=EPOCHS, epoch_length=epoch_length)
    if training.warmup_share is not None:
        config["settings#warmup_steps"] = round(training.warmup_share * EPOCHS * epoch_length)
    config["train#handlers"] = config["train#handlers"][:1]  # the schedule alone
    if training.init_from:
        _with_weights(config, training.init_from, out)
    trainer, clock = config.get_parsed_content("train#trainer"), []
    trainer.add_event_handler(Events.STARTED | Events.ITERATION_COMPLETED, lambda: clock.append(time.process_time()))
    trainer.run()
    return config.get_parsed_content("network"), clock


def _with_weights(config: ConfigParser, training: Training, out: Path) -> torch.nn.Module:
    network = config.get_parsed_content("network")
    network.load_state_dict(torch.load(training.folder(out) / "weights.pt", weights_only=True))
    return network


def _config(training: Training, out: Path, **overrides) -> ConfigParser:
    config = ConfigParser()
    config.read_config(bundle_folder("cunet") / "configs" / "train.json")
    places = {"dataset_dir": training.dataset, "output_dir": training.folder(out), "cache_dir": out / "cache"}
    config.update({name: str(path) for name, path in places.items()})
    config.update({"recipe": "compact", "fold": training.fold, "seed": training.seed, "device": "cpu", "workers": 0})
    config.update({f"settings#{name}": value for name, value in training.changes.items()} | overrides)
    return config
