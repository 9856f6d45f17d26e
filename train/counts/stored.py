"""A run's counts: making them, keeping them in its folder, and choosing a table from them."""

import io
import math
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lmtool.runtime.counts.table import Table, table_log_probs
from lmtool.runtime.errors import RunError
from lmtool.runtime.text.settings import TextSettings

from .counting import Counts, count_ngrams
from .estimation import Estimator
from .mixing import Fitting, Sample, mixed_log_probs

if TYPE_CHECKING:
    from ..run_folder import RunFolder

COUNTS = "counts.npz"
# The default size of a model file, and the least of it that a large network leaves to the table.
DEFAULT_BYTES, LEAST_DEFAULT_ROOM = 16_000_000, 4_000_000
# With `counts=auto`, a table must lower the validation perplexity by this share.
LEAST_GAIN = 0.01


def order_for(text: TextSettings, size: int) -> int:
    """Return the most tokens in a counted run. Letters and small pieces need longer ones."""
    return 6 if text.marks_words and size <= 1000 else 4


def default_size(network_bytes: int) -> int:
    """Return the most bytes that a file has by default, if it has so many without a table."""
    return max(DEFAULT_BYTES, network_bytes + LEAST_DEFAULT_ROOM)


def count_run(folder: "RunFolder", progress: Callable[[str, float], None]) -> None:
    """Count the run's training text, unless it is counted already or is not to be."""
    if folder.description.recipe.counts == "no" or folder.has(COUNTS):
        return
    size = len(folder.corpus.vocabulary)
    counts = count_ngrams(
        folder.corpus.train,
        size,
        order_for(folder.corpus.text, size),
        folder=folder.corpus_path,
        watch=lambda done: progress("counting n-grams", done),
    )
    data = io.BytesIO()
    np.savez(data, *counts.keys, *counts.counts)
    folder.write(COUNTS, data.getvalue())


def run_estimator(folder: "RunFolder") -> Estimator | None:
    """Return the maker of the run's tables, if it has any n-gram to make one from."""
    if not folder.has(COUNTS):
        return None
    return Estimator(_load(folder.path / COUNTS, len(folder.corpus.vocabulary))) or None


class Trial:
    """A table with the weights that suit it best to a network, judged on validation text."""

    def __init__(self, table: Table, valid: Sample) -> None:
        self.table = table.weighted(Fitting(table, valid).weights(unigrams=False))
        self.network_perplexity, _, self.perplexity = self.perplexities(valid)

    def perplexities(self, sample: Sample) -> tuple[float, float, float]:
        """Return the perplexity of the network, of the table alone, and of their mix."""
        alone = table_log_probs([self.table], sample.ids)
        network, table, both = (
            math.exp(min(-log_probs.mean(dtype=np.float64), 700))
            for log_probs in (sample.log_probs, alone, mixed_log_probs(self.table, sample))
        )
        return network, table, both

    def is_kept(self, folder: "RunFolder") -> bool:
        """Whether the run's model should have this table."""
        helps = self.perplexity <= self.network_perplexity * (1 - LEAST_GAIN)
        return len(self.table.words) > 0 and (helps or folder.description.recipe.counts == "yes")


def _load(path: Path, size: int) -> Counts:
    try:
        with np.load(path) as stored:
            arrays = [stored[f"arr_{index}"] for index in range(len(stored.files))]
        counts = Counts(arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :])
        if counts.size != size or [*map(len, counts.keys)] != [*map(len, counts.counts)]:
            raise ValueError("it does not fit the corpus")
    except (ValueError, LookupError, EOFError, zipfile.BadZipFile) as error:
        raise RunError(
            f"{path} is damaged ({error}). Delete it, and count again with "
            f"`lmtool train --resume --run {path.parent}`."
        ) from None
    return counts
