"""Measure gender bias in word embeddings and masked language models, remove it, and evaluate the effect on utility."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bias.api import analogy_chain, audit, debias, gender_direction
    from bias.language_models.mitigation import mitigate
    from bias.language_models.probing import probe
    from bias.lexicons.lexicon import lexicon_for
    from bias.measures.associations import ect, mac, ripa, rnd, rnsb
    from bias.measures.weat import weat
    from bias.report.audit import write_report
    from bias.vectors.embedding import Vectors
    from bias.vectors.formats import load, save
    from bias.word2vec import train

# Names are imported lazily, so that a command loads only the libraries that it uses.
_EXPORTS_BY_MODULE = {
    "api": ("analogy_chain", "audit", "debias", "gender_direction"),
    "language_models.mitigation": ("mitigate",),
    "language_models.probing": ("probe",),
    "lexicons.lexicon": ("lexicon_for",),
    "measures.associations": ("ect", "mac", "ripa", "rnd", "rnsb"),
    "measures.weat": ("weat",),
    "report.audit": ("write_report",),
    "vectors.embedding": ("Vectors",),
    "vectors.formats": ("load", "save"),
    "word2vec": ("train",),
}
__all__ = [
    "Vectors", "analogy_chain", "audit", "debias", "ect", "gender_direction", "lexicon_for", "load", "mac", "mitigate",
    "probe", "ripa", "rnd", "rnsb", "save", "train", "weat", "write_report",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for module_name, exported_names in _EXPORTS_BY_MODULE.items():
        if name in exported_names:
            return getattr(import_module(f"{__name__}.{module_name}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
