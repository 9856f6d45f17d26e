"""`Completer`: word completion that learns from the user."""

import math
from collections.abc import Iterable
from heapq import nlargest
from os import PathLike

from ..errors import InputError
from ..model import LanguageModel
from ..prediction import Candidate
from ..prediction.typed import follow_case, split_at_cursor
from ..text.characters import fold_apostrophes
from .memory import Entry, UserMemory

# The most probability that goes to the user's words, and to those that followed the last word.
WORD_SHARE, PAIR_SHARE = 0.1, 0.3
# Each share is half reached after this many uses.
WORD_PATIENCE, PAIR_PATIENCE = 100, 5
SPARE = 3  # further candidates that the user's counts may lift into view


class Completer:
    """`LanguageModel.complete`, mixed with the user's own words and pairs of words.

    Args:
        lm: Any model.
        user_file: Where to keep what is learned, or a `UserMemory` to share. By default nothing
            is stored.

    Attributes:
        learning: Whether `learn` has any effect. Turn it off for private fields.
    """

    def __init__(
        self, lm: LanguageModel, user_file: str | PathLike[str] | UserMemory | None = None
    ) -> None:
        self._lm = lm
        self.memory = user_file if isinstance(user_file, UserMemory) else UserMemory(user_file)
        self.learning = True

    def complete(self, text: str, k: int = 5) -> list[Candidate]:
        """Return the `k` likeliest words at the end of `text`, whose last may be half typed."""
        if not len(self.memory) or k < 1:
            return self._lm.complete(text, k)
        modelled = self._lm.complete(text, k + SPARE)
        before, prefix = split_at_cursor(text)
        after = _last_word(before)
        pairs = self.memory.group(("after", after))
        pair_uses = sum(entry.uses for entry in pairs)
        per_pair = PAIR_SHARE / (pair_uses + PAIR_PATIENCE)
        per_word = WORD_SHARE / (self.memory.word_uses + WORD_PATIENCE)
        model_share = 1 - per_pair * pair_uses - per_word * self.memory.word_uses

        spellings = {_fold(word): word for word, _ in reversed(modelled)}
        shares = dict.fromkeys(spellings, 0.0)
        for word, log_prob in modelled:
            shares[_fold(word)] += model_share * math.exp(log_prob)
        typed = _fold(prefix)
        for group in pairs, self.memory.group(("letter", typed[:1])):
            for entry in _most_used(group, typed, k + SPARE):
                spellings.setdefault(_fold(entry.text), follow_case(entry.text, prefix))
        for word in spellings:
            alone = self.memory.get(Entry(word))
            paired = self.memory.get(Entry(word, after=after)) if after else None
            own = per_word * (alone.uses if alone else 0) + per_pair * (
                paired.uses if paired else 0
            )
            shares[word] = shares.get(word, 0.0) + own
        best = nlargest(k, filter(shares.get, shares), key=shares.__getitem__)
        return [Candidate(spellings[word], math.log(shares[word])) for word in best]

    def learn(self, word: str, context: str = "") -> None:
        """Remember a word that the user chose or typed out after `context`.

        Anything with a digit in it is left out, since it may be a code or an amount.
        """
        word = fold_apostrophes(word.strip())
        if not self.learning or not word or any(map(str.isdigit, word)):
            return
        after = _last_word(context)
        if not after and word[1:].islower() and (old := self.memory.get(Entry(word))):
            word = old.text  # The capital may only mark the start of a sentence.
        elif not after and word.istitle() and word.lower() in self._lm.vocabulary.ids:
            word = self._lm.vocabulary.spelling(self._lm.vocabulary[word.lower()])
        self.memory.learn(dict.fromkeys([Entry(word), Entry(word, after=after)]))

    def add_word(self, word: str) -> None:
        """Add to the user's dictionary."""
        if not isinstance(word, str):
            raise InputError(f"Expected a word, not {word!r:.60}.")
        self.memory.add([Entry(fold_apostrophes(word.strip()))])

    def forget(self, word: str) -> bool:
        """Remove a learned or added word, and return whether it was remembered."""
        return self.memory.forget(fold_apostrophes(word.strip()))


def _fold(word: str) -> str:
    return fold_apostrophes(word).lower()


def _last_word(text: str) -> str:
    """Return the word before the cursor, unless punctuation follows it or it has a digit."""
    word = _fold(split_at_cursor(text[-200:].rstrip(" "))[1])
    return "" if any(map(str.isdigit, word)) else word


def _most_used(entries: Iterable[Entry], typed: str, count: int) -> list[Entry]:
    fitting = [entry for entry in entries if entry.text.lower().startswith(typed)]
    return nlargest(count, reversed(fitting), key=lambda entry: entry.uses)
