"""A run's counts: making them, keeping them in its folder, and choosing a table from them."""

import io
import math
import zipfile
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from lmtool.runtime.counts.table import Table, table_log_probs
from lmtool.runtime.errors import RunError
from lmtool.runtime.text.settings import TextSettings

from .counting import Counts, count_ngrams, merged
from .estimation import ENTRY_BYTES, Estimator
from .mixing import Fitting, Sample, mixed_log_probs

if TYPE_CHECKING:
    from ..run_folder import RunFolder

# Those of the run's own text, and in a fine-tuned run those of all the texts before it.
COUNTS, INHERITED = "counts.npz", "corpus/inherited.npz"
# The default size of a model file, and the least of it that a large network leaves to the table.
DEFAULT_BYTES, LEAST_DEFAULT_ROOM = 16_000_000, 4_000_000
# With `counts=auto`, a table must lower the validation perplexity by this share.
LEAST_GAIN = 0.01
# A fine-tuned run's own table may take this much of the room, however large the inherited one is.
LEAST_OWN_SHARE = 0.3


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
    _save(folder, COUNTS, counts)


def inherit_counts(parent: "RunFolder", folder: "RunFolder") -> None:
    """Give a run that begins from `parent` the counts of the texts that are not its own."""
    own = set(filter(None, folder.corpus.sources.values()))  # A pipe has no fingerprint.
    is_read_again = own.issuperset(parent.corpus.sources.values())
    names = filter(parent.has, [INHERITED] if is_read_again else [INHERITED, COUNTS])
    if parts := [_load(parent, name) for name in names]:
        _save(folder, INHERITED, merged(parts, len(folder.corpus.vocabulary)))


class RunCounts:
    """Makes a run's tables: any inherited one, and then that of its own text."""

    def __init__(self, folder: "RunFolder") -> None:
        estimators = (Estimator(_load(folder, n)) for n in (INHERITED, COUNTS) if folder.has(n))
        self._estimators = list(filter(len, estimators))
        self._size = len(folder.corpus.vocabulary)

    def __len__(self) -> int:
        """The number of entries before pruning."""
        return sum(map(len, self._estimators))

    def tables(self, room: float) -> list[Table]:
        """Return the tables whose arrays take at most `room` bytes together. None is empty."""
        if len(self._estimators) == 2:
            inherited, own = self._estimators
            spare = room - self._size - ENTRY_BYTES * len(inherited)
            last = own.table(max(LEAST_OWN_SHARE * room, len(own) / len(self) * room, spare))
            tables = [inherited.table(room - last.bytes * bool(len(last.words))), last]
        else:
            tables = [estimator.table(room) for estimator in self._estimators]
        return [table for table in tables if len(table.words)]


class Trial:
    """Tables with the weights that suit them best to a network, judged on validation text."""

    def __init__(self, tables: Sequence[Table], valid: Sample) -> None:
        self.tables: list[Table] = []
        self.network_perplexity = _perplexity(valid.log_probs)
        for table in tables:
            self.tables.append(table.weighted(Fitting(table, valid).weights(unigrams=False)))
            valid = Sample(valid.ids, mixed_log_probs(self.tables[-1], valid))
        self.perplexity = _perplexity(valid.log_probs)
        self.entries = sum(len(table.words) for table in tables)

    def perplexities(self, sample: Sample) -> tuple[float, float, float]:
        """Return the perplexity of the network, of the tables alone, and of their mix."""
        mixed, alone = sample, table_log_probs(self.tables, sample.ids)
        for table in self.tables:
            mixed = Sample(sample.ids, mixed_log_probs(table, mixed))
        return _perplexity(sample.log_probs), _perplexity(alone), _perplexity(mixed.log_probs)

    def is_kept(self, folder: "RunFolder") -> bool:
        """Whether the run's model should have these tables."""
        helps = self.perplexity <= self.network_perplexity * (1 - LEAST_GAIN)
        return self.entries > 0 and (helps or folder.description.recipe.counts == "yes")


def _perplexity(log_probs: NDArray[np.floating]) -> float:
    return math.exp(min(-log_probs.mean(dtype=np.float64), 700))


def _save(folder: "RunFolder", name: str, counts: Counts) -> None:
    data = io.BytesIO()
    np.savez(data, *counts.keys, *counts.counts)
    folder.write(name, data.getvalue())


def _load(folder: "RunFolder", name: str) -> Counts:
    path, size = folder.path / name, len(folder.corpus.vocabulary)
    try:
        with np.load(path) as stored:
            arrays = [stored[f"arr_{index}"] for index in range(len(stored.files))]
        counts = Counts(arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :])
        if counts.size != size or [*map(len, counts.keys)] != [*map(len, counts.counts)]:
            raise ValueError("it does not fit the corpus")
    except (ValueError, LookupError, EOFError, zipfile.BadZipFile) as error:
        advice = f"Delete it, and count again with `lmtool train --resume --run {folder.path}`"
        if name == INHERITED:
            advice = "Fine-tune again, or delete it to do without the earlier texts' table"
        raise RunError(f"{path} is damaged ({error}). {advice}.") from None
    return counts
