"""Using no more threads than there are free cores.

PyTorch's threads wait for each other at every operator by spinning. When one of them must share
its core with another program, the others spin through that program's turns, and training becomes
several times slower than on one thread.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil
import torch

SECONDS_A_LOOK = 0.5
# A thread is given up at once, and taken back when its core has been free for so many looks.
LOOKS_REMEMBERED = 3
# Other programs may use this much of a core before it counts as theirs. A busy program that shares
# a core with one of our threads gets half of it.
TOLERATED_LOAD = 0.25


@contextmanager
def yielding_threads() -> Iterator[Callable[[], None]]:
    """Yield a function to call after each step. OMP_NUM_THREADS fixes the number instead."""
    most = torch.get_num_threads()
    if most == 1 or "OMP_NUM_THREADS" in os.environ:
        yield lambda: None
        return
    cores = _allowed_cores()
    looked, used = time.perf_counter(), _seconds_used_by_others(cores)
    free: deque[int] = deque(maxlen=LOOKS_REMEMBERED)

    def adjust() -> None:
        nonlocal looked, used
        if (elapsed := time.perf_counter() - looked) < SECONDS_A_LOOK:
            return
        before, used = used, _seconds_used_by_others(cores)
        looked += elapsed
        free.append(int(len(cores) - (used - before) / elapsed + TOLERATED_LOAD))
        if (threads := max(min(most, *free), 1)) != torch.get_num_threads():
            torch.set_num_threads(threads)

    try:
        yield adjust
    finally:
        torch.set_num_threads(most)


def _allowed_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _seconds_used_by_others(cores: set[int]) -> float:
    times = [spent for core, spent in enumerate(psutil.cpu_times(percpu=True)) if core in cores]
    return sum(t.user + t.system + getattr(t, "nice", 0) for t in times) - time.process_time()
