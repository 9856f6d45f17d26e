"""The user's file, and the entries that it holds. docs/input-methods.md gives the format."""

import errno
import json
import os
import stat
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..files.atomic import remove_leftovers, write_atomically
from ..files.lines import read_whole

FORMAT, VERSION = "lmtool user words", 1
LONGEST_TEXT = 64
MOST_ENTRIES = 200_000
MOST_BYTES = 32 << 20
MOST_USES = (1 << 53) - 1  # what any reader of JSON holds exactly
_ADVICE = "Repair it, or move it away to start afresh."


class Entry(NamedTuple):
    """A Chinese phrase with its `pinyin`, a plain word, or a word that came `after` another."""

    text: str
    pinyin: str = ""  # a syllable for each character, with spaces between
    after: str = ""  # in lower case
    uses: int = 1
    added: bool = False

    @property
    def key(self) -> tuple[str, str, str]:
        return self.text.lower(), self.pinyin, self.after

    @property
    def is_word(self) -> bool:
        return not (self.pinyin or self.after)

    @property
    def group(self) -> tuple[str, str]:
        """What it is looked up by: its first syllable, the word before, or its first letter."""
        if self.pinyin:
            return "pinyin", self.pinyin.partition(" ")[0]
        return ("after", self.after) if self.after else ("letter", self.text.lower()[0])

    def mentions(self, word: str) -> bool:
        """Whether it would bring `word` back. The learned characters of a name would."""
        if self.pinyin and not self.added:
            return self.text in word or (len(word) > 1 and word in self.text)
        return bool(word) and word.lower() in (self.text.lower(), self.after)

    def is_valid(self) -> bool:
        return (
            tuple(map(type, self)) == (str, str, str, int, bool)
            and 0 < len(self.text.strip()) <= len(self.text) <= LONGEST_TEXT
            and len(self.after) <= LONGEST_TEXT
            and (self.text + self.pinyin + self.after).isprintable()
            and (not self.pinyin or self.pinyin.count(" ") + 1 == len(self.text))
            and 0 < self.uses <= MOST_USES
        )


class UserFile:
    """Readable by its owner alone, and replaced in one step."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (that one may raise)
        self._seen: tuple[int, int, int] | None = None

    def has_changed(self) -> bool:
        """Whether the file differs from the one that was last read or written."""
        return self._stamp() != self._seen

    def read(self) -> list[Entry]:
        """Return the entries, the most recently used last. A missing or empty file has none."""
        stamp = self._stamp()
        text = read_whole(self._path, MOST_BYTES) if stamp else ""
        entries = self._parse(text) if text.strip() else []
        self._seen = stamp
        return entries

    def write(self, entries: list[Entry]) -> None:
        rows = json.dumps(entries, ensure_ascii=False)
        data = f'{{"format": "{FORMAT}", "version": {VERSION}, "entries": {rows}}}\n'.encode()
        if len(data) > MOST_BYTES:  # It could not be read again.
            raise OSError(errno.EFBIG, f"Over {MOST_BYTES >> 20} MB of words", str(self._path))
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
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

    def _parse(self, text: str) -> list[Entry]:
        try:
            data = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{self._path} is damaged or not JSON: {error}. {_ADVICE}") from None
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise InputError(f"{self._path} is not an lmtool user file. Name another file.")
        version, rows = data.get("version"), data.get("entries")
        if isinstance(version, int) and version > VERSION:
            raise InputError(
                f"{self._path} has version {version}, newer than the {VERSION} that this lmtool "
                "reads. Upgrade lmtool."
            )
        if version != VERSION or not isinstance(rows, list):
            raise InputError(f"{self._path} lacks its version or its entries. {_ADVICE}")
        if len(rows) > MOST_ENTRIES:
            raise InputError(f"{self._path} has over {MOST_ENTRIES:,} entries. {_ADVICE}")
        for number, row in enumerate(rows, 1):
            if not (isinstance(row, list) and len(row) == 5 and Entry(*row).is_valid()):
                raise InputError(f"{self._path} has a damaged entry, number {number}. {_ADVICE}")
        return [Entry(*row) for row in rows]
