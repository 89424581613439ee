"""A fine-tuning run."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from transformers import PreTrainedTokenizerFast, TrainerCallback

from legalturk.annotations.examples import Example, count_labels
from legalturk.annotations.records import convert_to_builtin
from legalturk.corpus.tokenizer import load_tokenizer, restore_run_tokenizer, warn_if_accents_are_stripped
from legalturk.errors import check_run_arguments
from legalturk.finetuning.data import (
    HELD_OUT_SPLIT_NAMES,
    Splits,
    SplitSource,
    complete_splits,
    read_examples,
    resolve_split_sources,
)
from legalturk.finetuning.history import TextHistory, read_history, write_history
from legalturk.finetuning.initialization import (
    InitialModel,
    LabelPlan,
    initialize_classes,
    log_label_changes,
    order_classes,
    plan_labels,
    resolve_max_length,
)
from legalturk.finetuning.recipe import build_trainer_settings, select_batch_size, should_freeze_embeddings
from legalturk.finetuning.results import SplitEvaluation, write_finetuning_results
from legalturk.finetuning.settings import FinetuningSettings
from legalturk.models.execution import PADDED, ExecutionConfig
from legalturk.models.loading import compute_fingerprint
from legalturk.models.packed_model import PackedModel
from legalturk.run_directory import RunDirectory, read_run_policy
from legalturk.tasks import get_task
from legalturk.tasks.base import EncodedSplit
from legalturk.tasks.metadata import CONFIG_KEY, TaskMetadata
from legalturk.tasks.modeling import compute_window_logits
from legalturk.tasks.windows import TextEncoder
from legalturk.text.languages import LANGUAGES
from legalturk.text.segmentation import infer_unit
from legalturk.training.distributed import run_on_main_process
from legalturk.training.losses import Loss
from legalturk.training.run import TrainingJob, run_training
from legalturk.training.run_trainer import RunTrainer

if TYPE_CHECKING:
    from legalturk.annotations.formats import AnnotationSource

log = logging.getLogger(__name__)


def finetune(
    settings: FinetuningSettings,
    callbacks: Sequence[TrainerCallback] = (),
    *,
    data: "AnnotationSource | Mapping[str, AnnotationSource] | None" = None,
    validation_data: "AnnotationSource | None" = None,
    test_data: "AnnotationSource | None" = None,
) -> dict[str, Any]:
    """Fine-tune `settings.model.init_from`, and write the model, report and metrics to `settings.output_dir`.

    Data in memory gives the same result as the equivalent JSON Lines file, and `resume=true` continues a run as long as
    the examples are the same. With several processes, every rank calls this function with the same data. Unlike in a
    file, a string such as "yok" in a list of labels is a label. The model keeps the IDs of a `ClassLabel`.

    Args:
        settings: The result of `legalturk.cli.configuration.finetuning_settings`.
        callbacks: Additional callbacks for the Trainer.
        data: The training examples, instead of `data.path`: a `Dataset`, a `DataFrame`, a list of dicts, or a
            `DatasetDict`. The "validation" (or "valid", "val", "dev") and "test" splits of a `DatasetDict` are used
            unless another argument or setting supplies that split.
        validation_data: The validation examples, instead of `data.validation`. By default, 10% of the training
            examples are held out.
        test_data: The test examples, instead of `data.test`, with the same default.

    Returns:
        The content of `metrics.json`, with the keys "train", "validation" and "test".

    Raises:
        UserError: If the settings or examples are invalid, or if a split is given by both an argument and a setting.

    Example:
        >>> settings = finetuning_settings("task=singlelabel", "output_dir=runs/clauses")
        >>> metrics = finetune(settings, data=Dataset.from_dict({"text": texts, "label": labels}))
        >>> metrics["test"]["f1"]
    """
    check_run_arguments("finetune", "finetuning_settings", FinetuningSettings, settings, callbacks)

    def build_job(main_settings: FinetuningSettings) -> TrainingJob:
        sources = resolve_split_sources(main_settings.data, data, validation_data, test_data)
        return _FinetuningJob(main_settings, sources)

    return run_training(settings, build_job, callbacks)


class _FinetuningJob(TrainingJob):
    def __init__(self, settings: FinetuningSettings, sources: Mapping[str, SplitSource]) -> None:
        self.settings, self.task, self.source_name = settings, get_task(str(settings.task)), sources["train"].name
        self.metric_names = ("loss", *self.task.metric_titles)
        self._run_directory = Path(str(settings.output_dir)).expanduser()
        self.policy = run_on_main_process(lambda: read_run_policy(self._run_directory))
        self.initial_model = InitialModel(settings.model.init_from, self.task)
        self.splits, self.label_plan, classes = self._prepare_splits_and_labels(sources)
        self.tokenizer = self._load_tokenizer()

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            self.model, self.new_parameter_names, new_class_indices = self.initial_model.load_with_classes(
                classes, map_head=self.policy.inherits_labels
            )
            self.metadata = self._create_metadata(classes)
            self.tokenizer.model_max_length = self.metadata.max_length
            encoder = TextEncoder.from_tokenizer(self.tokenizer)
            self.encoded_splits = {
                name: self._encode_split(examples, encoder) for name, examples in self.splits.to_dict().items()
            }
            train = self.encoded_splits["train"]
            self.class_weights = self.task.compute_class_weights(train, settings.recipe.label_balance)
            biases = self.task.compute_initial_biases(train, self.class_weights)
            initialize_classes(self.model, new_class_indices, biases)

        hidden_size = self.model.config.hidden_size
        self.model.config.update(self.metadata.to_config())
        self.model.get_input_embeddings().requires_grad_(not should_freeze_embeddings(settings, hidden_size))
        if train.unannotated_labels:
            self.encoded_splits["train"] = train = self._add_pseudo_labels(train)
        self.train_source = self.task.create_batch_source(train)

        lengths = self.train_source.get_lengths(0)
        self.batch_size = select_batch_size(settings, len(lengths))
        steps_per_epoch = self.batch_size.count_steps(lengths)
        self.trainer_settings = build_trainer_settings(settings, len(lengths), steps_per_epoch, hidden_size)
        self.validation_token_count = int(self.encoded_splits["validation"].windows.lengths.sum())

    def _prepare_splits_and_labels(self, sources: Mapping[str, SplitSource]) -> tuple[Splits, LabelPlan, list[str]]:
        """Return the splits, the origin of each label, and the model's classes."""
        init_from, keep_labels = self.settings.model.init_from, self.settings.model.keep_labels
        history = run_on_main_process(lambda: read_history(init_from))
        if not history and hasattr(self.initial_model.config, CONFIG_KEY):
            log.warning(
                f"Warning: model.init_from={init_from} is fine-tuned, but its training texts are unknown, so the "
                "held-out sets may contain them. If you have its run directory, name that."
            )
        model_labels = self.initial_model.labels if self.policy.inherits_labels else []
        examples, class_names = read_examples(sources, self.settings.data, self.task, model_labels)
        inherited_labels = plan_labels(count_labels(examples["train"]), model_labels, keep_labels).kept
        split_history = history if self.policy.inherits_splits else TextHistory()
        examples = complete_splits(
            examples, self.source_name, self.task, self.settings.data.split_seed, split_history, inherited_labels
        ).to_dict()
        if self.policy.validates_splits:
            self.task.validate_splits(examples, self.source_name)

        train, validation, test = (list(map(self.task.normalize_example, subset)) for subset in examples.values())
        label_plan = plan_labels(count_labels(train), model_labels, keep_labels)
        if model_labels:
            log_label_changes(label_plan, init_from)
        if self.policy.preserves_label_ids:
            data_labels = count_labels([*train, *validation, *test])
            classes = order_classes(self.task, label_plan.labels, class_names, data_labels)
        else:
            classes = self.task.get_classes(label_plan.labels)
        return Splits(train, validation, test, history), label_plan, classes

    def _load_tokenizer(self) -> PreTrainedTokenizerFast:
        tokenizer = load_tokenizer(self.settings.model.init_from, "model.init_from")
        if self.settings.resume:
            tokenizer = restore_run_tokenizer(
                tokenizer, str(self.settings.output_dir), self.policy.allows_long_number_tokens
            )
        warn_if_accents_are_stripped(tokenizer, self.settings.data.language)
        return tokenizer

    def _create_metadata(self, classes: Sequence[str]) -> TaskMetadata:
        data = self.settings.data
        max_length = resolve_max_length(self.model, data.max_length)
        unit = data.unit or infer_unit([example.text for example in self.splits.train], LANGUAGES[data.language])
        return TaskMetadata(self.task, classes, unit, data.language, max_length)

    def _encode_split(self, examples: Sequence[Example], encoder: TextEncoder) -> EncodedSplit:
        windows = self.task.preprocess(examples, encoder, self.metadata.max_length)
        targets = self.task.encode_targets(examples, windows, self.metadata.classes)
        unannotated_labels = self.task.find_unannotated_labels(examples, self.label_plan.kept)
        return EncodedSplit(examples, windows, targets, self.metadata.classes, unannotated_labels)

    def _add_pseudo_labels(self, train: EncodedSplit) -> EncodedSplit:
        """Train the unannotated labels on the initial model's predictions, so that the model does not forget them."""
        log.info("Predicting the kept labels on the training set")
        self.model.eval().to(PartialState().device)
        with torch.no_grad():
            logits = _compute_logits(PackedModel(self.model, ExecutionConfig(PADDED), train.windows.max_length), train)
        self.model.cpu()
        return replace(train, targets=self.task.add_pseudo_labels(train, logits))

    def initialize(self) -> None:
        write_history(self._run_directory, self.splits.history, self.splits.to_dict())

    def build_loss(self, execution: ExecutionConfig) -> Loss:
        loss = self.task.create_loss(self.model, execution, self.encoded_splits["train"], self.class_weights)
        loss.lr_multipliers = dict.fromkeys(self.new_parameter_names, self.settings.recipe.head_rate_factor)
        return loss

    def validate(self, loss: Loss) -> dict[str, float]:
        metrics = self._evaluate_split(loss, "validation").metrics
        return {name: metrics[name] for name in self.metric_names}

    def get_config_updates(self) -> dict[str, Any]:
        return self.metadata.to_config()

    def _evaluate_split(self, loss: Loss, split_name: str) -> SplitEvaluation:
        """Evaluating the validation set also tunes `self.metadata.thresholds`, which the test set then uses."""
        task, split = self.task, self.encoded_splits[split_name]
        logits = _compute_logits(loss.packed_model, split)
        if split_name == "validation":
            thresholds = task.tune_thresholds(split, logits, self.initial_model.thresholds)
            self.metadata = replace(self.metadata, thresholds=thresholds)
        predictions = task.decode(split.examples, split.windows, logits, self.metadata)
        if split.unannotated_labels:
            predictions = [task.remove_labels(prediction, split.unannotated_labels) for prediction in predictions]
        metrics = {
            "loss": task.compute_validation_loss(split, logits, self.class_weights),
            **convert_to_builtin(task.compute_metrics(split.examples, predictions)),
        }
        return SplitEvaluation(split, logits, predictions, metrics)

    def get_resume_fingerprint(self) -> dict[str, Any]:
        return {
            "task": self.task.name,
            **{f"recipe.{key}": value for key, value in asdict(self.settings.recipe).items()},
            "data.unit": self.metadata.unit,
            "data.language": self.metadata.language,
            "initial_weights_digest": compute_fingerprint(self.model, self.new_parameter_names),
            "examples_digest": self.splits.compute_digest()[:16],
            "classes": list(self.metadata.classes),
        }

    def describe(self) -> dict[str, str]:
        config, input_ids = self.model.config, self.encoded_splits["train"].windows.encoded.input_ids
        unknown_fraction = (input_ids == self.tokenizer.unk_token_id).mean()
        split_sizes = ", ".join(f"{len(examples):,} {name}" for name, examples in self.splits.to_dict().items())
        return {
            "model": f"{config.model_type}, {config.num_hidden_layers} layers x {config.hidden_size}, "
            f"{self.model.num_parameters() / 1e6:.1f} M parameters, from {self.settings.model.init_from}",
            "data": f"{self.source_name}: {split_sizes} examples, unit {self.metadata.unit}; "
            f"{len(self.label_plan.labels)} labels, {len(input_ids):,} training tokens",
            "tokenizer": f"{len(self.tokenizer):,} tokens, [UNK] rate {unknown_fraction:.3%}",
            "training": f"{self.task.name}, recipe {self.settings.recipe.name}, "
            f"learning rate {self.trainer_settings['learning_rate']:g}",
        }

    def write_results(self, trainer: RunTrainer, run_directory: RunDirectory, train_metrics: dict[str, Any]) -> None:
        with trainer.evaluation_mode():
            evaluations = {name: self._evaluate_split(trainer.loss, name) for name in HELD_OUT_SPLIT_NAMES}
        if self.label_plan.shared or self.label_plan.kept or self.label_plan.dropped:
            train_metrics = {**train_metrics, "labels": asdict(self.label_plan)}
        self.model.config.update(self.metadata.to_config())
        run_on_main_process(
            lambda: write_finetuning_results(
                run_directory, self.settings, self.splits, self.metadata, evaluations, trainer, train_metrics
            )
        )


def _compute_logits(packed_model: PackedModel, split: EncodedSplit) -> np.ndarray:
    """Return [targets, classes]. Every rank calls this, computes a shard of the windows, and gets all logits."""
    state, windows = PartialState(), split.windows
    index_batches = windows.batch_by_length(packed_model.inference_token_budget)
    shard = index_batches[state.process_index :: state.num_processes]
    outputs = list(windows.iter_logits(partial(compute_window_logits, packed_model), shard))
    return windows.merge_logits(gather_object(outputs), len(split.classes))
