"""The `transformers` model of a pre-training run: a new one, or a checkpoint to continue."""

import logging
from typing import Any

import torch
from transformers import CONFIG_MAPPING, PretrainedConfig, PreTrainedModel, PreTrainedTokenizerFast

from legalturk.corpus.tokenizer import load_tokenizer
from legalturk.errors import UserError
from legalturk.models import DEFAULT_MODEL_TYPE, ENCODER_FAMILIES, get_default_family, get_encoder_family
from legalturk.models.family import EncoderFamily
from legalturk.models.loading import load_model
from legalturk.pretrained import resolve_pretrained_path
from legalturk.pretraining.settings import SIZE_KEYS, PretrainingModelSettings, PretrainingSettings

log = logging.getLogger(__name__)

_MIN_VOCAB_COVERAGE = 0.99  # embedding matrices are often padded to a round size


def select_family(settings: PretrainingModelSettings) -> EncoderFamily:
    """Return the model's encoder family. It validates the checkpoint's configuration without loading its weights."""
    if not settings.init_from:
        return get_default_family()
    with resolve_pretrained_path("model.init_from", settings.init_from) as path:
        config_dict, _ = PretrainedConfig.get_config_dict(path)
    if not config_dict:
        raise UserError(f"model.init_from={settings.init_from} contains no model (config.json).")
    model_type = config_dict.get("model_type", DEFAULT_MODEL_TYPE)
    config = CONFIG_MAPPING[model_type].from_dict(config_dict) if model_type in ENCODER_FAMILIES else None
    if (family := get_encoder_family(config)) is None:
        raise UserError(
            f"model.init_from={settings.init_from} (model_type={model_type}) is not supported. Pre-training needs an "
            f"encoder with its default position embeddings and one of these model types: {', '.join(ENCODER_FAMILIES)}."
        )
    for key in (*SIZE_KEYS, "vocab_size"):
        if getattr(settings, key) not in (None, getattr(config, key)):
            raise UserError(
                f"model.init_from={settings.init_from} has {key}={getattr(config, key)}, not {getattr(settings, key)}. "
                "The checkpoint determines the model size: remove `model=` and the size keys."
            )
    return family


def build_model(
    settings: PretrainingSettings, family: EncoderFamily, tokenizer: PreTrainedTokenizerFast
) -> PreTrainedModel:
    """Create or load the model. New weights are sampled from torch's default generator."""
    model_class = family.sentence_pair_class if settings.objective.pairs else family.masked_lm_class
    if settings.model.init_from:
        model = _load_checkpoint(model_class, settings.model.init_from)
        _check_checkpoint(model.config, settings, tokenizer)
    else:
        model = model_class(_build_config(settings, family, tokenizer))
    # Set on the modules, not in the configuration, so that the exported model is fine-tuned with its default dropout.
    if settings.recipe.dropout is not None:
        for module in model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = settings.recipe.dropout
    return model


def _build_config(
    settings: PretrainingSettings, family: EncoderFamily, tokenizer: PreTrainedTokenizerFast
) -> PretrainedConfig:
    vocab_size = len(tokenizer) if settings.tokenizer == "train" else settings.model.vocab_size or len(tokenizer)
    _check_vocab_size(settings, tokenizer, vocab_size)
    arguments: dict[str, Any] = {key: getattr(settings.model, key) for key in SIZE_KEYS}
    arguments.update(vocab_size=vocab_size, pad_token_id=tokenizer.pad_token_id)
    return family.config_class(**arguments)


def _load_checkpoint(model_class: type[PreTrainedModel], name: str) -> PreTrainedModel:
    model, missing_keys = load_model(model_class, "model.init_from", name)
    if missing_keys:
        head_names = sorted({".".join(key.split(".")[:2]) for key in missing_keys})
        log.warning(f"{name} has no weights for {', '.join(head_names)}, which are randomly initialized.")
    return model


def _check_checkpoint(
    config: PretrainedConfig, settings: PretrainingSettings, tokenizer: PreTrainedTokenizerFast
) -> None:
    name = str(settings.model.init_from)
    _check_vocab_size(settings, tokenizer, config.vocab_size)
    if settings.objective.pairs and config.type_vocab_size < 2:
        raise UserError(
            f"model.init_from={name} has type_vocab_size={config.type_vocab_size}, but a pair objective needs 2."
        )
    if settings.tokenizer is None:
        return
    try:
        is_compatible = load_tokenizer(name).get_vocab() == tokenizer.get_vocab()
    except UserError:  # the checkpoint has no tokenizer, so only the sizes can be compared
        is_compatible = len(tokenizer) >= _MIN_VOCAB_COVERAGE * config.vocab_size
    if not is_compatible:
        raise UserError(
            f"tokenizer={settings.tokenizer} is incompatible with model.init_from={name}, which was trained with "
            "another vocabulary. Remove `tokenizer=` to use the checkpoint's tokenizer."
        )


def _check_vocab_size(settings: PretrainingSettings, tokenizer: PreTrainedTokenizerFast, vocab_size: int) -> None:
    if len(tokenizer) > vocab_size:
        raise UserError(
            f"The tokenizer of {settings.tokenizer or settings.model.init_from} has {len(tokenizer):,} tokens, "
            f"but the model has vocab_size={vocab_size}."
        )
