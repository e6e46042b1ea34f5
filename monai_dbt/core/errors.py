"""Errors for a user's mistakes, and how they are worded."""

import difflib
import os
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from monai_dbt.core.results import Results

MOST_LISTED = 20


class InputError(ValueError):
    """A file, table or option is wrong. The message names it, the cause and, where there is one, the remedy.

    Examples:
        >>> from monai_dbt import read_volume
        >>> read_volume("absent.dcm")
        Traceback (most recent call last):
        monai_dbt.core.errors.InputError: absent.dcm does not exist.
    """


def unknown_name(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among the known ones, with the nearest of them."""
    known = sorted(known)
    near = difflib.get_close_matches(str(name), known, n=1)
    hint = f"Did you mean {near[0]!r}?" if near else f"Choose from {', '.join(known)}."
    return InputError(f"Unknown {kind} {name!r}. {hint}")


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn whatever a parser or codec raises on a bad file into an ``InputError`` that names the file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())[:300] or type(error).__name__
        raise InputError(f"{path} cannot be read: {cause}") from error


def raise_problems(problems: Sequence[str]) -> None:
    """Raise one ``InputError`` that lists the problems, if there are any."""
    if len(problems) == 1:
        raise InputError(problems[0])
    if problems:
        rest = [f"and {len(problems) - MOST_LISTED:,} more"] if len(problems) > MOST_LISTED else []
        raise InputError("\n  ".join([f"{len(problems):,} problems:", *problems[:MOST_LISTED], *rest]))


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, then the one that it was raised from, and so on."""
    while error is not None:
        yield error
        error = error.__cause__


def error_cause(error: BaseException) -> str:
    """What went wrong beneath MONAI's wrapping errors, with the line if it lies in the user's own code."""
    cause = next(each for each in causes(error) if type(each) is not RuntimeError or each.__cause__ is None)
    files = [(Path(frame.filename), frame.lineno) for frame in traceback.extract_tb(cause.__traceback__)]
    libraries = (Path(__file__).parents[1], Path(os.__file__).parent)
    own = [
        f" ({file.name}, line {line})"
        for file, line in files
        if file.is_file() and "site-packages" not in file.parts and not any(map(file.is_relative_to, libraries))
    ]
    return f"{type(cause).__name__}: {str(cause)[:500]}{''.join(own[-1:])}"


class FailedCasesError(InputError):
    """The results are written, but some cases failed. The command's status is then 1."""


def require_no_failures(results: "Results", out_dir: Path) -> None:
    """Raise if any case failed, so that the exit status says so.

    Examples:
        >>> from monai_dbt import io
        >>> require_no_failures(io.read_results("results"), Path("results"))
    """
    if len(results.failed):
        raise FailedCasesError(
            f"{len(results.failed):,} of {len(results.cases):,} cases failed: see {out_dir / 'cases.csv'}."
        )
