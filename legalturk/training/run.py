"""A pre-training or fine-tuning run, from its settings to its run directory."""

import dataclasses
import gc
import json
import logging
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from transformers import PreTrainedModel, PreTrainedTokenizerFast, TrainerCallback

from legalturk.errors import UserError, require_choice
from legalturk.hub.checkpoints import CheckpointUploadCallback
from legalturk.hub.repository import HubRepository, require_token
from legalturk.models.execution import ExecutionConfig, describe_device, estimate_accumulation_steps, select_execution
from legalturk.models.loading import hide_progress_bars
from legalturk.models.verification import Verification
from legalturk.run_directory import RunDirectory
from legalturk.signals import handle_sigterm, raise_keyboard_interrupt
from legalturk.training.arguments import (
    TRAINING_KEYS,
    RunArguments,
    build_arguments,
    check_trainer_keys,
    compute_max_steps,
)
from legalturk.training.callbacks import SaveOnSignalCallback
from legalturk.training.checkpoints import get_checkpoint_step, get_last_checkpoint
from legalturk.training.distributed import init_distributed, run_on_main_process
from legalturk.training.error_handling import translate_training_errors, wrap_write_errors
from legalturk.training.gradient_check import verify_training
from legalturk.training.losses import Loss
from legalturk.training.run_trainer import RunTrainer
from legalturk.training.sampler import BatchSource, GlobalBatchSize, MicroBatchDataset
from legalturk.training.settings import RunSettings

log = logging.getLogger(__name__)


class TrainingJob(ABC):
    """What differs between pre-training and fine-tuning.

    The constructor reads and validates all input, and writes nothing to the run directory.
    """

    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerFast
    train_source: BatchSource
    batch_size: GlobalBatchSize
    trainer_settings: Mapping[str, Any]
    validation_token_count: int
    metric_names: Collection[str]  # the keys of the result of `validate`
    eval_on_start = False

    def initialize(self) -> None:  # noqa: B027
        """Do the work that precedes step 0. Only rank 0 calls it, and only if there is no checkpoint."""

    @abstractmethod
    def build_loss(self, execution: ExecutionConfig) -> Loss: ...

    @abstractmethod
    def validate(self, loss: Any) -> dict[str, float]:
        """Return the validation metrics, which include "loss". Every rank calls it and gets the same result."""

    def get_config_updates(self) -> dict[str, Any]:
        """Return entries for the `config.json` of the next checkpoint, such as thresholds tuned for its weights."""
        return {}

    @abstractmethod
    def get_resume_fingerprint(self) -> dict[str, Any]:
        """Return the values that determine the trained weights. Paths and hardware may change on resume."""

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """Return a line of the log for each of "model", "data", "tokenizer" and "training"."""

    @abstractmethod
    def write_results(self, trainer: RunTrainer, run_directory: RunDirectory, train_metrics: dict[str, Any]) -> None:
        """Write the model, the report and `metrics.json`, with `train_metrics` as "train". Every rank calls it."""


def run_training(
    settings: Any, build_job: Callable[[Any], TrainingJob], callbacks: Sequence[TrainerCallback]
) -> dict[str, Any]:
    """Train, write the run directory, and return its metrics. Every rank calls this, and uses rank 0's settings."""
    check_trainer_keys(settings.trainer)
    distributed_state = init_distributed(settings.trainer)
    settings = run_on_main_process(lambda: settings)
    run_directory, hub = RunDirectory(Path(str(settings.output_dir)).expanduser()), settings.hub
    run_on_main_process(lambda: run_directory.check_available(settings.resume))
    if hub.repo_id:
        run_on_main_process(require_token)

    job = build_job(settings)
    execution, args, dataset = _plan_run(settings, job, distributed_state, run_directory)
    repository = (
        run_on_main_process(lambda: HubRepository.from_repo_id(hub.repo_id, hub.private)) if hub.repo_id else None
    )
    with (
        translate_training_errors(run_directory.path, args.gradient_accumulation_steps),
        closing(run_directory),
        # Each layer is already a graph of its own, and graphs that are split for DDP are not cached.
        torch._dynamo.config.patch(optimize_ddp=False),
    ):
        verification = Verification(execution)
        if not run_on_main_process(run_directory.metrics.exists):  # first, so that an error leaves no directory
            verification = verify_training(job.build_loss, execution, settings.engine, args, dataset)
        dataset.use_fixed_shapes = verification.execution.cuda_graphs
        run_on_main_process(
            lambda: run_directory.open(settings.resume, _build_fingerprint(settings, job), dataclasses.asdict(settings))
        )
        if run_on_main_process(run_directory.metrics.exists):
            log.info(f"The run in {run_directory.path} is already finished.")
        else:
            checkpoint = run_on_main_process(lambda: get_last_checkpoint(run_directory.checkpoints))
            if checkpoint is None:
                run_on_main_process(job.initialize)  # DistributedDataParallel broadcasts the weights later
            callbacks = [*callbacks, *([CheckpointUploadCallback(repository)] if repository else [])]
            loss = job.build_loss(verification.execution)
            trainer = RunTrainer(loss, args, dataset, job.validate, job.tokenizer, callbacks, job.get_config_updates)
            _log_run_summary(job, trainer, run_directory)
            train_metrics = _train(job, trainer, checkpoint, settings.resume, verification)
            job.write_results(trainer, run_directory, train_metrics)
        metrics = run_on_main_process(lambda: json.loads(run_directory.metrics.read_text(encoding="utf-8")))
        if repository:
            metrics["hub"] = run_on_main_process(lambda: _upload_model(repository, run_directory))
        return metrics


def export_model(model: PreTrainedModel, tokenizer: Any, model_card: str, run_directory: RunDirectory) -> None:
    """Write the run's `model/` directory, which `transformers` loads without legalturk."""
    name = run_directory.model.name
    with run_directory.output.stage(name, private=False) as staging_path, wrap_write_errors(), hide_progress_bars():
        model.save_pretrained(directory := staging_path / name)
        tokenizer.save_pretrained(directory)
        (directory / "README.md").write_text(model_card, encoding="utf-8")
        for weights_file in directory.glob("*.safetensors"):  # safetensors creates them with mode 0600
            shutil.copymode(directory / "README.md", weights_file)


def _plan_run(
    settings: RunSettings, job: TrainingJob, distributed_state: PartialState, run_directory: RunDirectory
) -> tuple[ExecutionConfig, RunArguments, MicroBatchDataset]:
    config, lengths, device = job.model.config, job.train_source.get_lengths(0), distributed_state.device
    steps_per_epoch = job.batch_size.count_steps(lengths)
    max_steps = compute_max_steps(job.trainer_settings, steps_per_epoch)
    tokens_per_step = lengths.sum() / steps_per_epoch
    args = build_arguments(
        job.trainer_settings,
        device,
        max_steps,
        job.validation_token_count / tokens_per_step,
        output_dir=str(run_directory.checkpoints),
        seed=settings.seed,
        gradient_accumulation_steps=run_on_main_process(  # rank 0 decides, since the GPUs may differ
            lambda: estimate_accumulation_steps(tokens_per_step / distributed_state.num_processes, config, device)
        ),
    )
    best_model_metric = (args.metric_for_best_model or "loss").removeprefix("eval_")
    require_choice("trainer.metric_for_best_model", best_model_metric, job.metric_names)
    execution = run_on_main_process(
        lambda: select_execution(settings.engine, args, config, max_steps, int(max_steps * tokens_per_step))
    )
    _clear_caches(execution, device)
    micro_batch_count = args.world_size * args.gradient_accumulation_steps
    return execution, args, MicroBatchDataset(job.train_source, job.batch_size, micro_batch_count, settings.seed)


def _clear_caches(execution: ExecutionConfig, device: torch.device) -> None:
    """Release the GPU memory of earlier runs, and their compiled graphs, which count toward the recompile limit."""
    if execution.compile:
        torch.compiler.reset()
    if device.type == "cuda":
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def _build_fingerprint(settings: RunSettings, job: TrainingJob) -> dict[str, Any]:
    return {
        **job.get_resume_fingerprint(),
        **{f"trainer.{key}": value for key, value in job.trainer_settings.items() if key in TRAINING_KEYS},
        "the batch": str(job.batch_size),
        "data.max_length": job.train_source.max_length,
        "seed": settings.seed,
    }


def _log_run_summary(job: TrainingJob, trainer: RunTrainer, run_directory: RunDirectory) -> None:
    args = trainer.args
    lines = {"model": "", "device": f"{describe_device(args)}, {trainer.loss.execution}", **job.describe()}
    epoch_count = args.max_steps / trainer.train_dataset.steps_per_epoch
    lines["training"] += (
        f", {args.max_steps:,} steps of {job.batch_size} ({epoch_count:.3g} epochs), "
        f"sequences of up to {job.train_source.max_length} tokens"
    )
    for name, line in {**lines, "output": run_directory.path}.items():
        log.info(f"{name:<10} {line}")
    if args.device.type == "cuda" and args.world_size == 1 and torch.cuda.device_count() > 1:
        log.warning(f"Using one of {torch.cuda.device_count()} GPUs. `accelerate launch --multi_gpu` uses all.")


def _train(
    job: TrainingJob, trainer: RunTrainer, checkpoint: Path | None, resume: bool, verification: Verification
) -> dict[str, Any]:
    """Train, and return the "train" entry of `metrics.json`."""
    start_step = get_checkpoint_step(checkpoint) if checkpoint else 0
    if resume:
        log.info(f"Resuming from step {start_step}" if checkpoint else "No checkpoint yet: starting from step 0")
    trainer.args.eval_on_start = job.eval_on_start and checkpoint is None
    trainer.add_callback(save_on_signal := SaveOnSignalCallback())
    # Ranks receive a signal at different steps, and agreeing on one step would synchronize the device in every step.
    with handle_sigterm(save_on_signal.request_stop if trainer.args.world_size == 1 else raise_keyboard_interrupt):
        trainer.train_from(checkpoint)

    token_count, seconds = trainer.throughput.get_counts()["tokens"], trainer.throughput.stop_timer()
    return {
        "steps": trainer.state.global_step,
        "tokens": token_count,
        "seconds": seconds,
        "tokens_per_second": token_count / seconds,
        "resumed_from_step": start_step,
        "execution": verification.to_metrics(),
        **({"peak_gpu_bytes": torch.cuda.max_memory_reserved()} if trainer.args.device.type == "cuda" else {}),
    }


def _upload_model(repository: HubRepository, run_directory: RunDirectory) -> dict[str, Any]:
    """A failure is logged and not raised, so that a sweep continues."""
    try:
        log.info(f"Uploaded to {repository.upload_model(run_directory.model, 'Add the trained model')}")
    except UserError as error:
        log.error(
            f"Error: {error} The run is complete. To retry: legalturk push {run_directory.path} {repository.repo_id}"
        )
        return {"repo_id": repository.repo_id, "uploaded": False}
    return {"repo_id": repository.repo_id, "uploaded": True}
