"""How close the simulated cohort comes to real slices, and how fast it is made.

    python benchmarks/simulator.py [--cases 60] [--preset default] [--system hologic] [--real BCS_DBT_SLICES]

Prints the power-law exponent, the spread of a bead in depth, and what a plain blob filter finds. With --real, the
exponent and the blob filter are measured in the same way on a dataset of real central slices.
"""

import argparse
import tempfile
import time

import numpy as np
import pandas as pd
from scipy import ndimage

from monai_dbt import io
from monai_dbt.core import Projections
from monai_dbt.core.geometry import SYSTEMS
from monai_dbt.data import simulate_cohort
from monai_dbt.physics import project, reconstruct

REGION_MM, BAND = 25.6, (0.15, 0.7)  # Hann-windowed regions; cycles per mm.
CELL_MM, SIGMAS_MM, SKIN_MM = 0.8, (2.5, 4.0, 6.4), 5.0


def exponent(image, pixel_mm):
    """The slope of the mean power spectrum of regions wholly within the breast; NaN if there is none."""
    side = round(REGION_MM / pixel_mm)
    regions, tissue = (
        np.lib.stride_tricks.sliding_window_view(each, (side, side))[:: side // 2, :: side // 2]
        for each in (image, ndimage.binary_fill_holes(image > 0.02))
    )
    regions = regions[tissue.all(axis=(2, 3))]
    if not len(regions):
        return np.nan
    window = np.outer(np.hanning(side), np.hanning(side))
    power = (np.abs(np.fft.fft2((regions - regions.mean(axis=(1, 2), keepdims=True)) * window)) ** 2).mean(axis=0)
    steps = np.fft.fftfreq(side) * side
    rings = np.arange(np.ceil(BAND[0] * REGION_MM), BAND[1] * REGION_MM)
    profile = ndimage.mean(power, np.rint(np.hypot(steps[:, None], steps)).astype(int), rings.astype(int))
    return -np.polyfit(np.log(rings), np.log(profile), 1)[0]


def blobs(volume, pixel_mm):
    """Peaks of differences of Gaussians at three sizes, away from skin and frame: slice, row, column and score."""
    factor = round(CELL_MM / pixel_mm)
    slices, rows, columns = volume.shape[0], volume.shape[1] // factor, volume.shape[2] // factor
    small = volume[:, : rows * factor, : columns * factor].reshape(slices, rows, factor, columns, factor).mean((2, 4))
    tissue = ndimage.binary_fill_holes(small.mean(axis=0) > 0.02)
    small = np.where(tissue, small, np.median(small[:, tissue]))
    small = ndimage.uniform_filter1d(small, 5, axis=0)
    blurred = [ndimage.gaussian_filter(small, mm / CELL_MM, axes=(1, 2)) for mm in (*SIGMAS_MM, 1.6 * SIGMAS_MM[-1])]
    inner = ndimage.distance_transform_edt(np.pad(tissue, 1), CELL_MM)[1:-1, 1:-1] > SKIN_MM
    bands = -np.diff(blurred, axis=0)
    response = bands.max(axis=0) * inner / np.abs(bands[..., inner]).mean()  # Comparable across cases.
    best = response.max(axis=0)  # One mark for each position, on its strongest slice.
    row, column = np.nonzero((best == ndimage.maximum_filter(best, 13)) & (best > 0))
    z = response.argmax(axis=0)[row, column]
    return np.column_stack([z, (row + 0.5) * factor, (column + 0.5) * factor, best[row, column]])


class Tally:
    """Scores of found masses and of false marks, by the centre rule."""

    def __init__(self):
        self.found, self.false, self.images = [], [], 0

    def add(self, marks, lesions):
        z, y, x, score = marks.T
        claimed = np.zeros(len(marks), bool)
        for box in lesions.itertuples():
            hit = (x >= box.x) & (x < box.x + box.width) & (y >= box.y) & (y < box.y + box.height)
            hit &= ~(np.abs(z - box.slice) > box.depth / 2)  # An unknown depth lets any slice pass.
            claimed |= hit
            if box.kind == "mass":
                self.found.append(score[hit].max(initial=-np.inf))
        self.false += score[~claimed].tolist()
        self.images += 1

    def report(self, rates, unit):
        thresholds = np.sort(self.false)[::-1][[int(rate * self.images) for rate in rates]]
        shares = (np.array(self.found)[:, None] > thresholds).mean(axis=1)
        error = 1.96 * shares.std() / np.sqrt(len(shares))
        return f"{shares.mean():.2f} +- {error:.2f} at {rates} false marks per {unit} ({len(shares)} masses)"


def measure(dataset, label):
    exponents, in_slices, in_volumes = [], Tally(), Tally()
    for case in dataset:
        volume, lesions = io.read_case(case), dataset.lesions[dataset.lesions["case"] == case.id]
        image, pixel_mm = volume.windowed(), volume.spacing[1]
        exponents.append(exponent(image[len(image) // 2], pixel_mm))
        if len(image) > 1:
            in_volumes.add(blobs(image, pixel_mm), lesions)
        for z in lesions.loc[lesions["kind"] == "mass", "slice"].unique():
            shown = lesions.assign(slice=0, kind=lesions["kind"].where(lesions["slice"] == z))
            in_slices.add(blobs(image[[int(z)]], pixel_mm), shown)
    print(f"{label}: power-law exponent {np.nanmean(exponents):.2f} +- {np.nanstd(exponents):.2f} (SD)")
    print(f"{label}: blob filter on central slices {in_slices.report((0.25, 0.5, 1, 2), 'slice')}")
    if in_volumes.images:
        print(f"{label}: blob filter on volumes {in_volumes.report((1, 2, 3, 4), 'volume')}")


def bead_spread(system):
    """The depth in mm over which a bead 2 mm across, in a slab, keeps half its contrast."""
    geometry = system.geometry((400, 100), 0.4)
    fine, grid = (geometry.volume_grid((int(60 / dz), 100, 60), (dz, 0.4, 0.4)) for dz in (0.25, 1.0))
    z, y, x = np.meshgrid(fine.centres(0) - system.support_mm - 30.5, fine.centres(1), fine.centres(2), indexing="ij")
    bead = z**2 + (y - 0.2) ** 2 + (x - 4.2) ** 2 < 1
    with_bead, without = (
        reconstruct(Projections(project(0.05 + extra * bead, fine, geometry), geometry), grid) for extra in (0.1, 0)
    )
    contrast = with_bead[:, 50, 10].astype(float) - without[:, 50, 10]
    return int((contrast >= contrast.max() / 2).sum())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=60)
    parser.add_argument("--preset", default="default")
    parser.add_argument("--system", default="hologic")
    parser.add_argument("--real")
    args = parser.parse_args()
    print("bead at half contrast, mm of depth:", pd.Series(SYSTEMS).map(bead_spread).to_dict())
    with tempfile.TemporaryDirectory() as folder:
        start, cpu = time.perf_counter(), time.process_time()
        dataset = simulate_cohort(folder, args.cases, seed=1, system=args.system, settings=args.preset)
        wall, cpu = time.perf_counter() - start, time.process_time() - cpu
        print(f"{wall / args.cases:.2f} s a case ({cpu / args.cases:.2f} s of CPU)")
        measure(dataset, "simulated")
    if args.real:
        measure(io.read_dataset(args.real), "real")


if __name__ == "__main__":
    main()
