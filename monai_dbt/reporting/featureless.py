"""Figures of the featureless detector."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from monai_dbt.detectors.featureless.knowledge import Kind, KnownRegions
from monai_dbt.metrics.curves import HIGH_SENSITIVITY
from monai_dbt.reporting.curves import COLOURS

_NEGATIVES = {"A": "False candidates", "B": "Normal regions"}
_KINDS = {Kind.MASS: "Mass", Kind.FALSE: "False candidate", Kind.NORMAL: "Normal tissue"}
_PER_ROW = 7


def sigma_figure(table: pd.DataFrame, chosen: tuple[float, float]) -> Figure:
    """Figure 4, from ``search_sigmas``. Each cell gives sensitivity and false positives; ``chosen`` is framed."""
    grid = table.pivot(index="second_mm", columns="first_mm", values="sensitivity")
    figure = Figure(figsize=(1.8 + 0.75 * grid.shape[1], 1 + 0.62 * len(grid)), dpi=150, layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(grid, "Blues", vmin=0, vmax=1, origin="lower", aspect="auto"), label="Sensitivity")
    for first, second, sensitivity, fps in table[["first_mm", "second_mm", "sensitivity", "fps"]].to_numpy():
        x, y = grid.columns.tolist().index(first), grid.index.tolist().index(second)
        frame = {"fill": False, "edgecolor": COLOURS[1], "linewidth": 2} if (first, second) == chosen else None
        colour = "white" if sensitivity > 0.55 else "black"
        axes.text(x, y, f"{sensitivity:.0%}\n{fps:.1f} FP", ha="center", va="center", color=colour, size=9, bbox=frame)
    axes.set_xticks(range(grid.shape[1]), [f"{mm:g}" for mm in grid.columns])
    axes.set_yticks(range(len(grid)), [f"{mm:g}" for mm in grid.index])
    axes.set(xlabel="First sigma, mm", ylabel="Second sigma, mm")
    return figure


def size_figure(table: pd.DataFrame) -> Figure:
    """Figures 5 and 6, from ``Study.sizes``. Bars are one standard deviation over the draws."""
    figure, panels = _panels(table["scheme"].nunique(), share_y=True)
    for axes, (scheme, rows) in zip(panels, table.groupby("scheme"), strict=True):
        for colour, (region, each) in zip(COLOURS, rows.groupby("region", sort=False), strict=False):
            axes.errorbar(each["per_mass"], each["area"], each["deviation"], color=colour, label=region, capsize=3)
        axes.set(title=f"Scheme {scheme}", xlabel=f"{_NEGATIVES[str(scheme)]} per mass", xlim=(0, None))
    panels[0].set_ylabel("ROC area")
    panels[0].legend(frameon=False, loc="lower right")
    return figure


def roc_figure(curves: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Figure:
    """Figure 7: curves from ``roc_curve`` by name, whole and above 90% sensitivity."""
    figure, panels = _panels(2)
    for axes, lowest in zip(panels, (0, HIGH_SENSITIVITY), strict=True):
        for colour, (name, curve) in zip(COLOURS, curves.items(), strict=False):
            axes.plot(*curve, color=colour, label=name)
        axes.set(
            xlim=(0, 1), ylim=(lowest, 1.01 - lowest / 100), xlabel="False-positive fraction", ylabel="Sensitivity"
        )
    panels[0].legend(frameon=False, loc="lower right")
    return figure


def similar_figure(region: np.ndarray, known: KnownRegions, information: np.ndarray) -> Figure:
    """A mark's region beside the known ones most like it, from ``FeaturelessDetector.most_similar``."""
    titles = [f"{_KINDS[Kind(kind)]}\n{nats:.3f} nats" for kind, nats in zip(known.kinds, information, strict=True)]
    rows, columns = len(known) // _PER_ROW + 1, min(len(known) + 1, _PER_ROW)
    figure = Figure(figsize=(1.5 * columns, 2.2 * rows), dpi=150, layout="constrained")
    for position, (image, title) in enumerate(zip([region, *known.images], ["The mark", *titles], strict=True), 1):
        axes = figure.add_subplot(rows, columns, position)
        axes.imshow(image, "gray", vmin=0, vmax=255, interpolation="bicubic")
        axes.set_title(title, size=9)
        axes.set_axis_off()
    return figure


def _panels(count: int, share_y: bool = False) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(4 * count, 3.2), dpi=150, layout="constrained")
    panels = list(figure.subplots(1, count, sharey=share_y, squeeze=False)[0])
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.9", linewidth=0.6)
    return figure, panels
