"""A pre-training run: `pretrain`, and the job that it passes to the shared training loop."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from accelerate import PartialState
from accelerate.utils import gather_object
from transformers import TrainerCallback

from legalturk.corpus.build import RULES_VERSION
from legalturk.corpus.in_memory import IN_MEMORY_SOURCE
from legalturk.errors import check_run_arguments
from legalturk.models.batch import PackedBatch
from legalturk.models.execution import ExecutionConfig
from legalturk.models.loading import compute_fingerprint
from legalturk.pretraining.preparation import prepare_inputs
from legalturk.pretraining.results import compute_corpus_statistics, write_run_results
from legalturk.pretraining.settings import SIZE_KEYS, PretrainingSettings, apply_data_path
from legalturk.run_directory import RunDirectory, RunPolicy
from legalturk.training.distributed import run_on_main_process
from legalturk.training.losses import MaskedLMLoss
from legalturk.training.run import TrainingJob, run_training
from legalturk.training.run_trainer import RunTrainer
from legalturk.training.sampler import GlobalBatchSize, MicroBatchDataset

_VALIDATION_BATCH_SIZE = GlobalBatchSize(2048, "tokens")
_METRIC_PREFIXES = {"selected": "mlm", "pairs": "pair"}  # by loss normalizer key


def pretrain(
    settings: PretrainingSettings, callbacks: Sequence[TrainerCallback] = (), *, data: Iterable[Any] | None = None
) -> dict[str, Any]:
    """Pre-train an encoder and write its run directory, as `train_pretrain.py` does.

    Args:
        settings: The run's configuration, from `legalturk.cli.configuration.pretraining_settings`.
        callbacks: Callbacks for the `Trainer`. They receive the `transformers` model.
        data: The corpus, instead of `data.path`: a `Dataset` or its column, a DataFrame, a Series, or an iterable of
            texts or dicts. `data.text_field` names the column. It is cleaned, redacted, split and cached like a JSON
            Lines file of the same records, and gets a file's defaults, not those of the bundled sample. Pass the same
            data on every rank, and again to resume.

    Returns:
        The content of the run's `metrics.json`.

    Example:
        >>> settings = pretraining_settings("objective=mlm_tfidf20", "model=small", "tokenizer=train")
        >>> metrics = pretrain(settings, data=dataset)
        >>> model = AutoModelForMaskedLM.from_pretrained(f"{settings.output_dir}/model")
    """
    check_run_arguments("pretrain", "pretraining_settings", PretrainingSettings, settings, callbacks)
    if data is not None:
        settings = apply_data_path(settings, IN_MEMORY_SOURCE)
    return run_training(settings, partial(PretrainingJob, data=data), callbacks)


class PretrainingJob(TrainingJob):
    eval_on_start = True
    policy = RunPolicy(cleaning_rules_version=RULES_VERSION)

    def __init__(self, settings: PretrainingSettings, data: Iterable[Any] | None = None) -> None:
        self.settings, self.trainer_settings = settings, settings.trainer
        self.inputs = inputs = prepare_inputs(settings, data)
        self.model, self.tokenizer = inputs.model, inputs.tokenizer
        self.train_source, self.batch_size = inputs.train_source, inputs.batch_size
        self.validation_token_count = inputs.corpus.validation.num_tokens
        prefixes = [_METRIC_PREFIXES[key] for key in self.build_loss(ExecutionConfig()).loss_normalizer_keys]
        self.metric_names = ["loss", *(f"{prefix}_{name}" for prefix in prefixes for name in ("loss", "accuracy"))]
        self._validation_batches = MicroBatchDataset(inputs.validation_source, _VALIDATION_BATCH_SIZE, 1, seed=0)

    def initialize(self) -> None:
        self.inputs.initialize_model()

    def build_loss(self, execution: ExecutionConfig) -> MaskedLMLoss:
        loss = MaskedLMLoss(self.model, execution, self.train_source.max_length)
        if (multiplier := self.settings.recipe.embedding_rate_factor) is not None:
            embedding_weight = self.model.get_input_embeddings().weight
            loss.lr_multipliers = {
                name: multiplier for name, parameter in self.model.named_parameters() if parameter is embedding_weight
            }
        return loss

    def validate(self, loss: MaskedLMLoss) -> dict[str, float]:
        state, rank_totals, totals = PartialState(), Counter[str](), Counter[str]()
        for index in range(state.process_index, len(self._validation_batches), state.num_processes):
            batch = self._validation_batches[0, index]
            rank_totals.update({**batch.counts, **_evaluate_batch(loss, batch.to(self.model.device))})
        for gathered_totals in gather_object([rank_totals]):
            totals.update(gathered_totals)

        metrics = {"loss": 0.0}
        for key in loss.loss_normalizer_keys:
            prefix = _METRIC_PREFIXES[key]
            metrics[f"{prefix}_loss"] = totals[f"{key}_loss"] / totals[key]
            metrics[f"{prefix}_accuracy"] = totals[f"{key}_correct"] / totals[key]
            metrics["loss"] += metrics[f"{prefix}_loss"]
        return metrics

    def get_resume_fingerprint(self) -> dict[str, Any]:
        groups = {
            "objective": vars(self.settings.objective),
            "recipe": vars(self.settings.recipe),
            "model": {key: getattr(self.model.config, key) for key in (*SIZE_KEYS, "vocab_size")},
        }
        fingerprint = {f"{group}.{key}": value for group, values in groups.items() for key, value in values.items()}
        for key in self.settings.get_unused_keys():
            del fingerprint[key]
        fingerprint["from_pretrained"] = bool(self.settings.model.init_from)
        if self.settings.model.init_from:
            fingerprint["initial_weights_digest"] = compute_fingerprint(self.inputs.family.get_layers(self.model))
        return {**fingerprint, "tokenized_corpus_digest": self.inputs.corpus.digest[:16]}

    def describe(self) -> dict[str, str]:
        settings, config, statistics = self.settings, self.model.config, compute_corpus_statistics(self.inputs)
        keyword_note = f" ({len(self.inputs.keywords):,} keywords)" if self.inputs.keywords else ""
        return {
            "model": f"{self.inputs.family.display_name}, {config.num_hidden_layers} layers x {config.hidden_size}, "
            f"{self.model.num_parameters() / 1e6:.1f} M parameters, from {settings.model.init_from or 'scratch'}",
            "data": f"{settings.data.format_paths('path') or 'the bundled sample'}: "
            f"{statistics['documents']:,} documents, {statistics['tokens']:,} tokens, "
            f"and {statistics['validation_tokens']:,} validation tokens",
            "tokenizer": f"{settings.tokenizer or settings.model.init_from}, {len(self.tokenizer):,} tokens, "
            f"[UNK] rate {statistics['unknown_rate']:.3%}",
            "training": f"{settings.objective.name}{keyword_note}, recipe {settings.recipe.name}",
        }

    def write_results(self, trainer: RunTrainer, run_directory: RunDirectory, train_metrics: dict[str, Any]) -> None:
        state = trainer.state
        is_evaluated = any("eval_loss" in entry and entry["step"] == state.global_step for entry in state.log_history)
        if not is_evaluated or trainer.args.load_best_model_at_end:
            trainer.evaluate()
        run_on_main_process(lambda: write_run_results(run_directory, self.inputs, trainer, train_metrics))


def _evaluate_batch(loss: MaskedLMLoss, batch: PackedBatch) -> dict[str, float]:
    """Return the number of correct predictions and the summed loss of each head."""
    batch, totals = batch.pad_to_bucket(), {}
    all_logits, labels = loss.compute_logits(batch), {"selected": batch.token_labels, "pairs": batch.sequence_labels}
    # Accuracy comes first, since `compute_losses` overwrites the logits.
    for key, logits in zip(loss.loss_normalizer_keys, all_logits, strict=True):
        totals[f"{key}_correct"] = (logits.max(dim=1).indices == labels[key]).sum().item()
    for key, summed_loss in zip(loss.loss_normalizer_keys, loss.compute_losses(all_logits, batch), strict=True):
        totals[f"{key}_loss"] = summed_loss.item()
    return totals
