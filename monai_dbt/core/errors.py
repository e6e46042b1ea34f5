"""The error for a user's mistake."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A file, table or option is wrong. The message names it, the cause and, where there is one, the remedy."""


def unknown_name(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among the known ones, with the nearest of them."""
    known = sorted(known)
    near = difflib.get_close_matches(str(name), known, n=1)
    hint = f"Did you mean {near[0]!r}?" if near else f"Choose from {', '.join(known)}."
    return InputError(f"Unknown {kind} {name!r}. {hint}")
