"""A training run's checkpoint."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Engine, Events

from monai_dbt.core.files import PathLike, atomic_path
from monai_dbt.core.processes import rank
from monai_dbt.io.problems import reading

logger = logging.getLogger(__name__)


class ResumeHandler:
    """Saves ``parts`` (anything with a ``state_dict``) atomically after each epoch, and goes on from there.

    List it after the handlers whose state it saves.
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
