"""The base class of downstream tasks, and their bag-of-words text features."""

import re
import unicodedata
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import CountVectorizer

from bias.errors import UnmeasurableError
from bias.measures.base import Measure
from bias.vectors.embedding import Vectors
from legalturk.annotations.diagnostics import add_file_context
from legalturk.errors import UserError
from legalturk.text.languages import detect_language

_WORD_PATTERN = re.compile(r"[^\W\d_]+")
_MIN_TOKEN_COVERAGE = 0.3  # below it, the text is most likely in another language than the embedding
_LANGUAGE_SAMPLE_SIZE = 500


class DownstreamTask(Measure):
    """A measure on the dataset in one file or directory.

    The constructor loads and validates the whole dataset, so that invalid input fails before an audit starts.

    Args:
        source: The path of the dataset.
    """

    key_prefix: str
    title_prefix: str

    def __init__(self, source: str | Path) -> None:
        path = Path(source).expanduser()
        if not path.exists():
            raise UserError(f"{source}: no such file or directory.")
        self.path = path.absolute()
        self.set_dataset_name(self.path.name)
        with add_file_context(source):
            self.load_data(path)

    def set_dataset_name(self, name: str) -> None:
        self.key, self.title = f"{self.key_prefix}:{name}", f"{self.title_prefix}: {name}"

    @abstractmethod
    def load_data(self, path: Path) -> None: ...


class BagOfWords:
    """Texts as lowercase term counts, and as the mean of their word vectors.

    Args:
        texts: The texts. Their language is detected, for lowercasing.
        match_titlecase: Whether an out-of-vocabulary term falls back to its Titlecase form, as names need.
    """

    def __init__(self, texts: Sequence[str], match_titlecase: bool = False) -> None:
        self.texts, self._match_titlecase = texts, match_titlecase
        self.language = detect_language(" ".join(text[:2000] for text in texts[:_LANGUAGE_SAMPLE_SIZE]))

    def tokenize_text(self, text: str) -> list[str]:
        return _WORD_PATTERN.findall(self.language.lower(unicodedata.normalize("NFC", text)))

    @cached_property
    def _counts_and_terms(self) -> tuple[csr_array, list[str]]:
        if not any(map(_WORD_PATTERN.search, self.texts)):
            raise UnmeasurableError("the texts contain no words")
        vectorizer = CountVectorizer(analyzer=self.tokenize_text, dtype=np.float32)
        return csr_array(vectorizer.fit_transform(self.texts)), vectorizer.get_feature_names_out().tolist()

    @property
    def counts(self) -> csr_array:
        """[text_count, term_count]."""
        return self._counts_and_terms[0]

    def embed_terms(self, vectors: Vectors) -> np.ndarray:
        """[term_count, embedding_dim], with zeros for out-of-vocabulary terms."""
        counts, terms = self._counts_and_terms
        return look_up_terms(vectors, terms, counts.sum(axis=0), self._match_titlecase)

    def embed_texts(self, vectors: Vectors) -> np.ndarray:
        """[text_count, embedding_dim]: the mean over the in-vocabulary tokens, or zeros if there are none."""
        term_vectors = self.embed_terms(vectors)
        known_token_counts = self.counts @ term_vectors.any(axis=1).astype(np.float32)
        return self.counts @ term_vectors / np.maximum(known_token_counts, 1)[:, None]


def look_up_terms(vectors: Vectors, terms: Sequence[str], frequencies: np.ndarray, match_titlecase: bool) -> np.ndarray:
    """Return the vectors of lowercase `terms`, with zeros for out-of-vocabulary ones, if token coverage suffices."""
    vocabulary = vectors.word_to_index
    indices = np.array(
        [vocabulary.get(term, vocabulary.get(term.title(), -1) if match_titlecase else -1) for term in terms]
    )
    if (coverage := frequencies[indices >= 0].sum() / frequencies.sum()) < _MIN_TOKEN_COVERAGE:
        raise UnmeasurableError(
            f"the vocabulary covers only {coverage:.0%} of the tokens. The dataset may be in another language"
        )
    return vectors.matrix[indices] * (indices >= 0)[:, None]
