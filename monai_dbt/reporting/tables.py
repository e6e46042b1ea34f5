"""Tables of sensitivities for a paper: Markdown and LaTeX, in percent, with users' text escaped."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from monai_dbt import io
from monai_dbt.core.files import atomic_path, write_text
from monai_dbt.metrics.evaluation import Evaluation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TITLES = {"name": "", "fold": "Fold", "mean_sensitivity": "Mean", "partial_area": "Partial area", "p": "p"}
_LATEX = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "*": "{*}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """The cells to print. The first column names the rows; ``p`` is a p-value and the others are fractions.

    Columns ``NAME_low`` and ``NAME_high`` are folded into the cells of ``NAME``.
    """
    label, *columns = table.columns
    text = {_TITLES[label]: table[label].astype(str)}
    for column in columns:
        if column.endswith(("_low", "_high")):
            continue
        cells = table[column].map(p_text if column == "p" else percent, na_action="ignore").astype(object)
        if f"{column}_low" in table:
            cells += " (" + table[f"{column}_low"].map(percent) + " to " + table[f"{column}_high"].map(percent) + ")"
        text[_TITLES.get(column, f"{column} FP")] = cells.fillna("")
    return pd.DataFrame(text)


def percent(fraction: float) -> str:
    """``0.1234`` as ``12.3``."""
    return f"{100 * fraction:.1f}"


def p_text(p: float) -> str:
    """A p-value to three decimals."""
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def markdown_table(text: pd.DataFrame, caption: str) -> str:
    """A table of ``as_text`` under its caption, padded so that it also reads in a terminal."""
    rows = [[_markdown(cell) for cell in row] for row in [text.columns, *text.to_numpy()]]
    first, *widths = (max(3, *map(len, column)) for column in zip(*rows, strict=True))
    rows.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    lines = (" | ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows)
    return f"{_markdown(caption)}\n\n" + "".join(f"| {line} |\n" for line in lines)


def latex_table(text: pd.DataFrame, caption: str) -> str:
    """A table of ``as_text`` as a float that needs the ``booktabs`` package."""
    head, *body = (" & ".join(map(_latex, row)) + r" \\" for row in [text.columns, *text.to_numpy()])
    tabular = [rf"\begin{{tabular}}{{l{'r' * (text.shape[1] - 1)}}}", r"\toprule", head, r"\midrule", *body]
    opening = [r"\begin{table}", r"\centering\small", rf"\caption{{{_latex(caption)}}}"]
    return "\n".join([*opening, *tabular, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])


def caption_of(evaluation: Evaluation, dataset_name: str) -> str:
    """What a table's figures are."""
    return f"{_measure(evaluation)}, in %, on {dataset_name}. {_cohort(evaluation)}"


def unanswered_text(evaluation: Evaluation, name: str) -> str:
    """A sentence to append to a caption, where cases have no result."""
    count = (~evaluation.matches.scored).sum()
    return f" {name} has no result for {count:,} of the cases; their lesions count as missed." if count else ""


def evaluation_text(evaluation: Evaluation) -> str:
    """The main figures and the notes, for a terminal or a log."""
    estimates, lines = evaluation.estimates(), [_cohort(evaluation), f"{_measure(evaluation)}:"]
    for name in (*(f"{rate:g}" for rate in evaluation.fps), "mean_sensitivity"):
        each = estimates[name]
        interval = "" if each.low is None else f"  (95% interval {each.low:.3f} to {each.high:.3f})"
        lines.append(f"{name.removesuffix('_sensitivity'):>8}  {each.value:.3f}{interval}")
    return "\n".join([*lines, *(f"Note: {note}" for note in evaluation.notes)])


def _measure(evaluation: Evaluation) -> str:
    counted = "" if evaluation.volumes == "all" else " with lesions"
    return f"Sensitivity per {evaluation.unit} by false positives (FP) per {evaluation.rate_unit}{counted}"


def _cohort(evaluation: Evaluation) -> str:
    matches = evaluation.matches
    return (
        f"Cases: {len(matches.cases):,} ({matches.scope}). Lesions: {len(matches.lesions):,}. Hit rule: {matches.rule}."
    )


def _markdown(text: str) -> str:
    """Escapes what would be markup. An underscore inside a word and a ``<`` before a digit are not."""
    return re.sub(r"[\\`*|\[\]&$~]|<(?!\d)|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX)


def write_tables(table: pd.DataFrame, caption: str, stem: Path) -> None:
    """Write a table of fractions as ``.csv``, and in percent as ``.md`` and ``.tex``."""
    text = as_text(table)
    io.write_table(table, stem.with_suffix(".csv"))
    write_text(stem.with_suffix(".md"), markdown_table(text, caption))
    write_text(stem.with_suffix(".tex"), latex_table(text, caption))


def save_figure(figure: "Figure", path: Path) -> None:
    """Write a figure atomically, in the format of the path's suffix."""
    with atomic_path(path) as partial:
        figure.savefig(partial)
