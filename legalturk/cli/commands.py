"""The `legalturk` command. Each subcommand imports its dependencies when it runs, to keep start-up fast."""

from collections.abc import Sequence
from pathlib import Path

import click
from click import argument

from legalturk.cli.options import (
    TEXT_FIELD_OPTION,
    count_option,
    create_command_group,
    directory_option,
    file_option,
    flag_option,
    option,
)
from legalturk.cli.process import configure_process, handle_cli_errors
from legalturk.tasks import TASKS

# The commands that take Hydra overrides have their own --help: Hydra's takes over a second, and shows unresolved keys.
_HYDRA_CONTEXT_SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}

_TRAINING_USAGE = """
  output_dir=DIR   resume=true   seed=N   hub.repo_id=OWNER/NAME   tokens_per_step=N
  trainer.KEY=VALUE   a field of TrainingArguments, such as trainer.max_steps=1000
  -m seed=0,1         run a sweep
  --cfg job           print the composed configuration and exit
"""

_PRETRAIN_USAGE = f"""Pre-train BERT. Without data.path, train a tiny model on the bundled sample.
See docs/configuration.md.

legalturk pretrain objective=mlm_tfidf20 data.path=corpus/ output_dir=runs/tfidf

  objective=nsp|sop|mlm_80_10_10|mlm_80_0_20|mlm_tfidf10|mlm_tfidf20|wwm_80_10_10|wwm_tfidf20|mlm_dense
  model=base|small|tiny   model.init_from=NAME   tokenizer=berturk|train|NAME   recipe=fast|paper
  data.path=SOURCE   data.validation=SOURCE   data.language=tr|en
  'data.path=[A,B]'   several sources as one corpus; data.validation also takes a list{_TRAINING_USAGE}"""

_FINETUNE_USAGE = f"""Fine-tune an encoder, BERTurk by default. See docs/finetuning.md.

legalturk finetune task=ner model.init_from=runs/tfidf data.path=train.conll output_dir=runs/ner

  task={"|".join(TASKS)}   model.init_from=NAME   recipe=fast|paper
  data.path=FILE   data.validation=FILE   data.test=FILE   data.language=tr|en
  'data.path=[A,B]'   the examples of several files; data.validation and data.test also take lists{_TRAINING_USAGE}"""

_STUDY_USAGE = """Compare pre-training objectives and corpus sizes by fine-tuned scores. See docs/study.md.

legalturk study data.path=corpus/ tasks.ner.data.path=train.conll tasks.multilabel.data.path=a.csv output_dir=study/

  preset=paper|quick
  objectives=nsp,sop   sizes=25%,50%,all   grow=best|all|NAMES   seeds=0,1,2   baselines=MODELS   workers=N
  pretrain.KEY=VALUE   finetune.KEY=VALUE  tasks.NAME.KEY=VALUE  (any key of those commands)
  'data.path=[A,B]'   'tasks.NAME.data.path=[A,B]'   several sources
  hydra/launcher=submitit_slurm hydra.launcher.KEY=VALUE
"""

_LANGUAGE_OPTION = option("--language", default="tr", metavar="tr|en", help="The language of the text.")
_ABBREVIATIONS_OPTION = file_option("--abbreviations", help="Additional abbreviations that do not end a sentence.")
_TIMEOUT_OPTION = option(
    "--timeout",
    default=120,
    type=click.FloatRange(0.01, 86400),
    metavar="SECONDS",
    help="Timeout for parsing one PDF, Word, ODT, RTF, UDF or HTML file.",
)


@create_command_group
def app() -> None:
    """BERT for Turkish legal text."""


@app.command("text")
@argument("file", type=Path)
@flag_option("--sentences", help="Clean the text, and print one sentence per line.")
@_LANGUAGE_OPTION
@_ABBREVIATIONS_OPTION
@TEXT_FIELD_OPTION
@_TIMEOUT_OPTION
def invoke_text_command(
    file: Path, sentences: bool, language: str, abbreviations: Path | None, text_field: str, timeout: float
) -> None:
    """Print the text extracted from a file. Nothing is filtered or masked.

    FILE is PDF, DOCX, ODT, RTF, UDF, HTML, text, JSON, JSON Lines or Parquet, optionally gzipped.
    """
    from legalturk.cli.text import print_text
    from legalturk.corpus.config import CleaningConfig, read_abbreviations
    from legalturk.documents.formats import ReaderOptions

    rules = CleaningConfig(language, read_abbreviations(abbreviations)).language_rules
    print_text(file, ReaderOptions(text_field, timeout), rules if sentences else None)


@app.command("corpus")
@argument("sources", nargs=-1, required=True)
@directory_option("--out", required=True, help="The corpus directory. Repeat the command to resume or update it.")
@_LANGUAGE_OPTION
@_ABBREVIATIONS_OPTION
@TEXT_FIELD_OPTION
@option("--filter/--no-filter", default=True, help="Drop cover pages, other languages and garbled text.")
@option("--mask/--no-mask", default=True, help="Mask identity numbers, IBANs, phones and e-mail addresses. Not names.")
@option("--deduplicate/--no-deduplicate", default=True, help="Drop exact and near-duplicates.")
@option("--tokenizer", metavar="NAME", help="Also count tokens: berturk, train, a Hub ID or a directory.")
@option("--shard", metavar="K/N", help="Build only shard K of N, in a subdirectory of DIR.")
@count_option("--workers", help="The number of worker processes. One per core by default.")
@_TIMEOUT_OPTION
@flag_option("--overwrite", help="Replace a corpus that was built from different sources or settings.")
@handle_cli_errors("Interrupted. Repeat the command to resume.")
def invoke_corpus_command(
    sources: tuple[str, ...],
    out: Path,
    language: str,
    abbreviations: Path | None,
    text_field: str,
    filter: bool,
    mask: bool,
    deduplicate: bool,
    tokenizer: str | None,
    shard: str | None,
    workers: int | None,
    timeout: float,
    overwrite: bool,
) -> None:
    """Build a clean corpus for pre-training. A manifest records the status of every input.

    SOURCES are files, directories, built corpora, or datasets as hf:OWNER/NAME.
    """
    from legalturk.cli.corpus import run_corpus_command
    from legalturk.corpus.config import CleaningConfig, CorpusOptions, parse_shard, read_abbreviations
    from legalturk.documents.formats import ReaderOptions

    cleaning = CleaningConfig(language, read_abbreviations(abbreviations), filter, mask, deduplicate)
    options = CorpusOptions(cleaning, ReaderOptions(text_field, timeout), parse_shard(shard), workers, overwrite)
    run_corpus_command(sources, out, options, tokenizer)


@app.command("annotations")
@argument("files", nargs=-1, required=True)
@option("--task", required=True, metavar="|".join(TASKS), help="The task of the annotations.")
@option("--text-field", metavar="NAME", help="The column of texts or tokens.")
@option("--label-field", metavar="NAME", help="The column of labels, tags or spans.")
@option("--document-field", metavar="NAME", help="The column of document IDs, or none.")
@option("--label-separator", metavar="TEXT", help="The separator between labels in one cell.")
def invoke_annotations_command(
    files: tuple[str, ...],
    task: str,
    text_field: str | None,
    label_field: str | None,
    document_field: str | None,
    label_separator: str | None,
) -> None:
    """Validate annotations, and print them as JSON Lines. Counts, repairs and overlap go to standard error.

    FILES are files, directories or hf:OWNER/NAME. Several are compared as splits.
    """
    from legalturk.annotations.examples import ColumnOptions
    from legalturk.cli.annotations import print_annotations

    print_annotations(files, task, ColumnOptions(text_field, label_field, document_field, label_separator))


@app.command("pretrain", context_settings=_HYDRA_CONTEXT_SETTINGS, help="Pre-train BERT.")
@argument("arguments", nargs=-1, type=click.UNPROCESSED)
def invoke_pretrain_command(arguments: tuple[str, ...]) -> None:
    run_pretrain_command(arguments)


@app.command(
    "finetune", context_settings=_HYDRA_CONTEXT_SETTINGS, help="Fine-tune an encoder for NER or classification."
)
@argument("arguments", nargs=-1, type=click.UNPROCESSED)
def invoke_finetune_command(arguments: tuple[str, ...]) -> None:
    run_finetune_command(arguments)


@app.command("study", context_settings=_HYDRA_CONTEXT_SETTINGS)
@argument("arguments", nargs=-1, type=click.UNPROCESSED)
def invoke_study_command(arguments: tuple[str, ...]) -> None:
    """Compare objectives and corpus sizes over seeds."""
    _exit_if_help_requested(arguments or ["--help"], _STUDY_USAGE)
    from legalturk.cli.study import run_study_and_print

    run_study_and_print(arguments)


@app.command("predict")
@argument("model")
@argument("files", nargs=-1, required=True)
@file_option("--html", help="Also write the predictions as an HTML review page.")
@TEXT_FIELD_OPTION
@option("--unit", metavar="sentence|clause|document", help="Input unit. By default, as in training.")
@option("--device", metavar="NAME", help="A torch device, such as cpu or cuda:1. The fastest by default.")
@flag_option("--fp32", help="Use fp32, even where half precision is faster.")
@_TIMEOUT_OPTION
def invoke_predict_command(
    model: str,
    files: tuple[str, ...],
    html: Path | None,
    text_field: str,
    unit: str | None,
    device: str | None,
    fp32: bool,
    timeout: float,
) -> None:
    """Print the entities or labeled clauses of documents, as one JSON line each.

    MODEL is a run directory, a model directory or a Hub ID. FILES are files or directories, in any format that
    `legalturk text` reads.
    """
    from legalturk.cli.predict import print_predictions
    from legalturk.documents.formats import ReaderOptions
    from legalturk.prediction import Predictor

    print_predictions(files, ReaderOptions(text_field, timeout), html, lambda: Predictor(model, device, fp32, unit))


@app.command("export")
@argument("model")
@directory_option("--out", required=True, help="The output directory, which `legalturk predict` accepts as MODEL.")
@flag_option("--int8", help="Quantize the weights to int8.")
@option("--data", metavar="FILE", help="Annotations to evaluate on. By default, the run's validation set.")
@option(
    "--tolerance",
    default=0.01,
    type=click.FloatRange(0, 1),
    metavar="F1",
    help="The maximum drop in F1 from the original model.",
)
def invoke_export_command(model: str, out: Path, int8: bool, data: str | None, tolerance: float) -> None:
    """Export a fine-tuned model to ONNX for CPU serving. Its F1 is compared with that of the original.

    MODEL is a run directory, a model directory or a Hub ID.
    """
    from legalturk.cli.predict import print_export_scores

    print_export_scores(model, out, int8, data, tolerance)


@app.command("push")
@argument("run", type=Path)
@argument("repo_id")
@flag_option("--public", help="Allow a public repository, and create a new repository as public.")
def invoke_push_command(run: Path, repo_id: str, public: bool) -> None:
    """Upload a model to the Hugging Face Hub. Only the weights, configuration, tokenizer and model card are sent.

    RUN is the directory of a finished run or of a model. REPO_ID is OWNER/NAME, and is created as private.
    """
    from legalturk.hub.repository import push_model

    print(push_model(run, repo_id, private=not public))


def run_pretrain_command(arguments: Sequence[str]) -> None:
    """The entry point of `train_pretrain.py` and `legalturk pretrain`."""
    _exit_if_help_requested(arguments, _PRETRAIN_USAGE)
    configure_process()
    from legalturk.cli.configuration import PRETRAIN_COMMAND
    from legalturk.cli.training import run_training_command

    run_training_command(PRETRAIN_COMMAND, arguments)


def run_finetune_command(arguments: Sequence[str]) -> None:
    """The entry point of `train_finetune.py` and `legalturk finetune`."""
    _exit_if_help_requested(arguments, _FINETUNE_USAGE)
    configure_process()
    from legalturk.cli.configuration import FINETUNE_COMMAND
    from legalturk.cli.training import run_training_command

    run_training_command(FINETUNE_COMMAND, arguments)


def _exit_if_help_requested(arguments: Sequence[str], usage: str) -> None:
    if {"--help", "-h"} & set(arguments):
        print(usage, end="")
        raise SystemExit(0)
