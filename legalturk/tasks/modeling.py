"""The parts of the tasks that need torch: packed batches of windows, and a loss that is pooled over windows."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from legalturk.corpus.tokens import lengths_to_offsets
from legalturk.models.batch import IGNORE_INDEX, PackedBatch
from legalturk.models.execution import ExecutionConfig
from legalturk.models.packed_model import PackedModel
from legalturk.tasks.windows import WindowBatch, Windows, concatenate_ranges
from legalturk.training.losses import Loss

# Keys of `PackedBatch.counts`. Checkpoints store their totals.
WORD_COUNT_KEY = "words"
EXAMPLE_COUNT_KEY = "examples"

type LossFunction = Callable[[Tensor, Tensor, Tensor | None], Tensor]  # as `Task.compute_losses`


def pack_windows(
    batch: WindowBatch, output_labels: np.ndarray | int, sequence_labels: np.ndarray | int, counts: Mapping[str, int]
) -> PackedBatch:
    """`output_labels` is [outputs] and `sequence_labels` is [windows]. Either may be one value for all."""
    token_labels = np.full(len(batch.input_ids), IGNORE_INDEX)
    token_labels[batch.output_mask] = output_labels
    sequence_labels = np.full(len(batch.lengths), sequence_labels)
    token_type_ids = np.zeros_like(batch.input_ids)
    return PackedBatch.pack(batch.input_ids, token_type_ids, batch.lengths, token_labels, sequence_labels, counts)


def compute_window_logits(packed_model: PackedModel, batch: WindowBatch) -> np.ndarray:
    """Return the logits at `batch.output_mask`: [outputs, classes]."""
    packed_batch = pack_windows(batch, output_labels=0, sequence_labels=IGNORE_INDEX, counts={})
    (logits,) = packed_model.compute_logits(packed_batch.to(packed_model.model.device))
    # Packing gives one unlabeled output to a window that has none.
    return logits.cpu()[packed_batch.token_labels != IGNORE_INDEX].numpy()


def compute_mean_loss(
    loss_function: LossFunction, logits: np.ndarray, targets: np.ndarray, class_weights: np.ndarray | None
) -> float:
    """Evaluate `loss_function` on the CPU in float64."""
    target_dtype = torch.long if _has_class_indices(targets, logits.shape[1]) else torch.float64
    losses = loss_function(
        torch.as_tensor(logits, dtype=torch.float64),
        torch.as_tensor(targets, dtype=target_dtype),
        None if class_weights is None else torch.as_tensor(class_weights, dtype=torch.float64),
    )
    return losses.mean().item()


def _has_class_indices(targets: np.ndarray, class_count: int) -> bool:
    """Other integer targets are multi-hot vectors or regression values, which losses take as floats."""
    return class_count > 1 and targets.ndim == 1 and np.issubdtype(targets.dtype, np.integer)


class WindowBatchSource:
    """A `BatchSource` whose rows are windows with a label per word, so a long text spans several steps."""

    def __init__(self, windows: Windows, word_labels: np.ndarray) -> None:
        self.max_length = windows.max_length
        self._windows, self._word_labels = windows, word_labels

    def get_lengths(self, epoch: int) -> np.ndarray:
        return self._windows.lengths

    def collate(self, epoch: int, indices: np.ndarray) -> PackedBatch:
        batch = self._windows.collate(indices)
        labels = self._word_labels[batch.target_indices]
        return pack_windows(batch, labels, IGNORE_INDEX, {WORD_COUNT_KEY: len(labels)})


class ExampleBatchSource:
    """A `BatchSource` whose rows are examples with all their windows. `sequence_labels` holds the example indices."""

    def __init__(self, windows: Windows) -> None:
        self.max_length = windows.max_length
        self._windows = windows
        self._lengths = np.diff(lengths_to_offsets(windows.lengths)[windows.window_offsets])

    def get_lengths(self, epoch: int) -> np.ndarray:
        return self._lengths

    def collate(self, epoch: int, indices: np.ndarray) -> PackedBatch:
        offsets = self._windows.window_offsets
        batch = self._windows.collate(concatenate_ranges(offsets[indices], offsets[indices + 1] - offsets[indices]))
        return pack_windows(batch, IGNORE_INDEX, batch.target_indices, {EXAMPLE_COUNT_KEY: len(indices)})


class PooledWindowLoss(Loss):
    """The loss of batches from `ExampleBatchSource`. An example's logits are the maximum over its windows."""

    loss_normalizer_keys = (EXAMPLE_COUNT_KEY,)
    targets: Tensor  # [examples, classes], or class indices: [examples]
    class_weights: Tensor | None  # [classes]

    def __init__(
        self,
        model: PreTrainedModel,
        execution: ExecutionConfig,
        max_length: int,
        loss_function: LossFunction,
        targets: np.ndarray,
        class_weights: np.ndarray | None,
    ) -> None:
        super().__init__(model, execution, max_length)
        self._loss_function, self._reduction = loss_function, "amax"
        self._target_dtype = torch.long if _has_class_indices(targets, model.config.num_labels or 1) else torch.float32
        self.register_buffer("targets", torch.as_tensor(targets), persistent=False)
        weights = None if class_weights is None else torch.as_tensor(class_weights).float()
        self.register_buffer("class_weights", weights, persistent=False)

    def prepare_for_verification(self) -> None:
        super().prepare_for_verification()
        self._reduction = "mean"  # rounding could change which window has the maximum, and so the gradient

    def forward(self, batch: PackedBatch) -> Tensor:
        """All shapes depend only on the number of windows, as CUDA graphs require."""
        (logits,) = self.packed_model.compute_logits(batch)
        example_indices = batch.sequence_labels
        is_first_window = example_indices.diff(prepend=example_indices[:1] - 1) != 0
        group_indices = (is_first_window.cumsum(0) - 1)[:, None].expand_as(logits)
        pooled = torch.zeros_like(logits).scatter_reduce(0, group_indices, logits, self._reduction, include_self=False)
        targets = self.targets[example_indices.clamp(min=0)].to(self._target_dtype)
        losses = self._loss_function(pooled.gather(0, group_indices), targets, self.class_weights)
        return (losses * (is_first_window & (example_indices != IGNORE_INDEX))).sum()[None]
