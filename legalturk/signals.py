"""Handling of SIGTERM, which schedulers and launchers send to stop a job."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn


def raise_keyboard_interrupt() -> NoReturn:
    raise KeyboardInterrupt


@contextmanager
def handle_sigterm(handler: Callable[[], None] = raise_keyboard_interrupt) -> Iterator[None]:
    """Call `handler` on SIGTERM inside the block, and restore the previous signal handler afterwards."""
    if threading.current_thread() is not threading.main_thread():  # only the main thread can set a signal handler
        yield
        return
    owner_pid = os.getpid()  # a forked worker inherits the handler, but its pool expects SIGTERM to terminate it
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: handler() if os.getpid() == owner_pid else os._exit(1))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def ignore_external_sigterm(_worker_id: int) -> None:
    """A DataLoader `worker_init_fn` for Linux: exit on SIGTERM only if the parent process sent it.

    A scheduler signals the whole process group, but the parent needs its workers until it has saved a checkpoint.
    """

    def wait_for_parent_sigterm() -> None:
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != os.getppid():
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    threading.Thread(target=wait_for_parent_sigterm, daemon=True).start()
