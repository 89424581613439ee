"""The `pipeline` baseline for `legalturk predict`, in its fastest CPU setup: sorted by length, with batch size 8."""

import json
import sys
from pathlib import Path

from transformers import pipeline

if __name__ == "__main__":
    model_directory, jsonl_path, dtype = sys.argv[1:]
    texts = sorted((json.loads(line)["text"] for line in Path(jsonl_path).read_bytes().splitlines()), key=len)
    classifier = pipeline("token-classification", model_directory, dtype=dtype, aggregation_strategy="first")
    print(classifier(texts, batch_size=8))
