"""The start-up check of a training run: the loss and gradients of one small batch, on copies of the model."""

import copy
import gc
import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from accelerate.utils import gather_object
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import AutoModel, PretrainedConfig, PreTrainedModel, TrainingArguments, enable_full_determinism

from legalturk.models import EngineSettings
from legalturk.models.batch import IGNORE_INDEX, PackedBatch
from legalturk.models.execution import HALF_DTYPES, PADDED, ExecutionConfig
from legalturk.models.verification import NamedTensors, Verification, verify_execution
from legalturk.training.cuda_graphs import GraphedBackward, forbid_synchronization
from legalturk.training.losses import Loss
from legalturk.training.sampler import GlobalBatchSize, MicroBatchDataset

_MAX_TOKENS = 2048
_MAX_EXAMPLES = 8
_CANDIDATE_EXAMPLES = 10_000
# A loss scale keeps fp16 gradients from underflowing. It grows with the batch, up to a limit against overflow.
_LOSS_SCALE, _MAX_LOSS_SCALE = 128, 8192


def verify_training(
    build_loss: Callable[[ExecutionConfig], Loss],
    execution: ExecutionConfig,
    settings: EngineSettings,
    args: TrainingArguments,
    dataset: MicroBatchDataset,
) -> Verification:
    """Select the run's execution path. Every rank calls this. The model and the RNG states are left unchanged."""
    if not execution.needs_verification:
        return Verification(execution)
    device, source, autocast_dtype = args.device, dataset.source, HALF_DTYPES.get(args.mixed_precision)
    indices = _select_examples(source.get_lengths(0), min(_MAX_TOKENS, dataset.max_tokens))
    small_batch = source.collate(0, indices)
    # Repeated up to the size of a real batch. The mean loss is the same, and the kernels are the ones that the run
    # will use: the compiler tunes them for the first size that it sees.
    repeats = dataset.max_tokens // small_batch.shape.token_count if len(indices) > 1 else 1
    full_batch, reversed_batch = (source.collate(0, np.tile(order, repeats)) for order in (indices, indices[::-1]))

    def copy_loss(candidate: ExecutionConfig) -> Loss:
        loss_module = copy.deepcopy(build_loss(candidate)).to(device)
        loss_module.prepare_for_verification()
        _randomize_weights(loss_module.model)
        return loss_module

    def compute_reference(dtype: torch.dtype) -> NamedTensors:
        loss_module = copy_loss(ExecutionConfig(PADDED)).eval()
        loss_module.model.to(dtype)
        loss = (
            loss_module(small_batch.to(device)) * _compute_loss_weights(loss_module, small_batch, _LOSS_SCALE)
        ).sum()
        loss.backward()
        return _collect_outputs(loss_module.model, loss, _LOSS_SCALE)

    def compute_outputs(candidate: ExecutionConfig) -> NamedTensors:
        loss_module = copy_loss(candidate).train()
        batch = small_batch if candidate.attention == PADDED else full_batch
        loss_scale = min(_LOSS_SCALE * batch.shape.token_count // small_batch.shape.token_count, _MAX_LOSS_SCALE)
        loss_weights = _compute_loss_weights(loss_module, batch, loss_scale)

        def compute_loss(inputs: PackedBatch, weights: Tensor) -> Tensor:
            with torch.autocast(device.type, autocast_dtype, enabled=autocast_dtype is not None):
                return (loss_module(inputs) * weights).sum()

        if candidate.cuda_graphs:
            first, second = (
                inputs.pad_to_fixed_shape(dataset.max_tokens, source.max_length) for inputs in (reversed_batch, batch)
            )
            loss = _replay_on_second_batch(compute_loss, loss_module, first.to(device), second, loss_weights)
        else:
            (loss := compute_loss(batch.to(device), loss_weights)).backward()
        return _collect_outputs(loss_module.model, loss, loss_scale)

    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        if args.full_determinism:  # the Trainer will select the deterministic kernels
            enable_full_determinism(args.seed)
        verification = verify_execution(
            execution, settings, args.mixed_precision, compute_reference, compute_outputs, gather_object
        )
    if device.type == "cuda":
        gc.collect()
        torch.cuda.empty_cache()
    return verification


def verify_encoder(config: PretrainedConfig, execution: ExecutionConfig, args: TrainingArguments) -> Verification:
    """As `verify_training`, for an encoder with this `config` on random tokens. It needs neither a head nor data."""
    if not execution.needs_verification:
        return Verification(execution)
    source = _RandomBatchSource(config)
    dataset = MicroBatchDataset(source, GlobalBatchSize(_MAX_TOKENS, "tokens"), micro_batch_count=1, seed=0)
    # Evaluation calls this without gradients, and a forward pass under autocast.
    with torch.random.fork_rng([]), torch.enable_grad(), torch.autocast(args.device.type, enabled=False):
        model = AutoModel.from_config(copy.deepcopy(config), dtype=torch.float32)
        build_loss = partial(_HiddenStateLoss, model, max_length=source.max_length)
        return verify_training(build_loss, execution, EngineSettings(), args, dataset)


class _RandomBatchSource:
    def __init__(self, config: PretrainedConfig) -> None:
        self.max_length = min(config.max_position_embeddings, 512)
        self._lengths = np.geomspace(self.max_length, 3, _MAX_EXAMPLES).astype(int)
        limits = np.array([config.vocab_size, config.hidden_size])[:, None, None]
        self._input_ids, self._labels = np.random.default_rng(0).integers(
            limits, size=(2, _MAX_EXAMPLES, self.max_length)
        )
        self._labels[:, 1::2] = IGNORE_INDEX

    def get_lengths(self, epoch: int) -> np.ndarray:
        return self._lengths

    def collate(self, epoch: int, indices: np.ndarray) -> PackedBatch:
        lengths = self._lengths[indices]
        token_mask = np.arange(self.max_length) < lengths[:, None]
        input_ids, labels = self._input_ids[indices][token_mask], self._labels[indices][token_mask]
        counts = {"labels": int((labels != IGNORE_INDEX).sum())}
        return PackedBatch.pack(
            input_ids, np.zeros_like(input_ids), lengths, labels, np.full(len(indices), IGNORE_INDEX), counts
        )


class _HiddenStateLoss(Loss):
    """Cross-entropy with the hidden states as logits."""

    loss_normalizer_keys = ("labels",)

    def forward(self, batch: PackedBatch) -> Tensor:
        return cross_entropy(self.packed_model.encode(batch).float(), batch.token_labels, reduction="sum")[None]


@torch.no_grad()
def _randomize_weights(model: PreTrainedModel) -> None:
    """Draw seeded weights that make the gradients sensitive to a wrong kernel, and insensitive to rounding.

    A new model attends uniformly and has zero biases, which hides wrong attention scores and a missing bias.
    The gradient of a fine-tuned one rests on its least certain example, and so on the rounding of one logit.
    """
    generator = torch.Generator(model.device).manual_seed(0)
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1:
            parameter.normal_(mean=float(name.endswith("weight")), std=0.05, generator=generator)
        else:
            gain = 1.5 if name.endswith(("query.weight", "key.weight")) else 0.5
            parameter.normal_(std=gain / parameter.size(1) ** 0.5, generator=generator)


def _select_examples(lengths: np.ndarray, max_tokens: int) -> np.ndarray:
    """Indices of examples that cover the range of `lengths`, longest first. The shortest is always among them."""
    by_length = np.argsort(lengths[:_CANDIDATE_EXAMPLES], kind="stable")
    shortest, *others = by_length[np.unique(np.linspace(0, len(by_length) - 1, _MAX_EXAMPLES).astype(int))]
    selected, token_count = [], lengths[shortest]
    for index in reversed(others):
        if token_count + lengths[index] <= max_tokens:
            selected.append(index)
            token_count += lengths[index]
    return np.array([*selected, shortest])


def _compute_loss_weights(loss_module: Loss, batch: PackedBatch, loss_scale: int) -> Tensor:
    return torch.tensor(
        [loss_scale / max(batch.counts[key], 1) for key in loss_module.loss_normalizer_keys],
        device=loss_module.model.device,
    )


def _replay_on_second_batch(
    compute_loss: Callable[[PackedBatch, Tensor], Tensor],
    loss_module: Loss,
    first: PackedBatch,
    second: PackedBatch,
    loss_weights: Tensor,
) -> Tensor:
    """Capture on `first` and other weights, so that an input that was captured as a constant gives a wrong result."""
    compute_loss(first, loss_weights).backward()  # compilation synchronizes, so it comes first
    with forbid_synchronization(loss_weights.device):
        compute_loss(first, loss_weights).backward()
    loss_module.zero_grad()
    backward = GraphedBackward(compute_loss, loss_module.parameters())
    backward(first, 2 * loss_weights)
    loss_module.zero_grad()
    return backward(second, loss_weights)


def _collect_outputs(model: PreTrainedModel, loss: Tensor, loss_scale: int) -> NamedTensors:
    """The gradients of a module are concatenated over all layers, and those of the heads over all heads.

    A global norm would hide an error in the small gradients of attention. A norm per parameter would fail on those
    that hold only rounding noise, such as that of the key bias, which is zero in exact arithmetic.
    """
    gradients, base_parameter_ids = defaultdict(list), set(map(id, model.base_model.parameters()))
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            is_head = id(parameter) not in base_parameter_ids or "pooler." in name
            module_name = "the heads" if is_head else re.sub(r"\.\d+\.", ".*.", name).rpartition(".")[0]
            gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            gradients[f"the gradient of {module_name}"].append(gradient.flatten().float() / loss_scale)
    concatenated = {name: torch.cat(parts) for name, parts in gradients.items()}
    return {"the loss": loss.detach().float() / loss_scale, **concatenated}
