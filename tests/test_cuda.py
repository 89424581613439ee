"""Whole runs on a GPU. The kernels themselves are compared with `transformers` in test_packed_model.py."""

from pathlib import Path

import pytest
import torch
from processes import build_rank_environments, start_process
from reference import build_small_bert, make_random_batch
from runs import NARROW, read_losses, read_metrics, simulate_interruption
from transformers import BertForMaskedLM

from legalturk.models.attention import FlashAttention
from legalturk.models.execution import ExecutionConfig
from legalturk.training.cuda_graphs import GraphedBackward
from legalturk.training.losses import MaskedLMLoss

pytestmark = pytest.mark.cuda
RUN = [*NARROW, "objective=sop", "trainer.max_steps=60", "trainer.logging_steps=5"]


@pytest.mark.parametrize(
    ("keys", "expected_summary"),
    [
        ([], "bf16, flash attention, CUDA graphs"),
        (["engine.compile=true"], "bf16, flash attention, compiled, CUDA graphs"),
        (["trainer.fp16=true"], "fp16, flash attention"),
        (["trainer.fp16=true", "engine.attention=efficient"], "fp16, efficient attention"),
        (["trainer.gradient_checkpointing=true", "engine.compile=true"], "compiled, activation checkpointing"),
        (["trainer.dataloader_num_workers=2"], "CUDA graphs"),
    ],
)
def test_a_gpu_learns_as_a_cpu_does_in_fp32(pretrain, keys, expected_summary):
    pretrain(*RUN, "trainer.use_cpu=true", "trainer.bf16=false", "output_dir=cpu")
    pretrain(*RUN, *keys, "output_dir=gpu")
    assert expected_summary in pretrain.messages
    assert read_metrics("gpu")["train"]["execution"]["check"]["rejected"] == []
    assert read_losses("gpu") == pytest.approx(read_losses("cpu"), rel=0.01)


@pytest.mark.parametrize(
    ("corrupt_query", "expected_path"),
    [
        (lambda query: query + 0 * query.sum().item(), ("flash", False)),  # synchronizes, so it cannot be captured
        (lambda query: 1.1 * query, ("efficient", False)),
    ],
    ids=["synchronizing", "wrong"],
)
def test_the_start_up_check_drops_a_faulty_kernel(pretrain, monkeypatch, corrupt_query, expected_path):
    pretrain(*RUN, "output_dir=correct")
    attend = FlashAttention.__call__
    monkeypatch.setattr(
        FlashAttention, "__call__", lambda self, query, *rest: attend(self, corrupt_query(query), *rest)
    )
    record = pretrain(*RUN, "output_dir=faulty")["train"]["execution"]
    assert (record["attention"], record["cuda_graphs"]) == expected_path
    assert read_losses("faulty") == pytest.approx(read_losses("correct"), rel=0.01)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("key", ["hidden_dropout_prob", "attention_probs_dropout_prob"])
def test_each_replay_draws_new_dropout_masks(key, compiled):
    model = build_small_bert(BertForMaskedLM, **{key: 0.3}).cuda()
    model.bert.embeddings.dropout.p = 0  # leaves only the engine's dropout
    compute_losses = torch.autocast("cuda", torch.bfloat16)(
        MaskedLMLoss(model, ExecutionConfig("flash", compiled), 40).forward
    )
    backward = GraphedBackward(lambda batch, weights: (compute_losses(batch) * weights).sum(), model.parameters())
    batch, replayed_losses = make_random_batch([17, 40, 30]).pad_to_fixed_shape(200, 40), set()
    for _ in range(5):
        replayed_losses.add(backward(batch, torch.ones(1, device="cuda")).item())
        model.zero_grad()
    assert len(replayed_losses) == 5


def test_attention_dropout_uses_one_mask_in_both_directions():
    """The output is linear in the values, so <grad_output, output> = <grad_value, value> only with the same mask."""
    torch.manual_seed(0)
    cu_seqlens = torch.tensor([0, 100, 100, 400, 400], dtype=torch.int32, device="cuda")  # two sequences are empty
    projected = torch.randn(400, 3, 2, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    output = FlashAttention(cu_seqlens, cu_seqlens, 512)(*projected.unbind(1), 0.5)
    (gradient,) = torch.autograd.grad(output, projected, output.detach())
    expected = output.float().square().sum().item()
    assert (gradient[:, 2].float() * projected[:, 2]).sum().item() == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("task", ["ner", "multilabel"])
@pytest.mark.parametrize("compiled", ["false", "true"])
def test_finetuning_and_prediction_pass_the_start_up_check(finetune, legalturk, toy_data, task, compiled):
    keys = [*toy_data.get_overrides(task), "trainer.use_cpu=false", "trainer.bf16=true", "data.max_length=16"]
    finetune(*keys, "engine.cuda_graphs=true", f"engine.compile={compiled}", "engine.attention=flash", "output_dir=run")
    assert read_metrics("run")["train"]["execution"]["check"]["tolerance_ratio"] < 1
    Path("a.txt").write_text(toy_data.records[task][0]["text"])
    assert legalturk("predict", "run", "a.txt")
    assert "start-up check" not in legalturk.messages


def test_a_resumed_run_draws_the_dropout_of_an_uninterrupted_one(pretrain):
    keys = [*RUN, "recipe.dropout=0.3", "trainer.save_steps=30"]
    pretrain(*keys, "output_dir=uninterrupted")
    simulate_interruption("uninterrupted", "resumed", after_step=30)
    pretrain(*keys, "output_dir=resumed", "resume=true")
    assert read_metrics("resumed")["train"]["resumed_from_step"] == 30
    assert read_losses("resumed") == pytest.approx(read_losses("uninterrupted"), abs=2e-3)


@pytest.mark.parametrize(("backend", "gpu_count"), [("gloo", 1), ("nccl", 2)])
def test_two_ranks_match_one_process(pretrain, backend, gpu_count):
    """NCCL takes one rank per GPU."""
    if torch.cuda.device_count() < gpu_count:
        pytest.skip(f"needs {gpu_count} GPUs")
    keys = [*RUN, f"trainer.ddp_backend={backend}", "output_dir=ranks"]
    processes = [
        start_process(*keys, **(rank | {"LOCAL_RANK": str(index % gpu_count)}))
        for index, rank in enumerate(build_rank_environments())
    ]
    pretrain(*RUN, "output_dir=alone")
    for process in processes:
        process.join(300)
        assert process.exitcode == 0, Path("log.txt").read_text()
    assert read_losses("ranks") == pytest.approx(read_losses("alone"), rel=0.01)


def test_running_out_of_gpu_memory_ends_with_advice(get_pretrain_error, large_corpus):
    keys = [f"data.path={large_corpus}", "tokenizer=train", "model=small", "tokens_per_step=32768"]
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(3e8 / torch.cuda.get_device_properties(0).total_memory)
    try:
        message = get_pretrain_error(*keys, "trainer.max_steps=60")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "ran out of memory" in message
