"""Training speed on an idle machine and beside one busy process. Run it with nothing else going."""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

from .processes import command_line
from .tables import print_table, print_targets
from .targets import at_least

# Steps a second on the built-in corpus, with default options.
TRAINING = """
import sys, tempfile, time
from lmtool.train import train
times = []
def watch(status):
    times.append(time.perf_counter())
    if times[-1] - times[0] > float(sys.argv[1]):
        sys.exit(print((len(times) - 1) / (times[-1] - times[0])))
with tempfile.TemporaryDirectory() as folder:
    train(run=f"{folder}/run", device="cpu", watch=watch)
"""


def speed(seconds: float, threads: int | None) -> float:
    """Return the steps a second with a fixed number of `threads`, or with the default."""
    environment = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"}
    environment |= {"OMP_NUM_THREADS": str(threads)} if threads else {}
    return float(subprocess.check_output(command_line(TRAINING, seconds), env=environment))


@contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.busy_training", description=__doc__)
    parser.add_argument("--seconds", type=float, default=8, help="of each training")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])

    def speeds() -> list[float]:
        rounds = [[speed(options.seconds, n) for n in (None, 1, 2)] for _ in range(options.rounds)]
        return list(map(median, zip(*rounds, strict=True)))

    idle = speeds()
    with busy_process():
        busy = speeds()
    rows = {"Idle": idle, "Beside one busy process": busy}
    print_table(
        "Training steps a second on two cores",
        ["Machine", "Default", "One thread", "Always two threads"],
        ([name, *(f"{found:.1f}" for found in row)] for name, row in rows.items()),
        words=1,
    )
    print_targets(
        [
            at_least("Idle, over always two threads", 0.9, idle[0] / idle[2]),
            at_least("Beside a busy process, over one thread", 0.8, busy[0] / busy[1]),
        ]
    )


if __name__ == "__main__":
    main()
