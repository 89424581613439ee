"""Fine-tune a multi-label classifier on JSON Lines such as {"text": "Sözleşme feshedilir.", "labels": ["Fesih"]}.

    python examples/run_classification.py --model_name_or_path MODEL --train_file train.jsonl \
        --validation_file validation.jsonl --output_dir classifier/

This is an ordinary `transformers` script, except for the import of `Trainer`. It takes all `TrainingArguments`.
"""

import json
from dataclasses import dataclass
from typing import Any

from datasets import Dataset
from sklearn.metrics import f1_score
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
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


def compute_metrics(prediction: EvalPrediction) -> dict[str, float]:
    logits, labels = prediction
    return {"f1": f1_score(labels, logits > 0, average="micro", zero_division=0)}


def main() -> None:
    parser = HfArgumentParser([ScriptArguments, TrainingArguments])  # type: ignore[list-item]
    script_args, training_args = parser.parse_args_into_dataclasses()
    set_seed(training_args.seed)
    tokenizer = AutoTokenizer.from_pretrained(script_args.model_name_or_path)
    train_dataset, eval_dataset = (
        Dataset.from_json(path).rename_column("labels", "label_names")
        for path in (script_args.train_file, script_args.validation_file)
    )
    label_names = sorted({name for names in train_dataset["label_names"] for name in names})

    def tokenize(example: dict[str, Any]) -> dict[str, Any]:
        encoding = tokenizer(example["text"], truncation=True, max_length=script_args.max_seq_length)
        return {**encoding, "labels": [float(name in example["label_names"]) for name in label_names]}

    trainer = Trainer(
        model=AutoModelForSequenceClassification.from_pretrained(
            script_args.model_name_or_path,
            id2label=dict(enumerate(label_names)),
            problem_type="multi_label_classification",
        ),
        args=training_args,
        train_dataset=train_dataset.map(tokenize),
        eval_dataset=eval_dataset.map(tokenize),
        processing_class=tokenizer,
        compute_metrics=compute_metrics,
    )
    train_metrics = trainer.train().metrics
    trainer.save_model()
    print(json.dumps({**train_metrics, **trainer.evaluate()}))


if __name__ == "__main__":
    main()
