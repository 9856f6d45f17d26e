"""Classes and folds of single characters that several stages must agree on."""

import re
import unicodedata
from functools import cache

HAN = "\u3005\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
MARKER = "▁"  # Begins a word, as in SentencePiece.
# Colour codes, and characters that show nothing. The joiners U+200C and U+200D are not among them:
# Persian and Hindi are spelled with those.
_CONTROL = (
    r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u061c\u180e"
    r"\u200b\u200e\u200f\u202a-\u202e\u2060-\u206f\ufeff]"
)


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    """Compile on first use: a class as wide as `HAN` takes milliseconds, which start-up lacks."""
    return re.compile(pattern)


def han_runs() -> re.Pattern[str]:
    return compiled(f"[{HAN}]+")


def has_han(text: str) -> bool:
    return not text.isascii() and han_runs().search(text) is not None


def is_wide(character: str) -> bool:
    """Whether it belongs to East Asian writing that has no spaces. Korean has them."""
    return unicodedata.east_asian_width(character) in "WF" and not "가" <= character <= "힣"


def drop_control(text: str) -> str:
    return text if text.isprintable() else compiled(_CONTROL).sub("", text)


def fold_apostrophes(text: str) -> str:
    return text.replace("’", "'").replace("‘", "'").replace("ʼ", "'")


def fold_width(text: str) -> str:
    """Fold full-width forms, ligatures and curly double quotes.

    NFKC on everything would also rewrite Thai vowels, "²" and "…".
    """
    text = text.replace("，", ",").replace("“", '"').replace("”", '"')
    return compiled("[\u3000\ufb00-\ufb06\uff01-\uffee]+").sub(_compatible, text)


def _compatible(match: re.Match[str]) -> str:
    return unicodedata.normalize("NFKC", match[0])
