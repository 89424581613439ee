"""Tokenizer training and loading, the corpus encoder, and the token cache."""

import json
import stat
import unicodedata
from itertools import accumulate
from pathlib import Path

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer, BertConfig, BertTokenizer

from legalturk.corpus.encoding import CorpusEncoder
from legalturk.corpus.tokenizer import load_backend, load_tokenizer, train_tokenizer
from legalturk.pretraining.data import load_corpus
from legalturk.pretraining.settings import PretrainingDataSettings

VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "Sanık", "öldü", '"', "-", "[", "]", "SEP", "."]


def create_token_cache(train, validation="öldü."):
    Path("train.txt").write_text(train)
    Path("validation.txt").write_text(validation)
    return load_corpus(PretrainingDataSettings("train.txt", "validation.txt", filter=False, cache_dir="cache"))


def load_vocab_txt_tokenizer():
    BertConfig().save_pretrained("vocab_only")
    Path("vocab_only/vocab.txt").write_text("\n".join(VOCABULARY))
    return load_tokenizer("vocab_only")


def test_tokenizer_training_is_deterministic(documents, tokenizer):
    assert len(tokenizer) == 600
    for _ in range(3):
        assert train_tokenizer(lambda: documents, 600).get_vocab() == tokenizer.get_vocab()


def test_trained_tokenizer_is_cased_and_encodes_pairs_like_bert_tokenizer(tokenizer):
    assert tokenizer.decode(tokenizer.encode("SANIK İşçi öldü"), skip_special_tokens=True) == "SANIK İşçi öldü"
    reference = BertTokenizer(tokenizer.get_vocab(), do_lower_case=False)
    assert dict(tokenizer("Dava açıldı.", "[MASK] verildi.")) == dict(reference("Dava açıldı.", "[MASK] verildi."))


def test_normalizer_is_saved_with_tokenizer():
    load_vocab_txt_tokenizer().save_pretrained("saved")
    BertConfig().save_pretrained("saved")
    text = unicodedata.normalize("NFD", "“Sanık” – öldü")
    assert AutoTokenizer.from_pretrained("saved").tokenize(text) == ['"', "Sanık", '"', "-", "öldü"]
    assert BertTokenizer.from_pretrained("saved").tokenize("Sanık öldü") == ["Sanık", "öldü"]
    assert load_tokenizer("saved").backend_tokenizer.to_str() == load_tokenizer("vocab_only").backend_tokenizer.to_str()


def test_load_backend_equals_backend_of_load_tokenizer(tokenizer):
    load_vocab_txt_tokenizer().save_pretrained("saved")
    tokenizer.save_pretrained("trained")
    BertTokenizer(tokenizer.get_vocab()).save_pretrained("reference")
    for name in ("vocab_only", "saved", "trained", "reference"):
        assert load_backend(name).to_str() == load_tokenizer(name).backend_tokenizer.to_str()


def test_special_tokens_in_documents_are_encoded_as_text():
    (tokens,) = (
        create_token_cache("Sanık [SEP] öldü").get_or_tokenize(load_vocab_txt_tokenizer()).train.iter_documents()
    )
    assert [VOCABULARY[token] for token in tokens] == ["Sanık", "[", "SEP", "]", "öldü"]


def test_saved_truncation_is_disabled():
    load_vocab_txt_tokenizer().save_pretrained("saved")
    path = Path("saved/tokenizer.json")
    truncation = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    path.write_text(json.dumps({**json.loads(path.read_text()), "truncation": truncation}))
    assert create_token_cache("öldü " * 50).get_or_tokenize(load_tokenizer("saved")).train.num_tokens == 50


def test_token_cache_is_private_and_keyed_by_content(tokenizer):
    first_path = create_token_cache("Sanık öldü").get_or_tokenize(tokenizer).train.path
    modification_time = first_path.stat().st_mtime_ns
    assert stat.S_IMODE(first_path.parent.stat().st_mode) == 0o700
    assert (
        create_token_cache("Sanık öldü").get_or_tokenize(tokenizer).train.path.stat().st_mtime_ns == modification_time
    )
    assert create_token_cache("öldü Sanık").get_or_tokenize(tokenizer).train.path != first_path
    assert create_token_cache("Sanık öldü").get_or_tokenize(load_vocab_txt_tokenizer()).train.path != first_path


WORDS = st.text("aeıİkrsş.,'“–…7\u0307\u4e2d[]", min_size=1, max_size=12) | st.sampled_from(["karar", "x" * 200])
SENTENCES = st.lists(WORDS, min_size=1, max_size=6).map(" ".join)


@given(st.lists(st.lists(SENTENCES, min_size=1, max_size=4), min_size=1, max_size=4), st.booleans())
def test_corpus_encoder_matches_tokenizer_with_and_without_word_cache(tokenizer, documents, uses_word_cache):
    encoder = CorpusEncoder(tokenizer.backend_tokenizer.to_str())
    assert encoder.uses_word_cache
    encoder.uses_word_cache = uses_word_cache
    texts = pa.array(["\n\n".join(document) for document in documents])
    expected = [tokenizer(document, add_special_tokens=False)["input_ids"] for document in documents]
    for _ in range(2):  # the second iteration reads the word cache
        encoded = encoder.encode(texts)
        assert encoded.tokens.tolist() == [
            token for document in expected for sentence_ids in document for token in sentence_ids
        ]
        assert set(encoded.sentence_offsets) == {
            0,
            *accumulate(len(sentence_ids) for document in expected for sentence_ids in document),
        }
        assert set(encoded.document_offsets) == {0, *accumulate(sum(map(len, document)) for document in expected)}


def test_multiword_added_token_disables_word_cache(tokenizer):
    tokenizer_json = json.loads(tokenizer.backend_tokenizer.to_str())
    phrase = {**tokenizer_json["added_tokens"][0], "id": 600, "content": "oy birliği", "special": False}
    encoder = CorpusEncoder(json.dumps({**tokenizer_json, "added_tokens": [*tokenizer_json["added_tokens"], phrase]}))
    assert encoder.encode(pa.array(["oy birliği"])).tokens.tolist() == [600]
