"""The half-typed word: where it begins, and its case."""

import unicodedata

from ..errors import InputError
from ..text.characters import has_han

LONGEST_WORD = 64
APOSTROPHES = "'’ʼ"


def is_letter(character: str) -> bool:
    """Whether it is part of a word, as docs/text.md defines a letter."""
    if character.isascii():
        return character.isalnum()
    in_words = unicodedata.category(character)[0] in "LNM" or character in "\u200c\u200d"
    return in_words and not has_han(character)


def split_at_cursor(text: str) -> tuple[str, str]:
    """Return the text before the last word, and that word if nothing has ended it yet."""
    if not isinstance(text, str):
        raise InputError(f"Expected text, not {text!r:.60}.")
    start, least = len(text), max(0, len(text) - LONGEST_WORD - 1)
    while start > least and (
        is_letter(text[start - 1])
        or (text[start - 1] in APOSTROPHES and start > 1 and is_letter(text[start - 2]))
    ):
        start -= 1
    return text[:start], text[start:]


def follow_case(word: str, prefix: str) -> str:
    """Return `word` in capitals after "TH", and with the capitals of "Th" or "McD" otherwise.

    A word with capitals of its own inside, such as "iPhone", needs none from "Iph".
    """
    if prefix == prefix.lower():
        return word
    if len(prefix.rstrip(APOSTROPHES)) > 1 and prefix.isupper():
        return word.upper()
    if word[1:] != word[1:].lower() and not word.isupper():
        return word
    pairs = zip(word, prefix, strict=False)
    return (
        "".join(own.upper() if key.isupper() else own for own, key in pairs) + word[len(prefix) :]
    )


def is_shouted(text: str) -> bool:
    """Whether the last word of two letters or more is in capitals. "I" and "A" tell nothing."""
    words = (word for word in reversed(text[-LONGEST_WORD:].split()) if _count_cased(word) > 1)
    return next(words, "").isupper()


def _count_cased(word: str) -> int:
    return sum(letter.isupper() or letter.islower() for letter in word)
