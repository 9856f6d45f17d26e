"""A corpus file as clean sentences. Only `prepare`, `train` and `eval` read text this way."""

import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from ..files.lines import SAVE_AS_UTF8, read_lines
from .characters import compiled
from .cleaning import clean
from .paragraphs import read_paragraphs
from .settings import ReadingSettings, TextSettings

PARTS = ("train", "valid", "test")
# `lmtool prepare` leaves this beside the parts, whose lines are finished sentences.
PREPARED_FILE = "prepared.json"

_ITEM_NUMBER = r"\s*\d{1,3}[.．]\s*"
_CLAUSE_END = r"(?<=[，；：。！？])(?![”’」』）])|(?<=[,;:])(?![0-9\"”’'])"


def read_sentences(
    path: Path,
    reading: ReadingSettings,
    text: TextSettings,
    note: Callable[[str], None] = lambda message: None,
) -> Iterator[str]:
    """Yield the file's sentences, or the lines or utterances that `reading.unit` asks for."""
    if is_prepared(path):
        yield from filter(None, map(str.strip, read_lines(path, advice=SAVE_AS_UTF8)))
        return
    verbatim = text.pretokenized
    for paragraph in read_paragraphs(path, reading, note, verbatim=verbatim):
        yield from split_sentences(paragraph, reading, verbatim=verbatim)


def is_prepared(path: Path) -> bool:
    """Whether `path` is one of the parts that `lmtool prepare` wrote."""
    return path.name.partition(".")[0] in PARTS and path.with_name(PREPARED_FILE).is_file()


def split_sentences(paragraph: str, reading: ReadingSettings, *, verbatim: bool) -> list[str]:
    """Clean one paragraph and split it. No sentence is blank."""
    text = paragraph if verbatim else clean(paragraph, reading)
    sentences = [text] if verbatim or reading.unit == "line" else _segment(text)
    if reading.unit == "utterance" and not verbatim:
        sentences = [part for sentence in sentences for part in _utterances(sentence)]
    return list(filter(None, map(str.strip, sentences)))


def _utterances(sentence: str) -> list[str]:
    """Break at about half of the commas, as a speaker pauses at some and runs on at others."""
    utterances = [""]
    for clause in compiled(_CLAUSE_END).split(sentence):
        utterances[-1] += clause
        if zlib.crc32(clause.strip().encode(errors="replace")) % 2:
            utterances.append("")
    return utterances


def _segment(text: str) -> list[str]:
    if text.isascii() and not any(map(text.__contains__, ".!?")):
        return [text]
    from sentencex import segment

    sentences: list[str] = []
    # The English rules know Chinese stops and quotes, while the Chinese ones split "Mr."
    for part in segment("en", text):
        last = sentences[-1] if sentences else ""
        in_decimal = last.endswith("．") and last[-2:-1].isdigit() and part[:1].isdigit()
        if in_decimal or compiled(_ITEM_NUMBER).fullmatch(last):
            sentences[-1] += part
        else:
            sentences.append(part)
    return sentences
