"""Default hyperparameters, derived from the size of the training set and of the model."""

import math
from typing import Any

from legalturk.finetuning.settings import FinetuningSettings
from legalturk.tasks import get_task
from legalturk.training.sampler import GlobalBatchSize

_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 8, 128
_MIN_EPOCHS, _MAX_EPOCHS = 3, 20
_MAX_HIDDEN_SIZE_TO_TRAIN_EMBEDDINGS = 256
_BASE_LEARNING_RATE, _BASE_HIDDEN_SIZE, _BASE_BATCH_SIZE = 5e-5, 768, 16
_MAX_LEARNING_RATE = 1e-3


def select_batch_size(settings: FinetuningSettings, row_count: int) -> GlobalBatchSize:
    """The default grows with the square root of `row_count`: 8 for 2,000 rows, and 128 for 600,000."""
    if settings.tokens_per_step:
        return GlobalBatchSize(settings.tokens_per_step, "tokens")
    default_size = min(max(2 ** round(math.log2(math.sqrt(row_count) / 5)), _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
    return GlobalBatchSize(settings.recipe.rows_per_step or default_size, "rows")


def should_freeze_embeddings(settings: FinetuningSettings, hidden_size: int) -> bool:
    """Updating a large embedding matrix dominates the time of a small step, but small models need to train it."""
    if settings.recipe.freeze_embeddings is None:
        return hidden_size > _MAX_HIDDEN_SIZE_TO_TRAIN_EMBEDDINGS
    return settings.recipe.freeze_embeddings


def build_trainer_settings(
    settings: FinetuningSettings, row_count: int, steps_per_epoch: int, hidden_size: int
) -> dict[str, Any]:
    """Return the `TrainingArguments` fields. Small hidden sizes and large batches get higher learning rates."""
    task, batch_size = get_task(str(settings.task)), row_count / steps_per_epoch
    batch_size_multiplier = min(max(batch_size / _BASE_BATCH_SIZE, 1) ** 0.5, 2)
    learning_rate = _BASE_LEARNING_RATE * (_BASE_HIDDEN_SIZE / hidden_size) ** 1.5 * batch_size_multiplier
    defaults: dict[str, Any] = {
        "learning_rate": float(f"{min(learning_rate, _MAX_LEARNING_RATE):.2g}"),
        "num_train_epochs": min(max(round(task.target_step_count / steps_per_epoch), _MIN_EPOCHS), _MAX_EPOCHS),
    }
    strategies = {settings.trainer[key] for key in ("eval_strategy", "save_strategy") if key in settings.trainer}
    if settings.recipe.keep_best and strategies <= {"steps", "epoch"}:
        defaults |= {"load_best_model_at_end": True, "metric_for_best_model": task.primary_metric}
        defaults |= dict.fromkeys(["eval_strategy", "save_strategy"], min(strategies, default="steps"))
    return defaults | settings.trainer
