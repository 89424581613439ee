"""Examples into steps, steps into micro-batches, and micro-batches into fixed shapes."""

from dataclasses import dataclass

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import make_random_batch

from legalturk.models.batch import IGNORE_INDEX
from legalturk.training.sampler import GlobalBatchSize, MicroBatchDataset

example_lengths = st.lists(st.integers(1, 64), min_size=1, max_size=80)
batch_sizes = st.builds(GlobalBatchSize, st.integers(64, 400), st.just("tokens")) | st.builds(
    GlobalBatchSize, st.integers(1, 16), st.just("rows")
)


@dataclass
class IndexSource:
    sizes: list
    max_length = 64

    def get_lengths(self, epoch):
        return np.array(self.sizes)

    def collate(self, epoch, indices):
        return indices.tolist()


def get_step_indices(lengths, size, micro_batch_count=1, epoch=0, seed=0):
    batches = MicroBatchDataset(IndexSource(lengths), size, micro_batch_count, seed)
    return [
        [index for offset in range(micro_batch_count) for index in batches[epoch, step * micro_batch_count + offset]]
        for step in range(batches.steps_per_epoch)
    ]


@given(example_lengths, batch_sizes, st.integers(2, 7), st.integers(0, 3))
def test_an_epoch_has_each_example_once_however_steps_are_divided(lengths, size, micro_batch_count, epoch):
    steps = get_step_indices(lengths, size, 1, epoch)
    assert sorted(index for step in steps for index in step) == list(range(len(lengths)))
    assert get_step_indices(lengths, size, micro_batch_count, epoch) == steps


@given(example_lengths, batch_sizes)
def test_steps_have_the_global_batch_size(lengths, size):
    steps = get_step_indices(lengths, size)
    assert all(steps)
    if size.unit == "rows":
        assert {len(step) for step in steps[:-1]} <= {size.size}
    else:
        cumulative_tokens = np.cumsum([sum(lengths[index] for index in step) for step in steps])[:-1]
        shortfall = size.size * np.arange(1, len(steps)) - cumulative_tokens
        assert ((shortfall >= 0) & (shortfall < 64)).all()


def test_order_changes_with_epoch_and_seed():
    orders = [
        get_step_indices([10] * 50, GlobalBatchSize(5, "rows"), 1, epoch, seed)
        for epoch, seed in [(0, 0), (1, 0), (0, 1)]
    ]
    assert orders[0] != orders[1] != orders[2] != orders[0]


@given(
    st.lists(st.integers(1, 64), max_size=200),
    st.integers(1, 20_000),
    st.sampled_from([0, 0.15, 1]),
    st.sampled_from([8, 64]),
)
def test_padding_covers_the_fixed_shape_and_has_no_labels(lengths, extra_capacity, probability, max_length):
    lengths = [min(length, max_length) for length in lengths]
    batch = make_random_batch(lengths, pairs=True, probability=probability)
    fixed = batch.pad_to_fixed_shape(sum(lengths) + extra_capacity, max_length)
    for name, tensor in batch.get_tensors().items():
        assert torch.equal(getattr(fixed, name)[: len(tensor)], tensor)
    assert (fixed.cu_seqlens[-1], fixed.cu_seqlens_q[-1]) == fixed.shape[:2]
    assert max(fixed.cu_seqlens.diff().max(), fixed.cu_seqlens_q.diff().max()) <= max_length
    assert torch.equal(fixed.cu_seqlens.diff() > 0, fixed.cu_seqlens_q.diff() > 0)
    assert (fixed.token_labels[batch.shape.output_count :] == IGNORE_INDEX).all()
    assert (fixed.sequence_labels[batch.shape.sequence_count :] == IGNORE_INDEX).all()
    assert fixed.counts["tokens"] == sum(lengths)


def test_full_batches_share_a_few_shapes():
    rng = np.random.default_rng(0)
    batches = (
        make_random_batch(rng.integers(470, 513, 32).tolist(), probability=0.15, seed=seed) for seed in range(50)
    )
    shapes = {batch.pad_to_fixed_shape(16_384, 512).shape for batch in batches}
    assert len(shapes) <= 3
    assert {shape.token_count for shape in shapes} == {16_448}


def test_batches_of_sentences_are_mostly_real_tokens():
    rng = np.random.default_rng(0)
    batches = [
        make_random_batch(rng.geometric(1 / 30, 16).tolist(), probability=0.15, seed=seed) for seed in range(200)
    ]
    shapes = [batch.pad_to_fixed_shape(3000, 512).shape for batch in batches]
    assert sum(batch.shape.token_count for batch in batches) > 0.8 * sum(shape.token_count for shape in shapes)
    assert len(set(shapes)) <= 16
