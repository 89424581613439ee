"""`PackedTrainer`: `transformers.Trainer` without padding. It overrides only public methods."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Trainer
from transformers.utils import ModelOutput

from legalturk.models.execution import PADDED, ExecutionConfig, select_attention
from legalturk.models.family import ModelHeads
from legalturk.models.packed_model import get_model_heads
from legalturk.training.gradient_check import verify_encoder
from legalturk.training.losses import ClassificationLoss, MaskedLMLoss
from legalturk.training.unpadding import (
    count_labels,
    find_model_modification,
    find_unsupported_input,
    get_token_mask,
    has_labels,
    infer_problem_type,
    pad_logits,
    unpad_inputs,
)

log = logging.getLogger(__name__)


class PackedTrainer(Trainer):
    """A `transformers.Trainer` that does not compute on padding. It has the same arguments and methods.

    It removes the padding from the collator's batches, and runs the last layer and the head only on the tokens that
    have a label. This applies to `BertForMaskedLM`, `BertForPreTraining`, `BertForTokenClassification` and
    `BertForSequenceClassification`. Any other model or batch runs as in `Trainer`, with one warning that gives the
    reason. The model is not modified, so it saves and loads as usual.

    Losses, gradients and logits equal those of `Trainer` up to rounding, with these differences:

    - Dropout draws other random numbers.
    - The logits at padding positions are zero.
    - With gradient accumulation or several processes, the loss is the mean over all labels of the optimizer step.
      `Trainer` gives the sum of the micro-batch means for BERT.
    - A training step without any label has a loss of 0, and not NaN.

    Args:
        *args, **kwargs: Those of `transformers.Trainer`.

    Example:
        ```python
        from legalturk import PackedTrainer

        trainer = PackedTrainer(model=model, args=training_args, train_dataset=dataset, data_collator=collator)
        trainer.train()
        ```
    """

    model: Any
    _execution: ExecutionConfig | None = None  # selected at the first batch
    _loss_weights: Tensor | None = None  # of the current optimizer step
    _logged_fallbacks: frozenset[str] = frozenset()
    _discards_logits = False

    def get_batch_samples(self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device) -> Any:
        """Also count the labels of the optimizer step over all ranks."""
        batches, num_items_in_batch = super().get_batch_samples(epoch_iterator, num_batches, device)
        model_heads, self._loss_weights = self._get_packed_heads(), None
        if model_heads and batches and all(has_labels(inputs, model_heads.heads) for inputs in batches):
            counts = torch.stack([count_labels(inputs, model_heads, self.model.config) for inputs in batches])
            self._loss_weights = self._compute_loss_weights(
                self.accelerator.reduce(counts.sum(dim=0).to(device), "sum")
            )
        return batches, num_items_in_batch

    def training_step(self, model: nn.Module, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        with self._pack_forward_calls():
            return super().training_step(model, inputs, num_items_in_batch)

    def prediction_step(
        self, model: nn.Module, inputs: Any, prediction_loss_only: bool, ignore_keys: list[str] | None = None
    ) -> Any:
        is_overridden = type(self).compute_loss is not PackedTrainer.compute_loss  # an override may read the logits
        discards_logits = prediction_loss_only and not is_overridden
        with self._pack_forward_calls(), override_attribute(self, "_discards_logits", discards_logits):
            return super().prediction_step(model, inputs, prediction_loss_only, ignore_keys)

    def compute_loss(
        self, model: nn.Module, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """Compute the model's loss. A training loss is this micro-batch's part of the mean over the step."""
        model_heads = self._get_packed_heads()
        has_custom_loss = self.compute_loss_func is not None or self.label_smoother is not None
        if model_heads is None or has_custom_loss or not has_labels(inputs, model_heads.heads):
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        loss_weights = self._loss_weights if self.is_in_train and model.training else None
        with self._pack_forward_calls(loss_weights, needs_logits=return_outputs and not self._discards_logits):
            outputs = model(**inputs)
        loss = outputs["loss"] if isinstance(outputs, Mapping) else outputs[0]
        return (loss, outputs) if return_outputs else loss

    def _compute_loss_weights(self, step_counts: Tensor) -> Tensor:
        """Return the factor of each summed loss term. Ranks average their gradients, hence the world size."""
        return self.args.world_size / step_counts.clamp(min=1)

    @contextmanager
    def _redirect_forward(self, function: Callable[..., Any]) -> Iterator[None]:
        """Make a call of the model run `function`, under autocast.

        The call still passes through `DistributedDataParallel`, which must see it to synchronize the gradients.
        Within `function`, the model has its own `forward` again.
        """
        model = self.model
        original_forward = getattr(model.forward, "original_forward", model.forward)

        def forward(*args: Any, **kwargs: Any) -> Any:
            with override_attribute(model, "forward", original_forward), self.accelerator.autocast():
                return function(*args, **kwargs)

        forward.original_forward = original_forward  # type: ignore[attr-defined]
        with override_attribute(model, "forward", forward):
            yield

    def _pack_forward_calls(
        self, loss_weights: Tensor | None = None, needs_logits: bool = True
    ) -> AbstractContextManager[None]:
        """Within this context, `model(**inputs)` runs packed, also in a subclass's `compute_loss`."""
        if (model_heads := self._get_packed_heads()) is None:
            return nullcontext()
        return self._redirect_forward(partial(self._run_model, model_heads, loss_weights, needs_logits))

    def _run_model(
        self, model_heads: ModelHeads, loss_weights: Tensor | None, needs_logits: bool, /, *args: Any, **inputs: Any
    ) -> Any:
        """Replace the model's `forward`. Without `loss_weights`, the loss is the mean over the batch."""
        model = self.model
        if len(args) == 1:
            inputs, args = {"input_ids": args[0], **inputs}, ()
        reason = (
            ("the model was called with positional arguments" if args else None)
            or find_model_modification(model)
            or find_unsupported_input(inputs, model_heads.heads, model.config)
        )
        if reason is None:
            return self._run_packed_model(model_heads, inputs, loss_weights, needs_logits)
        self._log_fallback(reason)
        outputs = model.forward(*args, **inputs)
        if loss_weights is None:
            return outputs
        step_fraction = count_labels(inputs, model_heads, model.config)[0] * loss_weights[0]
        if not isinstance(outputs, ModelOutput):
            return outputs[0] * step_fraction, *outputs[1:]
        outputs["loss"] = outputs["loss"] * step_fraction
        return outputs

    def _run_packed_model(
        self, model_heads: ModelHeads, inputs: Mapping[str, Any], loss_weights: Tensor | None, needs_logits: bool
    ) -> ModelOutput:
        config, heads = self.model.config, model_heads.heads
        loss_module = self._build_loss(model_heads, inputs)
        batch = unpad_inputs(inputs, model_heads, config, output_all=needs_logits)
        fields: dict[str, Tensor] = {}
        logits = loss_module.compute_logits(batch) if needs_logits else []
        for head, head_logits in zip(heads, logits, strict=False):
            padded = pad_logits(head_logits, get_token_mask(inputs)) if head.is_token_level else head_logits.clone()
            fields[head.output_name] = padded.float()
        if has_labels(inputs, heads):
            losses = loss_module.compute_losses(logits, batch) if needs_logits else loss_module(batch)
            if loss_weights is None:
                loss_weights = 1 / count_labels(inputs, model_heads, config)
            fields["loss"] = (losses * loss_weights).sum()
        return model_heads.output_class(**fields)

    def _build_loss(self, model_heads: ModelHeads, inputs: Mapping[str, Any]) -> MaskedLMLoss | ClassificationLoss:
        """Build it for each batch, since `model_init` and callbacks may replace or reconfigure the model."""
        model, max_length = self.model, inputs["input_ids"].size(1)
        is_checkpointing = any(getattr(module, "gradient_checkpointing", False) for module in model.modules())
        execution = ExecutionConfig(self._get_execution().attention, gradient_checkpointing=is_checkpointing)
        if model_heads.is_masked_lm:
            return MaskedLMLoss(model, execution, max_length)
        (head,) = model_heads.heads
        if not head.is_token_level and has_labels(inputs, [head]):
            # The model's `forward` stores it too, and `pipeline` reads it from the saved configuration.
            model.config.problem_type = infer_problem_type(model.config, inputs[head.label_name])
        return ClassificationLoss(model, execution, max_length, is_token_level=head.is_token_level)

    def _get_packed_heads(self) -> ModelHeads | None:
        """Return the model's heads, or `None` if the model or the arguments rule out packing."""
        model_heads = get_model_heads(self.model)
        if model_heads is None:
            reason = f"{type(self.model).__name__} with this configuration has no packed implementation"
        elif self.args.torch_compile:
            reason = "torch_compile is set"
        elif self.args.n_gpu > 1:
            reason = "one process drives several GPUs. Start one per GPU with `accelerate launch`"
        elif self.accelerator.distributed_type.value not in ("NO", "MULTI_CPU", "MULTI_GPU"):
            reason = f"the distributed type is {self.accelerator.distributed_type.value}"
        elif self._get_execution().attention == PADDED:
            reason = "no packed attention kernel passed the start-up check"
        else:
            return model_heads
        self._log_fallback(reason)
        return None

    def _get_execution(self) -> ExecutionConfig:
        """Select the attention kernel, and on an accelerator check it once against `transformers`."""
        if self._execution is None:
            attention = select_attention(self.args.device, self.accelerator.mixed_precision, self.model.config)
            self._execution = verify_encoder(self.model.config, ExecutionConfig(attention), self.args).execution
        return self._execution

    def _log_fallback(self, reason: str) -> None:
        if reason not in self._logged_fallbacks and self.is_local_process_zero():
            log.warning(f"PackedTrainer runs the model as transformers.Trainer does, with padding: {reason}.")
        self._logged_fallbacks |= {reason}


@contextmanager
def override_attribute(instance: object, name: str, value: Any) -> Iterator[None]:
    """Set an instance attribute for the duration of the context."""
    attributes = vars(instance)
    previous = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(previous)
