"""The user's words as the completer sees them: which are their own, and how likely each is."""

import math
from heapq import nlargest

from ..model import LanguageModel
from ..prediction.correction import corrector_of, is_word
from ..prediction.correction_costs import Spellings
from ..text.characters import fold_apostrophes, has_han
from .memory import UserMemory, fold
from .user_file import Entry

# The most probability that goes to the user's words, and to those that followed the last word.
WORD_SHARE, PAIR_SHARE = 0.1, 0.3
# Each share is half reached after this many uses.
WORD_PATIENCE, PAIR_PATIENCE = 100, 5
IMPORTED_SHARE = math.exp(-15)  # as likely as a rare word of the model
NEAR_IMPORTS = 8  # how many imported words are weighed as corrections
# Everyone types the commonest words, so having learned one does not make it the user's own.
COMMON_WORDS = 1000


class OwnWords:
    """Answers from a memory's present contents. `after` is the word before, in lower case."""

    def __init__(self, lm: LanguageModel, memory: UserMemory) -> None:
        self._lm, self.memory = lm, memory
        self._imports = _Imports(())
        self._pair_uses = "", -1, 0  # after a word, and at a revision of the memory

    def model_share(self, after: str) -> float:
        """Return the probability that the user's counts leave to the model."""
        per_word, per_pair, pair_uses = self._shares(after)
        return 1 - per_pair * pair_uses - per_word * self.memory.word_uses

    def _shares(self, after: str) -> tuple[float, float, int]:
        """Return the probability for a use of a word and of a pair, and the pairs' uses."""
        if self._pair_uses[:2] != (after, self.memory.revision):
            uses = sum(entry.uses for entry in self.memory.group(("after", after)))
            self._pair_uses = after, self.memory.revision, uses
        uses = self._pair_uses[2]
        per_word = WORD_SHARE / (self.memory.word_uses + WORD_PATIENCE)
        return per_word, PAIR_SHARE / (uses + PAIR_PATIENCE), uses

    def share(self, word: str, after: str) -> float:
        """Return the probability that the user's counts give a word."""
        per_word, per_pair, _ = self._shares(after)
        alone = self.memory.get(Entry(word))
        paired = self.memory.get(Entry(word, after=after)) if after else None
        return per_word * (alone.uses if alone else 0) + per_pair * (paired.uses if paired else 0)

    def beginning(self, typed: str, after: str, count: int) -> list[Entry]:
        """Return the user's likeliest words that begin with `typed`."""
        key = unaccented(typed)
        pairs = [e for e in self.memory.group(("after", after)) if fold(e.text).startswith(key)]
        found = nlargest(count, reversed(pairs), key=lambda entry: entry.uses)
        return (self.memory.words(key, count) if key else []) + found

    def has(self, word: str) -> bool:
        """Whether a lower-case word is the user's own, or the possessive of one."""
        return bool(self.spelling(word) or self.spelling(word.removesuffix("'s")))

    def spelling(self, word: str) -> str | None:
        """Return how the user spells a lower-case word, if it is one of their own."""
        entry = self.memory.get(Entry(word))
        if entry and (entry.added or corrector_of(self._lm).rank(word) > COMMON_WORDS):
            return entry.text
        return self._imported().spellings.get(word)

    def is_listed(self, word: str) -> bool:
        """Whether a lower-case word was added or imported, and not merely learned."""
        entry = self.memory.get(Entry(word))
        return bool(entry and entry.added) or word in self._imported().spellings

    def _imported(self) -> "_Imports":
        if self._imports.entries is not self.memory.imported:
            self._imports = _Imports(self.memory.imported)
        return self._imports

    def like(self, typed: str, after: str, unfinished: bool) -> dict[str, float]:
        """Return the log-probabilities of the user's words that may be an edit or two away."""
        if not len(self.memory):
            return {}
        found = dict.fromkeys(self._imported().near(typed, unfinished), math.log(IMPORTED_SHARE))
        letters = set(typed)
        for first in set(typed[:2]):
            for entry in self.memory.group(("letter", first)):
                word = entry.text.lower()
                compared = word[: len(typed) + 1] if unfinished else word
                is_like = abs(len(compared) - len(typed)) < 3 and len(letters ^ set(compared)) < 4
                if is_like and word != typed and is_word(word) and self.spelling(word):
                    found[word] = math.log(self.share(word, after))
        return found


class _Imports:
    """The imported words that can be corrections. They are too many to look through for each."""

    def __init__(self, entries: tuple[Entry, ...]) -> None:
        self.entries = entries
        texts = (entry.text for entry in entries if not has_han(entry.text))
        self.spellings = {text.lower(): text for text in texts if is_word(text.lower())}
        self._index = Spellings(list(self.spellings))

    def near(self, typed: str, unfinished: bool) -> list[str]:
        if not self.spellings:
            return []
        places, costs = self._index.near(typed, unfinished=unfinished)
        return [self._index.words[place] for place in places[costs.argsort()[:NEAR_IMPORTS]]]


def lowered(word: str) -> str:
    return fold_apostrophes(word).lower()


def unaccented(word: str) -> str:
    return fold(fold_apostrophes(word))
