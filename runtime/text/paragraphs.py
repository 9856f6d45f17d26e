"""A corpus file as a stream of paragraphs of bounded length."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from ..files.lines import COMPRESSED_SUFFIXES, read_fragments
from .html import strip_html
from .records import read_records
from .settings import ReadingSettings
from .wrapping import measure_layout, take_sample, unwrap

LONGEST_PARAGRAPH = 20_000  # characters
HTML_SUFFIXES = (".html", ".htm")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")

_LAST_SENTENCE_END = re.compile(r"(?s).*(?:[a-z]{4}[.!?][\"”]? |[。！？][”」]?)")
_LAST_SPACE = re.compile(r"(?s).*\s")


def format_suffix(path: Path) -> str:
    """Return the suffix under any compression: ".jsonl" for "a.jsonl.gz"."""
    compressed = path.suffix.lower() in COMPRESSED_SUFFIXES
    return (Path(path.stem) if compressed else path).suffix.lower()


def read_paragraphs(
    path: Path, reading: ReadingSettings, note: Callable[[str], None], *, verbatim: bool
) -> Iterator[str]:
    """Yield the stretches that no sentence crosses. `verbatim` yields the lines as they are."""
    if format_suffix(path) in JSON_SUFFIXES:
        for record in read_records(path, reading):
            lines = _bounded((line, True) for line in record.splitlines())
            yield from lines if verbatim else _paragraphs(lines, reading, lambda _: None)
        return
    lines = _bounded(read_fragments(path, reading.encoding, LONGEST_PARAGRAPH))
    if format_suffix(path) in HTML_SUFFIXES and reading.unwrap == "auto":
        reading = replace(reading, unwrap="yes")  # In HTML, a line break is only a space.
    yield from lines if verbatim else _paragraphs(lines, reading, lambda n: note(f"{path}: {n}"))


def _paragraphs(
    lines: Iterator[str], reading: ReadingSettings, note: Callable[[str], None]
) -> Iterator[str]:
    if reading.html == "drop":
        lines = strip_html(lines)
    if reading.unwrap == "no" or (reading.unwrap == "auto" and reading.unit == "line"):
        return lines
    sample = take_sample(lines)
    layout, lines = measure_layout(sample), chain(sample, lines)
    if reading.unwrap == "auto":
        if not layout.wrapped:
            note("not hard-wrapped, so lines stay apart.")
            return lines
        note("hard-wrapped, so lines are joined.")
    return _bounded(unwrap(lines, layout))


def _bounded(fragments: Iterable[tuple[str, bool]]) -> Iterator[str]:
    """Join fragments until one ends. Cut what is too long after a sentence, or else a word."""
    text = ""
    for fragment, ended in fragments:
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
