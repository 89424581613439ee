"""The model that a run starts from: `model.init_from`, with an output layer for the run's labels."""

import copy
import logging
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import AutoConfig

from legalturk.annotations.records import get_label_key, normalize_label
from legalturk.errors import UserError
from legalturk.models.loading import load_model
from legalturk.pretrained import resolve_pretrained_path
from legalturk.tasks.base import Task
from legalturk.tasks.metadata import DEFAULT_MAX_LENGTH, TaskMetadata

log = logging.getLogger(__name__)

_SETTING_KEY = "model.init_from"
_OUTPUT_WEIGHT_STD = 0.02


@dataclass(frozen=True)
class LabelPlan:
    """How the labels of the training data relate to the initial model's. The fields are keys of `metrics.json`."""

    new: list[str]  # only in the training data
    shared: list[str]
    kept: list[str]  # only in the initial model
    dropped: list[str]  # only in the initial model

    @property
    def labels(self) -> list[str]:
        return sorted([*self.new, *self.shared, *self.kept])


def plan_labels(data_labels: Collection[str], model_labels: Collection[str], keep_labels: bool | None) -> LabelPlan:
    """With `keep_labels=None`, the model's other labels are kept if it shares at least one label with the data."""
    shared, unused = sorted({*data_labels} & {*model_labels}), sorted({*model_labels} - {*data_labels})
    new = sorted({*data_labels} - {*model_labels})
    should_keep = bool(shared) if keep_labels is None else keep_labels
    return LabelPlan(new, shared, unused, []) if should_keep else LabelPlan(new, shared, [], unused)


def order_classes(
    task: Task, labels: Sequence[str], class_names: Sequence[str], data_labels: Collection[str]
) -> list[str]:
    """Return the model's classes, in an order that keeps the dataset's label IDs.

    A class that has an ID but no training example is included, so that the later IDs do not shift.

    Args:
        task: Converts labels to classes.
        labels: `LabelPlan.labels`.
        class_names: The names of the training set's `ClassLabel`, or none.
        data_labels: The labels of all splits.
    """
    if class_names:
        classes = task.get_classes(labels)
        spellings = {get_label_key(name): normalize_label(name) for name in class_names}
        spellings |= {get_label_key(name): name for name in classes}
        names = [spellings[get_label_key(name)] for name in class_names]
        required_classes = task.get_classes(task.get_labels(names))
        if len(set(names)) == len(names) and all(names) and set(names) <= set(required_classes):
            return list(dict.fromkeys([*names, *required_classes, *classes]))
        log.warning(
            "Warning: the model's class IDs differ from the ClassLabel's, whose names are not distinct classes of "
            f"task={task.name}. Convert the model's IDs with its config.id2label."
        )
    elif all(re.fullmatch(r"-?[0-9]{1,18}", label) for label in labels):
        is_id_range = set(data_labels) == set(map(str, range(len(data_labels))))
        labels = sorted({*labels, *data_labels} if is_id_range else labels, key=int)
    return task.get_classes(labels)


def log_label_changes(plan: LabelPlan, init_from: str) -> None:
    prefix = f"{_SETTING_KEY}={init_from}"
    if plan.new:
        log.warning(f"{prefix}: new labels, which start untrained: {_quote_labels(plan.new)}.")
    if plan.kept:
        log.warning(
            f"{prefix}: labels that are kept, though no training example has them: {_quote_labels(plan.kept)}. "
            "Their accuracy can decrease without examples. To drop them, set model.keep_labels=false."
        )
    if plan.dropped:
        log.warning(
            f"{prefix}: labels that are dropped, since no training example has them: {_quote_labels(plan.dropped)}. "
            "To keep them, set model.keep_labels=true."
        )


def _quote_labels(labels: list[str]) -> str:
    return ", ".join(f'"{label}"' for label in labels)


class LoadedModel(NamedTuple):
    model: Any
    new_parameter_names: list[str]  # the parameters that are not fully restored from the checkpoint
    new_class_indices: list[int]  # the rows of the output layer that need `initialize_classes`


class InitialModel:
    """The checkpoint `model.init_from`. `labels` and `thresholds` are empty unless it is fine-tuned for `task`."""

    def __init__(self, model_name: str, task: Task) -> None:
        self._model_name, self._task = model_name, task
        with resolve_pretrained_path(_SETTING_KEY, model_name) as path:
            self.config = config = AutoConfig.from_pretrained(path)
        if getattr(config, "is_decoder", False) or config.is_encoder_decoder:
            raise UserError(f"{_SETTING_KEY}={model_name} is not an encoder ({config.model_type}).")
        self.classes: list[str] = [class_name for _, class_name in sorted((config.id2label or {}).items())]
        self.labels: list[str] = []
        self.thresholds: Mapping[str, float] = {}
        with suppress(UserError):  # it has no head for a registered task
            metadata = TaskMetadata.from_config(config.to_dict(), model_name)
            if metadata.task.name == task.name:
                self.labels, self.thresholds = metadata.labels, metadata.thresholds

    def load_with_classes(self, classes: Sequence[str], map_head: bool) -> LoadedModel:
        """Load the model with one logit per entry of `classes`.

        With `map_head`, each class that the stored head has keeps its weights. Otherwise only an identical head does.
        """
        config = copy.deepcopy(self.config)
        config.id2label, config.label2id = dict(enumerate(classes)), {name: index for index, name in enumerate(classes)}
        config.problem_type = self._task.problem_type
        is_same_head = self.classes == list(classes)
        # A class that exists without any label, such as the tag "O", does not make two heads related.
        has_shared_label = bool({*classes} & {*self.classes} - {*self._task.get_classes([])})
        stored_rows = self._load_output_rows() if map_head and has_shared_label and not is_same_head else {}
        model, missing_names = load_model(
            self._task.get_model_class(), _SETTING_KEY, self._model_name, config=config, ignore_mismatched_sizes=True
        )
        layer_name, output_layer = _find_output_layer(model)
        if is_same_head and f"{layer_name}.weight" not in missing_names:
            return LoadedModel(model, missing_names, [])

        with torch.no_grad():
            for index, class_name in enumerate(classes):
                for parameter, row in zip(output_layer.parameters(), stored_rows.get(class_name, ()), strict=False):
                    parameter[index] = row
        new_class_indices = [index for index, name in enumerate(classes) if name not in stored_rows]
        output_names = {f"{layer_name}.weight", f"{layer_name}.bias"}
        new_names = {*missing_names} | output_names if new_class_indices else {*missing_names} - output_names
        return LoadedModel(model, sorted(new_names), new_class_indices)

    def _load_output_rows(self) -> dict[str, list[torch.Tensor]]:
        """Return the weights and bias of each class in the stored output layer, by class name."""
        model, missing_names = load_model(self._task.get_model_class(), _SETTING_KEY, self._model_name)
        layer_name, output_layer = _find_output_layer(model)
        if f"{layer_name}.weight" in missing_names:
            return {}
        return {
            class_name: [parameter.detach()[index] for parameter in output_layer.parameters()]
            for index, class_name in enumerate(self.classes)
        }


def initialize_classes(model: Any, class_indices: list[int], biases: np.ndarray) -> None:
    """Give the output layer's rows at `class_indices` random weights, and their entries of `biases`."""
    if class_indices:
        _, output_layer = _find_output_layer(model)
        weights = torch.nn.init.normal_(torch.empty_like(output_layer.weight), std=_OUTPUT_WEIGHT_STD)
        output_layer.weight.data[class_indices] = weights[class_indices]
        if output_layer.bias is not None:
            output_layer.bias.data[class_indices] = torch.as_tensor(biases[class_indices]).float()


def _find_output_layer(model: Any) -> tuple[str, torch.nn.Linear]:
    """Return the name and module of the last linear layer outside the encoder."""
    return [
        (name, module)
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) and not name.startswith(f"{model.base_model_prefix}.")
    ][-1]


def resolve_max_length(model: Any, requested_length: int | None) -> int:
    """Return the number of tokens per window. `requested_length` is `data.max_length`."""
    # RoBERTa's position IDs start at padding_idx + 1.
    reserved_count = getattr(getattr(model.base_model, "embeddings", None), "padding_idx", -1) + 1
    position_count = getattr(model.config, "max_position_embeddings", DEFAULT_MAX_LENGTH) - reserved_count
    if requested_length and requested_length > position_count:
        raise UserError(f"data.max_length={requested_length} is more than the model's {position_count} positions.")
    return requested_length or min(position_count, DEFAULT_MAX_LENGTH)
