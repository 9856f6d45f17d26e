"""Splitting normalised text into words, Han characters and punctuation."""

import re
from collections.abc import Callable
from functools import cache

from .characters import HAN, compiled

_ENDINGS = "(?i:s|t|d|m|re|ve|ll)"
# A token that is written onto the word before it. Some corpora that come tokenised have "n't".
CLITIC = re.compile(f"'{_ENDINGS}|(?i:n't)")
_CLITIC_START = re.compile(f"'(?={_ENDINGS}(?![a-z]))")
_ODD_APOSTROPHE = re.compile("'(?:(?<![a-z]')|(?![a-z])|[a-z]+')")  # not one inside a word
_ASCII_PUNCTUATION = r"!-/:-@\[-`{-~"
# Text of only these and ASCII needs no Unicode properties, so the faster `re` can split it.
_COMMON_PUNCTUATION = "\u2010-\u2027\u3001-\u3003\u3008-\u3011"
COMMON_HAN = "\u4e00-\u9fff"


class WordSplitter:
    """Picks the cheapest whole-string call that is exact for the text at hand."""

    def __init__(self, *, punctuation: bool, contractions: bool, han_runs: bool) -> None:
        """Whether to keep punctuation, contractions whole, and each run of Han characters whole."""
        self._options = punctuation, contractions, han_runs
        self._punctuation, self._contractions, self._han_runs = self._options
        self._plain = _plain_table(punctuation)

    def split_plain(self, text: str) -> list[str] | None:
        """Split and lower-case ASCII that needs no rule, as most sentences are, else return None.

        This is three times as fast as a regular expression.
        """
        line = text.encode().translate(self._plain).decode()
        if "\0" in line:
            return None
        if self._punctuation:
            if ".." in line:
                return None
            line = line.replace(".", " . ").replace(",", " , ").replace("?", " ? ")
            line = line.replace("!", " ! ")
        if "'" in line:
            if _ODD_APOSTROPHE.search(line):
                return None
            line = line if self._contractions else _CLITIC_START.sub(" '", line)
        return line.split()

    def split(self, text: str) -> list[str]:
        if text.isascii():
            if text.encode().replace(b" ", b"").isalnum():
                return text.split()
            return _finder("ascii", *self._options)(text)
        if compiled(f"[{COMMON_HAN}]+").fullmatch(text):
            return [text] if self._han_runs else list(text)
        common = compiled(f"[\0-\x7f{_COMMON_PUNCTUATION}{COMMON_HAN}]+").fullmatch(text)
        return _finder("common" if common else "any", *self._options)(text)


@cache
def _plain_table(punctuation: bool) -> bytes:
    """Map letters to lower case, dropped signs to a space, and what needs a rule to NUL."""
    table = bytearray(256)
    for code in range(ord(" "), ord("~") + 1):
        if (sign := chr(code)).isalpha() or sign in " '" + ".,?!" * punctuation:
            table[code] = ord(sign.lower())
        elif not (punctuation or sign.isdigit() or sign in "<_"):
            table[code] = ord(" ")
    return bytes(table)


@cache
def _finder(
    alphabet: str, punctuation: bool, contractions: bool, han_runs: bool
) -> Callable[[str], list[str]]:
    if alphabet == "any":
        letter, dropped = rf"[[\p{{L}}\p{{N}}\p{{M}}\u200c\u200d]--[{HAN}]]", r"\p{P}"
    else:
        letter, dropped = "[0-9A-Za-z]", _COMMON_PUNCTUATION
    clitic = f"{_ENDINGS}(?!{letter})"
    apostrophe = "'" if contractions else f"'(?!{clitic})"
    in_number = r"(?<=[0-9])(?:\.(?=[0-9])|,(?=[0-9]{3}(?![0-9])))"
    choices = [
        f"{letter}+(?:(?=['.,])(?:{apostrophe}|{in_number}){letter}+)*",
        f"'{clitic}",
        "<unk>",
    ]
    if han_runs and alphabet != "ascii":
        choices.append(f"[{HAN}]+")
    # Unlike str.split and `re`, `regex` does not count \x1c to \x1f as spaces.
    space = r"\s\x1c-\x1f"
    if punctuation:
        choices += [r"\.\.\.|--|——|……", f"[^{space}]"]
    else:
        choices.append(f"[^{space}{_ASCII_PUNCTUATION}{dropped}]")
    if alphabet != "any":
        return re.compile("|".join(choices)).findall

    import regex

    return regex.compile("|".join(choices), regex.VERSION1).findall
