"""Scores of whole and half-spelled words, whether the model's tokens are words or their parts."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..model import LanguageModel
from ..state import State
from ..text.characters import has_han
from ..vocabulary.ids import UNKNOWN

LN_10 = math.log(10)
# Decoders merge beams that agree in their last `order - 1` words. An LSTM sees them all.
ORDER = 1000

_REMEMBERED_STEPS = 8192
_REMEMBERED_BYTES = 1 << 25
# The token being spelled may have been cut into this many, as "appea" is into "app", "e", "a".
_MOST_OPEN_TOKENS = 3


class WordScore(NamedTuple):
    """A word's natural log-probability, the state after it, and whether any of it is unknown."""

    log_prob: float
    state: State
    oov: bool


class WordScorer:
    """What the adapters share. It remembers recent steps, since decoders ask again and again."""

    def __init__(self, lm: LanguageModel) -> None:
        self.lm = lm
        self._step = lru_cache(_REMEMBERED_STEPS)(lm.scorer.step)
        rows = _REMEMBERED_BYTES // (4 * len(lm.vocabulary))
        self._log_probs = lru_cache(max(rows, 1))(lm.log_probs)

    @cached_property
    def midway(self) -> State:
        """The nearest that an LSTM has to no context: some unknown word came before."""
        return self.lm.step(self.lm.start(), UNKNOWN)[1]

    def knows(self, word: str) -> bool:
        """Whether the model's vocabulary has every token of `word`."""
        ids = self.lm.vocabulary.encode(self.lm.tokenize(word))
        return bool(ids) and UNKNOWN not in ids

    def word(self, state: State, word: str) -> WordScore:
        """Score a whole word, as `LanguageModel.feed` does."""
        return self._walk(state, self.lm.tokenize(word))

    def beginning(self, state: State, text: str) -> float:
        """Estimate ln P(the next word begins with `text`), by summing over how it may go on."""
        tokens = self.lm.tokenize(text)
        if not tokens or (self._han_is_whole and has_han(tokens[-1])):
            return self._walk(state, tokens).log_prob
        settings = self.lm.tokenizer.settings
        open_tokens = {"char": 0, "subword": _MOST_OPEN_TOKENS}.get(settings.tokens, 1)
        # A known last token is among its own continuations, whose sum is then higher.
        is_covered = open_tokens and self.lm.vocabulary.text_id(tokens[-1]) != UNKNOWN
        best = -math.inf if is_covered else self._walk(state, tokens).log_prob
        for closed in range(max(len(tokens) - open_tokens, 0), len(tokens)):
            if len(ids := self._continuations("".join(tokens[closed:]))):
                log_prob, before, _ = self._walk(state, tokens[:closed])
                best = max(best, log_prob + _log_sum(self._log_probs(before)[ids]))
        return best

    def _walk(self, state: State, words: Sequence[str]) -> WordScore:
        tokens, charge = self.lm.encoder.encode(list(words))
        total = charge
        for token in tokens:
            log_prob, state = self._step(state, token)
            total += log_prob
        return WordScore(total, state, charge != 0)

    @cached_property
    def _han_is_whole(self) -> bool:
        return not any(len(token) > 1 and has_han(token) for token in self.lm.vocabulary)

    @cached_property
    def _alphabetical(self) -> tuple[list[str], NDArray[np.int64]]:
        tokens = sorted(self.lm.vocabulary.ids)
        return tokens, np.array(self.lm.vocabulary.encode(tokens))

    def _continuations(self, prefix: str) -> NDArray[np.int64]:
        tokens, ids = self._alphabetical
        return ids[bisect_left(tokens, prefix) : bisect_left(tokens, prefix + "\U0010ffff")]


def _log_sum(log_probs: NDArray[np.float32]) -> float:
    highest = log_probs.max()
    return float(highest + np.log(np.exp(log_probs - highest).sum()))
