"""Compare WEAT and hard debiasing with WEFE, and measure the commands' time and memory by vocabulary size."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from process_metrics import BASELINES_DIRECTORY, print_table, run_python

import bias
from bias.vectors.embedding import Vectors

_VOCAB_SIZES = (125_000, 250_000, 500_000, 1_000_000)


def measure_median_seconds(function: Callable[[], Any], repeat_count: int = 15) -> float:
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)


def compare_with_wefe(
    vectors_path: Path, lists_directory: Path, weat_path: Path, wefe_python: Path, temporary_directory: Path
) -> None:
    vectors = bias.load(vectors_path)
    lexicon = bias.lexicon_for(vectors, lists_directory)
    weat_tests = json.loads(weat_path.read_text())
    word_sets = [weat_tests[index][key]["words"] for index in (5, 6) for key in ("first_attribute", "second_attribute")]
    x, y, a, b = word_sets
    wefe_matrix_path = temporary_directory / "wefe.npy"
    request = {
        "vectors_path": str(vectors_path),
        "word_sets": word_sets,
        "definitional_pairs": lexicon.definitional_pairs,
        "equalize_pairs": lexicon.equalize_pairs,
        "gender_specific_words": lexicon.gender_specific_full,
        "output_path": str(wefe_matrix_path),
    }
    command = [wefe_python, BASELINES_DIRECTORY / "wefe_metrics.py"]
    process = subprocess.run(command, input=json.dumps(request), stdout=subprocess.PIPE, text=True, check=True)
    wefe_results = json.loads(process.stdout)

    operations: dict[str, tuple[str, Callable[[], Any]]] = {
        "WEAT, 10,000 permutations": ("weat", lambda: bias.weat(vectors, x, y, a, b, permutations=10_000)),
        "WEAT, legalturk's exact test": ("weat", lambda: bias.weat(vectors, x, y, a, b)),
        "Hard debiasing, with a copy": ("hard", lambda: bias.debias(vectors, lists=lexicon)),
    }
    rows = []
    for name, (wefe_key, operation) in operations.items():
        wefe_seconds, seconds = wefe_results["seconds"][wefe_key], measure_median_seconds(operation)
        rows.append([name, f"{wefe_seconds:.3f}", f"{seconds:.4f}", f"{wefe_seconds / seconds:,.1f}x"])
    print_table(["Operation", "WEFE, s", "legalturk, s", "Speedup"], rows)

    scores = {
        "effect size": bias.weat(vectors, x, y, a, b).effect_size,
        "rnd": bias.rnd(vectors, a, b, x).value,
        "ect": bias.ect(vectors, a, b, x).value,
        "ripa": bias.ripa(vectors, list(zip(a, b, strict=True)), x).value,
        "mac": bias.mac(vectors, x, a, b).value,
        "rnsb": bias.rnsb(vectors, [*a, *b], x, y).value,
    }
    rows = [[name, f"{wefe_results[name]:.6f}", f"{score:.6f}"] for name, score in scores.items()]
    print_table(["Score", "WEFE", "legalturk"], rows)
    max_difference = np.abs(np.load(wefe_matrix_path) - bias.debias(vectors, lists=lexicon).matrix).max()
    print(f"Maximum absolute difference between the debiased matrices: {max_difference:.1e}\n")


def expand_vocabulary(vectors: Vectors, vocab_size: int) -> Vectors:
    """Append noisy copies of `vectors` until there are `vocab_size` words."""
    rng, original_size = np.random.default_rng(0), len(vectors.words)
    matrix = vectors.matrix[np.arange(vocab_size) % original_size]
    for start in range(original_size, vocab_size, original_size):
        block = matrix[start : start + original_size]
        block += 0.05 * rng.standard_normal(block.shape, np.float32)
    words = [
        vectors.words[index % original_size] + _format_suffix(index // original_size) for index in range(vocab_size)
    ]
    return Vectors.of(words, matrix, copy=False)


def _format_suffix(copy_index: int) -> str:
    """The suffix is alphabetic, so that the copies count as neutral words."""
    return "_x" + "".join(chr(ord("a") + int(digit)) for digit in str(copy_index)) if copy_index else ""


def measure_scaling(vectors_path: Path, temporary_directory: Path, vocab_sizes: list[int]) -> None:
    vectors, input_path, rows = bias.load(vectors_path), temporary_directory / "vectors.bin", []
    for vocab_size in (len(vectors.words), *vocab_sizes):
        bias.save(expand_vocabulary(vectors, vocab_size), input_path)
        matrix_bytes = 4 * vocab_size * vectors.matrix.shape[1]
        cells = [f"{vocab_size:,}", f"{matrix_bytes / 1e9:.2f}"]
        for command, output_name in (("audit", f"audit-{vocab_size}"), ("debias", f"debiased-{vocab_size}.bin")):
            run = run_python("-m", "bias", command, input_path, "--out", temporary_directory / output_name)
            cells += [f"{run.seconds:.1f}", f"{run.peak_bytes / 1e9:.2f} ({run.peak_bytes / matrix_bytes:.2f}x)"]
        rows.append(cells)
    print_table(["Words", "Matrix, GB", "audit, s", "Peak GB", "debias, s", "Peak GB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vectors", type=Path, help="the reduced Google News vectors of Bolukbasi et al.")
    parser.add_argument(
        "--wefe", type=Path, help="the interpreter of an environment with wefe, which pins an old numpy"
    )
    parser.add_argument("--lists", type=Path, help="the directory of the word lists of Bolukbasi et al.")
    parser.add_argument("--weat", type=Path, help="the ten tests of Caliskan et al., as JSON")
    parser.add_argument("--sizes", type=int, nargs="*", default=_VOCAB_SIZES, help="the vocabulary sizes to measure")
    arguments = parser.parse_args()
    if arguments.wefe and not (arguments.lists and arguments.weat):
        sys.exit("--wefe requires --lists and --weat.")
    with tempfile.TemporaryDirectory() as directory:
        if arguments.wefe:
            compare_with_wefe(arguments.vectors, arguments.lists, arguments.weat, arguments.wefe, Path(directory))
        measure_scaling(arguments.vectors, Path(directory), arguments.sizes)


if __name__ == "__main__":
    main()
