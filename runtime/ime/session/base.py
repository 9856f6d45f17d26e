"""What the sessions of pinyin and of words share: replies, paging, and the kinds of field."""

from abc import ABC, abstractmethod
from typing import Literal, NamedTuple, get_args

from ...arguments import string, whole_number
from ...errors import InputError
from ..completion import Completer
from ..pinyin import PinyinInput

# "private" learns nothing. "literal", for addresses and terminals, also leaves English alone.
# "password" passes every key through, and keeps none.
Field = Literal["text", "private", "literal", "password"]
NAMED_KEYS = frozenset(
    {"backspace", "delete", "enter", "escape", "tab", "shift", "other"}
    | {"left", "right", "up", "down", "home", "end", "pageup", "pagedown"}
    | {f"keypad{digit}" for digit in range(10)}
)
PAGE_SIZE = 7
KEPT_CONTEXT = 4096  # characters; more than any model reads


class Reply(NamedTuple):
    """What a front end does after a key: erase, then commit, then show the rest.

    Attributes:
        handled: If false, the key also goes to the application, after the committed text.
        erase: How many characters before the cursor to delete.
        commit: The text to insert.
        preedit: Text that is not committed yet. If the session is lost, commit it as it is.
        cursor: The cursor's place in `preedit`.
        hint: The pinyin cut into syllables, or what a space would correct the word to.
        candidates: The page in view.
        selected: The highlighted place on that page.
        page: The page's number, from 0.
    """

    handled: bool = False
    erase: int = 0
    commit: str = ""
    preedit: str = ""
    cursor: int = 0
    hint: str = ""
    candidates: tuple[str, ...] = ()
    selected: int = 0
    page: int = 0


class Session(ABC):
    """Keys in; preedit, candidates and committed text out. Use it from one thread at a time.

    Attributes:
        can_erase: Whether the front end can delete committed text. If not, no reply asks it to.
        view: The last reply.
    """

    def __init__(self, source: Completer | PinyinInput, page_size: int) -> None:
        if not 1 <= page_size <= 9:
            raise InputError(f"page_size must be from 1 to 9, not {page_size}.")
        self._source, self._page_size = source, page_size
        self.can_erase = True
        self.view = Reply()
        self._field: Field = "text"
        self._text = ""  # before the cursor, without the preedit
        self.reset()

    def reset(self, context: str | None = "", field: Field | None = None) -> Reply:
        """Drop the preedit, and go on after `context`, which is None if it is not known.

        `field` says what kind of field has the focus. It holds until another is given.
        """
        if field not in (None, *get_args(Field)):
            raise InputError(
                f"field must be one of {', '.join(get_args(Field))}, not {field!r:.60}."
            )
        context = None if context is None else string(context, "context")
        self._field = field or self._field
        self._source.learning = self._field == "text"
        self._start()
        self._move_to(None if self._field == "password" else context)
        return self._reply(True)

    def follow(self, context: str) -> None:
        """Take the application's word for the text before the cursor, unless keys are waiting."""
        context = string(context, "context")
        is_same = self._is_known and context[-200:] == self._text[-200:]
        if not (self.view.preedit or is_same):
            self.reset(context)

    def press(self, key: str) -> Reply:
        """Act on a character, or on one of `NAMED_KEYS`. Any other key is called "other"."""
        if not isinstance(key, str) or not (len(key) == 1 or key in NAMED_KEYS):
            names = ", ".join(sorted(NAMED_KEYS))
            raise InputError(f"A key is one character, or one of these: {names}.")
        key = {"\n": "enter", "\r": "enter", "\t": "tab", "\b": "backspace"}.get(key, key)
        self._start()
        if self._field == "password":
            return self._reply(False)
        if self.view.preedit and key in ("up", "down"):
            return self.select(1 if key == "down" else -1)
        if self.view.preedit and key in ("pageup", "pagedown"):
            return self.turn(1 if key == "pagedown" else -1)
        if self.view.candidates and key == "tab":
            return self.choose(self.view.selected)
        if self.view.candidates and key == "escape" and not self.view.preedit:
            self._is_offering = False
            return self._reply(True)
        return self._press(key if len(key) > 1 or key.isprintable() else "other")

    def choose(self, place: int) -> Reply:
        """Take a candidate of the page in view, counted from 0."""
        if not whole_number(place, "place", 0) < len(self.view.candidates):
            raise InputError(f"There is no candidate {place} among {len(self.view.candidates)}.")
        self._start()
        self._choose(self.view.page * self._page_size + place, self.view.candidates[place])
        return self._reply(True)

    def select(self, steps: int) -> Reply:
        """Move the highlight, on to another page if need be. Past the list's end, it stays put."""
        self._start()
        index = self.view.page * self._page_size + self.view.selected
        page, place = divmod(max(0, index + steps), self._page_size)
        if found := self._page(page):
            index = page * self._page_size + min(place, len(found) - 1)
        return self._reply(True, index)

    def turn(self, pages: int) -> Reply:
        """Show a later or an earlier page, if there is one."""
        return self.select(pages * self._page_size - self.view.selected)

    def flush(self) -> Reply:
        """Commit the preedit as it is, as when the field loses the focus."""
        self._start()
        self._flush()
        self._is_offering = False
        return self._reply(True)

    def _start(self) -> None:
        if len(self._text) > KEPT_CONTEXT:
            self._text = self._text[-KEPT_CONTEXT // 2 :]
        self._before = self._text  # A reply's edit is the difference from this.

    def _reply(self, handled: bool, index: int = 0) -> Reply:
        same = len(self._before)
        while not self._text.startswith(self._before[:same]):
            same -= 1
        page, selected = divmod(index, self._page_size)
        erase, commit = len(self._before) - same, self._text[same:]
        preedit, cursor, hint = self._preedit()
        shown = tuple(self._page(page))
        self.view = Reply(handled, erase, commit, preedit, cursor, hint, shown, selected, page)
        return self.view

    def _move_to(self, context: str | None) -> None:
        """Note that the application now has `context` before the cursor."""
        self._before = self._text = (context or "")[-KEPT_CONTEXT:]
        self._is_known = context is not None
        self._is_offering = False  # whether to predict while no key waits

    def _pass(self, key: str, *, offer: bool = False) -> Reply:
        """Commit the preedit, let the application have the key, and guess what it does with it."""
        self._flush()
        edit = self._reply(False)
        if character := character_of(key) or "\n" * (key == "enter"):
            is_known = self._is_known or character.isspace()
            self._move_to(self._text + character)
            self._is_known = is_known
        else:
            self._move_to(self._text[:-1] if key == "backspace" and self._text else None)
        self._is_offering = offer
        self.view = self._reply(False)._replace(erase=edit.erase, commit=edit.commit)
        return self.view

    @abstractmethod
    def _press(self, key: str) -> Reply: ...

    @abstractmethod
    def _choose(self, index: int, text: str) -> None: ...

    @abstractmethod
    def _flush(self) -> None: ...

    @abstractmethod
    def _preedit(self) -> tuple[str, int, str]:
        """Return the preedit, the cursor's place in it, and the hint."""

    @abstractmethod
    def _page(self, page: int) -> list[str]: ...


def character_of(key: str) -> str:
    """Return the character that a key writes, if any."""
    key = key.removeprefix("keypad")
    return key if len(key) == 1 else ""
