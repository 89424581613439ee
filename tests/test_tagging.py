"""Windows, BIO tags, thresholds and metrics, each against a naive reference."""

import unicodedata
from itertools import product
from pathlib import Path

import evaluate
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics import f1_score as seqeval_f1
from seqeval.scheme import IOB2, Tokens
from sklearn.metrics import f1_score
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from legalturk.annotations.examples import Entity, Example
from legalturk.finetuning import metrics
from legalturk.tasks import get_task
from legalturk.tasks.metadata import TaskMetadata
from legalturk.tasks.sequence_classification import apply_thresholds, search_thresholds
from legalturk.tasks.token_classification import decode_tags
from legalturk.tasks.windows import TextEncoder, WordWindows
from legalturk.text.segmentation import find_word_spans

NER_TASK = get_task("ner")
TAGS = NER_TASK.get_classes(["A", "B-2 İ"])
METRICS_DIRECTORY = Path(metrics.__file__).parent
WORDS = ["Ankara'da", "İzmir’in", "A.Ş.", "öldü", "\xad", "sa\xadnık", "\x01", "…", "😀", "[SEP]", "x" * 120]
SEPARATORS = [" ", "\r\n", ", ", "  "]
text_strategy = st.lists(st.tuples(st.sampled_from(WORDS), st.sampled_from(SEPARATORS)), max_size=30).map(
    lambda pairs: "".join(map("".join, pairs))
)


@pytest.fixture(scope="module", params=["wordpiece", "byte_level_bpe"])
def encoder(request, tokenizer, documents):
    if request.param == "wordpiece":
        return TextEncoder.from_tokenizer(tokenizer)
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel()
    options = {"special_tokens": ["[CLS]", "[SEP]"], "initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    backend.train_from_iterator(documents, trainers.BpeTrainer(vocab_size=500, show_progress=False, **options))
    return TextEncoder(backend.to_str(), "[CLS]", "[SEP]")


@given(st.lists(text_strategy, min_size=1, max_size=4), st.integers(8, 40))
def test_windows_cover_every_token_and_output_each_word_once(encoder, texts, max_length):
    windows = WordWindows(texts, encoder, max_length)
    encoded, window_indices = windows.encoded, np.arange(len(windows.lengths))
    batch = windows.collate(window_indices)
    assert batch.lengths.max() <= max_length
    assert batch.target_indices.tolist() == list(range(len(encoded.word_start_indices)))
    assert batch.input_ids[batch.output_mask].tolist() == encoded.input_ids[encoded.word_start_indices].tolist()

    encoded.input_ids[:] = np.arange(len(encoded.input_ids)) + 1000
    unique_ids = windows.collate(window_indices).input_ids
    assert set(unique_ids[unique_ids >= 1000]) == set(encoded.input_ids)
    assert (unique_ids < 1000).sum() == 2 * len(batch.lengths)


@given(
    st.lists(
        st.tuples(
            text_strategy,
            st.sampled_from(["Ankara", "Örnek A.Ş.", "5237 sayılı\nKanun"]),
            st.sampled_from(["", "'da", "’NIN"]),
        ),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from(["NFC", "NFD"]),
)
def test_decoding_the_target_tags_returns_the_entities_without_suffixes(encoder, mentions, normal_form):
    text, entities, expected = "", [], []
    for prefix, name, suffix in mentions:
        text, name = unicodedata.normalize(normal_form, f"{text} {prefix} "), unicodedata.normalize(normal_form, name)
        entities.append(Entity(len(text), len(text + name + suffix), "B-2 İ"))
        expected.append((len(text), len(text + name), "B-2 İ"))
        text += name + suffix
    examples = [Example("önce"), NER_TASK.normalize_example(Example(text, tuple(entities)))]
    windows = NER_TASK.preprocess(examples, encoder, 16)
    logits = np.eye(len(TAGS))[NER_TASK.encode_targets(examples, windows, TAGS)] * 9
    predictions = NER_TASK.decode(examples, windows, logits, TaskMetadata(NER_TASK, TAGS, "sentence", "tr", 16))
    assert predictions[0] == []
    assert [entity[:3] for entity in predictions[1]] == list(examples[1].entities) == expected


def test_apostrophe_in_a_name_or_quotation_is_not_a_suffix():
    text = "O'Brien ('tanım') 5'inci"
    expected = ["O", "'", "Brien", "(", "'", "tanım", "'", ")", "5'inci"]
    assert [text[start:end] for start, end in find_word_spans(text)] == expected


def is_valid_bio(tags):
    return all(tag[0] != "I" or previous[2:] == tag[2:] for previous, tag in zip(["O", *tags], tags, strict=False))


@given(st.integers(0, 10**6), st.lists(st.integers(0, 4), min_size=1, max_size=3))
def test_decoding_equals_exhaustive_search_over_valid_sequences(seed, word_counts):
    scores = np.random.default_rng(seed).normal(size=(sum(word_counts), len(TAGS)))
    word_offsets, expected = np.cumsum([0, *word_counts]), []
    for text_scores in np.split(scores, word_offsets[1:-1]):
        all_paths = product(range(len(TAGS)), repeat=len(text_scores))
        paths = (path for path in all_paths if is_valid_bio([TAGS[index] for index in path]))
        expected += max(paths, key=lambda path: sum(row[index] for row, index in zip(text_scores, path, strict=True)))
    assert decode_tags(scores, word_offsets, TAGS).tolist() == expected


def repair_tags(tags):
    """Start with an entity, and turn each I- tag that continues none into a B- tag."""
    repaired = ["B-A"]
    for tag in tags:
        repaired.append(tag if is_valid_bio([*repaired, tag]) else tag.replace("I", "B"))
    return repaired


def extract_entities(tags):
    return tuple(Entity(entity.start, entity.end, entity.tag) for entity in Tokens(tags, IOB2).entities)


tags_strategy = st.lists(st.sampled_from(NER_TASK.get_classes("AB")), min_size=6, max_size=6).map(repair_tags)


@given(st.lists(st.tuples(tags_strategy, tags_strategy), min_size=1, max_size=4))
def test_entity_f1_equals_seqeval_on_word_level_tags(pairs):
    references, predictions = map(list, zip(*pairs, strict=True))
    examples = [Example("", extract_entities(tags)) for tags in references]
    scores = NER_TASK.compute_metrics(examples, list(map(extract_entities, predictions)))
    assert scores["f1"] == pytest.approx(seqeval_f1(references, predictions, mode="strict", scheme=IOB2))


def test_entity_metric_loads_by_path_supports_spaces_in_labels_and_rejects_invalid_references():
    metric = evaluate.load(str(METRICS_DIRECTORY / "entities.py"), keep_in_memory=True)
    references = [["B-Other Organization", "I-Other Organization", "B-Yer"]]
    scores = metric.compute(references=references, predictions=[["B-Other Organization", "O", "B-Yer"]])
    assert scores["f1"] == 0.5 and scores["per_label"]["Other Organization"]["recall"] == 0
    with pytest.raises(ValueError, match="not valid BIO"):
        metric.compute(references=[["O", "I-Yer"]], predictions=[["O", "O"]])


def test_label_metric_loads_by_path_and_equals_precomputed_values():
    metric = evaluate.load(str(METRICS_DIRECTORY / "labels.py"), keep_in_memory=True)
    scores = metric.compute(references=[["a", "b"], ["a"], []], predictions=[["a"], ["a", "c"], []])
    assert (scores["precision"], scores["recall"], scores["macro_f1"]) == pytest.approx((2 / 3, 2 / 3, 1 / 3))


def test_true_negatives_do_not_count_toward_label_f1():
    assert get_task("multilabel").compute_metrics([Example("", labels=("a",)), Example("")], [[], []])["f1"] == 0


def test_tuned_thresholds_generalize_to_new_examples():
    rng = np.random.default_rng(0)
    targets = rng.random((6000, 3)) < [0.3, 0.3, 0.01]
    probabilities = 1 / (1 + np.exp(-(rng.normal(size=targets.shape) + 4 * targets - [5, 1, 3])))
    thresholds = search_thresholds(probabilities[:3000], targets[:3000])
    tuned_f1, default_f1 = (
        f1_score(targets[3000:], apply_thresholds(probabilities[3000:], values), average="micro")
        for values in (thresholds, 0.5)
    )
    assert thresholds[0] < 0.1 < 0.6 < thresholds[1] and tuned_f1 > 0.93 > 0.7 > default_f1
