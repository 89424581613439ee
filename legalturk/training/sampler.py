"""Shuffles examples into optimizer steps, and divides each step into micro-batches for ranks and accumulation.

The examples of a step depend only on the seed, the epoch and the global batch size, never on how it is divided.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from torch.utils.data import Dataset, Sampler

from legalturk.corpus.tokens import lengths_to_offsets
from legalturk.models.batch import PackedBatch

MicroBatchKey = tuple[int, int]  # an epoch, and the index of a micro-batch in it


class BatchSource(Protocol):
    """The training examples of a task. Both methods are pure functions of their arguments."""

    max_length: int

    def get_lengths(self, epoch: int) -> np.ndarray:
        """Return the token count of each example. The number of examples is the same in every epoch."""

    def collate(self, epoch: int, indices: np.ndarray) -> PackedBatch: ...


@dataclass(frozen=True)
class GlobalBatchSize:
    """The size of an optimizer step, over all ranks and micro-batches."""

    size: int
    unit: str  # "tokens", or "rows" for examples, as in `recipe.rows_per_step`

    def measure_examples(self, lengths: np.ndarray) -> np.ndarray:
        """Return the size of each example in `unit`."""
        return lengths if self.unit == "tokens" else np.ones_like(lengths)

    def count_steps(self, lengths: np.ndarray) -> int:
        return math.ceil(self.measure_examples(lengths).sum() / self.size)

    def __str__(self) -> str:
        return f"{self.size:,} {self.unit}"  # stored in run.json


@dataclass(frozen=True)
class _EpochPlan:
    epoch: int
    example_indices: np.ndarray  # shuffled
    offsets: np.ndarray  # [micro-batches + 1], into `example_indices`
    max_tokens: int


class MicroBatchDataset(Dataset[PackedBatch]):
    """Each step as `micro_batch_count` consecutive items.

    A step differs from `batch_size` by less than one example, except that the last step of an epoch may be short.
    """

    def __init__(self, source: BatchSource, batch_size: GlobalBatchSize, micro_batch_count: int, seed: int) -> None:
        self.source, self.batch_size, self.micro_batch_count, self.seed = source, batch_size, micro_batch_count, seed
        self.use_fixed_shapes = False  # for CUDA graphs
        self.steps_per_epoch = batch_size.count_steps(source.get_lengths(0))
        self._first_epoch_size = int(batch_size.measure_examples(source.get_lengths(0)).sum())
        self._plan = self._plan_epoch(0)

    @property
    def max_tokens(self) -> int:
        """The token count of the largest micro-batch in the current epoch."""
        return self._plan.max_tokens

    def __len__(self) -> int:
        return self.steps_per_epoch * self.micro_batch_count

    def __getitem__(self, key: MicroBatchKey) -> PackedBatch:
        epoch, index = key
        if self._plan.epoch != epoch:
            self._plan = self._plan_epoch(epoch)
        start, end = self._plan.offsets[index : index + 2]
        batch = self.source.collate(epoch, self._plan.example_indices[start:end])
        return batch.pad_to_fixed_shape(self.max_tokens, self.source.max_length) if self.use_fixed_shapes else batch

    def _plan_epoch(self, epoch: int) -> _EpochPlan:
        lengths = self.source.get_lengths(epoch)
        order = np.random.default_rng([self.seed, epoch]).permutation(len(lengths))
        cumulative_sizes = lengths_to_offsets(self.batch_size.measure_examples(lengths[order]))
        # The Trainer needs the same step count in every epoch, but random pairs change the token count slightly.
        steps = np.arange(self.steps_per_epoch + 1)
        step_ends = np.minimum(steps * self.batch_size.size / self._first_epoch_size, 1) * cumulative_sizes[-1]
        step_offsets = cumulative_sizes.searchsorted(step_ends.round(), side="right") - 1

        cumulative_tokens = lengths_to_offsets(lengths[order])
        fractional_steps = np.arange(len(self) + 1) / self.micro_batch_count
        micro_batch_ends = np.interp(fractional_steps, steps, cumulative_tokens[step_offsets])
        offsets = cumulative_tokens.searchsorted(micro_batch_ends.round(), side="right") - 1
        return _EpochPlan(epoch, order, offsets, int(np.diff(cumulative_tokens[offsets]).max()))


class DistributedBatchSampler(Sampler[list[MicroBatchKey]]):
    """One rank's micro-batches in the current epoch. It is a batch sampler, which the Trainer can skip on resume."""

    def __init__(
        self, dataset: MicroBatchDataset, rank: int, world_size: int, get_global_step: Callable[[], int]
    ) -> None:
        self._indices = range(rank, len(dataset), world_size)
        self._steps_per_epoch = dataset.steps_per_epoch
        self._get_global_step = get_global_step

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[list[MicroBatchKey]]:
        epoch = self._get_global_step() // self._steps_per_epoch
        return ([(epoch, index)] for index in self._indices)
