"""What one user has chosen and added, for pinyin and for completion alike."""

import warnings
from collections.abc import Collection, Iterable
from itertools import count, islice
from os import PathLike

from ..errors import InputError
from .user_file import LONGEST_TEXT, MOST_ENTRIES, MOST_USES, Entry, UserFile

# How many choices a word that was added on purpose counts as.
ADDED_USES = 3
USUAL_LIMIT = 10_000


class UserMemory:
    """At most `limit` entries. The one unused for longest makes room, but never an added word.

    With a `path`, every change is saved at once. Without one, nothing is stored anywhere.
    By default the limit is 10,000, unless the file already holds more.
    """

    def __init__(
        self, path: str | PathLike[str] | None = None, *, limit: int | None = None
    ) -> None:
        if limit is not None and not 1 <= limit <= MOST_ENTRIES:
            raise InputError(f"limit must be from 1 to {MOST_ENTRIES:,}, not {limit}.")
        self._limit, self._is_limited = limit or USUAL_LIMIT, limit is not None
        self._file = None if path is None else UserFile(path)
        self._unsaved = False
        self._replace([])
        self._refresh()

    def __len__(self) -> int:
        return len(self._entries)

    def entries(self) -> list[Entry]:
        """Return every entry, the most recently used last."""
        return list(self._entries.values())

    def group(self, name: tuple[str, str]) -> Collection[Entry]:
        """Return the entries whose `Entry.group` is `name`, the most recently used last."""
        return self._groups.get(name, {}).values()

    def get(self, entry: Entry) -> Entry | None:
        """Return what is remembered of an entry."""
        return self._entries.get(entry.key)

    def recency(self, entry: Entry) -> int:
        """Return a number that is higher for an entry that was used later."""
        return self._times.get(entry.key, -1)

    def learn(self, entries: Iterable[Entry]) -> None:
        """Count a use of each entry. A failed save only warns, so that typing can go on."""
        if entries := [entry for entry in entries if entry.is_valid()]:
            try:
                self._refresh()
            except (InputError, OSError) as error:
                warnings.warn(f"Nothing is learned: {error}", stacklevel=3)
                return
            self._count(entries)
            try:
                self._save()
            except OSError as error:
                warnings.warn(f"What was learned is not saved: {error}", stacklevel=3)

    def add(self, entries: Iterable[Entry]) -> None:
        """Put entries in the user's dictionary, where they stay until they are forgotten."""
        entries = [entry._replace(uses=ADDED_USES, added=True) for entry in entries]
        if not all(entry.is_valid() for entry in entries):
            raise InputError(f"A word must have 1 to {LONGEST_TEXT} printable characters.")
        self._refresh()
        added = {entry.key for entry in (*self._entries.values(), *entries) if entry.added}
        if len(added) > self._limit:
            raise InputError(f"The user dictionary is full at {self._limit:,} words. Forget some.")
        self._count(entries)
        self._save()

    def forget(self, word: str) -> bool:
        """Remove every entry that mentions a word, and return whether there was any."""
        self._refresh()
        kept = [entry for entry in self._entries.values() if not entry.mentions(word)]
        found = len(kept) < len(self._entries)
        self._keep(kept)
        return found

    def clear(self) -> None:
        """Forget everything."""
        self._refresh()
        self._keep([])

    def _keep(self, entries: list[Entry]) -> None:
        if len(entries) < len(self._entries) or self._unsaved:
            self._replace(entries)
            self._save()
        if self._file:
            self._file.remove_leftovers()

    def _count(self, entries: list[Entry]) -> None:
        for entry in entries:
            if old := self.get(entry):
                self._remove(old)
                uses = min(old.uses + entry.uses, MOST_USES)
                entry = entry._replace(uses=uses, added=old.added or entry.added)
            self._insert(entry)
        learned = (entry for entry in self._entries.values() if not entry.added)
        for oldest in list(islice(learned, max(0, len(self._entries) - self._limit))):
            self._remove(oldest)

    def _insert(self, entry: Entry) -> None:
        self._entries[entry.key] = self._groups.setdefault(entry.group, {})[entry.key] = entry
        self._times[entry.key] = next(self._clock)
        self.word_uses += entry.uses * entry.is_word

    def _remove(self, entry: Entry) -> None:
        del self._entries[entry.key], self._times[entry.key], self._groups[entry.group][entry.key]
        if not self._groups[entry.group]:
            del self._groups[entry.group]
        self.word_uses -= entry.uses * entry.is_word

    def _replace(self, entries: list[Entry]) -> None:
        self._entries: dict[tuple[str, str, str], Entry] = {}
        self._groups: dict[tuple[str, str], dict[tuple[str, str, str], Entry]] = {}
        self._times: dict[tuple[str, str, str], int] = {}
        self._clock = count()
        self.word_uses = 0  # of the entries that are plain words
        self._count(entries)

    def _refresh(self) -> None:
        """Take in what another program has saved, so that our next save does not undo it."""
        if self._file and self._file.has_changed():
            entries = self._file.read()
            if len(entries) > self._limit and not self._is_limited:
                self._limit = (
                    MOST_ENTRIES  # Its owner chose a higher limit, which it does not hold.
                )
            self._replace(entries)

    def _save(self) -> None:
        if self._file:
            self._unsaved = True
            self._file.write(self.entries())
            self._unsaved = False
