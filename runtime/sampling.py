"""Generation: choosing each next token, for one stream or for many side by side."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from typing import Protocol, Self, cast

import numpy as np
from numpy.typing import NDArray

from .arguments import real_number, whole_number
from .engines.interface import Floats, Ids, Pool
from .errors import InputError
from .scorer import Scorer
from .state import State
from .vocabulary.ids import END


@dataclass(frozen=True)
class Sampling:
    """Temperature, then top-k, then top-p. Temperature 0 is greedy, and top-k 0 keeps all."""

    temperature: float
    top_k: int
    top_p: float

    @classmethod
    def of(cls, temperature: float, top_k: int | None, top_p: float | None) -> Self:
        """Check a caller's settings, in which None means no limit."""
        if not 0 <= real_number(temperature, "temperature") < math.inf:
            raise InputError(f"temperature must be 0 or more, not {temperature}.")
        share = 1.0 if top_p is None else real_number(top_p, "top_p")
        if not 0 < share <= 1:
            raise InputError(f"top_p must be above 0 and at most 1, not {top_p}.")
        count = 0 if top_k is None else whole_number(top_k, "top_k", 0)
        return cls(float(temperature), count, share)

    def kept(self, vocabulary_size: int) -> int:
        """Return how many of the likeliest tokens `choose` needs."""
        writable = vocabulary_size - END
        return min(self.top_k or writable, writable) if self.temperature else 1

    def choose(self, log_probs: Floats, noise: NDArray[np.float64]) -> NDArray[np.intp]:
        """Pick a column for each of the uniform numbers `noise` [B].

        `log_probs` has the likeliest first. It is [B, K], or [1, K] if all choose from one row.
        """
        weights = log_probs.astype(np.float64)
        weights -= log_probs[:, :1]
        weights /= self.temperature or 1
        cumulative = np.add.accumulate(np.exp(weights, weights), 1)
        if len(cumulative) == 1:  # Bisection takes a third of the time.
            row = cumulative[0]
            return row.searchsorted(noise * row.item(row.searchsorted(self.top_p * row.item(-1))))
        last = (cumulative >= self.top_p * cumulative[:, -1:]).argmax(1)
        mass = cumulative[np.arange(len(last)), last]
        chosen: NDArray[np.intp] = (cumulative >= (noise * mass)[:, None]).argmax(1)
        return chosen


class DrawingPool(Pool, Protocol):
    """A pool whose device can choose tokens, so that the host sees only the choices."""

    def draws_at_once(self, rows: int, sampling: Sampling) -> int:
        """Return how many tokens a `draw` had best choose for each of so many streams."""

    def draw(
        self, sources: Ids, tokens: Ids, slots: Ids, sampling: Sampling, noise: NDArray[np.float64]
    ) -> Ids:
        """`advance`, then choose tokens [D, B] by `noise` [D, B], feeding on all but the last."""


def sample(
    scorer: Scorer, state: State, count: int, sampling: Sampling, random: "np.random.Generator"
) -> Iterator[Ids]:
    """Yield the next ids [count] of streams that begin at `state`, until all have ended.

    A stream that has ended keeps yielding `</s>`. Each step draws `random.random(count)`.
    """
    kept, live = sampling.kept(scorer.size), np.arange(count)
    log_probs, ids = scorer.top([state], kept)
    tokens = ids[0].take(sampling.choose(log_probs, random.random(count)))
    yield tokens
    # The streams move between the two halves of a pool. The prompt begins in the second.
    pool, sources = scorer.pool(2 * count), np.full(count, count)
    scorer.load(pool, [state], sources[:1], live[:1])
    device = cast(DrawingPool, pool) if hasattr(pool, "draw") else None
    for half in cycle(np.arange(2 * count).reshape(2, count)):
        if np.count_nonzero(going := tokens != END) < len(live):
            live, sources, tokens = live[going], sources[going], tokens[going]
            if not len(live):
                return
        slots = half[: len(live)]
        if device is None:
            pool.advance(sources, tokens, slots)
            log_probs, ids = pool.top(slots, kept)
            places = sampling.choose(log_probs, random.random(count).take(live))
            steps = [ids.take(places) if len(ids) == 1 else ids[np.arange(len(ids)), places]]
        else:
            noise = random.random((device.draws_at_once(len(live), sampling), count))[:, live]
            drawn = device.draw(sources, tokens, slots, sampling, noise)
            ended = np.logical_or.accumulate(drawn == END)
            steps = list(np.where(ended, END, drawn)[: np.count_nonzero(~ended.all(1)) + 1])
        for tokens in steps:
            if len(live) == count:
                yield tokens
            else:
                every = np.full(count, END)
                every[live] = tokens
                yield every
        sources = slots


def likeliest(log_probs: NDArray[np.float32], count: int) -> NDArray[np.intp]:
    """Return the columns [B, count] of each row's highest values, best first."""
    rows = np.arange(len(log_probs))[:, None]
    best = np.argpartition(log_probs, -count, axis=1)[:, -count:]
    return best[rows, np.argsort(-log_probs[rows, best], axis=1, kind="stable")]
