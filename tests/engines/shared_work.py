"""The same work for one process and for two: ``python -m tests.engines.shared_work COHORT OUT``."""

import pickle
import sys
from pathlib import Path

import monai.bundle
import torch

from monai_dbt import InputError, data, engines, io
from monai_dbt.core import Case
from monai_dbt.core.parallel import rank
from monai_dbt.detectors import SlicewiseDetector
from monai_dbt.engines.workflows.bundles import bundle_folder
from tests.runs import TINY

NETWORK = {"backbone": "test_resnet", "channels": 8, "tower_depth": 1, "freeze_stem": False}
RECIPE = engines.make_recipe("paper", size=(64, 64), **NETWORK)


class Counting(SlicewiseDetector):
    def __init__(self):
        network = engines.initial_network(RECIPE, "random")
        super().__init__(network, RECIPE.preparation, RECIPE.inference, about={"model": "test", "checksums": ["0"]})
        self.seen = []

    def detect(self, case):
        self.seen.append(case.id)
        return super().detect(case)


def gradients(boxes):
    """Of one step on four whole slices. The second process gets the odd ones, which are smaller."""
    generator = torch.Generator().manual_seed(0)
    images = [torch.rand(3, *size, generator=generator) for size in [(96, 64), (64, 32), (70, 90), (50, 60)]]
    samples = [{"image": each, "density": each[:1], "boxes": own} for each, own in zip(images, boxes, strict=True)]
    network = engines.initial_network(RECIPE, "random")
    optimizer = torch.optim.SGD(network.parameters(), lr=0.0)
    engines.DetectionTrainer("cpu", 1, data.slice_loader(samples, 4, 1), network, optimizer, clip_norm=1e9).run()
    return {name: each.grad.clone() for name, each in network.named_parameters()}


def validation(dataset):
    evaluator = engines.VolumeEvaluator(detector := Counting(), dataset)
    evaluator.run()
    return evaluator.state.metrics["mean_sensitivity"], evaluator.results.marks, detector.seen


def prediction(cases, out):
    """A run in which one case fails, then the same run again."""
    detector, cases = Counting(), [*cases, Case("absent", out / "absent.dcm")]
    engines.predict_cases(detector, cases, out)
    first, detector.seen = detector.seen, []
    return engines.predict_cases(detector, cases[::-1], out), first, detector.seen


def refusal(cohort):
    try:
        engines.predict_cases(Counting(), [], cohort)
    except InputError as error:
        return str(error)


def training(cohort, out):
    configs = [str(bundle_folder("cunet") / "configs" / name) for name in ("train.json", "multi_gpu_train.json")]
    changes = {
        f"settings#{name}": value for name, value in (NETWORK | {"freeze_norm": True, "optimizer": "sgd"}).items()
    }
    monai.bundle.run("training", config_file=configs, dataset_dir=str(cohort), output_dir=str(out), **TINY | changes)


def everything(cohort, out):
    dataset, box = io.read_dataset(cohort), [10, 8, 40, 30]
    names = dataset.cases["case"]
    found = {
        "one process has no lesion": gradients([[box, [50, 20, 90, 60]], [], [box], []]),
        "uneven lesions": gradients([[box, [50, 20, 90, 60]], [box], [box], []]),
        "no lesions": gradients([[]] * 4),
        "three cases": validation(dataset.select(names[:3])),
        "one case": validation(dataset.select(names[:1])),
        "prediction": prediction(list(dataset)[:4], out / "results"),
        "refusal": refusal(cohort),
    }
    training(cohort, out / "run")
    return found


if __name__ == "__main__":
    cohort, out = map(Path, sys.argv[1:])
    (out / f"{rank()}.pickle").write_bytes(pickle.dumps(everything(cohort, out)))
