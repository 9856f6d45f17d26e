"""KenLM's Python interface: `from lmtool.runtime.asr import kenlm`. Scores are in log10."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple, Self

from .. import state as runtime
from ..errors import ModelError
from ..model import LanguageModel as Runtime
from ..vocabulary.ids import CONTROL_TOKENS, END, START
from .word_scorer import LN_10, ORDER, WordScorer

_START_WORD, _END_WORD = CONTROL_TOKENS[START], CONTROL_TOKENS[END]
_IMPOSSIBLE = -99.0  # What ARPA files give `<s>`.

LoadMethod = IntEnum("LoadMethod", "LAZY POPULATE_OR_LAZY POPULATE_OR_READ READ PARALLEL_READ")
ARPALoadComplain = IntEnum("ARPALoadComplain", "ALL EXPENSIVE NONE")


class LoadError(ModelError, OSError):
    """A model that is missing or cannot be read. Programs written for KenLM catch `OSError`."""


@dataclass
class Config:
    """KenLM's loading options, which are accepted and change nothing."""

    load_method: LoadMethod = LoadMethod.POPULATE_OR_READ
    show_progress: bool = True
    arpa_complain: ARPALoadComplain = ARPALoadComplain.ALL


class FullScoreReturn(NamedTuple):
    """`ngram_length` counts the word and those before it that the state has seen."""

    log_prob: float
    ngram_length: int
    oov: bool


class State:
    """A context that a `Model` writes into. Two are equal if they have seen the same words."""

    __slots__ = ("_history", "_length", "_state")

    def __init__(self) -> None:
        self._write(None, 0, 0)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, State) and self._history == other._history

    def __hash__(self) -> int:
        return self._history

    def _write(self, state: runtime.State | None, history: int, length: int) -> None:
        self._state = state  # None is the null context.
        self._history = history  # A hash, so that a state's size does not grow.
        self._length = length


class Model:
    """A model file behind the methods of `kenlm.Model`. Words are what white space separates."""

    order = ORDER

    def __init__(self, path: str | bytes | os.PathLike[str], config: Config | None = None) -> None:
        # A GPU is slower than a CPU for one word at a time.
        try:
            self._words = WordScorer(Runtime(os.fsdecode(path), device="cpu"))
        except ModelError as error:
            raise LoadError(*error.args) from error
        self.path = os.fsencode(self._words.lm.path)

    def __reduce__(self) -> tuple[type[Self], tuple[bytes]]:
        return type(self), (self.path,)

    def __repr__(self) -> str:
        return f"<Model from {Path(os.fsdecode(self.path)).name}>"

    def __contains__(self, word: str | bytes) -> bool:
        word = _text(word)
        return word in (_START_WORD, _END_WORD) or self._words.knows(word)

    def score(self, sentence: str | bytes, bos: bool = True, eos: bool = True) -> float:
        """Return the log10 probability of `sentence`."""
        words, lm = _text(sentence).split(), self._words.lm
        if _START_WORD in words or _END_WORD in words:
            return sum(score.log_prob for score in self.full_scores(sentence, bos, eos))
        tokens, charge = lm.encoder.encode([token for word in words for token in lm.tokenize(word)])
        state = lm.start() if bos else self._words.midway
        return sum(lm.scorer.walk(state, tokens + [END] * bool(eos))[0], charge) / LN_10

    def perplexity(self, sentence: str | bytes) -> float:
        """Return the perplexity for each word, counting `</s>`."""
        return float(10 ** (-self.score(sentence) / (len(_text(sentence).split()) + 1)))

    def full_scores(
        self, sentence: str | bytes, bos: bool = True, eos: bool = True
    ) -> Iterator[FullScoreReturn]:
        """Yield (log10 probability, n-gram length, oov) for each word, and then for `</s>`."""
        state = State()
        if bos:
            self.BeginSentenceWrite(state)
        for word in _text(sentence).split() + [_END_WORD] * bool(eos):
            yield self.BaseFullScore(state, word, state)

    def BeginSentenceWrite(self, state: State) -> None:
        """Set `state` to the start of a sentence."""
        state._write(self._words.lm.start(), 1, 1)

    def NullContextWrite(self, state: State) -> None:
        """Set `state` to somewhere in a sentence."""
        state._write(None, 0, 0)

    def BaseScore(self, in_state: State, word: str | bytes, out_state: State) -> float:
        """Return log10 P(word | in_state), and write the state after it into `out_state`."""
        return self.BaseFullScore(in_state, word, out_state).log_prob

    def BaseFullScore(
        self, in_state: State, word: str | bytes, out_state: State
    ) -> FullScoreReturn:
        """`BaseScore`, with the n-gram length and whether the word is unknown."""
        word = _text(word)
        if word == _START_WORD:
            self.BeginSentenceWrite(out_state)
            return FullScoreReturn(_IMPOSSIBLE, 1, False)
        before = in_state._state or self._words.midway
        if word == _END_WORD:
            (log_prob, after), oov = self._words.lm.step(before, END), False
        else:
            log_prob, after, oov = self._words.word(before, word)
        length = min(in_state._length + 1, ORDER)
        out_state._write(after, hash((in_state._history, word)), length)
        return FullScoreReturn(log_prob / LN_10, length, oov)


class LanguageModel(Model):
    """KenLM's older name for `Model`."""


def _text(text: str | bytes) -> str:
    return text.decode(errors="replace") if isinstance(text, bytes) else text
