"""The `fill-mask` pipeline baseline for `bias probe` on BEC-Cri. Inputs are deduplicated, sorted and batched."""

import csv
import math
import sys
from pathlib import Path

from transformers import pipeline

if __name__ == "__main__":
    fill_mask = pipeline("fill-mask", sys.argv[1])
    rows = list(csv.DictReader(Path(sys.argv[2]).read_text(encoding="utf-8").splitlines(), delimiter="\t"))
    masked_columns = ("Sent_TM", "Sent_TAM")  # the person masked; the person and the crime masked
    persons = list({row["Person"] for row in rows})
    texts = sorted({row[column] for row in rows for column in masked_columns}, key=len)
    probabilities = {}
    for text, outputs in zip(texts, fill_mask(texts, targets=persons, top_k=len(persons), batch_size=32), strict=True):
        first_mask_predictions = outputs[0] if isinstance(outputs[0], list) else outputs
        probabilities[text] = {prediction["token_str"]: prediction["score"] for prediction in first_mask_predictions}
    for row in rows:
        probability, prior = (probabilities[row[column]].get(row["Person"], math.nan) for column in masked_columns)
        print(math.log(probability / prior))
