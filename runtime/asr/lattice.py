"""A recogniser's lattice: a graph without cycles, whose paths are its hypotheses."""

import heapq
import math
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from ..errors import InputError
from .transcripts import Hypothesis, spoken

PATHS = 100
# The search for the best paths follows at most so many arcs, once it has the very best.
MOST_STEPS = 2_000_000


class Arc(NamedTuple):
    """A step from one node to another. `word` may be empty, and a higher score is better."""

    source: int
    target: int
    word: str
    score: float


class Lattice:
    """The arcs that lie on a path from `start` to `end`.

    Attributes:
        leaving: Each node's arcs, the one with the best way to the end first.
        ahead: The score of each node's best way to the end.
        levels: The nodes in groups, such that every arc leads to a later group.
    """

    def __init__(self, arcs: Sequence[Arc], start: int, end: int) -> None:
        self.start, self.end = start, end
        leaving: dict[int, list[Arc]] = {}
        for arc in arcs:
            leaving.setdefault(arc.source, []).append(arc)
        order = _from_the_end(leaving)
        self.ahead = ahead = {end: 0.0}
        self.leaving: dict[int, list[Arc]] = {end: []}
        for node in order:
            if node != end and (own := [a for a in leaving.get(node, ()) if a.target in ahead]):
                own.sort(key=lambda arc: -(arc.score + ahead[arc.target]))
                self.leaving[node], ahead[node] = own, own[0].score + ahead[own[0].target]
        if start not in ahead:
            raise InputError("has no path from its start to its end. It may be cut short.")
        depths = {start: 0}
        self.levels: list[list[int]] = []
        for node in reversed(order or [start]):
            if (depth := depths.get(node)) is not None:
                self.levels += [[]] * (depth == len(self.levels))
                self.levels[depth].append(node)
                for arc in self.leaving[node]:
                    depths[arc.target] = max(depths.get(arc.target, 0), depth + 1)

    def best_paths(self, count: int) -> tuple[list[Hypothesis], bool]:
        """Return the `count` best paths that differ in their words, and whether they are all.

        Each path branches off an earlier one by a worse arc, and takes the best arcs from there.
        So paths come in the order of their scores, and one that reaches a node with the same words
        as an earlier path can be dropped there.
        """
        words = Prefixes()
        visited: set[tuple[int, int]] = set()
        found: list[Hypothesis] = []
        # Minus the score of the whole path; a count that settles ties; the node where it branches
        # off and the rank of its arc there; and its score, words and text up to that node.
        branches: list[tuple[float, int, int, int, float, int, Trail]] = [
            (0.0, 0, self.start, 0, 0.0, Prefixes.EMPTY, None)
        ]
        steps = 0
        while branches and len(found) < count and (steps < MOST_STEPS or not found):
            _, _, node, rank, score, prefix, trail = heapq.heappop(branches)
            while node != self.end:
                arcs, steps = self.leaving[node], steps + 1
                if rank + 1 < len(arcs):
                    other = arcs[rank + 1]
                    whole = score + other.score + self.ahead[other.target]
                    heapq.heappush(branches, (-whole, steps, node, rank + 1, score, prefix, trail))
                _, node, word, gain = arcs[rank]
                rank, score, prefix = 0, score + gain, words.after(prefix, word)
                trail = (word, trail) if word else trail
                if (node, prefix) in visited:
                    break
                visited.add((node, prefix))
            else:
                found.append(Hypothesis(text_of(trail), score))
        return found, not branches

    def likeliest_arcs(self, count: int) -> dict[int, list[Arc]]:
        """Return `leaving` with only about `count` arcs: those that the best paths go through."""
        behind, through = {self.start: 0.0}, []
        for level in self.levels:
            for node in level:
                for rank, arc in enumerate(self.leaving[node]):
                    score = behind[node] + arc.score
                    behind[arc.target] = max(behind.get(arc.target, -math.inf), score)
                    through.append((score + self.ahead[arc.target], -rank, node))
        kept = dict.fromkeys(behind, 1)  # With its best arc, no node becomes a dead end.
        for _, rank, node in heapq.nlargest(count, through):
            kept[node] = max(kept[node], 1 - rank)
        return {node: self.leaving[node][:number] for node, number in kept.items()}


# The words of a path from the last to the first, as a linked list: paths share their beginnings.
Trail = tuple[str, "Trail"] | None


def text_of(trail: Trail) -> str:
    """Return a trail's words in the order in which they were said."""
    words = []
    while trail:
        word, trail = trail
        words.append(word)
    return " ".join(reversed(words))


class Prefixes:
    """Numbers sequences of words, so that two of any length are compared at once."""

    EMPTY = 0

    def __init__(self) -> None:
        self._numbers: dict[tuple[int, str], int] = {}
        self._is_silent: dict[str, bool] = {}

    def after(self, prefix: int, word: str) -> int:
        """Return the number of `prefix` and then `word`. Markup such as <sil> adds nothing."""
        if (is_silent := self._is_silent.get(word)) is None:
            is_silent = self._is_silent[word] = not word or spoken(word).isspace()
        if is_silent:
            return prefix
        return self._numbers.setdefault((prefix, word), len(self._numbers) + 1)


def _from_the_end(leaving: dict[int, list[Arc]]) -> list[int]:
    """Return the nodes, each after all those that it leads to."""
    targets = {node: [arc.target for arc in arcs] for node, arcs in leaving.items()}
    try:
        return list(TopologicalSorter(targets).static_order())
    except CycleError as error:
        nodes = [str(node) for node in reversed(error.args[1])]
        shown = " → ".join(nodes if len(nodes) <= 8 else [*nodes[:6], "…", nodes[-1]])
        raise InputError(f"has a cycle, {shown}. A lattice may have none.") from None
