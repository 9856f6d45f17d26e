"""What one user has chosen, added and imported, for pinyin and for completion alike."""

import os
import re
import sys
import threading
import unicodedata
import warnings
from bisect import bisect_left, insort
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from heapq import nlargest
from itertools import chain, count, islice

from ..arguments import whole_number
from ..errors import InputError
from .user_file import (
    LONGEST_TEXT,
    MOST_ENTRIES,
    MOST_IMPORTED,
    MOST_USES,
    Entry,
    Key,
    UserFile,
)

USUAL_LIMIT = 10_000
ADDED_USES = 3  # how many choices a word that was added on purpose counts as


def fold(text: str) -> str:
    """Return `text` in lower case and without accents: `Zoë` is `zoe`."""
    if text.isascii():
        return text.lower()
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text.lower()))


# Each entry that one `learn` counted, with what was remembered of it before, and when that was.
Lesson = list[tuple[Entry, Entry | None, int]]


class WordIndex:
    """Entries by a name of theirs, which can also be searched by its beginning."""

    def __init__(self, name: Callable[[Entry], str], entries: Iterable[Entry]) -> None:
        """An entry whose name is empty is left out."""
        self._name = name
        self.entries: dict[str, list[Entry]] = {}
        for entry in entries:
            self.entries.setdefault(name(entry), []).append(entry)
        self.entries.pop("", None)
        self._names = sorted(self.entries)

    def add(self, entry: Entry) -> None:
        if name := self._name(entry):
            if name not in self.entries:
                insort(self._names, name)
            self.entries[name] = [*self.entries.get(name, ()), entry]

    def remove(self, entry: Entry) -> None:
        if name := self._name(entry):
            self.entries[name] = [other for other in self.entries[name] if other != entry]
            if not self.entries[name]:
                del self._names[bisect_left(self._names, name)], self.entries[name]

    def first_from(self, name: str) -> str:
        """Return the first name that does not sort before `name`, or nothing."""
        place = bisect_left(self._names, name)
        return "".join(self._names[place : place + 1])

    def beginning(self, prefix: str) -> Iterator[Entry]:
        """Yield the entries whose name begins with `prefix`."""
        low, high = (bisect_left(self._names, prefix + tail) for tail in ("", "\U0010ffff"))
        for name in self._names[low:high]:
            yield from self.entries.get(name, ())


def _by_code(entry: Entry) -> str:
    return entry.code


def _by_text(entry: Entry) -> str:
    return "" if entry.after else fold(entry.text)


class UserMemory:
    """At most `limit` entries. The one unused for longest makes room, but never an added word.

    With a `path`, every change is saved at once. Without one, nothing is stored anywhere.
    By default the limit is 10,000, unless the file already holds more. Threads may share a
    memory, and processes a file.

    Attributes:
        imported: The imported words, which do not count towards `limit`.
        revision: A number that changes whenever the contents do.
        word_uses: The sum of the uses of the plain words.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None = None, *, limit: int | None = None
    ) -> None:
        if (
            limit is not None
            and not 1 <= whole_number(limit, "limit", -sys.maxsize) <= MOST_ENTRIES
        ):
            raise InputError(f"limit must be from 1 to {MOST_ENTRIES:,}, not {limit}.")
        self._limit, self._is_limited = limit or USUAL_LIMIT, limit is not None
        self._file = None if path is None else UserFile(path)
        self._lock = threading.RLock()
        self._clock = count()
        self._unsaved = False
        self.revision = 0
        self._replace([])
        self._replace_imported(())
        self._read()

    def __len__(self) -> int:
        return len(self._entries) + len(self.imported)

    def entries(self) -> list[Entry]:
        """Return the imported words and then every other entry, the most recently used last."""
        return [*self.imported, *self._entries.values()]

    def group(self, name: tuple[str, str]) -> Collection[Entry]:
        """Return the used entries whose `Entry.group` is `name`, the most recently used last."""
        return list(self._groups.get(name, {}).values())

    def get(self, entry: Entry) -> Entry | None:
        """Return what is remembered of the uses of an entry."""
        return self._entries.get(entry.key)

    def recency(self, entry: Entry) -> int:
        """Return a number that is higher for an entry that was used later."""
        return self._times.get(entry.key, -1)

    def words(self, prefix: str, limit: int = 50) -> list[Entry]:
        """Return words that begin with `prefix`, whatever the case and accents, most used first."""
        used, imported = (index.beginning(fold(prefix)) for index in self._indexes(_by_text))
        found = nlargest(limit, used, key=lambda entry: (entry.uses, self.recency(entry)))
        return found + list(islice(imported, limit - len(found)))

    def knows(self, word: str) -> bool:
        """Whether the user has learned, added or imported a word, whatever its case and accents."""
        return any(fold(word) in index.entries for index in self._indexes(_by_text))

    def codes(self) -> tuple[WordIndex, WordIndex]:
        """Return the used and the imported entries, by `Entry.code`."""
        return self._indexes(_by_code)

    def refresh(self) -> None:
        """Take in what another program has saved. A damaged file is reported by the next change."""
        if self._file:
            with self._lock, suppress(InputError, OSError):
                self._read()

    def learn(self, entries: Iterable[Entry]) -> Lesson:
        """Count a use of each entry. A failed save only warns, so that typing can go on."""
        lesson: Lesson = []
        if entries := [entry for entry in entries if entry.is_valid()]:
            try:
                with self._changing():
                    lesson = [(entry, self.get(entry), self.recency(entry)) for entry in entries]
                    self._count(entries)
                    self._save()
            except (InputError, OSError) as error:
                trouble = "What was learned is not saved" if lesson else "Nothing is learned"
                warnings.warn(f"{trouble}: {error}", stacklevel=3)
        return lesson

    def unlearn(self, lesson: Lesson) -> None:
        """Take back what `learn` returned. A failed save only warns."""
        if not lesson:
            return
        try:
            with self._changing():
                timed = {key: (self._times[key], entry) for key, entry in self._entries.items()}
                for entry, old, time in lesson:
                    if timed.pop(entry.key, None) and old:
                        timed[entry.key] = time, old
                self._replace(sorted(timed.values()))
                self._save()
        except (InputError, OSError) as error:
            warnings.warn(f"What was unlearned is not saved: {error}", stacklevel=3)

    def add(self, entries: Iterable[Entry]) -> None:
        """Put entries in the user's dictionary, where they stay until they are forgotten."""
        entries = [entry._replace(uses=ADDED_USES, added=True) for entry in entries]
        if not all(entry.is_valid() for entry in entries):
            raise InputError(f"A word must have 1 to {LONGEST_TEXT} printable characters.")
        with self._changing():
            added = {entry.key for entry in (*self._entries.values(), *entries) if entry.added}
            if len(added) > self._limit:
                raise InputError(
                    f"The user dictionary is full at {self._limit:,} words. Forget some, or use "
                    "import_words for a long list."
                )
            self._count(entries)
            self._save()

    def add_imported(self, entries: Iterable[Entry]) -> None:
        """Keep valid entries of no uses as imported words: all of them in one save, or none."""
        with self._changing():
            before = self.imported
            merged = tuple(dict.fromkeys(chain(before, entries)))
            if len(merged) > MOST_IMPORTED:
                raise InputError(f"At most {MOST_IMPORTED:,} readings of words can be imported.")
            if self._file:
                self._file.write(list(self._entries.values()), merged)
            self._replace_imported(merged)

    def forget(self, word: str) -> bool:
        """Remove every entry that mentions a word, and return whether there was any."""
        return self._drop(lambda entry: entry.mentions(word))

    def clear(self) -> None:
        """Forget everything."""
        self._drop(lambda entry: True)

    def _drop(self, is_unwanted: Callable[[Entry], bool]) -> bool:
        with self._changing():
            size = len(self)
            for entry in list(filter(is_unwanted, self._entries.values())):
                self._remove(entry)
            if any(map(is_unwanted, self.imported)):
                self._replace_imported(tuple(e for e in self.imported if not is_unwanted(e)))
            if len(self) < size or self._unsaved:
                self._save()
            if self._file:
                self._file.remove_leftovers()
            return len(self) < size

    def _indexes(self, name: Callable[[Entry], str]) -> tuple[WordIndex, WordIndex]:
        """Each index is built when it is first asked for, since most programs need only one."""
        with self._lock:
            if name not in self._used_indexes:
                self._used_indexes[name] = WordIndex(name, self._entries.values())
            if name not in self._imported_indexes:
                self._imported_indexes[name] = WordIndex(name, self.imported)
            return self._used_indexes[name], self._imported_indexes[name]

    def _count(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if old := self.get(entry):
                self._remove(old)
                uses = min(old.uses + entry.uses, MOST_USES)
                entry = entry._replace(uses=uses, added=old.added or entry.added)
            self._insert(entry, next(self._clock))
        learned = (entry for entry in self._entries.values() if not entry.added)
        for oldest in list(islice(learned, max(0, len(self._entries) - self._limit))):
            self._remove(oldest)

    def _insert(self, entry: Entry, time: int) -> None:
        self._entries[entry.key] = self._groups.setdefault(entry.group, {})[entry.key] = entry
        self._times[entry.key] = time
        for index in self._used_indexes.values():
            index.add(entry)
        self.word_uses += entry.uses * entry.is_word
        self.revision += 1

    def _remove(self, entry: Entry) -> None:
        del self._entries[entry.key], self._times[entry.key], self._groups[entry.group][entry.key]
        if not self._groups[entry.group]:
            del self._groups[entry.group]
        for index in self._used_indexes.values():
            index.remove(entry)
        self.word_uses -= entry.uses * entry.is_word
        self.revision += 1

    def _replace(self, timed: Iterable[tuple[int, Entry]]) -> None:
        self._entries: dict[Key, Entry] = {}
        self._groups: dict[tuple[str, str], dict[Key, Entry]] = {}
        self._times: dict[Key, int] = {}
        self._used_indexes: dict[Callable[[Entry], str], WordIndex] = {}
        self.word_uses = 0
        self.revision += 1
        for time, entry in timed:
            self._insert(entry, time)

    def _replace_imported(self, imported: tuple[Entry, ...]) -> None:
        self.imported = imported
        self._imported_indexes: dict[Callable[[Entry], str], WordIndex] = {}
        self.revision += 1

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Keep other writers out, and take in what they have saved, which a save would undo."""
        with self._lock, self._file.locked() if self._file else nullcontext():
            self._read()
            yield

    def _read(self) -> None:
        if self._file and self._file.has_changed():
            entries, imported = self._file.read()
            if len(entries) > self._limit and not self._is_limited:
                self._limit = MOST_ENTRIES  # Its owner chose a higher limit than the usual one.
            self._replace([])
            self._count(entries)
            if imported is not self.imported:
                self._replace_imported(imported)

    def _save(self) -> None:
        if self._file:
            self._unsaved = True
            self._file.write(list(self._entries.values()), self.imported)
            self._unsaved = False
