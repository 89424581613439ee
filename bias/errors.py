"""Errors of the bias package."""

from legalturk.errors import UserError, require_module


class UnmeasurableError(UserError):
    """The embedding lacks the words or the variance that a measure or debiaser requires.

    An audit records the message and continues with the next measure.

    Example:
        >>> try:
        ...     bias.rnd(vectors, ["she", "woman"], ["he", "man"], ["judge", "nurse"])
        ... except UnmeasurableError as error:
        ...     print(f"Skipped: {error}")
    """


def require_gensim() -> None:
    require_module("gensim", "python tools/install_gensim.py (see docs/bias.md)")
