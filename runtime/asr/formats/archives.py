"""Files of `key value` lines: Kaldi's and ESPnet's N-best folders, and references.

The files of a folder are joined in a temporary database, so they may be of any order and size.
"""

import re
import sqlite3
from collections.abc import Iterator
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple, Self

from ...errors import InputError
from ..transcripts import LOWEST_SCORE, Hypothesis, Utterance
from .fields import Place, numbered_lines

_ESPNET_FILES = ["text", "score"]
# The names that Kaldi's scripts give the words, the acoustic costs and the LM costs.
_KALDI_FILES = [
    ["words_text", "text"],
    ["acwt", "ac_cost", "acoustic_cost"],
    ["lmwt.withlm", "lm_cost", "lmwt"],
]
_KEY = re.compile(r"(.+)-([0-9]{1,9})")
_TENSOR = re.compile(r"tensor\(([^,()]*)(?:, *\w+=.*)?\)")
# The files that are read from a folder.
FOLDER_FILES = frozenset(chain(_ESPNET_FILES, *_KALDI_FILES))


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


def _require(entries: dict[str, Entry], kinds: list[str], key: str) -> list[Entry]:
    """Return one hypothesis's entries of these kinds, if it has them all."""
    for kind in kinds:
        if kind not in entries:
            place = next(iter(entries.values())).place
            raise place.error(f"{key!r:.60} has no line in the file `{kind}` beside this one.")
    return [entries[kind] for kind in kinds]


def rank_folders(folder: Path) -> list[tuple[int, Path]]:
    """Return each ESPnet rank's folder, from `folder` itself or else from its jobs' folders."""
    for jobs in ("", "output.*/", "logdir/output.*/"):
        paths = [p for p in folder.glob(f"{jobs}*best_recog") if _rank(p).isdecimal()]
        if paths:
            paths.sort(key=lambda p: (len(p.parent.name), p.parent.name, int(_rank(p))))
            return [(int(_rank(path)), path) for path in paths]
    return []


def read_espnet(folder: Path, encoding: str) -> Iterator[Utterance]:
    """Yield the utterances of `1best_recog/`, `2best_recog/`… Any rank may lack any of them."""
    with Archives() as archives:
        for rank, path in rank_folders(folder):
            for kind in _ESPNET_FILES:
                for name, entry in read_archive(path / kind, encoding):
                    archives.add(name, entry, rank, kind)
        for name, ranks in archives.utterances():
            hypotheses = []
            for rank, entries in ranks.items():
                text, score = _require(entries, _ESPNET_FILES, name)
                tensor = _TENSOR.fullmatch(score.value)
                number = score.place.score(tensor[1] if tensor else score.value)
                hypotheses.append(Hypothesis(text.place.text(text.value), number, {"rank": rank}))
            yield Utterance(name, hypotheses)


def _rank(path: Path) -> str:
    return path.name.removesuffix("best_recog")


def read_kaldi(
    folder: Path, encoding: str, acoustic_scale: float, symbols: Path | None
) -> Iterator[Utterance]:
    """Yield the utterances of `folder`, or of the `archives.N` folders in it.

    With `symbols`, a text that is all numbers is looked up there.
    """
    table = None if symbols is None else read_symbols(symbols, encoding)
    jobs = sorted(folder.glob("archives.*"), key=lambda path: (len(path.name), path.name))
    with Archives() as archives:
        kinds = [_find((jobs or [folder])[0], names) for names in _KALDI_FILES]
        for path in (job / kind for job in jobs or [folder] for kind in kinds):
            for key, entry in read_archive(path, encoding):
                if not (parts := _KEY.fullmatch(key)):
                    raise entry.place.error(f"the key {key!r:.60} should end in a rank, as utt-1.")
                archives.add(parts[1], entry, int(parts[2]), path.name)
        for name, ranks in archives.utterances():
            hypotheses = []
            for rank, entries in ranks.items():
                words, *costs = _require(entries, kinds, f"{name}-{rank}")
                acoustic, lm = (cost.place.score(cost.value, "the cost") for cost in costs)
                score = max(-(acoustic_scale * acoustic + lm), LOWEST_SCORE)
                text = words.place.text(words.value)
                if table and all(map(str.isdecimal, numbers := text.split())):
                    if missing := [number for number in numbers if number not in table]:
                        raise words.place.error(f"{symbols} has no word {missing[0]:.20}.")
                    text = " ".join(filter(None, map(table.get, numbers)))
                hypotheses.append(Hypothesis(text, score, {"rank": rank}))
            yield Utterance(name, hypotheses)


def read_symbols(path: Path, encoding: str) -> dict[str, str]:
    """Return the word for each number in Kaldi's `words.txt`. Number 0 stands for no word."""
    words = {}
    for place, line in numbered_lines(path, encoding):
        match line.split():
            case [word, number] if number.isdecimal():
                words[number] = word
            case _:
                raise place.error("expected a word and its number, as in Kaldi's words.txt.")
    return words | {"0": ""}


def _find(folder: Path, names: list[str]) -> str:
    for name in names:
        if (folder / name).is_file():
            return name
    raise InputError(
        f"{folder} has no file called {' or '.join(names)}, as Kaldi's lists need, no folder "
        "called 1best_recog, as ESPnet's do, and no lattices called *.lat, *.slf or lat.*."
    )


def read_references(path: Path, encoding: str = "utf-8") -> dict[str, str]:
    """Return the text of each id in a file of `id text` lines."""
    references: dict[str, str] = {}
    for name, (place, text) in read_archive(path, encoding):
        if name in references:
            raise place.error(f"{name!r:.60} is listed twice. Keep one of its lines.")
        references[name] = place.text(text)
    return references


def with_references(
    utterances: Iterator[Utterance], path: Path, encoding: str
) -> Iterator[Utterance]:
    """Yield the utterances with their references from a file of `id text` lines, of any size."""
    read = matched = False
    with Archives() as archives:
        for name, entry in read_archive(path, encoding):
            entry.place.text(entry.value)
            archives.add(name, entry)
        for utterance in utterances:
            reference = archives.value(utterance.id)
            read, matched = True, matched or reference is not None
            yield utterance if reference is None else utterance._replace(reference=reference)
    if read and not matched:
        raise InputError(
            f"No line of {path} begins with the id of an utterance, such as {utterance.id!r:.60}. "
            "Each line should be an id, a space and the reference."
        )


def has_kaldi_lists(folder: Path) -> bool:
    """Whether `folder` has the acoustic costs of Kaldi's N-best lists, or a job in it has."""
    return any(any(folder.glob(job + n)) for job in ("", "archives.*/") for n in _KALDI_FILES[1])
