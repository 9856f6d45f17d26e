"""Classes and folds of single characters that several stages must agree on."""

import re
import unicodedata
from functools import cache

HAN = "\u3005\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
MARKER = "▁"  # Begins a word, as in SentencePiece.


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
