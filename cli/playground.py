"""The screen of `lmtool type`."""

import sys
import time
import warnings
from pathlib import Path

from prompt_toolkit import Application
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import FormattedTextControl, HSplit, Layout, Window

from lmtool.runtime.errors import InputError
from lmtool.runtime.ime import Completer, PinyinInput
from lmtool.runtime.ime.fields import Field, PinyinField, WordField
from lmtool.runtime.model import LanguageModel

from .console import visible

NAMED_KEYS: dict[str, str] = {
    Keys.Backspace: "backspace",
    Keys.Enter: "enter",
    Keys.Escape: "escape",
    Keys.Tab: "tab",
    **dict.fromkeys([Keys.Right, Keys.Down, Keys.PageDown], "next"),
    **dict.fromkeys([Keys.Left, Keys.Up, Keys.PageUp], "previous"),
}
PINYIN_HELP = "Space or 1-7: choose. - and =: page. Enter: as typed. Ctrl-D: end."
WORD_HELP = "Tab: take the word. Arrows: select. Ctrl-D: end."


def play(lm: LanguageModel, pinyin: bool | None, fuzzy: str, user_file: Path | None) -> str:
    """Run the playground, and return what was written."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError("lmtool type needs a terminal. In a pipe, use convert or predict.")
    if "readings" in lm.file if pinyin is None else pinyin:
        return Playground(PinyinField(PinyinInput(lm, fuzzy, user_file)), PINYIN_HELP).run()
    return Playground(WordField(Completer(lm, user_file)), WORD_HELP).run()


class Playground:
    def __init__(self, field: Field, help_text: str) -> None:
        self._field, self._help = field, help_text
        self._status = ""

    def run(self) -> str:
        bindings = KeyBindings()
        bindings.add(Keys.Any)(self._on_key)
        bindings.add(Keys.BracketedPaste)(self._on_key)
        for key in Keys.ControlC, Keys.ControlD:
            bindings.add(key)(lambda event: event.app.exit())
        parts = self._text, self._candidates, self._footer
        windows = [
            Window(FormattedTextControl(part), wrap_lines=True, dont_extend_height=True)
            for part in parts
        ]
        Application[None](
            Layout(HSplit(windows)), key_bindings=bindings, erase_when_done=True
        ).run()
        return self._field.text

    def _on_key(self, event: KeyPressEvent) -> None:
        key = event.key_sequence[0].key
        if key == Keys.BracketedPaste:
            self._press(["enter" if c == "\n" else c for c in "\n".join(event.data.splitlines())])
        elif key in NAMED_KEYS or not isinstance(key, Keys):
            self._press([NAMED_KEYS.get(key, key)])

    def _press(self, keys: list[str]) -> None:
        with warnings.catch_warnings(record=True, action="always") as caught:
            began = time.perf_counter()
            try:
                for key in keys:
                    self._field.press(key)
                self._status = f"{(time.perf_counter() - began) * 1000:.2f} ms. "
            except InputError as error:
                self._status = visible(f"{error}\n")
        if caught:
            self._status = visible(f"{caught[0].message}\n")

    def _text(self) -> StyleAndTextTuples:
        field = self._field
        return [
            ("", visible(field.text)),
            ("underline", visible(field.preedit)),
            ("[SetCursorPosition]", ""),
            ("", " "),
        ]

    def _footer(self) -> StyleAndTextTuples:
        return [("italic", self._status + self._help)]

    def _candidates(self) -> StyleAndTextTuples:
        shown: StyleAndTextTuples = []
        for place, text in enumerate(self._field.candidates):
            label = f"{place + 1} " if self._field.preedit else ""
            style = "reverse" if place == self._field.selected else ""
            shown += [(style, f" {label}{visible(text)} "), ("", " ")]
        return shown
