"""The `Task` interface: everything that fine-tuning, reports, prediction and ONNX export need from a task."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np

from legalturk.annotations.records import convert_to_builtin
from legalturk.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor
    from transformers import PreTrainedModel

    from legalturk.annotations.examples import AnnotationSchema, Example
    from legalturk.models.execution import ExecutionConfig
    from legalturk.tasks.metadata import TaskMetadata
    from legalturk.tasks.windows import TextEncoder, Windows
    from legalturk.text.segmentation import Span
    from legalturk.training.losses import Loss
    from legalturk.training.sampler import BatchSource

SCORE_DECIMALS = 4  # in the output of `legalturk predict`
MAX_TRAINING_EXAMPLE_TOKENS = 32_768  # for a sequence-level loss, which needs all windows of an example in memory


@dataclass(frozen=True)
class EncodedSplit:
    """The training, validation or test set after preprocessing."""

    examples: Sequence[Example]
    windows: Windows
    targets: np.ndarray  # from `Task.encode_targets`
    classes: Sequence[str]
    unannotated_labels: Collection[str] = ()  # from `Task.find_unannotated_labels`


class AlignedText(Protocol):
    """A document's text as the model reads it, aligned with the text that the user supplied."""

    source: str
    text: str

    def find_spans(self, split_text: Callable[[str], list[Span]]) -> list[Span]:
        """Apply a sentence or clause splitter, and return its spans as offsets into `text`."""

    def map_to_source(self, start: int, end: int) -> Span:
        """Convert offsets into `text` to offsets into `source`."""


class Highlight(NamedTuple):
    """Text that the report highlights, with a caption such as its label or probability."""

    text: str
    caption: str


class ErrorCase(NamedTuple):
    """A wrong prediction, as the report shows it."""

    confidence: float  # the report lists the highest first
    example: Example
    confusions: Sequence[tuple[str, str]]  # (expected, predicted) categories; at least one
    rows: Mapping[str, Sequence[str | Highlight]]  # by heading; the last row is the prediction


class Task(ABC):
    """The base class of fine-tuning tasks. The defaults suit a head that computes one logit vector per text.

    A subclass sets `annotation_schema`, `problem_type`, `title`, `metric_titles` and `primary_metric`, and implements
    `encode_targets`, `decode` and `compute_metrics`. Tasks that take their classes from the labels in the data
    subclass `legalturk.tasks.classification.ClassificationTask`.

    An example passes through these methods:

        training:   normalize_example -> preprocess -> encode_targets -> create_batch_source -> create_loss
        validation: compute_validation_loss, tune_thresholds -> decode -> compute_metrics, find_errors
        prediction: preprocess -> decode -> format_prediction

    Tasks hold no state. Their modules import torch, transformers and `windows` only inside methods, because
    `legalturk annotations` and ONNX prediction import them too.

    Args:
        name: The task's key in `legalturk.tasks.TASKS`.

    Example:
        >>> class RegressionTask(Task):
        ...     annotation_schema = ScoreSchema()  # stores each record's number in `Example.extra`
        ...     problem_type, title = "regression", "Regression"
        ...     metric_titles, primary_metric = {"r2": "R²"}, "r2"
        ...
        ...     def encode_targets(self, examples, windows, classes):
        ...         return np.array([[example.extra] for example in examples], np.float32)
        ...
        ...     def decode(self, examples, windows, logits, metadata):
        ...         return logits[:, 0].tolist()
        ...
        ...     def compute_metrics(self, examples, predictions):
        ...         return {"r2": r2_score([example.extra for example in examples], predictions)}
    """

    annotation_schema: ClassVar[AnnotationSchema]
    head_type: ClassVar[str] = "SequenceClassification"  # the suffix of `AutoModelFor...`
    problem_type: ClassVar[str | None]  # as in `PretrainedConfig`; selects the default loss
    target_step_count: ClassVar[int] = 1000  # `recipe=fast` chooses the number of epochs that is closest to it

    metric_titles: ClassVar[Mapping[str, str]]  # by key of `compute_metrics`; each is logged and reported
    primary_metric: ClassVar[str]  # higher is better; selects checkpoints and sweep trials, and checks ONNX exports

    # Text for the report and the model card.
    title: ClassVar[str]
    loss_description: ClassVar[str] = ""
    decoding_description: ClassVar[str] = ""
    pipeline_tag: ClassVar[str] = "text-classification"
    pipeline_example: ClassVar[str] = 'predict = pipeline("text-classification", model="path/to/this/model")'

    def __init__(self, name: str) -> None:
        self.name = name

    # Model

    def get_model_class(self) -> Any:
        """Return the `transformers` auto class of the task's models."""
        import transformers

        return getattr(transformers, f"AutoModelFor{self.head_type}")

    def matches_model(self, architecture: str, problem_type: str | None, classes: Sequence[str]) -> bool:
        """Whether a model with these values in its `config.json` is for this task."""
        return self.head_type in architecture and problem_type == self.problem_type

    def get_classes(self, labels: Iterable[str]) -> list[str]:
        """Return the name of each logit (`config.id2label`) for the `labels` of the training data."""
        return [self.name]

    def get_labels(self, classes: Sequence[str]) -> list[str]:
        """The inverse of `get_classes`."""
        return []

    def compute_initial_biases(self, train: EncodedSplit, class_weights: np.ndarray | None) -> np.ndarray:
        """Return the bias of a new output layer: [classes]."""
        return np.zeros(len(train.classes))

    # Preprocessing

    def is_annotated(self, example: Example) -> bool:
        """Whether `example` has a positive annotation. Each split needs such an example."""
        return bool(example.all_labels) or example.extra is not None

    def validate_splits(self, splits: Mapping[str, Sequence[Example]], source_name: str) -> None:  # noqa: B027
        """Raise UserError if the "train", "validation" and "test" examples, read from `source_name`, are unusable."""

    def normalize_example(self, example: Example) -> Example:
        """Return `example` with its annotations in the form that a perfect model would predict."""
        return example

    def get_windows_class(self) -> type[Windows]:
        """Return the class that splits texts into windows and selects the tokens whose logits are needed."""
        from legalturk.tasks.windows import SequenceWindows

        return SequenceWindows

    def preprocess(self, examples: Sequence[Example], encoder: TextEncoder, max_length: int) -> Windows:
        """Tokenize `examples` into windows of at most `max_length` tokens. In prediction they have no annotations."""
        return self.get_windows_class()([example.text for example in examples], encoder, max_length)

    @abstractmethod
    def encode_targets(self, examples: Sequence[Example], windows: Windows, classes: Sequence[str]) -> np.ndarray:
        """Return the targets of `compute_losses`: [windows.target_count, ...]."""

    # Training

    def create_batch_source(self, train: EncodedSplit) -> BatchSource:
        """Return the training batches. By default, a row of a batch is an example with all its windows."""
        from legalturk.tasks.modeling import ExampleBatchSource

        token_counts = np.diff(train.windows.encoded.text_offsets)
        if token_counts.max() > MAX_TRAINING_EXAMPLE_TOKENS:
            longest_example = train.examples[int(token_counts.argmax())]
            raise UserError(
                f"{longest_example.source_location}: has {token_counts.max():,} tokens, and the "
                f"limit for a training example is {MAX_TRAINING_EXAMPLE_TOKENS:,}. Label its clauses instead."
            )
        return ExampleBatchSource(train.windows)

    def compute_class_weights(self, train: EncodedSplit, label_balance: float) -> np.ndarray | None:
        """Return the `class_weights` of `compute_losses` for `recipe.label_balance`: [classes], or None."""
        return None

    def compute_losses(self, logits: Tensor, targets: Tensor, class_weights: Tensor | None) -> Tensor:
        """Return the loss of each row of `logits`: [targets]."""
        from legalturk.training.losses import compute_classification_loss

        return compute_classification_loss(logits, targets, self.problem_type, class_weights)

    def create_loss(
        self, model: PreTrainedModel, execution: ExecutionConfig, train: EncodedSplit, class_weights: np.ndarray | None
    ) -> Loss:
        """Return the module that computes the summed loss of a batch from `create_batch_source`."""
        from legalturk.tasks.modeling import PooledWindowLoss

        max_length = train.windows.max_length
        return PooledWindowLoss(model, execution, max_length, self.compute_losses, train.targets, class_weights)

    # Labels inherited from a fine-tuned `model.init_from`. `legalturk.tasks.classification` defines the terms.

    def find_unannotated_labels(self, examples: Sequence[Example], inherited_labels: Collection[str]) -> set[str]:
        """Return the `inherited_labels` whose absence from `examples` does not imply that they do not apply."""
        return set()

    def add_pseudo_labels(self, train: EncodedSplit, logits: np.ndarray) -> np.ndarray:
        """Return `train.targets`, with targets for `train.unannotated_labels` from the initial model's `logits`."""
        return train.targets

    def remove_labels(self, prediction: Any, labels: Collection[str]) -> Any:
        """Return `prediction` without the unannotated `labels`, so that they are not scored."""
        return prediction

    # Validation

    def compute_validation_loss(
        self, split: EncodedSplit, logits: np.ndarray, class_weights: np.ndarray | None
    ) -> float:
        """Return the mean of `compute_losses` for the `logits` of `split`: [windows.target_count, classes]."""
        from legalturk.tasks.modeling import compute_mean_loss

        return compute_mean_loss(self.compute_losses, logits, split.targets, class_weights)

    def get_default_thresholds(self, classes: Sequence[str]) -> dict[str, float]:
        """Return the decision threshold of each class of a model that stores none, if `decode` uses thresholds."""
        return {}

    def tune_thresholds(
        self, validation: EncodedSplit, logits: np.ndarray, initial_thresholds: Mapping[str, float]
    ) -> dict[str, float]:
        """Return the thresholds to store with the current weights. `initial_thresholds` are `model.init_from`'s."""
        return {}

    @abstractmethod
    def decode(
        self, examples: Sequence[Example], windows: Windows, logits: np.ndarray, metadata: TaskMetadata
    ) -> list[Any]:
        """Convert `logits` ([windows.target_count, classes]) to one prediction per example."""

    @abstractmethod
    def compute_metrics(self, examples: Sequence[Example], predictions: Sequence[Any]) -> dict[str, Any]:
        """Return the entries of `metrics.json` for a split, including every key of `metric_titles`.

        The report has a table of labels if the result has "per_label": {label: {precision, recall, f1, support}}.
        """

    # Output

    def format_prediction(
        self, document: AlignedText, spans: Sequence[Span], predictions: Sequence[Any], metadata: TaskMetadata
    ) -> dict[str, Any]:
        """Return the JSON fields that `legalturk predict` prints for a document.

        `spans` are the sentences, clauses or whole text in `document.text` that `predictions` were decoded for.
        """
        source_spans = (document.map_to_source(*span) for span in spans)
        return {
            "predictions": [
                {"start": start, "end": end, "value": convert_to_builtin(prediction)}
                for (start, end), prediction in zip(source_spans, predictions, strict=True)
            ]
        }

    def format_metric(self, value: float) -> str:
        """Format a value of `compute_metrics` for the report and the model card."""
        return f"{value:.3f}"

    def describe_metrics(self, test_metrics: Mapping[str, Any]) -> str:
        """Return a note on how to read the metrics, for the report and the model card."""
        return ""

    def get_plotted_metrics(self) -> Sequence[str]:
        """Return the one or two keys of `metric_titles` that the report plots against training time."""
        return [self.primary_metric]

    def find_errors(self, split: EncodedSplit, predictions: Sequence[Any], logits: np.ndarray) -> Iterable[ErrorCase]:
        """Return the wrong `predictions`, for the report's error analysis."""
        return []
