"""Times the whole way from file to marks beside the plain pipeline, and each interface and trick on its own.

    python benchmarks/speed.py [clinical] [runtimes] [small] [training]

Without a part, all run: about half an hour on two cores, most of it the plain pipeline's.
"""

import argparse
import itertools
import os
import tempfile
import time
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from unittest import mock

import numpy as np
import plain_pipeline
import psutil
from clinical_volume import SHAPE, breast_frames, write_clinical_volume
from ignite.engine import Events
from monai.bundle import ConfigWorkflow
from speed_inputs import python_process, timed, write_copies, write_untrained_model

import monai_dbt
from monai_dbt import engines, io, metrics
from monai_dbt.core import Case
from monai_dbt.detectors.slicewise.plan import plan_passes
from monai_dbt.detectors.store import starter_folder
from monai_dbt.engines.workflows.bundles import bundle_folder
from monai_dbt.networks.backbones import BACKBONE_VARIABLE, pinned_weights
from monai_dbt.networks.spec import DINOV2_SMALL

PARTS = ("clinical", "runtimes", "small", "training")
FEW = (6, *SHAPE[1:])


def show(name: str, seconds: float, gigabytes: float | None = None, plain: float | None = None) -> None:
    memory = f"{gigabytes:6.2f} GB" if gigabytes else " " * 9
    ratio = f"  {plain / seconds:.2f} times as fast" if plain else ""
    print(f"{name:<58}{seconds:8.2f} s{memory}{ratio}", flush=True)


class Benchmark:
    def __init__(self, folder: Path):
        self.folder, self.turns = folder, itertools.count()
        os.environ["XDG_CACHE_HOME"] = str(folder / "cache")  # The first prediction pays for the conversion.
        os.environ[BACKBONE_VARIABLE] = str(pinned_weights(DINOV2_SMALL))

    @cached_property
    def volumes(self) -> list[Path]:
        return [write_clinical_volume(self.folder / f"clinical-{seed}.dcm", seed=seed) for seed in range(1, 5)]

    @cached_property
    def paper(self) -> Path:
        return write_untrained_model(self.folder / "paper", "paper")

    def results(self) -> Path:
        return self.folder / f"results-{next(self.turns)}"

    def command(self, model: object, *arguments: object) -> tuple[float, float]:
        return python_process("-m", "monai_dbt", "predict", model, *arguments, "--out", self.results())

    def clinical(self) -> None:
        """Whole processes on JPEG 2000 files of clinical size."""
        one = self.volumes[:1]
        show(f"Plain pipeline, one volume of {SHAPE}", *(plain := python_process(plain_pipeline.__file__, *one)))
        show("starter", *self.command("starter", *one), plain[0])
        show("compact", *self.command(write_untrained_model(self.folder / "compact", "compact"), *one), plain[0])
        show("paper, with the conversion", *self.command(self.paper, *one), plain[0])
        show("paper, again", *self.command(self.paper, *one), plain[0])
        show("paper --fast", *self.command(self.paper, *one, "--fast"), plain[0])
        show("Plain pipeline, four volumes", *(plain := python_process(plain_pipeline.__file__, *self.volumes)))
        show("starter", *self.command("starter", *self.volumes), plain[0])

    def runtimes(self) -> None:
        """A slice through the network, with one trick more in each row."""
        from monai_dbt.detectors.runtimes import openvino

        def slice_seconds(run: Callable[[list], object], count: int) -> float:
            return [timed(lambda: run(plan_passes(count, 1, flips=False)))[1] for _ in range(2)][1] / count

        case = Case("clinical", self.volumes[0])
        volume = (paper := monai_dbt.load_detector(self.paper, "cpu", runtime="eager")).prepare(case)
        show("paper: PyTorch", before := slice_seconds(partial(paper.runtimes[0].run, volume), 4))
        for name, rewrite in (("OpenVINO", lambda network: network), ("with Winograd", openvino.with_winograd)):
            with mock.patch.object(openvino, "with_winograd", rewrite):
                model = openvino.convert(paper.networks[0])
            show(
                f"  {name}", seconds := slice_seconds(partial(openvino.run_converted, model, volume), 16), None, before
            )
            before = seconds

        volume = (starter := monai_dbt.load_detector("starter", "cpu")).prepare(case)
        run, body = partial(starter.runtimes[0].run, volume), starter.networks[0].backbone.body
        with mock.patch.object(body, "skip_air", False):
            with mock.patch("monai_dbt.detectors.runtimes.pytorch.merged_view", lambda network: network):
                show("starter: PyTorch", before := slice_seconds(run, 10))
            show("  adapters merged", seconds := slice_seconds(run, 10), None, before)
        show("  air skipped", slice_seconds(run, 10), None, seconds)

    def small(self, many: int = 4) -> None:
        """The starter on simulated volumes through each of the three ways in, then scoring and explaining."""
        plain = python_process("-c", "import pydicom, torchvision")[0]
        show("Start: monai-dbt --help", *python_process("-m", "monai_dbt", "--help"), plain)
        cohort = self.folder / "cohort"
        show(f"simulate, {many} volumes", *python_process("-m", "monai_dbt", "simulate", cohort, "--cases", many))
        first = next(iter(dataset := io.read_dataset(cohort)))
        show("One small volume, command", *self.command("starter", first.image))
        show("One small volume, command with --report", *self.command("starter", first.image, "--report"))
        show("One small volume, Python", timed(lambda: monai_dbt.load_detector("starter").predict(first))[1])
        show(f"{many} small volumes, command", *self.command("starter", cohort))
        bundle = [
            "-m",
            "monai.bundle",
            "run",
            "inference",
            "--config_file",
            starter_folder() / "configs/inference.json",
        ]
        bundle += ["--output_dir", self.results(), "--dataset_dir", cohort]
        show(f"{many} small volumes, bundle", *python_process(*bundle))
        out = self.results()
        results, seconds = timed(lambda: engines.predict_cases(monai_dbt.load_detector("starter"), list(dataset), out))
        show(f"{many} small volumes, Python", seconds)
        show("Evaluation with intervals, Python", timed(lambda: metrics.evaluate(dataset, results).estimates())[1])
        explain = ["explain", "starter", cohort, "--case", first.id, "--results", out]
        show("explain", *python_process("-m", "monai_dbt", *explain, "--out", self.folder / "mark.png"))

    def training(self) -> None:
        """The bundle's own loader on volumes of clinical width and height."""
        np.save(image := self.folder / "frames.npy", breast_frames(*FEW))
        few, many = (write_copies(self.folder / f"{count}-cases", image, count, FEW) for count in (6, 40))
        for recipe, steps, workers in (
            ("compact", 20, 0),
            ("compact", 20, None),
            ("default", 2, None),
            ("paper", 1, None),
        ):
            parser = self._training_config(recipe, few, epoch_length=steps, workers=workers).parser
            loader, network, optimizer = map(parser.get_parsed_content, ("train#dataloader", "network", "optimizer"))
            trainer, starts, ends = engines.DetectionTrainer("cpu", 1, loader, network, optimizer), [], []
            trainer.add_event_handler(Events.GET_BATCH_STARTED, lambda _, at: at.append(time.perf_counter()), starts)
            trainer.add_event_handler(Events.GET_BATCH_COMPLETED, lambda _, at: at.append(time.perf_counter()), ends)
            seconds = timed(trainer.run)[1]
            waited = sum(ends) - sum(starts)
            show(
                f"Step of {recipe}, {loader.num_workers} workers: {waited / seconds:.1%} waiting for data",
                seconds / steps,
            )
        for dataset in (few, many):
            samples = self._training_config("paper", dataset).parser.get_parsed_content("train#dataset")
            for index in range(60):
                samples[index]
            print(
                f"Memory after 60 samples of {len(samples)} volumes: {psutil.Process().memory_info().rss / 1e9:.2f} GB"
            )

    def _training_config(self, recipe: str, dataset: Path, **values: object) -> ConfigWorkflow:
        values |= {"recipe": recipe, "dataset_dir": dataset, "output_dir": self.folder / "run"}
        config = str(bundle_folder("cunet") / "configs/train.json")
        workflow = ConfigWorkflow(
            config, workflow_type=None, logging_file=False, weights="random", device="cpu", **values
        )
        workflow.initialize()
        return workflow


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    args = parser.parse_args()
    if stray := set(args.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(stray)}")
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(Path(scratch))
        for part in args.parts or PARTS:
            getattr(benchmark, part)()
