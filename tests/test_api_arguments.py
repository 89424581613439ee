"""Public functions reject an argument of the wrong type, and say what to pass instead."""

import pandas as pd
import pytest
import torch
from datasets import Dataset, DatasetDict
from transformers import RobertaConfig, RobertaForMaskedLM

import legalturk
from bias.language_models import probing
from legalturk.pretraining.initialization import initialize_weights

COLUMNS = {"text": ["Dava reddedildi.", "Karar onandı."]}
DATASET = Dataset.from_dict(COLUMNS)
TABLES = [COLUMNS, pd.DataFrame(COLUMNS), DATASET, DatasetDict(train=DATASET), DATASET.to_iterable_dataset()]


def test_predictor_rejects_tables_and_accepts_their_columns(finetune, toy_data):
    finetune(*toy_data.get_overrides("multilabel", 1), "output_dir=run")
    predictor = legalturk.Predictor("run", "cpu", fp32=True)
    for table in TABLES:
        with pytest.raises(TypeError, match="Pass one column of strings"):
            predictor.predict_texts(table)
    for table in TABLES[:3]:
        assert len(list(predictor.predict_texts(table["text"]))) == 2
    with pytest.raises(TypeError, match="use predict_texts"):
        predictor.predict(COLUMNS["text"])
    with pytest.raises(TypeError, match="Pass the text of each record"):
        predictor.predict_texts(DATASET.to_list())


def test_collator_rejects_a_table_of_keywords(toy_data):
    for table in TABLES[1:]:
        with pytest.raises(legalturk.UserError, match="one column of words"):
            legalturk.DataCollatorForPretraining(toy_data.tokenizer, "mlm_tfidf20", table)


@pytest.mark.parametrize("text", ["Dava reddedildi.", "Dava reddedildi", "Esas 2019/12.3"])
def test_build_corpus_explains_how_to_pass_short_texts(text):
    with pytest.raises(legalturk.UserError, match="pass texts as dicts"):
        legalturk.build_corpus([text], "corpus")


@pytest.mark.parametrize(
    ("name", "factory_name", "overrides"),
    [("pretrain", "pretraining_settings", []), ("finetune", "finetuning_settings", ["task=ner"])],
)
def test_positional_data_is_rejected(name, factory_name, overrides):
    function, settings = getattr(legalturk, name), getattr(legalturk, factory_name)(*overrides)
    for data in (*TABLES, COLUMNS["text"], "data.jsonl"):
        with pytest.raises(TypeError, match=rf"Write {name}\({factory_name}\("):
            function(data)
        with pytest.raises(TypeError, match=rf"{name}\(settings, data=dataset\)"):
            function(settings, data)


def build_roberta():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    return RobertaForMaskedLM(RobertaConfig(vocab_size=10, **sizes)).eval()


def test_initialization_rejects_another_architecture():
    with pytest.raises(legalturk.UserError, match="only BERT, not model_type=roberta"):
        initialize_weights(build_roberta(), "counted", store=None, vocab_size=10)


@torch.inference_mode()
def test_probe_supports_a_second_encoder_family(monkeypatch):
    monkeypatch.setattr(probing, "get_encoder_family", lambda config: object())
    model, input_ids = build_roberta(), (0, 5, 6, 2)
    (log_probs,) = probing._predict_masked_tokens(model, [probing._MaskedInput(input_ids, (2,))])
    expected = model(torch.tensor([input_ids])).logits[0, 2].log_softmax(-1)
    assert log_probs[0] == pytest.approx(expected.numpy(), abs=1e-5)
