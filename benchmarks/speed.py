"""Times each stage, and the whole way from file to marks, beside the plain pipeline.

    python benchmarks/speed.py [plain] [clinical] [stages] [small] [training] [--model MODEL]

Without a part, all run: about nine minutes on two cores. MODEL has the ``paper`` recipe; by default it is untrained.
``clinical`` prints ratios if ``plain`` is in the same run.
"""

import argparse
import os
import shutil
import tempfile
import time
from functools import cached_property
from pathlib import Path

import numpy as np
import plain_pipeline
import psutil
import torch
from clinical_volume import SHAPE, breast_frames, write_clinical_volume
from ignite.engine import Events
from monai.bundle import ConfigWorkflow
from speed_inputs import python_process, timed, write_copies, write_untrained_model

import monai_dbt
from monai_dbt import data, engines, io, metrics
from monai_dbt.core import Case
from monai_dbt.detectors.slicewise.plan import plan_passes
from monai_dbt.engines.workflows.bundles import bundle_folder

PARTS = ("plain", "clinical", "stages", "small", "training")
FEW = (6, *SHAPE[1:])


def show(name: str, seconds: float, gigabytes: float | None = None, plain: float | None = None) -> None:
    memory = f"{gigabytes:6.2f} GB" if gigabytes else " " * 9
    ratio = f"  plain {plain:.2f} s: {plain / seconds:.1f} times as fast" if plain else ""
    print(f"{name:<58}{seconds:8.2f} s{memory}{ratio}", flush=True)


class Benchmark:
    def __init__(self, folder: Path, model: Path | None):
        self.folder, self.given_model, self.plain_seconds = folder, model, None
        os.environ["XDG_CACHE_HOME"] = str(folder / "cache")  # The first prediction pays for the conversion.

    @cached_property
    def volume(self) -> Path:
        return write_clinical_volume(self.folder / "clinical.dcm")

    @cached_property
    def few_slices(self) -> Path:
        return write_clinical_volume(self.folder / "few.dcm", FEW, distinct=FEW[0])

    @cached_property
    def model(self) -> Path:
        if self.given_model:
            shutil.copytree(self.given_model / "models", self.folder / "paper/models")
        else:
            write_untrained_model(self.folder / "paper", "paper")
        validation = write_copies(self.folder / "validation", self.few_slices, 1, FEW)
        engines.calibrate_model(self.folder / "paper", io.read_dataset(validation))
        return self.folder / "paper"

    def command(self, model: Path, *arguments: object) -> tuple[float, float]:
        return python_process("-m", "monai_dbt", "predict", model, *arguments, "--out", self.folder / "results")

    def plain(self) -> None:
        self.plain_seconds, gigabytes = python_process(plain_pipeline.__file__, self.volume)
        show(f"Plain pipeline, {SHAPE}", self.plain_seconds, gigabytes)

    def clinical(self) -> None:
        for name in ("predict, with conversion", "predict --fast, with conversion", "predict --fast, again"):
            options = ["--fast"] if "--fast" in name else []
            show(name, *self.command(self.model, self.volume, *options), self.plain_seconds)

    def stages(self) -> None:
        """In Python, on a few slices of clinical size."""
        path, case = str(self.few_slices), Case("few", self.few_slices)
        eager, converted = (monai_dbt.load_detector(self.model, "cpu", runtime=name) for name in ("eager", "openvino"))
        pixels, plain = timed(lambda: plain_pipeline.read(path))
        volume, ours = timed(lambda: io.read_case(case))
        show(f"Reading {FEW}", ours, plain=plain)
        slices, plain = timed(lambda: plain_pipeline.prepare(pixels))
        prepared, ours = timed(lambda: eager.prepare(Case("few", volume)))
        show("Preparing, ours with the breast mask", ours, plain=plain)

        fcos, passes = plain_pipeline.build(), plan_passes(FEW[0], 1, flips=False)
        plain = timed(lambda: plain_pipeline.predict(fcos, slices))[1]
        exact, ours = timed(lambda: eager.runtimes[0].run(prepared, passes))
        show("Network, eager", ours, plain=plain)
        rows, ours = timed(lambda: converted.runtimes[0].run(prepared, passes))
        show("Network, OpenVINO, with its start", ours, plain=plain)
        print(f"  largest differences from eager: score {abs(rows - exact)[..., 4].max():.1e}", end="")
        print(f", each slice's best box {abs(rows - exact)[:, 0, :4].max():.1e} pixels")

        found = np.tile(exact, (SHAPE[0] // FEW[0], 1, 1))
        tensors = [{"boxes": each[:, :4], "scores": each[:, 4]} for each in torch.from_numpy(found)]

        def merge() -> None:
            kept = np.vstack(
                [np.insert(each[metrics.suppress(each[:, :4], each[:, 4])], 0, z, 1) for z, each in enumerate(found)]
            )
            metrics.merge_runs(kept[:, 1:5], kept[:, 5], kept[:, 0].astype(int), len(found))

        show(
            f"Merging {found[..., 0].size:,} boxes",
            timed(merge)[1],
            plain=timed(lambda: plain_pipeline.merge(tensors))[1],
        )

        stack, box = slices[:3], torch.tensor([[100.0, 100, 180, 180]])
        target = {"boxes": box, "labels": torch.zeros(1, dtype=torch.int64)}
        plain = timed(lambda: sum(fcos.train()([stack], [target]).values()).backward())[1]
        batch, network = data.collate_slices([{"image": stack, "boxes": box, "density": stack[:1]}]), eager.networks[0]
        ours = timed(lambda: sum(network.train().loss(batch).values()).backward())[1]
        show("Loss and gradients of one slice", ours, plain=plain)

    def small(self, many: int = 8) -> None:
        """The ``compact`` recipe on simulated volumes, through each of the three ways in."""
        plain = python_process("-c", "import pydicom, torchvision")[0]
        show("Start: monai-dbt --help", *python_process("-m", "monai_dbt", "--help"), plain)
        cohort, model = self.folder / "cohort", write_untrained_model(self.folder / "compact", "compact")
        dataset, seconds = timed(lambda: data.simulate_cohort(cohort, many))
        show(f"Simulating {many} volumes", seconds)
        first = next(iter(dataset))
        show("One small volume, command", *self.command(model, first.image))
        show("One small volume, Python", timed(lambda: monai_dbt.load_detector(model).predict(first))[1])
        show(f"{many} small volumes, command", *self.command(model, cohort))
        bundle = ["-m", "monai.bundle", "run", "inference", "--config_file"]
        bundle += [bundle_folder("cunet") / "configs/inference.json", "--output_dir", model, "--dataset_dir", cohort]
        show(f"{many} small volumes, bundle", *python_process(*bundle))
        out = self.folder / "from-python"
        results, seconds = timed(lambda: engines.predict_cases(monai_dbt.load_detector(model), list(dataset), out))
        show(f"{many} small volumes, Python", seconds)
        for turn in ("with conversion", "again"):
            show(
                f"{many} small volumes, command, OpenVINO {turn}", *self.command(model, cohort, "--runtime", "openvino")
            )
        show("Evaluation with intervals, Python", timed(lambda: metrics.evaluate(dataset, results).estimates())[1])
        show("Evaluation with its report, command", *python_process("-m", "monai_dbt", "evaluate", cohort, out))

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
    parser.add_argument("--model", type=Path)
    args = parser.parse_args()
    if stray := set(args.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(stray)}")
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(Path(scratch), args.model)
        for part in args.parts or PARTS:
            getattr(benchmark, part)()
