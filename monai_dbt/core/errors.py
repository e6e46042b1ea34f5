"""The error for a user's mistake."""


class InputError(ValueError):
    """A file, table or option is wrong. The message names it, the cause and, where there is one, the remedy."""
