"""Load and save embeddings. The input format is detected from the content, and the output format from the suffix."""

import codecs
import gzip
import logging
import pickle
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np

from bias.errors import require_gensim
from bias.sources import get_source_name
from bias.vectors.embedding import Vectors, iterate_blocks
from bias.vectors.word2vec_format import has_binary_format, read_binary, read_text, write_binary, write_text
from legalturk.annotations.diagnostics import add_file_context
from legalturk.documents.decoding import is_gzipped, open_bytes
from legalturk.documents.document import UnreadableError
from legalturk.documents.formats import HUB_PREFIX, get_format
from legalturk.errors import UserError, get_first_line
from legalturk.outputs import OutputFile

logger = logging.getLogger(__name__)

_PICKLE_SIGNATURE = re.compile(rb"\x80[\x02-\x05]")
_UNSUPPORTED_SIGNATURES = {
    b"\xba\x16\x4f\x2f": "is a fastText model. Pass its .vec file instead",
    b"PK\x03\x04": "is a zip archive. Extract it, and pass the vectors file",
    b"\x93NUMPY": "is a NumPy array, which has no vocabulary. In Python, use bias.Vectors.of(words, matrix)",
    b"\x1f\x8b": "is gzipped. Add the suffix .gz to its name",
}
_UTF16_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def load(source: str | Path, limit: int | None = None, trust_pickle: bool = False) -> Vectors:
    """Load a word embedding, or the input embeddings of a BERT model.

    Args:
        source: A word2vec (text or binary), GloVe or fastText `.vec` file, optionally gzipped; a model or run
            directory; or `hf:` followed by a Hub model ID.
        limit: The maximum number of words to read, from the start of the file.
        trust_pickle: Whether to load a file from gensim's `save()`. Unpickling can execute arbitrary code.

    Returns:
        The L2-normalized embedding.

    Example:
        >>> vectors = bias.load("GoogleNews-vectors.bin.gz", limit=100_000)
    """
    path = require_source(source)
    with add_file_context(source):
        if path.exists() and not path.is_dir():
            words, matrix = _read_file(path, limit, trust_pickle)
        elif path.is_dir() and not any((directory / "config.json").exists() for directory in (path, path / "model")):
            raise UnreadableError("is a directory without a model's config.json. Pass the vectors files in it instead")
        else:
            words, matrix = _read_input_embeddings(str(source).removeprefix(HUB_PREFIX), limit)
    vectors = Vectors.of(words, matrix, get_source_name(source), copy=False)
    for warning in format_exclusion_warnings(vectors):
        logger.warning(f"Warning: {source}: {warning}")
    return vectors


def require_source(source: str | Path) -> Path:
    """Return `source` as a path. Raises UserError unless it exists or is a Hub model ID."""
    path = Path(source).expanduser()
    if not (str(source).startswith(HUB_PREFIX) or path.exists()):
        raise UserError(f"{source}: no such file or directory. For a model on the Hub, use {HUB_PREFIX}NAME.")
    return path


def format_exclusion_warnings(vectors: Vectors) -> list[str]:
    return [
        f"{len(words):,} of its vectors are {reason}, and are excluded from all scores: {', '.join(words[:5])}"
        + ("." if len(words) <= 5 else " and others.")
        for reason, words in vectors.excluded_words.items()
    ]


def _read_file(path: Path, limit: int | None, trust_pickle: bool) -> tuple[list[str], np.ndarray]:
    with open_bytes(path) as file:
        prefix = file.read(2**16)
    if _PICKLE_SIGNATURE.match(prefix):
        if not trust_pickle:
            raise UnreadableError("is a pickle, which can execute arbitrary code. If you trust it, add --trust-pickle")
        return _read_gensim_pickle(path, limit)
    for signature, error_message in _UNSUPPORTED_SIGNATURES.items():
        if prefix.startswith(signature):
            raise UnreadableError(error_message)
    if has_binary_format(prefix):
        return read_binary(path, limit)
    if b"\0" in prefix and not prefix.startswith(_UTF16_BOMS):
        raise UnreadableError("is neither text nor word2vec binary, which starts with a header such as 30000 300")
    return read_text(path, limit)


def _read_gensim_pickle(path: Path, limit: int | None) -> tuple[list[str], np.ndarray]:
    require_gensim()
    from gensim.utils import SaveLoad

    try:
        model = SaveLoad.load(str(path))
        keyed_vectors = getattr(model, "wv", model)
        return list(map(str, keyed_vectors.index_to_key[:limit])), keyed_vectors.vectors[:limit]
    except (AttributeError, ImportError, pickle.UnpicklingError) as error:
        raise UnreadableError(f"is not a gensim 4 model: {get_first_line(error)}") from error


def _read_input_embeddings(model_name: str, limit: int | None) -> tuple[list[str], np.ndarray]:
    # Deferred, because no other format needs torch.
    from tokenizers.models import WordPiece
    from transformers import AutoModel

    from legalturk.corpus.tokenizer import load_tokenizer
    from legalturk.models.loading import load_model

    tokenizer = load_tokenizer(model_name, "vectors")
    if not isinstance(tokenizer.backend_tokenizer.model, WordPiece):
        raise UnreadableError("has no WordPiece vocabulary, so its tokens cannot be looked up as words")
    matrix = load_model(AutoModel, "vectors", model_name)[0].get_input_embeddings().weight.detach().numpy()
    vocabulary = sorted(tokenizer.get_vocab().items(), key=lambda item: item[1])[:limit]
    return [token for token, _ in vocabulary], matrix[[token_id for _, token_id in vocabulary]]


def get_vectors_output(path: str | Path, overwrite: bool) -> OutputFile:
    message = "exists. Choose another output file, or add --overwrite."
    return OutputFile(Path(path).expanduser(), message, lambda _: overwrite)


def save(vectors: Vectors, out: str | Path, overwrite: bool = True) -> None:
    """Write an embedding atomically, in a word2vec format that gensim can load.

    Args:
        vectors: The embedding. A space in a word is written as `_`.
        out: The output path. The format is binary for `.bin` and text otherwise; a further `.gz` compresses it.
        overwrite: Whether to replace an existing file. If False, an existing file raises UserError.

    Example:
        >>> bias.save(bias.debias(vectors), "debiased.bin")
    """
    output = get_vectors_output(out, overwrite)
    keys, indices = zip(*_iterate_output_keys(vectors), strict=True)
    write_rows = write_binary if get_format(output.path) == ".bin" else write_text
    with output.stage() as path, gzip.open(path, "wb", 1) if is_gzipped(path) else path.open("wb") as file:
        file.write(f"{len(keys)} {vectors.matrix.shape[1]}\n".encode())
        for block in iterate_blocks(vectors.matrix[: len(keys)]):
            write_rows(cast(BinaryIO, file), keys[block], vectors.matrix[list(indices[block])])


def _iterate_output_keys(vectors: Vectors) -> Iterator[tuple[str, int]]:
    """Yield (key, row index), with keys that are unique and have no spaces, as gensim requires.

    A space becomes `_`, or a no-break space if the key with `_` already exists.
    """
    indices: dict[str, int] = {}
    for index, word in enumerate(vectors.words):
        if word not in indices or vectors.word_to_index.get(word) == index:
            indices[word] = index
    renamed_count = 0
    for word, index in indices.items():
        key = word
        if " " in word or "\n" in word:
            renamed_count += 1
            if (key := re.sub("[ \n]", "_", word)) in indices:
                key = re.sub("[ \n]", "\xa0", word)
        yield key, index
    if renamed_count:
        logger.warning(
            f"Warning: {renamed_count:,} words contain a space, which gensim cannot read. They are written with _."
        )
