"""The pre-training corpora of a study: decontaminated against the tasks, then sampled as nested subsets."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise, starmap
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from legalturk.corpus.build import derive_corpus
from legalturk.corpus.cleaning import clean_document, replace_text
from legalturk.corpus.config import CleaningConfig
from legalturk.corpus.fingerprints import compute_fingerprint
from legalturk.corpus.store import Corpus, DocumentRow, filter_tables, read_tables, rows_to_table
from legalturk.documents.document import Document
from legalturk.errors import UserError
from legalturk.study.settings import parse_size

_MIN_MATCH_LETTERS = 25  # shorter sentences are boilerplate or headings, which leak no test data


@dataclass(frozen=True)
class CorpusSubset:
    size: str  # an item of `sizes`
    path: Path
    document_count: int
    byte_count: int


def decontaminate_corpus(corpus: Corpus, held_out_texts: Iterable[str], output_directory: Path) -> Corpus:
    """Derive a corpus without the sentences whose letters equal those of a held-out text or of one of its sentences.

    A document is dropped entirely if more than half of it matches held-out texts of several sentences, since its
    heading may state their labels.
    """
    cleaning = CleaningConfig(corpus.cleaning.language, corpus.cleaning.abbreviations, False, corpus.cleaning.mask)
    cleaned_texts = [clean_document("", Document(text), cleaning).text for text in set(held_out_texts)]
    held_out_keys = _build_match_keys(cleaned_texts)
    multi_sentence_keys = _build_match_keys([text for text in cleaned_texts if "\n" in text])

    def iter_decontaminated_tables() -> Iterator[pa.Table]:
        for table in read_tables(corpus.parquet_paths):
            sentences = pc.split_pattern(table["text"].combine_chunks(), "\n")
            keys = _normalize_for_matching(sentences.flatten())
            keep_mask = ~pc.is_in(keys, held_out_keys).to_numpy(zero_copy_only=False)
            letter_counts = pc.utf8_length(keys).to_numpy()
            matched_counts = letter_counts * pc.is_in(keys, multi_sentence_keys).to_numpy(zero_copy_only=False)
            rows = [DocumentRow(**record) for record in table.to_pylist()]
            for index, span in enumerate(starmap(slice, pairwise(sentences.offsets.to_pylist()))):
                if 2 * matched_counts[span].sum() > letter_counts[span].sum():
                    rows[index] = replace_text(rows[index]._replace(reason="is in a task's validation or test set"), "")
                elif not keep_mask[span].all():
                    remaining_text = "\n".join(compress(rows[index].text.split("\n"), keep_mask[span])).strip()
                    reason = f"{(~keep_mask[span]).sum():,} sentences are in a task's validation or test set"
                    rows[index] = replace_text(rows[index]._replace(reason=reason), remaining_text)
            yield rows_to_table(rows)

    fingerprint = compute_fingerprint(corpus.digest, held_out_keys.to_pylist(), multi_sentence_keys.to_pylist())[:8]
    return derive_corpus(corpus, iter_decontaminated_tables, output_directory / f"all-{fingerprint}")


def _build_match_keys(texts: Sequence[str]) -> pa.Array:
    """Return the sorted, unique keys of `texts` and of their sentences."""
    sentences = (sentence for text in texts for sentence in text.split("\n"))
    keys = _normalize_for_matching(pa.array([*texts, *sentences], pa.string())).to_pylist()
    return pa.array(sorted({key for key in keys if len(key) >= _MIN_MATCH_LETTERS}), pa.string())


def _normalize_for_matching(texts: pa.Array) -> pa.Array:
    """Keep only lowercase letters: annotations are often pre-tokenized, which changes spacing and punctuation."""
    return pc.replace_substring(pc.utf8_lower(pc.replace_substring_regex(texts, r"\PL+", "")), "ı", "i")


def create_nested_subsets(corpus: Corpus, sizes: Sequence[str], output_directory: Path) -> list[CorpusSubset]:
    """For each of `sizes`, take the shortest prefix of one seeded permutation of the documents that reaches it."""
    byte_counts = np.concatenate([pc.binary_length(texts).to_numpy() for texts in corpus.iter_batches()])
    permutation = np.random.default_rng(0).permutation(len(byte_counts))
    cumulative_bytes = np.cumsum(byte_counts[permutation], dtype=np.int64)
    total_bytes = int(cumulative_bytes[-1])
    document_counts = [int(cumulative_bytes.searchsorted(int(parse_size(size, total_bytes)))) + 1 for size in sizes]
    if max(document_counts) > len(permutation):
        raise UserError(
            f"sizes: {sizes[int(np.argmax(document_counts))]} exceeds the corpus size, which is "
            f"{total_bytes / 1e6:.3g} MB without the held-out sentences. Use smaller sizes, as in sizes=[25%,50%,all]."
        )
    if any(previous >= current for previous, current in pairwise(document_counts)):
        raise UserError(f"sizes must give strictly increasing document counts, but give {document_counts}.")
    subsets = []
    for size, count in zip(sizes, document_counts, strict=True):
        path = _write_subset(corpus, permutation[:count], output_directory)
        subsets.append(CorpusSubset(size, path, count, int(cumulative_bytes[count - 1])))
    return subsets


def _write_subset(corpus: Corpus, document_indices: np.ndarray, output_directory: Path) -> Path:
    keep_mask = np.isin(np.arange(len(corpus.index.character_counts)), document_indices)
    if keep_mask.all():
        return corpus.directory
    path = output_directory / f"{len(document_indices)}-documents-{corpus.digest[:8]}"
    derive_corpus(corpus, lambda: filter_tables(read_tables(corpus.parquet_paths), keep_mask), path)
    return path
