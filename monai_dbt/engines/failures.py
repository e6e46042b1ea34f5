"""Ends work in which some cases failed, after the others are done."""

from pathlib import Path
from typing import TYPE_CHECKING

from monai_dbt.core.errors import InputError

if TYPE_CHECKING:
    from monai_dbt.core.results import Results


class FailedCasesError(InputError):
    """The results are written, but some cases failed. The command's status is then 1."""


def require_no_failures(results: "Results", out_dir: Path) -> None:
    """Raise if any case failed, so that the exit status says so."""
    if len(results.failed):
        raise FailedCasesError(
            f"{len(results.failed):,} of {len(results.cases):,} cases failed: see {out_dir / 'cases.csv'}."
        )
