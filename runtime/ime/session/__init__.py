"""Sessions turn the keys of one text field into text. Every front end is a thin layer on one."""

from collections.abc import Iterable
from functools import partial
from os import PathLike

from ...model import LanguageModel
from ..completion import Completer
from ..memory import UserMemory
from ..pinyin import PinyinInput
from .base import PAGE_SIZE, Field, Reply, Session
from .pinyin import PinyinSession
from .words import WordSession

__all__ = ["PAGE_SIZE", "Field", "Reply", "Session", "Sessions"]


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
