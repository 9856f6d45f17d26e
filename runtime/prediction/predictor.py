"""Prediction and completion from a state, or from the text before the cursor."""

from typing import NamedTuple

import numpy as np

from ..arguments import whole_number
from ..engines.interface import Pool
from ..errors import InputError
from ..scorer import FIRST_SLOT, Scorer
from ..state import State
from ..text.characters import drop_control, has_han
from ..vocabulary.encoder import Encoder
from ..vocabulary.ids import END, Ids
from .context import LONGEST_WORD, ContextReader, follow_case, is_shouted, split_at_cursor
from .joining import FIRST_CAPACITY, Word, whole_words
from .parts import Role, WordParts

CONTEXT_CHARACTERS = 256
COMMON_TOKENS = 50


class Candidate(NamedTuple):
    """A whole word or Chinese phrase as it should be written, and its natural log-probability."""

    text: str
    log_prob: float


class Predictor:
    """Several threads may share one."""

    def __init__(self, scorer: Scorer, encoder: Encoder) -> None:
        self._scorer, self._tokenizer = scorer, encoder.tokenizer
        self.parts = WordParts(encoder.vocabulary, encoder.tokenizer.settings)
        self.reader = ContextReader(scorer, encoder, CONTEXT_CHARACTERS)
        # Punctuation and `</s>` are often among the likeliest tokens, and are never offered.
        self._spare = min(4, self.parts.roles[END:COMMON_TOKENS].count(Role.OTHER))
        usual_case = encoder.tokenizer.settings.shown_case == "usual"
        self._capitalizes = encoder.vocabulary.capitalized and usual_case

    def predict(self, state: State, k: int, prefix: str, before: str = "") -> list[Candidate]:
        """Return the `k` likeliest words that begin with `prefix`, the best first.

        `before` is the text that led to `state`, as it was typed, if that is known.
        """
        k, parts = whole_number(k, "k", 1), self.parts
        if not isinstance(prefix, str):
            raise InputError(f"Expected text as the prefix, not {prefix!r:.60}.")
        pool = self._scorer.pool_with(state, FIRST_CAPACITY)
        if len(prefix) > LONGEST_WORD:
            return []
        typed = self._tokenizer.normalize(prefix).lower() if prefix else ""
        most = 4 * k + 9
        count = most if parts.in_pieces else k
        while True:
            words = firsts = self._first_tokens(pool, typed, count)
            if "'" in typed or any(parts.roles[word[0]] is not Role.WORD for _, word in firsts):
                words = whole_words(self._scorer, parts, pool, firsts, typed, k)
            candidates = self._write(words, k, prefix, before, self._scorer.begins_sentence(state))
            # A first token that was left out can beat only words that lost some probability.
            if len(firsts) < count or count == most:
                return candidates
            if len(candidates) == k and candidates[-1].log_prob >= firsts[-1][0]:
                return candidates
            count = most

    def complete(self, text: str, k: int) -> list[Candidate]:
        """`predict`, for the word that ends `text` or for the next one."""
        settings, reach = self._tokenizer.settings, 2 * LONGEST_WORD
        drops = settings.control_characters == "drop" and not settings.pretokenized
        if drops and isinstance(text, str):  # An invisible character must not end the word.
            text = text[:-reach] + drop_control(text[-reach:])
        before, prefix = split_at_cursor(text)
        return self.predict(self.reader.state(before), k, prefix, before)

    def _first_tokens(self, pool: Pool, typed: str, count: int) -> list[Word]:
        """Return the likeliest tokens that begin a word and agree with `typed`, the best first."""
        parts = self.parts
        if not typed:
            if parts.in_pieces:
                return self._best_of(pool, parts.firsts.ids, count)
            asked = count + self._spare
            while True:
                log_probs, ids = pool.top(FIRST_SLOT, min(asked, len(parts.roles) - END))
                pairs = zip(log_probs[0].tolist(), ids[0].tolist(), strict=True)
                found = [
                    (own, (t,)) for own, t in pairs if Role.OTHER < parts.roles[t] < Role.ENDING
                ]
                if len(found) >= count or asked >= len(parts.roles):
                    return found[:count]  # type: ignore[return-value]
                asked *= 3
        if parts.in_pieces or (has_han(typed) and len(parts.characters.ids)):
            return self._best_of(pool, parts.firsts.fitting(typed), count)
        ids = parts.firsts.beginning(typed)
        if "'" in typed:
            ids = np.concatenate([ids, parts.firsts.exactly(typed.rpartition("'")[0])])
        return self._best_of(pool, ids, count)

    def _best_of(self, pool: Pool, ids: Ids, count: int) -> list[Word]:
        if not len(ids):
            return []
        log_probs = pool.log_probs(FIRST_SLOT, ids)[0]
        best = log_probs.argpartition(-count)[-count:] if count < len(ids) else slice(None)
        tokens = zip(ids[best].tolist())
        return sorted(zip(log_probs[best].tolist(), tokens, strict=True), reverse=True)

    def _write(
        self, words: list[Word], k: int, prefix: str, before: str, is_first: bool
    ) -> list[Candidate]:
        """Spell the words, add up those that come out the same, and return the best."""
        parts, capitalizes = self.parts, self._capitalizes
        # A model of upper-case text knows nothing of case, so it follows the typist's.
        lowers = parts.is_upper_case and (bool(prefix) or (bool(before) and not is_shouted(before)))
        if lowers and before:
            capitalizes = before != before.lower()
        found: dict[str, float] = {}
        for log_prob, tokens in words:
            text = parts.spell(tokens)
            if lowers:
                text = text.capitalize() if text.partition("'")[0] == "I" else text.lower()
            if prefix:
                text = follow_case(text, prefix)
            elif is_first and capitalizes and text.islower():
                text = text[0].upper() + text[1:]
            found[text] = float(np.logaddexp(found[text], log_prob)) if text in found else log_prob
        best = sorted(found, key=found.__getitem__, reverse=True)[:k]
        return [Candidate(text, found[text]) for text in best]
