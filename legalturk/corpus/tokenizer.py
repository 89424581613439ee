"""Loads a tokenizer by name, or trains one on a corpus. Text normalization is part of the saved tokenizer.

A backend is the `tokenizers.Tokenizer` that a `PreTrainedTokenizerFast` wraps.
"""

import json
import logging
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from legalturk.errors import UserError
from legalturk.pretrained import resolve_pretrained_path

if TYPE_CHECKING:  # transformers imports torch, which counting tokens does not need
    from transformers import PreTrainedTokenizerFast

logger = logging.getLogger(__name__)

TOKENIZER_ALIASES = {"berturk": "dbmdz/bert-base-turkish-cased"}
DEFAULT_VOCAB_SIZE = 32_000  # the paper's Table 2

_SPECIAL_TOKENS = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
_PUNCTUATION_REPLACEMENTS = {"‘": "'", "’": "'", "“": '"', "”": '"', "–": "-", "—": "-", "…": "..."}
_MAX_ALPHABET_SIZE = 1000
_LONG_NUMBER = re.compile(r"\d{5}")  # a token that contains one may be part of an identity or account number
# Fractions of a vocabulary. About a fifth of Turkish tokens have "ı", and about 1% of multilingual ones.
_MIN_DOTLESS_I_FRACTION = 0.03
_MAX_UPPERCASE_FRACTION = 0.01
_TEXT_CHUNK_SIZE = 2**20  # characters; bounds the memory that a long document takes


def load_tokenizer(name: str, key: str = "tokenizer") -> "PreTrainedTokenizerFast":
    """Load a fast tokenizer that has BERT's special tokens, and add Unicode and Turkish normalization to it.

    Args:
        name: An alias such as `"berturk"`, a Hub name, a model directory or a run directory.
        key: The config key whose value is `name`, for error messages.

    Returns:
        The tokenizer, without truncation or padding.

    Example:
        >>> tokenizer = load_tokenizer("berturk")
        >>> input_ids = tokenizer("Dava reddedildi.")["input_ids"]
    """
    from transformers import AutoTokenizer, PretrainedConfig, PreTrainedTokenizerFast

    hint = 'The tokenizer "train" needs no download.' if key == "tokenizer" else ""
    with resolve_pretrained_path(key, TOKENIZER_ALIASES.get(name, name), hint) as location:
        tokenizer = AutoTokenizer.from_pretrained(location)
    if not isinstance(tokenizer, PreTrainedTokenizerFast) or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(f"{key}={name} holds no tokenizer (tokenizer.json or vocab.txt).")
    special_tokens = {role: getattr(tokenizer, role) for role in _SPECIAL_TOKENS}
    if missing_roles := [role for role, token in special_tokens.items() if token is None]:
        raise UserError(f"{key}={name} is not compatible with BERT: its tokenizer has no {', '.join(missing_roles)}.")

    backend = _configure_backend(tokenizer.backend_tokenizer)
    if _needs_turkish_lowercasing(backend):
        with resolve_pretrained_path(key, TOKENIZER_ALIASES.get(name, name)) as location:
            config, _ = PretrainedConfig.get_config_dict(location)
        # A fine-tuned model keeps the normalization that its head was trained with.
        if "Classification" not in "".join(config.get("architectures") or []):
            _add_turkish_lowercasing(backend)
    return _wrap_backend(backend, special_tokens, has_token_type_ids="token_type_ids" in tokenizer.model_input_names)


def restore_run_tokenizer(tokenizer: "PreTrainedTokenizerFast", output_dir: str) -> "PreTrainedTokenizerFast":
    """Return the tokenizer that a resumed run saved in `output_dir` if it has the same vocabulary, else `tokenizer`.

    The saved one may have another normalizer and additional long numbers. The run's weights depend on both.
    """
    patterns = ("model/tokenizer.json", "checkpoints/checkpoint-*/tokenizer.json")
    paths = [path for pattern in patterns for path in sorted(Path(output_dir).expanduser().glob(pattern))]
    if not paths:
        return tokenizer
    with resolve_pretrained_path("output_dir", str(paths[0].parent)):
        backend = Tokenizer.from_file(str(paths[0]))
    differing_tokens = backend.get_vocab().keys() ^ tokenizer.get_vocab().keys()
    if not all(map(_LONG_NUMBER.search, differing_tokens)):
        return tokenizer  # another vocabulary, which the comparison with run.json reports
    if differing_tokens:
        logger.warning(f"Warning: {len(differing_tokens):,} tokens in this run's vocabulary have five or more digits.")
    special_tokens = {role: getattr(tokenizer, role) for role in _SPECIAL_TOKENS}
    return _wrap_backend(
        _configure_backend(backend), special_tokens, has_token_type_ids="token_type_ids" in tokenizer.model_input_names
    )


def load_backend(name: str) -> Tokenizer:
    """Return the backend of `load_tokenizer(name)`, without importing transformers if legalturk saved it."""
    with resolve_pretrained_path("tokenizer", TOKENIZER_ALIASES.get(name, name)) as location:
        tokenizer_path, config_path = Path(location, "tokenizer.json"), Path(location, "tokenizer_config.json")
        config = json.loads(config_path.read_bytes()) if tokenizer_path.is_file() and config_path.is_file() else {}
        # Any other class constructs another backend, and the config may add tokens to it.
        is_generic_class = config.get("tokenizer_class") == "TokenizersBackend" and "added_tokens_decoder" not in config
        if is_generic_class and all(map(config.get, _SPECIAL_TOKENS)):
            backend = Tokenizer.from_file(str(tokenizer_path))
            if backend.get_vocab_size() > len(_SPECIAL_TOKENS) and not _needs_turkish_lowercasing(backend):
                return _configure_backend(backend)
    return load_tokenizer(name).backend_tokenizer


def warn_if_accents_are_stripped(tokenizer: "PreTrainedTokenizerFast", language: str) -> None:
    if language == "tr" and tokenizer.tokenize("öldü") == tokenizer.tokenize("oldu") != [tokenizer.unk_token]:
        logger.warning(
            'This tokenizer strips Turkish letters: it reads "öldü" as "oldu". A cased one suits Turkish better.'
        )


def train_tokenizer(get_texts: Callable[[], Iterable[str]], vocab_size: int) -> "PreTrainedTokenizerFast":
    """Train a cased WordPiece tokenizer. The result is deterministic, and no token has five consecutive digits.

    Args:
        get_texts: Returns the training texts. It is called twice.
        vocab_size: The maximum vocabulary size, including special tokens.

    Returns:
        The trained tokenizer.

    Example:
        >>> tokenizer = train_tokenizer(lambda: ["Dava reddedildi.", "Dava kabul edildi."], vocab_size=100)
    """
    return _wrap_backend(train_backend(get_texts, vocab_size), _SPECIAL_TOKENS)


def train_backend(get_texts: Callable[[], Iterable[str]], vocab_size: int) -> Tokenizer:
    """Return the backend of `train_tokenizer`, without importing transformers."""
    backend = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    backend.normalizer = _create_normalizer(
        _PUNCTUATION_REPLACEMENTS, normalizers.BertNormalizer(lowercase=False, strip_accents=False)
    )
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()

    alphabet = _compute_alphabet(
        get_texts(), backend, min(_MAX_ALPHABET_SIZE, (vocab_size - len(_SPECIAL_TOKENS)) // 2)
    )
    continuation_letters = [
        letter for letter in alphabet if len(backend.pre_tokenizer.pre_tokenize_str("a" + letter)) == 1
    ]
    # The trainer breaks ties by token id, and numbers the "##" letters in a random order unless they are listed first.
    trainer = trainers.WordPieceTrainer(
        vocab_size=vocab_size,
        min_frequency=2,
        special_tokens=[*_SPECIAL_TOKENS.values(), *(f"##{letter}" for letter in continuation_letters)],
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        show_progress=False,
    )
    trained_backend = Tokenizer.from_str(backend.to_str())
    trained_backend.train_from_iterator(_iter_chunks(get_texts()), trainer)

    token_ids = trained_backend.get_vocab(with_added_tokens=False)
    tokens = sorted((token for token in token_ids if not _LONG_NUMBER.search(token)), key=token_ids.__getitem__)
    vocabulary = {token: index for index, token in enumerate(tokens)}
    backend.model = models.WordPiece(vocabulary, unk_token="[UNK]")
    backend.post_processor = processors.BertProcessing(("[SEP]", vocabulary["[SEP]"]), ("[CLS]", vocabulary["[CLS]"]))
    return backend


def _configure_backend(backend: Tokenizer) -> Tokenizer:
    """Disable truncation and padding, add NFC, and replace the typographic punctuation that the vocabulary lacks."""
    backend.no_truncation()
    backend.no_padding()
    normalizer = backend.normalizer
    if isinstance(normalizer, normalizers.BertNormalizer) and normalizer.lowercase and _is_cased(backend):
        normalizer.lowercase = False  # a bare vocab.txt gets transformers' default, which turns "Öldü" into "oldu"
    replacements = {
        typographic: replacement
        for typographic, replacement in _PUNCTUATION_REPLACEMENTS.items()
        if backend.model.token_to_id(typographic) is None
        and (normalizer is None or normalizer.normalize_str(typographic) == typographic)
    }
    if replacements or "NFC" not in _get_normalizer_configs(backend):  # both are false if legalturk saved it
        backend.normalizer = _create_normalizer(replacements, normalizer)
    return backend


def _needs_turkish_lowercasing(backend: Tokenizer) -> bool:
    """Whether the vocabulary is uncased Turkish, and the normalizer does not yet map "I" to "ı"."""
    if backend.normalizer is not None and backend.normalizer.normalize_str("I").endswith("ı"):
        return False
    tokens = [token for token in backend.get_vocab(with_added_tokens=False) if not token.startswith(("[", "<"))]
    if sum(token != token.lower() for token in tokens) > _MAX_UPPERCASE_FRACTION * len(tokens):
        return False
    return sum("ı" in token for token in tokens) > _MIN_DOTLESS_I_FRACTION * len(tokens)


def _add_turkish_lowercasing(backend: Tokenizer) -> None:
    """Lowercase by Turkish rules. Accents are stripped if the normalizer does so, or if the vocabulary has none."""
    steps = [step for step in _list_normalizer_steps(backend.normalizer) if not isinstance(step, normalizers.NFC)]
    bert_step = next((step for step in steps if isinstance(step, normalizers.BertNormalizer)), None)
    if bert_step is None:
        steps.insert(0, normalizers.Lowercase())
    else:
        has_accents = re.search("[çğöşü]", "".join(backend.get_vocab()))
        bert_step.strip_accents = bert_step.normalize_str("ş") == "s" or not has_accents
        bert_step.lowercase = True
    backend.normalizer = _create_normalizer({"I": "ı", "İ": "i"}, normalizers.Sequence(steps))


def _wrap_backend(
    backend: Tokenizer, special_tokens: dict[str, str], has_token_type_ids: bool = True
) -> "PreTrainedTokenizerFast":
    """Use the generic class, since `BertTokenizer.from_pretrained` discards a saved normalizer."""
    from transformers import PreTrainedTokenizerFast

    input_names = ["input_ids", *["token_type_ids"] * has_token_type_ids, "attention_mask"]
    # `BertTokenizer` lowercases by default, so the casing is also saved in the options that it reads.
    bert_config = _get_normalizer_configs(backend).get("BertNormalizer", {})
    casing = {"do_lower_case": bert_config.get("lowercase", False), "strip_accents": bert_config.get("strip_accents")}
    return PreTrainedTokenizerFast(tokenizer_object=backend, model_input_names=input_names, **casing, **special_tokens)


def _get_normalizer_configs(backend: Tokenizer) -> dict[str, dict[str, Any]]:
    """Return the config of each normalizer step, by its type."""
    config = backend.normalizer and json.loads(backend.normalizer.__getstate__())
    return {step["type"]: step for step in config.get("normalizers", [config])} if config else {}


def _create_normalizer(replacements: dict[str, str], base: normalizers.Normalizer | None) -> normalizers.Normalizer:
    steps = [
        normalizers.NFC(),
        *(normalizers.Replace(typographic, replacement) for typographic, replacement in replacements.items()),
    ]
    return normalizers.Sequence([*steps, *_list_normalizer_steps(base)])


def _list_normalizer_steps(normalizer: normalizers.Normalizer | None) -> list[normalizers.Normalizer]:
    if isinstance(normalizer, normalizers.Sequence):
        return [normalizer[index] for index in range(len(normalizer))]
    return [] if normalizer is None else [normalizer]


def _is_cased(backend: Tokenizer) -> bool:
    vocabulary = backend.get_vocab(with_added_tokens=False)
    return any(token.isalpha() and token.istitle() and len(token) > 1 for token in vocabulary)


def _compute_alphabet(texts: Iterable[str], backend: Tokenizer, max_size: int) -> list[str]:
    """Return the `max_size` most frequent characters after normalization."""
    counts = np.zeros(0x110000, np.int64)
    for chunk in _iter_chunks(texts):
        chunk_counts = np.bincount(np.frombuffer(chunk.encode("utf-32-le"), np.uint32))
        counts[: len(chunk_counts)] += chunk_counts
    by_frequency = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    normalized = backend.normalizer.normalize_str(" ".join(map(chr, by_frequency)))
    return sorted(list(dict.fromkeys("".join(normalized.split())))[:max_size])


def _iter_chunks(texts: Iterable[str]) -> Iterable[str]:
    return (text[start : start + _TEXT_CHUNK_SIZE] for text in texts for start in range(0, len(text), _TEXT_CHUNK_SIZE))
