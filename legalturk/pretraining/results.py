"""The outputs of a finished run: the model and its card, the metrics, and the report with its sample predictions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedTokenizerFast

from legalturk.models.batch import IGNORE_INDEX, PackedBatch
from legalturk.models.execution import PADDED, ExecutionConfig, describe_device
from legalturk.pretraining.objectives import MASK_ACTIONS
from legalturk.pretraining.pairs import PAIR_OBJECTIVES
from legalturk.pretraining.preparation import PretrainingInputs
from legalturk.reports.curves import plot_pretraining_curves
from legalturk.reports.rendering import get_hub_model_id, render_template
from legalturk.run_directory import RunDirectory
from legalturk.training.losses import MaskedLMLoss
from legalturk.training.run import export_model
from legalturk.training.run_trainer import RunTrainer

_SAMPLE_COUNT = 4
_EXCERPT_LENGTH = 100  # tokens, from the start of a sequence or around the boundary between a pair's segments


@dataclass(frozen=True)
class DisplayToken:
    """A token of a sample. The last three fields are empty unless it was selected."""

    input_token: str
    action: str = ""  # one of `MASK_ACTIONS`
    original_token: str = ""
    predicted_token: str = ""


@dataclass(frozen=True)
class SamplePrediction:
    tokens: list[DisplayToken]
    pair_caption: str | None


def write_run_results(
    run_directory: RunDirectory, inputs: PretrainingInputs, trainer: RunTrainer, train_metrics: dict[str, Any]
) -> None:
    settings, log_history = inputs.settings, trainer.state.log_history
    metrics = {
        "train": train_metrics,
        "validation": _get_validation_metrics(log_history, len(inputs.validation_source)),
        "corruption": _compute_corruption_rates(trainer.throughput.get_counts()),
        "corpus": compute_corpus_statistics(inputs),
    }
    template_context = {
        "objective": settings.objective,
        "recipe": settings.recipe,
        "language": inputs.language,
        "architecture": inputs.family.display_name,
        "config": inputs.model.config,
        "parameter_count": inputs.model.num_parameters(),
        "is_continued": bool(settings.model.init_from),
        "base_model": get_hub_model_id(settings.model.init_from),
        "metrics": metrics,
    }
    model_card = render_template("pretraining_card.md", mask_token=inputs.tokenizer.mask_token, **template_context)
    export_model(inputs.model, inputs.tokenizer, model_card, run_directory)

    if inputs.keywords:
        run_directory.output.write_text("keywords.txt", "".join(f"{keyword}\n" for keyword in inputs.keywords))
    report = render_template(
        "pretraining.html",
        device=f"{describe_device(trainer.args)}, {trainer.loss.execution}",
        batch_size=inputs.batch_size,
        curves=plot_pretraining_curves(log_history, metrics["corpus"]["unigram_entropy"]),
        mask_actions=MASK_ACTIONS,
        samples=predict_samples(inputs),
        keywords=inputs.keywords,
        **template_context,
    )
    run_directory.output.write_text("report.html", report)
    run_directory.write_json("history.json", log_history)
    run_directory.write_json(run_directory.metrics.name, metrics)


def compute_corpus_statistics(inputs: PretrainingInputs) -> dict[str, Any]:
    corpus = inputs.corpus
    probabilities = corpus.train.count_tokens(len(inputs.tokenizer)) / corpus.train.num_tokens
    nonzero_probabilities = probabilities[probabilities > 0]
    return {
        "documents": corpus.train.num_documents,
        "tokens": corpus.train.num_tokens,
        "validation_documents": corpus.validation.num_documents,
        "validation_tokens": corpus.validation.num_tokens,
        "unknown_rate": float(probabilities[inputs.tokenizer.unk_token_id]),
        "unigram_entropy": float(-(nonzero_probabilities * np.log(nonzero_probabilities)).sum()),
    }


def _get_validation_metrics(log_history: list[dict[str, Any]], sequence_count: int) -> dict[str, Any]:
    evaluations = [entry for entry in log_history if "eval_loss" in entry]
    metrics = {key.removeprefix("eval_"): value for key, value in evaluations[-1].items() if key.startswith("eval_")}
    if "pair_loss" in metrics:
        metrics["pairs"] = sequence_count
    return {"mlm_loss_start": evaluations[0]["eval_mlm_loss"], **metrics}


def _compute_corruption_rates(counts: Mapping[str, int]) -> dict[str, float]:
    denominator_keys = {"selected": "candidates", **dict.fromkeys(MASK_ACTIONS, "selected")}
    if "pairs" in counts:
        denominator_keys["negative_pairs"] = "pairs"
    return {key: counts[key] / max(counts[denominator_key], 1) for key, denominator_key in denominator_keys.items()}


@torch.no_grad()
def predict_samples(inputs: PretrainingInputs) -> list[SamplePrediction]:
    """Return the model's predictions for a few sequences from the longer half of the validation set."""
    model, source, pairs = inputs.model.eval(), inputs.validation_source, inputs.settings.objective.pairs
    loss = MaskedLMLoss(model, ExecutionConfig(PADDED), source.max_length)
    long_indices = np.argsort(-source.get_lengths(0), kind="stable")[: max(_SAMPLE_COUNT, len(source) // 2)]
    samples = []
    for index in np.random.default_rng(0).permutation(long_indices)[:_SAMPLE_COUNT]:
        batch = source.collate(0, np.array([index]))
        predicted_ids = loss.compute_logits(batch.to(model.device))[0].argmax(-1).tolist()
        tokens, start, caption = _annotate_tokens(batch, predicted_ids, inputs.tokenizer), 0, None
        if pairs:
            start = max(0, int(batch.token_type_ids.argmax()) - _EXCERPT_LENGTH // 2)
            caption = PAIR_OBJECTIVES[pairs].negative_description if batch.sequence_labels[0] else "Positive pair"
        end, ellipsis = start + _EXCERPT_LENGTH, [DisplayToken("…")]
        samples.append(
            SamplePrediction(ellipsis * (start > 0) + tokens[start:end] + ellipsis * (end < len(tokens)), caption)
        )
    return samples


def _annotate_tokens(
    batch: PackedBatch, predicted_ids: list[int], tokenizer: PreTrainedTokenizerFast
) -> list[DisplayToken]:
    tokens = [DisplayToken(token) for token in tokenizer.convert_ids_to_tokens(batch.input_ids.tolist())]
    outputs = zip(batch.output_indices.tolist(), batch.token_labels.tolist(), predicted_ids, strict=True)
    for index, label, predicted_id in outputs:
        if label == IGNORE_INDEX:
            continue
        input_token = tokens[index].input_token
        original_token, predicted_token = list(tokenizer.convert_ids_to_tokens([label, predicted_id]))
        action = {tokenizer.mask_token: "masked", original_token: "unchanged"}.get(input_token, "replaced")
        # The prediction is None if the model's vocabulary is larger than the tokenizer's.
        tokens[index] = DisplayToken(input_token, action, original_token, predicted_token or "")
    return tokens
