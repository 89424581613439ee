"""The `transformers.Trainer` baseline for masked language modeling, configured like that library's `run_mlm.py`.

Takes its configuration as one JSON argument, and prints the throughput history as JSON.
"""

import json
import math
import sys
import time
from itertools import chain
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from transformers import (
    AutoTokenizer,
    BertConfig,
    BertForMaskedLM,
    DataCollatorForLanguageModeling,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)

BLOCK_SIZE = 512


class TokenHistoryCallback(TrainerCallback):
    """Records the non-padding token count and the elapsed time. Synchronizes the device only at logging steps."""

    def __init__(self) -> None:
        self.token_count: Any = 0
        self.history: list[dict[str, float]] = []

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.start_time = time.perf_counter()

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if "loss" in kwargs["logs"]:
            token_count = int(self.token_count)  # synchronizes the device, so it must precede the clock read
            seconds = time.perf_counter() - self.start_time
            self.history.append({"step": state.global_step, "tokens": token_count, "seconds": seconds})
            print(f"step {state.global_step}/{state.max_steps}", file=sys.stderr, flush=True)


class StopAtStepCallback(TrainerCallback):
    """Stops training at `stop_step`, without shortening the learning rate schedule."""

    def __init__(self, stop_step: float) -> None:
        self.stop_step = stop_step

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        control.should_training_stop |= state.global_step >= self.stop_step


class TokenCountingTrainer(Trainer):
    history_callback = TokenHistoryCallback()

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        self.history_callback.token_count += inputs["attention_mask"].sum()
        return super().training_step(model, inputs, num_items_in_batch)


def group_into_blocks(batch: dict[str, list[list[int]]]) -> dict[str, list[list[int]]]:
    concatenated = {name: list(chain.from_iterable(sequences)) for name, sequences in batch.items()}
    starts = range(0, len(concatenated["input_ids"]) - BLOCK_SIZE + 1, BLOCK_SIZE)
    return {name: [values[start : start + BLOCK_SIZE] for start in starts] for name, values in concatenated.items()}


def load_train_dataset(config: dict[str, Any], tokenizer: Any) -> Any:
    if "blocks_path" in config:  # pre-tokenized sequences of equal length
        return [{"input_ids": block, "attention_mask": np.ones_like(block)} for block in np.load(config["blocks_path"])]
    line_by_line = config["line_by_line"]
    dataset = Dataset.from_text(config["text_path"], cache_dir=config["cache_dir"]).map(
        lambda batch: tokenizer(batch["text"], truncation=line_by_line, return_special_tokens_mask=True),
        batched=True,
        remove_columns=["text"],
    )
    return dataset if line_by_line else dataset.map(group_into_blocks, batched=True)


def main(config: dict[str, Any]) -> None:
    tokenizer = AutoTokenizer.from_pretrained(config["tokenizer"])
    set_seed(0)
    trainer = TokenCountingTrainer(
        BertForMaskedLM(BertConfig(vocab_size=len(tokenizer), **config["model_config"])),
        TrainingArguments(**config["training_arguments"], disable_tqdm=True),
        DataCollatorForLanguageModeling(tokenizer, pad_to_multiple_of=8 if torch.cuda.is_available() else None),
        load_train_dataset(config, tokenizer),
        callbacks=[TokenCountingTrainer.history_callback, StopAtStepCallback(config.get("stop_step", math.inf))],
        processing_class=tokenizer,
    )
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    peak_gpu_bytes = torch.cuda.max_memory_reserved() if torch.cuda.is_available() else None
    print(json.dumps({"history": trainer.history_callback.history, "peak_gpu_bytes": peak_gpu_bytes}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
