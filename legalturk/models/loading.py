"""Loading a model's weights from a directory or the Hugging Face Hub."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from transformers.utils import logging as transformers_logging

from legalturk.errors import UserError
from legalturk.pretrained import resolve_pretrained_path


def load_model(model_class: Any, key: str, name: str, **options: Any) -> tuple[Any, list[str]]:
    """Load the model of the setting `key=name` in fp32, and check that it has all of the encoder's weights.

    Returns:
        The model, and the names of the head parameters that the checkpoint lacks, which are randomly initialized.
    """
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()  # hides the table of unused and missing weights, which callers report
    try:
        with hide_progress_bars(), resolve_pretrained_path(key, name) as path:
            model, loading_info = model_class.from_pretrained(
                path, dtype=torch.float32, output_loading_info=True, **options
            )
    finally:
        transformers_logging.set_verbosity(verbosity)
    missing = sorted({*loading_info["missing_keys"], *(mismatch[0] for mismatch in loading_info["mismatched_keys"])})
    prefix = f"{model.base_model_prefix}."
    if in_encoder := [weight for weight in missing if weight.startswith(prefix) and ".pooler." not in weight]:
        raise UserError(f"{key}={name} lacks {len(in_encoder)} of the encoder's weights, such as {in_encoder[0]}.")
    return model, missing


def restore_weights(model: Any, checkpoint: str) -> None:
    """Load all weights of `checkpoint` into `model`.

    A model is saved under the parameter names that it was loaded from, such as `LayerNorm.gamma` of older BERTs.
    `from_pretrained` converts those names, while the Trainer's loading skips them with a warning.
    """
    stored_model, missing = load_model(type(model), "checkpoint", checkpoint)
    if missing:
        raise UserError(f"{checkpoint} lacks {len(missing)} of the model's weights, such as {missing[0]}.")
    model.load_state_dict(stored_model.state_dict())


def compute_fingerprint(model: Any, excluded_names: Sequence[str] = ()) -> str:
    """Hash the first values of each parameter, to identify weights regardless of their path."""
    prefixes = [value.detach().flatten()[:64] for name, value in model.named_parameters() if name not in excluded_names]
    return hashlib.sha256(torch.cat(prefixes).numpy().tobytes()).hexdigest()[:16]


@contextmanager
def hide_progress_bars() -> Iterator[None]:
    """Hide the progress bars that `transformers` draws while it loads or saves weights, then restore the setting."""
    previous_hook = transformers_logging.set_tqdm_hook(
        lambda create_bar, args, kwargs: create_bar(*args, **{**kwargs, "disable": True})
    )
    try:
        yield
    finally:
        transformers_logging.set_tqdm_hook(previous_hook)
