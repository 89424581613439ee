"""A sequence's logits do not depend on the other sequences of its batch."""

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForTokenClassification

from legalturk.models import PADDING_INVARIANT_MODEL_TYPES
from legalturk.models.batch import IGNORE_INDEX, PackedBatch
from legalturk.models.padded import compute_padded_logits
from legalturk.prediction import Predictor

LENGTHS = np.array([9, 20, 5, 9])
MODEL_OPTIONS = {
    "convbert": {"embedding_size": 32},
    "deberta-v2": {"conv_kernel_size": 3},
    "distilbert": {"hidden_dim": 64},
    "mobilebert": {"embedding_size": 16, "intra_bottleneck_size": 16},
    "modernbert": dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 2),
}


def build_model(model_type, vocab_size=50):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    options = {"vocab_size": vocab_size, "pad_token_id": 1, **sizes, **MODEL_OPTIONS.get(model_type, {})}
    config = AutoConfig.for_model(model_type, id2label=dict(enumerate(["O", "B-X", "I-X"])), **options)
    model = AutoModelForTokenClassification.from_config(config).eval()
    for parameter in model.parameters():  # biases too, which start at zero
        parameter.data += 0.2 * torch.randn_like(parameter)
    return model


def build_batch():
    input_ids = np.random.default_rng(0).integers(3, 50, LENGTHS.sum())
    zeros = np.zeros_like(input_ids)
    return PackedBatch.pack(input_ids, zeros, LENGTHS, zeros, np.full(len(LENGTHS), IGNORE_INDEX), {})


def compute_unbatched_logits(model, batch):
    return torch.cat([model(input_ids=ids[None]).logits[0] for ids in batch.input_ids.split(LENGTHS.tolist())])


@pytest.mark.parametrize(
    "model_type", [*sorted(PADDING_INVARIANT_MODEL_TYPES), "convbert", "mobilebert", "nystromformer"]
)
def test_batched_logits_equal_unbatched_logits(model_type):
    model, batch = build_model(model_type), build_batch()
    expected = compute_unbatched_logits(model, batch)
    torch.testing.assert_close(compute_padded_logits(model, batch), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable`")
def test_convbert_gradients_equal_unbatched_gradients_with_gradient_checkpointing():
    reference, model, batch = build_model("convbert"), build_model("convbert"), build_batch()
    compute_unbatched_logits(reference, batch).square().mean().backward()
    model.gradient_checkpointing_enable()
    for module in model.train().modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    compute_padded_logits(model, batch).square().mean().backward()
    for parameter, expected in zip(model.parameters(), reference.parameters(), strict=True):
        torch.testing.assert_close(parameter.grad, expected.grad, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_convbert_predictions_do_not_depend_on_the_batch_in_torch_or_onnx(legalturk, toy_data):
    build_model("convbert", len(toy_data.tokenizer)).save_pretrained("convbert")
    toy_data.tokenizer.save_pretrained("convbert")
    legalturk("export", "convbert", "--out", "onnx", "--data", toy_data.directory / "ner.jsonl")
    texts = [record["text"] for record in toy_data.records["multilabel"][:20]]

    def flatten_entities(predictions):
        entities = [entity for prediction in predictions for entity in prediction["entities"]]
        return [entity[key] for entity in entities for key in ("start", "end", "score")]

    for predictor in (Predictor("convbert", "cpu", fp32=True), Predictor("onnx")):
        expected = flatten_entities(map(predictor.predict, texts))
        assert expected and flatten_entities(predictor.predict_texts(texts)) == pytest.approx(expected, abs=2e-4)
