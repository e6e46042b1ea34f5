"""Figures in words and in tables: for the terminal, and as Markdown and LaTeX with users' text escaped."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from monai_dbt import io
from monai_dbt.core.files import atomic_path, write_text
from monai_dbt.core.results import cautions
from monai_dbt.metrics.comparison import Comparison
from monai_dbt.metrics.evaluation import Evaluation
from monai_dbt.metrics.intervals import TAIL, Estimate
from monai_dbt.metrics.pathology import CAVEAT

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CANCER = "cancer_auc_"
_TITLES = {
    **{"name": "", "fold": "Fold", "run": "Run", "runs": "Runs"},
    **{"mean_sensitivity": "Mean", "partial_area": "Partial area", "p": "p"},
    **{f"{_CANCER}{per}": f"AUC per {per}" for per in ("breast", "exam")},
    **{f"{_CANCER}{per}_p": f"p ({per})" for per in ("breast", "exam")},
}
_LATEX = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "*": "{*}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
)


def figure_table(comparison: Comparison) -> pd.DataFrame:
    """A row for each method: its sensitivities and areas for cancer, and Holm's p against the first method."""
    means, names = comparison.means().set_index(["figure", "name"]), list(comparison.evaluations)
    tests = comparison.differences().set_index(["figure", "name"])["p_holm"] if len(names) > 1 else None
    table = pd.DataFrame(index=pd.Index(names, name="name"))
    if repeated := any(comparison.repeats.values()):
        table["runs"] = [len(runs) for runs in comparison.runs.values()]
    for figure in main_figures(comparison):
        own, tested = means.loc[figure], figure == "mean_sensitivity" or figure.startswith(_CANCER)
        table[figure] = own["value"]
        for part in ["sd"] * repeated + ["low", "high"] if tested else []:
            if own[part].notna().any():
                table[f"{figure}_{part}"] = own[part]
        if tests is not None and figure == "partial_area":
            table["p"] = tests["mean_sensitivity"]
        elif tests is not None and figure.startswith(_CANCER):
            table[f"{figure}_p"] = tests[figure]
    return table.reset_index()


def main_figures(comparison: Comparison) -> list[str]:
    """The names of the figures that a table shows: those of the FROC curve, and the areas for cancer."""
    name, first = next(iter(comparison.evaluations.items()))
    return [figure for figure in comparison.figures[name] if figure not in first.areas]


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """The cells to print. The first column names the rows. Sensitivities are in percent, and areas are not.

    Columns ``NAME_sd``, ``NAME_low`` and ``NAME_high`` are folded into the cells of ``NAME``.
    """
    label, *columns = table.columns
    text = {_TITLES[label]: table[label].astype(str)}
    for column in columns:
        if column.endswith(("_sd", "_low", "_high")):
            continue
        form = p_text if column.rpartition("_")[2] == "p" else "{:.3f}".format if _CANCER in column else percent
        value, sd, low, high = (
            table.reindex(columns=[column + part]).squeeze(axis=1).map(form, na_action="ignore").astype("string")
            for part in ("", "_sd", "_low", "_high")
        )
        cells = value + (" ± " + sd).fillna("") + (" (" + low + " to " + high + ")").fillna("")
        text[_TITLES.get(column, f"{column} FP")] = table[column].astype(str) if column == "runs" else cells.fillna("")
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


def cancer_caption(evaluation: Evaluation) -> str:
    """What a table's areas for cancer are."""
    rocs = evaluation.pathology.rocs if evaluation.pathology else {}
    counts = " and ".join(f"{roc.table['cancer'].sum():,} of {len(roc.table):,} {per}s" for per, roc in rocs.items())
    return f"Area under the ROC curve (AUC) of the highest mark, for cancer ({counts}) against the rest. {CAVEAT}"


def unanswered_text(evaluation: Evaluation, name: str) -> str:
    """A sentence to append to a caption, where cases have no result."""
    count = (~evaluation.matches.scored).sum()
    return f" {name} has no result for {count:,} of the cases; their lesions count as missed." if count else ""


def evaluation_text(evaluation: Evaluation) -> str:
    """The main figures and the notes, for a terminal or a log."""
    estimates, lines = evaluation.estimates(), [_cohort(evaluation), f"{_measure(evaluation)}:"]
    for name in (*(f"{rate:g}" for rate in evaluation.fps), "mean_sensitivity"):
        lines.append(_line(name.removesuffix("_sensitivity"), estimates[name]))
    notes = [*cautions(evaluation.matches.results.about), *evaluation.notes]
    if pathology := evaluation.pathology:
        if pathology.rocs:
            lines.append("ROC area for cancer against the rest, per:")
            lines += [_line(per, roc.area.estimate()) for per, roc in pathology.rocs.items()]
            notes.append(CAVEAT)
        notes += pathology.notes
    return "\n".join([*lines, *(f"Note: {note}" for note in notes)])


def verdict(comparison: Comparison) -> str:
    """One sentence that says which methods differ from the reference in mean sensitivity, at the 5% level."""
    reference, means = (
        next(iter(comparison.evaluations)),
        comparison.differences().query("figure == 'mean_sensitivity'"),
    )
    clear = means["p_holm"] < 2 * TAIL
    if len(means) == 1:
        (mean,) = means.to_dict("records")
        name, lower = mean["name"], mean["value"] < 0
        finding = f"there is no clear difference between {name} and {reference}"
        if clear.all():
            finding = f"{name} finds {'fewer' if lower else 'more'} lesions than {reference}"
        change = f"{percent(abs(mean['value']))} points {'lower' if lower else 'higher'}"
        p = "< 0.001" if mean["p"] < 0.001 else f"= {p_text(mean['p'])}"
        return (
            f"On these cases, {finding}: "
            f"the mean sensitivity of {name} is {change if round(mean['value'], 4) else 'the same'} "
            f"(95% interval {100 * mean['low']:+.1f} to {100 * mean['high']:+.1f}, p {p})."
        )
    groups = {
        "higher": clear & (means["value"] > 0),
        "lower": clear & (means["value"] < 0),
        "not clearly different": ~clear,
    }
    parts = [f"{word} for {_listed(means.loc[rows, 'name'].tolist())}" for word, rows in groups.items() if rows.any()]
    return f"Compared with {reference}, the mean sensitivity is {'; '.join(parts)}."


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _line(name: str, estimate: Estimate) -> str:
    interval = "" if estimate.low is None else f"  (95% interval {estimate.low:.3f} to {estimate.high:.3f})"
    return f"{name:>8}  {estimate.value:.3f}{interval}"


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


def printed_tables(table: pd.DataFrame, caption: str, second_caption: str = "") -> list[tuple[pd.DataFrame, str]]:
    """The cells and caption of the sensitivities and, so that each fits a page, apart those of the areas for cancer."""
    areas = [column for column in table if column.startswith(_CANCER)]
    printed = [(as_text(table.drop(columns=areas)), caption)]
    return [*printed, (as_text(table[[table.columns[0], *areas]]), second_caption)] if areas else printed


def write_tables(table: pd.DataFrame, caption: str, stem: Path, second_caption: str = "") -> None:
    """Write a table of fractions as ``.csv``, and its ``printed_tables`` as ``.md`` and ``.tex``."""
    printed = printed_tables(table, caption, second_caption)
    io.write_table(table, stem.with_suffix(".csv"))
    write_text(stem.with_suffix(".md"), "\n".join(markdown_table(*each) for each in printed))
    write_text(stem.with_suffix(".tex"), "\n".join(latex_table(*each) for each in printed))


def save_figure(figure: "Figure", path: Path) -> None:
    """Write a figure atomically, in the format of the path's suffix."""
    with atomic_path(path) as partial:
        figure.savefig(partial)
