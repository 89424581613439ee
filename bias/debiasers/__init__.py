"""Debiasing methods.

To add one, write a module with `debias_vectors(context: AuditContext) -> Vectors` and add its name to `METHODS`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from bias.errors import UnmeasurableError
from legalturk.errors import require_choice

if TYPE_CHECKING:
    from bias.context import AuditContext
    from bias.vectors.embedding import Vectors

# The registry. Each entry is the name of a module in this package, with "-" for "_". Modules are imported on use.
METHODS = (
    "hard",
    "soft",
    "double-hard",
    "half-sibling",
    "deep",
)
_MIN_DEFINITIONAL_PAIRS = 3


def run_debiaser(method: str, context: "AuditContext") -> "Vectors":
    """Return a debiased copy of `context.vectors`."""
    require_choice("method", method, METHODS)
    if len(pairs := context.direction.pairs) < _MIN_DEFINITIONAL_PAIRS:
        raise UnmeasurableError(
            f"only {len(pairs)} of the {len(context.lexicon.definitional_pairs)} definitional pairs are in the "
            f"vocabulary ({', '.join(map('/'.join, pairs))}), and a reliable gender direction requires at least "
            f"{_MIN_DEFINITIONAL_PAIRS}. Train on more text, or add in-vocabulary pairs with --lists"
        )
    return import_module(f"{__name__}.{method.replace('-', '_')}").debias_vectors(context)
