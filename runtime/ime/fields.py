"""Text fields that behave as a keyboard's user expects: what each key does to the text."""

from typing import Protocol

from ..prediction.typed import APOSTROPHES, is_letter, split_at_cursor
from .completion import Completer
from .pinyin import PinyinInput

PAGE = 7
_CHINESE_PUNCTUATION = dict(zip(",.?!:;()\\", "，。？！：；（）、", strict=True))


class Field(Protocol):
    """`key` is a character, or one of: backspace, enter, escape, tab, next, previous."""

    text: str
    preedit: str
    candidates: list[str]
    selected: int

    def press(self, key: str) -> None: ...


class PinyinField:
    """Space or a digit chooses, Enter commits the keys as they are, and Escape drops them."""

    def __init__(self, ime: PinyinInput) -> None:
        self._ime = ime
        self._page = self.selected = 0
        self.text = self.preedit = ""
        self.candidates: list[str] = []

    def press(self, key: str) -> None:
        ime = self._ime
        turn = {"next": 1, "=": 1, "previous": -1, "-": -1}.get(key, 0)
        if not (ime.preedit and turn):
            keys = ime.preedit
            self._edit(key)
            self._page *= ime.preedit == keys
        elif self._page + turn >= 0 and ime.candidates(PAGE, self._page + turn):
            self._page += turn
        self.preedit = " ".join(ime.segments)
        self.candidates = [candidate.text for candidate in ime.candidates(PAGE, self._page)]

    def _edit(self, key: str) -> None:
        ime = self._ime
        if len(key) == 1 and ((key.isascii() and key.isalpha()) or key == "ü"):
            ime.type(key)
        elif not ime.preedit:
            self._write(key)
        elif key == "'":
            ime.type(key)
        elif key == "backspace":
            ime.backspace()
        elif key in ("enter", "escape"):
            self.text += ime.preedit * (key == "enter")
            ime.reset(self.text)
        elif key in (" ", "tab") or key.isdecimal():
            place = int(key) - 1 if key.isdecimal() else 0
            if 0 <= place < len(self.candidates):
                self.text += ime.choose(self._page * PAGE + place)
        else:
            while ime.preedit:
                self.text += ime.choose(0)
            self._write(key)

    def _write(self, key: str) -> None:
        after_digit = self.text[-1:].isdecimal() and key in ".:"
        self.text = _edited(self.text, key if after_digit else _CHINESE_PUNCTUATION.get(key, key))
        self._ime.reset(self.text)


class WordField:
    """Tab takes the selected word. Every word that is finished is learned."""

    preedit = ""

    def __init__(self, completer: Completer) -> None:
        self._completer = completer
        self.text, self.selected = "", 0
        self._suggest()

    def press(self, key: str) -> None:
        if key in ("next", "previous"):
            step = 1 if key == "next" else -1
            self.selected = (self.selected + step) % max(1, len(self.candidates))
            return
        before, word = split_at_cursor(self.text)
        if key == "tab" and self.candidates:
            word = self.candidates[self.selected]
            self.text, key = before + word, " " * is_letter(word[-1])
            self._completer.learn(word, before)
        elif key == "enter" or (len(key) == 1 and not is_letter(key) and key not in APOSTROPHES):
            self._completer.learn(word, before)
        self.text, self.selected = _edited(self.text, key), 0
        self._suggest()

    def _suggest(self) -> None:
        self.candidates = [word for word, _ in self._completer.complete(self.text, PAGE)]


def _edited(text: str, key: str) -> str:
    if key == "backspace":
        return text[:-1]
    return text + ("\n" if key == "enter" else key if len(key) == 1 else "")
