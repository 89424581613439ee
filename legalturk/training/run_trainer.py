"""`RunTrainer`: the trainer of the commands. Every override of a private `Trainer` method is in this module."""

import json
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import PreTrainedTokenizerBase, PrinterCallback, ProgressCallback, TrainerCallback, TrainerState
from transformers.trainer import TRAINER_STATE_NAME
from transformers.utils import CONFIG_NAME

from legalturk import atomic
from legalturk.errors import UserError
from legalturk.models.batch import PackedBatch
from legalturk.models.loading import hide_progress_bars, restore_weights
from legalturk.signals import ignore_external_sigterm
from legalturk.training.arguments import RunArguments
from legalturk.training.callbacks import ProgressReportCallback, ThroughputMeter
from legalturk.training.checkpoints import commit_checkpoint, delete_checkpoint, get_checkpoint_step, list_checkpoints
from legalturk.training.cuda_graphs import GraphedBackward
from legalturk.training.distributed import run_on_main_process
from legalturk.training.error_handling import wrap_write_errors
from legalturk.training.losses import Loss
from legalturk.training.optimizer import build_optimizer
from legalturk.training.sampler import DistributedBatchSampler, MicroBatchDataset
from legalturk.training.trainer import PackedTrainer, override_attribute


class RunTrainer(PackedTrainer):
    """A `PackedTrainer` on batches that are already packed, with token budgets, CUDA graphs and atomic checkpoints.

    Args:
        loss: The loss, which holds the model.
        args: The training arguments.
        train_dataset: The micro-batches of all ranks.
        validate: Takes `loss` and returns the validation metrics. Every rank calls it.
        tokenizer: It is saved in each checkpoint.
        callbacks: Additional callbacks.
        get_config_updates: Returns entries for the `config.json` of a checkpoint.
    """

    args: RunArguments
    train_dataset: MicroBatchDataset

    def __init__(
        self,
        loss: Loss,
        args: RunArguments,
        train_dataset: MicroBatchDataset,
        validate: Callable[[Any], dict[str, float]],
        tokenizer: PreTrainedTokenizerBase,
        callbacks: Sequence[TrainerCallback] = (),
        get_config_updates: Callable[[], Mapping[str, Any]] = dict,
    ) -> None:
        super().__init__(
            loss.model,
            args,
            train_dataset=train_dataset,
            eval_dataset=train_dataset,  # the Trainer requires one, and `evaluate` never reads it
            processing_class=tokenizer,
            callbacks=[ProgressReportCallback(), *callbacks],
        )
        self.remove_callback(PrinterCallback if args.disable_tqdm else ProgressCallback)
        self.loss = loss.to(args.device)
        self.throughput = ThroughputMeter(args.device)
        self._validate, self._get_config_updates = validate, get_config_updates
        self._parameters = list(loss.model.parameters())
        self._graphed_backward = (
            GraphedBackward(self._compute_packed_loss, self._parameters) if loss.execution.cuda_graphs else None
        )
        self._staging_directory: Path | None = None
        self._modified_checkpoints: set[Path] = set()  # each is reported once

    def train_from(self, checkpoint: Path | None) -> None:
        """Train up to `args.max_steps`, from `checkpoint` or from step 0."""
        if checkpoint is None or get_checkpoint_step(checkpoint) < self.args.max_steps:
            with override_attribute(self.model, "zero_grad", self._clear_gradients):
                self.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)
            return
        # The run was killed after its last step, and `Trainer.train` would take one more.
        self._load_from_checkpoint(str(checkpoint))
        self.state = TrainerState.load_from_json(str(checkpoint / TRAINER_STATE_NAME))
        if self.args.load_best_model_at_end and self.state.best_model_checkpoint:
            self._load_best_model()

    # Data

    def get_train_dataloader(self) -> DataLoader[PackedBatch]:
        args = self.args
        use_fork = args.dataloader_num_workers and sys.platform == "linux"
        return DataLoader(
            self.train_dataset,
            batch_sampler=DistributedBatchSampler(
                self.train_dataset, args.process_index, args.world_size, lambda: self.state.global_step
            ),
            collate_fn=itemgetter(0),
            num_workers=args.dataloader_num_workers,
            prefetch_factor=args.dataloader_prefetch_factor,
            persistent_workers=args.dataloader_persistent_workers,
            # Python's default would import torch again in each worker, and rerun a script that lacks a main guard.
            multiprocessing_context="fork" if use_fork else None,
            worker_init_fn=ignore_external_sigterm if use_fork else None,
            pin_memory=args.dataloader_pin_memory and args.device.type == "cuda",
            generator=torch.Generator(),  # otherwise each epoch and each resume would advance dropout's generator
        )

    def get_batch_samples(
        self, epoch_iterator: Iterator[PackedBatch], num_batches: int, device: torch.device
    ) -> tuple[list[PackedBatch], Tensor]:
        """Return this rank's micro-batches of one step, and the loss weights that `training_step` receives."""
        self.throughput.start_timer()
        batches = list(islice(epoch_iterator, num_batches))
        normalizer_keys = self.loss.loss_normalizer_keys
        keys = (*normalizer_keys, *(key for key in batches[0].counts if key not in normalizer_keys))
        is_cuda = device.type == "cuda"
        counts = torch.tensor([sum(batch.counts[key] for batch in batches) for key in keys], pin_memory=is_cuda)
        counts = self.accelerator.reduce(counts.to(device, non_blocking=is_cuda), "sum")
        self.throughput.add_counts(keys, counts)
        return batches, self._compute_loss_weights(counts[: len(normalizer_keys)])

    # Optimization

    def training_step(self, model: nn.Module, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        """`inputs` is a `PackedBatch`, and `num_items_in_batch` holds the loss weights."""
        if not (model.training and self.model.training):
            model.train()
            self.loss.train()
        if self._graphed_backward:
            return self._graphed_backward(inputs, num_items_in_batch)
        loss = self._compute_packed_loss(inputs.to(self.args.device), num_items_in_batch)
        self.accelerator.backward(loss)
        return loss.detach()

    def _compute_packed_loss(self, batch: PackedBatch, loss_weights: Tensor) -> Tensor:
        with self._redirect_forward(self.loss):
            return (self.model_wrapped(batch) * loss_weights).sum()

    def _clear_gradients(self, set_to_none: bool = True) -> None:
        """Replace `zero_grad`, whose traversal of the submodules is a fifth of the Python time of a graphed step."""
        for parameter in self._parameters:
            parameter.grad = None

    def _clip_grad_norm(self, model: nn.Module) -> Tensor:
        if self._graphed_backward:
            return self._graphed_backward.clip_grad_norm(self.args.max_grad_norm)
        return super()._clip_grad_norm(model)

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        if self.optimizer is None:
            decay_names = set(self.get_decay_parameter_names(self.model))
            self.optimizer = build_optimizer(self.model, self.args, decay_names, self.loss.lr_multipliers)
        return self.optimizer

    # Validation and logging

    @contextmanager
    def evaluation_mode(self) -> Iterator[None]:
        self.throughput.stop_timer()
        self.loss.eval()
        with torch.no_grad(), self.accelerator.autocast():
            yield

    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        with self.evaluation_mode():
            metrics = {f"{metric_key_prefix}_{name}": value for name, value in self._validate(self.loss).items()}
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        token_count, seconds = self.throughput.get_counts()["tokens"], self.throughput.stop_timer()
        self.state.num_input_tokens_seen = token_count
        if "loss" in logs:
            self._require_finite(math.isfinite(logs["loss"]))
            logs.update(seconds=seconds, tokens_per_second=token_count / seconds)
        for name in ("total_flos", "train_samples_per_second"):  # these assume `per_device_train_batch_size`
            logs.pop(name, None)
        super().log({**logs, "tokens": token_count}, start_time)

    def floating_point_ops(self, inputs: Any) -> int:
        return 0

    def _require_finite(self, is_finite: bool) -> None:
        if not is_finite:
            raise UserError(
                f"Training diverged by step {self.state.global_step}: the loss or weights are no longer finite. "
                "Earlier checkpoints are intact. Start a new run with a lower trainer.learning_rate."
            )

    # Checkpoints

    def _init_training_state(self, max_steps: int, *args: Any, **kwargs: Any) -> tuple[int, int]:
        progress = super()._init_training_state(max_steps, *args, **kwargs)
        self.state.compute_steps(self.args, max_steps)  # a checkpoint would otherwise keep its own `save_steps`
        return progress

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: nn.Module | None = None) -> None:
        restore_weights(self.model, resume_from_checkpoint)
        self.throughput.load_state(Path(resume_from_checkpoint))

    def _load_best_model(self) -> None:
        restore_weights(self.model, str(self.state.best_model_checkpoint))

    def _get_output_dir(self, trial: Any) -> str:
        return str(self._staging_directory) if self._staging_directory else super()._get_output_dir(trial)

    def _save_checkpoint(self, model: nn.Module, trial: Any) -> None:
        """Save atomically. `Trainer` writes in place, and deletes older checkpoints before all ranks have written."""
        self.throughput.stop_timer()
        self._require_finite(all(parameter.isfinite().all() for parameter in self._parameters))
        directory = Path(self._get_output_dir(trial))
        checkpoint = directory / f"checkpoint-{self.state.global_step}"
        with ExitStack() as stack:

            def create_staging_directory() -> Path:
                directory.mkdir(parents=True, exist_ok=True)
                return stack.enter_context(atomic.create_temporary_directory(directory, checkpoint.name))

            staging_directory = run_on_main_process(create_staging_directory)
            use_staging_directory = override_attribute(self, "_staging_directory", staging_directory)
            with use_staging_directory, wrap_write_errors(), hide_progress_bars():
                super()._save_checkpoint(model, trial)
            self.accelerator.wait_for_everyone()

            if self.state.best_global_step == self.state.global_step:
                self.state.best_model_checkpoint = str(checkpoint)
            if self.args.should_save:
                self._save_run_state(staging_directory / checkpoint.name)
                commit_checkpoint(staging_directory / checkpoint.name, checkpoint)
                self._delete_old_checkpoints(directory)
        self.accelerator.wait_for_everyone()

    def _save_run_state(self, checkpoint: Path) -> None:
        self.state.save_to_json(str(checkpoint / TRAINER_STATE_NAME))
        self.throughput.save_state(checkpoint)
        if updates := self._get_config_updates():
            config = json.loads((checkpoint / CONFIG_NAME).read_bytes())
            (checkpoint / CONFIG_NAME).write_text(json.dumps({**config, **updates}, indent=2) + "\n")

    def _delete_old_checkpoints(self, directory: Path) -> None:
        if not self.args.save_total_limit:
            return
        for checkpoint in list_checkpoints(directory)[: -self.args.save_total_limit]:
            is_best = get_checkpoint_step(checkpoint) == self.state.best_global_step
            if not (is_best or checkpoint in self._modified_checkpoints or delete_checkpoint(checkpoint)):
                self._modified_checkpoints.add(checkpoint)
