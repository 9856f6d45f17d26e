"""The best model file of a run that fits a size, found by pruning its table of counts."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from lmtool.runtime.errors import InputError, RunError
from lmtool.runtime.files.model_file import ModelFile
from lmtool.train.counts.stored import Trial, default_size, run_estimator
from lmtool.train.evaluation import start_state
from lmtool.train.run_folder import RunFolder

from .assembly import assemble
from .counts import scored_sample, with_tables
from .graph.precision import Precision
from .verification import Comparison, verify

# For the few nodes and digits that a large table adds to those of an empty one.
SLACK_BYTES = 4096
# int4 scores batches at half the speed, so its larger table must lower the perplexity this much.
LEAST_INT4_GAIN = 0.015


@dataclass(frozen=True)
class Sized:
    """A checked file, and how its network compares with PyTorch's."""

    file: ModelFile
    network: Comparison
    limit: int | None = None  # the most bytes that it was allowed, if that shaped it
    trial: Trial | None = None  # of its table, if it has one


class Sizer:
    """Makes files of one run. `finish` turns one into the bytes that are written, which count."""

    def __init__(
        self,
        folder: RunFolder,
        name: str,
        omit: Collection[str],
        finish: Callable[[ModelFile], bytes],
    ) -> None:
        self._folder, self._name, self._omit, self._finish = folder, name, omit, finish
        self._network = folder.best_network()
        self._start = start_state(self._network, folder.description.recipe, folder.corpus.valid)
        self._estimator = run_estimator(folder)

    def best(self, precision: Precision | None, limit: int | None) -> Sized:
        """Return a file of at most `limit` bytes, in the best `precision` if none is given."""
        if precision or limit is None:
            return self._fit(precision or "int8", limit)
        try:
            wide = self._fit("int8", limit)
        except _TooSmall:
            return self._fit("int4", limit)
        if not wide.trial or len(wide.trial.table.words) == len(self._estimator or ()):
            return wide
        try:
            narrow = self._fit("int4", limit)
        except RunError:  # This network does not bear int4.
            return wide
        bar = wide.trial.perplexity * (1 - LEAST_INT4_GAIN)
        return narrow if narrow.trial and narrow.trial.perplexity < bar else wide

    def _fit(self, precision: Precision, limit: int | None) -> Sized:
        file, valid = ModelFile(self._assemble(precision), self._name), self._folder.corpus.valid
        alone = len(self._finish(file))
        if limit is not None and alone > limit:
            advice = "Train a smaller network" if precision == "int4" else "Use --precision int4"
            raise _TooSmall(
                f"This run takes {math.ceil(alone / 1e4) / 100:g} MB as {precision} with no table "
                f"of counts, which is over --size {limit / 1e6:g}. {advice}, or raise --size."
            )
        sized = Sized(file, verify(file, self._network, self._start, valid), limit)
        if self._estimator is None:
            return sized
        limit = limit or default_size(alone)
        empty = self._estimator.table(0)
        taken = len(self._finish(with_tables(file, [empty]))) - empty.size + SLACK_BYTES
        trial = Trial(self._estimator.table(limit - taken), scored_sample(file, np.asarray(valid)))
        if not trial.is_kept(self._folder):
            return sized
        return replace(sized, file=with_tables(file, [trial.table]), limit=limit, trial=trial)

    def _assemble(self, precision: Precision) -> bytes:
        return assemble(self._network, self._start, self._folder.corpus, precision, self._omit)


class _TooSmall(InputError):
    """Even the network alone is over the limit."""
