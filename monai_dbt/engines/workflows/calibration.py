"""Measures what ``--fast`` needs to compute a model's backbone in 8 bits."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from tqdm.auto import tqdm

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike, write_json
from monai_dbt.data.preparation import Preparation, prepare_volume
from monai_dbt.detectors.runtimes.quantising import measure_limits
from monai_dbt.detectors.slicewise.model import Calibration, load_network, network_model
from monai_dbt.detectors.slicewise.plan import Look, network_input
from monai_dbt.detectors.store import models_folder, read_description
from monai_dbt.io.volumes import open_case
from monai_dbt.networks.dense import DetectionNetwork

MOST_CASES = 16


def calibrate_model(model: PathLike, dataset: Dataset, network: DetectionNetwork | None = None) -> Calibration:
    """Add to ``model.json`` the range of each layer's input, on one stack of up to 16 cases. The weights stay the same.

    Cases with lesions come first, and are seen at a lesion. ``network`` is the model's own, if it is in memory.
    """
    if not Path(model).is_dir():
        raise InputError(f"Calibration is written into the model's folder, and {model} is none. Unzip it first.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = models_folder(model, Path(scratch))
    description = read_description(folder)
    if description.get("detector") != "network":
        raise InputError(f"{model} holds no network, so there is nothing to calibrate.")
    if not len(dataset):
        raise InputError(f"{dataset.name!r} has no cases to calibrate on.")
    settings = network_model(folder, description)
    network = network or load_network(folder, settings.network)
    device = next(network.parameters()).device
    images = (image.to(device) for image in _samples(dataset, settings.preparation))
    limits = measure_limits(network.eval().backbone, images)
    calibration = Calibration.checked({"cases": min(len(dataset), MOST_CASES), "limits": limits}, "calibration")
    write_json(folder / "model.json", description | {"calibration": calibration.model_dump()})
    return calibration


def _samples(dataset: Dataset, preparation: Preparation) -> Iterator[torch.Tensor]:
    lesion_slices = dict(zip(dataset.lesions["case"], dataset.lesions["slice"], strict=True))
    cases = sorted(dataset, key=lambda case: case.id not in lesion_slices)[:MOST_CASES]
    for case in tqdm(cases, "Calibrating", unit="case", delay=2, leave=False):
        source = open_case(case)
        stored = min(int(lesion_slices.get(case.id, source.shape[0] // 2)), source.shape[0] - 1)
        yield network_input(prepare_volume(source, preparation, around=stored), [Look(source.order.index(stored))])
