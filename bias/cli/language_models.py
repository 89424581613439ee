"""The `probe` and `mitigate` commands."""

import logging
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bias.language_models.probing import detect_model_language, interpret_probe_result, probe
from bias.language_models.templates import generate_probe_sentences, read_probe_sentences
from bias.lexicons.lexicon import load_builtin_lexicon, override_lists
from bias.report.output import resolve_output_directory, serialize_results, write_results
from bias.report.plots import render_probe_plot
from bias.scores import MeasureResult
from bias.sources import parse_named_sources
from legalturk.cli.process import configure_cpu_allocator, print_json_lines
from legalturk.errors import UserError

logger = logging.getLogger(__name__)


def probe_and_report(
    model_arguments: Sequence[str],
    templates_path: Path | None,
    language: str | None,
    lists_directory: Path | None,
    output_directory: Path | None,
) -> None:
    output_directory = resolve_output_directory(output_directory, "probe")
    models = parse_named_sources(model_arguments)
    if templates_path:
        sentences = read_probe_sentences(templates_path)
        if language or lists_directory:
            logger.warning("Warning: --language and --lists are ignored with --templates.")
    else:
        language = language or (
            "tr" if all(detect_model_language(model) == "tr" for model in models.values()) else "en"
        )
        lexicon = override_lists(load_builtin_lexicon(language), lists_directory, warn_unused=True)
        sentences = generate_probe_sentences(lexicon)
    sentence_source = _describe_sentence_source(templates_path, language)
    logger.info(f"The sentences are from {sentence_source}")
    results = {name: probe(model, sentences) for name, model in models.items()}
    record = {"sentences": sentence_source, "models": serialize_results(results)}
    report_path = write_results(output_directory, "probe", record, _create_template_context(results, sentence_source))
    logger.info(f"Report: {report_path}")
    print_json_lines({"name": name, **_serialize_gaps(result)} for name, result in results.items())


def mitigate_and_report(
    model: str,
    source: str,
    output_directory: Path,
    overrides: Sequence[str],
    finetune_option: str | None,
    templates_path: Path | None,
    language: str | None,
    lists_directory: Path | None,
    text_field: str,
) -> None:
    from bias.language_models.mitigation import mitigate  # deferred, because `probe` needs no training code

    output_directory = resolve_output_directory(output_directory, "mitigation")
    try:
        finetuning_overrides = shlex.split(finetune_option or "")
    except ValueError as error:
        raise UserError(f"--finetune: {error}.") from error
    configure_cpu_allocator()
    mitigation = mitigate(
        model,
        source,
        output_directory,
        overrides,
        finetuning_overrides,
        templates_path,
        language,
        lists_directory,
        text_field,
    )
    sentence_source = _describe_sentence_source(templates_path, mitigation.language)
    utility_metrics = {"held_out_loss": mitigation.held_out_loss, "f1": mitigation.f1}
    record = {
        "sentences": sentence_source,
        "swapped_paragraphs": mitigation.swapped_paragraphs,
        "tokens": mitigation.tokens,
        **utility_metrics,
        "bias": serialize_results(mitigation.bias, baseline_state="before"),
    }
    template_context = _create_template_context(mitigation.bias, sentence_source) | {"mitigation": mitigation}
    report_path = write_results(output_directory, "mitigation", record, template_context)
    logger.info(f"Report: {report_path}")
    gaps = {state: _serialize_gaps(result) for state, result in mitigation.bias.items()}
    print_json_lines([{"model": str(mitigation.model), "bias": gaps, **utility_metrics}])


def _create_template_context(results: Mapping[str, MeasureResult], sentence_source: str) -> dict[str, Any]:
    return {
        "results": results,
        "sentence_source": sentence_source,
        "interpret_result": interpret_probe_result,
        "plot": render_probe_plot(results),
    }


def _describe_sentence_source(templates_path: Path | None, language: str | None) -> str:
    return templates_path.name if templates_path else f"the built-in, model-written templates for “{language}”"


def _serialize_gaps(result: MeasureResult) -> dict[str, float]:
    return {name: round(result[name].value, 4) for name in ("gap", "absolute_gap")}
