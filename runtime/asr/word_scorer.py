"""Scores of whole and half-spelled words, whether the model's tokens are words or their parts."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..lazy import lazy
from ..model import LanguageModel
from ..state import State
from ..text.characters import HAN, MARKER, compiled, has_han
from ..vocabulary.ids import UNKNOWN

LN_10 = math.log(10)
# Decoders merge beams that agree in their last `order - 1` words. An LSTM sees them all.
ORDER = 1000

_REMEMBERED_STEPS = 8192
_REMEMBERED_BYTES = 1 << 25
# The token being spelled may have been cut into this many, as "appea" is into "app", "e", "a".
_MOST_OPEN_TOKENS = 3
# Where a run of Han characters is cut into words hardly depends on more than so many after it.
_MOST_OPEN_HAN_TOKENS = 3
# In characters. A longer run with no space and no Han character is scored as several words.
LONGEST_WORD = 100


class WordScore(NamedTuple):
    """A word's natural log-probability, the state after it, and whether any of it is unknown."""

    log_prob: float
    state: State
    oov: bool


class WordScorer:
    """Scores words for the adapters. It caches recent steps, since decoders repeat them often."""

    def __init__(self, lm: LanguageModel) -> None:
        self.lm = lm
        self._step = lru_cache(_REMEMBERED_STEPS)(lm.scorer.step)
        rows = _REMEMBERED_BYTES // (4 * len(lm.vocabulary))
        self._log_probs = lru_cache(max(rows, 1))(lm.log_probs)

    @lazy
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
            if len(ids := self.lm.vocabulary.prefixes.beginning("".join(tokens[closed:]))):
                log_prob, before, _ = self._walk(state, tokens[:closed])
                best = max(best, log_prob + _log_sum(self._log_probs(before)[ids]))
        return best

    def split_finished(self, text: str) -> tuple[list[str], str]:
        """Split a growing text into the parts that more text cannot change, and the rest.

        "a big ca" gives ["a", "big"] and "ca". Text without spaces is cut too, where the model's
        tokens end, so the rest stays short.
        """
        *words, rest = text.split(" ")
        finished = list(filter(None, words))
        if has_han(rest):
            parts, rest = self._split_han(rest)
            finished += parts
        return ([*finished, rest], "") if len(rest) > LONGEST_WORD else (finished, rest)

    def _split_han(self, text: str) -> tuple[list[str], str]:
        tokenizer = self.lm.tokenizer
        # Such a model reads a comma straight after a character differently from one on its own.
        joins_marks = tokenizer.settings.marks_words and tokenizer.settings.punctuation == "keep"
        if self._han_is_whole and not joins_marks:
            parts = compiled(f"[^{HAN}]*[{HAN}]").findall(text)
            return parts, text[sum(map(len, parts)) :]
        # Cut at the last place that leaves enough open, and changes none of the tokens.
        tokens = tokenizer.tokenize(text)
        most_closed = len(tokens) - (1 if self._han_is_whole else _MOST_OPEN_HAN_TOKENS)
        for closed in range(most_closed, 0, -1):
            cut = len(text) - len("".join(tokens[closed:]).replace(MARKER, ""))
            halves = tokenizer.tokenize(text[:cut]), tokenizer.tokenize(text[cut:])
            if halves == (tokens[:closed], tokens[closed:]):
                return [text[:cut]], text[cut:]
        return [], text

    def _walk(self, state: State, words: Sequence[str]) -> WordScore:
        tokens, charge = self.lm.encoder.encode(list(words))
        total = charge
        for token in tokens:
            log_prob, state = self._step(state, token)
            total += log_prob
        return WordScore(total, state, charge != 0)

    @lazy
    def _han_is_whole(self) -> bool:
        return not any(len(token) > 1 and has_han(token) for token in self.lm.vocabulary)


def _log_sum(log_probs: NDArray[np.float32]) -> float:
    highest = log_probs.max()
    return float(highest + np.log(np.exp(log_probs - highest).sum()))
