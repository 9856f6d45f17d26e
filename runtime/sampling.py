"""Choosing the next token of generated text."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .errors import InputError
from .vocabulary.ids import END


@dataclass(frozen=True)
class Sampling:
    """Temperature, then top-k, then top-p. Temperature 0 is greedy, and top-k 0 keeps all."""

    temperature: float
    top_k: int
    top_p: float

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise InputError(f"temperature must be 0 or more, not {self.temperature}.")
        if self.top_k < 0:
            raise InputError(f"top_k must be 0 (no limit) or more, not {self.top_k}.")
        if not 0 < self.top_p <= 1:
            raise InputError(f"top_p must be above 0 and at most 1, not {self.top_p}.")

    def kept(self, vocabulary_size: int) -> int:
        """Return how many of the likeliest tokens `choose` needs."""
        writable = vocabulary_size - END
        return min(self.top_k or writable, writable) if self.temperature else 1

    def choose(
        self, log_probs: NDArray[np.float32], noise: NDArray[np.float64]
    ) -> NDArray[np.intp]:
        """Pick a column of each row of falling `log_probs` [B, K], by uniform `noise` [B]."""
        cumulative = self._cumulative(log_probs)
        last = (cumulative >= self.top_p * cumulative[:, -1:]).argmax(1)
        mass = cumulative[np.arange(len(last)), last]
        chosen: NDArray[np.intp] = (cumulative >= (noise * mass)[:, None]).argmax(1)
        return chosen

    def choose_one(self, log_probs: NDArray[np.float32], noise: float) -> int:
        """`choose` for one row [K], in a third of the time."""
        cumulative = self._cumulative(log_probs)
        last = cumulative.searchsorted(self.top_p * cumulative.item(-1))
        return int(cumulative.searchsorted(noise * cumulative.item(last)))

    def _cumulative(self, log_probs: NDArray[np.float32]) -> NDArray[np.float64]:
        weights = log_probs.astype(np.float64)
        weights -= log_probs.item(0) if log_probs.ndim == 1 else log_probs[:, :1]
        weights /= self.temperature or 1
        return np.add.accumulate(np.exp(weights, weights), -1)


def likeliest(log_probs: NDArray[np.float32], count: int) -> NDArray[np.intp]:
    """Return the columns [B, count] of each row's highest values, best first."""
    rows = np.arange(len(log_probs))[:, None]
    best = np.argpartition(log_probs, -count, axis=1)[:, -count:]
    return best[rows, np.argsort(-log_probs[rows, best], axis=1, kind="stable")]
