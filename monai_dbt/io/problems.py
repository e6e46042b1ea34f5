"""How the readers report what is wrong with a file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from monai_dbt.core.errors import InputError
from monai_dbt.core.files import PathLike

MOST_LISTED = 20


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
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
