"""The screen of `lmtool type`: a text field that can only grow and shrink at its end."""

import sys
import time
import warnings

from prompt_toolkit import Application
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import FormattedTextControl, HSplit, Layout, Window

from lmtool.runtime.errors import InputError
from lmtool.runtime.ime import Sessions

from .console import visible

NAMED_KEYS: dict[str, str] = {
    Keys.Backspace: "backspace",
    Keys.Delete: "delete",
    Keys.Enter: "enter",
    Keys.Escape: "escape",
    Keys.Tab: "tab",
    Keys.Left: "left",
    Keys.Right: "right",
    Keys.Up: "up",
    Keys.Down: "down",
    Keys.Home: "home",
    Keys.End: "end",
    Keys.PageUp: "pageup",
    Keys.PageDown: "pagedown",
    Keys.ControlSpace: "shift",  # A terminal does not report Shift alone.
}
ARROWS = {"left": -1, "up": -1, "right": 1, "down": 1}
PINYIN_HELP = "Space or 1-7: choose. - and =: page. Enter: as typed. Ctrl-D: end."
WORD_HELP = "Tab: take the word. Arrows: select. Backspace: undo a correction. Ctrl-D: end."


def play(sessions: Sessions) -> str:
    """Run the playground, and return what was written."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError("lmtool type needs a terminal. In a pipe, use convert, predict or serve.")
    return Playground(sessions).run()


class Playground:
    def __init__(self, sessions: Sessions) -> None:
        self._session, self._is_pinyin = sessions.open(), sessions.pinyin
        self._written = self._status = ""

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
        return self._written + self._session.view.preedit

    def _on_key(self, event: KeyPressEvent) -> None:
        key = event.key_sequence[0].key
        if key == Keys.BracketedPaste:
            self._time(["enter" if c == "\n" else c for c in "\n".join(event.data.splitlines())])
        elif key in NAMED_KEYS or not isinstance(key, Keys):
            self._time([NAMED_KEYS.get(key, key)])

    def _time(self, keys: list[str]) -> None:
        with warnings.catch_warnings(record=True, action="always") as caught:
            began = time.perf_counter()
            for key in keys:
                self._press(key)
            self._status = f"{(time.perf_counter() - began) * 1000:.2f} ms. "
        if caught:
            self._status = visible(f"{caught[0].message}\n")

    def _press(self, key: str) -> None:
        session = self._session
        if key in ARROWS and not (self._is_pinyin and session.view.preedit):
            session.select(ARROWS[key])
            return
        reply = session.press(key)
        self._written = self._written[: len(self._written) - reply.erase] + reply.commit
        if not reply.handled:
            typed = "\n" if key == "enter" else key if len(key) == 1 else ""
            self._written = self._written[:-1] if key == "backspace" else self._written + typed
        session.follow(self._written)

    def _text(self) -> StyleAndTextTuples:
        view = self._session.view
        return [
            ("", visible(self._written)),
            ("underline", visible(view.preedit[: view.cursor])),
            ("[SetCursorPosition]", ""),
            ("underline", visible(view.preedit[view.cursor :])),
            ("italic", f"  [{visible(view.hint)}]" if view.hint else " "),
        ]

    def _footer(self) -> StyleAndTextTuples:
        return [("italic", self._status + (PINYIN_HELP if self._is_pinyin else WORD_HELP))]

    def _candidates(self) -> StyleAndTextTuples:
        view = self._session.view
        shown: StyleAndTextTuples = []
        for place, text in enumerate(view.candidates):
            label = f"{place + 1} " if self._is_pinyin and view.preedit else ""
            style = "reverse" if place == view.selected else ""
            shown += [(style, f" {label}{visible(text)} "), ("", " ")]
        return shown
