"""Tokens back to natural text, one at a time."""

import re

from ..vocabulary import FIRST_WORD, UNKNOWN, UNKNOWN_TOKEN, Vocabulary
from .characters import MARKER, is_wide
from .settings import TextSettings

_JOINS_BOTH = "-–—/_@\\"
_JOINS_LEFT = ".,;:!?%…)]}»।" + _JOINS_BOTH
_JOINS_RIGHT = "([{«$£€¥#¿¡" + _JOINS_BOTH
_CLITIC = re.compile(r"(?i)'(?:s|t|d|m|re|ve|ll)|n't")
_PLURAL = re.compile(r"(?i)\w{3}s\Z")
_SENTENCE_START = re.compile(r"(?:^|\n|(?<!\.\.)[.!?]\s)[\s\"'“‘(\[_]*\Z")
_REMEMBERED = 16  # characters; enough for every rule here


class Writer:
    """Writes the text that follows `before`. The pieces that `write` returns concatenate."""

    def __init__(self, settings: TextSettings, vocabulary: Vocabulary, before: str = "") -> None:
        self._settings = settings
        self._vocabulary = vocabulary
        self._capitalize = vocabulary.capitalized and settings.shown_case == "usual"
        self._tail = before[-_REMEMBERED:]
        self._word_begins = False
        line = before.rpartition("\n")[2]
        self._open = {
            '"': sum(map(line.count, '"“”')) % 2 == 1,
            "'": re.search(r"(?<!\w)['‘](?:[^'’]|(?<=\w)['’](?=\w))*\Z", line) is not None,
            "_": line.count("_") % 2 == 1,
        }
        self._joins_right = self._open.get(before[-1:], before[-1:] in _JOINS_RIGHT + "“‘")

    def write(self, token_id: int) -> str:
        """Return the token's text, after a space if one belongs. `</s>` has none."""
        if token_id == UNKNOWN:
            text = UNKNOWN_TOKEN
        elif token_id < FIRST_WORD:
            return ""
        else:
            text = self._settings.show(self._vocabulary.spelling(token_id))

        if self._settings.marks_words:
            self._word_begins |= text.startswith(MARKER)
            text = text.removeprefix(MARKER).replace(MARKER, " ")
            if not text:
                return ""
            spaced, self._word_begins = self._word_begins, False
            if text in ("“", "”") and not is_wide(self._tail[-1:] or " "):
                self._open['"'] = bool(self._tail) and not spaced  # The marker shows the side.
            text = self._pair(text)
        else:
            spaced = not self._joins_right
            text = self._pair(text)
            spaced &= not self._joins_left(text)
            self._joins_right = self._opens(text)

        last = self._tail[-1:]
        space = " " if spaced and last.strip() and not (is_wide(last) or is_wide(text[0])) else ""
        if self._capitalize and text.islower() and _SENTENCE_START.search(self._tail + space):
            text = text[0].upper() + text[1:]
        self._tail = (self._tail + space + text)[-_REMEMBERED:]
        return space + text

    def _pair(self, text: str) -> str:
        """Track which quotes are open, and turn a curly one the right way."""
        if text in ("“", "”") and self._settings.width == "fold":
            self._open['"'] = not self._open['"']
            return "“" if self._open['"'] else "”"
        is_possessive = text == "'" and not self._open[text] and _PLURAL.search(self._tail)
        if text in self._open and not is_possessive:
            self._open[text] = not self._open[text]
        return text

    def _opens(self, text: str) -> bool:
        return self._open.get(text, not text.strip(_JOINS_RIGHT + "“"))

    def _joins_left(self, text: str) -> bool:
        if text in self._open:
            return not self._open[text]
        return not text.strip(_JOINS_LEFT + "”") or _CLITIC.fullmatch(text) is not None
