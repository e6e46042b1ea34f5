"""Figures of the featureless detector."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from monai_dbt.detectors.featureless.knowledge import Kind, KnownRegions
from monai_dbt.metrics.curves import HIGH_SENSITIVITY, FrocCurve
from monai_dbt.reporting.curves import COLOURS

_NEGATIVES = {"A": "False candidates", "B": "Normal regions"}
_KINDS = {Kind.MASS: "Mass", Kind.FALSE: "False candidate", Kind.NORMAL: "Normal tissue"}
_BOXES = (("white", ":"), (COLOURS[6], "-"), (COLOURS[1], "-"))  # Of a lesion, a hit and a false mark.
_PER_ROW = 7


def sigma_figure(table: pd.DataFrame, chosen: tuple[float, float]) -> Figure:
    """Draw the table of ``search_sigmas`` as a heat map, like the paper's figure 4, with the ``chosen`` pair framed.

    Examples:
        >>> import pandas as pd
        >>> table = pd.DataFrame({"first_mm": [3, 4], "second_mm": 8, "sensitivity": [0.9, 0.8], "fps": [9, 7]})
        >>> sigma_figure(table, chosen=(3, 8)).axes[0].get_xlabel()
        'First sigma, mm'
    """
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
    """Draw the table of ``Study.sizes``, like the paper's figures 5 and 6. Bars are one standard deviation.

    Examples:
        >>> import pandas as pd
        >>> columns = {"scheme": "A", "region": "slice", "per_mass": [1, 2], "area": [0.7, 0.8], "deviation": 0.02}
        >>> size_figure(pd.DataFrame(columns)).axes[0].get_title()
        'Scheme A'
    """
    figure, panels = _panels(table["scheme"].nunique(), share_y=True)
    for axes, (scheme, rows) in zip(panels, table.groupby("scheme"), strict=True):
        for colour, (region, each) in zip(COLOURS, rows.groupby("region", sort=False), strict=False):
            axes.errorbar(each["per_mass"], each["area"], each["deviation"], color=colour, label=region, capsize=3)
        axes.set(title=f"Scheme {scheme}", xlabel=f"{_NEGATIVES[str(scheme)]} per mass", xlim=(0, None))
    panels[0].set_ylabel("ROC area")
    panels[0].legend(frameon=False, loc="lower right")
    return figure


def roc_figure(curves: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Figure:
    """Draw named curves from ``metrics.roc_curve``, whole and above 90% sensitivity, like the paper's figure 7.

    Examples:
        >>> from monai_dbt.metrics import roc_curve
        >>> len(roc_figure({"Mine": roc_curve([0, 1, 1], [0.4, 0.3, 0.9])}).axes)
        2
    """
    figure, panels = _panels(2)
    for axes, lowest in zip(panels, (0, HIGH_SENSITIVITY), strict=True):
        for colour, (name, curve) in zip(COLOURS, curves.items(), strict=False):
            axes.plot(*curve, color=colour, label=name)
        axes.set(
            xlim=(0, 1), ylim=(lowest, 1.01 - lowest / 100), xlabel="False-positive fraction", ylabel="Sensitivity"
        )
    panels[0].legend(frameon=False, loc="lower right")
    return figure


def reduction_figure(curves: Mapping[str, FrocCurve], thresholds: Mapping[str, float], per: str = "volume") -> Figure:
    """Figure 8: stage 1 as the one point that it is, and each scheme's curve with its operating point."""
    figure, (axes,) = _panels(1)
    for colour, (name, curve) in zip(COLOURS, curves.items(), strict=False):
        found, false = curve.counts([thresholds[name]])
        axes.plot(curve.fps, curve.sensitivities, color=colour, label=name)
        axes.plot(false / curve.volumes, found / len(curve.lesion_scores), "o", color=colour, markeredgecolor="white")
    axes.plot(curve.fps[-1], curve.sensitivities[-1], "ks", label="Before stage 2")
    axes.set(xlim=(0, None), ylim=(0, 1.01), xlabel=f"False positives per {per}", ylabel="Sensitivity")
    axes.legend(frameon=False, loc="lower right" if curve.sensitivities[-1] > 0.6 else "upper left")
    return figure


def before_after_figure(image: np.ndarray, lesions: pd.DataFrame, marks: pd.DataFrame, kept: np.ndarray) -> Figure:
    """Figure 9: one slice with a case's lesions, and its marks from all slices before and after stage 2.

    ``marks`` has the column ``hit``, and ``kept`` says which of them stage 2 keeps.
    """
    figure = Figure(figsize=(max(9 * image.shape[1] / image.shape[0], 5), 5.3), dpi=150, layout="constrained")
    for axes, (title, shown) in zip(
        figure.subplots(1, 2), {"Before": marks, "After": marks[kept]}.items(), strict=True
    ):
        axes.imshow(image, "gray", vmin=0, vmax=1, extent=(0, image.shape[1], image.shape[0], 0))
        groups = {"Lesion": lesions, "Hit": shown[shown["hit"]], "False mark": shown[~shown["hit"]]}
        for boxes, (colour, line) in zip(groups.values(), _BOXES, strict=True):
            for x, y, width, height in boxes[["x", "y", "width", "height"]].to_numpy():
                axes.add_patch(Rectangle((x, y), width, height, fill=False, color=colour, linestyle=line))
        axes.set_title(f"{title} stage 2: {len(groups['False mark'])} false", size=10)
        axes.set_axis_off()
    keys = [Rectangle((0, 0), 1, 1, fill=False, color=colour, linestyle=line) for colour, line in _BOXES]
    figure.legend(keys, list(groups), loc="outside lower center", ncols=3, facecolor="0.15", labelcolor="white")
    return figure


def similar_figure(region: np.ndarray, known: KnownRegions, information: np.ndarray) -> Figure:
    """Draw a mark's region beside the known ones most like it, from what ``FeaturelessDetector.most_similar`` returns.

    Examples:
        >>> from monai_dbt import io
        >>> from monai_dbt.detectors import featureless
        >>> settings = featureless.make_settings(source="slices")
        >>> known = featureless.RegionCollector(settings)(io.read_dataset("cohort").split("train"))
        >>> similar = featureless.KnowledgeBase(known, settings.stage_two).most_similar(known.images[0], 0, count=1)
        >>> len(similar_figure(known.images[0], *similar).axes)
        3
    """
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
