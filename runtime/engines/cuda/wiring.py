"""A graph under construction, with the inputs and outputs that a replay will bind."""

from collections.abc import Sequence

import numpy as np

from ...graph.builder import Graph

# The dimensions that each capture fixes.
ROWS, BAND_ROWS, PICKS, SLOTS = "rows", "band_rows", "picks", "slots"
# Device memory: the input vectors, and the pool that a graph reads and writes in place.
TABLE, POOL, POOL_AFTER = "table", "pool", "pool_after"
# With more parts, CUDA's Concat copies from the host, which a capture cannot replay.
MOST_CONCAT_PARTS = 32

Port = tuple[type[np.generic], list[int | str]]


class Wiring(Graph):
    """`dtype` is what the graph computes in.

    Inputs lie in host memory. A kernel fetches each once, or its every reader would cross the
    bus. A graph for a `single` row has few readers, and saves those kernels.
    """

    def __init__(self, dtype: type[np.floating], *, single: bool) -> None:
        super().__init__()
        self.dtype, self._single = dtype, single
        self.inputs: dict[str, Port] = {}
        self.outputs: dict[str, Port] = {}

    def port(self, name: str, dtype: type[np.generic], *shape: int | str) -> str:
        """Add an input that is read where it lies."""
        self.inputs[name] = dtype, list(shape)
        return name

    def ids(self, name: str, *width: int, fetch: bool = False) -> str:
        """Add an input of int32, with a row for each of the batch's."""
        self.port(name, np.int32, ROWS, *width)
        if self._single and not fetch:
            return name
        return self.op("Add", name, self.zero())

    def zero(self) -> str:
        """Return what to add to int32 values in order to copy them with a kernel."""
        return self.constant(0, np.int32)

    def vectors(self, name: str, width: int, *, fetch: bool = False) -> str:
        """Add an input [B, width] of float32, and return it in the graph's own type."""
        self.port(name, np.float32, ROWS, width)
        if self.dtype is np.float16:
            return self.cast(name, np.float16)
        return name if self._single and not fetch else self.copy(name)

    def pool(self, width: int) -> str:
        """Add the pool, as an input."""
        return self.port(POOL, self.dtype, SLOTS, width)

    def store(self, rows: str, slots: str, width: int) -> None:
        """Write each `width` values of `rows` to their slot of the pool."""
        # ScatterND would copy each row with a single thread.
        op, ints = self.op, self.ints
        places = op("Expand", op("Reshape", slots, ints([-1, 1])), ints([1, width]))
        values = op("Reshape", rows, ints([-1, width]))
        after = op("ScatterElements", self.pool(width), places, values)
        self.output(after, POOL_AFTER, self.dtype, SLOTS, width)

    def output(self, value: str, name: str, dtype: type[np.generic], *shape: int | str) -> None:
        """Have the kernel that makes `value`, which nothing else reads, write the output."""
        maker = next(node for node in self.nodes if value in node.output)
        maker.output[0] = name
        self.outputs[name] = dtype, list(shape)

    def join(self, values: Sequence[str]) -> str:
        """Return a new value that holds `values` side by side."""
        first, rest = values[:MOST_CONCAT_PARTS], values[MOST_CONCAT_PARTS:]
        joined = self.op("Concat", *first, axis=1)
        return self.join([joined, *rest]) if rest else joined

    def columns(self, value: str, first: int, end: int) -> str:
        """Return a range of a value's columns."""
        return self.op("Slice", value, *map(self.ints, ([first], [end], [1])))

    def widened(self, value: str) -> str:
        """Return a value as float32."""
        return value if self.dtype is np.float32 else self.cast(value, np.float32)

    def copy(self, value: str) -> str:
        """Copy float32 with a kernel."""
        return self.op("Mul", value, self.floats(1))
