"""A corpus file as clean sentences. Only `prepare`, `train` and `eval` read text this way."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

from .characters import compiled
from .paragraphs import read_paragraphs
from .settings import ReadingSettings, TextSettings

__all__ = ["PARTS", "PREPARED_FILE", "ReadingSettings", "read_sentences", "split_sentences"]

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
_CLAUSE_END = r"(?<=[，；：。！？])(?![”’」』）])|(?<=[,;:])(?![0-9\"”’'])"


def read_sentences(
    path: Path,
    reading: ReadingSettings,
    text: TextSettings,
    note: Callable[[str], None] = lambda message: None,
) -> Iterator[str]:
    """Yield the file's sentences, or the lines or clauses that `reading.unit` asks for."""
    prepared = path.stem in PARTS and path.with_name(PREPARED_FILE).exists()
    verbatim = text.pretokenized or prepared
    for paragraph in read_paragraphs(path, reading, note, verbatim=verbatim):
        yield from split_sentences(paragraph, reading, verbatim=verbatim)


def split_sentences(paragraph: str, reading: ReadingSettings, *, verbatim: bool) -> list[str]:
    """Clean one paragraph and split it. No sentence is blank."""
    sentences = [paragraph if verbatim else _clean(paragraph, reading)]
    if not verbatim and reading.unit != "line":
        if not sentences[0].isascii() or any(map(sentences[0].__contains__, ".!?")):
            from sentencex import segment

            # The English rules know Chinese stops and quotes, while the Chinese ones split "Mr."
            sentences = segment("en", sentences[0])
        if reading.unit == "clause":
            split = compiled(_CLAUSE_END).split
            sentences = [clause for sentence in sentences for clause in split(sentence)]
    return list(filter(None, map(str.strip, sentences)))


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
