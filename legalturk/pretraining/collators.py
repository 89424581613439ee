"""The data collator of every objective, and the batch source through which the pre-training command calls it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from legalturk.errors import UserError
from legalturk.models.batch import IGNORE_INDEX, PackedBatch
from legalturk.pretraining.keywords import encode_keywords
from legalturk.pretraining.masking import TokenMasking, generate_uniforms
from legalturk.pretraining.objectives import Objective, load_objective
from legalturk.pretraining.seeding import BatchCounter
from legalturk.pretraining.sequences import SequenceBuilder
from legalturk.pretraining.whole_word_masking import WholeWordMasking
from legalturk.training.settings import require_at_least

# An objective gets the first rule whose `supports` accepts it.
MASKING_RULES: tuple[type[TokenMasking], ...] = (WholeWordMasking, TokenMasking)

_PAIR_LABEL_KEY = "next_sentence_label"


class DataCollatorForPretraining:
    """Pads and masks tokenized examples for a pre-training objective. It works in `transformers.Trainer`.

    An example is a dict with `input_ids`, or the token ids alone, as a list, an array or a tensor. It may already be
    padded. Special tokens, padding and positions in `special_tokens_mask` are never selected. Other numeric columns
    are batched, and padded with 0 if they have a value per token; the remaining ones, such as strings, are dropped.

    **Seeding.** In a `Trainer`, or any data loader that `accelerate` prepared, masks are a function of `seed`, the
    rank, the epoch, the batch's index and the position in the batch. They differ between epochs and between duplicate
    examples, do not depend on the number of workers, and are the same after a resume. `Trainer` creates a new loader
    for each evaluation, so validation masks are fixed. These properties have limits:

    - Masks change with the batch size and the number of ranks. Those of `pretrain` do not.
    - With persistent workers or `dataloader_in_order=False`, validation and a resumed run can get different masks.
    - With an iterable dataset, a run that resumes after its first epoch gets different masks.
    - In a direct call or a plain `DataLoader`, the epoch is unknown, so every call gets new masks. They are
      reproducible from `seed` and the number of earlier calls; in a worker, they also depend on `torch.manual_seed`.
    - A collator cannot tell training from validation, so it ignores `objective.validation_rate`.

    Args:
        tokenizer: A fast tokenizer with a mask token and a padding token.
        objective: An `Objective`, or a name from `conf/objective/`: "mlm_80_10_10", "mlm_80_0_20", "mlm_tfidf10",
            "mlm_tfidf20", "mlm_dense", "wwm_80_10_10", "wwm_tfidf20", "nsp" or "sop". The last two need examples from
            `build_sentence_pairs` and a `BertForPreTraining`.
        keywords: The replacement words of a TF-IDF objective, as strings or as lists of token ids. See
            `compute_tfidf_keywords`. Other objectives ignore them.
        seed: The seed of the masks. The collator does not use or change a global random number generator.
        pad_to_multiple_of: If set, the padded length is rounded up to a multiple of this value.

    Returns:
        A call returns a dict of tensors: `input_ids`, `attention_mask` and `labels`, each [batch_size, length], and the
        examples' other columns, such as `token_type_ids`. `labels` is -100 at every position that is not selected.

    Example:
        >>> keywords = compute_tfidf_keywords(texts, tokenizer)
        >>> collator = DataCollatorForPretraining(tokenizer, objective="mlm_tfidf20", keywords=keywords)
        >>> sorted(collator([tokenizer("Davanın reddine karar verildi.", return_token_type_ids=False)]))
        ['attention_mask', 'input_ids', 'labels']
        >>> Trainer(model=model, args=args, train_dataset=dataset, data_collator=collator).train()
    """

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerFast,
        objective: str | Objective = "mlm_80_10_10",
        keywords: Iterable[str | Sequence[int]] | None = None,
        *,
        seed: int = 0,
        pad_to_multiple_of: int | None = None,
    ) -> None:
        require_at_least("seed", seed, 0)
        require_at_least("pad_to_multiple_of", pad_to_multiple_of, 1)
        if tokenizer.mask_token_id is None or tokenizer.pad_token_id is None:
            raise UserError("DataCollatorForPretraining needs a tokenizer with a mask_token and a pad_token.")
        self.tokenizer, self.objective = tokenizer, load_objective(objective)
        self.seed, self.pad_to_multiple_of = seed, pad_to_multiple_of

        self.keyword_ids: list[list[int]] = []
        if self.objective.uses_keywords:
            if keywords is None:
                options = ", whole_words=True" if self.objective.whole_words else ""
                raise UserError(
                    f"objective={self.objective.name} replaces tokens with TF-IDF keywords, but `keywords` is None. "
                    f"Pass keywords=compute_tfidf_keywords(texts, tokenizer{options})."
                )
            self.keyword_ids = encode_keywords(keywords, tokenizer)
        masking_class = next(rule for rule in MASKING_RULES if rule.supports(self.objective))
        self.masking = masking_class(self.objective, tokenizer, self.keyword_ids)
        self._batch_counter = BatchCounter()

    def __call__(self, features: Sequence[Any]) -> dict[str, Tensor]:
        examples = [feature if isinstance(feature, Mapping) else {"input_ids": feature} for feature in features]
        self._check_columns(examples)
        batch = self._pad_examples(examples)
        input_ids, is_token = batch["input_ids"], batch["attention_mask"] != 0
        if input_ids.max(initial=0) >= len(self.masking.is_special):
            raise UserError(
                f"input_ids contains {input_ids.max()}, but the collator's tokenizer has "
                f"{len(self.masking.is_special)} tokens. Tokenize the examples with the same tokenizer."
            )

        # A padding token before each sequence keeps a word from extending into the next sequence, even without [SEP].
        padded_ids = np.pad(input_ids, [(0, 0), (1, 0)], constant_values=self.tokenizer.pad_token_id)
        is_included = np.pad(is_token, [(0, 0), (1, 0)], constant_values=True)
        padded_labels = np.full_like(padded_ids, IGNORE_INDEX)
        padded_ids[is_included], padded_labels[is_included] = self.mask_sequences(
            padded_ids[is_included],
            is_included.sum(axis=1),
            np.arange(len(examples)),
            self._batch_counter.generate_key(),
        )

        is_excluded = batch.pop("special_tokens_mask", 0) != 0
        batch["input_ids"] = np.where(is_excluded, input_ids, padded_ids[:, 1:])
        batch["labels"] = np.where(is_excluded, IGNORE_INDEX, padded_labels[:, 1:])
        return {key: torch.as_tensor(values) for key, values in batch.items()}

    def mask_sequences(
        self, input_ids: np.ndarray, lengths: np.ndarray, sequence_indices: np.ndarray, key: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Mask concatenated sequences. A sequence's mask is a pure function of `seed`, `key` and its index.

        Args:
            input_ids: The token ids of all sequences, without padding: [tokens].
            lengths: The length of each sequence: [sequences].
            sequence_indices: An index that identifies each sequence: [sequences].
            key: Non-negative integers that are combined with `seed`, such as the epoch.

        Returns:
            The corrupted token ids and the labels, each [tokens].
        """
        return self.masking.mask_tokens(input_ids, generate_uniforms([self.seed, *key], sequence_indices, lengths))

    def _check_columns(self, examples: Sequence[Mapping[str, Any]]) -> None:
        if not examples:
            raise UserError("DataCollatorForPretraining got an empty list of examples.")
        for index, example in enumerate(examples):
            if "input_ids" not in example or np.ndim(example["input_ids"]) != 1:
                raise UserError(
                    f"Example {index} of the batch has no one-dimensional input_ids. Its columns are {list(example)}. "
                    "Tokenize the dataset first, with one sequence per example."
                )
            if self.objective.pairs and example.get(_PAIR_LABEL_KEY) is None:
                raise UserError(
                    f"objective={self.objective.name} needs {_PAIR_LABEL_KEY}, which example {index} of the batch "
                    "does not have. Create the dataset with `build_sentence_pairs`, and train a BertForPreTraining: "
                    "Trainer removes the columns that the model does not take."
                )

    def _pad_examples(self, examples: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
        sequences = [np.asarray(example["input_ids"], np.int64) for example in examples]
        lengths, multiple = np.array([len(sequence) for sequence in sequences]), self.pad_to_multiple_of or 1
        is_filled = np.arange(-(-lengths.max() // multiple) * multiple) < lengths[:, None]
        if self.tokenizer.padding_side == "left":
            is_filled = is_filled[:, ::-1]

        def pad_column(arrays: list[np.ndarray], padding_value: int) -> np.ndarray:
            values = np.concatenate(arrays)
            padded = np.full(is_filled.shape + values.shape[1:], padding_value, values.dtype)
            padded[is_filled] = values
            return padded

        input_ids = pad_column(sequences, self.tokenizer.pad_token_id)
        batch = {"input_ids": input_ids, "attention_mask": (input_ids != self.tokenizer.pad_token_id).astype(np.int64)}
        for key in examples[0]:
            if key in ("input_ids", "labels"):
                continue
            arrays = [np.asarray(example.get(key)) for example in examples]
            if not all(array.dtype.kind in "biuf" for array in arrays):
                continue
            if all(array.shape[:1] == sequence.shape for array, sequence in zip(arrays, sequences, strict=True)):
                batch[key] = pad_column(arrays, 0)
            elif len({array.shape for array in arrays}) == 1:
                batch[key] = np.stack(arrays)
        return batch


class TokenStoreBatchSource:
    """The `BatchSource` of the pre-training command: it passes the sequences of a token store to the collator.

    It knows the epoch and each sequence's index, so a mask does not depend on the batch size or the number of ranks.
    """

    def __init__(self, sequences: SequenceBuilder, collator: DataCollatorForPretraining) -> None:
        self.sequences, self.collator, self.max_length = sequences, collator, sequences.max_length

    def __len__(self) -> int:
        return len(self.sequences)

    def get_lengths(self, epoch: int) -> np.ndarray:
        return self.sequences.get_lengths(epoch)

    def collate(self, epoch: int, indices: np.ndarray) -> PackedBatch:
        input_ids, token_type_ids, lengths, pair_labels = self.sequences.build_sequences(epoch, indices)
        corrupted_ids, labels = self.collator.mask_sequences(input_ids, lengths, indices, key=[epoch])
        counts = self.collator.masking.count_actions(input_ids, corrupted_ids, labels)
        if self.collator.objective.pairs:
            counts.update(pairs=len(indices), negative_pairs=int(pair_labels.sum()))
        return PackedBatch.pack(corrupted_ids, token_type_ids, lengths, labels, pair_labels, counts)
