"""FROC and ROC curves, for the reports' charts, the printed figures, ``froc.csv`` and ``roc.csv``."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from monai_dbt.metrics.evaluation import Evaluation
from monai_dbt.metrics.intervals import Bootstrapped, mean_of_runs

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

COLOURS = ("#0f7fb8", "#e0721b", "#1c9a6c", "#c9508f", "#7a63c9", "#a38a00", "#3fb3cf", "#7d8590")
DASHES = ((), (6, 3), (2, 3), (8, 3, 2, 3))


def line_style(position: int) -> tuple[str, tuple[int, ...]]:
    """The colour and dash pattern of the curve at this position in a chart."""
    return COLOURS[position % len(COLOURS)], DASHES[position // len(COLOURS) % len(DASHES)]


class MeanCurve:
    """The mean FROC curve of a method's runs, with as much of an ``Evaluation`` as a chart needs."""

    def __init__(self, runs: Sequence[Evaluation]) -> None:
        self.runs, self.band_fps, self.unit, self.rate_unit = runs, runs[0].band_fps, runs[0].unit, runs[0].rate_unit

    def band(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The pointwise 95% interval over patients and runs."""
        if len(self.runs) == 1 or not len(self.runs[0].draws):
            return self.runs[0].band()
        curves = [(run.curve.sensitivity(self.band_fps), run.samples.band.T) for run in self.runs]
        patients = self.runs[0].diseased_patients
        means = [
            mean_of_runs([Bootstrapped(values[point], samples[point], patients) for values, samples in curves])
            for point in range(len(self.band_fps))
        ]
        return np.array([each.low for each in means]), np.array([each.high for each in means])


def visible_curve(evaluation: Evaluation | MeanCurve) -> tuple[np.ndarray, np.ndarray]:
    """The corners of the curve as far as its band reaches."""
    end = evaluation.band_fps[-1]
    curves = [run.curve for run in (evaluation.runs if isinstance(evaluation, MeanCurve) else [evaluation])]
    fps = np.unique(np.concatenate([*(curve.fps[curve.fps < end] for curve in curves), [end]]))
    feet = [curve.sensitivities[np.searchsorted(curve.fps, fps).clip(max=len(curve.fps) - 1)] for curve in curves]
    tops = [curve.sensitivity(fps) for curve in curves]
    heights = np.column_stack([np.minimum(feet, tops).mean(axis=0), np.mean(tops, axis=0)])  # a step has two corners
    return np.repeat(fps, 2), heights.ravel()


def curve_table(evaluation: Evaluation) -> pd.DataFrame:
    """``fps, sensitivity`` at evenly spaced rates, and ``low, high`` of the 95% band where there is one."""
    table = pd.DataFrame({"fps": evaluation.band_fps, "sensitivity": evaluation.curve.sensitivity(evaluation.band_fps)})
    band = evaluation.band()
    return table if band is None else table.assign(low=band[0], high=band[1])


def roc_table(evaluation: Evaluation) -> pd.DataFrame | None:
    """``per, false_positive_fraction, sensitivity`` at the corners of the ROC curves for cancer, if there are any."""
    if not (evaluation.pathology and evaluation.pathology.rocs):
        return None
    corners = [
        (per, *point) for per, roc in evaluation.pathology.rocs.items() for point in np.column_stack(roc.curve())
    ]
    return pd.DataFrame(corners, columns=["per", "false_positive_fraction", "sensitivity"]).drop_duplicates()


def froc_figure(evaluations: Evaluation | Mapping[str, Evaluation | Sequence[Evaluation]]) -> "Figure":
    """Draw one FROC curve, or several, with their 95% bands, as a Matplotlib figure.

    Args:
        evaluations: one evaluation, or several by name. A name with a list of runs gets their mean curve.

    Examples:
        >>> from monai_dbt import io, metrics
        >>> evaluation = metrics.evaluate(io.read_dataset("cohort"), io.read_results("results"), bootstrap=0)
        >>> froc_figure({"Ours": evaluation}).axes[0].get_xlabel()
        'False positives per volume'
    """
    from matplotlib.figure import Figure

    named = {"": evaluations} if isinstance(evaluations, Evaluation) else evaluations
    figure = Figure(figsize=(5, 3.8), dpi=200, layout="constrained")
    axes, lines = figure.subplots(), []
    for position, runs in enumerate(named.values()):
        mean, (colour, dashes) = MeanCurve([runs] if isinstance(runs, Evaluation) else runs), line_style(position)
        lines += axes.plot(*visible_curve(mean), color=colour, dashes=dashes, linewidth=1.6)
        if band := mean.band():
            axes.fill_between(mean.band_fps, *band, color=colour, alpha=0.2 / len(named) ** 0.5, linewidth=0)
    axes.set(xlim=(0, mean.band_fps[-1]), ylim=(0, 1.01))
    axes.set(xlabel=f"False positives per {mean.rate_unit}", ylabel=f"Sensitivity per {mean.unit}")
    _finish(axes, lines, list(named))
    return figure


def cancer_figure(methods: Mapping[str, Sequence[Evaluation]]) -> "Figure | None":
    """Draw the ROC curves for cancer, per breast and per exam, as a Matplotlib figure.

    The result is None where the dataset's pathology gives no curve.

    Args:
        methods: by name, a list with the evaluation of each run. Every run gets a line.

    Examples:
        >>> from monai_dbt import io, metrics
        >>> evaluation = metrics.evaluate(io.read_dataset("cohort"), io.read_results("results"), bootstrap=0)
        >>> figure = cancer_figure({"Ours": [evaluation]})
    """
    from matplotlib.figure import Figure

    rocs = {name: [run.pathology.rocs if run.pathology else {} for run in runs] for name, runs in methods.items()}
    if not (levels := list(next(iter(rocs.values()))[0])):
        return None
    figure = Figure(figsize=(3.8 * len(levels), 3.8), dpi=200, layout="constrained")
    for axes, per in zip(figure.subplots(ncols=len(levels), squeeze=False)[0], levels, strict=True):
        axes.plot([0, 1], [0, 1], color="0.7", dashes=(2, 3), linewidth=0.8)
        lines = []
        for position, runs in enumerate(rocs.values()):
            colour, dashes = line_style(position)
            curves = [values for run in runs for values in run[per].curve()]
            lines += axes.plot(*curves, color=colour, dashes=dashes, linewidth=1.6 if len(runs) == 1 else 1)[:1]
        axes.set(xlim=(-0.01, 1), ylim=(0, 1.01), xlabel=f"1 - specificity per {per}", ylabel="Sensitivity for cancer")
        _finish(axes, lines, list(rocs))
    return figure


def _finish(axes: "Axes", lines: list["Line2D"], names: list[str]) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.9", linewidth=0.6)
    axes.set_axisbelow(True)
    if len(names) > 1:
        for text in axes.legend(lines, names, loc="lower right", frameon=False).get_texts():
            text.set_parse_math(False)
