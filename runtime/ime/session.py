"""`Session`: what each key does in one text field. Every front end is a thin layer on it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import partial
from os import PathLike
from typing import Literal, NamedTuple, get_args

from ..errors import InputError
from ..model import LanguageModel
from ..prediction.typed import APOSTROPHES, LONGEST_WORD, is_letter, split_at_cursor
from .completion import Completer, Correction
from .memory import UserMemory
from .pinyin import PinyinInput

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
MOST_WAITING = 200  # pinyin keys, after which they are converted without being asked
ENDS_A_WORD = " .,!?;"  # the keys at which a word is corrected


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
        if not isinstance(context, str | None):
            raise InputError(f"Expected text as the context, not {context!r:.60}.")
        self._field = field or self._field
        self._source.learning = self._field == "text"
        self._start()
        self._move_to(None if self._field == "password" else context)
        return self._reply(True)

    def follow(self, context: str) -> None:
        """Take the application's word for the text before the cursor, unless keys are waiting."""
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
        if not 0 <= place < len(self.view.candidates):
            raise InputError(f"There is no candidate {place} among {len(self.view.candidates)}.")
        self._start()
        self._choose(self.view.page * self._page_size + place, self.view.candidates[place])
        return self._reply(True)

    def select(self, steps: int) -> Reply:
        """Move the highlight, on to another page if need be. It stops at the list's ends."""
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
        edit = len(self._before) - same, self._text[same:]
        self.view = Reply(handled, *edit, *self._preedit(), tuple(self._page(page)), selected, page)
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
        if character := _character(key) or "\n" * (key == "enter"):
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


class PinyinSession(Session):
    """Space or a digit chooses, Enter commits the keys as they are, and Escape drops them."""

    def __init__(self, ime: PinyinInput, *, page_size: int = PAGE_SIZE) -> None:
        self._ime = ime
        self._is_direct = False  # Shift has turned conversion off.
        super().__init__(ime, page_size)

    def _move_to(self, context: str | None) -> None:
        super()._move_to(context)
        self._chosen = ""  # It stays in the preedit while keys wait, so that it can be undone.
        self._ime.reset(self._text)

    def _press(self, key: str) -> Reply:
        ime = self._ime
        if key == "shift":
            self._is_direct = not self._is_direct
            return self.flush()
        if self._is_direct:
            return self._pass(key)
        if len(key) == 1 and ime.accepts(key):
            self._type(key)
        elif ime.preedit:
            return self._press_while_waiting(key)
        elif len(key) == 1 and (mark := ime.punctuate(key)) != key:
            self._text += mark
            self._is_offering = False
        else:
            return self._pass(key)
        return self._reply(True)

    def _press_while_waiting(self, key: str) -> Reply:
        ime, character = self._ime, _character(key)
        if key in ("-", "="):
            return self.turn(1 if key == "=" else -1)
        if key == " ":
            return self.choose(self.view.selected)
        if character.isdecimal():
            in_number = ime.preedit[: ime.cursor][-1:].isdecimal()
            if key == character and not in_number and 0 < int(key) <= len(self.view.candidates):
                return self.choose(int(key) - 1)
            self._type(character)
        elif key == "backspace" and self._chosen and ime.cursor == len(ime.preedit):
            self._chosen = self._chosen.removesuffix(ime.undo())
        elif key in ("backspace", "delete"):
            ime.backspace() if key == "backspace" else ime.delete()
            self._settle()
        elif key in ("left", "right"):
            ime.move(1 if key == "right" else -1)
        elif key in ("home", "end"):
            ime.cursor = len(ime.preedit) * (key == "end")
        elif key == "escape":
            self._move_to(self._text)
        elif key == "enter":
            return self.flush()
        elif character:
            self._convert_all()
            self._text += ime.punctuate(character)
            self._is_offering = False
        else:
            return self._pass(key)
        return self._reply(True)

    def _type(self, key: str) -> None:
        if len(self._ime.preedit) >= MOST_WAITING:
            self._convert_all()
        self._ime.type(key)

    def _convert_all(self) -> None:
        index = self.view.page * self._page_size + self.view.selected
        while self._ime.preedit:
            self._choose(index, "")
            index = 0

    def _choose(self, index: int, text: str) -> None:
        if self._ime.preedit:
            self._chosen += self._ime.choose(index)
        else:
            self._chosen = text
            self._ime.commit(text)
        self._settle()

    def _settle(self) -> None:
        """Commit what was chosen, once no key waits."""
        if not self._ime.preedit:
            self._is_offering = bool(self._chosen)
            self._text, self._chosen = self._text + self._chosen, ""

    def _flush(self) -> None:
        if self._ime.preedit:
            self._text, self._chosen = self._text + self._chosen + self._ime.preedit, ""
            self._ime.reset(self._text)

    def _preedit(self) -> tuple[str, int, str]:
        ime, chosen = self._ime, self._chosen
        return chosen + ime.preedit, len(chosen) + ime.cursor, " ".join(ime.segments)

    def _page(self, page: int) -> list[str]:
        if self._ime.preedit:
            return [candidate.text for candidate in self._ime.candidates(self._page_size, page)]
        return self._ime.predictions(self._page_size) if self._is_offering and not page else []


class WordSession(Session):
    """Tab takes a word. A space corrects a sure slip, and Backspace then takes that back."""

    def __init__(
        self, completer: Completer, *, autocorrect: bool = True, page_size: int = PAGE_SIZE
    ) -> None:
        self._completer, self._autocorrects = completer, autocorrect
        self._after_choice: Reply | None = None  # the reply that wrote a word and its space
        self._pending: Correction | None = None  # what a space would change
        super().__init__(completer, page_size)

    def _move_to(self, context: str | None) -> None:
        super()._move_to(context)
        self._word = ""  # the preedit
        self._last: Correction | None = None  # what the last key corrected, with that key
        self._spared = ""  # a word whose correction the user took back

    def _press(self, key: str) -> Reply:
        if key == "shift":
            return self._reply(False, self.view.page * self._page_size + self.view.selected)
        if self._field == "literal":
            return self._pass(key)
        character, last, self._last = _character(key), self._last, None
        is_inner = bool(self._word and character) and character in APOSTROPHES + "-"
        if character and (is_letter(character) or is_inner):
            if len(self._word) >= LONGEST_WORD:
                self._flush()
            self._word += character
        elif key == "backspace" and last:
            return self._take_back(last)
        elif key == "backspace" and self._word:
            self._word, self._is_offering = self._word[:-1], False
        elif key == "escape" and self._word:
            return self.flush()
        elif character and self._word:
            self._finish(character)
        elif self._follows_a_choice(character):
            self._text, self._is_offering = f"{self._text[:-1]}{character}", False
        else:
            if key == "enter":
                self._learn()
            spared = self._spared
            reply = self._pass(key, offer=key == " ")
            self._spared = spared * (key == "backspace")
            return reply
        return self._reply(True)

    def _follows_a_choice(self, character: str) -> bool:
        """Whether a mark should take the place of the space that came with a chosen word."""
        is_mark = bool(character) and character in ENDS_A_WORD.strip()
        return is_mark and self.can_erase and self.view is self._after_choice

    def choose(self, place: int) -> Reply:
        reply = super().choose(place)
        self._after_choice = reply if self._text.endswith(" ") else None
        return reply

    def _finish(self, character: str) -> None:
        correction = self._correction() if character in ENDS_A_WORD else None
        if correction:
            self._text = (self._text + self._word)[: -len(correction.typed)] + correction.text
            self._word, self._last = "", correction._replace(text=correction.text + character)
        else:
            self._learn()
            self._flush()
        self._text += character
        self._is_offering = character == " "
        self._is_known |= character == " "

    def _take_back(self, last: Correction) -> Reply:
        earlier, space, word = last.typed.rpartition(" ")
        if self.can_erase:
            self._text, self._word = self._text[: -len(last.text)] + earlier + space, word
        reply = None if self.can_erase else self._pass("backspace")
        self._spared = word
        return reply or self._reply(True)

    def _correction(self) -> Correction | None:
        """Return what to change if the word ends here."""
        if not (self._autocorrects and self._is_known and self._word != self._spared):
            return None
        if split_at_cursor(self._text + self._word)[1] != self._word:
            return None  # The user is editing a word that is partly committed.
        found = self._completer.autocorrect(self._text + self._word)
        return found if found and (self.can_erase or found.typed == self._word) else None

    def _learn(self) -> None:
        """Learn the word that is being finished, unless it may be a slip that was left standing."""
        before, word = split_at_cursor(self._text + self._word)
        word = word.rstrip(APOSTROPHES)
        is_alone = not before or before[-1].isspace()  # Addresses and paths are not learned.
        if not (self._word and word and is_alone and self._is_known and self._completer.learning):
            return
        if word == self._spared or self._completer.correct(word, before, 1)[0].text == word:
            self._completer.learn(word, before)

    def _choose(self, index: int, text: str) -> None:
        self._text, self._word = self._completer.insert(self._text + self._word, text), ""
        if self._is_known:
            for word in text.split(" "):
                self._completer.learn(word, self._text[: self._text.rindex(word)])
        self._text += " " * is_letter(text[-1])
        self._is_offering, self._last = True, None

    def _flush(self) -> None:
        self._text, self._word = self._text + self._word, ""

    def _preedit(self) -> tuple[str, int, str]:
        self._pending = self._correction() if self._word else None
        return self._word, len(self._word), self._pending.text if self._pending else ""

    def _page(self, page: int) -> list[str]:
        if not (self._word or self._is_offering) or self._field == "literal":
            return []
        text, size = self._text + self._word, self._page_size
        words = [word for word, _ in self._completer.complete(text, size * (page + 1))]
        if self._pending and self._word not in words[:size]:  # Choosing it keeps it as typed.
            words.insert(size - 1, self._word)
        if not self.can_erase:
            words = [w for w in words if self._completer.insert(text, w).startswith(self._text)]
        return words[size * page : size * (page + 1)]


class Sessions:
    """Opens sessions that share a model, the user's words and their options.

    Args:
        lm: Any model.
        user_file: Where to keep what is learned. By default nothing is stored.
        pinyin: Whether pinyin is typed, or words. By default, pinyin for a Chinese model.
        autocorrect: Whether a space corrects a word, and pinyin may hold slips.
        fuzzy, layout, traditional: As for `PinyinInput`.
    """

    def __init__(
        self,
        lm: LanguageModel,
        user_file: str | PathLike[str] | UserMemory | None = None,
        *,
        pinyin: bool | None = None,
        autocorrect: bool = True,
        fuzzy: str | Iterable[str] = (),
        layout: str = "full",
        traditional: bool = False,
    ) -> None:
        self.lm = lm
        self.memory = user_file if isinstance(user_file, UserMemory) else UserMemory(user_file)
        self.pinyin = "readings" in lm.file if pinyin is None else pinyin
        self._autocorrect = autocorrect
        self.pinyin_input = partial(
            PinyinInput,
            lm,
            fuzzy,
            self.memory,
            layout=layout,
            slips=autocorrect,
            traditional=traditional,
        )
        if self.pinyin or fuzzy or layout != "full" or traditional:
            self.pinyin_input()  # A bad option is refused now, not at the first key.

    def open(self, page_size: int = PAGE_SIZE) -> Session:
        """Return a session for one text field."""
        if self.pinyin:
            return PinyinSession(self.pinyin_input(), page_size=page_size)
        completer = Completer(self.lm, self.memory)
        return WordSession(completer, autocorrect=self._autocorrect, page_size=page_size)


def _character(key: str) -> str:
    """Return the character that a key writes, if any."""
    key = key.removeprefix("keypad")
    return key if len(key) == 1 else ""
