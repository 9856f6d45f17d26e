"""Timing one kind of work for lmtool and for every stock way, in turns, on fresh text."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median

from lmtool import LanguageModel
from lmtool.runtime.vocabulary import END

from .stock import Way
from .workloads import Ids, Texts

ROUNDS = 5
# A stock way this many times slower than the best, on a sample, is timed in one round only.
HOPELESS = 1.5
Theirs = Callable[[Way, Ids], int]


@dataclass(frozen=True)
class Comparison:
    """Median seconds for a unit of work."""

    ours: float
    stock: dict[str, float]

    @property
    def ratio(self) -> float:
        return min(self.stock.values()) / self.ours


def compare(
    lm: LanguageModel,
    ways: Mapping[str, Way],
    texts: Texts,
    ours: Callable[[LanguageModel, Texts], int],
    variants: Sequence[Theirs],
) -> Comparison:
    """Cut `texts` into a warm-up and the rounds, so that no round sees a text twice.

    Each stock way runs as the fastest of `variants`, such as its best batch size.
    """
    size = len(texts) // (ROUNDS + 1)
    warm_up, *rounds = (
        texts[first : first + size] for first in range(0, size * (ROUNDS + 1), size)
    )
    ours(lm, warm_up)
    # Neighbours in length, so that a batch of the sample is padded no more than a real one.
    sample = sorted(_ids(lm, warm_up), key=len)[max(size // 2 - 16, 0) :][:32]
    peers, guesses = {}, {}
    for name, way in ways.items():
        tries = [partial(theirs, way) for theirs in variants]
        times = {peer: min(_time(peer, sample) for _ in range(2)) for peer in tries}
        peers[name] = min(times, key=times.__getitem__)
        guesses[name] = times[peers[name]]

    own: list[float] = []
    stock: dict[str, list[float]] = {name: [] for name in ways}
    for part in rounds:
        own.append(_time(partial(ours, lm), part))
        for name, peer in peers.items():
            if not stock[name] or guesses[name] < HOPELESS * min(guesses.values()):
                stock[name].append(_time(peer, _ids(lm, part)))
    return Comparison(median(own), {name: median(times) for name, times in stock.items()})


def _ids(lm: LanguageModel, texts: Texts) -> Ids:
    return [[*lm.vocabulary.encode(lm.tokenize(text)), END] for text in texts]


def _time(work: Callable[..., int], inputs: Sequence[object]) -> float:
    began = time.perf_counter()
    units = work(inputs)
    return (time.perf_counter() - began) / units
