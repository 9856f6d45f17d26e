"""The progress bar of `lmtool train`."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from lmtool.train.loop import Status

from .console import note, visible

LOG_SECONDS = 30


@contextmanager
def training_display() -> Iterator[tuple[Callable[[str], None], Callable[[Status], None]]]:
    """Yield `note` and `watch`: a live bar on a terminal, and elsewhere a line now and then."""
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not console.is_terminal:
        due = time.monotonic()

        def log(status: Status) -> None:
            nonlocal due
            if time.monotonic() >= due or status.share_done == 1:
                due = time.monotonic() + LOG_SECONDS
                note(f"{status.share_done:.0%} {_describe(status)}")

        yield note, log
        return
    columns = BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("reading the text", total=None)
        yield (
            lambda message: console.print(visible(message)),
            lambda s: bar.update(task, total=1, completed=s.share_done, description=_describe(s)),
        )


def _describe(status: Status) -> str:
    return (
        f"perplexity {status.perplexity:.1f}, {status.tokens_a_second:,.0f} tokens/s, "
        f"{timedelta(seconds=round(status.seconds_left))} left"
    )
