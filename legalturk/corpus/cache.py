"""Caches trained tokenizers and tokenized corpora by content, for later runs, other objectives and other ranks."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

from filelock import FileLock
from transformers import PreTrainedTokenizerFast

from legalturk.corpus.encoding import CorpusEncoder
from legalturk.corpus.fingerprints import compute_fingerprint
from legalturk.corpus.split import CorpusSplit
from legalturk.corpus.tokenizer import load_tokenizer, train_tokenizer
from legalturk.corpus.tokens import TokenStore, TokenWriter
from legalturk.errors import UserError
from legalturk.outputs import create_directory

logger = logging.getLogger(__name__)

_CACHE_VERSION = 3  # increment it when splitting or tokenization gives another result
_TRAIN_FILENAME, _VALIDATION_FILENAME = "train.arrow", "validation.arrow"


@dataclass(frozen=True)
class TokenizedCorpus:
    train: TokenStore
    validation: TokenStore

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the token ids and offsets. It is independent of paths, file encodings and chunking."""
        digest = hashlib.sha256()
        for store in (self.train, self.validation):
            # Every chunk but the first repeats the last offset of the previous one.
            sentence_offsets = (
                offsets[1:] if chunk_index else offsets for chunk_index, offsets in enumerate(store.sentence_offsets())
            )
            for array in chain([store.document_offsets], sentence_offsets, store.iter_documents()):
                digest.update(array.data)
        return digest.hexdigest()


@dataclass(frozen=True)
class TokenCache:
    """The entries for `split` in the cache `directory`."""

    split: CorpusSplit
    directory: Path

    def get_or_train_tokenizer(self, vocab_size: int) -> PreTrainedTokenizerFast:
        """Return a WordPiece tokenizer that is trained on the training texts."""

        def iter_train_texts() -> Iterator[str]:
            return (text for train_texts, _ in self.split.iter_batches() for text in train_texts.to_pylist())

        def write_tokenizer(output_directory: Path) -> None:
            logger.info("Training a tokenizer")
            train_tokenizer(iter_train_texts, vocab_size).save_pretrained(output_directory)

        return load_tokenizer(str(self._get_or_create_entry("tokenizer", str(vocab_size), write_tokenizer)))

    def get_or_tokenize(self, tokenizer: PreTrainedTokenizerFast) -> TokenizedCorpus:
        """Return the training and validation texts as the token ids of `tokenizer`."""
        tokenizer_json = tokenizer.backend_tokenizer.to_str()

        def write_tokens(output_directory: Path) -> None:
            logger.info("Tokenizing the corpus")
            encoder = CorpusEncoder(tokenizer_json)
            with (
                TokenWriter(output_directory / _TRAIN_FILENAME) as train_writer,
                TokenWriter(output_directory / _VALIDATION_FILENAME) as validation_writer,
            ):
                for train_texts, validation_texts in self.split.iter_batches():
                    train_writer.write(encoder.encode(train_texts))
                    validation_writer.write(encoder.encode(validation_texts))

        entry = self._get_or_create_entry("tokens", tokenizer_json, write_tokens)
        tokenized = TokenizedCorpus(TokenStore(entry / _TRAIN_FILENAME), TokenStore(entry / _VALIDATION_FILENAME))
        if not (tokenized.train.num_tokens and tokenized.validation.num_tokens):
            empty_split = "validation" if tokenized.train.num_tokens else "training"
            raise UserError(
                f"{', '.join(self.split.corpus.sources)}: no text is left for {empty_split}. Add more documents."
            )
        return tokenized

    def _get_or_create_entry(self, prefix: str, key: str, write_entry: Callable[[Path], None]) -> Path:
        digests = [corpus.digest for corpus in (self.split.corpus, self.split.validation) if corpus]
        entry = self.directory / f"{prefix}-{compute_fingerprint(_CACHE_VERSION, digests, key)}"
        self.directory.mkdir(parents=True, exist_ok=True)
        with FileLock(entry.with_suffix(".lock")):
            if not entry.exists():
                # Private, since token ids decode to the confidential text.
                with create_directory(entry, private=True) as temporary_directory:
                    write_entry(temporary_directory)
        return entry
