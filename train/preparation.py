"""`prepare`: from text files to a clean, split corpus, with the settings that `train` takes."""

from collections.abc import Callable, Sequence
from pathlib import Path

from lmtool.runtime.text.settings import ReadingSettings, TextSettings

from .corpus import prepare as writing
from .corpus.report import Report
from .corpus.settings import CorpusSettings
from .corpus.workers import Progress, no_progress
from .recipe import Recipe
from .settings import Choices, Location, Values, as_paths


def prepare(
    corpus: Sequence[Location] | Location,
    out: Location,
    *,
    settings: Values | None = None,
    config: Location | None = None,
    purpose: str | None = None,
    note: Callable[[str], None] = lambda message: None,
    progress: Progress = no_progress,
) -> Report:
    """Write train.txt, valid.txt, test.txt and a report into `out`. See `train` for the rest."""
    choices = Choices.gather(settings, preset=None, config=config, purpose=purpose)
    return writing.prepare(
        as_paths(corpus),
        Path(out),
        text=choices.settings(TextSettings),
        reading=choices.settings(ReadingSettings),
        settings=choices.settings(CorpusSettings),
        seed=choices.settings(Recipe).seed,
        note=note,
        progress=progress,
    )
