"""Stage 1 on 25 projections of 3584 x 2816 pixels: time beside ``fftconvolve``, memory, and agreement with full size.

python benchmarks/stage_one.py scan FILE.npz          # simulates the scan once, in about a minute
python benchmarks/stage_one.py time FILE.npz
python benchmarks/stage_one.py reference FILE.npz     # needs several GB
"""

import argparse
import resource
import time
from dataclasses import replace

import numpy as np
from scipy.signal import fftconvolve

from monai_dbt.core.boxes import box_centres
from monai_dbt.core.geometry import SYSTEMS, Grid, Projections
from monai_dbt.core.parallel import map_in_threads, thread_budget
from monai_dbt.detectors import featureless
from monai_dbt.physics import Breast, reconstruct, scan_breast, shift_and_add
from monai_dbt.physics.fbp import equalise_thickness

SIEMENS = SYSTEMS["siemens"]
PITCH = SIEMENS.pitch_mm
RECIPES = {name: featureless.make_settings(name).stage_one for name in ("default", "paper")}


def simulate(path):
    rng = np.random.default_rng(0)
    breast = Breast(rng, "cc", 0.15)
    for shape, size_mm in (("round", 12), ("spiculated", 18)):
        breast.add_mass(rng, shape, size_mm, obscured=False)
    scan = scan_breast(breast, SIEMENS, PITCH, rng)
    spare_rows, spare_columns = np.subtract(SIEMENS.detector, scan.geometry.shape)
    padding = ((0, 0), (spare_rows // 2, spare_rows - spare_rows // 2), (0, spare_columns))  # air
    np.savez(path, views=np.pad(scan.array, padding), extent=breast.outline.extent)


def load(path):
    """The scan, and two volumes in it: over the whole detector, and over the breast alone."""
    with np.load(path) as stored:
        scan, extent = Projections(stored["views"], SIEMENS.geometry()), stored["extent"]
    shapes = ((int(extent[0]), *SIEMENS.detector), (int(extent[0]), int(extent[1] / PITCH), int(extent[2] / PITCH)))
    return scan, *(scan.geometry.volume_grid(shape, (1.0, PITCH, PITCH)) for shape in shapes)


def kernel(sigma_mm, reach_mm):
    offsets = np.arange(-round(reach_mm / PITCH), round(reach_mm / PITCH) + 1) * PITCH
    profile = np.exp(-0.5 * (offsets / sigma_mm) ** 2)
    return np.outer(profile, profile).astype(np.float32) / np.float32(profile.sum() ** 2)


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(path):
    scan, whole, _ = load(path)
    ours = {
        name: min(seconds(lambda each=each: featureless.search_projections(scan, whole, each)) for _ in range(2))
        for name, each in RECIPES.items()
    }
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    narrow, wide = RECIPES["paper"].sigmas_mm
    template = kernel(narrow, 3 * wide) - kernel(wide, 3 * wide)
    theirs = sum(seconds(lambda view=view: fftconvolve(view, template, "same")) for view in scan.array)
    print(
        f"Views {scan.array.shape}, volume {whole.shape}, {thread_budget()} threads; fftconvolve alone {theirs:.1f} s"
    )
    for name, time_taken in ours.items():
        print(f"{name}: {time_taken:.2f} s, {time_taken / theirs:.2f} of that")
    print(f"Peak memory, with the {scan.array.nbytes / 1e9:.1f} GB of views: {peak_gb:.2f} GB")


def paper_at_full_size(scan, volume, settings):
    """Every step on unbinned pixels, with the filter by ``fftconvolve``."""
    kernels = [kernel(sigma, 4 * sigma) for sigma in settings.sigmas_mm]

    def suspicious(view):
        mask = featureless.breast_mask(view)
        crop = np.s_[mask.any(axis=1).argmax() : len(mask) - mask[::-1].any(axis=1).argmax(), : mask.any(axis=0).sum()]
        flat, inside = equalise_thickness(view, PITCH, featureless.optimal_threshold(view))[crop], mask[crop]
        narrow, wide = (
            fftconvolve(flat * inside, each, "same") / fftconvolve(inside.astype(np.float32), each, "same").clip(1e-6)
            for each in kernels
        )
        marked = np.zeros(view.shape, bool)
        marked[crop] = featureless.adaptive_threshold(narrow - wide, inside)
        return marked

    votes = shift_and_add(np.stack(map_in_threads(suspicious, list(scan.array))), scan.geometry, volume)
    found = featureless.components_in_focus(votes, settings.agreement, settings.focus)
    return featureless.Candidates.on_grid(*found, replace(volume, corner=(0, 0, 0))).best(settings.candidates)


def default_at_full_size(scan, volume, settings):
    """The search in planes that were reconstructed from unbinned views."""
    grid = Grid((volume.shape[0] // 2, *volume.shape[1:]), (2.0, PITCH, PITCH), volume.corner)
    planes = featureless.Planes(reconstruct(scan, grid), replace(grid, corner=(0, 0, 0)))
    return featureless.search_slices(planes, settings)


def compare(path):
    scan, _, volume = load(path)
    for name, at_full_size in (("default", default_at_full_size), ("paper", paper_at_full_size)):
        ours = featureless.search_projections(scan, volume, RECIPES[name])
        reference = at_full_size(scan, volume, RECIPES[name])
        across = np.linalg.norm(box_centres(reference.boxes)[:, None] - box_centres(ours.boxes), axis=-1)
        print(f"{name}: {len(ours.scores)} candidates, reference {len(reference.scores)}. Distances to our nearest:")
        for box, depth, row in zip(reference.boxes, reference.depths, across, strict=True):
            side, nearest = np.sqrt(np.prod(box[2:] - box[:2])), np.hypot(row, ours.depths - depth).argmin()
            in_depth = abs(ours.depths[nearest] - depth)
            print(f"  {side:4.1f} mm wide: {row[nearest]:4.1f} mm across, {in_depth:2.0f} in depth")


if __name__ == "__main__":
    steps = {"scan": simulate, "time": measure, "reference": compare}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=steps)
    parser.add_argument("file")
    args = parser.parse_args()
    steps[args.step](args.file)
