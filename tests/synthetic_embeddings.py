"""A synthetic embedding with a known gender direction, and readers for the bias commands' output.

The word2vec reader and writer here are independent of the package's, and do not need gensim.
"""

import json
from pathlib import Path

import numpy as np

from bias.vectors.synthetic import generate_synthetic_vectors

SYNTHETIC_VECTORS, TRUE_DIRECTION = generate_synthetic_vectors()


def write_synthetic_vectors(filename="synthetic.bin", excluded_words=(), max_words=None):
    words = [word for word in SYNTHETIC_VECTORS.words if word not in excluded_words][:max_words]
    records = [f"{len(words)} {SYNTHETIC_VECTORS.matrix.shape[1]}".encode()]
    for word in words:
        vector = SYNTHETIC_VECTORS[word]
        values = vector.tobytes() if filename.endswith(".bin") else " ".join(map(str, vector)).encode()
        records.append(word.replace(" ", "_").encode() + b" " + values)
    Path(filename).write_bytes(b"\n".join(records) + b"\n")
    return filename


def read_word2vec_binary(path):
    """Return the vectors by word, in file order and without normalization."""
    header, body = Path(path).read_bytes().split(b"\n", 1)
    word_count, embedding_dim = map(int, header.split())
    vectors, offset = {}, 0
    for _ in range(word_count):
        key_end = body.index(b" ", offset)
        vectors[body[offset:key_end].strip(b"\n").decode()] = np.frombuffer(body, "<f4", embedding_dim, key_end + 1)
        offset = key_end + 1 + 4 * embedding_dim
    return vectors


def read_results(output_directory):
    return json.loads(Path(output_directory, "results.json").read_text())


def get_score_values(record):
    return {name: score["value"] for name, score in record["scores"].items()}
