"""Masking fractions, sequence packing and sentence pairs, as the pre-training command produces them."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from reference import build_numbered_store
from runs import NARROW

from legalturk.cli.configuration import pretraining_settings
from legalturk.models.batch import IGNORE_INDEX
from legalturk.pretraining.collators import DataCollatorForPretraining, TokenStoreBatchSource
from legalturk.pretraining.masking import generate_uniforms
from legalturk.pretraining.packing import PackingConfig
from legalturk.pretraining.preparation import prepare_inputs
from legalturk.pretraining.sequences import SequenceBuilder

# Whether the objective has pairs, then the masked, replaced and unchanged fractions.
TABLE_1 = {
    "nsp": (True, 0.8, 0.1, 0.1),
    "sop": (True, 0.8, 0.1, 0.1),
    "mlm_80_10_10": (False, 0.8, 0.1, 0.1),
    "mlm_80_0_20": (False, 0.8, 0.0, 0.2),
    "mlm_tfidf10": (False, 0.8, 0.1, 0.1),
    "mlm_tfidf20": (False, 0.8, 0.2, 0.0),
}
CLS_ID, SEP_ID, MASK_ID, FIRST_WORD_ID = 2, 3, 4, 5
corpora = st.lists(st.lists(st.integers(1, 45), min_size=1, max_size=9), min_size=1, max_size=6)  # sentence lengths
max_lengths, short_fractions = st.integers(8, 64) | st.integers(129, 300), st.sampled_from([0, 0.5, 1])


def make_builder(store, tokenizer, pairs=None, max_length=32, pack_sentences=True, short_fraction=0):
    return SequenceBuilder(store, tokenizer, PackingConfig(max_length, pack_sentences, short_fraction), pairs, seed=0)


def build_epoch(builder, epoch=0):
    """Return the input ids and the token type ids as a list per sequence, and the pair labels."""
    flat = builder.build_sequences(epoch, np.arange(len(builder)))
    spans = list(pairwise([0, *flat.lengths.cumsum()]))
    input_ids, token_type_ids = ([values[start:end].tolist() for start, end in spans] for values in flat[:2])
    return input_ids, token_type_ids, flat.pair_labels.tolist()


def collate_epoch(source):
    return source.collate(0, np.arange(len(source)))


def get_document_index(store, token_id):
    return int(store.document_offsets.searchsorted(token_id - FIRST_WORD_ID, side="right"))


@pytest.mark.parametrize("name", TABLE_1)
def test_a_run_reports_the_fractions_of_table_1(pretrain, large_corpus, name):
    has_pairs, *fractions = TABLE_1[name]
    overrides = [f"objective={name}", f"data.path={large_corpus}", "tokenizer=train", "recipe.initialisation=stock"]
    result = pretrain(*overrides, *NARROW[:3], "model.num_hidden_layers=1", "tokens_per_step=16384")
    observed = result["corruption"]
    assert observed["selected"] == pytest.approx(0.15, abs=0.005)
    for action, fraction in zip(["masked", "replaced", "unchanged"], fractions, strict=True):
        assert observed[action] == pytest.approx(fraction, abs=0.015 if fraction else 0)
    assert ("pair_accuracy" in result["validation"]) == has_pairs
    assert observed.get("negative_pairs", 0) == pytest.approx(0.5 * has_pairs, abs=0.01)


@pytest.mark.parametrize("name", TABLE_1)
@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_batches_have_the_fractions_of_table_1(large_corpus, name, recipe):
    overrides = [f"objective={name}", f"recipe={recipe}", f"data.path={large_corpus}", "tokenizer=train", *NARROW]
    inputs = prepare_inputs(pretraining_settings(*overrides))
    batch = collate_epoch(inputs.train_source)
    is_selected = batch.token_labels != IGNORE_INDEX
    input_ids, labels = batch.input_ids[batch.output_indices[is_selected]], batch.token_labels[is_selected]
    replacement_ids = input_ids[(input_ids != MASK_ID) & (input_ids != labels)]

    assert len(labels) / (batch.input_ids >= MASK_ID).sum() == pytest.approx(0.15, abs=0.005)
    counts = torch.tensor([(input_ids == MASK_ID).sum(), len(replacement_ids), (input_ids == labels).sum()])
    assert (counts / len(labels)).tolist() == pytest.approx(TABLE_1[name][1:], abs=0.015)
    assert (labels >= FIRST_WORD_ID).all() and (replacement_ids >= FIRST_WORD_ID).all()
    replacements = inputs.tokenizer.convert_ids_to_tokens(replacement_ids.tolist())
    if "tfidf" in name:
        assert set(replacements) <= set(inputs.keywords) and all(token.isalpha() for token in replacements)
    elif replacements:
        assert any(token.startswith("##") for token in replacements)


@given(corpora, max_lengths, st.booleans(), short_fractions)
def test_sequences_contain_every_token_once_and_never_span_documents(
    tmp_path, tokenizer, sentence_lengths, max_length, pack_sentences, short_fraction
):
    store = build_numbered_store(tmp_path, sentence_lengths)
    builder = make_builder(store, tokenizer, None, max_length, pack_sentences, short_fraction)
    sequences, _, _ = build_epoch(builder)
    token_ids = [token_id for sequence in sequences for token_id in sequence[1:-1]]
    assert token_ids == list(range(FIRST_WORD_ID, FIRST_WORD_ID + store.num_tokens))
    assert [len(sequence) for sequence in sequences] == builder.get_lengths(0).tolist()
    for sequence in sequences:
        assert (sequence[0], sequence[-1]) == (CLS_ID, SEP_ID) and 2 < len(sequence) <= max_length
        assert get_document_index(store, sequence[1]) == get_document_index(store, sequence[-2])


def test_a_sentence_is_split_only_if_it_exceeds_max_length(tmp_path, tokenizer):
    store = build_numbered_store(tmp_path, [[4, 5, 3, 22], [2]])
    packed, unpacked = (make_builder(store, tokenizer, None, 12, pack_sentences) for pack_sentences in (True, False))
    assert (packed.get_lengths(0) - 2).tolist() == [9, 10, 7, 8, 2]
    assert (unpacked.get_lengths(0) - 2).tolist() == [4, 5, 3, 7, 7, 8, 2]


@given(corpora, max_lengths, st.booleans(), st.sampled_from(["nsp", "sop"]), st.integers(0, 2), short_fractions)
def test_pairs_fit_max_length_and_have_correct_labels(
    tmp_path, tokenizer, sentence_lengths, max_length, pack_sentences, pairs, epoch, short_fraction
):
    assume(sum(len(lengths) > 1 for lengths in sentence_lengths) >= 2)
    store = build_numbered_store(tmp_path, sentence_lengths)
    builder = make_builder(store, tokenizer, pairs, max_length, pack_sentences, short_fraction)
    sequences, all_token_type_ids, labels = build_epoch(builder, epoch)
    assert sum(labels) == len(labels) // 2
    seen_ids = set()
    for sequence, token_type_ids, label in zip(sequences, all_token_type_ids, labels, strict=True):
        first, second = sequence[1 : sequence.index(SEP_ID)], sequence[sequence.index(SEP_ID) + 1 : -1]
        seen_ids.update(first + second)
        assert sequence == [CLS_ID, *first, SEP_ID, *second, SEP_ID] and len(sequence) <= max_length
        assert token_type_ids == [0] * (len(first) + 2) + [1] * (len(second) + 1)
        is_same_document = get_document_index(store, first[0]) == get_document_index(store, second[-1])
        if label == 0:
            assert is_same_document and first[-1] + 1 == second[0]
        elif pairs == "sop":
            assert is_same_document and second[-1] + 1 == first[0]
        else:
            assert not is_same_document
    if pairs == "sop":
        for token_ids, lengths in zip(store.iter_documents(), sentence_lengths, strict=True):
            assert len(lengths) == 1 or seen_ids >= set(token_ids.tolist())


@pytest.mark.parametrize("pairs", [None, "sop"])
@pytest.mark.parametrize("short_fraction", [0.3, 0.9])
def test_short_sequences_hold_the_configured_fraction_of_tokens(tmp_path, tokenizer, pairs, short_fraction):
    store = build_numbered_store(tmp_path, [[20] * 2000] * 2)
    lengths = make_builder(store, tokenizer, pairs, 512, short_fraction=short_fraction).get_lengths(0)
    assert lengths[lengths <= 128].sum() / lengths.sum() == pytest.approx(short_fraction, abs=0.02)
    assert np.median(lengths[lengths > 128]) > 480


def test_a_short_sequence_does_not_split_a_long_sentence(tmp_path, tokenizer):
    builder = make_builder(
        build_numbered_store(tmp_path, [[60, 60, 300, 60]]), tokenizer, max_length=512, short_fraction=1
    )
    assert (builder.get_lengths(0) - 2).tolist() == [120, 300, 60]


@pytest.mark.parametrize("document_count", [2, 50])
def test_segment_lengths_do_not_reveal_the_nsp_label(tmp_path, tokenizer, document_count):
    store = build_numbered_store(tmp_path, [[20] * (10_000 // document_count)] * document_count)
    _, all_token_type_ids, labels = build_epoch(make_builder(store, tokenizer, "nsp", 512, short_fraction=0.5))
    is_unbalanced = np.array([abs(np.mean(token_type_ids) - 0.5) > 0.2 for token_type_ids in all_token_type_ids])
    assert is_unbalanced[np.array(labels) == 1].mean() < 0.03


def test_a_mask_depends_only_on_seed_epoch_and_sequence_index(tmp_path, tokenizer):
    builder = make_builder(build_numbered_store(tmp_path, [[100] * 5]), tokenizer, max_length=102)

    def mask_sequence_3(indices, epoch=0, seed=0):
        source = TokenStoreBatchSource(builder, DataCollatorForPretraining(tokenizer, seed=seed))
        batch = source.collate(epoch, np.array(indices))
        assert batch.position_ids.tolist() == list(range(102)) * len(indices)
        return batch.input_ids.view(-1, 102)[indices.index(3)].tolist()

    assert mask_sequence_3([3]) == mask_sequence_3([4, 0, 3, 1])
    assert mask_sequence_3([3]) not in (mask_sequence_3([3], epoch=1), mask_sequence_3([3], seed=1))


def test_random_numbers_are_uniform_and_uncorrelated():
    uniforms = generate_uniforms([0, 0], np.arange(400), np.full(400, 500))
    assert np.histogram(uniforms, 10, (0, 1))[0] / uniforms.size == pytest.approx([0.1] * 10, abs=0.002)
    series = [*uniforms, np.roll(uniforms[0], 1), np.roll(uniforms[0], 500)]
    assert np.abs(np.corrcoef(series) - np.eye(5)).max() < 0.01


def test_validation_batches_do_not_depend_on_the_seed():
    first, second = (
        collate_epoch(prepare_inputs(pretraining_settings("objective=nsp", f"seed={seed}")).validation_source)
        for seed in (0, 1)
    )
    torch.testing.assert_close(vars(first), vars(second))
