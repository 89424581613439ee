"""The losses of a model's heads on packed batches."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, mse_loss
from transformers import PreTrainedModel

from legalturk.models.batch import IGNORE_INDEX, PackedBatch
from legalturk.models.execution import ExecutionConfig
from legalturk.models.family import Head
from legalturk.models.packed_model import PackedModel, apply_heads

# The values of `config.problem_type`.
SINGLE_LABEL, MULTI_LABEL, REGRESSION = "single_label_classification", "multi_label_classification", "regression"

_NEGLIGIBLE_DROPOUT_P = 1e-12  # drops nothing, but unlike 0 it keeps the compiled kernels that training uses


class Loss(nn.Module, ABC):
    """Computes one or more loss terms of `model`.

    Each term is a sum, never a mean. The trainer divides it by a count over the whole optimizer step, so that the
    gradient does not depend on the number of ranks or micro-batches.

    Attributes:
        loss_normalizer_keys: For each term, the key of `PackedBatch.counts` that divides it.
        lr_multipliers: Multipliers of the learning rate, by the name of a parameter of `model`.
    """

    loss_normalizer_keys: tuple[str, ...]
    lr_multipliers: Mapping[str, float] = {}

    def __init__(self, model: PreTrainedModel, execution: ExecutionConfig, max_length: int) -> None:
        super().__init__()
        self.model = model
        self.execution = execution
        self.packed_model = PackedModel(model, execution, max_length)

    def prepare_for_verification(self) -> None:
        """Make the loss deterministic and smooth in the weights. The start-up check calls this on a copy."""
        for module in self.modules():
            if isinstance(module, nn.Dropout):
                module.p = min(module.p, _NEGLIGIBLE_DROPOUT_P)

    @abstractmethod
    def forward(self, batch: PackedBatch) -> Tensor:
        """Return the summed terms: [len(loss_normalizer_keys)]."""


class MaskedLMLoss(Loss):
    """Cross-entropy at the selected tokens and, if the model has a sentence-pair head, at the pairs."""

    def __init__(self, model: PreTrainedModel, execution: ExecutionConfig, max_length: int) -> None:
        super().__init__(model, execution, max_length)
        self._heads = self.packed_model.heads
        self.loss_normalizer_keys = tuple("selected" if head.is_token_level else "pairs" for head in self._heads)
        self._apply_heads_and_losses = execution.compile_function(_apply_heads_and_losses)

    def forward(self, batch: PackedBatch) -> Tensor:
        batch = batch.pad_to_bucket()
        hidden_states, labels = self.packed_model.encode(batch), self._get_labels(batch)
        return self._apply_heads_and_losses(self.model, self._heads, hidden_states, batch.cu_seqlens_q, *labels)

    def compute_logits(self, batch: PackedBatch) -> list[Tensor]:
        """Return [outputs, vocabulary], and [sequences, 2] if the model has a sentence-pair head."""
        return apply_heads(self.model, self._heads, self.packed_model.encode(batch), batch.cu_seqlens_q)

    def compute_losses(self, logits: Sequence[Tensor], batch: PackedBatch) -> Tensor:
        """Return the summed terms for the result of `compute_logits`. It overwrites them if gradients are disabled."""
        if torch.is_grad_enabled():  # the caller may run several backward passes, or differentiate twice
            pairs = zip(logits, self._get_labels(batch), strict=True)
            return torch.stack([cross_entropy(values.float(), labels, reduction="sum") for values, labels in pairs])
        return _sum_cross_entropies(logits, self._get_labels(batch))

    def _get_labels(self, batch: PackedBatch) -> list[Tensor]:
        return [batch.token_labels if head.is_token_level else batch.sequence_labels for head in self._heads]


class ClassificationLoss(Loss):
    """The loss that `transformers` computes for token classification, or for `config.problem_type` on sequences."""

    def __init__(
        self,
        model: PreTrainedModel,
        execution: ExecutionConfig,
        max_length: int,
        normalizer_keys: tuple[str] = ("labels",),
        is_token_level: bool = True,
    ) -> None:
        super().__init__(model, execution, max_length)
        self.loss_normalizer_keys = normalizer_keys
        self._is_token_level = is_token_level

    def forward(self, batch: PackedBatch) -> Tensor:
        return self.compute_losses(self.compute_logits(batch), batch)

    def compute_logits(self, batch: PackedBatch) -> list[Tensor]:
        return self.packed_model.compute_logits(batch)

    def compute_losses(self, logits: Sequence[Tensor], batch: PackedBatch) -> Tensor:
        if self._is_token_level:
            return cross_entropy(logits[0], batch.token_labels, reduction="sum")[None]
        return compute_classification_loss(logits[0], batch.sequence_labels, self.model.config.problem_type).sum()[None]


def compute_classification_loss(
    logits: Tensor, targets: Tensor, problem_type: str | None, pos_weight: Tensor | None = None
) -> Tensor:
    """Return the loss of each example, summed over its classes.

    Args:
        logits: [examples, classes].
        targets: [examples, classes]. For `SINGLE_LABEL` also class indices: [examples].
        problem_type: `MULTI_LABEL` for binary cross-entropy, `REGRESSION` for the squared error, and otherwise
            cross-entropy.
        pos_weight: [classes], the weights of the positive targets in binary cross-entropy.
    """
    if problem_type == MULTI_LABEL:
        return binary_cross_entropy_with_logits(logits, targets, pos_weight=pos_weight, reduction="none").sum(dim=1)
    if problem_type == REGRESSION:
        return mse_loss(logits, targets.view_as(logits), reduction="none").sum(dim=1)
    return cross_entropy(logits, targets, reduction="none")


def sum_cross_entropy_in_place(logits: Tensor, labels: Tensor) -> Tensor:
    """As `cross_entropy(logits, labels, reduction="sum")`, but it may overwrite `logits`."""
    if logits.device.type != "cpu" or torch.compiler.is_compiling():
        return cross_entropy(logits, labels, reduction="sum")
    return _InPlaceCrossEntropy.apply(logits.float(), labels)


def _apply_heads_and_losses(
    model: Any, heads: Sequence[Head], hidden_states: Tensor, cu_seqlens_q: Tensor, *labels: Tensor
) -> Tensor:
    return _sum_cross_entropies(apply_heads(model, heads, hidden_states, cu_seqlens_q), labels)


def _sum_cross_entropies(logits: Sequence[Tensor], labels: Sequence[Tensor]) -> Tensor:
    return torch.stack([sum_cross_entropy_in_place(*pair) for pair in zip(logits, labels, strict=True)])


class _InPlaceCrossEntropy(torch.autograd.Function):
    """Stores the gradient in the logits. `cross_entropy` allocates three more tensors of their size."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor) -> Tensor:
        is_labeled, targets = (labels != IGNORE_INDEX)[:, None], labels.clamp(min=0)[:, None]
        target_logits = logits.sub_(logits.amax(dim=1, keepdim=True)).gather(1, targets)
        exp_sums = logits.exp_().sum(dim=1, keepdim=True)
        ctx.gradient, ctx.row_scale = logits.scatter_add_(1, targets, -exp_sums).detach(), is_labeled / exp_sums
        return ((exp_sums.log() - target_logits) * is_labeled).sum()

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor, None]:
        gradient = ctx.gradient
        del ctx.gradient  # a second backward pass must fail, and not scale it in place again
        return gradient.mul_(ctx.row_scale * grad_outputs[0]), None
