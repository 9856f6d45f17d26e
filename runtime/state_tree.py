"""`StateTree`: the states of a search whose hypotheses grow at their own pace."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, count
from typing import Any

import numpy as np

from .engines.interface import Floats, Ids
from .scorer import Scorer
from .state import State
from .vocabulary.ids import Token, Tokens, ids_of

Nodes = Sequence[int] | Ids
FIRST_CAPACITY = 64


class StateTree:
    """Texts as numbered nodes, each one token longer than its parent. For one thread at a time.

    Making a node runs nothing. The first question about some nodes computes them, with any
    ancestors that they need, in one batch. Their states stay in a pool until `keep` frees them.
    """

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._pool, self._capacity = scorer.pool(FIRST_CAPACITY), FIRST_CAPACITY
        self._free = list(range(FIRST_CAPACITY))[::-1]
        self._numbers = count()
        self._steps: dict[int, tuple[int, Token]] = {}  # each node's parent and last token
        self._children: dict[tuple[int, Token], int] = {}
        self._slots: dict[int, int] = {}  # of the nodes that have been computed

    def __len__(self) -> int:
        return len(self._steps)

    def add(self, state: State) -> int:
        """Return a new node for `state`."""
        self._scorer.check(state)
        values, token, is_pending = self._scorer.recipe(state)
        node, slots = next(self._numbers), self._claim(1)
        self._pool.write(np.array(slots), values)
        self._steps[node], self._slots[node] = (-1, token), slots[0]
        return self.child(node, token) if is_pending else node

    def child(self, parent: int, token: Token) -> int:
        """Return the node that is `parent` followed by `token`. It is the same each time."""
        step = parent, token
        node = self._children.get(step)
        if node is None:
            self._children[step] = node = next(self._numbers)
            self._steps[node] = step
        return node

    def children(self, parents: Nodes, tokens: Sequence[Token] | Tokens) -> list[int]:
        """Return the `child` of each parent and its token."""
        return list(map(self.child, _list(parents), _list(tokens)))

    def after(self, node: int, tokens: Iterable[Token]) -> int:
        """Return the node that is `node` followed by all of `tokens`."""
        for token in tokens:
            node = self.child(node, token)
        return node

    def score(self, nodes: Nodes, targets: Sequence[Token] | Tokens) -> Floats:
        """Return ln P(targets[i] | nodes[i]), as [N]."""
        if not len(nodes):
            return np.empty(0, np.float32)
        slots, rows = self._compute(nodes)
        tokens = targets if isinstance(targets, np.ndarray) else self._scorer.array(targets)
        rows = np.arange(len(slots)) if rows is None else rows
        return self._pool.score(slots, rows, ids_of(tokens))

    def log_probs(self, nodes: Nodes, columns: Sequence[int] | Ids | None = None) -> Floats:
        """Return the next token's distributions [B, V], or their columns [B, K] for the ids [K]."""
        ids = None if columns is None else np.asarray(columns, np.int64)
        width = self._scorer.size if ids is None else len(ids)
        if not len(nodes) or not width:
            return np.empty((len(nodes), width), np.float32)
        slots, rows = self._compute(nodes)
        found = self._pool.log_probs(slots, ids)
        return found if rows is None else found[rows]

    def top(self, nodes: Nodes, count: int) -> tuple[Floats, Ids]:
        """Return the log-probabilities and ids [B, count] of the likeliest from `</s>` on."""
        slots, rows = self._compute(nodes)
        log_probs, ids = self._pool.top(slots, count)
        return (log_probs, ids) if rows is None else (log_probs[rows], ids[rows])

    def state(self, node: int) -> State:
        """Return a node as an ordinary `State`."""
        parent, token = self._steps[node]
        is_pending = node not in self._slots
        slots, _ = self._compute([parent if is_pending else node])
        return self._scorer.from_recipe(self._pool.read(slots), token, is_pending)

    def keep(self, nodes: Iterable[int]) -> None:
        """Forget all nodes but these, which keep their numbers."""
        steps: dict[int, tuple[int, Token]] = {}
        for node in nodes:
            while node not in steps:
                steps[node] = self._steps[node]
                if node not in self._slots:
                    node = steps[node][0]  # It will be computed from its parent.
        self._steps = steps
        self._children = {step: node for node, step in steps.items() if step[0] in steps}
        self._free += [slot for node, slot in self._slots.items() if node not in steps]
        self._slots = {node: slot for node, slot in self._slots.items() if node in steps}

    def _compute(self, nodes: Nodes) -> tuple[Ids, Ids | None]:
        """Return the slots of the distinct nodes, and if any repeat, the place of each."""
        given, known = _list(nodes), self._slots
        once = list(dict.fromkeys(given))
        if due := [node for node in once if node not in known]:
            self._advance(due)
        slots = np.array([known[node] for node in once], np.int64)
        if len(once) == len(given):
            return slots, None
        places = dict(zip(once, count()))
        return slots, np.array([places[node] for node in given], np.int64)

    def _advance(self, due: list[int]) -> None:
        known, levels = self._slots, None
        steps = [self._steps[node] for node in due]
        if not all(parent in known for parent, _ in steps):
            by_depth = self._by_depth(due)
            due, levels = list(chain(*by_depth)), [0, *accumulate(map(len, by_depth))]
            steps = [self._steps[node] for node in due]
        slots = self._claim(len(due))
        known.update(zip(due, slots, strict=True))
        sources = np.array([known[parent] for parent, _ in steps], np.int64)
        tokens = self._scorer.array([token for _, token in steps])
        self._pool.advance(sources, tokens, np.array(slots, np.int64), levels)

    def _by_depth(self, due: list[int]) -> list[list[int]]:
        """Group nodes and their uncomputed ancestors by their distance from a computed one."""
        depths: dict[int, int] = {}
        by_depth: list[list[int]] = []
        for node in due:
            path = []
            while node not in self._slots and node not in depths:
                path.append(node)
                node = self._steps[node][0]
            for depth, own in enumerate(reversed(path), depths.get(node, -1) + 1):
                if depth == len(by_depth):
                    by_depth.append([])
                by_depth[depth].append(own)
                depths[own] = depth
        return by_depth

    def _claim(self, needed: int) -> list[int]:
        if len(self._free) < needed:
            capacity = 2 * (len(self._slots) + needed)
            used = np.array(list(self._slots.values()), np.int64)
            self._pool = self._scorer.grown(self._pool, used, capacity)
            self._free[:0] = range(capacity - 1, self._capacity - 1, -1)
            self._capacity = capacity
        claimed = self._free[: -needed - 1 : -1]
        del self._free[-needed:]
        return claimed


def _list(values: Sequence[Any] | Tokens) -> Sequence[Any]:
    return values.tolist() if isinstance(values, np.ndarray) else values
