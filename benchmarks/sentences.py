"""Compare the exact-match accuracy of legalturk's sentence splitter with that of spaCy's sentencizer.

    python benchmarks/sentences.py DATA

The reference boundaries in `sentence_boundaries.jsonl` were labeled by a language model. The file contains character
offsets into the documents under DATA, and none of their text.
"""

import hashlib
import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise, product
from pathlib import Path

import spacy
import typer
from process_metrics import BENCHMARKS_DIRECTORY, print_table

from legalturk.documents.decoding import open_bytes
from legalturk.text.languages import TURKISH
from legalturk.text.paragraphs import split_paragraphs
from legalturk.text.sentences import split_sentences

type Splitter = Callable[[str], list[str]]

_FULL_SENTENCE = re.compile(r"""\w\s.*[.!?…]["'”’»)\]]*\s*$""", re.DOTALL)


@dataclass(frozen=True)
class LabeledPassage:
    court: str
    document: str  # the full text that the offsets refer to
    boundaries: list[int]
    excluded_spans: list[list[int]]  # page headers, page numbers and footnotes, which belong to no segment

    def get_segment(self, start: int, end: int) -> str:
        return "".join(
            self.document[index]
            for index in range(start, end)
            if not any(span_start <= index < span_end for span_start, span_end in self.excluded_spans)
        )


def read_passages(labels_path: Path, data_directory: Path) -> Iterator[LabeledPassage]:
    labels = [json.loads(line) for line in labels_path.read_text(encoding="utf-8").splitlines()]
    for filename in sorted({label["file"] for label in labels}):
        with open_bytes(data_directory / filename) as file:
            texts_by_id = {record["id"]: record["text"] for record in map(json.loads, file)}
        for label in (label for label in labels if label["file"] == filename):
            text, boundaries = texts_by_id[label["id"]], label["boundaries"]
            checksum = hashlib.sha256(text[boundaries[0] : boundaries[-1]].encode()).hexdigest()
            if not checksum.startswith(label["sha256"]):
                sys.exit(f"Error: {filename}: the text of {label['id']} does not match its checksum in {labels_path}.")
            yield LabeledPassage(label["court"], text, boundaries, label.get("excluded_spans", []))


def normalize_segment(text: str) -> str:
    """Remove whitespace, hyphens and footnote markers, which a splitter is allowed to drop."""
    text = re.sub(r"([^\W\d][.,”)]{0,2})\d{1,3}(?![./,]?\d)", r"\1", text)
    return re.sub(r"\[\d+\]|[^\w.,;:!?…()\"“”]", "", text)


def match_segments(passage: LabeledPassage, predictions: list[str]) -> Iterator[tuple[str, bool]]:
    """Yield each reference segment, and whether it is exactly one of `predictions`, the whole document's segments."""
    predictions = [normalize_segment(prediction) for prediction in predictions]
    predicted_text, predicted_spans = "".join(predictions), set(pairwise([0, *accumulate(map(len, predictions))]))
    expected_offset = len(normalize_segment(passage.document[: passage.boundaries[0]]))
    for start, end in pairwise(passage.boundaries):
        segment = passage.get_segment(start, end)
        reference = normalize_segment(segment)
        offsets = [match.start() for match in re.finditer(re.escape(reference), predicted_text)]
        nearest_offset = min(offsets, key=lambda offset: abs(offset - expected_offset), default=expected_offset)
        expected_offset = nearest_offset + len(reference)
        yield segment, bool(offsets) and (nearest_offset, expected_offset) in predicted_spans


def build_splitters() -> dict[str, Splitter]:
    nlp = spacy.blank("tr")
    nlp.add_pipe("sentencizer")
    nlp.max_length = 10**7

    def split_with_spacy(text: str) -> list[str]:
        return [sentence.text for sentence in nlp(text).sents]

    def apply_per_paragraph(splitter: Splitter) -> Splitter:
        return lambda text: [sentence for paragraph in split_paragraphs(text) for sentence in splitter(paragraph)]

    return {
        "legalturk": apply_per_paragraph(lambda paragraph: split_sentences(paragraph, TURKISH)),
        "spaCy": split_with_spacy,
        "spaCy on legalturk's paragraphs": apply_per_paragraph(split_with_spacy),
    }


def main(data: Path, labels: Path = BENCHMARKS_DIRECTORY / "sentence_boundaries.jsonl") -> None:
    passages, splitters = list(read_passages(labels, data)), build_splitters()
    # By splitter, then by (source, segment type).
    segment_counts = {name: Counter[tuple[str, str]]() for name in splitters}
    match_counts = {name: Counter[tuple[str, str]]() for name in splitters}
    for name, splitter in splitters.items():
        predictions = {document: splitter(document) for document in {passage.document for passage in passages}}
        for passage in passages:
            for segment, is_exact in match_segments(passage, predictions[passage.document]):
                segment_types = ["all", *(["full sentences"] if _FULL_SENTENCE.search(segment) else [])]
                groups = list(product((passage.court, "All"), segment_types))
                segment_counts[name].update(groups)
                match_counts[name].update(groups if is_exact else [])
    rows = []
    for group, segment_count in sorted(segment_counts["legalturk"].items()):
        counts = [match_counts[name][group] for name in splitters]
        rows.append([*group, str(segment_count), *(f"{count} ({count / segment_count:.1%})" for count in counts)])
    print_table(["Source", "Segments", "Count", *splitters], rows)


if __name__ == "__main__":
    typer.run(main)
