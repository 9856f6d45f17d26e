"""Removing links, emoji and control characters from a corpus."""

from collections.abc import Callable
from functools import cache, partial

from .characters import compiled
from .settings import ReadingSettings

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


def clean(text: str, reading: ReadingSettings) -> str:
    """Remove what `reading` says to drop, and leave one space between words."""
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
