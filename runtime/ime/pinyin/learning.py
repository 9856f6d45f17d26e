"""What to remember of the user's choices. Accepting what was offered teaches nothing new."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from ..memory import UserMemory
from ..user_file import Entry
from .candidates import PinyinCandidate

LONGEST_NAME, LONGEST_PHRASE, LONGEST_ENGLISH = 4, 8, 16


class Choice(NamedTuple):
    """A candidate that was chosen, and the text that was offered first."""

    candidate: PinyinCandidate
    offered: str

    @property
    def corrects(self) -> bool:
        return not self.offered.startswith(self.candidate.text)


def lessons(choices: list[Choice], memory: UserMemory, *, is_last: bool) -> list[Entry]:
    """Return the entries to count after the last of `choices`, which may have used up the keys."""
    text, _, syllables = choices[-1].candidate
    whole = Entry(text, " ".join(filter(None, syllables)) or text.lower())
    is_imported = any(e.text == text for e in memory.codes()[1].entries.get(whole.code, ()))
    entries = [whole] if memory.get(whole) or (is_imported and choices[-1].corrects) else []
    entries += _corrected_word(choices[-1])
    if is_last:
        entries += _built_phrases(choices)
    return list(dict.fromkeys(entries))


def _as_entry(text: str, syllables: tuple[str, ...]) -> Iterator[Entry]:
    """Yield the entry for a phrase or an English word. A number may be private, and has none."""
    if len(text) <= LONGEST_PHRASE and all(syllables):
        yield Entry(text, " ".join(syllables))
    elif 1 < len(text) <= LONGEST_ENGLISH and text.isascii() and text.isalpha():
        yield Entry(text, text.lower())


def _corrected_word(choice: Choice) -> Iterator[Entry]:
    """Yield the word that was chosen, or the part of a sentence that the choice changed."""
    text, _, syllables = choice.candidate
    start, end = 0, len(text)
    if choice.corrects:
        if end > LONGEST_NAME and end == len(choice.offered) and not text.isascii():
            changed = [place for place in range(end) if text[place] != choice.offered[place]]
            start, end = changed[0], changed[-1] + 1
            if end - start == 1:
                start, end = max(0, start - 1), end + 1
        yield from _as_entry(text[start:end], syllables[start:end])


def _built_phrases(choices: list[Choice]) -> Iterator[Entry]:
    """Yield the names that were put together from several choices, once all keys are used up."""
    text = "".join(choice.candidate.text for choice in choices)
    syllables = tuple(syllable for choice in choices for syllable in choice.candidate.syllables)
    if len(text) <= LONGEST_NAME:
        if len(choices) > 1 and not choices[0].offered.startswith(text):
            yield from _as_entry(text, syllables)
        return
    start = before = 0
    for singles, group in groupby(choices, lambda choice: len(choice.candidate.text) == 1):
        run = list(group)
        end = start + sum(len(choice.candidate.text) for choice in run)
        if singles and any(choice.corrects for choice in run):
            if len(run) > 1:
                yield from _as_entry(text[start:end], syllables[start:end])
            else:  # A lone character goes with the short word before it, or else with the next.
                own = slice(start - before, end) if 0 < before <= 2 else slice(start, end + 1)
                yield from _as_entry(text[own], syllables[own])
        start, before = end, len(run[-1].candidate.text)
