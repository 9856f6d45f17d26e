"""What each key does while pinyin is typed."""

from ..pinyin import PinyinInput
from .base import PAGE_SIZE, Reply, Session, character_of

MOST_WAITING = 200  # pinyin keys, after which they are converted without being asked
ADDRESSES = "www.", "http:", "https:"  # Keys that begin so are not converted.
IN_NUMBERS = ".:%"  # After a digit, these marks wait with the keys.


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
        ime, character = self._ime, character_of(key)
        in_number = ime.preedit[: ime.cursor].rstrip(IN_NUMBERS)[-1:].isdecimal()
        is_address = (ime.preedit + character).startswith(ADDRESSES)
        if key == " ":
            return self.flush() if is_address else self.choose(self.view.selected)
        if character and (is_address or (in_number and character in IN_NUMBERS)):
            self._type(character)
        elif key in ("-", "="):
            page = self.view.page
            if self.turn(1 if key == "=" else -1).page != page:
                return self.view
            self._type(key)  # There is no such page, so it is the hyphen of "e-mail".
        elif character.isdecimal():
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
            while self._chosen and (undone := ime.undo()):  # A dropped choice teaches nothing.
                self._chosen = self._chosen.removesuffix(undone)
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
            self._flush() if self._is_address() else self._convert_all()
        self._ime.type(key)

    def _is_address(self) -> bool:
        return self._ime.preedit.startswith(ADDRESSES)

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
        hint = "" if self._is_address() else " ".join(ime.segments)
        return chosen + ime.preedit, len(chosen) + ime.cursor, hint

    def _page(self, page: int) -> list[str]:
        if self._is_address():
            return []
        if self._ime.preedit:
            return [candidate.text for candidate in self._ime.candidates(self._page_size, page)]
        return self._ime.predictions(self._page_size) if self._is_offering and not page else []
