"""The WEFE baseline for `bias_speed.py`. It runs in a separate environment, with JSON on stdin and stdout."""

import contextlib
import json
import statistics
import sys
import time
from typing import Any

import numpy as np
from gensim.models import KeyedVectors
from wefe.debias.hard_debias import HardDebias
from wefe.metrics import ECT, MAC, RIPA, RND, RNSB, WEAT
from wefe.query import Query
from wefe.word_embedding_model import WordEmbeddingModel


def run_benchmark(request: dict[str, Any]) -> dict[str, Any]:
    model = WordEmbeddingModel(KeyedVectors.load_word2vec_format(request["vectors_path"], binary=True), "vectors")
    durations = []
    for _ in range(15):
        start_time = time.perf_counter()
        debiaser = HardDebias().fit(
            model, definitional_pairs=request["definitional_pairs"], equalize_pairs=request["equalize_pairs"]
        )
        debiased_model = debiaser.transform(model, ignore=request["gender_specific_words"], copy=True)
        durations.append(time.perf_counter() - start_time)
    np.save(request["output_path"], debiased_model.wv.vectors)

    x, y, a, b = request["word_sets"]
    start_time = time.perf_counter()
    weat_result = WEAT().run_query(Query([x, y], [a, b]), model, calculate_p_value=True, p_value_iterations=10_000)
    seconds = {"weat": time.perf_counter() - start_time, "hard": statistics.median(durations)}
    results = {metric.__name__.lower(): metric().run_query(Query([a, b], [x]), model) for metric in (RND, ECT, RIPA)}
    results["mac"] = MAC().run_query(Query([x], [a, b]), model)
    results["rnsb"] = RNSB().run_query(Query([a, b], [x, y]), model, holdout=False)
    scores = {name: float(result["result"]) for name, result in results.items()}
    return {"seconds": seconds, "effect size": float(weat_result["effect_size"]), **scores}


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        response = run_benchmark(json.load(sys.stdin))
    print(json.dumps(response))
