"""The start-up check, through the commands. The CPU runs the GPU's path on mocks, into which faults are injected."""

import json
import os
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from cuda_mocks import mock_flash_attention
from processes import run_on_two_ranks
from runs import NARROW, assert_same_run, read_losses, read_metrics
from toy_data import FAST_LEARNING

from legalturk.cli.commands import run_pretrain_command as pretrain_main
from legalturk.models import execution
from legalturk.models.attention import EfficientAttention
from legalturk.models.batch import PackedBatch
from legalturk.models.verification import Verification

RUN = [*NARROW, "objective=sop", "trainer.max_steps=3", "trainer.use_cpu=true", "trainer.bf16=true"]
FULL_PATH = ("flash", True, True)


@pytest.fixture
def gpu(flash_on_cpu, graphs_on_cpu, monkeypatch):
    """Makes flash attention, compilation and CUDA graphs the default on the CPU."""
    compiler = SimpleNamespace(raises=False, output_scale=1.0)

    def compile_function(function):
        def call(*arguments):
            if compiler.raises:
                raise RuntimeError("Failed to find C compiler. Please specify via CC environment variable.")
            return compiler.output_scale * function(*arguments)

        return call

    monkeypatch.setattr(torch, "compile", compile_function)
    monkeypatch.setattr(PackedBatch, "pad_to_bucket", lambda batch: batch)  # a GPU does not pad for oneDNN
    monkeypatch.setattr(execution, "supports_flash_attention", lambda *_: True)
    monkeypatch.setattr(execution, "_MIN_FLOP_TO_COMPILE", 0)
    monkeypatch.setattr(execution, "_MIN_STEPS_FOR_CUDA_GRAPHS", 0)
    return SimpleNamespace(flash=flash_on_cpu, graphs=graphs_on_cpu, compiler=compiler)


def get_path(record):
    return record["attention"], record["compile"], record["cuda_graphs"]


def raise_error(*_):
    raise RuntimeError("CUDA error: an illegal memory access was encountered")


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_a_correct_path_passes_and_is_recorded(gpu, pretrain, recipe):
    pretrain(*RUN, f"recipe={recipe}", "output_dir=run")
    record = read_metrics("run")["train"]["execution"]
    assert get_path(record) == FULL_PATH
    assert record["check"]["rejected"] == []
    assert 0 < record["check"]["tolerance_ratio"] < 0.5
    assert "start-up check" not in pretrain.messages


@pytest.mark.parametrize(
    ("component", "fault", "value", "expected_path", "expected_reason"),
    [
        ("graphs", "raises", True, ("flash", True, False), "not permitted when stream is capturing"),
        ("graphs", "freezes_inputs", True, ("flash", True, False), "differs from transformers in fp32"),
        ("compiler", "raises", True, ("flash", False, True), "Failed to find C compiler"),
        ("compiler", "output_scale", 1.03, ("flash", False, True), "differs from transformers in fp32"),
        ("flash", "raises", True, ("efficient", False, False), "no kernel image"),
        ("flash", "score_scale", 1.1, ("efficient", False, False), "differs from transformers in fp32"),
        ("flash", "query_gradient_scale", 1.1, ("efficient", False, False), "layer.*.attention.self.query differs"),
        ("flash", "output_scale", float("nan"), ("efficient", False, False), "the loss is not finite"),
    ],
)
def test_a_faulty_feature_is_dropped_and_the_run_learns_as_in_fp32(
    gpu, pretrain, component, fault, value, expected_path, expected_reason
):
    pretrain(*RUN, "trainer.bf16=false", "engine.attention=loop", "output_dir=reference")
    setattr(getattr(gpu, component), fault, value)
    pretrain(*RUN, "output_dir=run")
    record = read_metrics("run")["train"]["execution"]
    assert get_path(record) == expected_path
    assert get_path(record["check"]["rejected"][0]) == FULL_PATH
    assert expected_reason in record["check"]["rejected"][-1]["reason"]
    assert expected_reason in pretrain.messages
    assert f"Continuing with {expected_path[0]} attention" in pretrain.messages
    assert read_losses("run") == pytest.approx(read_losses("reference"), rel=0.005)


def test_the_last_fallback_is_plain_transformers(gpu, pretrain, monkeypatch):
    pretrain(*RUN, "trainer.bf16=false", "engine.attention=loop", "output_dir=reference")
    gpu.flash.raises = True
    monkeypatch.setattr(EfficientAttention, "__call__", raise_error)
    pretrain(*RUN, "output_dir=run")
    record = read_metrics("run")["train"]["execution"]
    assert [get_path(rejected) for rejected in record["check"]["rejected"]] == [
        FULL_PATH,
        ("flash", True, False),
        ("flash", False, True),
        ("flash", False, False),
        ("efficient", False, False),
    ]
    assert record["attention"] == "padded"
    assert read_losses("run") == pytest.approx(read_losses("reference"), rel=0.005)


@pytest.mark.parametrize(
    ("key", "component"),
    [("engine.cuda_graphs=true", "graphs"), ("engine.compile=true", "compiler"), ("engine.attention=flash", "flash")],
)
def test_a_requested_feature_that_fails_is_an_error(gpu, pretrain, key, component):
    getattr(gpu, component).raises = True
    message = pretrain.get_error(*RUN, key, "output_dir=run")
    assert "failed the start-up check: it raised RuntimeError" in message
    assert f"Remove {key}" in message
    assert not Path("run").exists()


def test_a_requested_feature_survives_the_failure_of_another(gpu, pretrain):
    gpu.flash.raises = True
    assert get_path(pretrain(*RUN, "engine.compile=true")["train"]["execution"]) == ("efficient", True, False)


def test_a_corrupted_cuda_context_ends_with_the_keys_that_avoid_it(gpu, pretrain, monkeypatch):
    def corrupt_context(*_):
        monkeypatch.setattr(torch.nn.Embedding, "forward", raise_error)
        raise_error()

    monkeypatch.setattr(torch.cuda, "CUDAGraph", corrupt_context)
    message = pretrain.get_error(*RUN)
    assert "illegal memory access" in message
    assert "engine.cuda_graphs=false" in message


def test_running_out_of_memory_drops_no_feature(gpu, pretrain, monkeypatch):
    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(torch.cuda, "CUDAGraph", raise_out_of_memory)
    assert "gradient_accumulation_steps=2" in pretrain.get_error(*RUN)


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_the_check_changes_neither_weights_nor_random_state(gpu, pretrain, monkeypatch, large_corpus, recipe):
    """On a corpus large enough for the counted initialization, which draws random numbers after the check."""
    keys = [*RUN, f"recipe={recipe}", "recipe.dropout=0.2", f"data.path={large_corpus}", "tokenizer=train"]
    pretrain(*keys, "output_dir=checked")
    monkeypatch.setattr("legalturk.training.run.verify_training", lambda _, path, *__: Verification(path))
    pretrain(*keys, "output_dir=unchecked")
    assert (
        read_metrics("checked")["train"]["execution"]["check"]
        and not read_metrics("unchecked")["train"]["execution"]["check"]
    )
    assert_same_run("checked", "unchecked")


def test_the_check_compiles_the_graphs_that_training_uses(flash_on_cpu, pretrain, monkeypatch):
    """With dropout, sentences of any length and a short last batch, the three functions are compiled once each."""
    graph_counts = []
    counters = torch._dynamo.utils.counters
    monkeypatch.setattr(execution, "supports_flash_attention", lambda *_: True)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager", fullgraph=True))
    monkeypatch.setattr(
        "legalturk.training.run._log_run_summary", lambda *_: graph_counts.append(counters["stats"]["unique_graphs"])
    )
    counters.clear()
    pretrain(*NARROW[:3], "objective=sop", "recipe=paper", "trainer.use_cpu=true", "engine.compile=true")
    assert [*graph_counts, counters["stats"]["unique_graphs"]] == [3, 3]


def run_with_a_faulty_kernel_on_rank_1(arguments):
    execution.supports_flash_attention = lambda *_: True
    with mock_flash_attention() as mock:
        mock.score_scale = 1.1 if os.environ["RANK"] == "1" else 1.0
        pretrain_main(arguments)
        Path(f"flash_calls_{os.environ['RANK']}").write_text(str(len(mock.dropout_ps)))


def test_all_ranks_drop_a_feature_that_fails_on_one():
    run_on_two_ranks(*RUN, "output_dir=run", main=run_with_a_faulty_kernel_on_rank_1)
    assert read_metrics("run")["train"]["execution"]["attention"] == "efficient"
    assert [Path(f"flash_calls_{rank}").read_text() for rank in (0, 1)] == ["2", "2"]  # the check's two layers


@pytest.mark.parametrize("task", ["ner", "multilabel"])
@pytest.mark.parametrize("score_scale", [1.0, 1.1])
def test_finetuning_is_checked_also_from_a_trained_model_and_across_windows(gpu, finetune, toy_data, task, score_scale):
    gpu.flash.score_scale = score_scale
    keys = [
        *toy_data.get_overrides(task, 2),
        *FAST_LEARNING,
        f"model.init_from={toy_data.get_trained_run(task)}",
        "data.max_length=12",
    ]
    record = finetune(*keys, "trainer.bf16=true")["train"]["execution"]
    assert get_path(record) == (FULL_PATH if score_scale == 1 else ("efficient", False, False))


@pytest.mark.parametrize("task", ["ner", "multilabel"])
@pytest.mark.parametrize(("fault", "value"), [("raises", False), ("raises", True), ("output_scale", 1.05)])
def test_prediction_checks_its_logits(flash_on_cpu, legalturk, toy_data, monkeypatch, task, fault, value):
    def predict_spans():
        (items,) = (
            items for items in json.loads(legalturk("predict", model, "a.txt", *options)).values() if items != "a.txt"
        )
        return [(item["start"], item["end"], item.get("label") or item["labels"]) for item in items]

    model, options = toy_data.get_trained_run(task), ["--fp32", "--device", "cpu"]
    Path("a.txt").write_text("\n\n".join(record["text"] for record in toy_data.records[task][:5]))
    expected = predict_spans()
    monkeypatch.setattr(execution, "supports_flash_attention", lambda *_: True)
    setattr(flash_on_cpu, fault, value)
    assert predict_spans() == expected
    assert ("Continuing with efficient attention" in legalturk.messages) == bool(value)
    assert (len(flash_on_cpu.dropout_ps) > 2) == (not value)  # the check alone makes two calls
