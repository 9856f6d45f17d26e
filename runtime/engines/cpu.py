"""The CPU engine. It runs only the parts of the network that an answer needs."""

import platform
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..files.model_file import ModelFile
from ..vocabulary.ids import UNKNOWN, Token, Tokens, ids_of, token_array
from .input_vectors import InputVectors
from .interface import Floats, Found, Ids, blocks, walk_in_pool
from .onnx_runtime import Sessions
from .softmax import Outputs, Softmax

# Large batches are cut so that their intermediate values stay in the processor's cache.
BLOCK_ROWS = 96
# The states of a prefix tree are scored whenever they fill so many bytes.
TREE_BYTES = 4 << 20
Feed = dict[str, NDArray[Any]]


class CpuEngine:
    """See `Engine`. Every call runs on the thread that makes it."""

    device = "cpu"
    tree_tokens = 12_000
    tables: Sequence[Any] = ()

    def __init__(self, file: ModelFile) -> None:
        self.size, self.spells = file.header.bands[-1], file.header.alphabet is not None
        self.start = file.start_state(), file.header.start_token
        self.tree_slots = TREE_BYTES // self.start[0].nbytes
        self.sessions = Sessions(file)
        self.softmax = Softmax(file.header, self.sessions)
        self._vectors = InputVectors(file, self.sessions)
        self._reads_token = file.header.ngrams > 0
        self._parts = [name[5:] for name in file.header.sections if name.startswith("part.")]
        if "embed.0" in self._parts:
            self._parts.remove("embed")
        # Before 1.30, ONNX Runtime crashes on ARM64 as it loads this part of a released int4 file.
        if "walk" in self._parts and _is_unsafe_on_arm(file):
            self._parts.remove("walk")
        # A decoder asks one state about many tokens in a row, and a keyboard predicts, then steps.
        self._recent: tuple[Floats, Outputs] = np.empty(0, np.float32), {}

    def step(self, state: Floats, token: Token | None, target: int | None) -> tuple[float, Floats]:
        if token is None:
            outputs = self.outputs(state)
        else:
            state, outputs = self.feed_one(state, token)
        return 0.0 if target is None else self.softmax.score_one(state, outputs, target), state

    def walk(self, state: Floats, tokens: Sequence[Token], targets: Ids) -> tuple[Floats, Floats]:
        fed = token_array(tokens) if self.spells else np.array(tokens, np.int64)
        if "walk" not in self._parts:
            return walk_in_pool(self, state, fed, targets)
        features, state = self.sessions["walk"](self.feeder(fed)(slice(0, len(fed)), state))
        if not len(targets):
            return np.empty(0, np.float32), state
        return self.softmax.score(features, {}, np.arange(len(fed)), targets), state

    def fewest_walked(self) -> int:
        # Each part packs its own copy of the weights, which a few short texts do not repay.
        return 2 if "walk" in self.sessions and "step" not in self.sessions else 4

    def pool(self, slots: int) -> "CpuPool":
        _keep_freed_memory()
        return CpuPool(self, slots)

    def warm_up(self) -> None:
        for name in self._parts:
            self.sessions[name]

    def feed_one(self, state: Floats, token: Token) -> tuple[Floats, Outputs]:
        """Return the state [1, S] after a token, and its softmax's first output."""
        feed = {"embedded": self._vectors.one(token), "state": state}
        if self._reads_token:
            feed["token"] = np.array([UNKNOWN if isinstance(token, str) else token], np.int64)
        state, head = self.sessions["step"](feed)
        self._recent = found = state, {0: head}
        return found

    def outputs(self, state: Floats) -> Outputs:
        """Return the softmax's outputs for a state [1, S]. Those of the last state are kept."""
        recent, outputs = self._recent
        if recent is not state and recent.tobytes() != state.tobytes():
            outputs = {0: self.softmax.band(0, state[:, self.softmax.features])}
            self._recent = state, outputs
        return outputs

    def feeder(self, tokens: Tokens) -> Callable[[slice, Floats], Feed]:
        """Return a function from a slice of `tokens`, and their states, to a session's inputs."""
        vectors = self._vectors.many(tokens)
        if not self._reads_token:
            return lambda rows, states: {"embedded": vectors(rows), "state": states}
        ids = ids_of(tokens)
        return lambda rows, states: {"embedded": vectors(rows), "state": states, "token": ids[rows]}


class CpuPool:
    """See `Pool`."""

    def __init__(self, engine: CpuEngine, slots: int) -> None:
        self._engine, self._softmax = engine, engine.softmax
        self._values = np.empty((slots, engine.start[0].size), np.float32)
        # It is cleared only once it is done, so that an interrupted call loses nothing.
        self._pending: tuple[Ids, Tokens, Ids] | None = None
        # The slots that were last asked about, as bytes, with their features and outputs. A beam
        # search asks for its candidates, and then steps to the best of them.
        self._recent: tuple[bytes, Floats, Outputs] | None = None

    def write(self, slots: Ids, values: Floats) -> None:
        self._flush()
        self._values[slots], self._recent = values, None

    def read(self, slots: Ids) -> Floats:
        self._flush()
        return self._values.take(slots, 0)

    def advance(
        self, sources: Ids, tokens: Tokens, slots: Ids, levels: Sequence[int] | None = None
    ) -> None:
        self._flush()
        self._recent = None
        if levels is None and len(slots) <= min(BLOCK_ROWS, self._softmax.block_rows[0]):
            self._pending = sources, tokens, slots
        else:
            self._run(sources, tokens, slots, levels or (0, len(slots)))

    def score(self, slots: Ids, rows: Ids, targets: Ids) -> Floats:
        return self._softmax.score(*self._prepare(slots), rows, targets)

    def log_probs(self, slots: Ids, columns: Ids | None = None) -> Floats:
        return self._softmax.log_probs(*self._prepare(slots), columns)

    def top(self, slots: Ids, count: int) -> tuple[Floats, Ids]:
        if len(slots) > 1:
            return self._softmax.top(*self._prepare(slots), count)
        scores, ids = self._softmax.top_one(*self._prepare_one(slots.item()), count)
        return scores[None], ids[None]

    def above(self, slots: Ids, first: int, floors: Floats) -> Found:
        return self._softmax.above(*self._prepare(slots), first, floors)

    def _prepare(self, slots: Ids) -> tuple[Floats, Outputs]:
        """Return the features of `slots`, and whatever outputs of theirs are known."""
        columns, key = self._softmax.features, slots.tobytes()
        if self._recent and self._recent[0] == key:
            return self._recent[1:]
        if len(slots) == 1:
            state, outputs = self._prepare_one(slots.item())
            features = state[:, columns]
        elif self._pending and self._pending[2].tobytes() == key:
            sources, tokens, _ = self._pending
            feed = self._engine.feeder(tokens)(slice(0, len(slots)), self._values.take(sources, 0))
            after, heads = self._engine.sessions["step"](feed)
            self._values[slots], self._pending = after, None
            features, outputs = after[:, columns], {0: heads}
        else:
            self._flush()
            run = slice(slots.item(0), slots.item(0) + len(slots))
            are_neighbours = key == np.arange(run.start, run.stop).tobytes()  # and need no copy
            features, outputs = self._values[run if are_neighbours else slots, columns], {}
        self._recent = key, features, outputs
        return features, outputs

    def _prepare_one(self, slot: int) -> tuple[Floats, Outputs]:
        """Return the state [1, S] in a slot, and its outputs."""
        if self._pending and self._pending[2].tolist() == [slot]:
            sources, tokens, _ = self._pending
            found = self._engine.feed_one(self._values.take(sources, 0), tokens.item())
            self._values[slot], self._pending = found[0], None
            return found
        self._flush()
        state = self._values[slot : slot + 1].copy()
        return state, self._engine.outputs(state)

    def _flush(self) -> None:
        if pending := self._pending:
            self._run(*pending, (0, len(pending[2])))
            self._pending = None

    def _run(self, sources: Ids, tokens: Tokens, slots: Ids, levels: Sequence[int]) -> None:
        run, feed, values = self._engine.sessions["core"], self._engine.feeder(tokens), self._values
        for first, end in pairwise(levels):
            for rows in blocks(first, end, BLOCK_ROWS):
                (values[slots[rows]],) = run(feed(rows, values.take(sources[rows], 0)))


@cache
def _keep_freed_memory() -> None:
    """Allocate one large block and free it untouched.

    glibc gives freed memory back to the system once that exceeds twice the largest block that it
    has freed. A batch would then fault in its buffers again at every step, in twice its own time.
    """
    np.empty(16 << 20, np.uint8)


def _is_unsafe_on_arm(file: ModelFile) -> bool:
    is_arm = file.header.precision == "int4" and platform.machine().lower() in ("aarch64", "arm64")
    return is_arm and b"MatMulNBits" in file.binary("part.walk")
