"""Reading, splitting and validating the training, validation and test sets."""

import difflib
import hashlib
import logging
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from legalturk.annotations.checks import compute_overlap_mask
from legalturk.annotations.examples import ColumnOptions, Example, count_labels
from legalturk.annotations.formats import read_annotation_sources
from legalturk.annotations.split import has_documents, split_examples
from legalturk.errors import UserError
from legalturk.finetuning.history import SPLIT_NAMES, TextHistory
from legalturk.finetuning.settings import FinetuningDataSettings
from legalturk.tasks import get_task
from legalturk.tasks.base import Task

log = logging.getLogger(__name__)

HELD_OUT_SPLIT_NAMES = SPLIT_NAMES[1:]

_HELD_OUT_FRACTION = 0.1  # of the training source, for each held-out split that has no source
_PATH_KEYS = {"train": "path", "validation": "validation", "test": "test"}  # of `data.*`
_ARGUMENT_NAMES = {"train": "data", "validation": "validation_data", "test": "test_data"}  # of `finetune`
_DATASET_DICT_KEYS = {"train": ("train",), "validation": ("validation", "valid", "val", "dev"), "test": ("test",)}


class SplitSource(NamedTuple):
    """Where the examples of one split come from."""

    key: str  # the setting or argument
    items: Sequence[Any]  # paths, or one dataset in memory

    @property
    def name(self) -> str:
        is_paths = all(isinstance(item, str | os.PathLike) for item in self.items)
        return ", ".join(map(str, self.items)) if is_paths else self.key


@dataclass(frozen=True)
class Splits:
    train: list[Example]
    validation: list[Example]
    test: list[Example]
    history: TextHistory = field(default_factory=TextHistory)  # of `model.init_from`

    def to_dict(self) -> dict[str, list[Example]]:
        return {"train": self.train, "validation": self.validation, "test": self.test}

    def compute_digest(self) -> str:
        """Runs and studies store it, so its input must not change."""
        digest = hashlib.sha256()
        for split_name, examples in self.to_dict().items():
            for example in examples:
                extra = () if example.extra is None else (example.extra,)
                digest.update(ascii((split_name, example.text, example.entities, example.labels, *extra)).encode())
        return digest.hexdigest()

    def compute_seen_mask(self, split_name: str) -> list[bool]:
        """For each example of a held-out split, whether this run or an earlier one trained or tuned on its text."""
        splits, earlier_names = self.to_dict(), SPLIT_NAMES[: SPLIT_NAMES.index(split_name)]
        earlier_examples = (example for name in earlier_names for example in splits[name])
        overlap_mask = compute_overlap_mask(splits[split_name], earlier_examples)
        return [
            is_in_this_run or any(self.history.contains_text(name, example) for name in earlier_names)
            for example, is_in_this_run in zip(splits[split_name], overlap_mask, strict=True)
        ]


def read_splits(settings: FinetuningDataSettings, task_name: str) -> Splits:
    """Read and validate the splits that a run would use if `model.init_from` is not fine-tuned."""
    task, sources = get_task(task_name), resolve_split_sources(settings)
    source_name = sources["train"].name
    examples, _ = read_examples(sources, settings, task)
    splits = complete_splits(examples, source_name, task, settings.split_seed)
    task.validate_splits(splits.to_dict(), source_name)
    return splits


def resolve_split_sources(
    settings: FinetuningDataSettings, data: Any = None, validation_data: Any = None, test_data: Any = None
) -> dict[str, SplitSource]:
    """Return the source of each split that has one, from `settings` and the arguments of `finetune`."""
    settings.validate_path_lists()
    sources = {}
    for split_name, argument in zip(SPLIT_NAMES, (data, validation_data, test_data), strict=True):
        path_key, argument_name = _PATH_KEYS[split_name], _ARGUMENT_NAMES[split_name]
        if paths := settings.get_paths(path_key):
            if argument is not None:
                raise UserError(f"Both data.{path_key} and the argument {argument_name} are set. Remove one of them.")
            sources[split_name] = SplitSource(f"data.{path_key}", paths)
        elif argument is not None:
            sources[split_name] = SplitSource(argument_name, [argument])
    if "train" not in sources:
        raise UserError("Name the training data: data.path=FILE, or in Python finetune(settings, data=dataset).")
    if isinstance(data, Mapping):
        del sources["train"]
        sources = _resolve_dataset_dict(data, sources)
    return sources


def _resolve_dataset_dict(data: Mapping[str, Any], held_out_sources: dict[str, SplitSource]) -> dict[str, SplitSource]:
    """`held_out_sources` take precedence over the splits of `data`."""
    if "train" not in data:
        raise UserError(
            f'data has no "train" split. Its keys are: {", ".join(map(str, data))}. Pass a DatasetDict with that '
            "split, a Dataset, a DataFrame or a list of dicts."
        )
    sources, unused_keys = dict(held_out_sources), list(data)
    for split_name, keys in _DATASET_DICT_KEYS.items():
        if split_name not in sources and (key := next((key for key in keys if key in data), None)):
            sources[split_name] = SplitSource(f'data["{key}"]', [data[key]])
            unused_keys.remove(key)
    if unused_keys:
        log.warning(f"Warning: these splits of data are not used: {', '.join(map(str, unused_keys))}.")
    return sources


def read_examples(
    sources: Mapping[str, SplitSource], settings: FinetuningDataSettings, task: Task, model_labels: Collection[str] = ()
) -> tuple[dict[str, list[Example]], Sequence[str]]:
    """Return the examples by split name, and the names of the training set's first `ClassLabel`, if it has one.

    Labels are spelled as in the training set and in `model_labels`.
    """
    columns = ColumnOptions(
        settings.text_field, settings.label_field, settings.document_field, settings.label_separator
    )
    examples: dict[str, list[Example]] = {}
    class_names: Sequence[str] = ()
    for split_name in filter(sources.__contains__, SPLIT_NAMES):
        known_labels = [*count_labels(examples.get("train", [])), *model_labels]
        key, items = sources[split_name]
        for annotations in read_annotation_sources(key, items, task.annotation_schema, columns, known_labels):
            examples.setdefault(split_name, []).extend(annotations.examples)
            if split_name == "train":
                class_names = class_names or annotations.class_names
            repairs = (f"{count:,} {description}" for description, count in annotations.repairs.items())
            for message in (*annotations.notes, *repairs):
                log.info(f"{annotations.source}: {message}")
    return examples, class_names


def complete_splits(
    examples_by_split: Mapping[str, list[Example]],
    source_name: str,
    task: Task,
    seed: int,
    history: TextHistory | None = None,
    model_labels: Collection[str] = (),
) -> Splits:
    """Hold out each missing split from the training examples, and validate the result.

    `source_name` names the training source in messages. `history` and `model_labels` belong to `model.init_from`.
    """
    examples_by_split, history = dict(examples_by_split), history or TextHistory()
    if missing_names := [name for name in HELD_OUT_SPLIT_NAMES if name not in examples_by_split]:
        examples = examples_by_split["train"]
        subsets = _hold_out_examples(examples, missing_names, source_name, task, seed, history)
        grouping = "document" if has_documents(examples) else "example, since it names fewer than three documents"
        fractions = " / ".join(f"{len(subset) / len(examples):.0%}" for subset in subsets)
        log.info(f"{source_name}: split {fractions} by {grouping}")
        if removed_count := len(examples) - sum(map(len, subsets)):
            log.info(f"{source_name}: removed {removed_count:,} held-out examples whose text is in an earlier split")
        examples_by_split |= zip(["train", *missing_names], subsets, strict=True)

    splits = Splits(examples_by_split["train"], examples_by_split["validation"], examples_by_split["test"], history)
    known_labels = {*count_labels(splits.train), *model_labels}
    for split_name, examples in splits.to_dict().items():
        if not any(map(task.is_annotated, examples)):
            if split_name in missing_names:
                advice = f"Add some, or set data.{split_name}."
                raise UserError(f"{source_name}: too few labeled examples are left for {split_name}. {advice}")
            raise UserError(f"{examples[0].source}: no example has a label.")
        if split_name in HELD_OUT_SPLIT_NAMES:
            _warn_about_unknown_labels(examples, known_labels)
            _warn_about_seen_texts(splits, split_name)
    return splits


def _hold_out_examples(
    examples: list[Example], held_out_names: list[str], source_name: str, task: Task, seed: int, history: TextHistory
) -> list[list[Example]]:
    """Return the training subset, followed by one subset per name. Texts in `history` keep their earlier split."""
    fractions = [1 - _HELD_OUT_FRACTION * len(held_out_names), *[_HELD_OUT_FRACTION] * len(held_out_names)]
    if history:
        # An earlier validation text goes to training if only a test set is held out.
        subset_indices: dict[str | None, int] = {"train": 0, "validation": 0}
        subset_indices |= {name: index for index, name in enumerate(held_out_names, 1)}
        previous_indices = [subset_indices.get(history.find_split(example)) for example in examples]
        subsets = split_examples(examples, fractions, seed, previous_indices)
        seen_count = previous_indices.count(0)
        if all(any(map(task.is_annotated, subset)) for subset in subsets):
            if seen_count:
                log.info(f"{source_name}: {seen_count:,} examples that model.init_from has seen are not held out")
            return subsets
        if seen_count:
            log.warning(
                f"Warning: {source_name}: model.init_from has seen {seen_count:,} of the {len(examples):,} examples, "
                f"which leaves too few to hold out. Add examples, or set data.{held_out_names[-1]}."
            )
    return split_examples(examples, fractions, seed)


def _warn_about_unknown_labels(examples: list[Example], known_labels: set[str]) -> None:
    first_examples = {label: example for example in reversed(examples) for label in example.all_labels}
    for label in sorted(first_examples.keys() - known_labels):
        suggestion = "".join(f' Is it "{match}"?' for match in difflib.get_close_matches(label, known_labels, n=1))
        log.warning(
            f'Warning: {first_examples[label].source_location}: the label "{label}" is in no training example, so it '
            f"cannot be learned and is scored as a false negative.{suggestion}"
        )


def _warn_about_seen_texts(splits: Splits, split_name: str) -> None:
    seen_mask = splits.compute_seen_mask(split_name)
    if any(seen_mask):
        scope = " of this run or of a run that produced model.init_from" if splits.history else ""
        advice = "" if all(seen_mask) else f" The score without them is reported as {split_name}.unseen."
        log.warning(
            f"Warning: {sum(seen_mask):,} of the {len(seen_mask):,} {split_name} texts occur in an earlier "
            f"split{scope}.{advice}"
        )
