"""Named-entity recognition: entities are encoded as one BIO tag per word, and decoded with the Viterbi algorithm."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from legalturk.annotations.examples import ENTITY_SCHEMA, Entity, Example
from legalturk.annotations.spans import remove_overlapping_entities
from legalturk.tasks.base import SCORE_DECIMALS, AlignedText, EncodedSplit, ErrorCase, Highlight
from legalturk.tasks.classification import NO_LABEL, ClassificationTask, log_softmax
from legalturk.text.segmentation import find_stem_end, find_word_spans

if TYPE_CHECKING:
    from transformers import PreTrainedModel

    from legalturk.models.execution import ExecutionConfig
    from legalturk.tasks.metadata import TaskMetadata
    from legalturk.tasks.windows import EncodedTexts, Windows
    from legalturk.text.segmentation import Span
    from legalturk.training.losses import Loss
    from legalturk.training.sampler import BatchSource

_MAX_OVERLAPPING_ENTITIES = 20  # annotated entities that the report compares with one prediction
_CONTEXT_CHARACTERS = 70  # on each side of an error in the report


class PredictedEntity(NamedTuple):
    start: int
    end: int
    label: str
    score: float  # the mean probability of its words' tags


type Entities = Sequence[Entity | PredictedEntity]


class TokenClassificationTask(ClassificationTask):
    """`task=ner`. A prediction is a list of `PredictedEntity`."""

    annotation_schema = ENTITY_SCHEMA
    head_type = "TokenClassification"
    problem_type = None

    title = "Named-entity recognition"
    loss_description = "cross-entropy on one BIO tag per word"
    decoding_description = "valid BIO sequences and offsets into the source"
    pipeline_tag = "token-classification"
    pipeline_example = (
        'predict = pipeline("token-classification", model="path/to/this/model", aggregation_strategy="first")'
    )

    # Model

    def matches_model(self, architecture: str, problem_type: str | None, classes: Sequence[str]) -> bool:
        tags = set(classes)
        is_bio = "O" in tags and all(tag[:2] in ("B-", "I-") and f"B-{tag[2:]}" in tags for tag in tags - {"O"})
        return self.head_type in architecture and is_bio

    def get_classes(self, labels: Iterable[str]) -> list[str]:
        return ["O", *(f"{prefix}-{label}" for label in labels for prefix in "BI")]

    def get_labels(self, classes: Sequence[str]) -> list[str]:
        return [tag[2:] for tag in classes if tag.startswith("B-")]

    def compute_initial_biases(self, train: EncodedSplit, class_weights: np.ndarray | None) -> np.ndarray:
        """The log frequency of each tag."""
        return np.log((np.bincount(train.targets, minlength=len(train.classes)) + 1) / len(train.targets))

    # Preprocessing

    def get_labels_without_negatives(self, example: Example) -> Iterable[str]:
        return (label for start, end, label in example.entities if example.text[start:end] == example.text.strip())

    def describe_missing_negatives(self, label: str) -> str:
        return (
            f'every training example is one entity "{label}" and nothing else, so the label has no negative examples '
            "and cannot be learned. Add text that it does not apply to, or remove the label."
        )

    def normalize_example(self, example: Example) -> Example:
        """Extend entities to whole words, remove their suffixes, and resolve overlaps."""
        if not example.entities:
            return example
        text, words = example.text, find_word_spans(example.text)
        starts, ends, labels = zip(*example.entities, strict=True)
        first_words, last_words = words[:, 1].searchsorted(starts, side="right"), words[:, 0].searchsorted(ends) - 1
        spans = [
            (int(words[first_word, 0]), int(words[last_word, 1]), label)
            for first_word, last_word, label in zip(first_words, last_words, labels, strict=True)
            if first_word <= last_word
        ]
        entities = {Entity(start, find_stem_end(text, start, end), label) for start, end, label in spans}
        return remove_overlapping_entities(example._replace(entities=tuple(sorted(entities))))

    def get_windows_class(self) -> type[Windows]:
        from legalturk.tasks.windows import WordWindows

        return WordWindows

    def encode_targets(self, examples: Sequence[Example], windows: Windows, classes: Sequence[str]) -> np.ndarray:
        """The tag index of each word. An entity whose label is not in `classes` is tagged "O"."""
        tag_ids, encoded = {tag: index for index, tag in enumerate(classes)}, windows.encoded
        outside_index = tag_ids["O"]
        targets = np.full(windows.target_count, outside_index, np.int16)
        for example, (text_start, text_end) in zip(examples, pairwise(encoded.word_offsets.tolist()), strict=True):
            spans, text_targets = encoded.character_spans[text_start:text_end], targets[text_start:text_end]
            for entity in example.entities:
                start, end = spans[:, 1].searchsorted(entity.start, side="right"), spans[:, 0].searchsorted(entity.end)
                text_targets[start:end] = tag_ids.get(f"I-{entity.label}", outside_index)
                text_targets[start : min(start + 1, end)] = tag_ids.get(f"B-{entity.label}", outside_index)
        return targets

    # Training

    def create_batch_source(self, train: EncodedSplit) -> BatchSource:
        from legalturk.tasks.modeling import WindowBatchSource

        return WindowBatchSource(train.windows, train.targets)

    def create_loss(
        self, model: PreTrainedModel, execution: ExecutionConfig, train: EncodedSplit, class_weights: np.ndarray | None
    ) -> Loss:
        """The token-level cross-entropy of `PackedTrainer`. Only validation calls `compute_losses`."""
        from legalturk.tasks.modeling import WORD_COUNT_KEY
        from legalturk.training.losses import ClassificationLoss

        return ClassificationLoss(model, execution, train.windows.max_length, normalizer_keys=(WORD_COUNT_KEY,))

    def add_pseudo_labels(self, train: EncodedSplit, logits: np.ndarray) -> np.ndarray:
        """Add the predicted entities that have an unannotated label and overlap no annotated entity."""
        predictions = _decode_entities(train.examples, train.windows.encoded, logits, train.classes)
        examples = []
        for example, predicted_entities in zip(train.examples, predictions, strict=True):
            added_entities = [
                Entity(start, end, label)
                for start, end, label, _ in predicted_entities
                if label in train.unannotated_labels
                and not any(entity.start < end and start < entity.end for entity in example.entities)
            ]
            examples.append(example._replace(entities=tuple(sorted([*example.entities, *added_entities]))))
        return self.encode_targets(examples, train.windows, train.classes)

    def remove_labels(self, prediction: list[PredictedEntity], labels: Collection[str]) -> list[PredictedEntity]:
        return [entity for entity in prediction if entity.label not in labels]

    # Validation

    def compute_validation_loss(
        self, split: EncodedSplit, logits: np.ndarray, class_weights: np.ndarray | None
    ) -> float:
        """The probability of the unannotated tags counts toward "O"."""
        if unannotated_classes := self.find_unannotated_classes(split):
            logits, outside_index = logits.copy(), split.classes.index("O")
            logits[:, outside_index] = np.logaddexp.reduce(logits[:, [outside_index, *unannotated_classes]], axis=1)
            logits[:, unannotated_classes] = -np.inf
        return super().compute_validation_loss(split, logits, class_weights)

    def decode(
        self, examples: Sequence[Example], windows: Windows, logits: np.ndarray, metadata: TaskMetadata
    ) -> list[list[PredictedEntity]]:
        return _decode_entities(examples, windows.encoded, logits, metadata.classes)

    def compute_metrics(self, examples: Sequence[Example], predictions: Sequence[Entities]) -> dict[str, Any]:
        from legalturk.tasks.metrics import EntityScores, compute_scores

        pairs = zip((example.entities for example in examples), predictions, strict=True)
        expected_tags, predicted_tags = zip(*(_convert_to_segment_tags(*pair) for pair in pairs), strict=True)
        return compute_scores(EntityScores, predicted_tags, expected_tags)

    # Output

    def format_prediction(
        self, document: AlignedText, spans: Sequence[Span], predictions: Sequence[Any], metadata: TaskMetadata
    ) -> dict[str, Any]:
        entities = []
        for (unit_start, _), predicted_entities in zip(spans, predictions, strict=True):
            for entity in predicted_entities:
                start, end = document.map_to_source(unit_start + entity.start, unit_start + entity.end)
                text, score = document.source[start:end], round(entity.score, SCORE_DECIMALS)
                entities.append({"start": start, "end": end, "label": entity.label, "text": text, "score": score})
        return {"entities": entities}

    def describe_metrics(self, test_metrics: Mapping[str, Any]) -> str:
        return (
            "Scores are micro-averaged over whole entities: the label and both boundaries must match (strict BIO). "
            f"The CoNLL-style test F1 is {self.format_metric(test_metrics['conll_f1'])}."
        )

    def find_errors(self, split: EncodedSplit, predictions: Sequence[Any], logits: np.ndarray) -> Iterator[ErrorCase]:
        for example, predicted_entities in zip(split.examples, predictions, strict=True):
            true_positives = {entity[:3] for entity in predicted_entities} & set(example.entities)
            false_negatives = [entity for entity in example.entities if entity not in true_positives]
            ends, reported_entities = [entity.end for entity in false_negatives], set()
            for predicted in (entity for entity in predicted_entities if entity[:3] not in true_positives):
                first_index = bisect_right(ends, predicted.start)
                candidates = false_negatives[first_index : first_index + _MAX_OVERLAPPING_ENTITIES]
                overlapping_entities = [entity for entity in candidates if entity.start < predicted.end]
                reported_entities.update(overlapping_entities)
                yield _create_error_case(predicted.score, example, overlapping_entities, [predicted])
            for entity in false_negatives:
                if entity not in reported_entities:
                    yield _create_error_case(1.0, example, [entity], [])


def _decode_entities(
    examples: Sequence[Example], encoded: EncodedTexts, logits: np.ndarray, tags: Sequence[str]
) -> list[list[PredictedEntity]]:
    """Return the entities of each text's most probable valid tag sequence. `logits` is [words, tags]."""
    log_probabilities, word_offsets = log_softmax(logits), encoded.word_offsets
    tag_ids = decode_tags(log_probabilities, word_offsets, tags)
    probabilities = np.exp(log_probabilities[np.arange(len(tag_ids)), tag_ids])
    cumulative_probabilities = np.concatenate([[0], probabilities.cumsum(dtype=float)])
    is_begin, is_inside = (np.array([tag.startswith(prefix) for tag in tags])[tag_ids] for prefix in ("B-", "I-"))
    start_words, boundaries = np.flatnonzero(is_begin), np.append(np.flatnonzero(~is_inside), len(tag_ids))
    end_words = boundaries[boundaries.searchsorted(start_words, side="right")]
    text_indices = word_offsets.searchsorted(start_words, side="right") - 1

    predictions: list[list[PredictedEntity]] = [[] for _ in examples]
    for start_word, end_word, index in zip(
        start_words.tolist(), end_words.tolist(), text_indices.tolist(), strict=True
    ):
        start, end = int(encoded.character_spans[start_word, 0]), int(encoded.character_spans[end_word - 1, 1])
        end = find_stem_end(examples[index].text, start, end)
        total_probability = float(cumulative_probabilities[end_word] - cumulative_probabilities[start_word])
        label = tags[tag_ids[start_word]][2:]
        predictions[index].append(PredictedEntity(start, end, label, total_probability / (end_word - start_word)))
    return predictions


def decode_tags(log_probabilities: np.ndarray, word_offsets: np.ndarray, tags: Sequence[str]) -> np.ndarray:
    """Return the tag index of each word, under the constraint that I-X follows only B-X or I-X.

    The Viterbi algorithm runs only on the texts whose argmax violates the constraint.
    """
    can_start = np.array([not tag.startswith("I-") for tag in tags])
    can_follow = np.array([[previous[2:] == tag[2:] for tag in tags] for previous in tags]) | can_start
    tag_ids = log_probabilities.argmax(axis=1)
    is_valid = can_follow[np.roll(tag_ids, 1), tag_ids]
    first_words = word_offsets[:-1][np.diff(word_offsets) > 0]
    is_valid[first_words] = can_start[tag_ids[first_words]]
    start_scores, transition_scores = np.where(can_start, 0, -np.inf), np.where(can_follow, 0, -np.inf)
    for text_index in np.unique(word_offsets.searchsorted(np.flatnonzero(~is_valid), side="right") - 1):
        words = slice(word_offsets[text_index], word_offsets[text_index + 1])
        tag_ids[words] = _run_viterbi(log_probabilities[words], start_scores, transition_scores)
    return tag_ids


def _run_viterbi(emission_scores: np.ndarray, start_scores: np.ndarray, transition_scores: np.ndarray) -> list[int]:
    best_scores, backpointers = emission_scores[0] + start_scores, []
    for word_scores in emission_scores[1:]:
        candidate_scores = best_scores[:, None] + transition_scores
        backpointers.append(candidate_scores.argmax(axis=0))
        best_scores = candidate_scores.max(axis=0) + word_scores
    path = [int(best_scores.argmax())]
    for previous_tag_ids in reversed(backpointers):
        path.append(int(previous_tag_ids[path[-1]]))
    return path[::-1]


def _convert_to_segment_tags(expected: Entities, predicted: Entities) -> tuple[list[str], list[str]]:
    """Return one tag per segment between two entity boundaries. seqeval scores that like one tag per word, faster."""
    boundaries = sorted({offset for entity in (*expected, *predicted) for offset in (entity.start, entity.end)})
    segment_indices = {offset: index for index, offset in enumerate(boundaries)}

    def build_tags(entities: Entities) -> list[str]:
        tags = ["O"] * max(len(boundaries), 1)
        for entity in entities:
            start, end = segment_indices[entity.start], segment_indices[entity.end]
            tags[start:end] = [f"B-{entity.label}", *[f"I-{entity.label}"] * (end - start - 1)]
        return tags

    return build_tags(expected), build_tags(predicted)


def _create_error_case(confidence: float, example: Example, expected: Entities, predicted: Entities) -> ErrorCase:
    start = max(min(entity.start for entity in (*expected, *predicted)) - _CONTEXT_CHARACTERS, 0)
    end = max(entity.end for entity in (*expected, *predicted)) + _CONTEXT_CHARACTERS
    predicted_label = predicted[0].label if predicted else NO_LABEL
    confusions = [
        (label, f"{label}, with different boundaries" if label == predicted_label else predicted_label)
        for label in [entity.label for entity in expected] or [NO_LABEL]
    ]
    rows = {
        "Expected": _highlight_entities(example.text, expected, start, end),
        "Predicted": _highlight_entities(example.text, predicted, start, end),
    }
    return ErrorCase(confidence, example, confusions, rows)


def _highlight_entities(text: str, entities: Entities, start: int, end: int) -> list[str | Highlight]:
    segments: list[str | Highlight] = ["…" if start else ""]
    for entity in entities:
        segments += [text[start : entity.start], Highlight(text[entity.start : entity.end], entity.label)]
        start = entity.end
    return [*segments, text[start:end], "…" if end < len(text) else ""]
