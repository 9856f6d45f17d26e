"""The groups of nodes that programs are made of: ports, the pool, ranking and token choice."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import onnx

from ...graph.builder import Graph
from ...vocabulary.ids import END
from .network import LOGIT_ALIGNMENT, NEVER, DeviceNetwork, Values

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


def group_size(width: int, count: int) -> int:
    """Return the size of group with which `Ranker.best` ranks the fewest of `width` values."""
    sizes = (size for size in (1, 4, 8, 16, LOGIT_ALIGNMENT) if size * count < width or size == 1)
    return min(sizes, key=lambda size: width if size == 1 else width // size + size * count)


class Ranker:
    """Works on the `Values` of a network whose first band has `first` tokens."""

    def __init__(self, graph: Wiring, network: DeviceNetwork, first: int) -> None:
        self._graph, self._network, self._first = graph, network, first

    def side_by_side(self, values: Values, head: str = "") -> str:
        """Return every band's log-probabilities. `head` stands in for the first band's."""
        graph, shares = self._graph, values("band.0")
        bands = [head or shares]
        for band in range(1, len(self._network.widths)):
            share = graph.op("Gather", shares, graph.ints([self._first + band - 1]), axis=1)
            bands.append(graph.op("Add", values(f"band.{band}"), share))
        return graph.join(bands) if bands[1:] else bands[0]

    def best(self, values: Values, count: int) -> tuple[str, str]:
        """Return the float32 scores and the columns [B, count] of the likeliest from `</s>` on."""
        graph, barred = self._graph, np.full(self._network.widths[0], NEVER)
        barred[END : self._first] = 0
        head = graph.op("Add", values("band.0"), graph.constant(barred, graph.dtype))
        op, joined, width = graph.op, self.side_by_side(values, head), sum(self._network.widths)
        size = group_size(width, count)
        if size == 1:
            scores, columns = self._top(joined, count)
            return graph.widened(scores), columns
        # Sorting is far slower than a maximum. So cut the columns into groups, and rank first the
        # groups by their maxima, and then the members of the best, among which the best must be.
        groups = width // size
        _, best = self._top(op("Max", *graph.split(joined, [groups] * size)), count)
        offsets = graph.ints(np.arange(size) * groups)
        members = op("Add", op("Reshape", best, graph.ints([-1, count, 1])), offsets)
        members = op("Reshape", members, graph.ints([-1, count * size]))
        scores, places = self._top(op("GatherElements", joined, members, axis=1), count)
        return graph.widened(scores), op("GatherElements", members, places, axis=1)

    def _top(self, value: str, count: int) -> tuple[str, str]:
        graph = self._graph
        scores, columns = (f"best.{len(graph.nodes)}.{part}" for part in ("scores", "columns"))
        inputs = value, graph.ints([count])
        graph.nodes.append(onnx.helper.make_node("TopK", inputs, [scores, columns]))
        return scores, columns

    def ids(self, columns: str) -> str:
        """Return the tokens that are at `columns`."""
        if "ids.by.column" not in self._graph.constants:
            ids = np.zeros(sum(self._network.widths), np.int64)
            ids[self._network.columns] = np.arange(len(self._network.columns))
            self._graph.constants["ids.by.column"] = ids
        return self._graph.op("Gather", "ids.by.column", columns)

    def choosers(self, count: int, steps: int, *, top_p: bool) -> Sequence[Callable[[Values], str]]:
        """Return for each step its `Sampling.choose`, which gives ids [B, 1].

        They read noise [B, steps], and sharpness, top_p and the last column kept, each [1].
        """
        graph, op = self._graph, self._graph.op
        sharpness, share = (
            graph.copy(graph.port(n, np.float32, 1)) for n in ("sharpness", "top_p")
        )
        noises = graph.split(graph.copy(graph.port("noise", np.float32, ROWS, steps)), [1] * steps)
        last = graph.port("last", np.int32, 1)

        def first_to_reach(cumulative: str, mass: str) -> str:
            # Counted, since ArgMax need not give the first of equal values on CUDA.
            short = graph.cast(op("Less", cumulative, mass), np.float32)
            return graph.cast(op("ReduceSum", short, graph.ints([1])), np.int64)

        def choose(noise: str, values: Values) -> str:
            scores, columns = self.best(values, count)
            if count == 1:
                return self.ids(columns)
            cumulative = op("CumSum", op("Softmax", op("Mul", scores, sharpness)), graph.ints(1))
            mass = op("Gather", cumulative, last, axis=1)
            if top_p:
                end = first_to_reach(cumulative, op("Mul", mass, share))
                mass = op("GatherElements", cumulative, end, axis=1)
            place = first_to_reach(cumulative, op("Mul", mass, noise))
            return self.ids(op("GatherElements", columns, place, axis=1))

        return [partial(choose, noise) for noise in noises]
