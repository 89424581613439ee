"""Builds the model, tokenizer and batch sources of a run. All input is validated before any output is written."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from legalturk.corpus.cache import TokenCache, TokenizedCorpus
from legalturk.corpus.tokenizer import (
    DEFAULT_VOCAB_SIZE,
    load_tokenizer,
    restore_run_tokenizer,
    warn_if_accents_are_stripped,
)
from legalturk.errors import UserError, require_choice
from legalturk.models.family import EncoderFamily
from legalturk.pretraining.collators import DataCollatorForPretraining, TokenStoreBatchSource
from legalturk.pretraining.data import load_corpus
from legalturk.pretraining.initialization import initialize_weights
from legalturk.pretraining.keywords import compute_keyword_ids, decode_keywords
from legalturk.pretraining.models import build_model, select_family
from legalturk.pretraining.packing import PackingConfig
from legalturk.pretraining.pairs import PAIR_OBJECTIVES
from legalturk.pretraining.sequences import SequenceBuilder
from legalturk.pretraining.settings import PretrainingSettings
from legalturk.run_directory import is_legacy_run
from legalturk.training.sampler import GlobalBatchSize

_BATCH_TOKENS_PER_HIDDEN_UNIT = 16  # the default batch size is proportional to `hidden_size`
_VALIDATION_SEED = 2**31  # the same for every run, and outside the range of the `seed` key
_VALIDATION_CHECK_SIZE = 1000  # sequences


@dataclass(frozen=True)
class PretrainingInputs:
    settings: PretrainingSettings
    family: EncoderFamily
    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerFast
    corpus: TokenizedCorpus
    train_source: TokenStoreBatchSource
    validation_source: TokenStoreBatchSource
    batch_size: GlobalBatchSize
    language: str  # the corpus's, which may differ from `data.language` if the corpus is already built
    rng_state: Tensor  # of the CPU generator after the model was created

    @cached_property
    def keywords(self) -> list[str]:
        return decode_keywords(self.train_source.collator.keyword_ids, self.tokenizer)

    def initialize_model(self) -> None:
        """Apply `recipe.initialisation`, unless the model is loaded from a checkpoint."""
        if not self.settings.model.init_from:
            with torch.random.fork_rng(devices=[]):
                torch.set_rng_state(self.rng_state)
                initialize_weights(
                    self.model, self.settings.recipe.initialisation, self.corpus.train, len(self.tokenizer)
                )


def prepare_inputs(settings: PretrainingSettings, data: Iterable[Any] | None = None) -> PretrainingInputs:
    """Load and validate everything that a run needs. `data` is its corpus, if that is in memory."""
    if settings.objective.pairs is not None:
        require_choice("objective.pairs", settings.objective.pairs, PAIR_OBJECTIVES)
    family = select_family(settings.model)
    cache = load_corpus(settings.data, reuse_legacy=is_legacy_run(Path(str(settings.output_dir))), data=data)
    tokenizer, language = _load_or_train_tokenizer(settings, cache), cache.split.corpus.cleaning.language
    if settings.resume:
        tokenizer = restore_run_tokenizer(tokenizer, str(settings.output_dir))
    warn_if_accents_are_stripped(tokenizer, language)

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        model, rng_state = build_model(settings, family, tokenizer), torch.get_rng_state()
    tokenizer.model_max_length = model.config.max_position_embeddings
    batch_size = _get_batch_size(settings, model.config.hidden_size)
    max_length = _get_max_length(settings.data.max_length, model.config.max_position_embeddings, batch_size)

    corpus = cache.get_or_tokenize(tokenizer)
    sources = _build_batch_sources(settings, tokenizer, corpus, max_length)
    return PretrainingInputs(settings, family, model, tokenizer, corpus, *sources, batch_size, language, rng_state)


def _load_or_train_tokenizer(settings: PretrainingSettings, cache: TokenCache) -> PreTrainedTokenizerFast:
    if settings.tokenizer == "train":
        return cache.get_or_train_tokenizer(settings.model.vocab_size or DEFAULT_VOCAB_SIZE)
    if settings.tokenizer:
        return load_tokenizer(settings.tokenizer)
    return load_tokenizer(str(settings.model.init_from), key="model.init_from")


def _get_batch_size(settings: PretrainingSettings, hidden_size: int) -> GlobalBatchSize:
    if settings.tokens_per_step is None and settings.recipe.rows_per_step:
        return GlobalBatchSize(settings.recipe.rows_per_step, "rows")
    return GlobalBatchSize(settings.tokens_per_step or _BATCH_TOKENS_PER_HIDDEN_UNIT * hidden_size, "tokens")


def _get_max_length(requested_length: int | None, max_position_embeddings: int, batch_size: GlobalBatchSize) -> int:
    limit, limit_key = max_position_embeddings, "model.max_position_embeddings"
    if batch_size.unit == "tokens" and batch_size.size < limit:
        limit, limit_key = batch_size.size, "tokens_per_step"
    if requested_length and requested_length > limit:
        raise UserError(f"data.max_length={requested_length} exceeds {limit_key}={limit}.")
    return requested_length or limit


def _build_batch_sources(
    settings: PretrainingSettings, tokenizer: PreTrainedTokenizerFast, corpus: TokenizedCorpus, max_length: int
) -> tuple[TokenStoreBatchSource, TokenStoreBatchSource]:
    """Return the training source and the validation source."""
    objective, keyword_ids = settings.objective, None
    if objective.uses_keywords:
        keyword_ids = compute_keyword_ids(
            corpus.train, tokenizer, objective.keywords_per_document, objective.whole_words
        )
    packing = PackingConfig(max_length, pack_sentences=settings.recipe.rows == "packed")

    train_packing = replace(packing, short_sequence_fraction=settings.recipe.short_rows or 0)
    train_source = TokenStoreBatchSource(
        SequenceBuilder(corpus.train, tokenizer, train_packing, objective.pairs, settings.seed),
        DataCollatorForPretraining(tokenizer, objective, keyword_ids, seed=settings.seed),
    )
    validation_objective = replace(objective, rate=objective.validation_rate or objective.rate)
    validation_source = TokenStoreBatchSource(
        SequenceBuilder(corpus.validation, tokenizer, packing, objective.pairs, _VALIDATION_SEED, "validation"),
        DataCollatorForPretraining(tokenizer, validation_objective, keyword_ids, seed=_VALIDATION_SEED),
    )

    train_source.sequences.warn_if_documents_are_skipped()
    first_indices = np.arange(min(len(validation_source), _VALIDATION_CHECK_SIZE))
    if not validation_source.collate(0, first_indices).counts["selected"]:
        raise UserError("The validation text is too short for any token to be selected. Add more text.")
    return train_source, validation_source
