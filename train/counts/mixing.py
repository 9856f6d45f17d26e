"""Fitting the weights that mix a table into another model, on text that neither was made from."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmtool.runtime.counts.table import Chances, Table
from lmtool.runtime.vocabulary.ids import END

ROUNDS = 40
# More tokens than these would not change the weights.
MOST_TOKENS = 40_000
# The other model always keeps some probability, since only it knows every word.
MOST_WEIGHT = 0.98
# Each weight is drawn towards a half, as if by so many tokens. That matters only in a tiny text.
PRIOR_TOKENS = 5.0
# What a domain's table may add to the cost, in nats, of text from outside the domain.
MOST_GENERAL_COST = 0.04


class Sample(NamedTuple):
    """Sentences that each end with `</s>`, as the other model scored them one by one."""

    ids: NDArray[np.integer]  # [N]
    log_probs: NDArray[np.floating]  # [N]


def thinned(ids: NDArray[np.integer]) -> NDArray[np.integer]:
    """Return about `MOST_TOKENS` tokens at most, as sentences from all over `ids`."""
    ends = ids == END
    return ids[(ends.cumsum() - ends) % -(-len(ids) // MOST_TOKENS) == 0]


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


def guarded_weights(table: Table, domain: Sample, general: Sample) -> Chances:
    """Return the weights that suit `domain` best, of those that cost `general` text little.

    Fitted on the domain alone, a table would take nearly all the probability. So the general text
    is fitted too, and counts for more until its cost is within bounds.
    """
    both = Sample(*map(np.concatenate, zip(domain, general, strict=True)))
    fitting, is_general = Fitting(table, both), np.arange(len(both.ids)) >= len(domain.ids)
    most_cost = -general.log_probs.sum() * (1 + MOST_GENERAL_COST)
    for importance in np.geomspace(0.03, 30, 25) * len(domain.ids) / len(general.ids):
        weights = fitting.weights(unigrams=True, importance=np.where(is_general, importance, 1))
        if -mixed_log_probs(table.weighted(weights), general).sum() <= most_cost:
            break
    return weights
