"""What scoring, prediction and generation ask of a device."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ..prefix_tree import PrefixTree
from ..sampling import Sampling

Floats = NDArray[np.float32]
Ids = NDArray[np.int64]


class Engine(Protocol):
    """Runs the network on states [B, S] in host memory. Several threads may share one engine.

    Callers check the ids. Engines never write to an array that they were given or returned.

    A character-aware model reads a word outside its vocabulary by its spelling. Such an input is
    a `str` in a single step, and in arrays the id V + its index in `unseen`. As a target of a
    tree, that id scores as `<unk>`.
    """

    device: str
    tree_tokens: int  # how many tokens one `score_tree` call is best given

    def step(self, state: Floats, token: int | str | None, target: int) -> tuple[float, Floats]:
        """Feed `token`, if any, to a state [1, S]; return ln P(target) there, and that state."""

    def trace(self, state: Floats, tokens: Sequence[int | str]) -> Floats:
        """Feed tokens in turn to a state [1, S], and return the state after each, as [T, S]."""

    def walk(
        self, state: Floats, tokens: Sequence[int | str], targets: Ids
    ) -> tuple[Floats, Floats]:
        """Feed tokens in turn to a state [1, S]; return each target's score, and the last state.

        `targets` has an id for each token, or none.
        """

    def advance(self, states: Floats, tokens: Ids, unseen: Sequence[str] = ()) -> Floats:
        """Feed tokens [B] to states [B, S]."""

    def step_batch(
        self, states: list[Floats], tokens: Ids, rows: Ids, targets: Ids, unseen: Sequence[str] = ()
    ) -> tuple[Floats, list[Floats]]:
        """`advance`, then `score`, for states that lie `apart`. `rows` names each at least once."""

    def score(self, states: Floats, rows: Ids, targets: Ids) -> Floats:
        """Return ln P(targets[i] | states[rows[i]]), as [N]."""

    def log_probs(self, states: Floats) -> Floats:
        """Return the whole distributions [B, V]."""

    def top(self, states: Floats, count: int) -> tuple[Floats, Ids]:
        """Return the log-probabilities and ids [B, count] of the likeliest from `</s>` on."""

    def score_tree(
        self, states: Floats, tokens: Ids, tree: PrefixTree, unseen: Sequence[str] = ()
    ) -> Floats:
        """Score each edge of `tree`, whose root r is `states[r]` once it is fed `tokens[r]`."""

    def sample(
        self, state: Floats, count: int, sampling: Sampling, random: "np.random.Generator"
    ) -> Iterator[Ids]:
        """Yield the next ids [count] of streams that begin at a state [1, S], until all end.

        A stream that has ended keeps yielding `</s>`. Each step draws `random.random(count)`.
        """


def apart(states: Floats) -> list[Floats]:
    """Return each row as a state [1, S] of its own. A view would keep the whole batch alive."""
    return list(map(np.ndarray.copy, states[:, None]))


def walk_by_trace(
    engine: Engine, state: Floats, tokens: Sequence[int | str], targets: Ids
) -> tuple[Floats, Floats]:
    """`Engine.walk`, by `trace` and `score`."""
    states, scores = engine.trace(state, tokens), np.empty(0, np.float32)
    if len(targets):
        scores = engine.score(states, np.arange(len(targets)), targets)
    return scores, states[-1:].copy()
