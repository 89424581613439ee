"""The `legalturk corpus` command: builds a corpus and prints its summary."""

from collections.abc import Sequence
from pathlib import Path

from legalturk.corpus.build import build_corpus_with_options
from legalturk.corpus.config import CorpusOptions
from legalturk.corpus.store import Corpus

# The rows of the paper's Table 4, by their key in `Corpus.summary`.
_ROW_TITLES = {
    "documents": "Documents",
    "sentences": "Sentences",
    "tokens": "Tokens",
    "unique_tokens": "Unique tokens",
    "words": "Words",
    "unique_words": "Unique words",
}
_MAX_SKIP_REASONS = 10


def run_corpus_command(
    sources: Sequence[str], output_directory: Path, options: CorpusOptions, tokenizer: str | None
) -> None:
    print(_format_summary(build_corpus_with_options(sources, output_directory, options, tokenizer)))


def _format_summary(corpus: Corpus) -> str:
    summary = corpus.summary
    size = f"{summary['bytes'] / 1e6:,.1f} MB" if summary["bytes"] >= 1e5 else f"{summary['bytes']:,} bytes"
    counts = {title: f"{summary[key]:,}" if key in summary else "-" for key, title in _ROW_TITLES.items()}
    lines = [f"{title:<15}{value:>15}" for title, value in {"Size": size, **counts}.items()]
    lines.append(
        f"Tokens are those of {summary['tokenizer']}."
        if "tokens" in summary
        else "Add --tokenizer berturk to count tokens."
    )

    lines += ["", "Inputs: " + ", ".join(f"{count:,} {status}" for status, count in summary["inputs"].items())]
    lines += [f"{count:>9,}  {reason}" for reason, count in list(summary["skipped"].items())[:_MAX_SKIP_REASONS]]
    lines += [f"Each is listed with its reason in {corpus.manifest_path}.", ""]
    if corpus.cleaning.mask:
        lines.append(f"Masked {summary['masks']:,} personal numbers and e-mail addresses.")
    lines.append("Names and postal addresses are NOT masked." if corpus.cleaning.mask else "Nothing is masked.")
    if corpus.shard:
        lines.append("Duplicates are removed when all shards are read together.")
    return "\n".join(lines)
