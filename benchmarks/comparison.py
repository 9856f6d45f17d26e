"""Timing one kind of work for lmtool and for every stock way, in turns, on fresh text."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from statistics import mean, median
from typing import Any, Literal

from lmtool import LanguageModel
from lmtool.runtime.vocabulary.ids import END

from .workloads import Ids, Texts

ROUNDS = 5
# A stock way this many times slower than the best, on a sample, is timed on that sample only.
HOPELESS = 1.5
# A stock way is given only as much of a round as it can do in about this time.
STOCK_SECONDS = 0.3
# Readies a model for some work, and returns that work. `workloads` says what the work returns.
Ours = Callable[[LanguageModel], Callable[..., int | None]]
Way = Any  # a way to run a stock model, of the kind that the work's `variants` take
Theirs = Callable[[Way, Ids], int | None]
Peer = Callable[[Ids], int | None]


@dataclass(frozen=True)
class Work:
    """A kind of work. Each stock way runs as the fastest of `variants`, such as its batch sizes."""

    ours: Ours
    variants: Sequence[Theirs]
    sentences: int  # in a round
    sample: int = 3  # how many sentences choose among the variants and the ways
    # Sentences as they come, each after a different word, or the hypotheses of N-best lists.
    texts: Literal["plain", "distinct", "lists"] = "plain"
    takes_ids: bool = False  # whether lmtool is given the stock ways' ids, and not text


@dataclass(frozen=True)
class Comparison:
    """Median seconds for a token."""

    ours: float
    stock: dict[str, float]

    @property
    def ratio(self) -> float:
        return min(self.stock.values()) / self.ours


def compare(lm: LanguageModel, ways: Mapping[str, Way], texts: Texts, work: Work) -> Comparison:
    """Cut `texts` into a warm-up and the rounds, so that no round sees a text twice."""
    size = min(work.sentences, len(texts) // (ROUNDS + 1))
    warm_up, *rounds = (
        texts[first : first + size] for first in range(0, size * (ROUNDS + 1), size)
    )
    ours = work.ours(lm)
    # A model of its own, so that ours does not learn how the rounds are cut into tokens.
    reader = LanguageModel(lm.path, "cpu")
    ours(as_ids(reader, warm_up) if work.takes_ids else warm_up)
    ids = [as_ids(reader, part) for part in rounds]
    # Neighbours in length, so that a batch of the sample is padded no more than a real one.
    usual = mean(map(len, chain(*ids)))
    sample = sorted(chain(*ids), key=lambda sentence: abs(len(sentence) - usual))[: work.sample]
    guesses = _guess(ways, work.variants, sample)
    fastest = {name: min(times.values()) for name, times in guesses.items()}
    # The two best variants run, since a sample cannot tell close ones apart.
    rivals: dict[tuple[str, Peer], list[float]] = {
        (name, peer): []
        for name, times in guesses.items()
        if fastest[name] < HOPELESS * min(fastest.values())
        for peer in sorted(times, key=times.__getitem__)[:2]
    }
    most = max(3 * work.sample, int(STOCK_SECONDS / (min(fastest.values()) * usual)))

    own = []
    for part, sentences in zip(rounds, ids, strict=True):
        own.append(_time(ours, sentences if work.takes_ids else part, sentences))
        for (_, peer), times in rivals.items():
            times.append(_time(peer, sentences[:most], sentences[:most]))
    for name, _ in rivals:
        fastest[name] = min(median(times) for key, times in rivals.items() if key[0] == name)
    return Comparison(median(own), fastest)


def as_ids(lm: LanguageModel, texts: Texts) -> Ids:
    """Return each text's ids, with `</s>`."""
    return [[*lm.vocabulary.encode(lm.tokenize(text)), END] for text in texts]


def _guess(
    ways: Mapping[str, Way], variants: Sequence[Theirs], sample: Ids
) -> dict[str, dict[Peer, float]]:
    """Time the variants of each way. One far behind in the two likeliest tries no other."""
    guesses: dict[str, dict[Peer, float]] = {}
    best, leading = math.inf, variants[0]
    for name, way in reversed(list(ways.items())):  # The likeliest winner is last.
        times = guesses[name] = {}
        first = {leading, variants[len(variants) // 2]}
        for variant in dict.fromkeys([*first, *variants]):
            peer = partial(variant, way)
            peer(sample[: max(1, len(sample) // 4)])
            times[peer] = _time(peer, sample, sample)
            if times[peer] < best:
                best, leading = times[peer], variant
            if len(times) >= len(first) and min(times.values()) > 2 * HOPELESS * best:
                break
    return guesses


def _time(work: Callable[..., int | None], inputs: Sequence[object], sentences: Ids) -> float:
    # Everything here runs on one thread, and processor time leaves out other programs' turns.
    began = time.thread_time()
    tokens = work(inputs)
    return (time.thread_time() - began) / (tokens or sum(map(len, sentences)))
