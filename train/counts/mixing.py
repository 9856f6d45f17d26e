"""Fitting the weights that mix a table into another model, on text that neither was made from."""

from bisect import bisect_left
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from lmtool.runtime.counts.table import SMALLEST, Chances, Table
from lmtool.runtime.vocabulary.ids import END

ROUNDS = 20
# More tokens than these would not change the weights.
MOST_TOKENS = 40_000
# The other model always keeps some probability, since only it knows every word.
MOST_WEIGHT = 0.98
# Each weight is drawn towards a half, as if by so many tokens. That matters only in a tiny text.
PRIOR_TOKENS = 1.0
# What a domain's table may add to the cost, in nats, of text from outside the domain.
MOST_GENERAL_COST = 0.05

Integer = TypeVar("Integer", bound=np.integer)


class Sample(NamedTuple):
    """Sentences that each end with `</s>`, as the other model scored them one by one."""

    ids: NDArray[np.integer]  # [N]
    log_probs: NDArray[np.floating]  # [N]


def joined(*samples: Sample) -> Sample:
    """Return one sample of all their sentences."""
    return Sample(*map(np.concatenate, zip(*samples, strict=True)))


def thinned(ids: NDArray[Integer]) -> NDArray[Integer]:
    """Return `MOST_TOKENS` tokens at most, as sentences from all over `ids`."""
    ends = ids == END
    every = -(-len(ids) // MOST_TOKENS)
    # A copy, since in numpy 1 a selection from a read-only memory map is read-only too.
    kept: NDArray[Integer] = np.array(ids[(ends.cumsum() - ends) % every == 0][:MOST_TOKENS])
    kept[-1] = END
    return kept


def mixed_log_probs(table: Table, sample: Sample) -> Chances:
    """Return each token's log-probability under the mix."""
    return table.mix(table.contexts_in(sample.ids), sample.ids.astype(np.int64), sample.log_probs)


class Fitting:
    """Finds the weights under which a table's mix gives one sample its highest likelihood.

    The probability that each length of context brings is either spent on the table's own entries
    or handed to the other model. A token's probability is therefore linear in each weight, and
    Newton's method, on one column of weights at a time, needs few rounds.
    """

    def __init__(self, table: Table, sample: Sample) -> None:
        contexts = table.contexts_in(sample.ids)
        left, self._longest = table.masses(contexts)
        self._other = np.exp(sample.log_probs, dtype=np.float64)
        handed = np.diff(left) * self._other[:, None]
        left[:, 0] = left[:, 1]
        spent = left[:, :-1] * table.ratios(contexts, sample.ids.astype(np.int64))
        self._slopes = np.ascontiguousarray((spent - handed).T)  # [depth + 1, N]

    def weights(self, *, unigrams: bool, importance: Chances | float = 1.0) -> Chances:
        """Return the best weights. Without `unigrams`, the other model stands in their place."""
        size, longest = len(self._slopes), self._longest
        weights = np.full((size, size), 0.5)
        weights[:, 0] *= unigrams
        chances = self._other + (weights[longest].T * self._slopes).sum(0)
        for column in [*range(size - 1, -unigrams, -1)] * ROUNDS:
            own, slopes = weights[:, column], self._slopes[column] / np.maximum(chances, SMALLEST)
            rise = np.bincount(longest, importance * slopes, size)
            bend = np.bincount(longest, importance * slopes**2, size)
            rise = rise + PRIOR_TOKENS * (1 / own - 1 / (1 - own))
            bend = bend + PRIOR_TOKENS * (1 / own**2 + 1 / (1 - own) ** 2)
            better = np.clip(own + rise / bend, own / 4, np.minimum((own + 1) / 2, MOST_WEIGHT))
            chances += (better - own)[longest] * self._slopes[column]
            weights[:, column] = better
        return np.tril(np.where(weights > 0, np.maximum(weights.round(4), 1e-4), 0))


def guarded_weights(table: Table, domain: Sample, general: Sample, least: float) -> Chances:
    """Return the weights that suit `domain` best, of those that cost `general` text little.

    Fitted on the domain alone, a table would take nearly all the probability. So the general text
    is fitted too. It counts as `least` tokens, or as many more as keep its cost within bounds.
    """
    both = joined(domain, general)
    fitting, is_general = Fitting(table, both), np.arange(len(both.ids)) >= len(domain.ids)
    most_cost = -general.log_probs.sum() * (1 + MOST_GENERAL_COST)

    def fitted(tokens: float) -> Chances:
        importance = np.where(is_general, tokens / len(general.ids), 1)
        return fitting.weights(unigrams=True, importance=importance)

    def is_cheap(tokens: float) -> bool:
        return bool(-mixed_log_probs(table.weighted(fitted(tokens)), general).sum() <= most_cost)

    choices = np.geomspace(least, 10_000 * least, 256).tolist()
    return fitted(choices[bisect_left(choices, True, hi=len(choices) - 1, key=is_cheap)])
