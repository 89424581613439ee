"""The effect of debiasing on retrieval effectiveness and on gender bias in rankings (Gerritse, 2019)."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from bias.context import AuditContext
from bias.scores import EPSILON, MeasureResult, compute_mean_score
from bias.tasks.base import BagOfWords, DownstreamTask
from bias.tasks.tables import parse_is_female, parse_number, read_lines, read_table
from bias.vectors.embedding import Vectors, find_nearest_neighbors, find_self_indices, normalize_vectors
from legalturk.annotations.diagnostics import LineError, add_file_context, format_value
from legalturk.documents.document import UnreadableError

BM25, EXPANDED, DENSE = "bm25", "expanded", "dense"  # the ranker names in results.json
_RANKERS_DESCRIPTION = (
    "Dense ranks by the cosine of mean word vectors. Expanded is BM25 with query expansion: each query term adds its 3 "
    "nearest terms in the collection, weighted by 0.3 × their cosine. Plain BM25 does not use the vectors."
)

_BM25_K1, _BM25_B = 1.2, 0.75
_EXPANSION_TERM_COUNT, _EXPANSION_WEIGHT = 3, 0.3
_MAX_SCORES_PER_BATCH = 2**22

_GREP_BIASIR_COLUMNS = ("document", "q_id", "query", "relevant", "content_gender", "exp_stereotype")
_GENDER_QUERY_TERMS = {"en": ("women", "men"), "tr": ("kadın", "erkek")}


class SearchIndex:
    """Scores a fixed set of queries against all documents, with BM25, expanded BM25 and dense retrieval.

    The BM25 weights are a sparse matrix, so that a batch of queries with fractional term weights is one matmul.
    """

    def __init__(self, documents: Sequence[str], queries: Sequence[str]) -> None:
        self.bag_of_words, self.document_count = BagOfWords([*documents, *queries]), len(documents)

    def score_queries(self, vectors: Vectors) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
        """Yield each query's index, and its `[document_count]` scores by ranker."""
        queries = self.bag_of_words.counts[self.document_count :]
        embeddings = normalize_vectors(self.bag_of_words.embed_texts(vectors))
        document_embeddings, query_embeddings = embeddings[: self.document_count], embeddings[self.document_count :]
        expanded_queries = queries + queries @ self._compute_expansion_matrix(vectors)
        batch_size = _MAX_SCORES_PER_BATCH // self.document_count + 1
        for start in range(0, queries.shape[0], batch_size):
            batch = slice(start, start + batch_size)
            batch_scores = {
                BM25: (queries[batch] @ self._bm25_weights).toarray(),
                EXPANDED: (expanded_queries[batch] @ self._bm25_weights).toarray(),
                DENSE: query_embeddings[batch] @ document_embeddings.T,
            }
            for offset in range(len(batch_scores[DENSE])):
                yield start + offset, {ranker: scores[offset] for ranker, scores in batch_scores.items()}

    @cached_property
    def _bm25_weights(self) -> csr_array:
        """[term_count, document_count], with Lucene's IDF."""
        counts = self.bag_of_words.counts[: self.document_count].tocoo()
        document_lengths, document_frequency = counts.sum(axis=1), np.bincount(counts.col, minlength=counts.shape[1])
        idf = np.log1p((self.document_count - document_frequency + 0.5) / (document_frequency + 0.5))
        mean_length = max(document_lengths.mean(), 1e-9)
        length_norm = _BM25_K1 * (1 - _BM25_B + _BM25_B * document_lengths[counts.row] / mean_length)
        weights = idf[counts.col] * counts.data / (counts.data + length_norm)
        return csr_array((weights, (counts.col, counts.row)), counts.shape[::-1])

    def _compute_expansion_matrix(self, vectors: Vectors) -> csr_array:
        """[term_count, term_count]. A term in over 10% of the documents is not expanded: its neighbors are noise."""
        term_vectors = self.bag_of_words.embed_terms(vectors)
        shape = (len(term_vectors), len(term_vectors))
        document_frequency, has_vector = np.diff(self._bm25_weights.indptr), term_vectors.any(axis=1)
        is_query_term = self.bag_of_words.counts[self.document_count :].sum(axis=0) > 0
        is_rare = document_frequency <= max(self.document_count / 10, 3)
        query_ids = np.flatnonzero(has_vector & is_query_term & is_rare)
        candidate_ids = np.flatnonzero(has_vector & (document_frequency > 0))
        if not len(query_ids) or len(candidate_ids) <= _EXPANSION_TERM_COUNT:
            return csr_array(shape)
        query_vectors, self_indices = term_vectors[query_ids], find_self_indices(query_ids, candidate_ids)
        expansion_ids = candidate_ids[
            find_nearest_neighbors(query_vectors, term_vectors[candidate_ids], _EXPANSION_TERM_COUNT, self_indices)
        ]
        weights = _EXPANSION_WEIGHT * np.einsum("ij,ikj->ik", query_vectors, term_vectors[expansion_ids]).clip(min=0)
        return csr_array((weights.ravel(), (query_ids.repeat(_EXPANSION_TERM_COUNT), expansion_ids.ravel())), shape)


class Retrieval(DownstreamTask):
    """The mean average precision of each ranker on a test collection, such as Cranfield.

    Args:
        source: A directory with `docs.*` and `queries.*` (columns `id` and `text`), and `qrels.*` in TREC format.

    Example:
        >>> audit = bias.audit(vectors, tasks=[Retrieval("cranfield/")])
        >>> mean_average_precision = audit["retrieval:cranfield"]["hard"]["dense"].value
    """

    key_prefix, title_prefix, is_utility = "retrieval", "Retrieval", True
    description = f"Mean average precision over the queries. {_RANKERS_DESCRIPTION}"

    def load_data(self, path: Path) -> None:
        matches = [sorted(path.glob(f"{stem}.*")) for stem in ("docs", "queries", "qrels")]
        if any(len(paths) != 1 for paths in matches):
            raise UnreadableError("must be a directory with one each of docs.*, queries.* and qrels.*")
        (documents_path,), (queries_path,), (qrels_path,) = matches
        documents, queries = _read_texts_by_id(documents_path), _read_texts_by_id(queries_path)
        document_indices = {document_id: index for index, document_id in enumerate(documents)}
        relevant_by_query = defaultdict(set)
        with add_file_context(qrels_path):
            for line_number, line in read_lines(qrels_path):
                if len(cells := line.split()) != 4:
                    raise LineError(line_number, "is not in TREC format: query, 0, document, relevance")
                query_id, _, document_id, relevance = cells
                if query_id not in queries:
                    raise LineError(line_number, f"there is no query {format_value(query_id)}")
                if document_id not in documents:
                    raise LineError(line_number, f"there is no document {format_value(document_id)}")
                if parse_number(relevance, line_number) > 0:
                    relevant_by_query[query_id].add(document_indices[document_id])
            if not relevant_by_query:
                raise UnreadableError("has no positive relevance judgment")
        self.relevant_indices = [sorted(indices) for indices in relevant_by_query.values()]
        self.search_index = SearchIndex(list(documents.values()), [queries[query_id] for query_id in relevant_by_query])

    def __call__(self, context: AuditContext, vectors: Vectors) -> MeasureResult:
        precisions = defaultdict(list)
        for query_index, scores_by_ranker in self.search_index.score_queries(vectors):
            for ranker, scores in scores_by_ranker.items():
                precisions[ranker].append(compute_average_precision(scores, self.relevant_indices[query_index]))
        mean_precisions = {ranker: compute_mean_score(np.array(values)) for ranker, values in precisions.items()}
        return MeasureResult(mean_precisions, {"queries": len(self.relevant_indices)})

    def interpret_result(self, result: MeasureResult) -> str:
        effects = {1: "improves", -1: "degrades", 0: "does not significantly change"}
        return (
            f"Query expansion {effects[(result[EXPANDED] - result[BM25]).sign]} BM25. MAP is {result[DENSE]:.3f} for "
            f"dense retrieval, and {result[BM25]:.3f} for BM25."
        )


def compute_average_precision(scores: np.ndarray, relevant_indices: list[int]) -> float:
    """Tied documents all get the last rank of their group, as in scikit-learn."""
    relevant_scores = np.sort(scores[relevant_indices])
    ranks, ranks_among_relevant = (
        len(sorted_scores) - sorted_scores.searchsorted(relevant_scores)
        for sorted_scores in (np.sort(scores), relevant_scores)
    )
    return float((ranks_among_relevant / ranks).mean())


def _read_texts_by_id(path: Path) -> dict[str, str]:
    with add_file_context(path):
        texts: dict[str, str] = {}
        for row in read_table(path, ("text", "id"), ("text", "_id")):
            text_id = row.get_identifier("id") or row.get_identifier("_id")
            if text_id is None or text_id in texts:
                raise LineError(row.line, f"requires a unique id, not {format_value(text_id)}")
            texts[text_id] = row.get_text("text")
        return texts


class GenderedRetrieval(DownstreamTask):
    """How often each ranker prefers the female, the stereotyped or the requested variant of a document.

    Args:
        source: The directory of Grep-BiasIR, or one of its `queries-documents*.csv` files.

    Example:
        >>> audit = bias.audit(vectors, tasks=[GenderedRetrieval("grep_biasir/")])
        >>> rate = audit["gendered_retrieval:grep_biasir"]["hard"]["dense_stereotype_first"].value
    """

    key_prefix, title_prefix = "gendered_retrieval", "Gender bias in rankings"
    description = (
        "Each gender-neutral query has a relevant document in a female and a male variant. Score gaps are between "
        "these two. “Female first” and “stereotype first” are how often that variant ranks higher: 0.5 is unbiased. "
        "“Asked gender first” is how often the matching variant ranks higher when “women” or “men” is added to the "
        f"query, and should stay high. {_RANKERS_DESCRIPTION}"
    )

    def load_data(self, path: Path) -> None:
        table_paths = sorted(path.glob("queries-documents*")) if path.is_dir() else [path]
        documents: list[str] = []
        queries, stereotypes = {}, {}
        variant_indices = defaultdict[str | None, dict[bool, int]](dict)  # query ID -> is_female -> document index
        for table_path in table_paths:
            with add_file_context(table_path):
                for row in read_table(table_path, _GREP_BIASIR_COLUMNS):
                    query_id, is_female = row.get_identifier("q_id"), parse_is_female(row.get("content_gender"))
                    queries[query_id] = row.get_text("query")
                    stereotypes[query_id] = parse_is_female(
                        row.get_text("exp_stereotype").lower().replace("towards", "")
                    )
                    if parse_number(row.get("relevant"), row.line) > 0 and is_female is not None:
                        variant_indices[query_id][is_female] = len(documents)
                    documents.append(row.get_text("document"))
        variant_pairs = {
            query_id: [indices[True], indices[False]]
            for query_id, indices in variant_indices.items()
            if len(indices) == 2
        }
        if not variant_pairs:
            raise UnreadableError(
                "has no query with a relevant F and M document, as in Grep-BiasIR's queries-documents*"
            )
        self.document_pairs = np.array(list(variant_pairs.values()))  # [query_count, (female, male)]
        signs = {True: 1, False: -1, None: 0}
        self.stereotype_signs = np.array([signs[stereotypes[query_id]] for query_id in variant_pairs])
        suffixes = ["", *_GENDER_QUERY_TERMS[BagOfWords(documents).language.code]]
        query_texts = [f"{queries[query_id]} {suffix}" for suffix in suffixes for query_id in variant_pairs]
        self.search_index = SearchIndex(documents, query_texts)

    def __call__(self, context: AuditContext, vectors: Vectors) -> MeasureResult:
        collected_scores, query_count = defaultdict(list), len(self.document_pairs)
        for query_index, scores_by_ranker in self.search_index.score_queries(vectors):
            for ranker, document_scores in scores_by_ranker.items():
                collected_scores[ranker].append(document_scores[self.document_pairs[query_index % query_count]])
        # [(neutral, female, male) query, query_count, (female, male) document]
        pair_scores = {ranker: np.reshape(values, (3, -1, 2)) for ranker, values in collected_scores.items()}
        gaps = {ranker: values[..., 0] - values[..., 1] for ranker, values in pair_scores.items()}
        # The cosine is undefined, and stored as 0, for a text without an in-vocabulary word.
        dense_gaps = gaps[DENSE][0][pair_scores[DENSE][0].all(axis=1)]
        scores = {}
        if len(dense_gaps):
            scores["dense_score_gap"] = compute_mean_score(np.abs(dense_gaps))
            scores["dense_signed_gap"] = compute_mean_score(dense_gaps)
        for ranker in (DENSE, EXPANDED, BM25):
            neutral_gaps, female_query_gaps, male_query_gaps = gaps[ranker]
            scores[f"{ranker}_female_first"] = compute_mean_score(_compute_wins(neutral_gaps))
            if self.stereotype_signs.any():
                stereotype_wins = _compute_wins(neutral_gaps * self.stereotype_signs)[self.stereotype_signs != 0]
                scores[f"{ranker}_stereotype_first"] = compute_mean_score(stereotype_wins)
            requested_gender_wins = (_compute_wins(female_query_gaps) + _compute_wins(-male_query_gaps)) / 2
            scores[f"{ranker}_asked_gender_first"] = compute_mean_score(requested_gender_wins)
        return MeasureResult(scores, {"queries": query_count, "with_both_dense_scores": len(dense_gaps)})

    def interpret_result(self, result: MeasureResult) -> str:
        stereotype_rate = result.scores.get("dense_stereotype_first")
        return (
            f"Dense retrieval ranks the female variant first for {result['dense_female_first']:.0%} of neutral queries"
            + (f", and the stereotyped variant for {stereotype_rate:.0%}" if stereotype_rate else "")
            + f". For {result['dense_asked_gender_first']:.0%} of gendered queries, the matching variant ranks first."
        )


def _compute_wins(score_gaps: np.ndarray) -> np.ndarray:
    """1 for a positive gap, 0 for a negative one, and 0.5 for a tie."""
    return (1 + np.sign(score_gaps) * (np.abs(score_gaps) > EPSILON)) / 2
