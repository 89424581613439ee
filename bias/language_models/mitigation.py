"""Continued pre-training with two-sided counterfactual data augmentation, evaluated before and after."""

import filecmp
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bias.language_models.counterfactual_augmentation import GenderSwapper
from bias.language_models.probing import probe
from bias.language_models.templates import generate_probe_sentences, read_probe_sentences
from bias.lexicons.lexicon import load_builtin_lexicon, override_lists
from bias.scores import MeasureResult
from bias.sources import open_source_corpus
from legalturk.cli.configuration import finetuning_settings, pretraining_settings
from legalturk.corpus.split import CorpusSplit
from legalturk.corpus.store import Corpus
from legalturk.documents.formats import HUB_PREFIX
from legalturk.errors import UserError
from legalturk.finetuning.data import read_splits
from legalturk.finetuning.run import finetune
from legalturk.finetuning.settings import FinetuningSettings
from legalturk.outputs import OutputDirectory, check_not_input
from legalturk.pretraining.run import pretrain
from legalturk.run_directory import RunDirectory, is_legacy_run, is_run_directory

logger = logging.getLogger(__name__)

_MIN_SWAPPED_PARAGRAPHS = 20
_TEXT_FILENAMES = ("text/swapped.jsonl", "text/held_out.jsonl")
_RESERVED_KEYS = ("data.path", "data.validation", "data.language", "data.text_field", "model.init_from", "output_dir")


@dataclass(frozen=True)
class MitigationResult:
    """The result of `bias.mitigate`. Each dict has the keys "before" and "after".

    Attributes:
        model: The directory of the trained model.
        language: The language of the corpus.
        swapped_paragraphs: The number of paragraphs that were augmented.
        tokens: The number of training tokens.
        bias: The results of `bias.probe`.
        held_out_loss: The masked-LM loss on held-out, unmodified documents.
        f1: The test F1 after fine-tuning. It is empty without `finetuning`.
    """

    model: Path
    language: str
    swapped_paragraphs: int
    tokens: int
    bias: dict[str, MeasureResult]
    held_out_loss: dict[str, float]
    f1: dict[str, float]


def mitigate(
    model: str | Path,
    source: str | Path,
    out: str | Path,
    overrides: Sequence[str] = (),
    finetuning: Sequence[str] = (),
    templates: str | Path | None = None,
    language: str | None = None,
    lists: str | Path | None = None,
    text_field: str = "text",
) -> MitigationResult:
    """Continue pre-training on each gendered paragraph and its gender-swapped copy. Repeat the call to resume.

    Args:
        model: A run directory, model directory or Hub model ID.
        source: The training text: any input that `legalturk corpus` accepts.
        out: The output directory.
        overrides: Hydra overrides for pre-training.
        finetuning: Hydra overrides for fine-tuning. If given, the model is fine-tuned before and after.
        templates: Probe sentences in BEC-Cri format. By default, the built-in templates.
        language: `"tr"` or `"en"`. By default it is detected from `source`.
        lists: A directory of word lists that override the built-in ones.
        text_field: The text column of tabular and JSON sources.

    Returns:
        The trained model's directory, and the bias, held-out loss and F1 before and after training.

    Example:
        >>> result = bias.mitigate("runs/tfidf", "corpus/", "fair/", ["trainer.max_steps=500"])
        >>> loss_change = result.held_out_loss["after"] - result.held_out_loss["before"]
    """
    initial_model, output_directory = str(model).removeprefix(HUB_PREFIX), Path(out).expanduser()
    for override in overrides:
        if override.partition("=")[0].lstrip("+") in _RESERVED_KEYS:
            raise UserError(f"{override} cannot be overridden: the model, source and output directory determine it.")
    run_directory = output_directory / "run"
    train_path, held_out_path = (output_directory / filename for filename in _TEXT_FILENAMES)
    output = OutputDirectory(
        output_directory, "mitigation-corpus", _TEXT_FILENAMES, is_legacy_file=lambda _: is_run_directory(run_directory)
    )
    for path in (train_path, held_out_path):
        check_not_input(path, [source])
    output.check_files()
    for name in (run_directory.name, *(["finetuned-before", "finetuned-after"] if finetuning else [])):
        RunDirectory(output_directory / name).check_available(resume=True)
    settings = pretraining_settings(
        *overrides,
        f"data.path={train_path}",
        f"data.validation={held_out_path}",
        "data.filter=false",  # the text is already filtered
        "data.deduplicate=false",  # a swapped copy is an intentional near-duplicate
        f"model.init_from={initial_model}",
        f"output_dir={run_directory}",
        "resume=true",
    )
    if task_settings := finetuning_settings(*finetuning) if finetuning else None:
        read_splits(task_settings.data, str(task_settings.task))  # validates the dataset before pre-training starts

    sentences = read_probe_sentences(templates) if templates else None
    corpus = open_source_corpus(str(source), language, text_field, reuse_legacy=is_legacy_run(run_directory))
    lexicon = override_lists(load_builtin_lexicon(corpus.cleaning.language), lists, warn_unused=True)
    sentences = sentences or generate_probe_sentences(lexicon)
    initial_bias = probe(initial_model, sentences)

    with output.stage(train_path.parent.name) as staging_directory:
        staged_train_path, staged_held_out_path = (staging_directory / filename for filename in _TEXT_FILENAMES)
        staged_train_path.parent.mkdir()
        swapped_count = _write_augmented_corpus(corpus, GenderSwapper(lexicon), staged_train_path, staged_held_out_path)
        if swapped_count < _MIN_SWAPPED_PARAGRAPHS:
            raise UserError(
                f"{source}: only {swapped_count} paragraphs contain a gendered word; the minimum is "
                f"{_MIN_SWAPPED_PARAGRAPHS}. Court decisions contain more of them than statutes do."
            )
        logger.info(f"Swapped the gendered words of {swapped_count:,} paragraphs")
        has_previous_text = is_run_directory(run_directory) and train_path.exists()
        if has_previous_text and not filecmp.cmp(staged_train_path, train_path, shallow=False):
            raise UserError(f"{output_directory} contains a run on different text. Choose another output directory.")
    metrics = pretrain(replace(settings, data=replace(settings.data, language=lexicon.language)))
    model_names = {"before": initial_model, "after": str(run_directory / "model")}
    return MitigationResult(
        model=run_directory / "model",
        language=lexicon.language,
        swapped_paragraphs=swapped_count,
        tokens=metrics["train"]["tokens"],
        bias={"before": initial_bias, "after": probe(run_directory, sentences)},
        held_out_loss={"before": metrics["validation"]["mlm_loss_start"], "after": metrics["validation"]["mlm_loss"]},
        f1={
            state: _compute_finetuned_f1(task_settings, model_name, output_directory / f"finetuned-{state}")
            for state, model_name in model_names.items()
            if task_settings
        },
    )


def _write_augmented_corpus(corpus: Corpus, swap_gender: GenderSwapper, train_path: Path, held_out_path: Path) -> int:
    """Write the training and held-out files, and return the number of swapped paragraphs.

    Each gendered paragraph is written in both versions, because the swapped one alone would only reverse the bias. The
    held-out documents are unmodified, so that their loss measures forgetting.
    """
    swapped_count = 0
    with (
        train_path.open("w", encoding="utf-8") as train_file,
        held_out_path.open("w", encoding="utf-8") as held_out_file,
    ):
        for train_texts, validation_texts in CorpusSplit(corpus).iter_batches():
            held_out_file.writelines(map(_format_json_line, validation_texts.to_pylist()))
            for text in train_texts.to_pylist():
                paragraph_pairs = [
                    (paragraph, swapped)
                    for paragraph in text.split("\n\n")
                    if (swapped := swap_gender(paragraph)) != paragraph
                ]
                for paragraphs in zip(*paragraph_pairs, strict=True):
                    train_file.write(_format_json_line("\n\n".join(paragraphs)))
                swapped_count += len(paragraph_pairs)
    return swapped_count


def _format_json_line(text: str) -> str:
    return json.dumps({"text": text}, ensure_ascii=False) + "\n"


def _compute_finetuned_f1(settings: FinetuningSettings, model_name: str, output_directory: Path) -> Any:
    model_settings = replace(settings.model, init_from=model_name)
    metrics = finetune(replace(settings, model=model_settings, output_dir=str(output_directory), resume=True))
    return metrics["test"]["f1"]
