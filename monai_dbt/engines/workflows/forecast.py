"""How long a training run will take and how much disk it will need, from a trial on one of its cases."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from monai_dbt.core.dataset import Case
from monai_dbt.core.parallel import world_size
from monai_dbt.data.preparation import PreparedVolume, SampleTransform, prepare_volume
from monai_dbt.data.slices import collate_slices
from monai_dbt.detectors.devices import reduced_precision
from monai_dbt.detectors.slicewise import plan
from monai_dbt.detectors.slicewise.detector import SlicewiseDetector
from monai_dbt.engines.trainer import trial_step
from monai_dbt.io.volumes import open_case

_TRIED = 4  # slices that are decoded, and passes that are made


@dataclass(frozen=True)
class Pace:
    """What one of each costs. Times are in seconds."""

    preparing: float  #: all slices of a volume
    step: float
    validating: float  #: a volume from the cache
    scoring: float  #: a volume from its file
    volume_bytes: int
    network_bytes: int

    def forecast(self, volumes: int, steps: int, validated: int, scored: int) -> str:
        """A sentence for this many volumes to prepare, steps to take, and volumes to validate on and to score."""
        parts = {
            f"prepare {volumes:,} volumes": volumes * self.preparing / world_size(),
            f"train for {steps:,} steps": steps * self.step + validated * self.validating / world_size(),
            f"score {scored:,} volumes": scored * self.scoring / world_size(),
        }
        shares = ", ".join(f"{_duration(seconds)} to {work}" for work, seconds in parts.items() if seconds)
        disk = volumes * self.volume_bytes + 4 * self.network_bytes  # The model, and a checkpoint with AdamW's state.
        return f"Expect about {_duration(sum(parts.values()))} and {max(disk / 1e9, 0.1):,.1f} GB of disk: {shares}."


def measure_pace(detector: SlicewiseDetector, transform: SampleTransform, batch_size: int, case: Case) -> Pace:
    """Time a few slices of ``case``, and training steps of a copy of the detector's network. Nothing is changed."""
    start = time.perf_counter()
    volume = prepare_volume(open_case(case), detector.preparation, on_demand=True)
    volume, opening, count = replace(volume, transform=detector.transform), time.perf_counter() - start, volume.shape[0]
    start, tried = time.perf_counter(), min(_TRIED, count)
    volume.image[np.arange(tried)]
    decoding = (time.perf_counter() - start) / tried

    planned, coarse = plan.first_passes(volume, detector.inference)
    passes, some = min(len(coarse) + 2 * plan.REFINED_MARKS, len(planned)), planned[:_TRIED]
    network = passes * _seconds(lambda: detector.runtimes[0].run(volume, some)) / len(some)
    decoded = min(passes * (3 if volume.gap else 1), count)
    return Pace(
        preparing=opening + count * decoding,
        step=_step_seconds(detector, volume, transform, batch_size),
        validating=network,
        scoring=opening + decoded * decoding + network,
        volume_bytes=2 * math.prod(volume.image.shape),
        network_bytes=sum(each.nbytes for each in detector.networks[0].parameters()),
    )


def _step_seconds(detector: SlicewiseDetector, volume: PreparedVolume, transform: SampleTransform, size: int) -> float:
    network, image = copy.deepcopy(detector.networks[0]).train(), volume.stacks(0)
    precision = reduced_precision(detector.runtimes[0].device, detector.inference.bfloat16)
    sample = {"image": image, "boxes": np.array([[4.0, 4, 24, 24]]), "labels": np.array([1]), "tissue": volume.tissue}
    batch = collate_slices([transform(dict(sample)) for _ in range(max(size // world_size(), 1))])
    return _seconds(lambda: trial_step(network, batch, precision))


def _seconds(work: Callable[[], object]) -> float:
    """Of a second run, since the first starts the libraries."""
    work()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"
