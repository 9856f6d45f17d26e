"""Finding the weights that make the fewest errors on development lists.

The count of errors is a staircase, whose lowest step is mostly luck. The search minimises the
errors expected from a softmax over each list instead, which follows the staircase's trend.
"""

from collections.abc import Collection, Iterable
from dataclasses import fields
from itertools import product

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from .error_rates import count_errors
from .features import LOG_PROB, SCORE, Features
from .nbest import LOWEST_SCORE, Utterance
from .weights import Weights
from .words import split_words

# The softmax's temperature, as a share of how far apart a list's totals usually lie.
SMOOTHING = 0.15
# In errors. It keeps a weight near zero unless the lists give evidence for it.
SHRINKAGE = 1.0
MOST_HYPOTHESES = 5_000_000
_NAMES = [field.name for field in fields(Weights)]


def tune(
    batches: Iterable[tuple[list[Utterance], Features]], start: Weights, free: Collection[str]
) -> Weights:
    """Return `start` with the weights named in `free` tuned, to three significant digits."""
    risk = _Risk(*_collect(batches))
    columns = [_NAMES.index(name) + 1 for name in free]
    best = start.vector()
    if LOG_PROB in columns:
        best = min((_moved(best, LOG_PROB, risk.units[LOG_PROB] * s) for s in _STARTS), key=risk)
    least = risk(best)
    columns = [column for column in columns if risk.units[column]]
    directions = [np.array(d) for d in product([0, 1, -1], repeat=len(columns)) if any(d)]
    for step in 0.5 ** np.arange(1, 9):
        for _ in range(_MOST_MOVES):
            before = least
            for direction in directions:
                moved = best.copy()
                moved[columns] += step * direction * risk.units[columns]
                if moved[LOG_PROB] >= 0 and (value := risk(moved)) < least:
                    best, least = moved, value
            if least == before:
                break
    best[columns] = [float(f"{weight:.3g}") for weight in best[columns]]
    return Weights(*best[1:].tolist())


_STARTS = [0, 0.125, 0.25, 0.5, 1, 2, 4, 8]
_MOST_MOVES = 20


def _moved(vector: NDArray[np.float64], column: int, value: float) -> NDArray[np.float64]:
    moved = vector.copy()
    moved[column] = value
    return moved


def _collect(
    batches: Iterable[tuple[list[Utterance], Features]],
) -> tuple[list[Features], list[NDArray[np.int64]]]:
    """Return the features and errors of the lists in which the choice matters."""
    features, errors = [], []
    hypotheses = references = 0
    for batch, rows in batches:
        ends = np.cumsum([len(utterance.hypotheses) for utterance in batch])
        for utterance, own in zip(batch, np.split(rows, ends[:-1]), strict=True):
            if utterance.reference is None:
                continue
            references += 1
            possible = own[:, SCORE] > LOWEST_SCORE
            counts = np.array(count_errors(utterance, split_words(utterance.reference)))
            if possible.any() and np.ptp(counts[possible]):
                features.append(own[possible])
                errors.append(counts[possible])
                hypotheses += len(own)
        if hypotheses > MOST_HYPOTHESES:
            raise InputError(
                f"There are over {MOST_HYPOTHESES:,} hypotheses to tune on. "
                "A few thousand utterances are enough."
            )
    if not references:
        raise InputError("The lists to tune on have no references. Give --tune-references.")
    if not features:
        raise InputError(
            "There is nothing to tune on: within each list, all hypotheses have as many errors. "
            "Give lists with more hypotheses, or --lm-weight in place of --tune."
        )
    return features, errors


class _Risk:
    """The expected errors of a weight vector [5]. It does not depend on any feature's scale."""

    def __init__(self, features: list[Features], errors: list[NDArray[np.int64]]) -> None:
        self._sizes = np.array([len(rows) for rows in features])
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._errors = np.concatenate(errors)
        self._features = np.concatenate([rows - np.median(rows, 0) for rows in features])
        # A few wild scores must not set the scale.
        limits = [
            10 * np.median(c[c > 1e-9]) if (c > 1e-9).any() else 0 for c in abs(self._features.T)
        ]
        tame = np.clip(self._features, np.negative(limits), limits)
        self._covariance = tame.T @ tame / len(tame)
        self._spreads = np.sqrt(self._covariance.diagonal())
        # The weight at which each feature would count as much as the recogniser's score.
        spreads = np.where(self._spreads > 0, self._spreads, np.inf)
        self.units = (self._spreads[SCORE] or 1) / spreads

    def __call__(self, vector: NDArray[np.float64]) -> float:
        spread = max(np.sqrt(abs(vector @ self._covariance @ vector)), 1e-12)
        totals = self._features @ (vector / (SMOOTHING * spread))
        odds = np.exp(totals - np.maximum.reduceat(totals, self._starts).repeat(self._sizes))
        sums = np.add.reduceat([odds * self._errors, odds], self._starts, axis=1)
        shrinkage = SHRINKAGE * np.square(vector * self._spreads / spread)[LOG_PROB + 1 :].sum()
        return float((sums[0] / sums[1]).sum() + shrinkage)
