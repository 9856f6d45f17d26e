"""A corpus file as a stream of paragraphs of bounded length."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from ..errors import InputError
from ..lines import read_fragments, read_lines
from .html import strip_html
from .settings import ReadingSettings
from .wrapping import measure_layout, take_sample, unwrap

LONGEST_PARAGRAPH = 20_000  # characters
COMPRESSED_SUFFIXES = (".gz", ".xz", ".bz2", ".zst")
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
        for record in _read_records(path, reading):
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
            note("not hard-wrapped, so lines stay apart (--unwrap yes joins them).")
            return lines
        note("hard-wrapped, so lines are joined (--unwrap no keeps them apart).")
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


def _read_records(path: Path, reading: ReadingSettings) -> Iterator[str]:
    field = reading.text_field
    for number, line in enumerate(read_lines(path, reading.encoding), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{path}, line {number}, is not JSON ({getattr(error, 'msg', error)}). "
                "JSON Lines has one whole object on each line."
            ) from None
        if isinstance(record, dict) and record.get(field, "") is None:
            continue
        text = record.get(field) if isinstance(record, dict) else record
        if not isinstance(text, str):
            found = f" It has: {', '.join(record)}." if isinstance(record, dict) else ""
            raise InputError(
                f'{path}, line {number}, has no text in a field "{field}".{found} '
                "Name the field with --set text_field=NAME."
            )
        # JSON can hold half of a surrogate pair, which UTF-8 cannot.
        yield text.encode(errors="ignore").decode()
