"""`PackedTrainer` against `transformers.Trainer`, on the same model, data and arguments."""

import copy
import json
import os
import pickle
from functools import partial, wraps
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from processes import build_rank_environments, start_process
from reference import build_small_bert
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    BertForMaskedLM,
    BertForPreTraining,
    BertForQuestionAnswering,
    BertForSequenceClassification,
    BertForTokenClassification,
    DataCollatorWithFlattening,
    EarlyStoppingCallback,
    RobertaConfig,
    RobertaForTokenClassification,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)
from transformers.models.bert.modeling_bert import BertOutput

from legalturk import PackedTrainer
from legalturk.models import execution
from legalturk.models.bert import PackedBertEncoder

PADDING_VALUES = {"input_ids": 0, "attention_mask": 0, "token_type_ids": 0, "labels": -100}
MODEL_BUILDERS = {
    "masked_lm": partial(build_small_bert, BertForMaskedLM),
    "sentence_pairs": partial(build_small_bert, BertForPreTraining),
    "tokens": partial(build_small_bert, BertForTokenClassification, num_labels=3),
    "single_label": partial(build_small_bert, BertForSequenceClassification, num_labels=3),
    "multi_label": partial(build_small_bert, BertForSequenceClassification, num_labels=3),
    "regression": partial(build_small_bert, BertForSequenceClassification, num_labels=1),
}
all_tasks = pytest.mark.parametrize("task", MODEL_BUILDERS)


def make_dataset(task, lengths=(9, 3, 21, 14, 2, 30, 6, 11, 5, 17, 8, 4)):
    rng, examples = np.random.default_rng(0), []
    for length in lengths:
        example = {"input_ids": rng.integers(1, 50, length), "token_type_ids": rng.integers(0, 2, length)}
        example["attention_mask"] = np.ones(length, int)
        if task in ("masked_lm", "sentence_pairs", "tokens"):
            is_labeled = (rng.random(length) < 0.4) | (np.arange(length) == length - 1)
            example["labels"] = np.where(is_labeled, rng.integers(0, 3, length), -100)
        else:
            targets = {
                "single_label": rng.integers(3),
                "multi_label": rng.integers(0, 2, 3),
                "regression": rng.random(),
            }
            example["label"] = np.asarray(targets[task], int if task == "single_label" else np.float32)
        if task == "sentence_pairs":
            example["next_sentence_label"] = rng.integers(2)
        examples.append(example)
    return examples


def collate(examples, padding_side="right"):
    batch = {}
    for name in examples[0]:
        values = [torch.as_tensor(example[name]) for example in examples]
        if name in PADDING_VALUES:
            batch[name] = pad_sequence(values, True, PADDING_VALUES[name], padding_side)
        else:
            batch["labels" if name == "label" else name] = torch.stack(values)
    return batch


def build_trainer(trainer_class, task, model=None, arguments=None, **options):
    defaults = {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 5, "num_train_epochs": 1}
    defaults |= {"optim": "sgd", "learning_rate": 0.05, "max_grad_norm": 0, "logging_steps": 1, "use_cpu": True}
    defaults |= {"save_strategy": "no", "disable_tqdm": True, "output_dir": trainer_class.__name__}
    dataset = make_dataset(task)
    options = {"train_dataset": dataset, "eval_dataset": dataset, "data_collator": collate, **options}
    model = None if "model_init" in options else model or MODEL_BUILDERS[task]()
    return trainer_class(model, TrainingArguments(**defaults | (arguments or {})), **options)


def train(*args, **kwargs):
    """Return the logged losses and the final weights."""
    trainer = build_trainer(*args, **kwargs)
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return torch.tensor(losses), trainer.model.state_dict()


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=5e-5, rtol=1e-4, check_device=False)


@pytest.fixture
def packed_batches(monkeypatch):
    """The batches that the packed encoder has run."""
    batches, run_encoder = [], PackedBertEncoder.__call__
    monkeypatch.setattr(
        PackedBertEncoder, "__call__", lambda self, batch: batches.append(batch) or run_encoder(self, batch)
    )
    return batches


@all_tasks
def test_training_gives_the_same_losses_and_weights_without_padding(task, packed_batches):
    assert_close(train(PackedTrainer, task), train(Trainer, task))
    token_count = sum(len(example["input_ids"]) for example in make_dataset(task))
    assert sum(batch.shape.token_count for batch in packed_batches) == token_count
    assert sum(batch.shape.output_count for batch in packed_batches) < 0.6 * token_count


@settings(max_examples=15)
@given(st.sampled_from(list(MODEL_BUILDERS)), st.lists(st.integers(1, 40), min_size=1, max_size=6))
def test_any_lengths_give_the_same_loss(task, lengths):
    batch = collate(make_dataset(task, lengths))
    trainer = build_trainer(PackedTrainer, task)
    assert_close(trainer.compute_loss(trainer.model, batch), trainer.model(**batch).loss)


@all_tasks
def test_evaluate_and_predict_give_the_same_results(task, packed_batches):
    def compute_metrics(prediction):
        logits = prediction.predictions[1] if task == "sentence_pairs" else prediction.predictions
        return {"mean_logit": float((logits[prediction.label_ids != -100] if logits.ndim == 3 else logits).mean())}

    dataset, results = make_dataset(task, [7, 30, 2, 12, 5, 9, 4]), []
    unlabeled = [{key: value for key, value in example.items() if "label" not in key} for example in dataset]
    for trainer_class in (PackedTrainer, Trainer):
        trainer = build_trainer(trainer_class, task, compute_metrics=compute_metrics)
        metrics = trainer.evaluate({"other": dataset})
        predictions = trainer.predict(unlabeled).predictions
        logits = [
            row[: len(example["input_ids"])] if row.ndim == 2 else row
            for head_logits in (predictions if isinstance(predictions, tuple) else [predictions])
            for row, example in zip(head_logits, dataset, strict=True)
        ]
        loss_without_metrics = build_trainer(trainer_class, task).evaluate()["eval_loss"]
        results.append((metrics["eval_other_loss"], metrics["eval_other_mean_logit"], logits, loss_without_metrics))
    assert_close(*results)
    assert len(packed_batches) == 2 + 2 + 3


@all_tasks
def test_gradient_accumulation_equals_one_large_batch(task):
    accumulation = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 4}  # the last step is short
    expected = train(Trainer, task, arguments={"per_device_train_batch_size": 8})
    assert_close(train(PackedTrainer, task, arguments=accumulation), expected)


def train_on_this_rank(_):
    arguments = {"per_device_train_batch_size": 3, "gradient_accumulation_steps": 2, "num_train_epochs": 2}
    trainer = build_trainer(PackedTrainer, "sentence_pairs", arguments=arguments | {"per_device_eval_batch_size": 3})
    trainer.train()
    result = trainer.state.log_history, trainer.model.state_dict(), trainer.evaluate()["eval_loss"]
    torch.save(result, f"rank{os.environ['RANK']}.pt")


@pytest.mark.slow
def test_two_ranks_equal_one_process():
    for process in [start_process(main=train_on_this_rank, **rank) for rank in build_rank_environments()]:
        process.join(120)
        assert process.exitcode == 0, Path("log.txt").read_text()
    arguments = {"per_device_train_batch_size": 12, "num_train_epochs": 2, "per_device_eval_batch_size": 3}
    baseline = build_trainer(Trainer, "sentence_pairs", arguments=arguments)
    expected_loss = baseline.train().training_loss
    for rank in (0, 1):
        history, weights, eval_loss = torch.load(f"rank{rank}.pt")
        assert history[2]["train_loss"] == pytest.approx(expected_loss, rel=1e-4)
        assert_close((weights, eval_loss), (baseline.model.state_dict(), baseline.evaluate()["eval_loss"]))


class WeightedLoss:
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        labels = inputs.pop("labels")
        outputs = model(**inputs)
        weights = torch.arange(1.0, model.config.num_labels + 1)
        loss = cross_entropy(outputs.logits.view(-1, len(weights)), labels.view(-1), weights)
        return (loss, outputs) if return_outputs else loss


class LogitPenalty:
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        loss, outputs = super().compute_loss(model, inputs, True, num_items_in_batch)
        loss = loss + outputs.logits[:, 0].square().mean()
        return (loss, outputs) if return_outputs else loss


class DuplicatedBatch:
    def training_step(self, model, inputs, num_items_in_batch=None):
        inputs = {name: torch.cat([values, values]) for name, values in inputs.items()}
        return super().training_step(model, inputs, num_items_in_batch)


class SelfDistillation:
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        self.teacher = getattr(self, "teacher", None) or copy.deepcopy(model).requires_grad_(False)
        outputs = model(**inputs)
        loss = outputs.loss + (outputs.logits - self.teacher(**inputs).logits)[:, 0].square().mean()
        return (loss, outputs) if return_outputs else loss


class TwoBackwardPasses:
    def training_step(self, model, inputs, num_items_in_batch=None):
        def run_backward(loss):
            loss.backward(retain_graph=True)
            loss.backward()

        self.accelerator.backward = run_backward
        return super().training_step(model, inputs, num_items_in_batch)


@pytest.mark.parametrize(
    ("mixin", "task"),
    [
        *((mixin, task) for mixin in (WeightedLoss, LogitPenalty) for task in ("tokens", "single_label")),
        (DuplicatedBatch, "tokens"),
        (SelfDistillation, "single_label"),
        (TwoBackwardPasses, "masked_lm"),
    ],
)
def test_a_subclass_with_its_own_loss_runs_packed_with_the_same_scaling(task, mixin, packed_batches):
    subclasses = [type("Custom", (mixin, base), {}) for base in (PackedTrainer, Trainer)]
    arguments = {"gradient_accumulation_steps": 2, "learning_rate": 0.01}
    assert_close(*(train(subclass, task, arguments=arguments) for subclass in subclasses))
    assert_close(*(build_trainer(subclass, task).evaluate()["eval_loss"] for subclass in subclasses))
    assert len(packed_batches) == 6


@pytest.mark.parametrize("attributes", [{"loss_is_scaled_for_ga": False}, {"accepts_loss_kwargs": False}])
def test_the_loss_is_not_divided_twice_if_trainer_divides_it(attributes):
    results = []
    for base in (PackedTrainer, Trainer):
        model = MODEL_BUILDERS["tokens"]()
        vars(model).update(attributes)
        results.append(train(type("Custom", (base,), attributes), "tokens", model, {"gradient_accumulation_steps": 2}))
    assert_close(*results)


def test_a_replaced_classifier_with_another_label_count_runs_packed(packed_batches):
    def build_model():
        model = MODEL_BUILDERS["single_label"]()
        model.classifier, model.num_labels = nn.Sequential(nn.Linear(32, 4), nn.Tanh(), nn.Linear(4, 1)), 1
        return model

    assert_close(*(train(trainer_class, "regression", build_model()) for trainer_class in (PackedTrainer, Trainer)))
    assert len(packed_batches) == 3


def test_a_patched_class_runs_padded(monkeypatch, caplog):
    forward = BertOutput.forward
    monkeypatch.setattr(BertOutput, "forward", wraps(forward)(lambda *args: 2 * forward(*args)))
    assert_close(train(PackedTrainer, "tokens"), train(Trainer, "tokens"))
    assert "layer.0.output.forward is replaced" in caplog.text


def compute_squared_loss(outputs, labels, num_items_in_batch):
    return cross_entropy(outputs.logits.flatten(0, 1), labels.flatten()) ** 2


@pytest.mark.parametrize(
    "options",
    [
        {"arguments": {"label_smoothing_factor": 0.2}},
        {"arguments": {"gradient_checkpointing": True}},
        {"arguments": {"train_sampling_strategy": "group_by_length"}},
        {"compute_loss_func": compute_squared_loss},
        {"model_init": lambda: MODEL_BUILDERS["tokens"]()},
        {"data_collator": partial(collate, padding_side="left")},
    ],
)
def test_trainer_options_keep_their_meaning(options, packed_batches):
    assert_close(train(PackedTrainer, "tokens", **options), train(Trainer, "tokens", **options))
    assert len(packed_batches) == 3


@all_tasks
def test_bf16_stays_close_to_fp32(task, packed_batches):
    losses, _ = train(PackedTrainer, task, arguments={"bf16": True, "learning_rate": 0.002})
    assert len(packed_batches) == 3
    torch.testing.assert_close(
        losses, train(Trainer, task, arguments={"learning_rate": 0.002})[0], atol=0.03, rtol=0.03
    )


class ScaledLinear(nn.Linear):
    """Like a LoRA layer, it has a `weight` that is not all that it computes."""

    def forward(self, hidden_states):
        return 2 * super().forward(hidden_states)


def build_with_adapter():
    model = MODEL_BUILDERS["tokens"]()
    model.bert.encoder.layer[0].attention.self.value.__class__ = ScaledLinear
    return model


def build_with_hook():
    model = MODEL_BUILDERS["tokens"]()
    model.bert.encoder.layer[0].output.register_forward_hook(lambda module, inputs, output: 2 * output)
    return model


def build_with_replaced_forward():
    model = MODEL_BUILDERS["tokens"]()
    forward = model.forward
    model.forward = wraps(forward)(lambda **inputs: {"loss": 2 * forward(**inputs).loss})
    return model


def build_roberta():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    return RobertaForTokenClassification(RobertaConfig(vocab_size=50, num_labels=3, **sizes))


def collate_with_labeled_padding(examples):
    batch = collate(examples)
    return {**batch, "labels": batch["labels"].clamp(min=0)}


def collate_answers(examples):
    positions = torch.zeros(len(examples), dtype=torch.long)
    return {"input_ids": collate(examples)["input_ids"], "start_positions": positions, "end_positions": positions + 1}


def collate_flat(examples):
    return DataCollatorWithFlattening()([{key: value.tolist() for key, value in row.items()} for row in examples])


@pytest.mark.parametrize(
    ("task", "build_model", "options", "reason"),
    [
        ("tokens", build_roberta, {}, "RobertaForTokenClassification"),
        ("tokens", partial(build_small_bert, BertForQuestionAnswering), {"data_collator": collate_answers}, "Question"),
        ("tokens", partial(MODEL_BUILDERS["tokens"], is_decoder=True), {}, "no packed implementation"),
        ("tokens", partial(MODEL_BUILDERS["tokens"], output_hidden_states=True), {}, "output_hidden_states is True"),
        ("tokens", partial(MODEL_BUILDERS["tokens"], return_dict=False), {}, "return_dict is False"),
        ("tokens", build_with_adapter, {}, "attention.self.value is a test_packed_trainer.ScaledLinear"),
        ("tokens", build_with_replaced_forward, {}, "model.forward is replaced"),
        ("tokens", build_with_replaced_forward, {"arguments": {"bf16": True}}, "model.forward is replaced"),
        ("tokens", partial(MODEL_BUILDERS["tokens"], attn_implementation="eager"), {}, "attn_implementation"),
        ("tokens", build_with_hook, {}, "layer.0.output has a hook"),
        ("tokens", None, {"arguments": {"neftune_noise_alpha": 5}}, "word_embeddings has a hook"),
        ("tokens", None, {"data_collator": collate_with_labeled_padding}, "labels is not -100 at every padding"),
        ("tokens", None, {"data_collator": collate_flat}, "the batch has position_ids"),
        ("single_label", None, {"data_collator": partial(collate, padding_side="left")}, "padded on the left"),
    ],
)
def test_an_unsupported_model_or_batch_runs_padded_and_says_so_once(task, build_model, options, reason, caplog):
    build_model = build_model or MODEL_BUILDERS[task]
    assert_close(*(train(trainer_class, task, build_model(), **options) for trainer_class in (PackedTrainer, Trainer)))
    (message,) = (record.message for record in caplog.records if record.name.startswith("legalturk"))
    assert reason in message


def test_a_padded_micro_batch_has_the_weight_of_a_packed_one():
    def collate_mixed(examples):
        batch = collate(examples)
        length = batch["input_ids"].size(1)
        return {**batch, "position_ids": torch.arange(length)[None]} if length > 15 else batch

    accumulation = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 3}
    assert_close(
        train(PackedTrainer, "tokens", arguments=accumulation, data_collator=collate_mixed),
        train(Trainer, "tokens", arguments={"per_device_train_batch_size": 6}),
    )


def test_callbacks_checkpoints_and_resuming_work_and_the_model_stays_plain():
    class RecordModel(TrainerCallback):
        def on_step_end(self, args, state, control, model, **_):
            seen_types.append((type(model), "forward" in vars(model)))

    seen_types, build_model = [], partial(MODEL_BUILDERS["single_label"], hidden_dropout_prob=0.1)
    arguments = {"save_strategy": "steps", "eval_strategy": "steps", "save_steps": 1, "load_best_model_at_end": True}
    callbacks = [RecordModel(), EarlyStoppingCallback(9)]
    trainer = build_trainer(PackedTrainer, "single_label", build_model(), arguments, callbacks=callbacks)
    trainer.train()
    assert seen_types == [(BertForSequenceClassification, False)] * 3
    assert_close(pickle.loads(pickle.dumps(trainer.model)).state_dict(), trainer.model.state_dict())
    config = json.loads(Path("PackedTrainer/checkpoint-3/config.json").read_text())
    assert config["architectures"] == ["BertForSequenceClassification"]
    assert config["problem_type"] == "single_label_classification"

    resumed = build_trainer(PackedTrainer, "single_label", build_model(), arguments)
    resumed.train(resume_from_checkpoint="PackedTrainer/checkpoint-1")
    torch.testing.assert_close(resumed.model.state_dict(), trainer.model.state_dict(), atol=0, rtol=0)


def test_a_step_without_labels_has_zero_loss_and_keeps_the_weights():
    dataset = [{**example, "labels": np.full_like(example["labels"], -100)} for example in make_dataset("masked_lm")]
    expected = (torch.zeros(3), MODEL_BUILDERS["masked_lm"]().state_dict())
    assert_close(train(PackedTrainer, "masked_lm", train_dataset=dataset), expected)


@pytest.mark.parametrize(("score_scale", "expected_attention"), [(1.0, "flash"), (1.2, "efficient")])
@pytest.mark.slow
def test_an_accelerator_kernel_is_checked_before_use(flash_on_cpu, monkeypatch, score_scale, expected_attention):
    monkeypatch.setattr(execution, "supports_flash_attention", lambda *_: True)
    flash_on_cpu.score_scale = score_scale
    trainer = build_trainer(PackedTrainer, "tokens")
    assert_close(trainer.evaluate()["eval_loss"], build_trainer(Trainer, "tokens").evaluate()["eval_loss"])
    assert trainer._execution.attention == expected_attention
    assert_close(train(PackedTrainer, "tokens"), train(Trainer, "tokens"))


@pytest.mark.cuda
@all_tasks
@pytest.mark.parametrize("precision", [{}, {"bf16": True}])
def test_a_gpu_gives_the_losses_of_the_cpu(task, precision, caplog):
    losses, _ = train(PackedTrainer, task, arguments={"use_cpu": False, "learning_rate": 0.002, **precision})
    torch.testing.assert_close(
        losses, train(Trainer, task, arguments={"learning_rate": 0.002})[0], atol=0.03, rtol=0.03
    )
    assert not [record for record in caplog.records if record.name.startswith("legalturk")]
