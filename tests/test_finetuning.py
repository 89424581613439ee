"""Fine-tuning runs and their outputs, through `train_finetune.py` and `finetune`."""

import json
import random
import shutil
from itertools import pairwise
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from files import read_jsonl
from processes import run_on_two_ranks
from reference import build_small_bert, compute_gradients, compute_packed_loss
from runs import QUICK, read_losses, read_metrics, read_weights, simulate_interruption
from safetensors.torch import load_file, save_file
from sklearn.metrics import f1_score
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from toy_data import FAST_LEARNING, make_entity_record, write_records
from transformers import (
    AutoConfig,
    AutoModel,
    BertForSequenceClassification,
    BertForTokenClassification,
    TrainerCallback,
    pipeline,
)

from legalturk.annotations.examples import Example
from legalturk.cli.commands import run_finetune_command as finetune_main
from legalturk.cli.configuration import finetuning_settings
from legalturk.errors import UserError
from legalturk.finetuning import run as finetuning_run
from legalturk.finetuning.recipe import build_trainer_settings, select_batch_size, should_freeze_embeddings
from legalturk.models.batch import IGNORE_INDEX, BatchShape
from legalturk.models.execution import ExecutionConfig
from legalturk.prediction import Predictor
from legalturk.tasks import get_task
from legalturk.tasks.base import EncodedSplit
from legalturk.tasks.windows import TextEncoder

TASK_NAMES = ["ner", "multilabel"]


@pytest.mark.parametrize("task", TASK_NAMES)
def test_run_learns_on_an_80_10_10_split_and_its_model_has_no_local_path(toy_data, task):
    run_directory = toy_data.get_trained_run(task)
    test_metrics = read_metrics(run_directory)["test"]
    assert test_metrics["f1"] > 0.95 and {"precision", "recall", "per_label"} <= set(test_metrics)
    sizes = [len(read_jsonl(run_directory / "splits" / f"{name}.jsonl")) for name in ("train", "validation", "test")]
    assert np.divide(sizes, len(toy_data.records[task])) == pytest.approx([0.8, 0.1, 0.1], abs=0.02)
    assert not [file for file in (run_directory / "model").iterdir() if b"gizli" in file.read_bytes()]


def test_checkpoint_with_the_best_validation_score_is_kept(finetune, toy_data):
    diverging_overrides = [
        f"model.init_from={toy_data.get_trained_run('multilabel')}",
        "trainer.learning_rate=1",
        "trainer.warmup_steps=12",
    ]
    overrides = [*toy_data.get_overrides("multilabel", 6), *diverging_overrides, "trainer.eval_steps=1"]
    result = finetune(*overrides, "output_dir=run")
    history = json.loads(Path("run/history.json").read_text())
    scores = {entry["step"]: entry["eval_f1"] for entry in history if "eval_f1" in entry}
    assert result["train"]["kept_step"] == max(scores, key=scores.get)
    assert result["validation"]["f1"] == max(scores.values()) > scores[6]


def compute_pipeline_f1(model_directory, split_file):
    """Return the micro F1 of the `transformers` pipeline with the model's stored thresholds, and those thresholds."""
    classifier = pipeline("text-classification", model=str(model_directory), top_k=None, device="cpu")
    thresholds, records = classifier.model.config.legalturk["thresholds"], read_jsonl(split_file)
    outputs = classifier([record["text"] for record in records])
    probabilities = [{item["label"]: item["score"] for item in output} for output in outputs]
    predicted = [[row[label] >= threshold for label, threshold in thresholds.items()] for row in probabilities]
    expected = [[label in record["labels"] for label in thresholds] for record in records]
    return f1_score(expected, predicted, average="micro"), thresholds


def test_model_and_checkpoints_store_their_own_thresholds_and_validation_does_not_change_the_config(toy_data):
    configs = []

    class ConfigRecorder(TrainerCallback):
        def on_train_begin(self, args, state, control, model, **_):
            configs.append(dict(model.config.legalturk))

        on_evaluate = on_train_begin

    overrides = ["trainer.save_steps=15", "trainer.eval_steps=15", "trainer.save_total_limit=null", "output_dir=run"]
    settings = finetuning_settings(*toy_data.get_overrides("multilabel", 30), *overrides)
    result = finetuning_run.finetune(settings, [ConfigRecorder()])
    assert configs == [configs[0]] * 3

    test_f1, thresholds = compute_pipeline_f1("run/model", "run/splits/test.jsonl")
    assert 0 < result["test"]["f1"] < 1 and set(thresholds.values()) != {0.5}
    assert result["test"]["f1"] == pytest.approx(test_f1)
    history = json.loads(Path("run/history.json").read_text())
    expected_scores = [entry["eval_f1"] for entry in history if "eval_f1" in entry]
    scores, checkpoint_thresholds = zip(
        *(
            compute_pipeline_f1(f"run/checkpoints/checkpoint-{step}", "run/splits/validation.jsonl")
            for step in (15, 30)
        ),
        strict=True,
    )
    assert scores == pytest.approx(expected_scores) and checkpoint_thresholds[0] != checkpoint_thresholds[1]


@pytest.mark.parametrize(
    ("attention", "is_padded"), [("loop", False), ("efficient", False), ("padded", False), ("loop", True)]
)
@pytest.mark.parametrize("task_name", ["ner", "multilabel", "singlelabel"])
def test_losses_and_gradients_equal_those_of_transformers_per_window(toy_data, task_name, attention, is_padded):
    task, rng = get_task(task_name), np.random.default_rng(0)
    examples = [Example(record["text"]) for record in toy_data.records["ner"][:5]]
    windows = task.preprocess(examples, TextEncoder.from_tokenizer(toy_data.tokenizer), 16)
    model_class, targets, class_weights = {
        "ner": (BertForTokenClassification, rng.integers(0, 3, windows.target_count), None),
        "multilabel": (BertForSequenceClassification, rng.random((5, 3)) < 0.5, np.arange(1, 4)),
        "singlelabel": (BertForSequenceClassification, np.eye(3, dtype=bool)[rng.integers(0, 3, 5)], None),
    }[task_name]
    model, split = (
        build_small_bert(model_class, vocab_size=300, num_labels=3),
        EncodedSplit(examples, windows, targets, "abc"),
    )
    source = task.create_batch_source(split)
    # The padded case also checks the validation loss, which needs the logits in the order of the targets.
    indices = np.arange(len(source.get_lengths(0))) if is_padded else rng.permutation(len(source.get_lengths(0)))
    batch = source.collate(0, indices)

    offsets = batch.cu_seqlens.tolist()
    window_logits = [model(batch.input_ids[None, start:end]).logits[0] for start, end in pairwise(offsets)]
    assert len(window_logits) > len(examples)
    if task_name == "ner":
        logits = torch.cat(window_logits)[batch.output_indices]
        expected = cross_entropy(logits, batch.token_labels, ignore_index=IGNORE_INDEX)
        logits = logits[batch.token_labels != IGNORE_INDEX]
    else:
        logits = torch.stack([torch.stack(window_logits)[batch.sequence_labels == index].amax(0) for index in range(5)])
        expected = (
            3 * binary_cross_entropy_with_logits(logits, torch.tensor(targets).float(), pos_weight=torch.arange(1, 4))
            if task_name == "multilabel"
            else cross_entropy(logits, torch.tensor(targets.argmax(axis=1)))
        )

    if is_padded:
        batch = batch._pad_to_shape(BatchShape(*(size + 1 for size in batch.shape)), 16)
        validation_loss = task.compute_validation_loss(split, logits.detach().numpy(), class_weights)
        assert validation_loss == pytest.approx(expected.item(), rel=1e-5)
    loss = compute_packed_loss(task.create_loss(model, ExecutionConfig(attention), split, class_weights), batch)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(compute_gradients(model, loss), compute_gradients(model, expected), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("model_type", "task"), [("electra", "ner"), ("xlm-roberta", "multilabel"), ("modernbert", "ner")]
)
def test_other_architectures_train_and_predict_on_long_text(finetune, legalturk, toy_data, model_type, task):
    token_ids = dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 2)
    config = AutoConfig.for_model(model_type, **toy_data.sizes, **token_ids, pad_token_id=0)
    AutoModel.from_config(config).save_pretrained("other")
    toy_data.tokenizer.save_pretrained("other")
    finetune(*toy_data.get_overrides(task), "model.init_from=other", "output_dir=run")
    Path("a.txt").write_text("dava " * 300)
    assert "padded attention" in finetune.messages
    assert json.loads(legalturk("predict", "run", "a.txt")).keys() == {"id", "entities" if task == "ner" else "clauses"}


@pytest.mark.cuda
@pytest.mark.parametrize("task", TASK_NAMES)
def test_gpu_run_learns_with_default_kernels_and_predicts_like_the_cpu(finetune, toy_data, task):
    cpu_keys = ("trainer.use_cpu", "trainer.bf16")
    overrides = [override for override in toy_data.get_overrides(task, 400) if not override.startswith(cpu_keys)]
    assert finetune(*overrides, *FAST_LEARNING, "output_dir=run")["test"]["f1"] > 0.9
    examples = [Example(record["text"]) for record in toy_data.records[task][:20]]

    def predict_without_scores(device):
        predictions = Predictor("run", device).predict_examples(examples)
        return [{item[:3] if task == "ner" else item for item in prediction} for prediction in predictions]

    assert predict_without_scores("cuda") == predict_without_scores("cpu")


def test_pretraining_run_initializes_the_encoder(pretrain, finetune, toy_data):
    pretrain(*QUICK, "output_dir=pretrained")
    overrides = ["model.init_from=pretrained", "recipe.freeze_embeddings=true", "output_dir=run"]
    finetune(*toy_data.get_overrides("multilabel"), *overrides)
    name = "bert.embeddings.word_embeddings.weight"
    torch.testing.assert_close(read_weights("run")[name], read_weights("pretrained")[name])


def test_head_for_different_labels_is_not_reused(finetune, toy_data):
    initial_run = toy_data.get_trained_run("multilabel")
    renamed_records = [
        {**record, "labels": [f"x{label}" for label in record["labels"]]} for record in toy_data.records["multilabel"]
    ]
    write_records(Path("a.jsonl"), renamed_records)
    for path, is_reused in ((toy_data.directory / "multilabel.jsonl", True), ("a.jsonl", False)):
        result = finetune(
            *toy_data.get_overrides("multilabel", 1), f"model.init_from={initial_run}", f"data.path={path}"
        )
        weight = read_weights(result["output_dir"])["classifier.weight"]
        assert weight.equal(read_weights(initial_run)["classifier.weight"]) == is_reused


def test_explicit_test_set_reports_overlap_and_scores_an_unknown_label_as_a_false_negative(finetune, toy_data):
    rng = random.Random(1)
    new_records = [make_entity_record(rng) for _ in range(7)] + [{"text": "Bu Ankara", "label": [[3, 9, "Yerr"]]}]
    write_records(Path("test.jsonl"), [*toy_data.records["ner"][:3], *new_records])
    metrics = finetune(*toy_data.get_overrides("ner"), "data.test=test.jsonl")["test"]
    assert (metrics["examples"], metrics["seen_examples"], metrics["unseen"]["examples"]) == (11, 3, 8)
    assert metrics["per_label"]["Yerr"] == {"precision": 0, "recall": 0, "f1": 0, "support": 1}
    assert 'test.jsonl, line 11: the label "Yerr" is in no training example' in finetune.messages


def test_long_texts_are_not_truncated_in_training_or_evaluation(finetune, toy_data):
    rng = random.Random(0)
    write_records(Path("a.jsonl"), [make_entity_record(rng, entities=60) for _ in range(10)])
    overrides = ["data.path=a.jsonl", "trainer.num_train_epochs=1", "output_dir=run"]
    result = finetune(*toy_data.get_overrides("ner", -1), *overrides)
    records = read_jsonl("run/splits/train.jsonl")
    token_count = sum(len(toy_data.tokenizer.tokenize(record["text"])) for record in records)
    assert result["train"]["tokens"] > token_count > 8 * 48 * 4
    assert sum(scores["support"] for scores in result["test"]["per_label"].values()) == 60


def test_recipes_select_the_documented_hyperparameters():
    paper = finetuning_settings("task=ner", "data.path=a", "recipe=paper")
    trainer_settings = build_trainer_settings(paper, 500_000, 3907, 768)
    assert select_batch_size(paper, 500_000).size == 128
    assert (trainer_settings["num_train_epochs"], trainer_settings["learning_rate"]) == (1, 4e-5)
    fast = finetuning_settings("task=ner", "data.path=a")
    assert [select_batch_size(fast, row_count).size for row_count in (2000, 600_000)] == [8, 128]
    assert [should_freeze_embeddings(fast, hidden_size) for hidden_size in (128, 768)] == [False, True]


@pytest.mark.parametrize("task", [pytest.param("ner", marks=pytest.mark.slow), "multilabel"])
def test_resumed_run_equals_an_uninterrupted_run(finetune, toy_data, task):
    overrides = [*toy_data.get_overrides(task, 40), "trainer.save_steps=15", "trainer.save_total_limit=null"]
    overrides += ["trainer.eval_steps=15"]
    finetune(*overrides, "output_dir=uninterrupted")
    for step in (30, 40):
        simulate_interruption("uninterrupted", f"step{step}", step)
        result = finetune(*overrides, f"output_dir=step{step}", "resume=true")
        assert result["train"]["resumed_from_step"] == step and result["test"] == read_metrics("uninterrupted")["test"]
        torch.testing.assert_close(read_weights(f"step{step}"), read_weights("uninterrupted"), atol=0, rtol=0)
    assert "the examples was" in finetune.get_error(*overrides, "data.split_seed=1", "output_dir=step30", "resume=true")


@pytest.mark.slow
def test_checkpoints_with_legacy_layer_norm_names_are_fully_restored(finetune, toy_data):
    """Multilingual BERT is published with `LayerNorm.gamma` and `LayerNorm.beta`."""
    shutil.copytree(toy_data.encoder, "legacy")
    weights = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in load_file(toy_data.encoder / "model.safetensors").items()
    }
    save_file(weights, "legacy/model.safetensors")
    overrides = [*toy_data.get_overrides("ner", 20), "model.init_from=legacy", "trainer.save_steps=10"]
    overrides += ["trainer.save_total_limit=null", "trainer.metric_for_best_model=loss"]

    finetune(*overrides, "trainer.greater_is_better=true", "output_dir=first")  # so that the best is not the last
    best_weights = load_file("first/checkpoints/checkpoint-10/model.safetensors")
    torch.testing.assert_close(read_weights("first"), best_weights, atol=0, rtol=0)
    finetune(*overrides, "output_dir=uninterrupted")
    simulate_interruption("uninterrupted", "resumed", 10)
    finetune(*overrides, "output_dir=resumed", "resume=true")
    torch.testing.assert_close(read_weights("resumed"), read_weights("uninterrupted"), atol=0, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("task", TASK_NAMES)
def test_two_ranks_give_the_losses_of_one_rank(finetune, toy_data, task):
    config = AutoConfig.from_pretrained(toy_data.encoder, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    AutoModel.from_pretrained(toy_data.encoder, config=config).save_pretrained("no_dropout")
    toy_data.tokenizer.save_pretrained("no_dropout")
    overrides = [*toy_data.get_overrides(task, 6), "model.init_from=no_dropout", "recipe.keep_best=false"]
    expected = finetune(*overrides, "output_dir=one")
    run_on_two_ranks(*overrides, "trainer.gradient_accumulation_steps=5", "output_dir=two", main=finetune_main)
    assert read_losses("two") == pytest.approx(read_losses("one"), rel=1e-4)
    assert read_metrics("two")["test"]["loss"] == pytest.approx(expected["test"]["loss"], rel=1e-4)


@pytest.mark.slow
def test_optuna_sweep_maximizes_the_validation_score_and_resumes(finetune, toy_data):
    arguments = ["-m", *toy_data.get_overrides("ner", 20), "trainer.save_steps=20", "output_dir=çıktı 1"]
    arguments += ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=3"]
    arguments += ["trainer.learning_rate=tag(log,interval(1e-4,2e-3))"]
    results = finetune(*arguments)
    scores = [result["validation"]["f1"] for result in results]
    best_trial = yaml.safe_load(Path("çıktı 1/optimization_results.yaml").read_text())
    assert best_trial["best_value"] == max(scores) > min(scores)
    assert finetune(*arguments, "resume=true") == results


def test_user_text_is_escaped_in_the_report_and_model_card(finetune, toy_data):
    rng = random.Random(0)
    records = [
        {"text": f"<script>{record['text']}", "labels": [rng.choice(["<b>|x", "y"])]}
        for record in toy_data.records["ner"]
    ]
    write_records(Path("a.jsonl"), records)
    finetune(*toy_data.get_overrides("multilabel"), "data.path=a.jsonl", "output_dir=run")
    report, model_card = Path("run/report.html").read_text(), Path("run/model/README.md").read_text()
    assert "&lt;script&gt;Bu" in report and "&lt;b&gt;|x" in report and "<script" not in report
    assert "<b>" not in model_card and "|x" not in model_card and "verildi" not in model_card


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("task=null", "Name the task and its data"),
        ("data.path=null", "Name the training data"),
        ("task=pos", "Choose from: ner, multilabel"),
        ("task=multilabel", "ner.jsonl, line 1: "),
        ("recipe=slow", "Choose from: fast, paper"),
        ("data.tset=a", "Did you mean data.test?"),
        ("data.test=invalid.conll", "invalid.conll, line 2: "),
        ("data.path=one.conll", "too few labeled examples are left for validation"),
        ("data.validation=unlabeled.conll", "unlabeled.conll: no example has a label"),
        ("data.max_length=49", "more than the model's 48 positions"),
        ("model.init_from=runs/sop/model", "model.init_from=runs/sop/model: no such"),
        ("trainer.push_to_hub=true", "hub.repo_id"),
        ("trainer.metric_for_best_model=auc", "Choose from: loss, precision"),
        ("hub.repo_id=büro/model", "OWNER/NAME"),
    ],
)
def test_invalid_setting_is_rejected_before_a_directory_is_created(finetune, toy_data, override, message):
    for name, content in {"invalid": "a O\nb X\n", "one": "a B-X\n", "unlabeled": "a O\n"}.items():
        Path(f"{name}.conll").write_text(content)
    assert message in finetune.get_error(*toy_data.get_overrides("ner"), override)
    assert not Path("runs").exists()


def run_in_memory(toy_data, task, *overrides, **data_arguments):
    settings = finetuning_settings(*toy_data.get_overrides(task), "data.path=null", *overrides)
    return finetuning_run.finetune(settings, **data_arguments)


def assert_same_result(run_directory, expected_directory):
    torch.testing.assert_close(read_weights(run_directory), read_weights(expected_directory), atol=0, rtol=0)
    for name in ("validation", "test"):
        assert read_metrics(run_directory)[name] == read_metrics(expected_directory)[name]
    for file in Path(expected_directory, "splits").iterdir():
        assert Path(run_directory, "splits", file.name).read_bytes() == file.read_bytes()


@pytest.mark.parametrize(
    ("task", "convert_records"),
    [
        ("ner", list),
        pytest.param("ner", pd.DataFrame, marks=pytest.mark.slow),
        ("multilabel", datasets.Dataset.from_list),
    ],
)
def test_data_in_memory_resumes_a_run_on_the_equivalent_file(finetune, toy_data, task, convert_records):
    overrides = ["trainer.save_steps=2", "trainer.eval_steps=2", "trainer.save_total_limit=null"]
    finetune(*toy_data.get_overrides(task), *overrides, "output_dir=file")
    simulate_interruption("file", "memory", 2)
    overrides += ["output_dir=memory", "resume=true"]
    with pytest.raises(UserError, match="the examples was"):
        run_in_memory(toy_data, task, *overrides, data=convert_records(toy_data.records[task][1:]))
    result = run_in_memory(toy_data, task, *overrides, data=convert_records(toy_data.records[task]))
    assert result["train"]["resumed_from_step"] == 2
    assert_same_result("memory", "file")


@pytest.mark.slow
def test_dataset_dict_and_held_out_arguments_equal_separate_files(finetune, toy_data):
    records = toy_data.records["multilabel"]
    subsets = {"train": records[:200], "dev": records[200:240], "test": records[240:]}
    for name, subset in subsets.items():
        write_records(Path(f"{name}.jsonl"), subset)
    dataset_dict = datasets.DatasetDict({name: datasets.Dataset.from_list(subset) for name, subset in subsets.items()})
    run_in_memory(toy_data, "multilabel", "output_dir=dict", data=dataset_dict)
    # An argument and a setting each replace a split of the DatasetDict.
    dataset_dict["dev"] = dataset_dict["test"] = dataset_dict["train"]
    arguments = {"data": dataset_dict, "validation_data": pd.DataFrame(subsets["dev"])}
    run_in_memory(toy_data, "multilabel", "data.test=test.jsonl", "output_dir=mixed", **arguments)
    paths = ["data.path=train.jsonl", "data.validation=dev.jsonl", "data.test=test.jsonl"]
    finetune(*toy_data.get_overrides("multilabel"), *paths, "output_dir=files")
    assert_same_result("dict", "files")
    assert_same_result("mixed", "files")


@pytest.mark.parametrize(
    ("overrides", "arguments", "message"),
    [
        ([], {}, "Name the training data"),
        (["data.path=a.jsonl"], {"data": [{"text": "a"}]}, "Both data.path and the argument data are set"),
        ([], {"data": {"text": ["a"], "labels": [["x"]]}}, 'no "train" split. Its keys are: text, labels'),
        ([], {"data": []}, "^data: "),
        ([], {"data": [{"text": "a", "labels": ["x"]}], "test_data": ["a"]}, "^test_data, index 0"),
    ],
)
def test_invalid_data_argument_is_rejected(toy_data, overrides, arguments, message):
    with pytest.raises(UserError, match=message):
        run_in_memory(toy_data, "multilabel", *overrides, **arguments)
    assert not Path("runs").exists()
