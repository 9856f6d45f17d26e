"""Generation: choosing each next token, for one stream or for many side by side."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from typing import Any, Protocol, Self, cast

import numpy as np
from numpy.typing import NDArray

from .arguments import real_number, whole_number
from .engines.interface import Floats, Ids, Pool
from .errors import InputError
from .scorer import FIRST_SLOT, Scorer
from .state import State
from .vocabulary.ids import END

# A lower temperature is as good as greedy, and would overflow.
COLDEST = 1e-30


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

    def choose(self, log_probs: Floats, noise: Any) -> Any:
        """Pick columns of `log_probs`, which has the likeliest first, by uniform numbers.

        Rows [B, K] take `noise` [B]. One row [K] takes one number, or any array of them.
        """
        weights = log_probs.astype(np.float64)
        weights -= log_probs.item(0) if log_probs.ndim == 1 else log_probs[:, :1]
        weights /= max(self.temperature, COLDEST)
        cumulative = np.add.accumulate(np.exp(weights, weights), -1)
        if log_probs.ndim == 1:  # Bisection takes a third of the time.
            last = cumulative.searchsorted(self.top_p * cumulative.item(-1))
            return cumulative.searchsorted(noise * cumulative.item(last))
        last = (cumulative >= self.top_p * cumulative[:, -1:]).argmax(1)
        mass = cumulative[np.arange(len(last)), last]
        return (cumulative >= (noise * mass)[:, None]).argmax(1)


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
    # The streams move between the two halves of a pool, and the prompt is in the first.
    pool, kept = scorer.pool_with(state, 2 * count), sampling.kept(scorer.size)
    device = cast(DrawingPool, pool) if hasattr(pool, "draw") else None
    if count == 1 and device is None:
        yield from _sample_one(pool, kept, sampling, random)
        return
    log_probs, ids = pool.top(FIRST_SLOT, kept)
    tokens = ids.take(sampling.choose(log_probs[0], random.random(count)))
    yield tokens
    live, sources = np.arange(count), np.zeros(count, np.int64)
    for half in cycle([live + count, live]):
        if np.count_nonzero(going := tokens != END) < len(live):
            live, sources, tokens = live[going], sources[going], tokens[going]
            if not len(live):
                return
        slots = half[: len(live)]
        if device is None:
            pool.advance(sources, tokens, slots)
            log_probs, ids = pool.top(slots, kept)
            places = sampling.choose(log_probs, random.random(count).take(live))
            steps = [ids[np.arange(len(ids)), places]]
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


def _sample_one(
    pool: Pool, kept: int, sampling: Sampling, random: "np.random.Generator"
) -> Iterator[Ids]:
    """`sample` for one stream, which needs none of a batch's bookkeeping."""
    slot, other = FIRST_SLOT, FIRST_SLOT + 1
    while True:
        log_probs, ids = pool.top(slot, kept)
        place = sampling.choose(log_probs[0], random.random())
        yield (token := ids[:, place])
        if token.item() == END:
            return
        pool.advance(slot, token, other)
        slot, other = other, slot
