"""Recognising hard-wrapped text, and joining its lines into paragraphs.

One file may hold both wrapped prose and lines that stand alone, so each section is judged apart.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from .characters import compiled, is_wide

_WINDOW = 60_000  # characters
_NARROWEST, _WIDEST = 30, 135  # columns
_CLOSERS = " \t\"'”’)）」』"
_ENDS = tuple(".!?。！？；;…")
_HOLDS_SENTENCE_END = re.compile(r"[.!?][\"'”’)]*(?:\s|\Z)|[。！？]")
_HOLDS_FULL_STOP = re.compile(r"[.。](?:(?<=。)|(?![^\s\"'”’)]))")
_WIDE = "[\u2e80-\u9fff\uf900-\ufaff\ufe30-\ufe4f\uff01-\uff60\U00020000-\U0003ffff]+"
# `_kind` gives each line a letter. Forty lines with no full stop are a list, and so are forty that
# each end a sentence. `_lists` marks other lists with "l".
_LIST = re.compile(r"(?:[aql] *){40,}|l+|(?<=[eq])(?: *[eq]){40,}")
_MAY_BE_LIST = re.compile("[amq]{12,}")  # No blank line, and none that ends in a full stop.


@dataclass(frozen=True)
class Layout:
    """How the lines of a section are laid out."""

    wrapped: bool
    width: int
    gap: int  # Blank lines between the lines of one paragraph: 1 if it is double-spaced.
    blank_lines_divide: bool

    def ends_paragraph(self, line: str, blanks: int, following: str) -> bool:
        if blanks > self.gap:
            return True
        if not self.wrapped:
            return False
        # Where blank lines divide paragraphs, the margin may be more ragged.
        full = _is_full(line, following, self.width, 0.5 if self.blank_lines_divide else 0.85)
        return not full or len(line) > 2 * self.width


def sections(lines: Iterable[str], *, forced: bool) -> Iterator[tuple[list[str], Layout | None]]:
    """Yield runs of lines, each with its layout if they are to be joined. `forced` joins all."""
    is_likely = True  # at the start of the file, and straight after wrapped text
    for window, kinds in _windows(lines):
        lists = [] if forced else list(_lists(window, kinds))
        start = 0
        for end, after in [*lists, (len(window), len(window))]:
            if section := window[start:end]:
                layout = _measure(section, is_likely=is_likely)
                is_likely = forced or layout.wrapped
                yield section, layout if is_likely else None
            if after > end:
                is_likely = False
                yield window[end:after], None
            start = after


def unwrap(lines: Iterable[str], layout: Layout) -> Iterator[tuple[str, bool]]:
    """Yield (text, whether it ends its paragraph). The texts of a paragraph concatenate."""
    previous, blanks = "", 0
    for line in lines:
        if not line.strip():
            blanks += 1
            continue
        if previous:
            ended = layout.ends_paragraph(previous, blanks, line)
            yield previous.lstrip() + ("" if ended else _joint(previous, line.lstrip())), ended
        previous, blanks = line.rstrip(), 0
    if previous:
        yield previous.lstrip(), True


def join_lines(lines: Sequence[str]) -> str:
    """Join lines that are not blank, with a space wherever the script has them."""
    return (
        "".join(line + _joint(line, following) for line, following in pairwise(lines)) + lines[-1]
    )


def ends_sentence(line: str) -> bool:
    return line.rstrip(_CLOSERS).endswith(_ENDS)


def stand_alone(lines: Sequence[str]) -> bool:
    """Whether lines with no blank between them are messages or verse, and not wrapped prose."""
    broken = [(line, after) for line, after in pairwise(lines) if not ends_sentence(line)]
    if len(broken) < 5:
        return False
    width = sorted(map(_columns, lines))[len(lines) * 9 // 10]
    # Chinese breaks anywhere, so its margin is straight, counted in columns or else in characters.
    share = 0.9 if compiled(_WIDE).search("".join(lines[:5])) else 0.8
    length = sorted(map(len, lines))[len(lines) * 9 // 10]
    full = sum(_is_full(line, after, width, share) or len(line) == length for line, after in broken)
    capitals = sum(after.lstrip()[0].isupper() and not after.isupper() for _, after in broken)
    return full < 0.6 * len(broken) or capitals >= 0.9 * len(broken)


def _lists(window: Sequence[str], kinds: str) -> Iterator[tuple[int, int]]:
    """Yield where lines are not to be joined, whatever lies around them."""
    for run in _MAY_BE_LIST.finditer(kinds):
        if stand_alone(window[run.start() : run.end()]):
            kinds = f"{kinds[: run.start()]}{'l' * len(run[0])}{kinds[run.end() :]}"
    return (found.span() for found in _LIST.finditer(kinds))


def _kind(line: str) -> str:
    if not line.strip():
        return " "
    if ("." in line or "。" in line) and _HOLDS_FULL_STOP.search(line):
        return "e" if ends_sentence(line) else "m"
    return "q" if ends_sentence(line) else "a"


def _windows(lines: Iterable[str]) -> Iterator[tuple[list[str], str]]:
    """Yield lines and their kinds, cut after a sentence. The last window is never a scrap."""
    held: list[str] = []
    size = 0
    for line in lines:
        held.append(line)
        size += len(line) + 1
        if size >= _WINDOW * 1.25:
            kinds = "".join(map(_kind, held[: len(held) * 4 // 5 + 1]))
            half = len(kinds) // 2
            cut = kinds.rfind("e ", half) + 1 or kinds.rfind("e", half) + 1 or len(kinds)
            yield held[:cut], kinds[:cut]
            held = held[cut:]
            size = sum(map(len, held)) + len(held)
    yield held, "".join(map(_kind, held))


def _measure(section: Sequence[str], *, is_likely: bool) -> Layout:
    """Text is wrapped if it has sentences, and most lines stop within one, for lack of room."""
    filled = [(number, line.rstrip()) for number, line in enumerate(section) if line.strip()]
    pairs = [(j - i - 1, line, following) for (i, line), (j, following) in pairwise(filled)]
    if not pairs:
        return Layout(wrapped=False, width=0, gap=0, blank_lines_divide=True)
    gap = min(blanks for blanks, _, _ in pairs)
    close = [(line, following) for blanks, line, following in pairs if blanks == gap]
    width = sorted(_columns(line) for line, _ in close)[len(close) * 19 // 20]
    broken = sum(not ends_sentence(line) and _is_full(line, after, width) for line, after in close)
    # A few lines between two lists may have like lengths by chance.
    needed = 0.4 * len(close) if is_likely else max(0.4 * len(close) + 4, 8)
    wrapped = (
        _NARROWEST <= width <= _WIDEST
        and broken >= needed
        and sum(bool(_HOLDS_SENTENCE_END.search(line)) for _, line in filled) >= 0.1 * len(filled)
    )
    divided = len(pairs) - len(close) >= 0.02 * len(pairs)
    return Layout(wrapped, width, gap if wrapped else 0, blank_lines_divide=divided)


def _joint(line: str, following: str) -> str:
    hyphenated = line.endswith("-") and line[-2:-1].strip()
    return "" if hyphenated or is_wide(line[-1]) or is_wide(following[0]) else " "


def _is_full(line: str, following: str, width: int, share: float = 0.85) -> bool:
    word = following.split(maxsplit=1)[0]
    needed = len(word) + 1 if word.isascii() or not compiled(_WIDE).search(word) else 2
    return _columns(line) + needed > share * width


def _columns(line: str) -> int:
    return len(line) if line.isascii() else 2 * len(line) - len(compiled(_WIDE).sub("", line))
