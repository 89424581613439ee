"""Model inputs before masking: `[CLS] segment [SEP]`, or `[CLS] segment [SEP] segment [SEP]` for a pair objective."""

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
from transformers import PreTrainedTokenizerFast

from legalturk.corpus.tokens import TokenStore, compute_position_ids, lengths_to_offsets
from legalturk.errors import UserError, require_choice
from legalturk.models.batch import IGNORE_INDEX
from legalturk.pretraining.data import iter_texts, tokenize_to_store
from legalturk.pretraining.objectives import Objective, load_objective
from legalturk.pretraining.packing import PackingConfig, compute_segment_spans
from legalturk.pretraining.pairs import PAIR_OBJECTIVES, compute_positive_pairs
from legalturk.text.languages import LANGUAGES
from legalturk.text.paragraphs import split_paragraphs
from legalturk.text.sentences import split_sentences
from legalturk.training.settings import MIN_LENGTH, require_at_least

if TYPE_CHECKING:
    from datasets import Dataset

log = logging.getLogger(__name__)

_DEFAULT_MAX_LENGTH = 512
_WRITER_BATCH_SIZE = 10_000  # sequences


class FlatSequences(NamedTuple):
    """Sequences that are concatenated without padding."""

    input_ids: np.ndarray  # [tokens]
    token_type_ids: np.ndarray  # [tokens]
    lengths: np.ndarray  # [sequences]
    pair_labels: np.ndarray  # [sequences]: 0 if positive and 1 if negative, as in BERT; otherwise `IGNORE_INDEX`


class SequenceBuilder:
    """The sequences of a token store. Their number is constant, but negative pairs are resampled in each epoch.

    Args:
        store: The tokenized documents.
        tokenizer: The source of the [CLS] and [SEP] ids.
        packing: How sentences are packed into sequences.
        pairs: A key of `PAIR_OBJECTIVES`, or None for single-segment sequences.
        seed: The seed of the negative pairs.
        split_name: The name of the text in messages.
    """

    def __init__(
        self,
        store: TokenStore,
        tokenizer: PreTrainedTokenizerFast,
        packing: PackingConfig,
        pairs: str | None,
        seed: int,
        split_name: str = "training",
    ) -> None:
        self.store, self.max_length, self.pairs, self.seed = store, packing.max_length, pairs, seed
        self._cls_ids, self._sep_ids = np.array([tokenizer.cls_token_id]), np.array([tokenizer.sep_token_id])
        if pairs:
            self._spans, self._document_indices = compute_positive_pairs(store, packing)
            self._document_count = len(np.unique(self._document_indices))
            if self._document_count < (min_count := PAIR_OBJECTIVES[pairs].min_document_count):
                raise UserError(
                    f"objective.pairs={pairs} needs {min_count} or more documents with at least 2 sentences, but the "
                    f"{split_name} text has {self._document_count}. A text file, or a line of JSON Lines, is one "
                    "document. Split the text into more documents, or use another objective."
                )
        else:
            self._spans, self._document_count = compute_segment_spans(store, packing), store.num_documents
        self._cached_epoch, self._cached_spans = 0, self._sample_spans(0)

    def __len__(self) -> int:
        return len(self._spans)

    def get_lengths(self, epoch: int) -> np.ndarray:
        """Return the length of each sequence, including its special tokens."""
        return _compute_segment_lengths(self._get_spans(epoch)[0]).sum(axis=1)

    def build_sequences(self, epoch: int, indices: np.ndarray) -> FlatSequences:
        spans, pair_labels = (values[indices] for values in self._get_spans(epoch))
        segment_lengths = _compute_segment_lengths(spans)
        lengths = segment_lengths.sum(axis=1)
        parts = [self._cls_ids[:0]]  # `indices` may be empty
        for segments in spans.tolist():
            parts.append(self._cls_ids)
            for start, end in segments:
                parts += [self.store.get_span(start, end), self._sep_ids]
        token_type_ids = compute_position_ids(lengths) >= np.repeat(segment_lengths[:, 0], lengths)
        return FlatSequences(np.concatenate(parts), token_type_ids, lengths, pair_labels)

    def warn_if_documents_are_skipped(self) -> None:
        if skipped_count := self.store.num_documents - self._document_count:
            log.warning(f"Skipped {skipped_count:,} single-sentence documents, which yield no pair.")

    def _get_spans(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        if epoch != self._cached_epoch:
            self._cached_epoch, self._cached_spans = epoch, self._sample_spans(epoch)
        return self._cached_spans

    def _sample_spans(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the spans, [sequences, segments, (start, end)], and the pair labels, of which half are negative."""
        if not self.pairs:
            return self._spans, np.full(len(self), IGNORE_INDEX, np.int8)
        rng = np.random.default_rng([self.seed, epoch, 1])
        labels = rng.permutation(np.arange(len(self)) % 2).astype(np.int8)
        spans = self._spans.copy()
        PAIR_OBJECTIVES[self.pairs].sample_negatives(spans, np.flatnonzero(labels), self._document_indices, rng)
        return spans, labels


def _compute_segment_lengths(spans: np.ndarray) -> np.ndarray:
    """Return [sequences, segments]. Each segment includes its [SEP], and the first includes [CLS]."""
    lengths = spans[..., 1] - spans[..., 0] + 1
    lengths[:, 0] += 1
    return lengths


def build_sentence_pairs(
    dataset: Iterable[Any],
    tokenizer: PreTrainedTokenizerFast,
    objective: str | Objective = "nsp",
    *,
    max_length: int | None = None,
    seed: int = 0,
    pack_sentences: bool = True,
    language: str = "tr",
    text_field: str = "text",
) -> "Dataset":
    """Split documents into sentences, and build the examples of a sentence-pair objective.

    Half of the pairs are negative. NSP takes their second segment from another document, and SOP swaps their segments.
    No text is truncated: a sentence that is longer than a segment is split into equal parts. The pairs are fixed; for
    new negatives in each epoch, as in `pretrain`, concatenate the results of several seeds. The text is not filtered
    or redacted.

    Args:
        dataset: The documents: a `Dataset` or its column, a DataFrame, a Series, or any iterable of strings or dicts.
        tokenizer: A fast tokenizer with a `cls_token` and a `sep_token`.
        objective: "nsp", "sop", or an `Objective` whose `pairs` is set.
        max_length: The maximum length of an example, including its special tokens. The default is the smaller of
            512 and `tokenizer.model_max_length`.
        seed: The seed of the negative pairs.
        pack_sentences: Whether a segment holds as many sentences as fit in half of `max_length`, or one sentence.
        language: The language of the sentence splitter: "tr" or "en".
        text_field: The column that holds the text, if `dataset` has columns.

    Returns:
        An in-memory `Dataset` with `input_ids`, `token_type_ids` and `next_sentence_label`, in document order.
        The label is 0 for a positive pair and 1 for a negative pair, as `BertForPreTraining` expects.

    Example:
        >>> pairs = build_sentence_pairs(dataset, tokenizer, objective="sop", max_length=128)
        >>> collator = DataCollatorForPretraining(tokenizer, objective="sop")
        >>> Trainer(model=BertForPreTraining(config), args=args, train_dataset=pairs, data_collator=collator).train()
    """
    from datasets import Dataset  # a slow import, which the command does not need

    objective = load_objective(objective)
    if objective.pairs is None:
        raise UserError(f"objective={objective.name} has no sentence pairs. Choose from: {', '.join(PAIR_OBJECTIVES)}.")
    require_choice("objective.pairs", objective.pairs, PAIR_OBJECTIVES)
    require_choice("language", language, LANGUAGES)
    require_at_least("max_length", max_length, MIN_LENGTH)
    require_at_least("seed", seed, 0)
    if tokenizer.cls_token_id is None or tokenizer.sep_token_id is None:
        raise UserError("build_sentence_pairs needs a tokenizer with a cls_token and a sep_token.")

    packing = PackingConfig(max_length or min(tokenizer.model_max_length, _DEFAULT_MAX_LENGTH), pack_sentences)
    texts = (_split_into_lines(text, language) for text in iter_texts(dataset, text_field))
    with tokenize_to_store(texts, tokenizer) as store:
        builder = SequenceBuilder(store, tokenizer, packing, objective.pairs, seed, split_name="input")
        builder.warn_if_documents_are_skipped()
        batches = np.split(np.arange(len(builder)), range(_WRITER_BATCH_SIZE, len(builder), _WRITER_BATCH_SIZE))
        tables = [_convert_to_table(builder.build_sequences(0, indices)) for indices in batches]
    return Dataset(pa.concat_tables(tables))


def _split_into_lines(text: str, language: str) -> str:
    """Return `text` with one sentence per line, as a corpus stores it."""
    paragraphs = split_paragraphs(text)
    return "\n".join(line for paragraph in paragraphs for line in split_sentences(paragraph, LANGUAGES[language]))


def _convert_to_table(sequences: FlatSequences) -> pa.Table:
    offsets = lengths_to_offsets(sequences.lengths)
    return pa.table(
        {
            "input_ids": pa.ListArray.from_arrays(offsets, sequences.input_ids.astype(np.int32)),
            "token_type_ids": pa.ListArray.from_arrays(offsets, sequences.token_type_ids.astype(np.int8)),
            "next_sentence_label": sequences.pair_labels.astype(np.int64),
        }
    )
