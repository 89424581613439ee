"""A pre-training run and its output directory, tested through the command."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from reference import compute_reference_loss
from runs import NARROW, QUICK, SCRIPT, read_metrics, read_weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoModelForMaskedLM, AutoModelForPreTraining, BertConfig, BertModel, TrainerCallback

from legalturk.cli.commands import run_pretrain_command
from legalturk.cli.configuration import pretraining_settings
from legalturk.pretraining import run
from legalturk.pretraining.data import SAMPLE_PATH
from legalturk.pretraining.preparation import prepare_inputs

FILL_MASK_SCRIPT = """
import sys
from transformers import pipeline
print(pipeline("fill-mask", model=sys.argv[1])("Oy birliğiyle [MASK] verildi.")[0]["token_str"])
assert "legalturk" not in sys.modules
"""


@pytest.mark.slow
def test_the_readme_command_trains_a_model_that_fills_a_mask():
    process = subprocess.run(
        [sys.executable, SCRIPT, "objective=mlm_tfidf20"], capture_output=True, text=True, check=True
    )
    (run_directory,) = Path("runs").iterdir()
    result = json.loads(process.stdout)
    assert result == {"output_dir": str(run_directory), **read_metrics(run_directory)}
    assert result["validation"]["mlm_loss"] < result["validation"]["mlm_loss_start"] - 0.3
    filenames = {path.name for path in run_directory.iterdir()}
    assert {"model", "checkpoints", "config.yaml", "report.html", "keywords.txt"} <= filenames
    for expected in ("2 layers x 128", "bundled sample", f"{result['corpus']['tokens']:,} tokens", "tokens/s", " left"):
        assert expected in process.stderr
    assert process.stderr.splitlines()[-1].startswith("step "), "a library wrote to stderr after the last step"
    fill_mask = subprocess.run(
        [sys.executable, "-c", FILL_MASK_SCRIPT, run_directory / "model"], capture_output=True, text=True
    )
    assert fill_mask.stdout.strip() == "karar", fill_mask.stderr


@pytest.mark.parametrize(
    ("objective", "class_name"), [("mlm_tfidf20", "BertForMaskedLM"), ("sop", "BertForPreTraining")]
)
def test_the_exported_model_gives_the_reported_loss_in_transformers(pretrain, objective, class_name):
    overrides = [*NARROW, f"objective={objective}", "trainer.max_steps=10", "trainer.bf16=false"]
    reported_loss = pretrain(*overrides, "trainer.use_cpu=true", "output_dir=run")["validation"]["loss"]
    auto_class = AutoModelForPreTraining if objective == "sop" else AutoModelForMaskedLM
    model, loading_info = auto_class.from_pretrained("run/model", output_loading_info=True)
    assert model.config.architectures == [class_name] and not any(loading_info.values())
    assert model.config.hidden_dropout_prob == 0.1  # the default for fine-tuning, although the recipe uses 0
    source = prepare_inputs(pretraining_settings(*overrides)).validation_source
    batch = source.collate(0, np.arange(len(source)))
    assert compute_reference_loss(model, batch).item() == pytest.approx(reported_loss, rel=1e-5)


def test_a_step_of_three_micro_batches_equals_one_reference_gradient_step(pretrain):
    overrides = [*NARROW[:3], "objective=nsp", "tokens_per_step=100000", "trainer.max_steps=1", "trainer.optim=sgd"]
    overrides += ["trainer.learning_rate=1", "trainer.warmup_steps=0", "trainer.weight_decay=0", "trainer.bf16=false"]
    overrides += ["trainer.max_grad_norm=0", "trainer.gradient_accumulation_steps=3", "trainer.use_cpu=true"]
    overrides += ["recipe.embedding_rate_factor=1"]
    result = pretrain(*overrides, "output_dir=run")
    inputs = prepare_inputs(pretraining_settings(*overrides))
    inputs.initialize_model()
    batch = inputs.train_source.collate(0, np.arange(len(inputs.train_source)))
    compute_reference_loss(inputs.model, batch).backward()
    expected = {name: (parameter - parameter.grad).detach() for name, parameter in inputs.model.named_parameters()}
    torch.testing.assert_close(read_weights("run"), expected)
    assert result["train"]["tokens"] == len(batch.input_ids)


def test_model_initialization_depends_only_on_the_seed_and_leaves_the_global_generator_unchanged():
    def create_weights(global_seed, seed):
        rng_state = torch.manual_seed(global_seed).get_state()
        inputs = prepare_inputs(pretraining_settings(*NARROW, f"seed={seed}"))
        inputs.initialize_model()
        assert torch.equal(torch.get_rng_state(), rng_state)
        return torch.nn.utils.parameters_to_vector(inputs.model.parameters())

    weights = create_weights(global_seed=0, seed=0)
    assert torch.equal(create_weights(global_seed=1, seed=0), weights)
    assert not torch.equal(create_weights(global_seed=0, seed=1), weights)


def test_the_saved_config_reproduces_the_run(pretrain):
    pretrain(*QUICK, "objective=sop", "recipe=paper", "seed=3", "output_dir=first")
    pretrain("--config-dir", "first", "--config-name", "config", "output_dir=second")
    torch.testing.assert_close(read_weights("second"), read_weights("first"))


def test_the_paper_recipe_has_16_sentences_per_step(pretrain):
    result = pretrain(*NARROW[:3], "recipe=paper")
    store = prepare_inputs(pretraining_settings("recipe=paper")).corpus.train
    sentence_count = sum(len(offsets) - 1 for offsets in store.sentence_offsets())
    assert result["train"]["steps"] == -(-sentence_count // 16)
    assert result["train"]["tokens"] == result["corpus"]["tokens"] + 2 * sentence_count


def test_a_data_path_defaults_to_the_papers_model_and_tokenizer():
    corpus, sample = pretraining_settings("data.path=corpus"), pretraining_settings()
    assert (corpus.model.num_hidden_layers, corpus.model.hidden_size, corpus.tokenizer) == (12, 768, "berturk")
    assert corpus.trainer["num_train_epochs"] == 1
    assert (sample.model.num_hidden_layers, sample.tokenizer) == (2, "train")


def test_init_from_loads_the_weights_and_the_tokenizer(pretrain):
    pretrain(*QUICK, "output_dir=first")
    pretrain(
        "model.init_from=first", "objective=nsp", "trainer.max_steps=1", "trainer.learning_rate=0", "output_dir=second"
    )
    assert "bert.pooler, cls.seq_relationship" in pretrain.messages
    torch.testing.assert_close(
        {name: read_weights("second")[name] for name in read_weights("first")}, read_weights("first")
    )
    assert Path("second/model/tokenizer.json").read_text() == Path("first/model/tokenizer.json").read_text()
    assert yaml.safe_load(Path("second/config.yaml").read_text())["trainer"]["optim"] == "adamw_torch_fused"


def test_an_fp16_encoder_without_heads_is_trained_in_fp32(pretrain, tokenizer):
    config = BertConfig(vocab_size=640, hidden_size=24, num_hidden_layers=1, max_position_embeddings=64)
    BertModel(config).half().save_pretrained("encoder")
    tokenizer.save_pretrained("encoder")
    pretrain("model.init_from=encoder", "trainer.max_steps=2", "output_dir=run")
    assert "up to 64 tokens" in pretrain.messages
    assert {tensor.dtype for tensor in read_weights("run").values()} == {torch.float32}


@pytest.mark.parametrize("name", ["sözleşmeler/2019", "dava (1), ek=2", "2019", "Ali'nin\\"])
def test_paths_with_special_characters_need_no_quoting(pretrain, name):
    Path(name).mkdir(parents=True)
    Path(name, "kararlar.jsonl").write_bytes(SAMPLE_PATH.read_bytes())
    Path(name, "tez.pdf").touch()
    pretrain(*QUICK, "tokenizer=train", f"data.path={name}", f"output_dir=çıktı/{name}")
    assert read_metrics(f"çıktı/{name}")["train"]["steps"] == 2
    assert "of 25 inputs, 1 are skipped" in pretrain.messages


def test_a_corpus_shorter_than_one_sequence_trains(pretrain, documents):
    Path("a.txt").write_text(documents[0])
    result = pretrain(*NARROW, "tokenizer=train", "data.path=a.txt", "recipe.short_rows=0")
    assert result["train"]["tokens"] == result["corpus"]["tokens"] + 2


def test_the_report_escapes_html_and_the_model_contains_no_local_path(pretrain, tmp_path):
    Path("gizli.txt").write_text("Sanık <script>alert(1)</script> yazdı. " * 200)
    overrides = ["data.path=gizli.txt", "objective.name='<b>x'"]
    pretrain(*QUICK, *overrides, "tokenizer=train", "output_dir=gizli_run")
    pretrain(*overrides, f"model.init_from={tmp_path}/gizli_run/model", "trainer.max_steps=1", "output_dir=run")
    report = Path("run/report.html").read_text()
    assert "&lt; script &gt;" in report and "&lt;b&gt;x" in report and "<b>x" not in report
    assert "<b>" not in Path("run/model/README.md").read_text()
    assert not [file for file in Path("run/model").iterdir() if b"gizli" in file.read_bytes()]


def test_tensorboard_logs_losses_and_throughput(pretrain):
    pretrain(*QUICK, "trainer.report_to=tensorboard", "output_dir=run")
    (events_path,) = Path("run").rglob("events.out.*")
    events = EventAccumulator(str(events_path)).Reload()
    assert [event.step for event in events.Scalars("train/loss")] == [1, 2]
    assert {"train/tokens_per_second", "eval/mlm_loss"} <= set(events.Tags()["scalars"])


def test_callbacks_receive_the_transformers_model_and_can_stop_the_run():
    class StopAtStepThree(TrainerCallback):
        def on_step_end(self, args, state, control, model, **_):
            self.logits = model.eval()(torch.tensor([[2, 7, 3]], device=model.device)).logits
            control.should_training_stop = state.global_step == 3

    callback = StopAtStepThree()
    assert run.pretrain(pretraining_settings(*NARROW), [callback])["train"]["steps"] == 3
    assert callback.logits.shape[:2] == (1, 3)


def test_the_best_checkpoint_is_kept_and_exported(pretrain):
    options = ["load_best_model_at_end=true", "greater_is_better=true", "eval_steps=2", "save_total_limit=1"]
    result = pretrain(*NARROW, "trainer.max_steps=12", *(f"trainer.{option}" for option in options), "output_dir=run")
    history = json.loads(Path("run/history.json").read_text())
    losses = {entry["step"]: entry["eval_loss"] for entry in history[:-1] if "eval_loss" in entry and entry["step"]}
    best_step = max(losses, key=losses.get)
    assert best_step < 12 and result["validation"]["loss"] == pytest.approx(losses[best_step])
    assert Path(f"run/checkpoints/checkpoint-{best_step}").is_dir()


@pytest.mark.slow
def test_a_sweep_gives_each_job_its_directory_and_settings(pretrain):
    results = pretrain(*QUICK, "-m", "objective=nsp,mlm_80_0_20", "seed=0,1", "output_dir=sweep")
    names = [
        f"{2 * index + seed}-objective_{name}-seed_{seed}"
        for index, name in enumerate(["nsp", "mlm_80_0_20"])
        for seed in (0, 1)
    ]
    assert sorted(path.name for path in Path("sweep").iterdir()) == names
    single_run = pretrain(*QUICK, "objective=mlm_80_0_20", "seed=1")
    assert results[3]["validation"] == pytest.approx(single_run["validation"])
    assert results[2]["validation"] != results[3]["validation"]


def test_runs_inside_the_corpus_directory_are_not_read_as_documents(pretrain):
    Path("kararlar.jsonl").write_bytes(SAMPLE_PATH.read_bytes())
    first, second = pretrain("-m", *QUICK, "objective=mlm_tfidf20,mlm_tfidf10", "data.path=.", "tokenizer=train")
    assert first["corpus"] == second["corpus"]


def test_cfg_prints_resolved_values(capsys):
    run_pretrain_command(["--cfg", "job"])
    assert yaml.safe_load(capsys.readouterr().out)["trainer"]["learning_rate"] == 3e-3
