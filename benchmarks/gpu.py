"""The whole check and benchmark of the CUDA path: python benchmarks/gpu.py

It needs no data, and downloads only the starter's backbone. The status is 1 if a check fails.
``--rehearse`` runs a small version on the CPU, which tests this script and says nothing about a GPU.
"""

import argparse
import statistics
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from clinical_volume import SHAPE, breast_frames
from speed_inputs import python_process, timed, write_untrained_model
from torch.utils.data import DataLoader

from monai_dbt import data, engines, io, load_detector, networks
from monai_dbt.core import Case, Volume, Window
from monai_dbt.detectors import choose_device
from monai_dbt.detectors.devices import reduced_precision
from monai_dbt.detectors.runtimes.pytorch import TorchRuntime
from monai_dbt.detectors.slicewise.plan import best_candidates, network_input, plan_passes
from monai_dbt.engines.trainer import trial_sample
from monai_dbt.networks.spec import ARCHITECTURES
from monai_dbt.transforms import DensityMapd

_SMALL = {"backbone": "test_resnet", "channels": 16, "weights": "random"}


class Check:
    """ResNet-50 CU-Net with the paper's settings and random weights, on a synthetic volume of clinical size."""

    def __init__(self, folder: Path, rehearse: bool):
        self.folder, self.rehearse, self.device = folder, rehearse, choose_device("cpu" if rehearse else "cuda")
        self.changes = {"backbone": "lcnet_035", "channels": 16, "size": (96, 64)} if rehearse else {}
        self.repeats = 1 if rehearse else 10
        self.model = write_untrained_model(folder / "model", "paper", **self.changes)
        frames = breast_frames(*((6, 200, 150) if rehearse else SHAPE))
        self.case = Case("volume", Volume(frames, windows=(Window((256, 768), padding=(0, 4)),)))
        self.detector = load_detector(self.model, str(self.device), runtime="eager")
        self.volume = data.prepare_volume(io.open_case(self.case), self.detector.preparation).to(self.device)
        self.passes = plan_passes(len(frames), 1, flips=False)

    def preparation_equals_that_on_the_cpu(self) -> None:
        source, preparation = io.open_case(self.case), self.detector.preparation
        there = data.prepare_volume(source, preparation, device=self.device).image.cpu().numpy()
        np.testing.assert_allclose(there, data.prepare_volume(source, preparation).image, atol=1e-3)

    def reduced_precision_is_close_to_float32(self) -> None:
        images, network = network_input(self.volume, self.passes[:2]), self.detector.networks[0]
        with torch.inference_mode():
            exact = network(images)
            with self._mixed_precision():
                reduced = network(images)
        assert reduced.dtype == torch.float32
        errors = (reduced - exact).abs().amax((0, 2))
        print(f"  largest differences: score {errors[4]:.1e}, box {errors[:4].max():.2f} pixels")
        assert errors[4] < 0.02 and errors[:4].max() < 2

    def every_architecture_has_the_loss_and_gradients_of_the_cpu(self) -> None:
        """In float32. The R-CNNs draw their proposals at random, so theirs only have to be finite."""
        batch = data.collate_slices([DensityMapd()(trial_sample(contrast)) for contrast in (0.2, 0.4)])
        for name, architecture in ARCHITECTURES.items():
            torch.manual_seed(0)
            network, found = networks.build_network(architecture=name, **_SMALL), []
            for device in ("cpu", self.device):
                network.to(device).zero_grad()
                with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                    (loss := sum(network.loss({k: v.to(device) for k, v in batch.items()}).values())).backward()
                found.append([loss.item(), torch.nn.utils.clip_grad_norm_(network.parameters(), 1e9).item()])
            assert np.isfinite(found).all(), name
            if "rcnn" not in architecture.family:
                np.testing.assert_allclose(found[1], found[0], rtol=1e-3, err_msg=name)

    def the_starter_gives_the_marks_of_the_cpu(self) -> None:
        """On three simulated volumes, against float32, for the marks that reach its threshold."""
        there, here = (load_detector("starter", device) for device in (str(self.device), "cpu"))
        here.runtimes = [TorchRuntime(here.networks[0])]
        scores, pixels = [], []
        for case in data.simulate_cohort(self.folder / "cohort", 3, settings="tiny" if self.rehearse else "default"):
            found, expected = there.predict(case), here.predict(case)
            for _, mark in expected[expected["score"] >= here.describe()["threshold"]["score"]].iterrows():
                apart = (found[["x", "y", "slice"]] - mark[["x", "y", "slice"]]).abs().max(axis=1).astype(float)
                scores.append(abs(found["score"][apart.idxmin()] - mark["score"]))
                pixels.append(apart.min())
        print(f"  {len(scores)} marks; largest differences: score {max(scores):.3f}, place {max(pixels):.1f} pixels")
        assert max(scores) < 0.02 and max(pixels) <= 2

    def the_loss_never_waits_for_the_host(self) -> None:
        network, batch = self._network(), {name: values.to(self.device) for name, values in self._batch().items()}
        for mode in ("default", "error"):  # The first pass starts the libraries.
            if not self.rehearse:
                torch.cuda.set_sync_debug_mode(mode)
            try:
                with self._mixed_precision():
                    terms = network.loss(batch)
                torch.stack(list(terms.values())).sum().backward()
            finally:
                if not self.rehearse:
                    torch.cuda.set_sync_debug_mode("default")

    def prediction_survives_running_out_of_memory(self) -> None:
        """This process alone is allowed 1 GB more than it holds, which the device's free memory does not show."""
        runtime = load_detector(self.model, str(self.device), runtime="eager").runtimes[0]
        expected = runtime.run(self.volume, self.passes)
        if not self.rehearse:
            torch.cuda.empty_cache()
            share = (torch.cuda.memory_reserved() + 1e9) / torch.cuda.mem_get_info()[1]
            torch.cuda.set_per_process_memory_fraction(share)
        try:
            found = runtime.run(self.volume, self.passes)
        finally:
            if not self.rehearse:
                torch.cuda.set_per_process_memory_fraction(1.0)
        assert self.rehearse or torch.cuda.memory_stats()["num_ooms"], "memory never ran out"
        np.testing.assert_allclose(found[..., 4], expected[..., 4], atol=0.01)

    def the_bundle_trains_on_every_device(self) -> None:
        devices, out = max(torch.cuda.device_count(), 1), self.folder / "run"
        launcher = ["-m", "torch.distributed.run", "--standalone", "--nproc_per_node", devices] if devices > 1 else []
        options = [
            "--output_dir",
            out,
            "--weights",
            "random",
            "--device",
            self.device.type,
            "--batch_size",
            2 * devices,
        ]
        options += ["--demonstration", "{'cases':6,'settings':'tiny','pixel_mm':0.8}", "--settings#crop", 64]
        python_process(*launcher, "-m", "monai_dbt", "train", *options, "--max_epochs", 2, "--epoch_length", 3)
        assert len(io.read_results(out / "eval").marks)

    def time_inference(self) -> None:
        """The baseline is the same network in eager float32, a slice at a time, with PyTorch's defaults."""
        network = self._network().to(memory_format=torch.contiguous_format).eval()

        @torch.inference_mode()
        def eager() -> None:
            for slice_pass in self.passes:
                best_candidates(network(network_input(self.volume, [slice_pass]))).cpu()

        baseline = self._seconds(eager)
        for name in ("eager",) if self.rehearse else ("eager", "compiled"):
            detector = load_detector(self.model, str(self.device), runtime=name)
            detector.inference = detector.inference.model_copy(update={"min_score": self._score_of_the_best(20)})
            seconds = self._seconds(lambda d=detector: d.runtimes[0].run(self.volume, self.passes))
            print(f"  {name}: network {seconds:.3f} s, {baseline / seconds:.1f} times as fast as float32 (target 4)")
            seconds = self._seconds(lambda d=detector: d.detect(self.case))
            print(f"  {name}: from decoded pixels to marks {seconds:.3f} s (target 0.15)")

    def time_training(self) -> None:
        steps, batch = 2 * self.repeats, self._batch()
        network = self._network().to(memory_format=torch.contiguous_format).train()
        optimizer = torch.optim.SGD(network.parameters(), 1e-4, momentum=0.9)

        def eager() -> None:
            for _ in range(steps):
                optimizer.zero_grad()
                sum(network.loss({name: values.to(self.device) for name, values in batch.items()}).values()).backward()
                torch.nn.utils.clip_grad_norm_(network.parameters(), 35)
                optimizer.step()

        baseline = self._seconds(eager, repeats=3)
        pinned = batch if self.rehearse else {name: values.pin_memory() for name, values in batch.items()}
        for compiled in (False,) if self.rehearse else (False, True):
            ours, loader = self._network(), DataLoader([pinned] * steps, batch_size=None)
            optimiser = torch.optim.SGD(ours.parameters(), 1e-4, momentum=0.9)
            trainer = engines.DetectionTrainer(self.device, 1, loader, ours, optimiser, compile=compiled)
            seconds = self._seconds(trainer.run, repeats=3)
            ratio = f"{baseline / seconds:.1f} times as fast as float32 (target 2)"
            print(f"  compile={compiled}: a step {seconds / steps:.3f} s, {ratio}")

    def _score_of_the_best(self, count: int) -> float:
        """Untrained, every location passes the threshold; this lets about ``count`` a slice through."""
        scores = self.detector.runtimes[0].run(self.volume, self.passes)[..., 4]
        return float(np.median(scores[:, count]))

    def _network(self) -> torch.nn.Module:
        return engines.initial_network(engines.make_recipe("paper", **self.changes), "random", device=self.device)

    def _batch(self) -> dict[str, torch.Tensor]:
        images = network_input(self.volume, self.passes[:4]).cpu()
        return data.collate_slices(
            [{"image": each, "boxes": [[16, 16, 60, 60]], "density": each[:1].sigmoid()} for each in images]
        )

    def _mixed_precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, reduced_precision(self.device) or torch.bfloat16)

    def _seconds(self, work: Callable[[], object], repeats: int | None = None) -> float:
        """The median, after a first run that is not counted."""

        def finished() -> None:
            work()
            if not self.rehearse:
                torch.cuda.synchronize()

        return statistics.median([timed(finished)[1] for _ in range((repeats or self.repeats) + 1)][1:])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--no-timings", action="store_true")
    args, failed = parser.parse_args(), []
    rehearse, left_out = args.rehearse, ("_", "time_") if args.no_timings else "_"
    if not (rehearse or torch.cuda.is_available()):
        sys.exit("PyTorch finds no CUDA device.")
    print(f"torch {torch.__version__} on {'the CPU: a rehearsal' if rehearse else torch.cuda.get_device_name()}")
    with tempfile.TemporaryDirectory() as scratch:
        check = Check(Path(scratch), rehearse)
        for name in (name for name in vars(Check) if not name.startswith(left_out)):
            print(name.replace("_", " ").capitalize(), flush=True)
            try:
                getattr(check, name)()
            except Exception:
                traceback.print_exc()
                failed.append(name)
    print(f"Failed: {', '.join(failed)}" if failed else "Every check passed.")
    sys.exit(bool(failed))
