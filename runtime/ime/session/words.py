"""What each key does while words are typed, as in English."""

from ...prediction.context import APOSTROPHES, LONGEST_WORD, is_letter, split_at_cursor
from ..completion import Completer, Correction
from .base import PAGE_SIZE, Field, Reply, Session, character_of

ENDS_A_WORD = " .,!?;"  # the keys at which a word is corrected


class WordSession(Session):
    """Tab takes a word. A space corrects a sure slip, and Backspace then takes that back."""

    def __init__(
        self, completer: Completer, *, autocorrect: bool = True, page_size: int = PAGE_SIZE
    ) -> None:
        self._completer, self._autocorrects = completer, autocorrect
        self._after_choice: Reply | None = None  # the reply that wrote a word and its space
        self._pending: Correction | None = None  # what a space would change
        # A finished word and its context. It is learned only when the user has gone on, since
        # they may yet erase it, or it may be half of a word with a stray space.
        self._lesson: tuple[str, str] | None = None
        super().__init__(completer, page_size)

    def reset(self, context: str | None = "", field: Field | None = None) -> Reply:
        self._learn()
        return super().reset(context, field)

    def flush(self) -> Reply:
        self._learn()
        return super().flush()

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
        character, last, self._last = character_of(key), self._last, None
        is_inner = bool(self._word and character) and character in APOSTROPHES + "-"
        if character and (is_letter(character) or is_inner):
            if last and last.text.endswith(".") and self.can_erase:
                # That was no full stop, but part of an address or a file's name: "teh.org".
                self._text = f"{self._text[: -len(last.text)]}{last.typed}."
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
            if key == "backspace":
                self._lesson = None
            elif key == "enter":
                self._note_lesson()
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
        correction = self._pending if character in ENDS_A_WORD else None
        if correction:
            if correction.typed != self._word:
                self._lesson = None
            self._learn()
            self._text = (self._text + self._word)[: -len(correction.typed)] + correction.text
            self._word, self._last = "", correction._replace(text=correction.text + character)
        else:
            self._note_lesson()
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

    def _note_lesson(self) -> None:
        """Mark the word that ends here for learning, unless it may be a slip left standing."""
        self._learn()
        before, word = split_at_cursor(self._text + self._word)
        word = word.rstrip(APOSTROPHES)
        is_alone = not before or before[-1].isspace()  # Addresses and paths are not learned.
        if not (self._word and word and is_alone and self._is_known and self._completer.learning):
            return
        if word == self._spared or self._completer.correct(word, before, 1)[0].text == word:
            self._lesson = word, before
            if word == self._spared:
                self._learn()

    def _learn(self) -> None:
        if self._lesson:
            self._completer.learn(*self._lesson)
            self._lesson = None

    def _choose(self, index: int, text: str) -> None:
        self._learn()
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
            words = [word for word in words if word != self._word]
            words.insert(size - 1, self._word)
        if not self.can_erase:
            words = [w for w in words if self._completer.insert(text, w).startswith(self._text)]
        return words[size * page : size * (page + 1)]
