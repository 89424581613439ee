"""Forward passes of `transformers` encoders on batches without padding.

This module is the registry of encoder families. It does not import torch, so that the commands' argument checks and
ONNX prediction can use it.
"""

from dataclasses import dataclass
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from legalturk.models.family import EncoderFamily

# By `config.model_type`. Each class implements `EncoderFamily`.
ENCODER_FAMILIES = {"bert": "legalturk.models.bert:BertFamily"}
DEFAULT_MODEL_TYPE = "bert"

# In these, tokens interact only through attention, which `attention_mask` covers. Convolutions (ConvBERT, MobileBERT),
# pooling (Funnel) and Fourier mixing (FNet) read the padding too, so a model type that is not listed is never padded.
PADDING_INVARIANT_MODEL_TYPES = frozenset(
    {"albert", "bert", "camembert", "distilbert", "electra", "modernbert", "mpnet", "roberta", "xlm-roberta"}
    | {"deberta", "deberta-v2"}  # the optional convolution of v2 reads embeddings that are zero at padded positions
)


@dataclass
class EngineSettings:
    """The `engine.*` keys. They change the speed of a step, never its result. `None` selects automatically."""

    attention: str | None = None
    compile: bool | None = None
    cuda_graphs: bool | None = None


def get_encoder_family(config: Any) -> "EncoderFamily | None":
    """Return the family that runs a model with this `config` on packed batches, or `None` if there is none."""
    if (model_type := getattr(config, "model_type", None)) not in ENCODER_FAMILIES:
        return None
    family = _load_family(ENCODER_FAMILIES[model_type])
    return family if family.supports(config) else None


def get_default_family() -> "EncoderFamily":
    """Return the family of a model that is pre-trained from scratch."""
    return _load_family(ENCODER_FAMILIES[DEFAULT_MODEL_TYPE])


@cache
def _load_family(class_path: str) -> "EncoderFamily":
    return resolve_name(class_path)()
