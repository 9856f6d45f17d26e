"""Counting errors against references, in memory that does not grow with the file."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress, count
from operator import ne

import numpy as np
from kaldialign import edit_distance

from .rescoring.weights import Weights
from .transcripts import Splitter, Utterance

RESAMPLES = 2000


def count_errors(split: Splitter, reference: str, texts: Iterable[str]) -> list[int]:
    """Return each text's edit distance from `reference`, in the words that `split` gives."""
    words = split(reference)
    return [_distance(words, split(text)) for text in texts]


def _distance(one: list[str], other: list[str]) -> int:
    """Return the edit distance. Only the part from the first to the last error needs aligning."""
    for _ in "beginning", "end":
        shared = next(compress(count(), map(ne, one, other)), min(len(one), len(other)))
        one, other = one[shared:][::-1], other[shared:][::-1]
    if len(one) > len(other):
        one, other = other, one
    if len(one) <= 1:
        return len(other) - any(word in other for word in one)
    return int(edit_distance(one, other)["total"])


def error_rate(split: Splitter, references: Iterable[str], texts: Iterable[str]) -> float | None:
    """Return the errors as a percentage of the references' words, or None if they have none."""
    errors = words = 0
    for reference, text in zip(references, texts, strict=True):
        errors += count_errors(split, reference, [text])[0]
        words += len(split(reference))
    return 100 * errors / words if words else None


@dataclass(frozen=True)
class Report:
    """What rescoring did. Rates are percentages of `words`, or None if there are no such words.

    Attributes:
        gain_interval: A 95% bootstrap interval for `first_pass - rescored`.
        changed: How many utterances have a new winner.
        references: How many utterances have a reference. Only they count towards the rates.
        words: The Han characters and other words of the references.
    """

    first_pass: float | None
    rescored: float | None
    oracle: float | None
    gain_interval: tuple[float, float] | None
    changed: int
    utterances: int
    references: int
    words: int
    weights: Weights


class Tally:
    """Adds up a `Report`, an utterance at a time."""

    def __init__(self, split: Splitter) -> None:
        self._split = split
        self._utterances = self._changed = 0
        self._first_pass = self._rescored = self._oracle = 0
        # How many utterances had each (errors saved, words): all that a bootstrap needs.
        self._outcomes: Counter[tuple[int, int]] = Counter()

    def add(self, utterance: Utterance, winner: int) -> None:
        """Count an utterance for which hypothesis number `winner` was chosen."""
        first = utterance.first_pass
        self._utterances += 1
        self._changed += utterance.text(winner) != utterance.text(first)
        if utterance.reference is not None:
            texts = [hypothesis.text for hypothesis in utterance.hypotheses] or [""]
            words = self._split(utterance.reference)
            errors = [_distance(words, self._split(text)) for text in texts]
            self._first_pass += errors[first]
            self._rescored += errors[winner]
            self._oracle += min(errors)
            self._outcomes[errors[first] - errors[winner], len(words)] += 1

    def report(self, weights: Weights) -> Report:
        """Return the totals so far."""
        words = sum(length * times for (_, length), times in self._outcomes.items())

        def rate(errors: int) -> float | None:
            return 100 * errors / words if words else None

        return Report(
            first_pass=rate(self._first_pass),
            rescored=rate(self._rescored),
            oracle=rate(self._oracle),
            gain_interval=self._gain_interval() if words else None,
            changed=self._changed,
            utterances=self._utterances,
            references=self._outcomes.total(),
            words=words,
            weights=weights,
        )

    def _gain_interval(self) -> tuple[float, float]:
        """Resample utterances, paired (Bisani and Ney, 2004). kaldialign would need them all."""
        outcomes, counts = map(np.array, zip(*sorted(self._outcomes.items()), strict=True))
        draws = np.random.default_rng(0).multinomial(counts.sum(), counts / counts.sum(), RESAMPLES)
        saved, words = (draws @ outcomes).T
        low, high = np.percentile(100 * saved / np.maximum(words, 1), [2.5, 97.5]).tolist()
        return low, high
