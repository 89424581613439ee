"""Train Law2Vec-style word2vec models: one for each source, and one for all sources that share a language."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from bias.errors import require_gensim
from bias.lexicons.lexicon import load_builtin_lexicon
from bias.sources import open_source_corpus, parse_named_sources
from bias.vectors.embedding import Vectors
from bias.vectors.formats import save
from bias.word_statistics import compute_word_statistics, save_word_statistics
from legalturk import atomic
from legalturk.corpus.jobs import count_usable_cores
from legalturk.corpus.store import Corpus
from legalturk.errors import UserError
from legalturk.outputs import check_directory
from legalturk.text.languages import Language

logger = logging.getLogger(__name__)

_MIN_VOCAB_SIZE = 50
_INTERLEAVE_CHUNK_COUNT = 1000
_ALPHABETS = {"en": "a-z", "tr": "a-zçğıöşüâîû"}
# A suffix after an apostrophe, or a PII placeholder such as [IBAN].
_NON_WORD_PATTERN = re.compile(r"(?<=\w)['’]\w+|\[[A-Z_]+\]")


@dataclass(frozen=True)
class Word2VecSettings:
    """Skip-gram hyperparameters.

    Args:
        dimensions: The embedding dimension.
        min_count: The minimum corpus frequency of a word or bigram.
        epochs: The number of training epochs.
        window: The context window size.
        seed: The random seed.
        workers: The number of threads, by default one for each core. Training is deterministic only with 1.

    Example:
        >>> bias.train("acts/", "law/", Word2VecSettings(dimensions=100, workers=1))
    """

    dimensions: int = 200
    min_count: int = 30
    epochs: int = 5
    window: int = 5
    seed: int = 0
    workers: int | None = None


def train(
    sources: Mapping[str, str | Path] | Sequence[str | Path] | str | Path,
    out: str | Path,
    settings: Word2VecSettings | None = None,
    language: str | None = None,
    text_field: str = "text",
) -> dict[str, Path]:
    """Train word2vec on each source, and an `overall` model on the sources that share a language. Requires gensim.

    Args:
        sources: Inputs that `legalturk corpus` accepts, or a mapping from model names to such inputs.
        out: The output directory. It must be empty or not exist.
        settings: The hyperparameters.
        language: `"tr"` or `"en"`. By default it is detected for each source.
        text_field: The text column of tabular and JSON sources.

    Returns:
        The path of each model's word2vec binary file, by model name.

    Example:
        >>> paths = bias.train({"canada": "acts/"}, "law/")
        >>> vectors = bias.load(paths["canada"])
    """
    if not isinstance(sources, Mapping):
        sources = parse_named_sources([str(sources)] if isinstance(sources, str | Path) else list(map(str, sources)))
    require_gensim()
    settings, output_directory = settings or Word2VecSettings(), Path(out).expanduser()
    for name in sources:
        if not re.fullmatch(r"\w[\w .-]*", name) or name.lower().startswith("overall"):
            raise UserError(f"{name} is not a valid model name. Use letters, digits and _, and no prefix 'overall'.")
    check_directory(output_directory)
    corpora_by_language: dict[str, dict[str, Corpus]] = {}
    for name, source in sources.items():
        corpus = open_source_corpus(str(source), language, text_field)
        corpora_by_language.setdefault(corpus.cleaning.language, {})[name] = corpus

    output_directory.mkdir(parents=True, exist_ok=True)
    atomic.delete_stale_directories(output_directory)
    with atomic.create_temporary_directory(output_directory, "training") as temporary_directory:
        token_paths: dict[str, Path] = {}
        model_languages: dict[str, str] = {}
        for language_code, corpora in corpora_by_language.items():
            paths = _write_token_files(corpora, temporary_directory, settings.min_count)
            if len(paths) > 1:
                name = "overall" if len(corpora_by_language) == 1 else f"overall-{language_code}"
                paths[name] = _interleave_files(list(paths.values()), temporary_directory / name)
            token_paths |= paths
            model_languages |= dict.fromkeys(paths, language_code)
        # All vocabularies are validated before the first model trains, and nothing is saved until the last finishes.
        models = {name: _create_model(name, path, settings) for name, path in token_paths.items()}
        for name, model in models.items():
            token_count = model.corpus_total_words
            logger.info(f"Training {name}: {token_count:,} tokens, {len(model.wv):,} words")
            model.train(corpus_file=str(token_paths[name]), total_words=token_count, epochs=settings.epochs)
        output_paths = {name: output_directory / f"{name}.bin" for name in models}
        for name, model in models.items():
            _save_model(model, token_paths[name], model_languages[name], output_paths[name])
        return output_paths


def tokenize_sentences(documents: Iterable[str], language: Language) -> Iterator[list[str]]:
    """Lowercase and tokenize documents that have one sentence per line.

    As in Sevim et al., a token with a digit or a letter outside the language's alphabet is dropped.
    """
    word_pattern = re.compile(rf"(?<!\w)[{_ALPHABETS[language.code]}]+(?!\w)")
    for document in documents:
        lines = language.lower(_NON_WORD_PATTERN.sub("", document)).split("\n")
        yield from filter(None, map(word_pattern.findall, lines))


def _write_token_files(corpora: Mapping[str, Corpus], directory: Path, min_count: int) -> dict[str, Path]:
    """All corpora share one phrase model, so that their vocabularies join the same bigrams."""
    from gensim.models.phrases import Phrases

    logger.info(f"Detecting the bigrams of {', '.join(corpora)}")
    sentences = chain.from_iterable(
        tokenize_sentences(corpus, corpus.cleaning.language_rules) for corpus in corpora.values()
    )
    phrase_model = Phrases(sentences, min_count=min_count).freeze()
    for name, corpus in corpora.items():
        with (directory / name).open("w", encoding="utf-8") as file:
            for tokens in tokenize_sentences(corpus, corpus.cleaning.language_rules):
                file.write(" ".join(phrase_model[tokens]) + "\n")
    return {name: directory / name for name in corpora}


def _interleave_files(input_paths: Sequence[Path], output_path: Path) -> Path:
    """Merge the files in round-robin chunks. Concatenating them would bias the model toward the last source."""
    chunk_sizes = [path.stat().st_size // _INTERLEAVE_CHUNK_COUNT + 1 for path in input_paths]
    with output_path.open("wb") as output_file, ExitStack() as stack:
        input_files = [stack.enter_context(path.open("rb")) for path in input_paths]
        for _ in range(_INTERLEAVE_CHUNK_COUNT):
            for input_file, chunk_size in zip(input_files, chunk_sizes, strict=True):
                output_file.writelines(input_file.readlines(chunk_size))
    return output_path


def _create_model(name: str, token_path: Path, settings: Word2VecSettings) -> Any:
    from gensim.models import Word2Vec

    model = Word2Vec(
        sg=1,
        vector_size=settings.dimensions,
        window=settings.window,
        min_count=settings.min_count,
        seed=settings.seed,
        workers=settings.workers or count_usable_cores(),
    )
    model.build_vocab(corpus_file=str(token_path))
    if len(model.wv) < _MIN_VOCAB_SIZE:
        raise UserError(
            f"{name} has only {len(model.wv)} words that occur at least {settings.min_count} times in its "
            f"{model.corpus_total_words:,} tokens; the minimum is {_MIN_VOCAB_SIZE}. Add text, or lower --min-count."
        )
    return model


def _save_model(model: Any, token_path: Path, language: str, output_path: Path) -> None:
    save(Vectors.of(model.wv.index_to_key, model.wv.vectors), output_path, overwrite=False)
    definitional_words = [word.lower() for pair in load_builtin_lexicon(language).definitional_pairs for word in pair]
    with token_path.open(encoding="utf-8") as lines:
        save_word_statistics(compute_word_statistics(map(str.split, lines), definitional_words), output_path)
