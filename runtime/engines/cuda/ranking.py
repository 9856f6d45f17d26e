"""The nodes that join a softmax's bands, rank its tokens and choose among the best."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import onnx

from ...vocabulary.ids import END
from .network import LOGIT_ALIGNMENT, NEVER, Network, Values
from .wiring import ROWS, Wiring


def group_size(width: int, count: int) -> int:
    """Return the size of group with which `Ranking.best` ranks the fewest of `width` values."""
    sizes = (size for size in (1, 4, 8, 16, LOGIT_ALIGNMENT) if size * count < width or size == 1)
    return min(sizes, key=lambda size: width if size == 1 else width // size + size * count)


class Ranking:
    """Works on the `Values` of a network whose first band has `first` tokens."""

    def __init__(self, graph: Wiring, network: Network, first: int) -> None:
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
        # Ranking is far slower than a maximum. So cut the columns into groups, and rank first the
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
