"""Prediction and completion from a state, or from the text before the cursor."""

import operator
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..sampling import likeliest
from ..scorer import Scorer
from ..state import State
from ..text.characters import has_han
from ..vocabulary.encoder import Encoder
from ..vocabulary.ids import END
from .context import ContextReader
from .joining import Path, whole_words
from .parts import Parts, Role
from .typed import LONGEST_WORD, follow_case, split_at_cursor

CONTEXT_CHARACTERS = 256
COMMON_TOKENS = 50
# More than this many are spread over all bands of the softmax, so scoring them apart saves nothing.
FEW_TOKENS = 8


class Candidate(NamedTuple):
    """A whole word or Chinese phrase as it should be written, and its natural log-probability."""

    text: str
    log_prob: float


class Predictor:
    """Several threads may share one."""

    def __init__(self, scorer: Scorer, encoder: Encoder) -> None:
        self._scorer, self._tokenizer = scorer, encoder.tokenizer
        self.parts = Parts(encoder.vocabulary, encoder.tokenizer.settings)
        self.reader = ContextReader(scorer, encoder, CONTEXT_CHARACTERS)
        # Punctuation and `</s>` are often among the likeliest tokens, and are never offered.
        self._spare = min(4, self.parts.roles[END:COMMON_TOKENS].count(Role.OTHER))
        usual_case = encoder.tokenizer.settings.shown_case == "usual"
        self._capitalizes = encoder.vocabulary.capitalized and usual_case

    def predict(self, state: State, k: int, prefix: str) -> list[Candidate]:
        """Return the `k` likeliest words that begin with `prefix`, the best first."""
        if operator.index(k) < 1:
            raise InputError(f"k must be 1 or more, not {k}.")
        if not isinstance(prefix, str):
            raise InputError(f"Expected text as the prefix, not {prefix!r:.60}.")
        parts = self.parts
        self._scorer.check(state)
        if len(prefix) > LONGEST_WORD:
            return []
        typed = self._tokenizer.normalize(prefix).lower()
        count = 2 * k + 2 if parts.in_pieces else k
        while True:
            firsts = self._fitting(state, typed, count) if typed else self._likeliest(state, count)
            words = [Path(own, (token,), parts.texts[token], state) for own, token in firsts]
            if any(parts.roles[t] is not Role.WORD for _, t in firsts) or "'" in typed:
                words = whole_words(self._scorer, parts, words, typed, k)
            candidates = self._write(words, prefix, self._scorer.begins_sentence(state))[:k]
            # A first token that was left out can beat only words that lost some probability.
            if len(firsts) < count or count > 4 * k + 8:
                return candidates
            if len(candidates) == k and candidates[-1].log_prob >= firsts[count - 1][0]:
                return candidates
            count = 4 * k + 9

    def complete(self, text: str, k: int) -> list[Candidate]:
        """`predict`, for the word that ends `text` or for the next one."""
        before, prefix = split_at_cursor(text)
        return self.predict(self.reader.state(before), k, prefix)

    def _likeliest(self, state: State, count: int) -> list[tuple[float, int]]:
        """Return the log-probabilities and ids of the likeliest tokens that begin a word."""
        roles, asked = self.parts.roles, count + self._spare
        while True:
            log_probs, ids = self._scorer.top([state], min(asked, len(roles) - END))
            pairs = zip(log_probs[0].tolist(), ids[0].tolist(), strict=True)
            found = [pair for pair in pairs if Role.OTHER < roles[pair[1]] < Role.ENDING]
            if len(found) >= count or asked >= len(roles):
                return found[:count]
            asked *= 3

    def _fitting(self, state: State, typed: str, count: int) -> list[tuple[float, int]]:
        """`_likeliest`, among the tokens that agree with what is typed."""
        index = self.parts.firsts
        if self.parts.in_pieces or (has_han(typed) and len(self.parts.characters.ids)):
            ids = index.fitting(typed)
        else:
            ids = index.beginning(typed)
            if "'" in typed:
                ids = np.concatenate([ids, index.exactly(typed.rpartition("'")[0])])
        if not len(ids):
            return []
        if len(ids) <= FEW_TOKENS:
            log_probs = self._scorer.score([state], np.zeros(len(ids), np.int64), ids)
        else:
            log_probs = self._scorer.log_probs([state])[0].take(ids)
        best = likeliest(log_probs[None], min(count, len(ids)))[0]
        return list(zip(log_probs[best].tolist(), ids[best].tolist(), strict=True))

    def _write(self, words: list[Path], prefix: str, is_first: bool) -> list[Candidate]:
        """Spell the words, and add up those that come out the same."""
        parts = self.parts
        found: dict[str, float] = {}
        for log_prob, tokens, _, _ in words:
            text = parts.spell(tokens)
            if prefix:
                text = follow_case(text.lower() if parts.is_upper_case else text, prefix)
            elif is_first and self._capitalizes and text.islower():
                text = text[0].upper() + text[1:]
            found[text] = float(np.logaddexp(found[text], log_prob)) if text in found else log_prob
        return [Candidate(text, found[text]) for text in sorted(found, key=lambda t: -found[t])]
