"""Writes tables and figures in the forms that a paper needs."""

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from monai_dbt import io
from monai_dbt.core.files import atomic_path, write_text
from monai_dbt.reporting.tables import as_text, latex_table, markdown_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
