"""An ordered parallel map over worker processes.

`multiprocessing` would run the caller's script again in each worker unless it has a `__main__`
guard, or else fork, which is unsafe beside threads. These workers are plain subprocesses.
"""

import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from typing import Any, TypeVar

from lmtool.runtime.errors import RunError

Batch = TypeVar("Batch")
Result = TypeVar("Result")
Progress = Callable[[str, float], None]  # the name of a stage, and the share of it that is done

# So many batches run in this process first, so that a small corpus starts no workers.
LOCAL_BATCHES = 8
# One process reads for all the workers, and cannot feed more.
_MOST_WORKERS = 16
_SERVE = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    f"from {__name__} import serve; serve()"
)


def no_progress(stage: str, share: float) -> None:
    pass


def parallel_map(job: Callable[[Batch], Result], batches: Iterable[Batch]) -> Iterator[Result]:
    """Like `map`, with one batch in flight for each core. `job` must be picklable."""
    batches = iter(batches)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    count = min(cores or 1, _MOST_WORKERS)
    yield from map(job, islice(batches, LOCAL_BATCHES if count > 1 else None))
    busy: deque[_Worker] = deque()
    with ExitStack() as stack:
        for batch in batches:
            if len(busy) < count:
                worker, results = _Worker(), []
                stack.callback(worker.stop)
                worker.send(sys.path)
                worker.send(job)
            else:
                worker = busy.popleft()
                results = [worker.receive()]
            worker.send(batch)
            busy.append(worker)
            yield from results
        for worker in busy:
            yield worker.receive()


class _Worker:
    def __init__(self) -> None:
        # In its own session or group, Ctrl-C reaches only the parent, which then stops it.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # on Windows
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout

    def send(self, message: object) -> None:
        with suppress(OSError):  # `receive` reports a worker that has died.
            pickle.dump(message, self._requests)
            self._requests.flush()

    def receive(self) -> Any:
        try:
            reply = pickle.load(self._replies)
        except (EOFError, pickle.UnpicklingError):
            raise RunError(
                f"A process preparing the corpus ended with status {self._process.wait()}. "
                "The machine may be out of memory."
            ) from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._replies.close()
        with suppress(OSError):
            self._requests.close()


def serve() -> None:
    """Answer batches until the parent closes the pipe."""
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr
    with suppress(EOFError, BrokenPipeError):
        job = pickle.load(requests)
        while True:
            batch = pickle.load(requests)
            try:
                reply = job(batch)
            except Exception as error:
                reply = error
            pickle.dump(reply, replies)
            replies.flush()
