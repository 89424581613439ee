"""BERT on packed batches. The last layer and the heads run on the output tokens only."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, linear
from torch.utils.checkpoint import checkpoint
from transformers import (
    BertConfig,
    BertForMaskedLM,
    BertForPreTraining,
    BertForSequenceClassification,
    BertForTokenClassification,
    BertModel,
)
from transformers.modeling_outputs import MaskedLMOutput, SequenceClassifierOutput, TokenClassifierOutput
from transformers.models.bert.modeling_bert import BertForPreTrainingOutput

from legalturk.models.attention import ATTENTION_CLASSES, Attention
from legalturk.models.batch import PackedBatch
from legalturk.models.dropout import dropout
from legalturk.models.execution import ExecutionConfig
from legalturk.models.family import Encoder, EncoderFamily, Head, ModelHeads


def _compute_masked_lm_logits(model: Any, hidden_states: Tensor) -> Tensor:
    return model.cls.predictions(hidden_states)


def _compute_pair_logits(model: Any, hidden_states: Tensor) -> Tensor:
    return model.cls.seq_relationship(model.bert.pooler(hidden_states[:, None]))


def _compute_token_logits(model: Any, hidden_states: Tensor) -> Tensor:
    return model.classifier(model.dropout(hidden_states))


def _compute_sequence_logits(model: Any, hidden_states: Tensor) -> Tensor:
    return model.classifier(model.dropout(model.bert.pooler(hidden_states[:, None])))


_PRETRAINING_HEADS = (
    Head(_compute_masked_lm_logits, is_token_level=True, output_name="prediction_logits"),
    Head(
        _compute_pair_logits,
        is_token_level=False,
        label_name="next_sentence_label",
        output_name="seq_relationship_logits",
    ),
)
_HEADS: dict[type, ModelHeads] = {
    BertForMaskedLM: ModelHeads(
        MaskedLMOutput, (Head(_compute_masked_lm_logits, is_token_level=True),), is_masked_lm=True
    ),
    BertForPreTraining: ModelHeads(BertForPreTrainingOutput, _PRETRAINING_HEADS, is_masked_lm=True),
    BertForTokenClassification: ModelHeads(TokenClassifierOutput, (Head(_compute_token_logits, is_token_level=True),)),
    BertForSequenceClassification: ModelHeads(
        SequenceClassifierOutput, (Head(_compute_sequence_logits, is_token_level=False),)
    ),
}


class BertFamily(EncoderFamily):
    display_name = "BERT"
    config_class = BertConfig
    masked_lm_class = BertForMaskedLM
    sentence_pair_class = BertForPreTraining
    heads = _HEADS

    def supports(self, config: Any) -> bool:
        return getattr(config, "position_embedding_type", "absolute") == "absolute" and not config.is_decoder

    def build_encoder(self, model: Any, execution: ExecutionConfig, max_length: int) -> Encoder:
        return PackedBertEncoder(model.base_model, execution, max_length)

    def get_layers(self, model: Any) -> nn.Module:
        return model.base_model.encoder


class PackedBertEncoder:
    """The forward pass of `bert`, without its pooler."""

    def __init__(self, bert: BertModel, execution: ExecutionConfig, max_length: int) -> None:
        self.bert = bert
        self.execution = execution
        self.max_length = max_length
        # The same two compiled functions serve all layers and all batch shapes. Attention stays outside them, so
        # neither the number of sequences nor its dropout probability causes a recompilation.
        self._project_qkv = execution.compile_function(_project_qkv)
        self._compute_layer_output = execution.compile_function(_compute_layer_output)

    def __call__(self, batch: PackedBatch) -> Tensor:
        """Return the last hidden states at `batch.output_indices`: [outputs, hidden_size]."""
        attention_class = ATTENTION_CLASSES[self.execution.attention]
        output_count, batch = len(batch.output_indices), batch.pad_to_bucket()
        *layers, last_layer = self.bert.encoder.layer
        # As a tensor, a dropout probability is an input of the compiled kernels and not one of their constants.
        to_tensor = cache(partial(torch.full, (), device=batch.input_ids.device))
        run_layer: Callable[..., Tensor] = partial(self._run_layer, to_tensor)
        if self.execution.gradient_checkpointing and self.bert.training:
            run_layer = partial(checkpoint, run_layer, use_reentrant=False)

        embeddings = self.bert.embeddings(batch.input_ids[None], batch.token_type_ids[None], batch.position_ids[None])
        hidden_states = embeddings.squeeze(0).to(_get_residual_dtype(embeddings))
        attend = attention_class(batch.cu_seqlens, batch.cu_seqlens, self.max_length)
        for layer in layers:
            hidden_states = run_layer(layer, hidden_states, attend, None)
        attend = attention_class(batch.cu_seqlens_q, batch.cu_seqlens, self.max_length)
        return run_layer(last_layer, hidden_states, attend, batch.output_indices)[:output_count]

    def _run_layer(
        self,
        to_tensor: Callable[[float], Tensor],
        layer: Any,
        hidden_states: Tensor,
        attend: Attention,
        output_indices: Tensor | None,
    ) -> Tensor:
        """Run a `BertLayer`. With `output_indices`, all tokens are keys and values, and only those are queries."""
        self_attention, is_compiled = layer.attention.self, self.execution.compile and layer.training
        head_count = self_attention.num_attention_heads
        if output_indices is None:
            projected = (self._project_qkv if is_compiled else _project_qkv)(self_attention, hidden_states)
            query, key, value = projected.unflatten(1, (3, head_count, -1)).unbind(1)
        else:
            projected = _apply_linears(hidden_states, [self_attention.key, self_attention.value])
            key, value = projected.unflatten(1, (2, head_count, -1)).unbind(1)
            hidden_states = hidden_states.index_select(0, output_indices)
            query = self_attention.query(hidden_states).unflatten(1, (head_count, -1))
        context = attend(query, key, value, _get_dropout_p(self_attention.dropout)).flatten(1)

        dropout_ps = [_get_dropout_p(block.dropout) for block in (layer.attention.output, layer.output)]
        if is_compiled:
            return self._compute_layer_output(layer, context, hidden_states, *(p and to_tensor(p) for p in dropout_ps))
        return _compute_layer_output(layer, context, hidden_states, *dropout_ps)


def _get_residual_dtype(hidden_states: Tensor) -> torch.dtype:
    """The dtype of the hidden states between layers. Autocast would keep fp32, and convert it for each matmul."""
    device_type = hidden_states.device.type
    # LayerNorm on CPU accumulates its weight gradients in the dtype of its input. In bf16 their error is 5 to 10%.
    is_half = torch.is_autocast_enabled(device_type) and (device_type == "cuda" or not torch.is_grad_enabled())
    return torch.get_autocast_dtype(device_type) if is_half else hidden_states.dtype


def _project_qkv(self_attention: Any, hidden_states: Tensor) -> Tensor:
    return _apply_linears(hidden_states, [self_attention.query, self_attention.key, self_attention.value])


def _apply_linears(hidden_states: Tensor, linears: list[nn.Linear]) -> Tensor:
    """Return the concatenated outputs of `linears`, from one matmul."""
    weight, bias = torch.cat([module.weight for module in linears]), torch.cat([module.bias for module in linears])
    return linear(hidden_states, weight, bias)


def _compute_layer_output(
    layer: Any, context: Tensor, residual: Tensor, attention_dropout_p: float | Tensor, output_dropout_p: float | Tensor
) -> Tensor:
    """Run the part of a `BertLayer` that follows attention."""
    self_output = layer.attention.output
    hidden_states = _add_and_normalize(self_output, self_output.dense(context), residual, attention_dropout_p)
    feed_forward_output = layer.output.dense(layer.intermediate(hidden_states))
    return _add_and_normalize(layer.output, feed_forward_output, hidden_states, output_dropout_p)


def _add_and_normalize(block: Any, update: Tensor, residual: Tensor, dropout_p: float | Tensor) -> Tensor:
    summed, norm = dropout(update, dropout_p) + residual, block.LayerNorm
    weight, bias = norm.weight.to(summed.dtype), norm.bias.to(summed.dtype)
    with torch.autocast(summed.device.type, enabled=False):
        return layer_norm(summed, norm.normalized_shape, weight, bias, norm.eps)


def _get_dropout_p(module: nn.Dropout) -> float:
    return module.p if module.training else 0.0
