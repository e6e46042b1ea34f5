"""Draws the picture in docs/concepts/simulator.md: python benchmarks/simulator_figure.py docs/images/simulator.jpg"""

import sys
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from monai_dbt.data import CohortSettings, simulate_case
from monai_dbt.physics.fbp import WINDOW

SEEDS, OFFSETS_MM, HALF_CROP = (4, 1, 7, 5), (-20, -10, 0, 10, 20), 55


def show(axes, image, title):
    axes.imshow(image, cmap="gray", vmin=WINDOW[0], vmax=WINDOW[1])
    axes.set_title(title, color="white", fontsize=9)
    axes.set_axis_off()


def main():
    figure = Figure((9, 6.2), facecolor="black", layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=(2.1, 1), facecolor="black")
    cases = []
    for axes, seed, shares in zip(top.subplots(1, 4), SEEDS, np.eye(4), strict=True):
        case = simulate_case(seed, settings=replace(CohortSettings(), density_shares=tuple(shares), second_mass=0))
        (box,) = case.lesions
        show(axes, case.volume[box["slice"]], f"density {case.facts['density']}, {box['shape']}, {box['size_mm']} mm")
        corner, size = (box["x"] - 5, box["y"] - 5), (box["width"] + 10, box["height"] + 10)
        axes.add_patch(Rectangle(corner, *size, fill=False, color="gold", linewidth=0.6))
        cases.append(case)
    volume, (box,) = cases[1].volume, cases[1].lesions
    y, x = (max(box[at] + box[side] // 2 - HALF_CROP, 0) for at, side in (("y", "height"), ("x", "width")))
    for axes, offset in zip(bottom.subplots(1, 5), OFFSETS_MM, strict=True):
        z = int(np.clip(box["slice"] + offset, 0, len(volume) - 1))
        show(axes, volume[z, y : y + 2 * HALF_CROP, x : x + 2 * HALF_CROP], f"{z - box['slice']:+d} mm")
    figure.savefig(sys.argv[1], dpi=110, pil_kwargs={"quality": 80})


if __name__ == "__main__":
    main()
