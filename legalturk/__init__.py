"""Fast BERT pre-training and fine-tuning for Turkish legal text.

Each name is imported on first use, so that commands that do not need torch start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from legalturk.cli.configuration import finetuning_settings, pretraining_settings
    from legalturk.corpus.build import build_corpus
    from legalturk.errors import UserError
    from legalturk.finetuning.run import finetune
    from legalturk.prediction import Predictor
    from legalturk.pretraining.collators import DataCollatorForPretraining
    from legalturk.pretraining.keywords import compute_tfidf_keywords
    from legalturk.pretraining.objectives import Objective
    from legalturk.pretraining.run import pretrain
    from legalturk.pretraining.sequences import build_sentence_pairs
    from legalturk.training.trainer import PackedTrainer

__all__ = [
    "DataCollatorForPretraining",
    "Objective",
    "PackedTrainer",
    "Predictor",
    "UserError",
    "build_corpus",
    "build_sentence_pairs",
    "compute_tfidf_keywords",
    "finetune",
    "finetuning_settings",
    "pretrain",
    "pretraining_settings",
]

_MODULES = {
    "DataCollatorForPretraining": "pretraining.collators",
    "Objective": "pretraining.objectives",
    "PackedTrainer": "training.trainer",
    "Predictor": "prediction",
    "UserError": "errors",
    "build_corpus": "corpus.build",
    "build_sentence_pairs": "pretraining.sequences",
    "compute_tfidf_keywords": "pretraining.keywords",
    "finetune": "finetuning.run",
    "finetuning_settings": "cli.configuration",
    "pretrain": "pretraining.run",
    "pretraining_settings": "cli.configuration",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
