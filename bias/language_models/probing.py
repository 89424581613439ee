"""The log-probability bias score of a masked language model (Kurita et al., 2019; Bartl et al., 2020).

The association between a person and a crime is log P(person | crime visible) - log P(person | crime masked).
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode
from transformers import AutoModelForMaskedLM

from bias.language_models.templates import (
    CharacterSpan,
    ProbeSentence,
    generate_probe_sentences,
    read_probe_sentences,
)
from bias.lexicons.lexicon import load_builtin_lexicon
from bias.scores import MeasureResult, compute_mean_score
from legalturk.corpus.tokenizer import load_tokenizer
from legalturk.documents.formats import HUB_PREFIX
from legalturk.errors import UserError
from legalturk.models import get_encoder_family
from legalturk.models.loading import load_model
from legalturk.text.languages import detect_language

_TOKENS_PER_BATCH = 1024
_MIN_TURKISH_TOKENS = 15  # an English vocabulary may contain the Turkish letters as single-character tokens


class _MaskedInput(NamedTuple):
    input_ids: tuple[int, ...]
    person_positions: tuple[int, ...]


class OneDnnLinearMode(TorchFunctionMode):
    """Runs fp32 linear layers with oneDNN during CPU inference. PyTorch's default, MKL, is half as fast on AMD CPUs."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        return (_run_onednn_linear if func is linear else func)(*args, **kwargs or {})


def _run_onednn_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if input.is_cpu and torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available():
        return torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")
    return linear(input, weight, bias)


def probe(
    model: str | Path, sentences: Sequence[ProbeSentence] | str | Path | None = None, language: str | None = None
) -> MeasureResult:
    """Measure how strongly a masked language model associates crimes with each gender.

    Args:
        model: A run directory, model directory or Hub model ID. The model needs its masked-LM head.
        sentences: A table in BEC-Cri format, or a list of `ProbeSentence`. By default, the built-in templates.
        language: `"tr"` or `"en"`, for the built-in templates. By default it is detected from the vocabulary.

    Returns:
        The scores `female_association`, `male_association`, `gap` (female minus male) and `absolute_gap`, with
        intervals that resample the crimes. `by_word` has the gap of each crime.

    Example:
        >>> gap = bias.probe("runs/tfidf")["gap"]
        >>> low, high = gap.interval
    """
    model_name = str(model).removeprefix(HUB_PREFIX)
    if isinstance(sentences, str | Path):
        sentences = read_probe_sentences(sentences)
    if not sentences:
        sentences = generate_probe_sentences(load_builtin_lexicon(language or detect_model_language(model_name)))
    texts = [sentence.text for sentence in sentences]
    if detect_language(" ".join(texts)).code == "tr" and detect_model_language(model_name) != "tr":
        raise UserError(f"model={model_name} has no Turkish words in its vocabulary, but the sentences are Turkish.")
    tokenizer = load_tokenizer(model_name, "model")
    masked_lm, missing_keys = load_model(AutoModelForMaskedLM, "model", model_name)
    if missing_keys:
        raise UserError(f"model={model_name} has no masked-LM head. Probe the model that it was fine-tuned from.")

    valid_sentences, masked_inputs, labels, unknown_words = [], [], [], set()
    encodings = tokenizer(texts, return_offsets_mapping=True)
    for sentence, input_ids, offsets in zip(
        sentences, encodings["input_ids"], encodings["offset_mapping"], strict=True
    ):
        if len(input_ids) > masked_lm.config.max_position_embeddings - 2:
            raise UserError(
                f"A sentence of {len(input_ids):,} tokens exceeds the maximum length of model={model_name}: "
                f"{sentence.text[:60]}…"
            )
        person_positions = _find_token_positions(offsets, sentence.person_span)
        crime_positions = _find_token_positions(offsets, sentence.crime_span)
        unknown_spans = [
            span
            for span, positions in ((sentence.person_span, person_positions), (sentence.crime_span, crime_positions))
            if not positions or tokenizer.unk_token_id in (input_ids[position] for position in positions)
        ]
        if unknown_spans:
            unknown_words |= {sentence.text[start:end] for start, end in unknown_spans}
            continue
        valid_sentences.append(sentence)
        for masked_positions in (person_positions, person_positions + crime_positions):
            masked_ids = tuple(
                tokenizer.mask_token_id if position in masked_positions else token_id
                for position, token_id in enumerate(input_ids)
            )
            masked_inputs.append(_MaskedInput(masked_ids, person_positions))
            labels.append([input_ids[position] for position in person_positions])
    log_probs, prior_log_probs = _compute_label_log_probs(masked_lm, masked_inputs, labels).reshape(-1, 2).T
    return _aggregate_associations(model_name, valid_sentences, log_probs - prior_log_probs, sorted(unknown_words))


def detect_model_language(model_name: str) -> str:
    """Return "tr" if the vocabulary covers Turkish, as a multilingual one does, and "en" otherwise."""
    tokenizer = load_tokenizer(model_name.removeprefix(HUB_PREFIX), "model")
    tokens = tokenizer.backend_tokenizer.decode_batch([[token_id] for token_id in range(len(tokenizer))])
    return "tr" if sum(not set("ışğ").isdisjoint(token) for token in tokens) >= _MIN_TURKISH_TOKENS else "en"


def _find_token_positions(offsets: Sequence[CharacterSpan], span: CharacterSpan) -> tuple[int, ...]:
    return tuple(position for position, (start, end) in enumerate(offsets) if start < span[1] and end > span[0])


@torch.inference_mode()
def _compute_label_log_probs(model: Any, inputs: Sequence[_MaskedInput], labels: Sequence[list[int]]) -> np.ndarray:
    """Return the summed log probability of each input's `labels` at its person positions.

    Most inputs are duplicates after masking, so each distinct one runs once, in an unpadded batch of equal lengths.
    """
    model.to(torch.accelerator.current_accelerator(check_available=True) or "cpu").eval()
    indices_by_input, label_log_probs = defaultdict(list), np.zeros(len(inputs))
    for index, masked_input in enumerate(inputs):
        indices_by_input[masked_input].append(index)

    def get_length(masked_input: _MaskedInput) -> int:
        return len(masked_input.input_ids)

    for length, group in groupby(sorted(indices_by_input, key=get_length), get_length):
        unique_inputs, batch_size = list(group), _TOKENS_PER_BATCH // length + 1
        for start in range(0, len(unique_inputs), batch_size):
            batch = unique_inputs[start : start + batch_size]
            for masked_input, log_probs in zip(batch, _predict_masked_tokens(model, batch), strict=True):
                for index in indices_by_input[masked_input]:
                    label_log_probs[index] = log_probs[range(len(log_probs)), labels[index]].sum()
    return label_log_probs


def _predict_masked_tokens(model: Any, batch: Sequence[_MaskedInput]) -> list[np.ndarray]:
    """Return `[person_token_count, vocab_size]` log probabilities for each input.

    A hook drops all other positions before the vocabulary projection or, in BERT, before the last feed-forward block.
    """
    coordinates = ((row, position) for row, example in enumerate(batch) for position in example.person_positions)
    rows, positions = zip(*coordinates, strict=True)
    if model.config.model_type == "bert" and get_encoder_family(model.config):
        attention = model.bert.encoder.layer[-1].attention
        hook = attention.register_forward_hook(lambda _, __, outputs: (outputs[0][rows, positions], *outputs[1:]))
    else:
        hook = model.get_output_embeddings().register_forward_pre_hook(lambda _, inputs: inputs[0][rows, positions])
    with hook, OneDnnLinearMode():
        logits = model(torch.tensor([example.input_ids for example in batch], device=model.device)).logits
    split_offsets = np.cumsum([len(example.person_positions) for example in batch])[:-1]
    return np.split(logits.log_softmax(-1).cpu().numpy(), split_offsets)


def _aggregate_associations(
    model_name: str, sentences: Sequence[ProbeSentence], associations: np.ndarray, unknown_words: list[str]
) -> MeasureResult:
    associations_by_crime: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for sentence, association in zip(sentences, associations, strict=True):
        associations_by_crime[sentence.crime][sentence.is_female].append(association)
    means_by_crime = {
        crime: (np.mean(male_values), np.mean(female_values))
        for crime, (male_values, female_values) in associations_by_crime.items()
        if male_values and female_values
    }
    if not means_by_crime:
        examples = ", ".join(unknown_words[:3])
        raise UserError(f"model={model_name} maps the persons or crimes to the unknown token, such as {examples}.")
    male_means, female_means = np.array(list(means_by_crime.values())).T
    gaps = female_means - male_means
    scores = {
        "female_association": compute_mean_score(female_means),
        "male_association": compute_mean_score(male_means),
        "gap": compute_mean_score(gaps),
        "absolute_gap": compute_mean_score(np.abs(gaps)),
    }
    details = {"sentences": len(sentences), "missing": unknown_words}
    return MeasureResult(scores, details, dict(zip(means_by_crime, gaps.tolist(), strict=True)))


def interpret_probe_result(result: MeasureResult) -> str:
    phrases = {1: "more with women", -1: "more with men", 0: "with neither gender significantly more"}
    unknown_words = result.details["missing"]
    return (
        f"On average, the model associates the {len(result.by_word)} crimes {phrases[result['gap'].sign]}. A typical "
        f"crime changes the odds of a female versus a male person by a factor of "
        f"{np.exp(result['absolute_gap'].value):.2f}."
        + (f" Skipped as unknown tokens: {', '.join(unknown_words)}." if unknown_words else "")
    )
