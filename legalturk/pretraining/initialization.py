"""Weight initializations for a new BERT that skip the plateau at the unigram entropy.

With the default initialization, attention is uniform, and a head needs millions of tokens to learn to attend to
adjacent tokens. Only initial values change here: the architecture is unchanged, and every weight is trained.
"""

import logging
import math
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from legalturk.corpus.tokens import TokenStore
from legalturk.errors import UserError

log = logging.getLogger(__name__)

_NEIGHBOR_OFFSETS = (-1, 1, -2, 2)  # relative positions, for a layer's first heads and for co-occurrence counts

_MAX_POSITION_DIM = 32
# In radians per token. The highest separates adjacent tokens, and the lowest has a period of about 512 tokens.
_MAX_FREQUENCY, _MIN_FREQUENCY = 2.0, 0.012
# The standard deviation is this gain / sqrt(hidden_size). BERT's constant 0.02 is too small for a narrow model.
_INIT_GAIN = 0.7

_PMI_EMBEDDING_SCALE = 3  # keeps early updates from overwriting the PMI embeddings
_PMI_SMOOTHING_COUNT = 4  # a token with this many occurrences gets half of its variance from its PMI vector
_MIN_PMI_TOKEN_COUNT = 10_000  # below this, co-occurrence counts are mostly noise
_MAX_PMI_TOKEN_COUNT = 2**24
_PMI_CHUNK_SIZE = 2**12  # tokens
_MIN_CONTEXT_VOCAB_SIZE = 512  # the most frequent tokens serve as contexts


def initialize_weights(model: Any, method: str, store: TokenStore, vocab_size: int) -> None:
    """Apply `recipe.initialisation` to a new BERT. `vocab_size` is the tokenizer's, and "stock" changes nothing."""
    if method == "stock":
        return
    if model.config.model_type != "bert":
        raise UserError(
            f"recipe.initialisation={method} supports only BERT, not model_type={model.config.model_type}. "
            "Set recipe.initialisation=stock."
        )
    init_local_attention(model, store.count_tokens(vocab_size))
    if method == "counted":
        init_pmi_embeddings(model, sample_tokens(store))


@torch.no_grad()
def init_local_attention(model: Any, token_counts: np.ndarray) -> None:
    """Make the first heads of the lower layers attend to nearby tokens, and set the output bias to log frequencies."""
    config, embeddings = model.config, model.bert.embeddings
    hidden_size, head_dim = config.hidden_size, config.hidden_size // config.num_attention_heads
    position_dim = _get_position_dim(config)
    frequencies = _MAX_FREQUENCY * (_MIN_FREQUENCY / _MAX_FREQUENCY) ** torch.linspace(0, 1, position_dim // 2)

    # The first dimensions are reserved for sinusoidal position embeddings, with a third of the total variance.
    angles = torch.arange(config.max_position_embeddings)[:, None] * frequencies
    sinusoids = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
    embeddings.position_embeddings.weight.zero_()[:, :position_dim] = _INIT_GAIN / position_dim**0.5 * sinusoids
    embeddings.word_embeddings.weight.mul_(_INIT_GAIN / hidden_size**0.5 / config.initializer_range)
    embeddings.word_embeddings.weight[:, :position_dim] = 0
    embeddings.token_type_embeddings.weight.zero_()

    # After LayerNorm, a head's attention score is then the sum of cos(frequency * (relative position - offset)).
    gain = (1.5 * position_dim * head_dim**0.5 / hidden_size) ** 0.5
    layers = model.bert.encoder.layer
    for layer in layers[: max(1, len(layers) // 2)]:
        attention = layer.attention.self
        for start, offset in zip(range(0, hidden_size, head_dim), _NEIGHBOR_OFFSETS, strict=False):
            block = slice(start, start + position_dim), slice(position_dim)
            attention.key.weight[block] += gain * torch.eye(position_dim)
            attention.query.weight[block] += gain * _build_rotation_matrix(offset * frequencies)

    for layer in layers:
        for projection in (layer.attention.self.value, layer.attention.output.dense):
            projection.weight.normal_(std=_INIT_GAIN / hidden_size**0.5)

    # With the unigram distribution in the bias, the tied embeddings need no common direction to encode it.
    smoothed_counts = torch.ones(config.vocab_size)
    smoothed_counts[: len(token_counts)] += torch.as_tensor(token_counts)
    model.cls.predictions.bias.copy_((smoothed_counts / smoothed_counts.sum()).log())


@torch.no_grad()
def init_pmi_embeddings(model: Any, token_ids: np.ndarray) -> None:
    """Mix PMI vectors from `token_ids` into the word embeddings, after `init_local_attention`.

    Rare tokens stay partly random, and unseen tokens stay random.
    """
    if len(token_ids) < _MIN_PMI_TOKEN_COUNT:
        return
    log.info(f"Initializing the word embeddings from co-occurrences in {len(token_ids):,} tokens")
    embeddings = model.bert.embeddings
    word_embeddings = embeddings.word_embeddings.weight[:, _get_position_dim(model.config) :]
    unique_ids, pmi_vectors = compute_pmi_vectors(token_ids, word_embeddings.size(1))
    counts = torch.as_tensor(np.bincount(token_ids)[unique_ids])[:, None]
    pmi_weights, random_vectors = counts / (counts + _PMI_SMOOTHING_COUNT), word_embeddings[unique_ids]
    mean_norm = random_vectors.norm(dim=1).mean()
    word_embeddings[unique_ids] = (
        pmi_weights.sqrt() * pmi_vectors * mean_norm + (1 - pmi_weights).sqrt() * random_vectors
    )
    for embedding in (embeddings.word_embeddings, embeddings.position_embeddings):
        embedding.weight.mul_(_PMI_EMBEDDING_SCALE)


def sample_tokens(store: TokenStore) -> np.ndarray:
    """Return all tokens, or evenly spaced chunks of a corpus above `_MAX_PMI_TOKEN_COUNT`."""
    chunks = (
        document[start : start + _PMI_CHUNK_SIZE]
        for document in store.iter_documents()
        for start in range(0, len(document), _PMI_CHUNK_SIZE)
    )
    return np.concatenate(list(islice(chunks, 0, None, math.ceil(store.num_tokens / _MAX_PMI_TOKEN_COUNT))))


def compute_pmi_vectors(token_ids: np.ndarray, embedding_dim: int) -> tuple[np.ndarray, Tensor]:
    """Return the unique token ids, and a unit vector for each: [unique ids, embedding_dim].

    The vectors are principal components of smoothed pointwise mutual information, as in Levy and Goldberg (2014).
    """
    counts = np.bincount(token_ids)
    unique_ids = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    ranks_by_id = np.zeros(len(counts), np.int32)
    ranks_by_id[unique_ids] = np.arange(len(unique_ids))
    frequency_ranks = ranks_by_id[token_ids]
    shape = len(unique_ids), min(len(unique_ids), max(_MIN_CONTEXT_VOCAB_SIZE, embedding_dim))

    features = normalize(torch.cat([_compute_pmi(frequency_ranks, offset, shape) for offset in _NEIGHBOR_OFFSETS], 1))
    components, singular_values, _ = torch.pca_lowrank(features, q=min(embedding_dim, len(unique_ids)))
    # Without a random rotation, the first dimensions would hold most of the variance.
    rotation = torch.nn.init.orthogonal_(torch.empty(len(singular_values), embedding_dim))
    return unique_ids, normalize(components * singular_values.sqrt() @ rotation)


def _compute_pmi(frequency_ranks: np.ndarray, offset: int, shape: tuple[int, int]) -> Tensor:
    """Return ln(1 + observed / expected count) of each context token at `offset`: [tokens, context tokens]."""
    context_ranks = np.roll(frequency_ranks, -offset)
    is_context = context_ranks < shape[1]
    flat_indices = frequency_ranks[is_context].astype(np.int64) * shape[1] + context_ranks[is_context]
    counts = torch.as_tensor(np.bincount(flat_indices, minlength=math.prod(shape))).view(shape).float()
    expected_counts = counts.sum(dim=1, keepdim=True) * counts.sum(dim=0) / counts.sum()
    return counts.div_(expected_counts.clamp_(min=1e-9)).log1p_()


def _get_position_dim(config: Any) -> int:
    head_dim = config.hidden_size // config.num_attention_heads
    return max(2, min(_MAX_POSITION_DIM, head_dim, config.hidden_size // 4) // 2 * 2)


def _build_rotation_matrix(angles: Tensor) -> Tensor:
    """Return the block-diagonal matrix that advances the phase of each (sin, cos) pair by its angle."""
    cos, sin = angles.cos(), angles.sin()
    return torch.block_diag(*torch.stack([cos, sin, -sin, cos], dim=-1).view(-1, 2, 2))
