"""The entries of a user's words, and the file that keeps them. docs/pinyin.md gives its format."""

import errno
import json
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError
from ..files.atomic import remove_leftovers, write_atomically
from ..files.lines import read_whole

FORMAT, VERSION = "lmtool user words", 2
LONGEST_TEXT = 64
MOST_ENTRIES, MOST_IMPORTED = 200_000, 500_000
MOST_BYTES = 32 << 20
MOST_USES = (1 << 53) - 1  # what any reader of JSON holds exactly
LOCK_SECONDS = 10
_ADVICE = "Repair it, or move it away to start afresh."
_BEFORE_IMPORTED = b',\n"imported": '
_SYLLABLES = re.compile("(?:(?:[zcs]h|[b-df-hj-np-tw-z]|(?=[aeo]))[aeiouv]{1,3}(?:ng?|r)? )+")

Key = tuple[str, str, str]


class Entry(NamedTuple):
    """A phrase with its `pinyin`, a plain word, or a word that came `after` another."""

    text: str
    pinyin: str = ""  # syllables with spaces between, or any letters: "li kun", "t xu"
    after: str = ""  # in lower case
    uses: int = 1  # 0 for an imported word
    added: bool = False

    @property
    def key(self) -> Key:
        return self.text.lower(), self.pinyin, self.after

    @property
    def is_word(self) -> bool:
        return not (self.pinyin or self.after)

    @property
    def group(self) -> tuple[str, str]:
        """Its first syllable, the word before it, or its first letter."""
        if self.pinyin:
            return "pinyin", self.pinyin.partition(" ")[0]
        return ("after", self.after) if self.after else ("letter", self.text.lower()[0])

    @property
    def code(self) -> str:
        """What reaches it in pinyin input: syllables, each with a space after it ("li kun "), or
        else letters that are typed as they stand ("txu")."""
        spaced = self.pinyin + " "
        return spaced if _SYLLABLES.fullmatch(spaced) else self.pinyin.replace(" ", "")

    @property
    def is_regular(self) -> bool:
        """Whether it has a syllable for each character, or none, as version 1 demands."""
        return not self.pinyin or self.pinyin.count(" ") + 1 == len(self.text)

    def mentions(self, word: str) -> bool:
        """Whether it would bring `word` back. The learned characters of a name would."""
        if self.pinyin and not self.added and not self.text.isascii():
            return self.text in word or (len(word) > 1 and word in self.text)
        return bool(word) and word.lower() in (self.text.lower(), self.after)

    def is_valid(self) -> bool:
        return (
            tuple(map(type, self)) == (str, str, str, int, bool)
            and 0 < len(self.text.strip()) <= len(self.text) <= LONGEST_TEXT
            and len(self.after) <= LONGEST_TEXT
            and len(self.pinyin) <= 7 * LONGEST_TEXT
            # A joiner holds the parts of an emoji together.
            and (self.text.replace("\u200d", "") + self.pinyin + self.after).isprintable()
            and (0 if self.added else 1) <= self.uses <= MOST_USES
        )


class UserFile:
    """Readable by its owner alone, and replaced in one step."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (that one may raise)
        self._seen: tuple[int, int, int] | None = None
        self._refusal: tuple[tuple[int, int, int] | None, str] = None, ""
        # The imported words are many and seldom change, so they are kept with their JSON.
        self._imported: tuple[tuple[Entry, ...], bytes] = (), b"[]"

    def has_changed(self) -> bool:
        """Whether the file differs from the one that was last read or written."""
        return self._stamp() != self._seen

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Wait for other programs to end their changes, and make them wait for ours."""
        from filelock import FileLock

        path = self._path.resolve()
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = FileLock(path.with_name(f".{path.name}.lock"), LOCK_SECONDS, mode=0o600)
        with lock.acquire(poll_interval=0.002):
            yield

    def read(self) -> tuple[list[Entry], tuple[Entry, ...]]:
        """Return the entries and the imported words. A missing or empty file has none."""
        stamp = self._stamp()
        if stamp and stamp == self._refusal[0]:  # Every key asks again.
            raise InputError(self._refusal[1])
        text = read_whole(self._path, MOST_BYTES) if stamp else ""
        try:
            found = self._parse(text) if text.strip() else ([], ())
        except InputError as error:
            self._refusal = stamp, str(error)
            raise
        self._seen = stamp
        return found

    def write(self, entries: list[Entry], imported: tuple[Entry, ...]) -> None:
        """Write the oldest version that can hold the words, which most programs can read."""
        version = VERSION if imported or not all(entry.is_regular for entry in entries) else 1
        rows = json.dumps(entries, ensure_ascii=False)
        data = f'{{"format": "{FORMAT}", "version": {version}, "entries": {rows}'.encode()
        if imported is not self._imported[0]:
            self._imported = imported, _encode([entry[:2] for entry in imported])
        data += (_BEFORE_IMPORTED + self._imported[1] if imported else b"") + b"}\n"
        if len(data) > MOST_BYTES:  # It could not be read again.
            raise OSError(errno.EFBIG, f"Over {MOST_BYTES >> 20} MB of words", str(self._path))
        write_atomically(self._path, data, mode=0o600)
        self._seen = self._stamp()

    def remove_leftovers(self) -> None:
        """Delete what a crash in mid-save left behind, which may hold a word to be forgotten."""
        path = self._path.resolve()
        remove_leftovers(path.parent, path.name)

    def _stamp(self) -> tuple[int, int, int] | None:
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return None
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{self._path} is not a file. To store nothing, name no user file.")
        return status.st_size, status.st_mtime_ns, status.st_ino

    def _parse(self, text: str) -> tuple[list[Entry], tuple[Entry, ...]]:
        # Most saves leave the imported words as they were, and those need no second parsing.
        ending = (_BEFORE_IMPORTED + self._imported[1] + b"}\n").decode()
        is_known = text.endswith(ending)
        try:
            data = json.loads(text[: -len(ending)] + ', "imported": []}' if is_known else text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{self._path} is damaged or not JSON: {error}. {_ADVICE}") from None
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise InputError(f"{self._path} is not an lmtool user file. Name another file.")
        version, rows, words = data.get("version"), data.get("entries"), data.get("imported", [])
        if isinstance(version, int) and version > VERSION:
            raise InputError(
                f"{self._path} has version {version}, newer than the {VERSION} that this lmtool "
                "reads. Upgrade lmtool."
            )
        if version not in (1, 2) or not isinstance(rows, list) or not isinstance(words, list):
            raise InputError(f"{self._path} lacks its version or its entries. {_ADVICE}")
        for listed, most in (rows, MOST_ENTRIES), (words, MOST_IMPORTED):
            if len(listed) > most:
                raise InputError(f"{self._path} has over {most:,} entries. {_ADVICE}")
        entries = list(self._checked(rows, (), "entry", regular=version == 1))
        if not is_known and (encoded := _encode(words)) != self._imported[1]:
            imported = self._checked(words, ("", 0, True), "imported word", regular=False)
            self._imported = tuple(imported), encoded
        return entries, self._imported[0]

    def _checked(
        self, rows: list[Any], rest: tuple[Any, ...], kind: str, *, regular: bool
    ) -> Iterator[Entry]:
        """Yield each row as an entry, whose last fields are `rest`."""
        for number, row in enumerate(rows, 1):
            fits = isinstance(row, list) and len(row) + len(rest) == len(Entry._fields)
            entry = Entry(*row, *rest) if fits else Entry("")
            if not entry.is_valid() or (regular and not entry.is_regular):
                raise InputError(f"{self._path} has a damaged {kind}, number {number}. {_ADVICE}")
            yield entry


def _encode(rows: list[Any]) -> bytes:
    return json.dumps(rows, ensure_ascii=False).encode(errors="replace")
