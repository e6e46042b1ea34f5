"""Figures of what a network saw when it made a mark. Axes are in stored pixels."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from monai_dbt.core.boxes import boxes_from_table
from monai_dbt.core.dataset import Case
from monai_dbt.core.results import Explanation
from monai_dbt.io import open_case
from monai_dbt.reporting.curves import COLOURS
from monai_dbt.reporting.gallery import Row
from monai_dbt.reporting.overlays import MAP_COLOURS, Edges, edges_of, maps_of, overlay_opacity
from monai_dbt.reporting.pictures import region_around

MARK_COLOUR = "#ffb020"
_TITLES = {"heat": "Grad-CAM", "density": "Predicted density"}


def explanation_figure(case: Case, mark: Row, explanation: Explanation) -> Figure:
    """Draw what a network saw at one of its marks, as a Matplotlib figure.

    The panels show the mark from close, Grad-CAM and the predicted density map over its slice, and where each of its
    four edges may lie. A network without a density map or without edge distributions has fewer panels.

    Args:
        case: the case that the mark was made in.
        mark: a row of the detector's marks.
        explanation: what ``detector.explain(case, mark)`` returned.

    Examples:
        >>> import monai_dbt
        >>> detector, case = monai_dbt.load_detector("model"), next(iter(monai_dbt.io.read_dataset("cohort")))
        >>> mark = detector.predict(case).iloc[0].to_dict()
        >>> explanation_figure(case, mark, detector.explain(case, mark)).axes[0].get_title()
        'Mark'
    """
    source = open_case(case)
    image = source.read(explanation.slice).windowed(0)
    maps, edges = maps_of(explanation), edges_of(explanation)
    heights = [5, 2] if edges else [5]

    figure = Figure(figsize=(3.6 * (1 + len(maps)), sum(heights)), dpi=150, layout="constrained")
    figure.suptitle(f"{case.id}, slice {explanation.slice}, score {mark['score']:.3g}", parse_math=False)
    rows = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    close, *whole = rows[0].subplots(1, 1 + len(maps))
    region = region_around([mark], source.shape, source.spacing)
    row0, col0, row1, col1 = explanation.window
    aspect = source.spacing[1] / source.spacing[2]
    _draw_slice(close, image, mark)
    close.set(xlim=(region.x, region.x + region.width), ylim=(region.y + region.height, region.y))
    close.set(title="Mark", aspect=aspect, xlabel="x", ylabel="y")
    for axes, (name, values) in zip(whole, maps.items(), strict=True):
        _draw_slice(axes, image, mark)
        shown = axes.imshow(values, MAP_COLOURS[name], vmin=0, vmax=1, extent=(col0, col1, row1, row0))
        shown.set(interpolation="bilinear", alpha=overlay_opacity(np.clip(values, 0, 1)))
        figure.colorbar(shown, cax=axes.inset_axes((1.03, 0, 0.04, 1)))
        axes.set(
            title=_TITLES[name], xlim=(0, image.shape[1]), ylim=(image.shape[0], 0), aspect=aspect, xticks=[], yticks=[]
        )
    if edges:
        _draw_edges(rows[1].subplots(1, len(edges), sharey=True), mark, edges)
    return figure


def _draw_slice(axes: Axes, image: np.ndarray, mark: Row) -> None:
    axes.imshow(image, "gray", vmin=0, vmax=1, extent=(0, image.shape[1], image.shape[0], 0))
    axes.add_patch(Rectangle((mark["x"], mark["y"]), mark["width"], mark["height"], fill=False, color=MARK_COLOUR))


def _draw_edges(panels: np.ndarray, mark: Row, edges: Edges) -> None:
    box = boxes_from_table(pd.DataFrame([mark]))[0]
    for axes, edge, (name, (positions, chances)) in zip(panels, box, edges.items(), strict=True):
        axes.bar(positions, chances, width=0.8 * np.abs(np.diff(positions)).min(), color=COLOURS[0])
        axes.axvline(edge, color=MARK_COLOUR)
        axes.set(title=f"{name.capitalize()} edge", xlabel="x" if name in ("left", "right") else "y")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Probability")
