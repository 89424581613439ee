"""Runs baseline and legalturk pre-training on the same tokens, model and precision, and caches the training curves."""

import json
import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from hardware import ALLOCATOR_ENVIRONMENT, DEVICE, DEVICE_ARGUMENTS, PRECISION
from pretraining import BASELINE_SCRIPT, TRAIN_SCRIPT
from process_metrics import run_python

from legalturk.cli.configuration import pretraining_settings
from legalturk.corpus.tokens import TokenStore
from legalturk.pretraining.data import load_corpus
from legalturk.pretraining.preparation import prepare_inputs
from legalturk.pretraining.settings import SIZE_KEYS, PretrainingDataSettings

BASELINE_LENGTH = 128  # as in BERT's first phase. At 512 the baseline is slower, and its initial loss plateau is longer
CHECKPOINT_COUNT = 10  # per run, evenly spaced


@dataclass(frozen=True)
class CurvePoint:
    step: int
    tokens: int
    seconds: float  # training time, without startup
    model: str  # the checkpoint directory


@dataclass(frozen=True)
class TrainingCurve:
    points: list[CurvePoint]
    seconds: float  # from launch to exit


class CurveRunner:
    """Stores each run in a subdirectory of `output_directory`, and does not repeat a completed run."""

    def __init__(
        self, corpus_path: Path, output_directory: Path, model: str, vocab_size: int, baseline_batch_size: int
    ) -> None:
        self._output_directory, self._baseline_batch_size = output_directory, baseline_batch_size
        self._overrides = [f"data.path={corpus_path}", f"model={model}"]
        self._overrides += ["tokenizer=train", f"model.vocab_size={vocab_size}"]
        settings = pretraining_settings(*self._overrides)
        self.inputs = prepare_inputs(settings)

        fingerprint = json.dumps(
            [self.inputs.corpus.digest, model, baseline_batch_size, PRECISION, vars(settings.recipe), settings.trainer]
        )
        fingerprint_path = output_directory / "design.json"
        if fingerprint_path.exists() and fingerprint_path.read_text() != fingerprint:
            sys.exit(f"Error: {output_directory} contains runs with a different corpus, model or recipe.")
        self.inputs.tokenizer.save_pretrained(output_directory / "tokenizer")
        fingerprint_path.write_text(fingerprint)

        blocks = split_into_blocks(self.inputs.corpus.train, self.inputs.tokenizer, BASELINE_LENGTH)
        np.save(output_directory / "blocks.npy", blocks)
        self.baseline_steps_per_epoch = len(blocks) // baseline_batch_size

    def tokenize_corpus(self, path: Path) -> TokenStore:
        return load_corpus(PretrainingDataSettings(str(path))).get_or_tokenize(self.inputs.tokenizer).train

    def run_baseline(
        self, name: str, learning_rate: float, max_steps: int, checkpoint_count: int = CHECKPOINT_COUNT
    ) -> TrainingCurve:
        """The learning rate schedule spans `max_steps`, even if a lower `checkpoint_count` stops the run early."""
        run_directory, save_steps = self._output_directory / name, max_steps // CHECKPOINT_COUNT
        config = {
            "tokenizer": str(self._output_directory / "tokenizer"),
            "blocks_path": str(self._output_directory / "blocks.npy"),
            "model_config": {key: getattr(self.inputs.model.config, key) for key in SIZE_KEYS},
            "stop_step": checkpoint_count * save_steps,
            "training_arguments": {
                "output_dir": str(run_directory),
                "per_device_train_batch_size": self._baseline_batch_size,
                "learning_rate": learning_rate,
                "warmup_steps": 0.05,
                "weight_decay": 0.01,
                "max_steps": CHECKPOINT_COUNT * save_steps,
                "logging_steps": save_steps,
                "save_steps": save_steps,
                "save_only_model": True,
                "torch_compile": DEVICE.type == "cuda",
                "dataloader_num_workers": 4 if DEVICE.type == "cuda" else 0,
                "logging_nan_inf_filter": False,
                **DEVICE_ARGUMENTS,
            },
        }

        def run_training() -> TrainingCurve:
            process = run_python(BASELINE_SCRIPT, json.dumps(config), environment=os.environ | ALLOCATOR_ENVIRONMENT)
            return TrainingCurve(_parse_history(json.loads(process.stdout)["history"], run_directory), process.seconds)

        return _load_or_run(run_directory, run_training)

    def run_legalturk(self, name: str, max_steps: int, *overrides: str) -> TrainingCurve:
        run_directory, save_steps = self._output_directory / name, max(max_steps // CHECKPOINT_COUNT, 1)
        arguments = [
            *self._overrides,
            f"trainer.max_steps={CHECKPOINT_COUNT * save_steps}",
            f"trainer.logging_steps={save_steps}",
            f"trainer.save_steps={save_steps}",
            f"trainer.save_total_limit={CHECKPOINT_COUNT}",
            "trainer.eval_strategy=no",
            *overrides,
            f"output_dir={run_directory}",
        ]

        def run_training() -> TrainingCurve:
            process = run_python(TRAIN_SCRIPT, *arguments)
            history = json.loads((run_directory / "history.json").read_bytes())
            return TrainingCurve(_parse_history(history, run_directory / "checkpoints"), process.seconds)

        return _load_or_run(run_directory, run_training)


def split_into_blocks(store: TokenStore, tokenizer: Any, length: int) -> np.ndarray:
    """Return [blocks, length] token IDs with [CLS] and [SEP], so that the baseline's batches have no padding."""
    token_ids, content_length = np.concatenate(list(store.iter_documents()), dtype=np.int64), length - 2
    blocks = token_ids[: len(token_ids) // content_length * content_length].reshape(-1, content_length)
    return np.pad(blocks, ((0, 0), (1, 1)), constant_values=((0, 0), (tokenizer.cls_token_id, tokenizer.sep_token_id)))


def _parse_history(history: list[dict[str, Any]], checkpoints_directory: Path) -> list[CurvePoint]:
    return [
        CurvePoint(log["step"], log["tokens"], log["seconds"], f"{checkpoints_directory}/checkpoint-{log['step']}")
        for log in history
        if "seconds" in log
    ]


def _load_or_run(run_directory: Path, run_training: Callable[[], TrainingCurve]) -> TrainingCurve:
    curve_path = run_directory / "curve.json"
    if not curve_path.exists():
        shutil.rmtree(run_directory, ignore_errors=True)  # an interrupted run has no valid timing
        curve_path.write_text(json.dumps(asdict(run_training())))
    stored_curve = json.loads(curve_path.read_bytes())
    return TrainingCurve([CurvePoint(**point) for point in stored_curve["points"]], stored_curve["seconds"])
