"""Runs the readers of complex formats in a worker process, so that a crash or a timeout affects only one file.

The worker is reused between files. It receives pickled requests on stdin, replies on stdout, and inherits stderr.
"""

import atexit
import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import redirect_stdout, suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import IO, Any, cast

from legalturk.documents.decoding import read_bytes
from legalturk.documents.document import MAX_CHARACTERS, Document, UnreadableError, report_reader_error

MAX_MEMORY_BYTES = 2**32

_idle_workers: dict[int, subprocess.Popen[bytes]] = {}  # by the owner's process id, so that a fork starts its own


def read_in_subprocess(reader: str, file: Path, timeout: float) -> Any:
    """Call a reader on the content of `file` in the worker process.

    Args:
        reader: The "module:function" name of a function that takes `bytes` and returns a picklable result.
        file: The file to read, gzipped or not.
        timeout: The number of seconds after which the worker is killed.

    Returns:
        The result of the reader.

    Raises:
        UnreadableError: If the reader raises an exception, crashes or times out.
    """
    worker = _idle_workers.pop(os.getpid(), None)
    if worker is None or worker.poll() is not None:
        worker = _start_worker()
    requests, replies = cast(IO[bytes], worker.stdin), cast(IO[bytes], worker.stdout)
    timer = threading.Timer(timeout, worker.kill)
    timer.start()
    try:
        pickle.dump((reader, file.absolute(), timeout), requests)
        requests.flush()
        result = pickle.load(replies)
        _idle_workers[os.getpid()] = worker
    except (EOFError, BrokenPipeError, pickle.UnpicklingError) as error:
        if timer.finished.wait(0.05):
            raise UnreadableError(f"took more than the limit of {timeout:g} seconds to read") from error
        raise UnreadableError("crashed the program that reads it, or took too much memory") from error
    finally:
        timer.cancel()
        if os.getpid() not in _idle_workers:
            _stop_worker(worker)
    if isinstance(result, UnreadableError):
        raise result
    return result


def _start_worker() -> subprocess.Popen[bytes]:
    # -P keeps the working directory, which may contain untrusted files, off the import path.
    command = [sys.executable, "-P", "-m", __name__]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)


def _stop_worker(worker: subprocess.Popen[bytes]) -> None:
    worker.kill()
    with suppress(BrokenPipeError), worker:  # closes the pipes and reaps the process
        pass


@atexit.register
def _stop_idle_worker() -> None:
    if worker := _idle_workers.pop(os.getpid(), None):
        _stop_worker(worker)


def _serve_requests() -> None:
    """The entry point of the worker process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C, which must not be reported as a crash
    if sys.platform != "win32":
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # terminate without a traceback if the parent has exited
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):  # the hard limit is already lower
            resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would contain the document
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        reader, file, timeout = pickle.load(sys.stdin.buffer)
        faulthandler.dump_traceback_later(2 * timeout, exit=True)  # in case the parent is killed before its timeout
        with redirect_stdout(sys.stderr):  # a library's output would corrupt the reply
            result = _call_reader(reader, file)
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.buffer.flush()


def _call_reader(reader: str, file: Path) -> object:
    try:
        result = resolve_name(reader)(read_bytes(file))
    except Exception as error:
        return UnreadableError(report_reader_error(error, file))
    if isinstance(result, Document) and len(result.text) > MAX_CHARACTERS:
        return UnreadableError(f"has more than the limit of {MAX_CHARACTERS:,} characters")
    return result


if __name__ == "__main__":
    _serve_requests()
