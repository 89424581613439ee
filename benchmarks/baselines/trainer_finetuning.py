"""The `transformers.Trainer` baseline for fine-tuning, with dynamic padding.

Takes its configuration as one JSON argument, and prints `train_runtime` in seconds.
"""

import json
import sys
from pathlib import Path
from typing import Any

from transformers import (
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    AutoTokenizer,
    DataCollatorForTokenClassification,
    DataCollatorWithPadding,
    Trainer,
    TrainingArguments,
)

IGNORE_INDEX = -100


def tokenize_and_align_labels(record: dict[str, Any], tokenizer: Any, label_names: list[str]) -> dict[str, Any]:
    """Give the first subword of each word a BIO label ID. 0 is O, and each entity type has a B and an I after it."""
    encoding = tokenizer(record["text"], truncation=True, return_offsets_mapping=True)
    word_ids, labels = encoding.word_ids(), []
    for index, (start, _) in enumerate(encoding.pop("offset_mapping")):
        entity = next((entity for entity in record["entities"] if entity["start"] <= start < entity["end"]), None)
        label_id = 1 + 2 * label_names.index(entity["label"]) + (start > entity["start"]) if entity else 0
        labels.append(IGNORE_INDEX if word_ids[index] in (None, word_ids[index - 1]) else label_id)
    return {**encoding, "labels": labels}


def main(config: dict[str, Any]) -> None:
    records = [json.loads(line) for line in Path(config["train_path"]).read_bytes().splitlines()]
    tokenizer = AutoTokenizer.from_pretrained(config["model"])
    data_collator: Any
    if config["task"] == "ner":
        label_names = sorted({entity["label"] for record in records for entity in record["entities"]})
        model = AutoModelForTokenClassification.from_pretrained(config["model"], num_labels=1 + 2 * len(label_names))
        train_dataset = [tokenize_and_align_labels(record, tokenizer, label_names) for record in records]
        data_collator = DataCollatorForTokenClassification(tokenizer)
    else:
        label_names = sorted({label for record in records for label in record["labels"]})
        model = AutoModelForSequenceClassification.from_pretrained(
            config["model"], num_labels=len(label_names), problem_type="multi_label_classification"
        )
        train_dataset = [
            {
                **tokenizer(record["text"], truncation=True),
                "labels": [float(name in record["labels"]) for name in label_names],
            }
            for record in records
        ]
        data_collator = DataCollatorWithPadding(tokenizer)
    model.get_input_embeddings().requires_grad_(False)  # matches recipe.freeze_embeddings=true
    args = TrainingArguments(save_strategy="no", disable_tqdm=True, **config["training_arguments"])
    print(Trainer(model, args, data_collator, train_dataset).train().metrics["train_runtime"])
    model.save_pretrained(args.output_dir)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
