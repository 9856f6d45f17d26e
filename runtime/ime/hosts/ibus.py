"""`lmtool ibus`: an engine that speaks IBus's D-Bus protocol.

Nothing that is typed is ever logged, so of an error only the class and the place are reported.
"""

import os
import subprocess
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from jeepney import (
    DBusAddress,
    HeaderFields,
    Message,
    MessageFlag,
    MessageType,
    new_error,
    new_method_call,
    new_method_return,
    new_signal,
)
from jeepney.bus_messages import message_bus
from jeepney.io.blocking import DBusConnection, open_dbus_connection

from ...errors import InputError
from ..session import PAGE_SIZE, Field, Reply, Session, Sessions
from .ibus_component import Component

IBUS = DBusAddress("/org/freedesktop/IBus", "org.freedesktop.IBus", "org.freedesktop.IBus")
ENGINE = "org.freedesktop.IBus.Engine"
Variant = tuple[str, Any]  # a D-Bus signature, and a value
Signal = tuple[str, str, tuple[Any, ...]]  # a name, a signature and the arguments

# From IBus's ibustypes.h and ibuskeysyms.h.
RELEASED, ALT = 1 << 30, 1 << 3
SHORTCUT = 1 << 2 | ALT | 1 << 6 | 1 << 26 | 1 << 27 | 1 << 28  # Control, Alt, Super, Hyper, Meta
HAS_SURROUNDING_TEXT = 1 << 5
HINT_NO_SPELLCHECK, HINT_PRIVATE, HINT_HIDDEN = 1 << 1, 1 << 11, 1 << 12
PASSWORD_PURPOSES = 8, 9
LITERAL_PURPOSES = 2, 3, 4, 5, 6, 7, 10  # digits, number, phone, URL, email, name, terminal
COMMIT_ON_LEAVING = 1  # IBus itself commits the preedit if the focus or the engine goes.
SHIFTS = 0xFFE1, 0xFFE2
MODIFIERS = {*range(0xFFE1, 0xFFEF), 0xFE03, 0xFF7F}
UNICODE_KEYS = 0x1000000
KEYS = {
    0xFF08: "backspace",
    0xFF09: "tab",
    0xFF0D: "enter",
    0xFF8D: "enter",
    0xFF1B: "escape",
    0xFFFF: "delete",
    **dict(enumerate(["home", "left", "up", "right", "down", "pageup", "pagedown", "end"], 0xFF50)),
    **{0xFFB0 + digit: f"keypad{digit}" for digit in range(10)},
}


class Engine:
    """Turns IBus's calls into a session's, and its replies into IBus's signals."""

    def __init__(self, sessions: Sessions, report: Callable[[str], None]) -> None:
        self._sessions, self._report = sessions, report
        self._session: Session | None = None  # None after a failure, until the next call
        self._field: Field = "text"
        self._can_erase = self._is_lone_shift = False
        self._shown = Reply()
        self.signals: list[Signal] = []

    def call(self, method: str, arguments: tuple[Any, ...]) -> bool:
        """Act on a call, and return whether it used up a key."""
        try:
            reply = self._act(method, arguments)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            self._report(f"{type(error).__name__} at {place.filename}:{place.lineno}.")
            self._session, reply = None, Reply(commit=self._shown.preedit)
        if reply is None:
            return False
        self.signals += self._changes(reply)
        self._shown = reply
        return reply.handled

    def _act(self, method: str, arguments: tuple[Any, ...]) -> Reply | None:
        # These are noted first, so that a failure cannot turn a password into ordinary text.
        match method, arguments:
            case "Set", (_, "ContentType", (_, (purpose, hints))):
                self._field = _field(purpose, hints)
            case "SetCapabilities", (capabilities,):
                self._can_erase = bool(capabilities & HAS_SURROUNDING_TEXT)
            case "FocusOut" | "Disable" | "Reset", _:
                self._shown = self._shown._replace(preedit="")  # IBus has committed it.
        if self._session is None:
            self._session = self._sessions.open()
            self._session.reset(None, self._field)
        session = self._session
        session.can_erase = self._can_erase
        match method, arguments:
            case "ProcessKeyEvent", (symbol, _, modifiers):
                return self._press(session, symbol, modifiers)
            case "SetSurroundingText", ((_, (_, _, text, _)), cursor, anchor):
                session.follow(text[: min(cursor, anchor)])
                return session.view._replace(erase=0, commit="")
            case "Set", (_, "ContentType", _):
                return session.reset(None, self._field)._replace(commit=self._shown.preedit)
            case "FocusIn" | "Enable", _:
                self.signals.append(("RequireSurroundingText", "", ()))
            case "FocusOut" | "Disable" | "Reset", _:
                return session.reset(None)
            case "CandidateClicked", (place, _, _) if place < len(session.view.candidates):
                return session.choose(place)
            case "PageUp" | "PageDown", _:
                return session.turn(1 if method == "PageDown" else -1)
            case "CursorUp" | "CursorDown", _:
                return session.select(1 if method == "CursorDown" else -1)
        return None

    def _press(self, session: Session, symbol: int, modifiers: int) -> Reply | None:
        was_lone_shift = self._is_lone_shift
        self._is_lone_shift = symbol in SHIFTS and not modifiers & (RELEASED | SHORTCUT)
        if modifiers & RELEASED:
            is_tap = was_lone_shift and symbol in SHIFTS
            return session.press("shift")._replace(handled=False) if is_tap else None
        if symbol in MODIFIERS:
            return None
        if modifiers & SHORTCUT == ALT and 0 <= symbol - ord("1") < len(session.view.candidates):
            return session.choose(symbol - ord("1"))
        return session.press("other" if modifiers & SHORTCUT else _key(symbol))

    def _changes(self, reply: Reply) -> Iterator[Signal]:
        shown = self._shown
        if shown.preedit and (reply.erase or reply.commit):
            yield _preedit(shown := shown._replace(preedit="", cursor=0))
        if reply.erase:
            yield "DeleteSurroundingText", "iu", (-reply.erase, reply.erase)
        if reply.commit:
            yield "CommitText", "v", (_text(reply.commit),)
        if (reply.preedit, reply.cursor) != (shown.preedit, shown.cursor):
            yield _preedit(reply)
        if reply.hint != shown.hint:
            yield "UpdateAuxiliaryText", "vb", (_text(reply.hint), bool(reply.hint))
        if (reply.candidates, reply.selected) != (shown.candidates, shown.selected):
            digits_choose = self._sessions.pinyin and bool(reply.preedit)
            yield "UpdateLookupTable", "vb", (_table(reply, digits_choose), bool(reply.candidates))


def run(sessions: Sessions, component: Component, report: Callable[[str], None]) -> None:
    """Answer the IBus daemon until it closes the connection. `report` gets messages to log."""
    sessions.open().press("a")  # The first key builds tables, which must not stall real typing.
    with _connect() as connection:
        engines: dict[str, Engine] = {}
        paths = (f"{IBUS.object_path}/Engine/{number}" for number in count(1))
        # Their replies are not awaited, since the daemon may call us first.
        connection.send(message_bus.RequestName(component.name))
        connection.send(new_method_call(IBUS, "RegisterComponent", "v", (_describe(component),)))
        report(f"Running. To type with it: ibus engine {component.engine}")
        with suppress(ConnectionError):
            while True:
                call = connection.receive()
                if call.header.message_type is not MessageType.method_call:
                    continue
                if call.header.fields[HeaderFields.member] == "CreateEngine":
                    engines[path := next(paths)] = Engine(sessions, report)
                    connection.send(new_method_return(call, "o", (path,)))
                    continue
                for message in _answer(call, engines):
                    connection.send(message)


def _answer(call: Message, engines: dict[str, Engine]) -> Iterator[Message]:
    """Yield the signals that a call causes, and then its reply."""
    path, method = call.header.fields[HeaderFields.path], call.header.fields[HeaderFields.member]
    if method == "Get":  # Of the flags that IBus asks for, only this one is set.
        reply = new_method_return(call, "v", (("b", call.body[1] == "ActiveSurroundingText"),))
    elif method == "GetAll":
        reply = new_method_return(call, "a{sv}", ({},))
    elif method == "Destroy":
        engines.pop(path, None)
        reply = new_method_return(call)
    elif engine := engines.get(path):
        handled = engine.call(method, call.body)
        while engine.signals:
            name, signature, arguments = engine.signals.pop(0)
            yield new_signal(
                DBusAddress(path, interface=ENGINE), name, signature or None, arguments
            )
        result = ("b", (handled,)) if method == "ProcessKeyEvent" else ()
        reply = new_method_return(call, *result)
    else:
        reply = new_error(call, "org.freedesktop.DBus.Error.UnknownObject")
    if not call.header.flags & MessageFlag.no_reply_expected:
        yield reply


def _connect() -> DBusConnection:
    address = os.environ.get("IBUS_ADDRESS", "")
    if not address:
        with suppress(FileNotFoundError):
            address = subprocess.run(["ibus", "address"], capture_output=True, text=True).stdout
    if address.startswith("unix:"):
        with suppress(FileNotFoundError, ConnectionRefusedError):
            return open_dbus_connection(address.strip(), auth_timeout=30)
    raise InputError("IBus is not running. Install it, and start it with: ibus-daemon -d")


def _field(purpose: int, hints: int) -> Field:
    if purpose in PASSWORD_PURPOSES or hints & HINT_HIDDEN:
        return "password"
    if purpose in LITERAL_PURPOSES or hints & HINT_NO_SPELLCHECK:
        return "literal"
    return "private" if hints & HINT_PRIVATE else "text"


def _key(symbol: int) -> str:
    """Return the session's name for an X keysym."""
    if 0x20 <= symbol <= 0xFF or UNICODE_KEYS + 0x100 <= symbol <= UNICODE_KEYS + 0x10FFFF:
        return chr(symbol % UNICODE_KEYS)
    return KEYS.get(symbol, "other")


def _serialized(kind: str, signature: str, *fields: Any) -> Variant:
    return f"(sa{{sv}}{signature})", (f"IBus{kind}", {}, *fields)


def _text(text: str, *, underlined: bool = False) -> Variant:
    underline = [_serialized("Attribute", "uuuu", 1, 1, 0, len(text))] * underlined
    return _serialized("Text", "sv", text, _serialized("AttrList", "av", underline))


def _preedit(reply: Reply) -> Signal:
    text = _text(reply.preedit, underlined=True)
    return "UpdatePreeditText", "vubu", (text, reply.cursor, bool(reply.preedit), COMMIT_ON_LEAVING)


def _table(reply: Reply, digits_choose: bool) -> Variant:
    """Only the page in view is sent. The panel's arrows come back as `PageUp` and `PageDown`."""
    texts = [_text(text) for text in reply.candidates]
    labels = [_text(f"{n + 1}." if digits_choose else f"Alt+{n + 1}") for n in range(len(texts))]
    visible, wraps, horizontal = True, False, 0
    fields = PAGE_SIZE, reply.selected, visible, wraps, horizontal, texts, labels
    return _serialized("LookupTable", "uubbiavav", *fields)


def _describe(component: Component) -> Variant:
    own = component.engine_fields()
    first = [own.get(name, "") for name in ("name", "longname", "description", "language")]
    rest = own["license"], "", "", own["layout"], 0, "", own["symbol"], *[""] * 6
    engine = _serialized("EngineDesc", "ssssssssussssssss", *first, *rest)
    return _serialized("Component", "ssssssssavav", component.name, *[""] * 7, [], [engine])
