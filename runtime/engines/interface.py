"""What scoring, search and generation ask of the device that runs a model.

Callers check every id and slot. An engine never writes to an array that it was given or returned.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..vocabulary.ids import Ids, Token, Tokens

__all__ = ["Engine", "Floats", "Found", "Ids", "Pool", "blocks"]

Floats = NDArray[np.float32]
# Some tokens of some rows, in any order: the row, the id and the score of each.
Found = tuple[Ids, Ids, Floats]


class Pool(Protocol):
    """Numbered slots for states, in the memory where the model runs. For one thread at a time.

    No array is empty. A pool may put an `advance` off until the next call, and does both
    in one run if that call asks about the same slots. So leave its arguments as they are till then.
    """

    def write(self, slots: Ids, values: Floats) -> None:
        """Put states [B, S] into slots [B]."""

    def read(self, slots: Ids) -> Floats:
        """Return a copy [B, S] of the states in slots [B]."""

    def advance(
        self, sources: Ids, tokens: Tokens, slots: Ids, levels: Sequence[int] | None = None
    ) -> None:
        """Feed `tokens[i]` to the state in `sources[i]`, and put the result into `slots[i]`.

        The slots differ from each other and from the sources, unless the rows form a tree. Then
        `levels` has the first row of each depth and the number of rows, such as [0, 2, 5], and
        each depth after the first has its sources among the slots of the depth before.
        """

    def score(self, slots: Ids, rows: Ids, targets: Ids) -> Floats:
        """Return ln P(targets[i] | the state in slots[rows[i]]), as [N]."""

    def log_probs(self, slots: Ids, columns: Ids | None = None) -> Floats:
        """Return whole distributions [B, V], or their columns [B, K] for the ids [K]."""

    def top(self, slots: Ids, count: int) -> tuple[Floats, Ids]:
        """Return the log-probabilities and ids [B, count] of the likeliest from `</s>` on."""

    def above(self, slots: Ids, first: int, floors: Floats) -> Found:
        """Return every token from the id `first` on whose log-probability is above floors [B]."""


class Engine(Protocol):
    """A model on a device. Several threads may share one."""

    device: str
    size: int  # V, the number of ids
    spells: bool  # whether it reads a word outside the vocabulary by its spelling
    start: tuple[Floats, int]  # a text begins by feeding this token to this state [1, S]
    tree_tokens: int  # how many tokens are best merged into one prefix tree
    tree_slots: int  # how many of a tree's nodes are best advanced before they are scored
    tables: Sequence[Any]  # the tables of counts that it mixes with the network

    def step(self, state: Floats, token: Token | None, target: int | None) -> tuple[float, Floats]:
        """Feed `token`, if any, to a state [1, S]; return ln P(target) there, and that state.

        Without a target, that score means nothing.
        """

    def walk(self, state: Floats, tokens: Sequence[Token], targets: Ids) -> tuple[Floats, Floats]:
        """Feed tokens in turn to a state [1, S]; return each target's score, and the last state.

        `targets` has an id for each token, or is empty.
        """

    def fewest_walked(self) -> int:
        """Return from how many tokens a `walk` is better than a `step` for each."""

    def pool(self, slots: int) -> Pool:
        """Return a pool of so many slots. Its memory is given back when it is dropped."""

    def warm_up(self) -> None:
        """Do now whatever would make the first call of some kind slow."""


def blocks(first: int, end: int, size: int) -> Iterator[slice]:
    """Cut a range of rows into slices of at most `size`."""
    for start in range(first, end, size):
        yield slice(start, min(start + size, end))


def walk_in_pool(
    engine: Engine, state: Floats, tokens: Tokens, targets: Ids
) -> tuple[Floats, Floats]:
    """`Engine.walk`, as a tree of one branch."""
    pool, slots = engine.pool(len(tokens) + 1), np.arange(len(tokens) + 1)
    pool.write(slots[:1], state)
    pool.advance(slots[:-1], tokens, slots[1:], range(len(slots)))
    scores = pool.score(slots[1:], slots[:-1], targets) if len(targets) else np.empty(0, np.float32)
    return scores, pool.read(slots[-1:])
