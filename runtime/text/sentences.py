"""A corpus file as clean sentences. Only `prepare`, `train` and `eval` read text this way."""

import zlib
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

from ..lines import read_lines
from .characters import compiled
from .paragraphs import read_paragraphs
from .settings import ReadingSettings, TextSettings

__all__ = [
    "PARTS",
    "PREPARED_FILE",
    "ReadingSettings",
    "is_prepared",
    "read_sentences",
    "split_sentences",
]

PARTS = ("train", "valid", "test")
# `lmtool prepare` leaves this beside the parts, whose lines are finished sentences.
PREPARED_FILE = "prepared.json"

# Printable ASCII only, as Chinese follows a link with no space. Final punctuation is the prose's.
_LINK = r"(?i)(?:(?:https?|ftp)://|(?<![a-z0-9])www\.)[!#-;=?-~]*[a-z0-9/=#_&%~+-]"
# The joiners U+200C and U+200D stay: Persian and Hindi are spelled with them.
_CONTROL = (
    r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad"
    r"\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]"
)
# Not \p{Emoji}, which matches digits. The signs ©, ® and ™ are emoji only with U+FE0F.
_EMOJI = (
    r"(?V1)(?:[0-9#*]\ufe0f?\u20e3|[©®™]\ufe0f"
    r"|[[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}]--[©®™]]"
    r"[\ufe0e\ufe0f\u200d\U000e0020-\U000e007f]*)+"
)
_MAY_BE_EMOJI = "[\u203c-\u2bff\u3030\u303d\u3297\u3299\ufe0f\U0001f000-\U0001ffff]"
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
        yield from filter(None, map(str.strip, read_lines(path, advice="Save it as UTF-8.")))
        return
    verbatim = text.pretokenized
    for paragraph in read_paragraphs(path, reading, note, verbatim=verbatim):
        yield from split_sentences(paragraph, reading, verbatim=verbatim)


def is_prepared(path: Path) -> bool:
    """Whether `path` is one of the parts that `lmtool prepare` wrote."""
    return path.name.partition(".")[0] in PARTS and path.with_name(PREPARED_FILE).is_file()


def split_sentences(paragraph: str, reading: ReadingSettings, *, verbatim: bool) -> list[str]:
    """Clean one paragraph and split it. No sentence is blank."""
    text = paragraph if verbatim else _clean(paragraph, reading)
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


def _clean(text: str, reading: ReadingSettings) -> str:
    if reading.control_characters == "drop" and not text.isprintable():
        text = compiled(_CONTROL).sub("", text)
    if reading.links == "drop" and ("://" in text or "www." in text or "WWW." in text):
        text = compiled(_LINK).sub(" ", text)
    if reading.emoji == "drop" and not text.isascii() and compiled(_MAY_BE_EMOJI).search(text):
        text = _emoji_remover()(text)
    return text if text.isprintable() and "  " not in text else " ".join(text.split())


@cache
def _emoji_remover() -> Callable[[str], str]:
    import regex

    return partial(regex.compile(_EMOJI).sub, " ")
