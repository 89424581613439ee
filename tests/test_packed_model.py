"""The packed forward pass against `transformers`. Without a GPU, flash attention runs on a CPU mock."""

from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import (
    build_small_bert,
    compute_gradients,
    compute_packed_loss,
    compute_reference_loss,
    make_random_batch,
)
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import BertForMaskedLM, BertForPreTraining

from legalturk.models.attention import ATTENTION_CLASSES
from legalturk.models.dropout import dropout
from legalturk.models.execution import ExecutionConfig
from legalturk.training.losses import MaskedLMLoss

LENGTHS = [17, 1, 40, 3, 40, 8]
both_heads = pytest.mark.parametrize("model_class", [BertForMaskedLM, BertForPreTraining])


def assert_matches_transformers(model_class, execution, lengths=LENGTHS, fixed_shape=False):
    model = build_small_bert(model_class)
    batch = make_random_batch(lengths, pairs=model_class is BertForPreTraining)
    expected = compute_reference_loss(model, batch)
    loss_module = MaskedLMLoss(model, execution, max_length=40)
    loss = compute_packed_loss(loss_module, batch.pad_to_fixed_shape(200, 40) if fixed_shape else batch)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(compute_gradients(model, loss), compute_gradients(model, expected), atol=2e-5, rtol=1e-4)


@both_heads
@pytest.mark.parametrize("attention", ["loop", "efficient"])
@pytest.mark.parametrize("gradient_checkpointing", [False, True])
def test_loss_and_gradients_match_transformers(model_class, attention, gradient_checkpointing):
    assert_matches_transformers(model_class, ExecutionConfig(attention, gradient_checkpointing=gradient_checkpointing))


@both_heads
@pytest.mark.parametrize("fixed_shape", [False, True])
def test_flash_layout_match_transformers(model_class, fixed_shape, flash_on_cpu):
    assert_matches_transformers(model_class, ExecutionConfig("flash"), fixed_shape=fixed_shape)


@both_heads
@pytest.mark.slow
def test_flash_layers_compile_without_a_break(model_class, flash_on_cpu, monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager", fullgraph=True))
    assert_matches_transformers(model_class, ExecutionConfig("flash", compile=True), fixed_shape=True)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=6).filter(lambda lengths: sum(lengths) > 15))
def test_any_lengths_match_transformers(lengths):
    assert_matches_transformers(BertForPreTraining, ExecutionConfig(), lengths)


def test_the_loss_equals_the_one_that_the_model_returns():
    model, batch = build_small_bert(BertForPreTraining), make_random_batch([20], pairs=True)
    labels = torch.full((20,), -100).index_put((batch.output_indices,), batch.token_labels)
    outputs = model(
        batch.input_ids[None],
        None,
        batch.token_type_ids[None],
        labels=labels,
        next_sentence_label=batch.sequence_labels,
    )
    torch.testing.assert_close(compute_packed_loss(MaskedLMLoss(model, ExecutionConfig(), 40), batch), outputs.loss)


@both_heads
def test_mixed_precision_stays_close_to_fp32(model_class):
    model, batch = build_small_bert(model_class), make_random_batch(LENGTHS, pairs=model_class is BertForPreTraining)
    with torch.autocast("cpu", torch.bfloat16):
        loss = compute_packed_loss(MaskedLMLoss(model, ExecutionConfig(), 40), batch)
    assert_close_in_half_precision(model, loss, compute_reference_loss(model, batch))


@both_heads
@given(st.lists(st.integers(1, 40), min_size=1, max_size=6).filter(lambda lengths: sum(lengths) > 15))
def test_bucket_padding_does_not_change_the_gradients(model_class, lengths):
    model, batch = build_small_bert(model_class), make_random_batch(lengths, pairs=model_class is BertForPreTraining)
    with torch.autocast("cpu", torch.bfloat16):
        padded = batch.pad_to_bucket()
        assert padded.pad_to_bucket() is padded
    assert padded.shape.token_count % 8 == padded.shape.output_count % 8 == 0
    loss, expected = (
        compute_packed_loss(MaskedLMLoss(model, ExecutionConfig(), 40), padded),
        compute_reference_loss(model, batch),
    )
    torch.testing.assert_close(compute_gradients(model, loss), compute_gradients(model, expected), atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("lengths", [[161], [192, 7, 333]])
def test_long_sequences_in_bf16_attend_as_in_fp32(lengths):
    torch.manual_seed(0)
    cu_seqlens = torch.tensor([0, *lengths]).cumsum(0)
    qkv = torch.randn(3, sum(lengths), 2, 16).bfloat16()
    qkv[0] += 1  # real scores are then far below zero, so that padding would take all the weight
    qkv[1] -= 1
    grad_output, results = torch.randn(sum(lengths), 2, 16), []
    for name, inputs in [("loop", qkv.clone()), ("efficient", qkv.float())]:
        context = ATTENTION_CLASSES[name](cu_seqlens, cu_seqlens, 512)(*inputs.requires_grad_(), 0.0).float()
        results.append((context, *torch.autograd.grad((context * grad_output).sum(), inputs)[0].float()))
    for actual, expected in zip(*results, strict=True):
        assert (actual - expected).norm() < 0.03 * expected.norm()


@both_heads
@pytest.mark.parametrize("lengths", [[], [5, 6]])
def test_nothing_selected_gives_zero_loss_and_a_gradient_for_every_parameter(model_class, lengths):
    model = build_small_bert(model_class)
    loss = MaskedLMLoss(model, ExecutionConfig(), 40)(make_random_batch(lengths, probability=0)).sum()
    assert loss == 0
    assert all((gradient == 0).all() for gradient in compute_gradients(model, loss).values())


@pytest.mark.parametrize("attention", ["loop", "efficient"])
@pytest.mark.parametrize("key", ["hidden_dropout_prob", "attention_probs_dropout_prob"])
def test_dropout_applies_in_training_only(attention, key):
    model, batch = build_small_bert(BertForMaskedLM, **{key: 0.3}), make_random_batch(LENGTHS)
    model.bert.embeddings.dropout.p = 0  # leaves only the dropout of the packed layers
    loss_module = MaskedLMLoss(model, ExecutionConfig(attention), 40)
    assert loss_module(batch) != loss_module(batch)
    torch.testing.assert_close(compute_packed_loss(loss_module.eval(), batch), compute_reference_loss(model, batch))


def test_flash_attention_is_given_the_dropout(flash_on_cpu):
    loss_module = MaskedLMLoss(
        build_small_bert(BertForMaskedLM, attention_probs_dropout_prob=0.3), ExecutionConfig("flash"), 40
    )
    loss_module(make_random_batch(LENGTHS))
    loss_module.eval()(make_random_batch(LENGTHS))
    assert flash_on_cpu.dropout_ps == [0.3] * 3 + [0.0] * 3


@pytest.mark.parametrize("probability", [0.1, 0.5])
def test_cpu_dropout_drops_the_expected_fraction_and_keeps_the_mean(probability):
    torch.manual_seed(0)
    values = torch.ones(1001, 999, requires_grad=True)
    dropped = dropout(values, probability)
    assert (dropped == 0).float().mean().item() == pytest.approx(probability, abs=0.002)
    assert dropped.max().item() == pytest.approx(1 / (1 - probability), rel=1e-4)
    assert torch.equal(torch.autograd.grad(dropped.sum(), values)[0], dropped)


def assert_close_in_half_precision(model, loss, expected):
    torch.testing.assert_close(loss, expected, atol=0, rtol=0.02)
    actual_gradient, expected_gradient = (
        torch.cat([g.flatten() for g in compute_gradients(model, value).values()]) for value in (loss, expected)
    )
    assert (actual_gradient - expected_gradient).norm() < 0.1 * expected_gradient.norm()


def get_half_dtype(attention):
    return torch.bfloat16 if attention == "flash" else torch.float16


@pytest.mark.cuda
@both_heads
@pytest.mark.parametrize(
    "execution", [ExecutionConfig("flash"), ExecutionConfig("flash", compile=True), ExecutionConfig("efficient")]
)
def test_cuda_kernels_match_transformers(model_class, execution):
    model, batch = (
        build_small_bert(model_class).cuda(),
        make_random_batch(LENGTHS, pairs=model_class is BertForPreTraining),
    )
    packed = batch.pad_to_fixed_shape(200, 40) if execution.attention == "flash" else batch
    with torch.autocast("cuda", get_half_dtype(execution.attention)), sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        loss = compute_packed_loss(MaskedLMLoss(model, execution, 40), packed.to(model.device))
    assert_close_in_half_precision(model, loss, compute_reference_loss(model, batch.to(model.device)))


@pytest.mark.cuda
@pytest.mark.parametrize("attention", ["flash", "efficient"])
def test_cuda_kernels_apply_dropout(attention):
    cu_seqlens = torch.tensor([0, 100, 400], dtype=torch.int32, device="cuda")
    ones = torch.ones(400, 2, 16, device="cuda", dtype=get_half_dtype(attention))
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        context = ATTENTION_CLASSES[attention](cu_seqlens, cu_seqlens, 512)(ones, ones, ones, 0.5).float()
    assert context.std() > 0.02
    assert context.mean().item() == pytest.approx(1, abs=0.02)
