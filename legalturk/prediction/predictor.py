"""`Predictor`: a fine-tuned model on texts and document files."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import batched, islice
from pathlib import Path
from typing import Any

from legalturk.annotations.examples import Example
from legalturk.documents.document import Document
from legalturk.documents.formats import ReaderOptions
from legalturk.errors import require_choice
from legalturk.prediction.inputs import RepairedText, read_inputs
from legalturk.prediction.runtime import Runtime, is_onnx_export, load_onnx_runtime
from legalturk.text.languages import LANGUAGES
from legalturk.text.segmentation import (
    CLAUSE,
    SENTENCE,
    UNITS,
    Span,
    find_clause_spans,
    find_document_spans,
    find_sentence_spans,
)

type Prediction = dict[str, Any]

_CHARACTERS_PER_DOCUMENT_BATCH = 300_000  # short documents are batched together
_EXAMPLES_PER_BATCH = 4000


class Predictor:
    """Runs a fine-tuned model on texts and documents of any length.

    Each text is repaired (HTML, encoding, hyphenation), split into the unit that the model was trained on, and run in
    overlapping windows, so nothing is truncated. Offsets count characters in the text as it was given.

    A prediction is a dict. For NER it has "entities", each with "start", "end", "label", "text" and "score". For
    classification it has "clauses", each with "start", "end", "labels" and "scores". A document that was read only in
    part also has "warnings", and an unreadable one has "error" instead.

    Args:
        model: A run directory, a model directory, an ONNX export or a Hub model ID.
        device: A torch device such as "cpu" or "cuda:1". The default is the available accelerator, or else the CPU.
            An ONNX export always runs on the CPU, without importing torch.
        fp32: Use full precision even where half precision is faster.
        unit: "sentence", "clause" or "document", to override the unit that the model was trained on.

    Attributes:
        metadata: The model's task, classes, unit, language, maximum length and thresholds.
        execution: The attention kernel and its start-up check, as `train.execution` of a run. `None` for ONNX.

    Raises:
        UserError: If `model` cannot be loaded or is not fine-tuned, or if `device` or `unit` is invalid.

    Example:
        >>> predictor = Predictor("runs/ner")
        >>> predictor.predict("Dava Ankara'da görüldü.")
        {'entities': [{'start': 5, 'end': 11, 'label': 'LOC', 'text': 'Ankara', 'score': 0.99}]}
    """

    def __init__(
        self, model: str | Path, device: str | None = None, fp32: bool = False, unit: str | None = None
    ) -> None:
        require_choice("unit", unit or SENTENCE, UNITS)
        self._runtime = _load_runtime(str(model), device, fp32)
        self.execution = self._runtime.execution
        self.metadata = replace(self._runtime.metadata, unit=unit or self._runtime.metadata.unit)

    def predict(self, text: str) -> Prediction:
        """Predict on one text.

        Args:
            text: A document of any length.

        Returns:
            The prediction, such as `{"entities": [...]}` or `{"clauses": [...]}`.

        Example:
            >>> labels = [entity["label"] for entity in predictor.predict(text)["entities"]]
        """
        if isinstance(text, Iterable) and not isinstance(text, str | bytes):
            raise TypeError(
                f"text is of type {type(text).__name__}, not a string. For several texts, use predict_texts."
            )
        return next(self.predict_texts([_require_string("text", text)]))

    def predict_texts(self, texts: Iterable[str]) -> Iterator[Prediction]:
        """Predict on many texts in batches, which is faster than calling `predict` for each.

        Args:
            texts: Any iterable of strings, such as a list, a `Series` or a `Dataset` column.

        Returns:
            A lazy iterator over the predictions, in the order of `texts`.

        Raises:
            TypeError: If an item is not a string, or if `texts` is a table or a mapping instead of one column.

        Example:
            >>> frame["prediction"] = list(predictor.predict_texts(frame["text"]))
        """
        if isinstance(texts, str):
            raise TypeError("predict_texts takes several texts. For one, use predict.")
        # Iterating over these yields column names, keys or rows.
        if isinstance(texts, Mapping) or hasattr(type(texts), "columns") or hasattr(type(texts), "column_names"):
            raise TypeError(
                f"texts is of type {type(texts).__name__}. Pass one column of strings, such as "
                'predict_texts(data["text"]), or data["test"]["text"] for a DatasetDict.'
            )
        documents: Iterable[Document] = (
            Document(_require_string(f"texts[{index}]", text)) for index, text in enumerate(texts)
        )
        if isinstance(texts, Collection):  # fail before any work is done
            documents = list(documents)
        return (prediction for _, prediction in self.predict_documents(documents))

    def predict_file(self, source: str | Path, text_field: str = "text") -> Iterator[Prediction]:
        """Predict on each document in a file or directory, as `legalturk predict` does.

        Args:
            source: A file in any supported document format, or a directory of such files.
            text_field: The column that holds the text, in formats that have records.

        Returns:
            A lazy iterator over the predictions. Each has the document's "id".

        Example:
            >>> for prediction in predictor.predict_file("contracts/"):
            ...     print(prediction["id"], prediction.get("error") or prediction["clauses"])
        """
        return (
            prediction for _, prediction in self.predict_documents(read_inputs([source], ReaderOptions(text_field)))
        )

    def predict_documents(self, documents: Iterable[Document]) -> Iterator[tuple[Document, Prediction]]:
        """Yield each document, with any warnings from repairing its text added, and its prediction."""
        for batch in _batch_documents(documents):
            texts = [RepairedText(document.text) for document in batch]
            unit_spans = [text.find_spans(self._split_into_units) for text in texts]
            examples = [
                Example(text.text[start:end])
                for text, spans in zip(texts, unit_spans, strict=True)
                for start, end in spans
            ]
            predictions = iter(self.predict_examples(examples))
            for document, text, spans in zip(batch, texts, unit_spans, strict=True):
                document = replace(document, errors=tuple(dict.fromkeys(document.errors + text.messages)))
                yield document, self._format_prediction(document, text, spans, list(islice(predictions, len(spans))))

    def predict_examples(self, examples: Sequence[Example]) -> list[Any]:
        """Return `Task.decode`'s prediction for each example, without repairing or splitting its text.

        This is the path that a run's validation takes. Identical inputs, common in legal text, are computed once.
        """
        task, runtime = self.metadata.task, self._runtime
        keys = [(example.text, repr(example.extra)) for example in examples]
        unique_examples = dict(zip(keys, examples, strict=True))
        predictions = []
        for batch in batched(unique_examples.values(), _EXAMPLES_PER_BATCH):
            windows = task.preprocess(batch, runtime.encoder, self.metadata.max_length)
            outputs = windows.iter_logits(runtime.forward, windows.batch_by_length(runtime.token_budget))
            logits = windows.merge_logits(outputs, len(self.metadata.classes))
            predictions += task.decode(batch, windows, logits, self.metadata)
        predictions_by_key = dict(zip(unique_examples, predictions, strict=True))
        return [predictions_by_key[key] for key in keys]

    def _split_into_units(self, text: str) -> list[Span]:
        if self.metadata.unit == SENTENCE:
            return find_sentence_spans(text, LANGUAGES[self.metadata.language])
        return find_clause_spans(text) if self.metadata.unit == CLAUSE else find_document_spans(text)

    def _format_prediction(
        self, document: Document, text: RepairedText, spans: list[Span], predictions: list[Any]
    ) -> Prediction:
        output: Prediction = {} if document.id is None else {"id": document.id}
        if document.errors and not spans:  # an empty result would suggest that the document was read
            return {**output, "error": "; ".join(document.errors)}
        output |= self.metadata.task.format_prediction(text, spans, predictions, self.metadata)
        return {**output, "warnings": list(document.errors)} if document.errors else output


def _load_runtime(model_name: str, device: str | None, fp32: bool) -> Runtime:
    if is_onnx_export(model_name):
        return load_onnx_runtime(Path(model_name).expanduser(), device)
    from legalturk.prediction.torch_runtime import load_torch_runtime  # an ONNX export must not import torch

    return load_torch_runtime(model_name, device, fp32)


def _require_string(parameter: str, value: object) -> str:
    if isinstance(value, str):
        return value
    if value is None or isinstance(value, float):
        actual, is_missing = repr(value), value is None or math.isnan(value)
    else:
        actual, is_missing = f"of type {type(value).__name__}", type(value).__name__ in ("NAType", "NaTType")
    advice = ' Remove missing values, or replace them with "".' if is_missing else ""
    if isinstance(value, Mapping):
        advice = ' Pass the text of each record, such as record["text"].'
    raise TypeError(f"{parameter} is {actual}, not a string.{advice}")


def _batch_documents(documents: Iterable[Document]) -> Iterator[list[Document]]:
    batch, character_count = [], 0
    for document in documents:
        batch.append(document)
        character_count += len(document.text) + 1
        if character_count >= _CHARACTERS_PER_DOCUMENT_BATCH:
            yield batch
            batch, character_count = [], 0
    yield batch
