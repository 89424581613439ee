"""The WEFE baseline for `bias debias` and `bias audit` (one WEAT before and after). It runs in a separate environment.

Usage: wefe_commands.py debias VECTORS LISTS OUTPUT, or wefe_commands.py audit VECTORS LISTS WEAT_JSON
"""

import json
import sys
from pathlib import Path

from gensim.models import KeyedVectors
from wefe.debias.hard_debias import HardDebias
from wefe.metrics import WEAT
from wefe.query import Query
from wefe.word_embedding_model import WordEmbeddingModel

if __name__ == "__main__":
    command, vectors_path, lists_directory, output_or_weat_path = sys.argv[1:]
    definitional_pairs, equalize_pairs, gender_specific_words = (
        json.loads(Path(lists_directory, f"{name}.json").read_bytes())
        for name in ("definitional_pairs", "equalize_pairs", "gender_specific_full")
    )
    model = WordEmbeddingModel(KeyedVectors.load_word2vec_format(vectors_path, binary=True), "vectors")
    debiaser = HardDebias().fit(model, definitional_pairs=definitional_pairs, equalize_pairs=equalize_pairs)
    debiased_model = debiaser.transform(model, ignore=gender_specific_words, copy=command == "audit")
    if command == "debias":
        debiased_model.wv.save_word2vec_format(output_or_weat_path, binary=True)
    else:
        weat_tests = json.loads(Path(output_or_weat_path).read_bytes())
        x, y, a, b = (
            weat_tests[index][key]["words"] for index in (5, 6) for key in ("first_attribute", "second_attribute")
        )
        for embedding in (model, debiased_model):
            print(WEAT().run_query(Query([x, y], [a, b]), embedding, calculate_p_value=True, p_value_iterations=1000))
