"""FROC curves as plain coordinates, for the report's chart, the printed figure and ``froc.csv``."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from monai_dbt.metrics.evaluation import Evaluation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLOURS = ("#0f7fb8", "#e0721b", "#1c9a6c", "#c9508f", "#7a63c9", "#a38a00", "#3fb3cf", "#7d8590")
DASHES = ((), (6, 3), (2, 3), (8, 3, 2, 3))


def line_style(position: int) -> tuple[str, tuple[int, ...]]:
    """The colour and dash pattern of the curve at this position in a chart."""
    return COLOURS[position % len(COLOURS)], DASHES[position // len(COLOURS) % len(DASHES)]


def visible_curve(evaluation: Evaluation) -> tuple[np.ndarray, np.ndarray]:
    """The corners of the curve as far as its band reaches."""
    curve, end = evaluation.curve, evaluation.band_fps[-1]
    within = curve.fps < end
    return np.append(curve.fps[within], end), np.append(curve.sensitivities[within], curve.sensitivity(end))


def curve_table(evaluation: Evaluation) -> pd.DataFrame:
    """``fps, sensitivity`` at evenly spaced rates, and ``low, high`` of the 95% band where there is one."""
    table = pd.DataFrame({"fps": evaluation.band_fps, "sensitivity": evaluation.curve.sensitivity(evaluation.band_fps)})
    band = evaluation.band()
    return table if band is None else table.assign(low=band[0], high=band[1])


def froc_figure(evaluations: Evaluation | Mapping[str, Evaluation]) -> "Figure":
    """A Matplotlib figure of one curve, or of several by name, with their 95% bands."""
    from matplotlib.figure import Figure

    named = {"": evaluations} if isinstance(evaluations, Evaluation) else evaluations
    figure = Figure(figsize=(5, 3.8), dpi=200, layout="constrained")
    axes, lines = figure.subplots(), []
    for position, evaluation in enumerate(named.values()):
        colour, dashes = line_style(position)
        lines += axes.plot(*visible_curve(evaluation), color=colour, dashes=dashes, linewidth=1.6)
        if band := evaluation.band():
            axes.fill_between(evaluation.band_fps, *band, color=colour, alpha=0.2 / len(named) ** 0.5, linewidth=0)
    axes.set(xlim=(0, evaluation.band_fps[-1]), ylim=(0, 1.01))
    axes.set(xlabel=f"False positives per {evaluation.rate_unit}", ylabel=f"Sensitivity per {evaluation.unit}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.9", linewidth=0.6)
    axes.set_axisbelow(True)
    if len(named) > 1:
        for text in axes.legend(lines, list(named), loc="lower right", frameon=False).get_texts():
            text.set_parse_math(False)
    return figure
