"""`python -m bias`, installed as `legalturk-bias`. Subcommands are imported lazily, for fast startup."""

import logging
from pathlib import Path

import click
from click import argument

from bias.debiasers import METHODS
from legalturk.cli.options import (
    TEXT_FIELD_OPTION,
    count_option,
    create_command_group,
    directory_option,
    file_option,
    flag_option,
    option,
)
from legalturk.cli.process import configure_logging, handle_cli_errors

_VECTORS_HELP = (
    "VECTORS is a word2vec (text or binary), GloVe or .vec file, optionally gzipped; or a BERT model, as a directory "
    "or hf:NAME."
)

_OUTPUT_OPTION = directory_option(
    "--out", help="Directory for results.json and report.html. Default: a new one in runs/."
)
_LISTS_OPTION = directory_option("--lists", help="Directory of word lists that override the built-in ones.")
_LANGUAGE_OPTION = option("--language", metavar="tr|en", help="Language of the word lists. Default: detected.")
_LIMIT_OPTION = count_option("--limit", help="Read only the first N words.")
_TRUST_PICKLE_OPTION = flag_option(
    "--trust-pickle", help="Load a file from gensim's save(), which can execute arbitrary code."
)
_SEED_OPTION = option("--seed", default=0, type=click.IntRange(0, 2**32 - 1), metavar="N", help="Random seed.")
_TEMPLATES_OPTION = file_option("--templates", help="Probe sentences in BEC-Cri format. Default: built-in templates.")


@create_command_group
def app() -> None:
    """Measure and reduce gender bias in word embeddings and masked language models."""
    configure_logging(logging.INFO, "bias")


@app.command(epilog=f"{_VECTORS_HELP} NAME=FILE sets its display name. Without VECTORS, synthetic ones are audited.")
@argument("vectors", nargs=-1)
@_OUTPUT_OPTION
@option("--method", multiple=True, default=["hard"], metavar="NAME,...", help=f"Debiasers: {', '.join(METHODS)}.")
@_LISTS_OPTION
@_LANGUAGE_OPTION
@flag_option("--held-out", help="Fit the debiasers on half of the words, and evaluate on the other half.")
@file_option("--pos", multiple=True, help="Evaluate POS tagging on a CoNLL-U file.")
@file_option("--outcomes", multiple=True, help="Evaluate outcome prediction on ECHR cases.")
@file_option(
    "--similarity", multiple=True, help="Evaluate on scored word pairs. Default for English: gensim's datasets."
)
@directory_option("--retrieval", multiple=True, help="Evaluate retrieval on a directory of docs, queries and qrels.")
@directory_option("--gendered-retrieval", multiple=True, help="Measure gender bias in rankings on Grep-BiasIR.")
@file_option("--emotions", multiple=True, help="Training set for --eec: EI-reg, EmoBank or XED.")
@file_option("--eec", help="Measure emotion gaps on the Equity Evaluation Corpus.")
@_LIMIT_OPTION
@_TRUST_PICKLE_OPTION
@_SEED_OPTION
def audit(
    vectors: tuple[str, ...],
    out: Path | None,
    method: tuple[str, ...],
    lists: Path | None,
    language: str | None,
    held_out: bool,
    eec: Path | None,
    limit: int | None,
    trust_pickle: bool,
    seed: int,
    **task_paths: tuple[Path, ...],
) -> None:
    """Measure bias before and after debiasing, and write a report. Dataset options may be repeated."""
    from bias.cli.audit import audit_and_report, load_tasks
    from bias.cli.debias import LoadOptions

    methods = [name.strip() for value in method for name in value.split(",")]
    tasks = load_tasks(task_paths, eec)
    audit_and_report(vectors, LoadOptions(lists, language, limit, trust_pickle), methods, tasks, held_out, seed, out)


@app.command(epilog=_VECTORS_HELP)
@argument("vectors")
@file_option("--out", required=True, help="Output file: word2vec binary for .bin, and word2vec text otherwise.")
@option("--method", default="hard", metavar="NAME", help=f"Debiaser: {', '.join(METHODS)}.")
@_LISTS_OPTION
@_LANGUAGE_OPTION
@_LIMIT_OPTION
@_TRUST_PICKLE_OPTION
@flag_option("--overwrite", help="Replace the output file if it exists.")
@_SEED_OPTION
def debias(
    vectors: str,
    out: Path,
    method: str,
    lists: Path | None,
    language: str | None,
    limit: int | None,
    trust_pickle: bool,
    overwrite: bool,
    seed: int,
) -> None:
    """Write debiased, L2-normalized vectors for the whole vocabulary, in a format that gensim loads."""
    from bias.cli.debias import LoadOptions, debias_and_save

    debias_and_save(vectors, LoadOptions(lists, language, limit, trust_pickle), method, seed, out, overwrite)


@app.command()
@argument("sources", nargs=-1, required=True)
@directory_option("--out", required=True, help="Directory for the vectors and their audit.")
@_LANGUAGE_OPTION
@TEXT_FIELD_OPTION
@count_option("--dimensions", default=200, type=click.IntRange(2, 8192), help="Embedding dimension.")
@count_option("--min-count", default=30, help="Minimum frequency of a word or bigram.")
@count_option("--epochs", default=5, help="Number of training epochs.")
@count_option("--workers", help="Number of threads. Default: all cores. Training is deterministic only with 1.")
@_SEED_OPTION
def train(
    sources: tuple[str, ...],
    out: Path,
    language: str | None,
    text_field: str,
    dimensions: int,
    min_count: int,
    epochs: int,
    workers: int | None,
    seed: int,
) -> None:
    """Train word2vec on each source and on their union, and compare the models.

    Each of SOURCES, given as SOURCE or NAME=SOURCE, is an input that `legalturk corpus` accepts, such as the texts of
    one jurisdiction.
    """
    from bias import word2vec
    from bias.cli.audit import audit_and_report
    from bias.cli.debias import LoadOptions

    settings = word2vec.Word2VecSettings(dimensions, min_count, epochs, seed=seed, workers=workers)
    vector_paths = [str(path) for path in word2vec.train(sources, out, settings, language, text_field).values()]
    load_options = LoadOptions(language=language)
    audit_and_report(vector_paths, load_options, ["hard"], tasks=[], held_out=False, seed=seed, output_directory=out)


@app.command()
@argument("models", nargs=-1, required=True)
@_OUTPUT_OPTION
@_TEMPLATES_OPTION
@_LANGUAGE_OPTION
@_LISTS_OPTION
def probe(
    models: tuple[str, ...], out: Path | None, templates: Path | None, language: str | None, lists: Path | None
) -> None:
    """Measure the association between gender and crimes in masked language models.

    Each of MODELS, given as MODEL or NAME=MODEL, is a run directory, a model directory or a Hub model ID.
    """
    from bias.cli.language_models import probe_and_report

    probe_and_report(models, templates, language, lists, out)


@app.command()
@argument("model")
@argument("source")
@argument("overrides", nargs=-1)
@directory_option("--out", required=True, help="Output directory. Repeat the command to resume.")
@option("--finetune", metavar="OVERRIDES", help="Fine-tune before and after: 'task=ner data.path=train.conll'.")
@_TEMPLATES_OPTION
@_LANGUAGE_OPTION
@_LISTS_OPTION
@TEXT_FIELD_OPTION
@handle_cli_errors("Interrupted. Repeat the command to resume.")
def mitigate(
    model: str,
    source: str,
    overrides: tuple[str, ...],
    out: Path,
    finetune: str | None,
    templates: Path | None,
    language: str | None,
    lists: Path | None,
    text_field: str,
) -> None:
    """Continue pre-training on gender-swapped text, and report bias, held-out loss and F1 before and after.

    MODEL is a BERT model: a run directory, a model directory or a Hub model ID. SOURCE is an input that `legalturk
    corpus` accepts. OVERRIDES apply to pre-training, such as trainer.max_steps=500.
    """
    from bias.cli.language_models import mitigate_and_report

    mitigate_and_report(model, source, out, overrides, finetune, templates, language, lists, text_field)
