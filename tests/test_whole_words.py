"""Whole-word masking."""

from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from runs import NARROW
from transformers import BertTokenizer

from legalturk.cli.configuration import pretraining_settings
from legalturk.models.batch import IGNORE_INDEX
from legalturk.pretraining.collators import DataCollatorForPretraining
from legalturk.pretraining.objectives import Objective
from legalturk.pretraining.preparation import prepare_inputs

ACTIONS = ("masked", "replaced", "unchanged")
FRACTIONS = {"wwm_80_10_10": [0.8, 0.1, 0.1], "wwm_tfidf20": [0.8, 0.2, 0]}


@pytest.fixture(scope="module")
def subword_tokenizer():
    """Ids 0 to 4 are special, 5 to 8 start a word, and 9 to 12 continue one."""
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcd", *(f"##{letter}" for letter in "abcd")]
    return BertTokenizer({token: index for index, token in enumerate(tokens)})


def get_overrides(name, corpus_path):
    return [f"objective={name}", f"data.path={corpus_path}", "tokenizer=train", "model.vocab_size=500", *NARROW[:3]]


def find_word_slices(tokens):
    starts = [index for index, token in enumerate(tokens) if not token.startswith("##")]
    return [slice(start, end) for start, end in pairwise([*starts, len(tokens)])]


@pytest.mark.parametrize("name", FRACTIONS)
def test_all_subwords_of_a_word_get_one_action_with_the_configured_fractions(large_corpus, name):
    inputs = prepare_inputs(pretraining_settings(*get_overrides(name, large_corpus)))
    batch = inputs.train_source.collate(0, np.arange(len(inputs.train_source)))
    labels = np.full(len(batch.input_ids), IGNORE_INDEX)
    labels[batch.output_indices] = batch.token_labels
    original_ids = np.where(labels == IGNORE_INDEX, batch.input_ids, labels)
    input_tokens, original_tokens = map(inputs.tokenizer.convert_ids_to_tokens, (batch.input_ids, original_ids))

    token_counts, replacements = Counter(), []
    for word in find_word_slices(original_tokens):
        tokens = input_tokens[word]
        assert len({*(labels[word] == IGNORE_INDEX)}) == 1 and tokens.count("[MASK]") in (0, len(tokens))
        if labels[word][0] != IGNORE_INDEX:
            action = "masked" if "[MASK]" in tokens else "unchanged" if tokens == original_tokens[word] else "replaced"
            token_counts[action] += len(tokens)
            replacements += [tokens] * (action == "replaced")
    assert token_counts.total() / batch.counts["candidates"] == pytest.approx(0.15, abs=0.006)
    fractions = [token_counts[action] / token_counts.total() for action in ACTIONS]
    assert fractions == pytest.approx(FRACTIONS[name], abs=0.02)
    assert token_counts == +Counter({action: batch.counts[action] for action in ACTIONS})
    if "tfidf" in name:
        words = {
            "".join(tokens[word]).replace("##", "") for tokens in replacements for word in find_word_slices(tokens)
        }
        assert words <= set(inputs.keywords)
        multi_token_count = sum(len(tokens) > 1 and len(find_word_slices(tokens)) == 1 for tokens in replacements)
        assert multi_token_count > len(replacements) / 4


@given(st.lists(st.sampled_from([0, 1, 2, 3, *range(5, 13)]), max_size=60), st.integers(0, 999))
def test_special_tokens_are_kept_and_no_word_replaces_itself(subword_tokenizer, token_ids, seed):
    objective = Objective(rate=1, masked=0, replaced=1, unchanged=0, replace_with="keywords", whole_words=True)
    masking = DataCollatorForPretraining(subword_tokenizer, objective, [*"abcd", "aa", "ba"]).masking
    input_ids = np.array([2, *token_ids])
    is_special = input_ids < 5
    corrupted_ids, labels = masking.mask_tokens(input_ids, np.random.default_rng(seed).random((3, len(input_ids))))
    assert (corrupted_ids[is_special] == input_ids[is_special]).all()
    assert (labels == np.where(is_special, IGNORE_INDEX, input_ids)).all()
    assert masking.count_actions(input_ids, corrupted_ids, labels)["replaced"] == (~is_special).sum()


def test_a_word_does_not_extend_into_the_next_example(subword_tokenizer):
    collator = DataCollatorForPretraining(subword_tokenizer, Objective(rate=0.5, whole_words=True))
    is_selected = collator([[9, 10, 5]] * 400)["labels"] != IGNORE_INDEX
    assert (is_selected[:, 0] == is_selected[:, 1]).all()
    assert (is_selected[1:, 0] == is_selected[:-1, 2]).float().mean() == pytest.approx(0.5, abs=0.1)


def test_a_run_reports_the_fractions_and_writes_the_keywords(pretrain, large_corpus):
    overrides = [*get_overrides("wwm_tfidf20", large_corpus), "tokens_per_step=4096", "trainer.max_steps=12"]
    result = pretrain(*overrides, "output_dir=run")
    assert [result["corruption"][action] for action in ACTIONS] == pytest.approx([0.8, 0.2, 0], abs=0.03)
    keywords = Path("run/keywords.txt").read_text().split()
    assert keywords and all(keyword.isalpha() for keyword in keywords)
