"""Part-of-speech tagging on a CoNLL-U file."""

import re
from pathlib import Path

import numpy as np
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import RepeatedKFold

from bias.context import AuditContext
from bias.scores import MeasureResult, compute_ratio_score
from bias.tasks.base import BagOfWords, DownstreamTask, look_up_terms
from bias.tasks.tables import read_lines
from bias.vectors.embedding import Vectors
from legalturk.annotations.diagnostics import LineError
from legalturk.documents.document import UnreadableError

_MAX_TOKENS = 30_000
_FOLD_COUNT, _REPEAT_COUNT = 5, 2
_MIN_SENTENCES = 4 * _FOLD_COUNT


class PartsOfSpeech(DownstreamTask):
    """The cross-validated accuracy of a linear POS tagger on word vectors.

    Args:
        source: A CoNLL-U file with at least 20 sentences. Its first 30,000 tokens are used.

    Example:
        >>> audit = bias.audit(vectors, tasks=[PartsOfSpeech("dev.conllu")])
        >>> accuracy = audit["pos:dev.conllu"]["hard"]["accuracy"].value
    """

    key_prefix, title_prefix, is_utility = "pos", "POS tagging", True
    description = (
        "A ridge classifier on the vectors of each token and its two adjacent tokens, with 5-fold cross-validation "
        "over sentences, repeated twice, on the first 30,000 tokens. Accuracy equals micro F1."
    )

    def load_data(self, path: Path) -> None:
        tokens = []
        for line_number, line in read_lines(path):
            cells = line.split("\t")
            if line.startswith("#") or re.fullmatch(r"\d+[-.]\d+", cells[0]):  # a multiword token or an empty node
                continue
            if len(cells) < 4 or not cells[0].isdecimal():
                raise LineError(line_number, "is not CoNLL-U: expected the tab-separated columns ID, FORM, LEMMA, UPOS")
            tokens.append((int(cells[0]) == 1, cells[1], cells[3]))
        if sum(is_first for is_first, _, _ in tokens) < _MIN_SENTENCES or len({tag for _, _, tag in tokens}) < 2:
            raise UnreadableError(f"requires at least {_MIN_SENTENCES} sentences and two distinct tags")
        is_sentence_start, words, tags = zip(*tokens[:_MAX_TOKENS], strict=True)
        self.sentence_ids, self.tags = np.cumsum(is_sentence_start) - is_sentence_start[0], np.array(tags)
        lowercase = BagOfWords([" ".join(words)]).language.lower
        self.terms, self.term_ids, self.term_frequencies = np.unique(
            list(map(lowercase, words)), return_inverse=True, return_counts=True
        )

    def __call__(self, context: AuditContext, vectors: Vectors) -> MeasureResult:
        term_vectors = look_up_terms(vectors, self.terms.tolist(), self.term_frequencies, match_titlecase=True)
        token_vectors, sentence_ids = term_vectors[self.term_ids], self.sentence_ids
        adjacent_vectors = [
            np.roll(token_vectors, shift, axis=0) * (np.roll(sentence_ids, shift) == sentence_ids)[:, None]
            for shift in (1, -1)
        ]
        features = np.hstack([token_vectors, *adjacent_vectors])
        sentence_lengths, correct_counts = np.bincount(sentence_ids), np.zeros(len(token_vectors))
        folds = RepeatedKFold(n_splits=_FOLD_COUNT, n_repeats=_REPEAT_COUNT, random_state=context.seed)
        for _, test_sentence_ids in folds.split(sentence_lengths):
            is_test = np.isin(sentence_ids, test_sentence_ids)
            tagger = RidgeClassifier(copy_X=False).fit(features[~is_test], self.tags[~is_test])
            correct_counts[is_test] += tagger.predict(features[is_test]) == self.tags[is_test]
        accuracy = compute_ratio_score(np.bincount(sentence_ids, correct_counts) / _REPEAT_COUNT, sentence_lengths)
        details = {"tokens": len(token_vectors), "known": float(token_vectors.any(axis=1).mean())}
        return MeasureResult({"accuracy": accuracy}, details)

    def interpret_result(self, result: MeasureResult) -> str:
        token_count, coverage = result.details["tokens"], result.details["known"]
        return f"The accuracy is {result['accuracy']:.1%} on {token_count:,} tokens; {coverage:.0%} are in vocabulary."
