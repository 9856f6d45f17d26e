"""A beam search for words that take several tokens: pieces, contractions and Chinese phrases."""

import math
from heapq import nlargest
from typing import NamedTuple

import numpy as np

from ..engines.interface import Floats, Ids
from ..scorer import Scorer
from ..state import State
from .parts import Parts, Role

LONGEST_COMPLETION, LONGEST_PHRASE = 24, 6  # tokens past what is typed
# Chinese has no spaces, so a phrase goes on by each character that is at least this likely.
LEAST_PHRASE_PROBABILITY = 0.25
# One that is less likely than this to stop is half a word, and is not offered.
LEAST_PHRASE_ENDING = 0.35


class Path(NamedTuple):
    """The tokens of a word so far. `before` is the state ahead of the last."""

    log_prob: float
    tokens: tuple[int, ...]
    text: str
    before: State


def whole_words(scorer: Scorer, parts: Parts, paths: list[Path], typed: str, k: int) -> list[Path]:
    """Return the words that `paths` begin, each with the probability that it also ends there."""
    words: list[Path] = []
    for depth in range(len(typed) + LONGEST_COMPLETION):
        growing: list[Path] = []
        for path in paths:
            (words if _is_closed(parts, path, typed) else growing).append(path)
        bar = _bar(words, k)
        growing = nlargest(2 * k + 2, (p for p in growing if p.log_prob > bar), key=_log_prob)
        if not growing:
            break
        states = [scorer.read(path.before, path.tokens[-1:]) for path in growing]
        followers = []
        for path, row in zip(growing, scorer.log_probs(states), strict=True):
            ids = _followers(parts, path, row, typed[len(path.text) :], depth - len(typed))
            followers.append((ids, log_probs := row.take(ids)))
            ending = 1 - float(np.exp(log_probs).sum())
            if _may_end(parts, path, typed, ending):
                words.append(Path(path.log_prob + math.log(ending), *path[1:]))
        # The words that ended here raise the bar, so that few tokens need ranking.
        paths, bar = [], _bar(words, k)
        for path, state, (ids, log_probs) in zip(growing, states, followers, strict=True):
            if path.log_prob > bar and len(
                places := (log_probs > bar - path.log_prob).nonzero()[0]
            ):
                places = places[(-log_probs[places]).argsort()[: k + 2]]
                for token, own in zip(
                    ids[places].tolist(), log_probs[places].tolist(), strict=True
                ):
                    text = path.text + parts.texts[token]
                    paths.append(Path(path.log_prob + own, (*path.tokens, token), text, state))
    return words


def _bar(words: list[Path], k: int) -> float:
    """Return the log-probability that a path must beat to matter."""
    return sorted(map(_log_prob, words))[-k] if len(words) >= k else -math.inf


def _log_prob(path: Path) -> float:
    return path.log_prob


def _is_closed(parts: Parts, path: Path, typed: str) -> bool:
    role = parts.roles[path.tokens[-1]]
    is_last = role is Role.WORD or (role is Role.ENDING and not parts.in_pieces)
    return is_last and len(path.text) >= len(typed)


def _may_end(parts: Parts, path: Path, typed: str, probability: float) -> bool:
    least = LEAST_PHRASE_ENDING if parts.roles[path.tokens[-1]] is Role.HAN else 1e-6
    return probability > least and len(path.text) >= len(typed) and path.text[-1:] not in "'"


def _followers(parts: Parts, path: Path, row: Floats, rest: str, beyond: int) -> Ids:
    """Return the tokens that continue a word, of which `rest` is typed and not yet covered."""
    is_phrase = parts.roles[path.tokens[-1]] is Role.HAN
    index = parts.characters if is_phrase else parts.endings
    if rest:
        return index.fitting(rest)
    if not is_phrase:
        return index.ids
    likely = (row > math.log(LEAST_PHRASE_PROBABILITY)).nonzero()[0].tolist()
    has_room = beyond + 1 < LONGEST_PHRASE
    return np.array([t for t in likely if has_room and parts.roles[t] is Role.HAN], np.int64)
