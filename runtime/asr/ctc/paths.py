"""Reading texts, times and N-best lists off the paths that the search leaves behind."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

from ...text.characters import HAN, compiled
from .labels import BROKEN, Labels, join_bytes, written

# A path is None at the start, and then a chain of (the path before, kind, value). The kind is
#   a label  which began in the frame `value`
#   REPEAT   for a label that went on in the frame `value`
#   FORK     where the search dropped a hypothesis that ended like this one; `value` is a `Rival`
Path = tuple[Any, int, Any] | None
REPEAT, FORK = -2, -3
# A total, an acoustic score and a path. In a fork, the winner's scores are subtracted from both.
# All these are plain tuples, since the garbage collector soon stops looking at those.
Rival = tuple[float, float, Path]
# Many paths spell the same text, so a list of N texts may look at this many times N.
PATHS_PER_TEXT = 8


class TimedWord(NamedTuple):
    """A word or a Han character, its first frame, and the frame after its last."""

    text: str
    start: int
    end: int


class Transcript(NamedTuple):
    """A text that the decoder found.

    Attributes:
        score: The acoustic model's log-probability, summed over the alignments in the beam.
        total: What texts are ranked by: `score`, and what the language model and bonuses add.
    """

    text: str
    score: float
    total: float
    words: list[TimedWord]


def transcripts(ends: Sequence[Rival], texts: list[str], most: int) -> list[Transcript]:
    """Return the best different transcripts of a finished beam, and of what it dropped in forks."""
    found: dict[str, Transcript] = {}
    for _, (total, acoustic, links) in zip(
        range(most * PATHS_PER_TEXT), _best_paths(ends), strict=False
    ):
        text, words = _timed(links, texts)
        found.setdefault(text, Transcript(text, acoustic, total, words))
        if len(found) == most:
            break
    return list(found.values())


def path_text(path: Path, texts: list[str]) -> str:
    """Return the text of a path."""
    parts = []
    while path is not None:
        path, kind, _ = path
        if kind >= 0:
            parts.append(texts[kind])
    return written("".join(reversed(parts)))


def _best_paths(ends: Sequence[Rival]) -> Iterator[tuple[float, float, list[tuple[int, int]]]]:
    """Yield each path's scores and its (kind, frame) from last to first, the best path first."""
    order = count()
    # Each entry is a rival, and the first so many links of the path that it branches from.
    heap: list[tuple[float, int, float, Path, list[tuple[int, int]], int]]
    heap = [(-total, next(order), acoustic, path, [], 0) for total, acoustic, path in ends]
    heapq.heapify(heap)
    while heap:
        cost, _, acoustic, path, links, shared = heapq.heappop(heap)
        links = links[:shared]
        while path is not None:
            path, kind, value = path
            if kind == FORK:
                total_gap, acoustic_gap, rival = value
                scores = cost - total_gap, next(order), acoustic + acoustic_gap
                heapq.heappush(heap, (*scores, rival, links, len(links)))
            else:
                links.append((kind, value))
        yield -cost, acoustic, links


def _timed(links: list[tuple[int, int]], texts: list[str]) -> tuple[str, list[TimedWord]]:
    spelled: list[str] = []
    spans: list[list[int]] = []  # for each character; those of one label share a list
    span, unfinished = [0, 0], ""
    for kind, frame in reversed(links):
        if kind != REPEAT:
            added = unfinished + texts[kind]
            span = span if unfinished else [frame, frame]
            if not added.isascii():
                added, unfinished = join_bytes(added)
                added = added.replace(BROKEN, "")
            spelled.append(added)
            spans += [span] * len(added)
        span[1] = frame + 1
    text = "".join(spelled)
    words = compiled("[^ ]+" if text.isascii() else f"[{HAN}]|[^ {HAN}]+").finditer(text)
    timed = [TimedWord(w[0], spans[w.start()][0], spans[w.end() - 1][1]) for w in words]
    return " ".join(text.split()), timed


class RunningText:
    """The text of a stream's best path. `read` walks back only to where the last path branched."""

    def __init__(self, labels: Labels) -> None:
        self._texts, self._has_bytes = labels.texts, labels.has_bytes
        self._text = ""
        # The links of the last path by id, oldest first, each with the text's length there.
        self._known: dict[int, tuple[Path, int]] = {id(None): (None, 0)}

    def read(self, path: Path) -> str:
        """Return the text of a path."""
        new = []
        while path is not None and id(path) not in self._known:
            new.append(path)
            path = path[0]
        while next(reversed(self._known)) != id(path):
            self._known.popitem()
        length = self._known[id(path)][1]
        parts = [self._text[:length]]
        latest = parts[0][-1:] or " "
        for link in reversed(new):
            added = self._texts[link[1]] if link[1] >= 0 else ""
            if added := added.lstrip() if latest == " " else added:
                parts.append(added)
                length, latest = length + len(added), added[-1]
            self._known[id(link)] = link, length
        self._text = "".join(parts)
        return written(self._text) if self._has_bytes else self._text.rstrip()
