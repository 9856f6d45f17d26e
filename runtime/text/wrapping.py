"""Recognising hard-wrapped text, and joining its lines into paragraphs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from .characters import is_wide

_SAMPLE_SIZE = 60_000  # characters
_NARROWEST, _WIDEST = 30, 135  # columns
_ENDS_SENTENCE = re.compile(r"[.!?。！？；;…][\s\"'”’)）」』]*\Z")
_HOLDS_SENTENCE_END = re.compile(r"[.!?][\"'”’)]*(?:\s|\Z)|[。！？]")


@dataclass(frozen=True)
class Layout:
    """How the lines at the start of a file are laid out."""

    wrapped: bool
    width: int
    gap: int  # Blank lines between the lines of one paragraph: 1 if it is double-spaced.
    blank_lines_divide: bool

    def ends_paragraph(self, line: str, blanks: int, following: str) -> bool:
        if blanks > self.gap:
            return True
        return (
            self.wrapped
            and not self.blank_lines_divide
            and not _is_full(line, following, self.width)
        )


def take_sample(lines: Iterator[str]) -> list[str]:
    """Take enough lines from the start to judge the layout by."""
    sample, size = [], 0
    for line in lines:
        sample.append(line)
        size += len(line) + 1
        if size >= _SAMPLE_SIZE:
            break
    return sample


def measure_layout(sample: Sequence[str]) -> Layout:
    """Text is wrapped if it has sentences, and most lines stop within one, for lack of room."""
    filled = [(number, line.rstrip()) for number, line in enumerate(sample) if line.strip()]
    pairs = [(j - i - 1, line, following) for (i, line), (j, following) in pairwise(filled)]
    if not pairs:
        return Layout(wrapped=False, width=0, gap=0, blank_lines_divide=True)
    gap = min(blanks for blanks, _, _ in pairs)
    close = [(line, following) for blanks, line, following in pairs if blanks == gap]
    width = sorted(_columns(line) for line, _ in close)[len(close) * 19 // 20]
    broken = sum(
        _is_full(line, following, width) and not _ENDS_SENTENCE.search(line)
        for line, following in close
    )
    punctuated = sum(_HOLDS_SENTENCE_END.search(line) is not None for _, line in filled)
    wrapped = (
        _NARROWEST <= width <= _WIDEST
        and broken >= 0.4 * len(close)
        and punctuated >= 0.1 * len(filled)
    )
    divided = len(pairs) - len(close) >= 0.02 * len(pairs)
    return Layout(wrapped, width, gap if wrapped else 0, blank_lines_divide=divided)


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


def _joint(line: str, following: str) -> str:
    hyphenated = line.endswith("-") and line[-2:-1].strip()
    return "" if hyphenated or is_wide(line[-1]) or is_wide(following[0]) else " "


def _is_full(line: str, following: str, width: int) -> bool:
    word = following.split(maxsplit=1)[0]
    needed = 2 if any(map(is_wide, word)) else len(word) + 1
    return _columns(line) + needed > 0.85 * width


def _columns(line: str) -> int:
    return len(line) if line.isascii() else len(line) + sum(map(is_wide, line[:_WIDEST]))
