"""Turns a full disk, exhausted memory and a lost rank into errors that say how to resume the run."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError

from legalturk.errors import RankFailureError, UserError, get_first_line
from legalturk.models.execution import is_out_of_memory


@contextmanager
def wrap_write_errors() -> Iterator[None]:
    """Raise `OSError` where torch, safetensors or tokenizers report a failed write with another class."""
    try:
        yield
    except Exception as error:  # `tokenizers` raises the base class
        if type(error) not in (RuntimeError, SafetensorError, Exception):
            raise
        raise OSError(get_first_line(error)) from error


@contextmanager
def translate_training_errors(output_directory: Path, gradient_accumulation_steps: int) -> Iterator[None]:
    resume_advice = f"repeat the command with resume=true output_dir={output_directory}"
    try:
        yield
    except OSError as error:
        existing_path = next(path for path in (output_directory, *output_directory.absolute().parents) if path.exists())
        raise UserError(
            f"The run stopped on an I/O error: {get_first_line(error).removesuffix('.')}. Its disk has "
            f"{shutil.disk_usage(existing_path).free / 1e6:,.0f} MB free. Finished checkpoints are intact. "
            f"Free disk space, and {resume_advice}."
        ) from error
    except (MemoryError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise UserError(
                f"The run ran out of memory. Add trainer.gradient_accumulation_steps="
                f"{2 * gradient_accumulation_steps}, which gives the same result, and {resume_advice}."
            ) from error
        if isinstance(error, torch.distributed.DistError) or "gloo/transport" in str(error):
            raise RankFailureError(
                "Another process of this run exited or timed out, and its output has the cause. Finished "
                f"checkpoints are intact. To continue, {resume_advice}."
            ) from error
        raise
