"""Joining files of `key value` lines, whatever their order and size."""

import sqlite3
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple, Self

from .fields import Place, numbered_lines


class Entry(NamedTuple):
    """A line of an archive."""

    place: Place
    value: str


def read_archive(path: Path, encoding: str) -> Iterator[tuple[str, Entry]]:
    """Yield each line's key, and the rest of it, which may be empty."""
    for place, line in numbered_lines(path, encoding):
        key, *value = line.strip().split(maxsplit=1)
        yield key, Entry(place, "".join(value))


class Archives:
    """Entries by utterance, rank and kind, in a database that spills to a temporary file."""

    def __init__(self) -> None:
        # A generator may be finished by another thread than began it.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._paths: dict[Path | str, int] = {}
        self._database.executescript(
            """
            CREATE TABLE utterances (id PRIMARY KEY);
            CREATE TABLE entries (id, rank, kind, file, line, value, PRIMARY KEY (id, rank, kind));
            """
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def add(self, name: str, entry: Entry, rank: int = 0, kind: str = "") -> None:
        """Store an entry of the utterance `name`."""
        place, value = entry
        row = name, rank, kind, self._paths.setdefault(place.path, len(self._paths)), place.line
        try:
            self._database.execute("INSERT OR IGNORE INTO utterances VALUES (?)", [name])
            self._database.execute("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?)", [*row, value])
        except sqlite3.IntegrityError:
            raise place.error(f"{name!r:.60} is listed twice. Keep one of its lines.") from None
        except sqlite3.Error as error:
            raise place.error(f"cannot be kept in the temporary folder: {error}.") from None

    def value(self, name: str) -> str | None:
        """Return the value that was added for `name`, if any."""
        key = name.encode(errors="replace").decode()  # SQLite refuses lone surrogates.
        row = self._database.execute("SELECT value FROM entries WHERE id = ?", [key]).fetchone()
        return None if row is None else str(row[0])

    def utterances(self) -> Iterator[tuple[str, dict[int, dict[str, Entry]]]]:
        """Yield each utterance's entries by rank and kind, in the order of first mention."""
        paths = list(self._paths)
        rows = self._database.execute(
            "SELECT id, rank, kind, file, line, value FROM utterances CROSS JOIN entries "
            "USING (id) ORDER BY utterances.rowid, rank"
        )
        for name, own in groupby(rows, itemgetter(0)):
            ranks: dict[int, dict[str, Entry]] = {}
            characters = 0
            for _, rank, kind, file, line, value in own:
                place = Place(paths[file], line)
                ranks.setdefault(rank, {})[kind] = Entry(place, value)
                characters += len(value)
                place.check_list(len(ranks), characters)
            yield name, ranks


def require(entries: dict[str, Entry], kinds: list[str], key: str) -> list[Entry]:
    """Return one hypothesis's entries of these kinds, if it has them all."""
    for kind in kinds:
        if kind not in entries:
            place = next(iter(entries.values())).place
            raise place.error(f"{key!r:.60} has no line in the file `{kind}` beside this one.")
    return [entries[kind] for kind in kinds]
