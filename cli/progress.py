"""The progress bar of `lmtool prepare` and `lmtool train`."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from .console import note, visible

if TYPE_CHECKING:
    from lmtool.train.loop import Status

LOG_SECONDS = 30
Show = Callable[[str, float], None]  # what is being done, and the share of it that is done


@dataclass(frozen=True)
class Display:
    """`note`, `progress` and `watch` are the callbacks that `prepare` and `train` take."""

    note: Callable[[str], None]
    progress: Show
    _training: Show

    def watch(self, status: "Status") -> None:
        self._training(
            f"perplexity {status.perplexity:.1f}, {status.tokens_a_second:,.0f} tokens/s, "
            f"{timedelta(seconds=round(status.seconds_left))} left",
            status.share_done,
        )


@contextmanager
def progress_display() -> Iterator[Display]:
    """Show a live bar on a terminal, and elsewhere a line now and then."""
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not console.is_terminal:
        yield Display(note, _log(first_after=LOG_SECONDS), _log(first_after=0))
        return
    columns = BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("reading the text", total=None)

        def show(stage: str, share: float) -> None:
            bar.update(task, total=1, completed=share, description=stage)

        yield Display(lambda message: console.print(visible(message)), show, show)


def _log(first_after: float) -> Show:
    due = time.monotonic() + first_after

    def log(stage: str, share: float) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + LOG_SECONDS
            note(f"{share:.0%} {stage}")

    return log
