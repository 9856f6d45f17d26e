"""`PinyinInput`: the keys of one text field, their candidates, and what is committed."""

import operator
import os
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import accumulate, islice, takewhile
from typing import NamedTuple

from ...arguments import string, whole_number
from ...errors import InputError
from ...model import LanguageModel
from ...prediction.context import ContextReader
from ...text.characters import han_runs, has_han
from ...text.chinese import convert_script
from ..memory import Lesson, UserMemory
from ..user_file import Entry
from ..word_lists import import_words, plain_pinyin
from .candidates import Candidates, PinyinCandidate
from .lattice import SEPARATORS, Lattice
from .learning import Choice, lessons
from .search import Search
from .spelling import Fuzzy, Speller, fold_key, fuzzy_pairs
from .symbols import TRADITIONAL_VARIANTS, chinese_mark, emoji_by_name
from .tables import tables_of

MOST_KEYS = 2000
CONTEXT_CHARACTERS = 64
BEFORE_EMOJI = 3  # candidates, which no emoji pushes aside
FIRST_PAGE = 5  # The keys themselves are always among so many candidates.


class Listed(NamedTuple):
    """A candidate as it is shown, and in the model's own script. An emoji is not the model's."""

    shown: PinyinCandidate
    own: PinyinCandidate | None


class Commit(NamedTuple):
    """What `undo` needs of a choice."""

    shown: PinyinCandidate
    context: str
    choices: list[Choice]
    lesson: Lesson


class PinyinInput:
    """Whole-sentence pinyin input. Use each from one thread at a time; many may share a model.

    Args:
        lm: A model that was trained on Chinese.
        fuzzy: Pairs to treat alike, such as `["z/zh", "in/ing"]`, or `"all"`.
        user_file: Where to keep what is learned, or a `UserMemory` to share. By default nothing
            is stored.
        layout: "full", or a double pinyin layout: "xiaohe", "ziranma", "microsoft" or "sogou".
        slips: Whether a key may have been swapped, doubled, dropped or missed for its neighbour.
        chinese_punctuation: Whether marks among the keys become Chinese ones.

    Attributes:
        traditional: Whether to write traditional characters.
        emoji: Whether an emoji is offered after its name.
        learning: Whether choices are remembered. Turn it off for private fields.
    """

    def __init__(
        self,
        lm: LanguageModel,
        fuzzy: Fuzzy = (),
        user_file: str | os.PathLike[str] | UserMemory | None = None,
        *,
        layout: str = "full",
        slips: bool = True,
        traditional: bool = False,
        emoji: bool = True,
        chinese_punctuation: bool = False,
    ) -> None:
        self._lm = lm
        self._tables = tables = tables_of(lm)
        options = str(layout), fuzzy_pairs(fuzzy or ()), bool(slips)
        if options not in tables.spellers:
            tables.spellers[options] = Speller(tables, *options)
        self._speller: Speller = tables.spellers[options]
        self._reader = ContextReader(lm.scorer, lm.encoder, CONTEXT_CHARACTERS)
        self._chinese_punctuation = chinese_punctuation
        self._search: Search | None = None
        self.memory = user_file if isinstance(user_file, UserMemory) else UserMemory(user_file)
        self.traditional, self.emoji, self.learning = traditional, emoji, True
        if emoji:
            emoji_by_name()  # Loading takes longer than a key may.
        self.reset()

    @property
    def preedit(self) -> str:
        """The keys that are not committed yet, as they were typed."""
        return self._keys

    @property
    def segments(self) -> list[str]:
        """The `preedit`, cut into the keys of each syllable, English word, number or mark."""
        ends = [step.end for step in self._found().steps] if self._keys else []
        return [self._keys[start:end] for start, end in zip((0, *ends), ends, strict=False)]

    @property
    def cursor(self) -> int:
        """The place in the `preedit` at which keys are typed and removed."""
        return self._cursor

    @cursor.setter
    def cursor(self, place: int) -> None:
        self._cursor = min(max(whole_number(place, "cursor", -sys.maxsize), 0), len(self._keys))

    def reset(self, context: str = "") -> None:
        """Drop the keys, and go on after `context`, the text before the cursor."""
        self._go_on(self._reader.window(context), "", 0)
        self._choices: list[Choice] = []
        self._commits: list[Commit] = []

    def accepts(self, key: str) -> bool:
        """Whether a key is part of pinyin just now: a letter, or a mark that continues the keys."""
        if not isinstance(key, str):
            raise InputError(f"Expected a key as text, not {key!r:.60}.")
        folded = fold_key(key) if len(key) == 1 else ""
        return folded.isalpha() or (bool(self._keys) and folded in self._speller.letters | {"'"})

    def type(self, keys: str) -> None:
        """Insert one or more keys at the cursor."""
        if not isinstance(keys, str):
            raise InputError(f"Expected keys as text, not {keys!r:.60}.")
        # Composing takes the square of a run of accents, so it is given no more than could fit.
        keys = unicodedata.normalize("NFC", keys[: 4 * MOST_KEYS + 1])
        if len(self._keys) + len(keys) > MOST_KEYS:
            raise InputError(f"At most {MOST_KEYS:,} keys can wait. Convert a sentence at a time.")
        if keys and not self._keys and not self._choices:
            self._commits = []
        self._replace(self._cursor, self._cursor, keys)

    def backspace(self) -> bool:
        """Remove the key before the cursor, and return whether there was one."""
        if had_key := self._cursor > 0:
            self._replace(self._cursor - 1, self._cursor, "")
        return had_key

    def delete(self) -> bool:
        """Remove the key after the cursor, and return whether there was one."""
        if had_key := self._cursor < len(self._keys):
            self._replace(self._cursor, self._cursor + 1, "")
        return had_key

    def move(self, steps: int, *, syllables: bool = False) -> bool:
        """Move the cursor by keys or by `segments`, back if negative. Return whether it moved."""
        before, steps = self._cursor, whole_number(steps, "steps", -sys.maxsize)
        if syllables and steps:
            stops = [0, *accumulate(map(len, self.segments))][:: 1 if steps > 0 else -1]
            ahead = [stop for stop in stops if (stop - before) * steps > 0]
            self.cursor = [before, *ahead[: abs(steps)]][-1]
        else:
            self.cursor = before + steps
        return self._cursor != before

    def candidates(self, count: int = 5, page: int = 0) -> list[PinyinCandidate]:
        """Return a page of the list: the whole sentence, then shorter leading words."""
        count, page = whole_number(count, "count", 1), whole_number(page, "page", 0)
        listed = self._list(count * (page + 1))
        return [own.shown for own in listed[count * page : count * (page + 1)]]

    def sentences(self, count: int = 1) -> list[str]:
        """Return up to `count` conversions of all the keys, the best first."""
        count = whole_number(count, "count", 1)
        found = map(self._show, self._found().sentences(count)) if self._keys else iter(())
        return [listed.shown.text for listed in islice(_distinct(found), count)]

    def convert(self, keys: str, count: int = 1, *, context: str = "") -> list[str]:
        """`reset`, `type` and `sentences` in one call."""
        self.reset(context)
        self.type(keys)
        return self.sentences(count)

    def choose(self, index: int) -> str:
        """Commit a candidate, counted from the start of the first page, and return its text.

        The keys that it does not consume stay, with the committed text as their context.
        """
        # The list that was last shown holds, whatever another program has saved since.
        listed = self._list(whole_number(index, "index", -sys.maxsize) + 1, refresh=False)
        if not 0 <= index < len(listed):
            raise InputError(f"There is no candidate {index} for the keys {self._keys!r:.60}.")
        shown, own = listed[index]
        rest, choices, lesson = self._keys[len(shown.keys) :], [], []
        if self.learning and own:
            choices = [*self._choices, Choice(own, (listed[0].own or own).text)]
            lesson = self.memory.learn(lessons(choices, self.memory, is_last=not rest))
        self._commits.append(Commit(shown, self._context, self._choices, lesson))
        self._choices = choices if rest else []
        cursor = self._cursor - len(shown.keys)
        self._go_on(self._context + shown.text, rest, cursor if cursor > 0 else len(rest))
        return shown.text

    def undo(self) -> str:
        """Take back the last choice, and return its text, or nothing if there is none.

        Its keys wait again, and what it taught is forgotten.
        """
        if not self._commits or len(self._commits[-1].shown.keys + self._keys) > MOST_KEYS:
            return ""
        shown, context, self._choices, lesson = self._commits.pop()
        self.memory.unlearn(lesson)
        self._go_on(context, shown.keys + self._keys, len(shown.keys) + self._cursor)
        return shown.text

    def commit(self, text: str) -> None:
        """Add text that the caller wrote, such as a prediction, to the context of the keys."""
        keys, cursor = self._keys, self._cursor
        self.reset(self._context + self._reader.window(text))
        self._replace(0, 0, keys)
        self._cursor = cursor

    def punctuate(self, key: str) -> str:
        """`commit` the Chinese form of a punctuation key, and return it."""
        mark = chinese_mark(key, self._context)
        self.commit(mark)
        return mark

    def predictions(self, count: int = 5) -> list[str]:
        """Return what may follow the committed text, if it ends in a word and no keys wait."""
        count = whole_number(count, "count", 1)
        if self._keys or not self._context[-1:].isalnum():
            return []
        found = self._lm.predict(self._reader.state(self._simplified(self._context)), count)
        return list(dict.fromkeys(self._written(candidate.text) for candidate in found))

    def add_word(self, word: str, pinyin: str | None = None) -> None:
        """Add to the user's dictionary. Without `pinyin` ("li kun"), any reading reaches it."""
        if not isinstance(word, str) or not isinstance(pinyin, str | None):
            raise InputError(f"Expected a word and its pinyin as text, not {(word, pinyin)!r:.60}.")
        self.memory.add([Entry(word, reading) for reading in self._read(word, pinyin)])

    def import_words(self, path: str | os.PathLike[str], encoding: str = "utf-8") -> int:
        """Import a list of words, or a text dictionary of Rime or libime, and return how many.

        They are offered and compete with the model's words. Only a choice puts one first.
        """
        count = import_words(self.memory, self._lm, path, encoding)
        self.memory.codes()  # Indexing takes longer than a key may.
        return count

    def forget(self, word: str) -> bool:
        """Remove a learned, added or imported word, and return whether it was remembered."""
        self._commits = [commit._replace(lesson=[]) for commit in self._commits]
        forms = {string(word, "word")}
        if self.traditional:
            used = (entry.text for entry in self.memory.entries() if entry.uses)
            forms |= {
                text for text in used if len(text) == len(word) and self._written(text) == word
            }
            forms.add(self._simplified(word))
        return sum(map(self.memory.forget, forms)) > 0

    def _go_on(self, context: str, keys: str, cursor: int) -> None:
        self._context = self._reader.window(context)
        self._keys, self._cursor = keys, cursor
        if self._search:
            # Its beams refer back to it. Left to the cycle collector, they would delay later keys.
            self._search.lattice.nodes.clear()
        self._search = None
        self._candidates: Candidates | None = None
        self._basis: object = None
        self._listed: list[Listed] = []

    def _replace(self, start: int, end: int, keys: str) -> None:
        self._keys = self._keys[:start] + keys + self._keys[end:]
        self._cursor, self._candidates, self._listed = start + len(keys), None, []

    def _found(self) -> Candidates:
        """Bring the search up to the keys, from the first that has changed."""
        self.memory.refresh()
        basis = self.memory, self.memory.revision, self.traditional, self.emoji
        if self._search is None or basis != self._basis:
            lattice = Lattice(self._tables, self._speller, self.memory)
            state = self._reader.state(self._simplified(self._context))
            self._search = Search(self._tables, lattice, state, self._mark)
            self._basis, self._candidates = basis, None
        if self._candidates is None:
            lattice, keys = self._search.lattice, self._keys
            if not keys.startswith(lattice.typed):
                same = takewhile(bool, map(operator.eq, keys, lattice.typed))
                lattice.truncate(sum(same))
            for key in keys[len(lattice.typed) :]:
                lattice.push(key)
            self._candidates = found = Candidates(self._search, self.memory)
            self._listed, self._unlisted = [], self._listing(found)
        return self._candidates

    def _list(self, count: int, *, refresh: bool = True) -> list[Listed]:
        """Return the list, which has at least `count` candidates if there are so many."""
        if self._keys:
            if refresh or not self._listed:
                self._found()
            self._listed += islice(
                self._unlisted, min(max(0, count - len(self._listed)), sys.maxsize)
            )
        return self._listed

    def _listing(self, found: Candidates) -> Iterator[Listed]:
        names = emoji_by_name() if self.emoji else {}

        def with_emoji() -> Iterator[Listed]:
            symbols: list[str] = []
            for place, listed in enumerate(_distinct(self._shown(found.listing())), 1):
                yield listed
                if listed.own and listed.own.keys == self._keys:
                    symbols += names.get(listed.own.text, ())
                while symbols and place >= BEFORE_EMOJI:
                    yield _emoji(symbols.pop(0), self._keys)
            yield from (_emoji(symbol, self._keys) for symbol in symbols)

        def with_keys(listed: Iterator[Listed]) -> Iterator[Listed]:
            yield from islice(listed, FIRST_PAGE - 1)
            yield Listed(found.as_typed(), found.as_typed())
            yield from listed

        return _distinct(with_keys(_distinct(with_emoji())))

    def _shown(self, candidates: Iterable[PinyinCandidate]) -> Iterator[Listed]:
        """Yield each candidate, and after it a lone character's other traditional forms."""
        for candidate in candidates:
            yield self._show(candidate)
            if self.traditional and not self._tables.is_traditional:
                for variant in TRADITIONAL_VARIANTS.get(candidate.text, ""):
                    yield Listed(candidate._replace(text=variant), None)

    def _show(self, candidate: PinyinCandidate) -> Listed:
        if not self.traditional:
            return Listed(candidate, candidate)
        return Listed(candidate._replace(text=self._written(candidate.text)), candidate)

    def _written(self, text: str) -> str:
        return convert_script(text, "traditional") if self.traditional else text

    def _simplified(self, text: str) -> str:
        """Return written text in the script of the model."""
        is_converted = self.traditional and not self._tables.is_traditional
        return convert_script(text, "simplified") if is_converted else text

    def _mark(self, keys: str) -> str:
        """Return the text of the last of some keys, which is neither a letter nor a digit."""
        if not self._chinese_punctuation or keys[-1] in SEPARATORS:
            return keys[-1]
        before = self._context
        for key in keys[:-1]:
            before += chinese_mark(key, before) if key == '"' else key
        return chinese_mark(keys[-1], before)

    def _read(self, word: str, pinyin: str | None) -> list[str]:
        readings = self._tables.readings
        if pinyin is None:
            if not has_han(word) or not (found := readings.of_word(word)):
                raise InputError(f"{word!r:.60} has no known reading. Give its pinyin.")
            return found
        plain = plain_pinyin("".join(map(fold_key, pinyin)))
        parts = plain.split()
        if han_runs().fullmatch(word):
            if len(parts) != len(word) or not all(part in readings.spans for part in parts):
                if found := readings.spelled(word, "".join(parts)):
                    return found
                raise InputError(
                    f"{pinyin!r:.60} is not one syllable for each character of {word!r:.60}. "
                    'Write it as in "li kun".'
                )
        elif not (plain.isascii() and "".join(parts).isalnum()):
            raise InputError(f'{pinyin!r:.60} is not letters. Write it as in "t xu".')
        return [plain]


def _emoji(symbol: str, keys: str) -> Listed:
    return Listed(PinyinCandidate(symbol, keys, ("",) * len(symbol)), None)


def _distinct(candidates: Iterable[Listed]) -> Iterator[Listed]:
    seen = set()
    for listed in candidates:
        if listed.shown.text not in seen:
            seen.add(listed.shown.text)
            yield listed
