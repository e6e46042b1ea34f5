"""Measures what fast prediction needs to compute a model's backbone in 8 bits."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike, write_json
from monai_dbt.data.preparation import prepare_volume
from monai_dbt.detectors.runtimes.quantising import measure_limits
from monai_dbt.detectors.slicewise.detector import SlicewiseDetector
from monai_dbt.detectors.slicewise.model import Calibration, load_networks
from monai_dbt.detectors.slicewise.plan import SlicePass, network_input
from monai_dbt.detectors.store import models_folder, read_description
from monai_dbt.io.volumes import open_case

MOST_CASES = 16


def calibrate_model(
    model: PathLike, dataset: Dataset, network: torch.nn.Module | None = None, trust_code: bool = False
) -> Calibration:
    """Add to ``model.json`` the range of each layer's input, on one stack of up to 16 cases. The weights stay the same.

    Args:
        model: a run's output folder, or an unzipped bundle.
        dataset: cases like those that will be predicted. Those with lesions come first, and are seen at a lesion.
        network: the model's own, if it is already in memory.
        trust_code: see ``load_detector``.

    Examples:
        >>> from monai_dbt import io
        >>> calibrate_model("model", io.read_dataset("cohort").split("val")).cases
        1
    """
    if not Path(model).is_dir():
        raise InputError(f"Calibration is written into the model's folder, and {model} is none. Unzip it first.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = models_folder(model, Path(scratch))
    description = read_description(folder)
    if description.get("detector") != "network" or description.get("network_def"):
        raise InputError(f"{model} holds no network of the library's own, so there is nothing to calibrate.")
    detector = load_networks([folder], [description], "cpu", trust_code, runtime="eager")
    calibration = measure_calibration(detector, dataset, network)
    write_json(folder / "model.json", description | {"calibration": calibration.model_dump()})
    return calibration


def measure_calibration(detector: SlicewiseDetector, dataset: Dataset, network: Any = None) -> Calibration:
    """The calibration of the detector's first network."""
    if not len(dataset):
        raise InputError(f"{dataset.name!r} has no cases to calibrate on.")
    network = network or detector.networks[0]
    device = next(network.parameters()).device
    limits = measure_limits(network.eval().backbone, (image.to(device) for image in _samples(dataset, detector)))
    return Calibration.checked({"cases": min(len(dataset), MOST_CASES), "limits": limits}, "calibration")


def _samples(dataset: Dataset, detector: SlicewiseDetector) -> Iterator[torch.Tensor]:
    lesion_slices = dict(zip(dataset.lesions["case"], dataset.lesions["slice"], strict=True))
    cases = sorted(dataset, key=lambda case: case.id not in lesion_slices)[:MOST_CASES]
    for case in tqdm(cases, "Calibrating", unit="case", delay=2, leave=False):
        source = open_case(case)
        stored = min(int(lesion_slices.get(case.id, source.shape[0] // 2)), source.shape[0] - 1)
        volume = detector.cache.load(case) if detector.cache else prepare_volume(source, detector.preparation, stored)
        yield network_input(replace(volume, transform=detector.transform), [SlicePass(source.order.index(stored))])
