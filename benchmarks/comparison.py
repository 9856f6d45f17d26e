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
# A stock way this many times slower than the best, on a sample, is not timed in full.
HOPELESS = 1.5
Theirs = Callable[[Way, Ids], int]


@dataclass(frozen=True)
class Comparison:
    """Median seconds for a unit of work."""

    ours: float
    stock: dict[str, float]

    @property
    def fastest(self) -> str:
        return min(self.stock, key=self.stock.__getitem__)

    @property
    def ratio(self) -> float:
        return self.stock[self.fastest] / self.ours


def compare(
    lm: LanguageModel,
    ways: Mapping[str, Way],
    texts: Texts,
    ours: Callable[[LanguageModel, Texts], int],
    variants: Mapping[str, Theirs],
) -> Comparison:
    """Cut `texts` into a warm-up and the rounds, so that no round sees a text twice."""
    size = len(texts) // (ROUNDS + 1)
    warm_up, *rounds = (
        texts[first : first + size] for first in range(0, size * (ROUNDS + 1), size)
    )
    ours(lm, warm_up)
    peers = {
        f"{name}{suffix}": partial(theirs, way)
        for name, way in ways.items()
        for suffix, theirs in variants.items()
    }
    # Neighbours in length, so that a batch of the sample is padded no more than a real one.
    sample = sorted(_ids(lm, warm_up), key=len)[max(size // 2 - 16, 0) :][:32]
    stock = {name: [min(_time(peer, sample) for _ in range(2))] for name, peer in peers.items()}
    limit = HOPELESS * min(times[0] for times in stock.values())
    contenders = [name for name in stock if stock[name][0] < limit]
    scale = {name: stock[name].pop() for name in contenders}
    own = []
    for part in rounds:
        own.append(_time(partial(ours, lm), part))
        for name in contenders:
            stock[name].append(_time(peers[name], _ids(lm, part)))
    # The others keep their sample's time, scaled as the best one's was by the full rounds.
    best = min(scale, key=scale.__getitem__)
    factor = median(stock[best]) / scale[best]
    return Comparison(
        median(own), {n: median(t) * (1 if n in scale else factor) for n, t in stock.items()}
    )


def _ids(lm: LanguageModel, texts: Texts) -> Ids:
    return [[*lm.vocabulary.encode(lm.tokenize(text)), END] for text in texts]


def _time(work: Callable[..., int], inputs: Sequence[object]) -> float:
    began = time.perf_counter()
    units = work(inputs)
    return (time.perf_counter() - began) / units
