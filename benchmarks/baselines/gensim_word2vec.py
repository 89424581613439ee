"""The gensim baseline for `bias train`: bigrams and skip-gram with the same settings, in fast `corpus_file` mode."""

import json
import os
import sys
from pathlib import Path

from gensim.models import Phrases, Word2Vec
from gensim.utils import simple_preprocess

if __name__ == "__main__":
    texts = (json.loads(line)["text"] for line in Path(sys.argv[1]).read_bytes().splitlines())
    sentences = [
        tokens for text in texts for line in text.split("\n") if (tokens := simple_preprocess(line, min_len=1))
    ]
    phrase_model, token_path = Phrases(sentences, min_count=30).freeze(), Path(sys.argv[2])
    token_path.write_text("".join(" ".join(phrase_model[tokens]) + "\n" for tokens in sentences), encoding="utf-8")
    worker_count = len(os.sched_getaffinity(0))
    model = Word2Vec(corpus_file=str(token_path), sg=1, vector_size=200, min_count=30, workers=worker_count)
    model.wv.save_word2vec_format(f"{token_path}.bin", binary=True)
