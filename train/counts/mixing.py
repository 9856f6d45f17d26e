"""Fitting the weights that mix a table into another model, on text that neither was made from."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmtool.runtime.counts.table import Chances, Table

ROUNDS = 40
# The other model always keeps some probability, since only it knows every word.
MOST_WEIGHT = 0.98
# Each weight is drawn towards a half, as if by so many tokens. That matters only in a tiny text.
PRIOR_TOKENS = 5.0


class Sample(NamedTuple):
    """Sentences that each end with `</s>`, as the other model scored them one by one."""

    ids: NDArray[np.integer]  # [N]
    log_probs: NDArray[np.floating]  # [N]


def mixed_log_probs(table: Table, sample: Sample) -> Chances:
    """Return each token's log-probability under the mix."""
    return table.mix(table.contexts_in(sample.ids), sample.ids.astype(np.int64), sample.log_probs)


class Fitting:
    """Expectation-maximisation for one table on one sample.

    The probability that each length of context brings is either spent on the table's own entries
    or handed to the other model. A weight is the chance of the first.
    """

    def __init__(self, table: Table, sample: Sample) -> None:
        contexts = table.contexts_in(sample.ids)
        left, self._longest = table.masses(contexts)
        self._handed = np.diff(left) * np.exp(sample.log_probs, dtype=np.float64)[:, None]
        left[:, 0] = left[:, 1]
        self._spent = left[:, :-1] * table.ratios(contexts, sample.ids.astype(np.int64))
        self._rows = np.eye(table.depth + 1)[self._longest].T

    def weights(self, *, unigrams: bool, importance: Chances | None = None) -> Chances:
        """Return the best weights. Without `unigrams`, the other model stands in their place."""
        free = np.tri(len(self._rows))
        free[:, 0] = unigrams
        weights = free / 2
        rows = self._rows if importance is None else self._rows * importance
        for _ in range(ROUNDS):
            own = weights[self._longest]
            spent, handed = own * self._spent, (1 - own) * self._handed
            shares = rows / np.maximum((spent + handed).sum(1), 1e-300)
            spent, handed = shares @ spent + PRIOR_TOKENS / 2, shares @ handed + PRIOR_TOKENS / 2
            weights = free * np.minimum(spent / (spent + handed), MOST_WEIGHT)
        return weights.round(4)
