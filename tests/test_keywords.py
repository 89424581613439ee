"""TF-IDF keywords, from texts in memory and in the pre-training command."""

import math
import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from datasets import Dataset
from runs import NARROW
from tokenizers import ByteLevelBPETokenizer
from transformers import BertTokenizer, PreTrainedTokenizerFast

from legalturk.cli.configuration import pretraining_settings
from legalturk.errors import UserError
from legalturk.pretraining.collators import DataCollatorForPretraining
from legalturk.pretraining.data import load_corpus
from legalturk.pretraining.keywords import compute_tfidf_keywords, find_word_tokens
from legalturk.pretraining.preparation import prepare_inputs

TOPICS = [letter * 3 for letter in "abcdefghijklmnopqrst"]


@pytest.fixture(scope="module")
def word_tokenizer():
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "ve", "kira", "dava", "ceza", "7", *TOPICS]
    return BertTokenizer({token: index for index, token in enumerate(tokens)})


def test_keywords_are_the_top_words_of_each_document(word_tokenizer):
    texts = ["ve ve ve ve kira 7 7 7 7", "ve dava dava ceza", "ve ve ve ve ve ve ve ve ceza"]
    assert math.log(4 / 1) > 4 * math.log(4 / 3)  # so the first document's top word is "kira"
    assert 8 * math.log(4 / 3) > math.log(4 / 2)  # and the last one's is "ve"
    assert compute_tfidf_keywords(texts, word_tokenizer, keywords_per_document=1) == ["ve", "kira", "dava"]
    assert compute_tfidf_keywords(texts, word_tokenizer, keywords_per_document=2) == ["ve", "kira", "dava", "ceza"]


def test_keywords_of_one_long_document_exclude_its_stop_words(word_tokenizer):
    text = " ".join("ve " * 900 + f"{topic} " * 100 for topic in TOPICS)
    assert compute_tfidf_keywords([text], word_tokenizer, keywords_per_document=1) == TOPICS


def test_only_alphabetic_word_initial_tokens_are_candidates(tokenizer):
    expected = {token for token in tokenizer.get_vocab() if token.isalpha()}
    assert set(tokenizer.convert_ids_to_tokens(np.flatnonzero(find_word_tokens(tokenizer)).tolist())) == expected
    assert "karar" in expected and {"[MASK]", ".", "1", "##a"} <= tokenizer.get_vocab().keys() - expected


def test_keywords_of_a_byte_level_tokenizer_start_words(documents):
    backend = ByteLevelBPETokenizer()
    backend.train_from_iterator(documents, vocab_size=600, special_tokens=["<pad>", "<mask>"], show_progress=False)
    backend.save("tokenizer.json")
    tokenizer = PreTrainedTokenizerFast(tokenizer_file="tokenizer.json", pad_token="<pad>", mask_token="<mask>")
    keywords = compute_tfidf_keywords(documents, tokenizer)
    collator = DataCollatorForPretraining(tokenizer, "mlm_tfidf20", keywords)
    assert len(keywords) > 20 and all(f" {keyword}" in " ".join(documents) for keyword in keywords)
    assert all(token[0] == "Ġ" for token in tokenizer.convert_ids_to_tokens(collator.masking.replacement_ids.tolist()))


@pytest.mark.parametrize("name", ["mlm_tfidf20", "wwm_tfidf20"])
def test_keywords_equal_those_of_the_command(large_corpus, name):
    overrides = [f"objective={name}", f"data.path={large_corpus}", "tokenizer=train", "model.vocab_size=500"]
    inputs = prepare_inputs(settings := pretraining_settings(*overrides, *NARROW))
    texts = [text for batch, _ in load_corpus(settings.data).split.iter_batches() for text in batch.to_pylist()]
    keywords = compute_tfidf_keywords(texts, inputs.tokenizer, whole_words=name.startswith("wwm"))
    assert keywords == inputs.keywords
    collator = DataCollatorForPretraining(inputs.tokenizer, name, keywords)
    assert collator.keyword_ids == inputs.train_source.collator.keyword_ids


def test_whole_word_keywords_are_the_top_words_of_each_document(documents, tokenizer):
    word_counts = [Counter(word for word in re.findall(r"\w+", text) if word.isalpha()) for text in documents]
    document_frequency = Counter(word for counts in word_counts for word in counts)
    top_words = []
    for counts in word_counts:
        scores = {
            word: count * math.log((len(documents) + 1) / document_frequency[word]) for word, count in counts.items()
        }
        top_words.append({word for word, score in scores.items() if math.isclose(score, max(scores.values()))})

    keywords = set(compute_tfidf_keywords(documents, tokenizer, keywords_per_document=1, whole_words=True))
    assert keywords <= set().union(*top_words)
    assert np.mean([bool(words & keywords) for words in top_words]) > 0.8  # a length with one keyword is omitted
    assert any(len(tokenizer.tokenize(keyword)) > 1 for keyword in keywords)


@pytest.mark.parametrize(
    "convert",
    [
        iter,
        np.array,
        pd.Series,
        lambda texts: [{"metin": text} for text in texts],
        lambda texts: [*texts, None, ""],
        lambda texts: pd.DataFrame({"year": 2020, "metin": texts}),
        lambda texts: Dataset.from_dict({"metin": texts}),
        lambda texts: Dataset.from_dict({"metin": texts})["metin"],
        lambda texts: Dataset.from_dict({"metin": texts}).to_iterable_dataset(),
    ],
)
def test_every_container_gives_the_same_keywords(word_tokenizer, convert):
    texts = convert(["ve kira", "ve dava dava ceza"])
    keywords = compute_tfidf_keywords(texts, word_tokenizer, keywords_per_document=1, text_field="metin")
    assert keywords == ["kira", "dava"]


def test_truncation_from_an_earlier_tokenizer_call_is_not_applied(word_tokenizer):
    word_tokenizer(["ve", "ve dava"], truncation=True, max_length=3, padding="max_length")
    assert compute_tfidf_keywords(["ve ve kira kira kira"], word_tokenizer, keywords_per_document=1) == ["kira"]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ("kira", "but got a str"),
        ([], "is empty"),
        (["", " "], "no tokens"),
        (["kira", 7], "index 1: .* must be a string, not int"),
        (pd.DataFrame({"metin": ["kira"]}), 'no "text" field'),
    ],
)
def test_invalid_texts_raise_an_error(word_tokenizer, texts, message):
    with pytest.raises(UserError, match=message):
        compute_tfidf_keywords(texts, word_tokenizer)
