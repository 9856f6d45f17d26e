"""A text field on IBus's own client library, for the system's Python, which has PyGObject.

Each line in is a JSON list: an action and its arguments. Each line out is what the field shows.
"""

import json
import sys
import time

import gi

gi.require_version("IBus", "1.0")
from gi.repository import GLib, IBus  # noqa: E402


class TextField:
    def __init__(self):
        self.shown = {"text": "", "preedit": "", "hint": "", "candidates": []}
        self.bus = IBus.Bus()
        self.context = self.bus.create_input_context("test")
        self.on("commit-text", lambda text: {"text": self.shown["text"] + text.get_text()})
        self.on("delete-surrounding-text", lambda offset, _: {"text": self.shown["text"][:offset]})
        self.on("update-preedit-text", lambda text, *_: {"preedit": text.get_text()})
        self.on("hide-preedit-text", lambda: {"preedit": ""})
        self.on("update-auxiliary-text", lambda text, _: {"hint": text.get_text()})
        self.on("update-lookup-table", lambda table, _: {"candidates": texts_of(table)})
        self.context.set_capabilities(0b101111)  # all but properties
        self.context.focus_in()

    def on(self, signal, change):
        self.context.connect(signal, lambda _, *arguments: self.shown.update(change(*arguments)))

    def settle(self):
        """Wait for the engine's signals. They come before its answer to a key's release."""
        self.context.process_key_event(IBus.KEY_a, 0, IBus.ModifierType.RELEASE_MASK)
        while GLib.MainContext.default().iteration(False):
            pass

    def engine(self, name):
        deadline = time.monotonic() + 90
        while not self.bus.set_global_engine(name):
            assert time.monotonic() < deadline
            time.sleep(0.2)

    def press(self, name, modifiers=0):
        symbol = ord(name) if len(name) == 1 else IBus.keyval_from_name(name)
        text = self.shown["text"]
        self.context.set_surrounding_text(IBus.Text.new_from_string(text), len(text), len(text))
        handled = self.context.process_key_event(symbol, 0, modifiers)
        self.context.process_key_event(symbol, 0, modifiers | IBus.ModifierType.RELEASE_MASK)
        self.settle()
        if not (handled or modifiers):
            text = self.shown["text"]
            typed = name if len(name) == 1 else ""
            self.shown["text"] = text[:-1] if name == "BackSpace" else text + typed

    def type(self, keys):
        for key in keys:
            self.press(key)

    def refocus(self, purpose):
        self.context.focus_out()
        self.context.set_content_type(purpose, 0)
        self.context.focus_in()

    def reset(self):
        self.context.reset()


def texts_of(table):
    return [table.get_candidate(n).get_text() for n in range(table.get_number_of_candidates())]


field = TextField()
for line in sys.stdin:
    action, *arguments = json.loads(line)
    getattr(field, action)(*arguments)
    field.settle()
    print(json.dumps(field.shown), flush=True)
