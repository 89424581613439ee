"""Process-wide setup for commands: logging, standard streams, error handling, memory allocation and exit.

Results go to standard output. Progress messages, warnings and errors go to standard error.
"""

import atexit
import gc
import json
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from legalturk.errors import UserError
from legalturk.signals import handle_sigterm

ONEDNN_CACHE_CAPACITY = 64  # enough for the kernels of one forward and backward pass

_GC_THRESHOLD = 50_000
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def configure_logging(level: int, package: str = "legalturk") -> None:
    """Send the log records of `package` at `level` or above to standard error."""
    logger = logging.getLogger(package)
    logger.handlers = [logging.StreamHandler()]
    logger.propagate = False
    logger.setLevel(level)


def configure_process() -> None:
    """Configure the garbage collector and OpenMP. Every command calls this before it imports torch."""
    gc.set_threshold(_GC_THRESHOLD)  # importing torch and transformers creates about a million long-lived objects
    # By default, idle OpenMP threads busy-wait. If another process occupies a core, training is about 30 times slower.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def configure_cpu_allocator() -> None:
    """Keep freed memory. When tensor shapes vary, glibc returns it to the kernel only to fault it in again."""
    import ctypes
    import platform

    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)  # the maximum
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def limit_onednn_cache() -> None:
    """Call this before the first bf16 matmul of a model that runs padded.

    Its shapes rarely repeat, and the thousand kernels that oneDNN would cache fragment the heap and triple the memory.
    """
    for name in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
        os.environ.setdefault(name, str(ONEDNN_CACHE_CAPACITY))


def prepare_training_process() -> list[Any]:
    """Configure the CPU allocator, and return the Trainer callbacks that complete the setup once the model is known."""
    from transformers import TrainerCallback

    from legalturk.models import get_encoder_family

    class OneDnnCacheCallback(TrainerCallback):
        def on_init_end(self, *_: Any, **kwargs: Any) -> None:
            if get_encoder_family(kwargs["model"].config) is None:
                limit_onednn_cache()

    configure_cpu_allocator()
    return [OneDnnCacheCallback()]


def print_json_lines(records: Iterable[object]) -> None:
    """Write `records` to standard output as JSON Lines, in UTF-8 regardless of the locale."""
    for record in records:
        line = json.dumps(record, ensure_ascii=False, default=lambda value: value.tolist())  # NumPy scalars and arrays
        sys.stdout.buffer.write(f"{line}\n".encode(errors="replace"))
    sys.stdout.buffer.flush()


def discard_stdout() -> None:
    """Redirect standard output to the null device, so that writes after a BrokenPipeError succeed."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def handle_cli_errors(interrupt_message: str = "Interrupted.") -> Iterator[None]:
    """Exit with a message and no traceback on UserError, OSError, SIGINT or SIGTERM. Also configures logging."""
    configure_logging(logging.INFO)
    try:
        with handle_sigterm():
            yield
            sys.stdout.flush()
    except BrokenPipeError:  # the reader closed the pipe, as `head` does
        discard_stdout()
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(interrupt_message)


@contextmanager
def skip_interpreter_teardown() -> Iterator[None]:
    """Wrap a whole program, so that it exits without deallocating its modules: with torch, that takes over a second.

    Threads are still joined, and the `atexit` handlers that the block registers still run. After an uncaught
    exception, the interpreter exits normally.
    """
    exit_status: int | None = None

    @atexit.register
    def exit_process() -> None:
        if exit_status is not None:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(exit_status)

    try:
        yield
        exit_status = 0
    except SystemExit as exit_request:
        code = exit_request.code
        exit_status = code if isinstance(code, int) else int(code is not None)  # a string is an error message
        raise
