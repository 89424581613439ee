"""The logits of any `transformers` encoder for a packed batch."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor

from legalturk.models import get_encoder_family
from legalturk.models.batch import PackedBatch
from legalturk.models.execution import CPU_TOKENS_PER_MICRO_BATCH, PADDED, ExecutionConfig
from legalturk.models.family import Encoder, Head, ModelHeads
from legalturk.models.padded import compute_padded_hidden_states, compute_padded_logits

_GPU_INFERENCE_TOKEN_BUDGET = 16_384


class PackedModel:
    """Runs `model` through its encoder family or, if `execution.attention` is `PADDED`, through its own `forward`.

    Attributes:
        encode: Returns the last hidden states at `batch.output_indices`.
        heads: The heads of `model`. It is empty if no family supports the model's class.
    """

    def __init__(self, model: Any, execution: ExecutionConfig, max_length: int) -> None:
        self.model = model
        family, model_heads = get_encoder_family(model.config), get_model_heads(model)
        self.heads = model_heads.heads if model_heads else ()
        self._is_padded = execution.attention == PADDED
        self.encode: Encoder = (
            partial(compute_padded_hidden_states, model.base_model)
            if family is None or self._is_padded
            else family.build_encoder(model, execution, max_length)
        )

    @property
    def inference_token_budget(self) -> int:
        """The number of tokens per forward pass without gradients."""
        return CPU_TOKENS_PER_MICRO_BATCH if self.model.device.type == "cpu" else _GPU_INFERENCE_TOKEN_BUDGET

    def compute_logits(self, batch: PackedBatch) -> list[Tensor]:
        """Return fp32 logits per head: [outputs, classes] at the token level, and otherwise [sequences, classes]."""
        if self._is_padded or not self.heads:
            return [compute_padded_logits(self.model, batch).float()]
        all_logits = apply_heads(self.model, self.heads, self.encode(batch), batch.cu_seqlens_q)
        return [logits.float() for logits in all_logits]


def get_model_heads(model: Any) -> ModelHeads | None:
    """Return the heads of `model`, or `None` if no family supports its class. A subclass may have another `forward`."""
    family = get_encoder_family(getattr(model, "config", None))
    return family.heads.get(type(model)) if family else None


def apply_heads(model: Any, heads: Sequence[Head], hidden_states: Tensor, cu_seqlens_q: Tensor) -> list[Tensor]:
    """Return the logits of each head.

    `hidden_states` are those at `PackedBatch.output_indices`: [outputs, hidden_size]. `cu_seqlens_q` has the offset of
    each sequence in them, as in flash attention.
    """
    logits = []
    for head in heads:
        if head.is_token_level:
            logits.append(head.compute_logits(model, hidden_states))
        else:
            # A batch that is padded to a fixed shape can end in sequences of length 0, whose offset is out of range.
            first_indices = cu_seqlens_q[:-1].clamp(max=len(hidden_states) - 1)
            logits.append(head.compute_logits(model, hidden_states.index_select(0, first_indices)))
    return logits
