"""The one place that decides how a corpus file is read, and gives its text as paragraphs."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from ..chunks import chunks
from ..errors import InputError
from ..files.lines import COMPRESSED_SUFFIXES, read_fragments, whole_lines
from . import records, transcripts
from .characters import compiled, drop_control
from .markup import read_html, read_markdown, strip_html
from .settings import Format, ReadingSettings
from .wrapping import join_lines, sections, unwrap

LONGEST_PARAGRAPH = 20_000  # characters
SUFFIXES: dict[str, Format] = {
    **{".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"},
    **{".csv": "csv", ".tsv": "tsv", ".parquet": "parquet"},
    **{".srt": "subtitles", ".vtt": "subtitles", ".sbv": "subtitles"},
    **{".ass": "subtitles", ".ssa": "subtitles"},
    **{
        ".html": "html",
        ".htm": "html",
        ".xhtml": "html",
        ".md": "markdown",
        ".markdown": "markdown",
    },
}
_NAMES = {
    **{"text": "plain text", "jsonl": "JSON Lines", "csv": "CSV", "tsv": "TSV"},
    **{"parquet": "Parquet", "subtitles": "subtitles", "kaldi": "Kaldi text", "html": "HTML"},
    **{"markdown": "Markdown", "chat": "a chat"},
}
_JUDGED_CHARACTERS, _JUDGED_LINES = 60_000, 300
_LAST_SENTENCE_END = re.compile(r"(?s).*(?:[a-z]{4}[.!?][\"”]? |[。！？][”」]?)")
_LAST_SPACE = re.compile(r"(?s).*\s")
_PAGE_START = r"(?i)\s*(?:<\?xml[^>]*>\s*)?<(?:!doctype html|html\b)"
_JSON_START = r'\s*+(?:\[\s*+)?\{\s*+"[^"]*"\s*:'
_MARKDOWN_BLOCK = r"#{1,6} \S|```"
_MARKDOWN_INLINE = r"`[^`]+`|^[-*] \w|^```"
# These are Markdown with no heading to confirm it.
_MARKDOWN_ALONE = r"\[[^][]+\]\([^\s()]*[./#][^\s()]+\)|(?<![\w*])\*\*\w[^*]*\*\*|^#{2,6} \w"

Fragments = Iterator[tuple[str, bool]]  # (text, whether it ends its line or paragraph)


@dataclass(frozen=True)
class FileReport:
    """How a file was read. Characters are counted without spaces, and in its text field alone."""

    path: str
    read_as: str
    characters: int
    kept: int

    @property
    def dropped(self) -> float:
        return max(0, 1 - self.kept / self.characters) if self.characters else 0

    def __str__(self) -> str:
        return f"{self.path}: read as {self.read_as}; cleaning removed {self.dropped:.1%}."


class Document:
    """A corpus file, which is read once, so that it may be a pipe.

    `verbatim` text is taken out of its format, but its lines are neither joined nor cleaned.
    `progress` is told how many bytes of the file have been read.
    """

    def __init__(
        self,
        path: Path,
        reading: ReadingSettings,
        *,
        verbatim: bool = False,
        progress: Callable[[int], None] = lambda done: None,
    ) -> None:
        self.path, self._reading, self._verbatim = path, reading, verbatim
        self.characters = 0  # in the whole file, once it has been read
        self._detail = ""
        self._joins = reading.unwrap == "yes" or (
            reading.unwrap == "auto" and reading.unit != "line"
        )
        self._paragraphs: Iterator[str] = filter(str.strip, self._read(progress))

    def __iter__(self) -> Iterator[str]:
        """Yield the stretches that no sentence crosses. None is blank."""
        return self._paragraphs

    def peek(self, characters: int) -> str:
        """Return about so much of the text that is to come, without using it up."""
        start = next(chunks(self._paragraphs, len, characters), [])
        self._paragraphs = chain(start, self._paragraphs)
        return "\n".join(start)

    def report(self, kept: int) -> FileReport:
        name = str(self.path).encode(errors="replace").decode()  # A name need not be UTF-8.
        return FileReport(name, _NAMES[self.format] + self._detail, self.characters, kept)

    def _read(self, progress: Callable[[int], None]) -> Iterator[str]:
        path, reading, field = self.path, self._reading, self._reading.text_field
        self.format: Format = reading.format
        if self.format == "auto":
            self.format = _format_by_name(path)
        if self.format == "parquet":
            return self._cells(*records.read_parquet(path, field, progress))
        fragments = read_fragments(path, reading.encoding, LONGEST_PARAGRAPH, progress=progress)
        start = next(chunks(fragments, lambda part: len(part[0]) + 1, _JUDGED_CHARACTERS), [])
        fragments, head = chain(start, fragments), list(whole_lines(start, path))
        sample = list(
            islice(filter(str.strip, (_plain(line[:1000]) for line in head)), _JUDGED_LINES)
        )
        is_guessed = self.format == "subtitles" and reading.format == "auto" and sample
        if self.format == "auto" or (is_guessed and not transcripts.has_cues(sample)):
            self.format = self._format_by_content(head, sample) if sample else "text"

        if self.format == "jsonl":
            texts = records.read_json_lines(whole_lines(fragments, path), field, path)
            return self._cells(field, texts)
        if self.format in ("csv", "tsv"):
            lines = whole_lines(fragments, path)
            tabs = self.format == "tsv"
            return self._cells(*records.read_table(lines, field, path, self._count, tabs=tabs))
        fragments = self._counted(fragments)
        if self.format == "html" and reading.html == "drop":
            return self._page(fragments)
        lines = _bounded(fragments)
        if self.format not in ("text", "html") and not self._verbatim:
            lines = map(_plain, lines)
        if self.format == "subtitles":
            return _bounded(transcripts.read_subtitles(lines, sample))
        if self.format == "kaldi":
            return transcripts.read_kaldi(lines, sample, verbatim=self._verbatim)
        if self.format == "chat":
            return transcripts.Chat(sample).read(lines)
        if self.format == "markdown":
            return _bounded((text, True) for text in read_markdown(lines, joins=self._joins))
        return self._prose(lines)

    def _format_by_content(self, head: Sequence[str], sample: Sequence[str]) -> Format:
        field = self._reading.text_field
        objects = sum(bool(compiled(_JSON_START).match(line)) for line in sample)
        is_indented = sample[0].strip() in "[{" and compiled(_JSON_START).match("".join(sample[:3]))
        if objects >= 0.9 * len(sample) or is_indented:
            return "jsonl"
        if transcripts.is_subtitles(sample):
            return "subtitles"
        if not self._verbatim and compiled(_PAGE_START).match("".join(sample[:2])):
            return "html"
        is_kaldi = transcripts.is_kaldi(sample, self.path.name.partition(".")[0])
        if not is_kaldi and records.is_table(head, field, tabs=True):
            return "tsv"
        if records.is_table(head, field, tabs=False):
            return "csv"
        if not self._verbatim and (chat := transcripts.Chat(sample)).is_timed:
            if chat.has_unmarked_names:
                raise InputError(
                    f"{self.path} looks like a chat export: each line has a date or a time, and "
                    "perhaps a name. Put a colon after each name, or give --format chat to drop "
                    "only the times, or --format text to keep everything."
                )
            return "chat"
        if is_kaldi:
            return "kaldi"
        return "markdown" if not self._verbatim and _is_markdown(sample) else "text"

    def _counted(self, fragments: Fragments) -> Fragments:
        for fragment in fragments:
            self._count(fragment[0])
            yield fragment

    def _count(self, text: str) -> None:
        self.characters += count_characters(text)

    def _cells(self, name: str, cells: Iterable[str]) -> Iterator[str]:
        for cell in cells:
            self._count(cell)
            if len(cell) <= LONGEST_PARAGRAPH and not any(map(cell.__contains__, "\n\r<&")):
                yield cell
            else:
                yield from self._prose(_bounded((line, True) for line in cell.splitlines()))
        self._detail = f', {"field" if self.format == "jsonl" else "column"} "{name}"'

    def _page(self, fragments: Fragments) -> Iterator[str]:
        for block in _bounded(read_html(fragments, str(self.path))):
            if lines := list(filter(None, map(str.strip, block.split("\n")))):
                # In HTML, a line break is only a space.
                yield from lines if self._reading.unwrap == "no" else [join_lines(lines)]

    def _prose(self, lines: Iterator[str]) -> Iterator[str]:
        if self._reading.html == "drop" and not self._verbatim:
            lines = strip_html(lines)
        if self._verbatim or not self._joins:
            yield from lines
            return
        count = joined = 0
        for section, layout in sections(lines, forced=self._reading.unwrap == "yes"):
            count += len(section)
            joined += len(section) if layout else 0
            yield from _bounded(unwrap(section, layout)) if layout else section
        if joined >= 0.9 * count > 0:
            self._detail = ", hard-wrapped, so lines are joined"
        elif joined:
            self._detail = f", with {joined:,} of {count:,} lines joined as hard-wrapped"


def _is_markdown(sample: Sequence[str]) -> bool:
    blocks = sum(bool(compiled(_MARKDOWN_BLOCK).match(line)) for line in sample)
    inline, alone = (
        sum(bool(compiled(pattern).search(line)) for line in sample)
        for pattern in (_MARKDOWN_INLINE, _MARKDOWN_ALONE)
    )
    if blocks and inline + alone:
        return blocks + inline + alone >= len(sample) / 20
    return alone >= max(2, len(sample) / 10)


def _plain(line: str) -> str:
    """Remove what would hide a line's ids, times or markup."""
    return drop_control(line).replace("\xa0", " ")


def count_characters(text: str) -> int:
    spaces = text.count(" ") if text.isprintable() else sum(map(text.count, " \t\n\r\xa0\u3000"))
    return len(text) - spaces


def format_suffix(path: Path) -> str:
    """Return the suffix under any compression: ".jsonl" for "a.jsonl.gz"."""
    compressed = path.suffix.lower() in COMPRESSED_SUFFIXES
    return (Path(path.stem) if compressed else path).suffix.lower()


def _format_by_name(path: Path) -> Format:
    if path.is_file() and format_suffix(path) not in SUFFIXES:
        with suppress(OSError), path.open("rb") as file:  # Reading it names the error.
            if file.read(5) == b"PAR1\x15":
                return "parquet"
    return SUFFIXES.get(format_suffix(path), "auto")


def _bounded(fragments: Iterable[tuple[str, bool]]) -> Iterator[str]:
    """Join fragments until one ends. Cut what is too long after a sentence, or else a word."""
    text = ""
    for fragment, ended in fragments:
        if ended and not text and len(fragment) <= LONGEST_PARAGRAPH:
            yield fragment
            continue
        text += fragment
        start = 0
        while len(text) - start > LONGEST_PARAGRAPH:
            window = start + LONGEST_PARAGRAPH // 2, start + LONGEST_PARAGRAPH
            cut = _LAST_SENTENCE_END.match(text, *window) or _LAST_SPACE.match(text, *window)
            end = cut.end() if cut else window[1]
            yield text[start:end]
            start = end
        text = text[start:]
        if ended:
            yield text
            text = ""
    if text:
        yield text
