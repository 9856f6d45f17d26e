"""The best model file of a run that fits a size, found by pruning its table of counts."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

from lmtool.runtime.errors import InputError, RunError
from lmtool.runtime.files.model_file import ModelFile
from lmtool.train.counts.stored import RunCounts, Trial, default_size
from lmtool.train.evaluation import start_state
from lmtool.train.run_folder import RunFolder

from .assembly import assemble
from .counts import scored_sample, with_tables
from .graph.precision import Precision
from .verification import Comparison, verify

# What the nodes that read a table take, at most. In a small room that guess would waste too much.
NODE_BYTES, MOST_GUESSED_SHARE = 16_000, 0.02
# int4 scores batches more slowly, so its larger table must lower the perplexity this much.
LEAST_INT4_GAIN = 0.015

Convert = Callable[[ModelFile], bytes]


@dataclass(frozen=True)
class Sized:
    """A checked file, and how its network compares with PyTorch's."""

    file: ModelFile
    network: Comparison
    limit: int | None  # the most bytes that it was allowed, if that shaped it
    trial: Trial  # of its tables, of which there may be none


class Sizer:
    """Makes checked files of one run."""

    def __init__(self, folder: RunFolder, name: str, omit: Collection[str]) -> None:
        self._folder, self._name, self._omit = folder, name, omit
        self._network = folder.best_network()
        self._start = start_state(self._network, folder.description.recipe, folder.corpus.valid)
        self.counts = RunCounts(folder)

    def default(self, precision: Precision) -> Sized:
        """Return the file of the default size."""
        return self._fit(precision, None, lambda file: file.data)

    def best(self, precision: Precision | None, limit: int, convert: Convert) -> Sized:
        """Return the best file that `convert` turns into at most `limit` bytes."""
        if precision:
            return self._fit(precision, limit, convert)
        try:
            wide = self._fit("int8", limit, convert)
        except _TooSmall:
            return self._fit("int4", limit, convert)
        if wide.trial.entries == len(self.counts):
            return wide
        try:
            narrow = self._fit("int4", limit, convert)
        except (RunError, _TooSmall):  # This network does not bear int4, or gains nothing by it.
            return wide
        bar = wide.trial.perplexity * (1 - LEAST_INT4_GAIN)
        return narrow if narrow.trial.perplexity < bar else wide

    def _fit(self, precision: Precision, limit: int | None, convert: Convert) -> Sized:
        made, valid = partial(self._assemble, limit=limit), self._folder.corpus.valid
        file = ModelFile(made(precision), self._name)
        found = verify(file, self._network, self._start, valid, made)
        plain, sample = with_tables(file, []), scored_sample(file, valid)
        alone = len(convert(plain))
        if limit is not None and alone > limit:
            advice = "Train a smaller network" if precision == "int4" else "Use --precision int4"
            raise _TooSmall(
                f"This run takes {math.ceil(alone / 1e4) / 100:g} MB as {precision} with no table "
                f"of counts, which is over --size {limit / 1e6:g}. {advice}, or raise --size."
            )
        most = limit or default_size(alone)
        room = most - alone - min(NODE_BYTES, MOST_GUESSED_SHARE * (most - alone))
        while (trial := Trial(self.counts.tables(room), sample)).is_kept(self._folder):
            mixed = with_tables(file, trial.tables)
            if (size := len(convert(mixed))) <= most:
                return Sized(mixed, found, most, trial)
            # Other targets lay the tables out in more bytes.
            taken = sum(table.bytes for table in trial.tables)
            growth = max((size - alone - NODE_BYTES) / taken, 1)
            room = int(taken - (size - most) / growth) - 64
        return Sized(plain, found, limit, Trial([], sample))

    def _assemble(self, precision: Precision, limit: int | None) -> bytes:
        corpus = self._folder.corpus
        return assemble(self._network, self._start, corpus, precision, self._omit, limit)


class _TooSmall(InputError):
    """Even the network alone is over the limit."""
