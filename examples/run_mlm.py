"""Continue pre-training a masked language model on text files with one paragraph per line.

    python examples/run_mlm.py --model_name_or_path MODEL --train_file train.txt --validation_file validation.txt \
        --output_dir mlm/

This is an ordinary `transformers` script, except for the import of `Trainer`. It takes all `TrainingArguments`.
"""

import json
from dataclasses import dataclass

from datasets import Dataset
from transformers import (
    AutoModelForMaskedLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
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

    def load_split(path: str) -> Dataset:
        dataset = Dataset.from_text(path).filter(lambda example: example["text"].strip())
        return dataset.map(
            lambda batch: tokenizer(batch["text"], truncation=True, max_length=script_args.max_seq_length), batched=True
        )

    trainer = Trainer(
        model=AutoModelForMaskedLM.from_pretrained(script_args.model_name_or_path),
        args=training_args,
        train_dataset=load_split(script_args.train_file),
        eval_dataset=load_split(script_args.validation_file),
        data_collator=DataCollatorForLanguageModeling(tokenizer),
        processing_class=tokenizer,
    )
    train_metrics = trainer.train().metrics
    trainer.save_model()
    print(json.dumps({**train_metrics, **trainer.evaluate()}))


if __name__ == "__main__":
    main()
