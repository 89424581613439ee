"""`legalturk predict` and `legalturk export`."""

import logging
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from legalturk.cli.process import configure_cpu_allocator, discard_stdout, limit_onednn_cache, print_json_lines
from legalturk.documents.formats import ReaderOptions
from legalturk.errors import UserError
from legalturk.prediction import Predictor
from legalturk.prediction.inputs import read_inputs

log = logging.getLogger(__name__)


def print_predictions(
    sources: Sequence[str],
    reader_options: ReaderOptions,
    html_path: Path | None,
    load_predictor: Callable[[], Predictor],
) -> None:
    """Print one JSON line per document. The paths are checked before `load_predictor` is called."""
    if html_path:
        from legalturk.reports.review import get_review_output, write_review_page

        get_review_output(html_path).check()
    documents = read_inputs(sources, reader_options, output_paths=[html_path] if html_path else [])
    review_items, error_count = [], 0
    predictor = load_predictor()
    if predictor.execution:
        configure_cpu_allocator()
        if predictor.execution["attention"] == "padded":
            limit_onednn_cache()
    for document, prediction in predictor.predict_documents(documents):
        try:
            print_json_lines([prediction])
        except BrokenPipeError:  # as with `| head`; the review page is still written
            if not html_path:
                raise
            discard_stdout()
        for message in document.errors:
            log.warning(f"Warning: {document.id}: {message}.")
        error_count += "error" in prediction
        if html_path:
            review_items.append((document.text, prediction))
    if html_path:
        write_review_page(review_items, html_path)
    if error_count:
        raise UserError(f'{error_count:,} of the documents could not be read. Their lines have an "error".')


def print_export_scores(model: str, output_directory: Path, int8: bool, data: str | None, tolerance: float) -> None:
    """Export `model`, and print the scores of the original and of the export."""
    from legalturk.prediction.onnx_export import export_onnx

    # PyTorch and ONNX Runtime emit these three warnings for every export, and the user cannot act on them.
    warnings.filterwarnings("ignore", "# The axis name: ", UserWarning)
    for logger_name, prefix in (
        ("torch.onnx._internal.exporter._registration", "torchvision is not installed"),
        ("root", "Please consider to run pre-processing"),
    ):
        logging.getLogger(logger_name).addFilter(partial(_lacks_prefix, prefix))
    configure_cpu_allocator()
    print_json_lines([export_onnx(model, output_directory, int8, data, tolerance)])


def _lacks_prefix(prefix: str, record: logging.LogRecord) -> bool:
    return not record.getMessage().startswith(prefix)
