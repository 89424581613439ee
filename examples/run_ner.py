"""Fine-tune a token classifier on JSON Lines such as {"tokens": ["Ankara", "Barosu"], "ner_tags": ["B-ORG", "I-ORG"]}.

    python examples/run_ner.py --model_name_or_path MODEL --train_file train.jsonl --validation_file validation.jsonl \
        --output_dir ner/

This is an ordinary `transformers` script, except for the import of `Trainer`. It takes all `TrainingArguments`.
"""

import json
from dataclasses import dataclass
from typing import Any

from datasets import Dataset
from seqeval.metrics import f1_score
from transformers import (
    AutoModelForTokenClassification,
    AutoTokenizer,
    DataCollatorForTokenClassification,
    EvalPrediction,
    HfArgumentParser,
    TrainingArguments,
    set_seed,
)

from legalturk import PackedTrainer as Trainer


@dataclass
class ScriptArguments:
    model_name_or_path: str
    train_file: str
    validation_file: str
    max_seq_length: int = 512


def main() -> None:
    parser = HfArgumentParser([ScriptArguments, TrainingArguments])  # type: ignore[list-item]
    script_args, training_args = parser.parse_args_into_dataclasses()
    set_seed(training_args.seed)
    tokenizer = AutoTokenizer.from_pretrained(script_args.model_name_or_path)
    train_dataset, eval_dataset = map(Dataset.from_json, (script_args.train_file, script_args.validation_file))
    tags = sorted({tag for dataset in (train_dataset, eval_dataset) for row in dataset["ner_tags"] for tag in row})
    label2id = {tag: index for index, tag in enumerate(tags)}

    def tokenize_and_align_labels(example: dict[str, Any]) -> dict[str, Any]:
        """Only the first token of each word has a label."""
        encoding = tokenizer(
            example["tokens"], is_split_into_words=True, truncation=True, max_length=script_args.max_seq_length
        )
        word_ids = encoding.word_ids()
        labels = [
            -100 if word_id in (None, previous_id) else label2id[example["ner_tags"][word_id]]
            for previous_id, word_id in zip([None, *word_ids], word_ids, strict=False)
        ]
        return {**encoding, "labels": labels}

    def compute_metrics(prediction: EvalPrediction) -> dict[str, float]:
        references, predictions = [], []
        for logits, labels in zip(prediction.predictions, prediction.label_ids, strict=True):
            references.append([tags[label] for label in labels[labels != -100]])
            predictions.append([tags[label] for label in logits[labels != -100].argmax(axis=-1)])
        return {"f1": f1_score(references, predictions, zero_division=0)}

    trainer = Trainer(
        model=AutoModelForTokenClassification.from_pretrained(
            script_args.model_name_or_path, id2label=dict(enumerate(tags)), label2id=label2id
        ),
        args=training_args,
        train_dataset=train_dataset.map(tokenize_and_align_labels),
        eval_dataset=eval_dataset.map(tokenize_and_align_labels),
        data_collator=DataCollatorForTokenClassification(tokenizer),
        processing_class=tokenizer,
        compute_metrics=compute_metrics,
    )
    train_metrics = trainer.train().metrics
    trainer.save_model()
    print(json.dumps({**train_metrics, **trainer.evaluate()}))


if __name__ == "__main__":
    main()
