"""`PinyinInput`: the keys of one text field, their candidates, and what is committed."""

import unicodedata
from collections.abc import Iterator
from itertools import islice
from os import PathLike

from ..errors import InputError
from ..model import LanguageModel
from ..prediction.context import ContextReader
from .candidates import Candidates, PinyinCandidate
from .lessons import Choice, as_entry, built_phrases, corrected_word
from .memory import Entry, UserMemory
from .search import Search
from .spelling import Fuzzy, Speller, fold_key
from .tables import tables_of

MOST_KEYS = 2000
CONTEXT_CHARACTERS = 64
MOST_READINGS = 16  # of a word that is added without its pinyin


class PinyinInput:
    """Whole-sentence pinyin input. Use each from one thread at a time; many may share a model.

    Args:
        lm: A model that was trained on Chinese.
        fuzzy: Pairs to treat alike, such as `["z/zh", "in/ing"]`, or `"all"`.
        user_file: Where to keep what is learned, or a `UserMemory` to share. By default nothing
            is stored.

    Attributes:
        learning: Whether choices are remembered. Turn it off for private fields.
    """

    def __init__(
        self,
        lm: LanguageModel,
        fuzzy: Fuzzy = (),
        user_file: str | PathLike[str] | UserMemory | None = None,
    ) -> None:
        self._tables = tables_of(lm)
        self._speller = Speller(self._tables.readings, fuzzy)
        self._reader = ContextReader(lm.scorer, lm.encoder, CONTEXT_CHARACTERS)
        self.memory = user_file if isinstance(user_file, UserMemory) else UserMemory(user_file)
        self.learning = True
        self.reset()

    @property
    def preedit(self) -> str:
        """The keys that are not committed yet, as they were typed."""
        return self._search.typed

    @property
    def segments(self) -> list[str]:
        """The `preedit`, cut into the keys of each character of the best conversion."""
        ends = self._search.best.ends
        return [self.preedit[start:end] for start, end in zip((0, *ends), ends, strict=False)]

    def reset(self, context: str = "") -> None:
        """Drop the keys, and go on after `context`, the text before the cursor."""
        self._choices: list[Choice] = []
        self._restart(context, "")

    def type(self, keys: str) -> None:
        """Add one or more keys."""
        if not isinstance(keys, str):
            raise InputError(f"Expected keys as text, not {keys!r:.60}.")
        # Composing takes the square of a run of accents, so it is given no more than could fit.
        keys = unicodedata.normalize("NFC", keys[: 4 * MOST_KEYS + 1])
        if len(self.preedit) + len(keys) > MOST_KEYS:
            raise InputError(f"At most {MOST_KEYS:,} keys can wait. Convert a sentence at a time.")
        self._push(keys)

    def backspace(self) -> bool:
        """Remove the last key, and return whether there was one."""
        if had_key := bool(self.preedit):
            self._search.pop()
            self._list()
        return had_key

    def candidates(self, count: int = 5, page: int = 0) -> list[PinyinCandidate]:
        """Return a page of the list: the whole sentence, then shorter leading words."""
        if count < 1 or page < 0:
            raise InputError(f"count must be 1 or more and page 0 or more, not {count}, {page}.")
        self._listed += islice(self._unlisted, max(0, count * (page + 1) - len(self._listed)))
        return self._listed[count * page : count * (page + 1)]

    def sentences(self, count: int = 1) -> list[str]:
        """Return up to `count` conversions of all the keys, the best first."""
        if count < 1:
            raise InputError(f"count must be 1 or more, not {count}.")
        return [candidate.text for candidate in self._candidates.sentences(count)]

    def convert(self, keys: str, count: int = 1, *, context: str = "") -> list[str]:
        """`reset`, `type` and `sentences` in one call."""
        self.reset(context)
        self.type(keys)
        return self.sentences(count)

    def choose(self, index: int) -> str:
        """Commit a candidate, counted from the start of the first page, and return its text.

        The keys that it does not consume stay, with the committed text as their context.
        """
        found = self.candidates(1, index) if index >= 0 else []
        if not found:
            raise InputError(f"There is no candidate {index} for the keys {self.preedit!r:.60}.")
        text, keys, _ = found[0]
        rest = self.preedit[len(keys) :]
        if self.learning:
            self._learn(Choice(found[0], self._listed[0].text), is_last=not rest)
        if not (self.learning and rest):
            self._choices = []
        self._restart(self._context + text, rest)
        return text

    def add_word(self, word: str, pinyin: str | None = None) -> None:
        """Add to the user's dictionary. Without `pinyin` ("li kun"), any reading reaches it."""
        self.memory.add([Entry(word, " ".join(own)) for own in self._read(word, pinyin)])
        self._restart(self._context, self.preedit)

    def forget(self, word: str) -> bool:
        """Remove a learned or added word, and return whether it was remembered."""
        found = self.memory.forget(word)
        self._restart(self._context, self.preedit)
        return found

    def _restart(self, context: str, keys: str) -> None:
        state = self._reader.state(context)
        self._context = self._reader.window(context)
        self._search = Search(self._tables, self._speller, self.memory, state)
        self._candidates = Candidates(self._search, self.memory)
        self._push(keys)

    def _push(self, keys: str) -> None:
        for key in keys:
            self._search.push(key)
        self._list()

    def _list(self) -> None:
        self._listed: list[PinyinCandidate] = []
        self._unlisted = self._candidates.listing()

    def _learn(self, choice: Choice, *, is_last: bool) -> None:
        self._choices.append(choice)
        text, _, syllables = choice.candidate
        entries = [entry for entry in as_entry(text, syllables) if self.memory.get(entry)]
        entries += corrected_word(choice)
        if is_last:
            entries += built_phrases(self._choices)
        self.memory.learn(dict.fromkeys(entries))

    def _read(self, word: str, pinyin: str | None) -> Iterator[tuple[str, ...]]:
        readings = self._tables.readings
        if pinyin is None:
            ways = readings.of_word(word)
            if word.isascii() or not ways:
                raise InputError(f"{word!r:.60} has no known reading. Give its pinyin.")
            return (tuple(way.split()) for way in ways)
        typed = "".join(map(fold_key, pinyin)).replace("'", " ").split()
        syllables = tuple(self._speller.syllable(keys.rstrip("12345")) for keys in typed)
        if len(syllables) != len(word) or not all(syllables):
            raise InputError(
                f"{pinyin!r:.60} is not one syllable for each character of {word!r:.60}. "
                'Write it as in "li kun".'
            )
        return iter([syllables])
