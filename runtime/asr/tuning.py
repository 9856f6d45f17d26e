"""Finding the weights that make the fewest errors on development lists.

The count of errors is a staircase, whose lowest step is mostly luck. The search minimises the
errors expected from a softmax over each list instead, which follows the staircase's trend.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import fields, replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from .error_rates import count_errors
from .features import LOG_PROB, SCORE, Features, Measured
from .nbest import LOWEST_SCORE
from .weights import LARGEST_WEIGHT, Weights
from .words import split_words

# The softmax's temperature, as a share of how far apart a list's totals usually lie.
SMOOTHING = 0.15
# In errors. It keeps a bonus or a penalty near zero unless the lists give evidence for it.
SHRINKAGE = 1.0
MOST_HYPOTHESES = 5_000_000

_COLUMNS = {field.name: column for column, field in enumerate(fields(Weights), 1)}
# In the units of `_Risk`.
_FIRST_LM_WEIGHTS = [0, 0.125, 0.25, 0.5, 1, 2, 4, 8]
_STEPS = 0.5 ** np.arange(1, 9)
_MOST_MOVES = 20


def tune(batches: Iterable[Measured], start: Weights, free: Collection[str]) -> Weights:
    """Return `start` with the weights named in `free` tuned, to three significant digits."""
    if unknown := set(free) - set(_COLUMNS):
        raise InputError(f"There is no weight {min(unknown)!r}. Use: {', '.join(_COLUMNS)}.")
    risk = _Risk(*_collect(batches))
    if "lm_weight" in free:
        weights = np.minimum(risk.units[LOG_PROB] * np.array(_FIRST_LM_WEIGHTS), LARGEST_WEIGHT)
        start = min((replace(start, lm_weight=w) for w in weights), key=lambda w: risk(w.vector()))
    columns = [_COLUMNS[name] for name in free if risk.units[_COLUMNS[name]]]
    best = _descend(risk, start.vector(), columns).clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)
    return replace(start, **{name: float(f"{best[_COLUMNS[name]]:.3g}") for name in free})


class _Risk:
    """The expected errors of a weight vector [8]. It does not depend on any feature's scale."""

    def __init__(self, features: list[Features], errors: list[NDArray[np.int64]]) -> None:
        self._sizes = np.array([len(rows) for rows in features])
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._errors = np.concatenate(errors)
        self._features = np.concatenate([rows - np.median(rows, 0) for rows in features])
        tame = np.stack([_without_outliers(column) for column in self._features.T])
        self._covariance = tame @ tame.T / len(self._errors)
        self._spreads = np.sqrt(self._covariance.diagonal())
        # The weight at which each feature would count as much as the recogniser's score.
        self.units = (self._spreads[SCORE] or 1) / np.where(self._spreads, self._spreads, np.inf)

    def __call__(self, vector: NDArray[np.float64]) -> float:
        spread = max(math.sqrt(abs(vector @ self._covariance @ vector)), 1e-12)
        totals = self._features @ (vector / (SMOOTHING * spread))
        odds = np.exp(totals - np.maximum.reduceat(totals, self._starts).repeat(self._sizes))
        sums = np.add.reduceat([odds * self._errors, odds], self._starts, axis=1)
        shrinkage = SHRINKAGE * np.square(vector * self._spreads / spread)[LOG_PROB + 1 :].sum()
        return float((sums[0] / sums[1]).sum() + shrinkage)


def _without_outliers(column: NDArray[np.float64]) -> NDArray[np.float64]:
    """A few wild scores must not set the scale."""
    sizes = np.abs(column[np.abs(column) > 1e-9])
    limit = 10 * np.median(sizes) if len(sizes) else 0.0
    return column.clip(-limit, limit)


def _descend(risk: _Risk, best: NDArray[np.float64], columns: list[int]) -> NDArray[np.float64]:
    """Move `columns` in ever smaller steps, diagonally too, since their features correlate."""
    least = risk(best)
    directions = [np.array(d) for d in product([0, 1, -1], repeat=len(columns)) if any(d)]
    for step in _STEPS:
        for _ in range(_MOST_MOVES):
            before = least
            for direction in directions:
                moved = best.copy()
                moved[columns] += step * direction * risk.units[columns]
                if moved[LOG_PROB] >= 0 and (value := risk(moved)) < least:
                    best, least = moved, value
            if least == before:
                break
    return best


def _collect(
    batches: Iterable[Measured],
) -> tuple[list[Features], list[NDArray[np.int64]]]:
    """Return the features and errors of the lists in which the choice matters."""
    features, errors = [], []
    hypotheses = references = 0
    for batch, rows, _ in batches:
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
