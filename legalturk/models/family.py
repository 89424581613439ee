"""The interface of an encoder family. To add one, implement it and add a line to `ENCODER_FAMILIES`.

A family owns no parameters. It computes with those of the `transformers` model, which therefore saves and loads as
usual. Its outputs and gradients must equal those of that model when it is run on one sequence at a time.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn
from transformers import PretrainedConfig, PreTrainedModel
from transformers.utils import ModelOutput

from legalturk.models.batch import PackedBatch
from legalturk.models.execution import ExecutionConfig

# Returns the last hidden states at `batch.output_indices`: [outputs, hidden_size].
Encoder = Callable[[PackedBatch], Tensor]


class Head(NamedTuple):
    """An output layer of a `transformers` model.

    Attributes:
        compute_logits: Takes the model and hidden states [count, hidden_size], and returns [count, classes].
        is_token_level: Whether it reads every output token. Otherwise it reads the first token of each sequence.
        label_name: The argument of the model's `forward` that holds this head's labels.
        output_name: The field of the model's output that holds this head's logits.
    """

    compute_logits: Callable[[Any, Tensor], Tensor]
    is_token_level: bool
    label_name: str = "labels"
    output_name: str = "logits"


class ModelHeads(NamedTuple):
    """The heads of a `transformers` model class, at most one per level, and the class that its `forward` returns."""

    output_class: type[ModelOutput]
    heads: tuple[Head, ...]
    is_masked_lm: bool = False


class EncoderFamily(ABC):
    """An architecture that runs on packed batches.

    Attributes:
        display_name: Its name in messages.
        config_class: The configuration class of a new model.
        masked_lm_class: The model class for masked language modeling.
        sentence_pair_class: The model class for masked language modeling together with a sentence-pair objective.
        heads: By each model class that the family supports.
    """

    display_name: str
    config_class: type[PretrainedConfig]
    masked_lm_class: type[PreTrainedModel]
    sentence_pair_class: type[PreTrainedModel]
    heads: Mapping[type, ModelHeads]

    @abstractmethod
    def supports(self, config: Any) -> bool:
        """Whether the packed encoder implements every option that `config` sets."""

    @abstractmethod
    def build_encoder(self, model: Any, execution: ExecutionConfig, max_length: int) -> Encoder:
        """Return the packed forward pass of `model.base_model`, for sequences of up to `max_length` tokens."""

    @abstractmethod
    def get_layers(self, model: Any) -> nn.Module:
        """Return the module that holds the transformer layers of `model`."""
