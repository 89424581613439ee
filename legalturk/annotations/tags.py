"""Convert tagged tokens into examples. The supported tagging schemes are BIO, IOB1 and BIOES (or BILOU)."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum, auto
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from legalturk.annotations.diagnostics import InvalidSpanError, RecordError, RepairLog, format_value
from legalturk.annotations.examples import Entity, Example

_TAG = re.compile(r"([BIESLU])[-_](\S.*)|[O0]", re.IGNORECASE)
_CANONICAL_PREFIXES = {"L": "E", "U": "S", "İ": "I"}


class _Transition(IntEnum):
    """A tag transition that is evidence for or against a tagging scheme."""

    STARTS_WITH_B = auto()  # except after an entity with the same label, where IOB1 uses B too
    STARTS_WITH_I = auto()
    ENDS_WITH_E = auto()  # or with S
    ENDS_WITHOUT_E = auto()


_INVALID_TRANSITIONS: dict[str, set[_Transition]] = {
    "BIOES": {_Transition.STARTS_WITH_I, _Transition.ENDS_WITHOUT_E},
    "BIO": {_Transition.STARTS_WITH_I},
    "IOB1": set(),
}


class TaggedSentence(NamedTuple):
    tokens: Sequence[str]
    tags: Sequence[str]
    line: int
    has_token_per_line: bool = False
    document: str | None = None
    record_location: str = ""  # as in `Example`

    def get_location(self, token_index: int = 0) -> str:
        return self.record_location or f"line {self.line + token_index * self.has_token_per_line}"


@lru_cache(maxsize=4096)
def parse_tag(tag: str) -> tuple[str, str] | None:
    """Return the BIOES prefix and the label of `tag`, or None if it is malformed."""
    if not (match := _TAG.fullmatch(unicodedata.normalize("NFC", tag.strip()))):
        return None
    prefix = (match[1] or "O").upper()
    return _CANONICAL_PREFIXES.get(prefix, prefix), match[2] or ""


def format_tag_error(tag: str) -> str:
    return f"{format_value(tag)} is not a tag such as O, B-PER or I-PER"


def convert_tagged_sentences(sentences: Iterable[TaggedSentence], repairs: RepairLog) -> Iterator[Example]:
    """Join the tokens of each sentence with spaces, and convert its tags into entities.

    The tagging scheme is detected from all sentences, so a tag that violates it raises after the last example.
    """
    first_transitions: dict[_Transition, RecordError] = {}
    entity_count = 0
    for sentence in _skip_invalid_sentences(sentences, repairs):
        tokens = [unicodedata.normalize("NFC", token.strip(" ") or token) for token in sentence.tokens]
        spans = _decode_tags(sentence, first_transitions)
        offsets = [0, *accumulate(len(token) + 1 for token in tokens)] if spans else []
        entities = tuple(Entity(offsets[start], offsets[end] - 1, label) for start, end, label in spans)
        entity_count += len(entities)
        yield Example(
            " ".join(tokens),
            entities,
            document=sentence.document,
            line=sentence.line,
            record_location=sentence.record_location,
        )

    if _Transition.ENDS_WITH_E in first_transitions:
        scheme = "BIOES"
    else:
        scheme = "BIO" if _Transition.STARTS_WITH_B in first_transitions else "IOB1"
    for transition, error in first_transitions.items():  # in file order
        if transition in _INVALID_TRANSITIONS[scheme]:
            raise RecordError(error.location, f"{error.reason}, which violates the detected tagging scheme ({scheme})")
    if scheme != "BIO" and entity_count:
        repairs.add(f"entities converted from {scheme}", count=entity_count)


def _skip_invalid_sentences(sentences: Iterable[TaggedSentence], repairs: RepairLog) -> Iterator[TaggedSentence]:
    """Skip a record with a missing or malformed tag. With one token per line, a malformed tag is an error instead."""
    for sentence in sentences:
        token_count, tag_count = len(sentence.tokens), len(sentence.tags)
        if token_count == tag_count and all(tag == "O" for tag in sentence.tags):
            yield sentence  # it has no spans, so it does not count toward the skip limit
            continue
        with repairs.skip_on_invalid_span():
            if token_count != tag_count:
                raise InvalidSpanError(sentence.get_location(), f"has {token_count} tokens and {tag_count} tags")
            for tag in () if sentence.has_token_per_line else sentence.tags:
                if not parse_tag(tag):
                    raise InvalidSpanError(sentence.get_location(), format_tag_error(tag))
            yield sentence


def _decode_tags(
    sentence: TaggedSentence, first_transitions: dict[_Transition, RecordError]
) -> list[tuple[int, int, str]]:
    """Return (start, end, label) in token indices. Add each transition's first occurrence to `first_transitions`."""
    spans: list[tuple[int, int, str]] = []
    open_label = ""  # of the entity that the next token may continue

    def record_transition(transition: _Transition, token_index: int, violation: str = "") -> None:
        if transition not in first_transitions:
            reason = f"the tag {format_value(sentence.tags[token_index])} of token {token_index + 1} {violation}"
            first_transitions[transition] = RecordError(sentence.get_location(token_index), reason)

    for index, tag in enumerate([*sentence.tags, "O"]):
        if tag == "O" and not open_label:
            continue
        if not (parsed_tag := parse_tag(tag)):
            raise RecordError(sentence.get_location(index), format_tag_error(tag))
        prefix, label = parsed_tag
        if prefix in "IE" and label == open_label:
            spans[-1] = (spans[-1][0], index + 1, label)
        else:
            if open_label:
                record_transition(_Transition.ENDS_WITHOUT_E, index - 1, "is not followed by an E- tag")
            if prefix in "IE":
                record_transition(_Transition.STARTS_WITH_I, index, "continues no entity")
            elif prefix == "B" and label != open_label:
                record_transition(_Transition.STARTS_WITH_B, index)
            if label:
                spans.append((index, index + 1, label))
        if prefix in "ES":
            record_transition(_Transition.ENDS_WITH_E, index)
        open_label = label if prefix in "BI" else ""
    return spans
