"""A model file's parts, joined again so that the branches of another graph can take cuts of them.

A graph of these nodes rounds as `LanguageModel` does, which runs the same parts.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from lmtool.runtime.files.model_file import ModelFile
from lmtool.runtime.graph.builder import Branch, Graph

from .cpu_kernels import INTEGER_PRODUCT, foldable, last_by_token

# As a graph loads, ONNX Runtime computes the vectors of so many of the commonest tokens.
MOST_TABULATED = 4096
# For the very commonest, it also computes the vector's product with the first layer, which is a
# third of a step. This limits those tokens times the layer's hidden units, to some 6 MB.
MOST_MULTIPLIED = 1 << 19
# A network whose vectors are costly to compute has tables only if it is this small.
MOST_TABULATED_WHOLE = 1024
# Each branch holds its own constants up to this size.
MOST_REPEATED_BYTES = 64
# WebAssembly's kernel reads an int8 matrix down its columns. If its width is a multiple of this,
# the rows evict each other from the cache, and a few spare columns save two fifths of the time.
SLOW_WIDTH, SPARE_COLUMNS = 512, 16


class JoinedNetwork:
    """Adds cuts of a file's network to `graph`. Values go by their names in the parts."""

    def __init__(self, graph: Graph, file: ModelFile, *, for_web: bool) -> None:
        joined = _join(file)
        self._graph, self._network = graph, _runnable(joined, for_web=for_web)
        self._foldable = foldable(joined)
        self._edges, self._hidden = file.header.bands, file.header.hidden
        self._state_size = file.start_state().size
        graph.constants |= {f"network/{n}": value for n, value in self._network.constants.items()}

    def include(self, given: Mapping[str, str], *outputs: str, fold: bool = False) -> list[str]:
        """See `Graph.include`. With `fold`, ONNX Runtime can compute the nodes as it loads."""
        network = self._foldable if fold else self._network
        copies = {name: self._copy(name) for name in self._constants(outputs, given)}
        return self._graph.include(network, {**copies, **given}, *outputs)

    def state_pieces(self) -> tuple[dict[str, int], list[str]]:
        """Return the names and widths that a step cuts a state into, and the names that it joins.

        A graph with further columns saves two nodes by cutting and joining those with its own.
        """
        nodes = self._network.nodes
        (joining,) = (node for node in nodes if node.output[0] == "next_state")
        cutting, *others = (node for node in nodes if "state" in node.input)
        if others or cutting.op_type != "Split" or joining.op_type != "Concat":
            return {"state": self._state_size}, ["next_state"]
        widths = self._network.constants[cutting.input[1]].tolist()
        return dict(zip(cutting.output, widths, strict=True)), list(joining.input)

    def by_id(self, rows: ArrayLike, size: int) -> str:
        """Return `size` int32 rows, which repeat each band's row for each of its ids.

        Ids past the network's count as one more band.
        """
        graph, widths = self._graph, np.diff([*self._edges, size])
        parts = (
            graph.op("Expand", graph.constant(row, np.int32), graph.ints([width, *row.shape]))
            for row, width in zip(np.asarray(rows), widths, strict=True)
        )
        return graph.op("Concat", *parts, axis=0)

    def by_band(
        self,
        ids: str,
        rank: int,
        span: range,
        in_band: Callable[[int], Sequence[str]],
        anywhere: Branch,
    ) -> Sequence[str]:
        """Take `in_band` if all `ids` are of one band, as a single stream's are, or `anywhere`.

        `ids` has `rank` axes. The caller knows that the highest id is at least `span.start`, so the
        bands below that get no branch. An id of `span.stop` or more is an error.
        """
        graph, op = self._graph, self._graph.op
        count = bisect_left(self._edges, span.stop)
        # `chosen` is highest + count × (highest − lowest), of the ids' bands. That is their band if
        # they share one, and otherwise at least `count`. One ReduceMax finds both of its terms.
        terms = self.by_id(np.outer(range(len(self._edges)), [count + 1, -count]), span.stop)
        terms = op("ReduceMax", op("Gather", terms, ids), axes=range(rank), keepdims=0)
        chosen = op("ReduceSum", terms, keepdims=0)

        def among(low: int, high: int) -> Sequence[str]:
            if high - low == 1:
                return in_band(low) if low < count else anywhere()
            middle = (low + high) // 2
            is_below = op("Less", chosen, graph.constant(middle, np.int32))
            return graph.choose(is_below, partial(among, low, middle), partial(among, middle, high))

        return among(bisect_right(self._edges, span.start) - 1, count + 1)

    def read(self, token: str) -> tuple[str, str]:
        """Return the last of the network's values that depends on ids [B] alone.

        The result is its name in the network and its name in this graph, to give to `include`.
        """
        graph, size = self._graph, self._edges[-1]
        # Files of lmtool 0.1, and character-aware ones, have no value of this name.
        if size > MOST_TABULATED_WHOLE and "vectors" not in self._network.needed(["embedded"]):
            return "embedded", self._compute(token, 0)[0]
        highest = graph.op("ReduceMax", token, keepdims=0)

        def tabulated(name: str, count: int, otherwise: Branch) -> Sequence[str]:
            look_up = partial(self._look_up, token, name, count)
            if size <= count:
                return look_up()
            return graph.choose(graph.op("Less", highest, graph.ints(count)), look_up, otherwise)

        embed = partial(
            tabulated, "embedded", MOST_TABULATED, partial(self._compute, token, MOST_TABULATED)
        )
        if (last := last_by_token(self._network)) in ("", "embedded"):
            return "embedded", embed()[0]

        def multiply() -> list[str]:
            return self.include({"embedded": embed()[0]}, last)

        return last, tabulated(last, MOST_MULTIPLIED // self._hidden, multiply)[0]

    def _copy(self, name: str) -> str:
        """Give the branch that is being built its own copy of a constant, made as the graph loads.

        ONNX Runtime packs a matrix from a graph further out anew at every run, and before 1.30 it
        crashes on ARM64 if that is int4. An If also takes time for each outer value in it.
        """
        graph, value = self._graph, self._network.constants[name]
        if value.nbytes <= MOST_REPEATED_BYTES:
            return graph.constant(value, value.dtype.type)
        return graph.op("Reshape", f"network/{name}", graph.ints(value.shape))

    def _look_up(self, token: str, name: str, count: int) -> list[str]:
        """Take the value `name` from a table of it for the first `count` ids."""
        graph, edges = self._graph, sorted({min(edge, count) for edge in self._edges})
        givens = [{"token": graph.range(0, edges[-1])}]
        if self._goes_by_band():  # This spares each band's product for the other bands' ids.
            givens = [
                {"vectors": self.include({"token": graph.range(*ends)}, f"vectors.{band}")[0]}
                for band, ends in enumerate(pairwise(edges))
            ]
        parts = (self.include(given, "embedded", fold=True)[0] for given in givens)
        (table,) = self.include({"embedded": graph.op("Concat", *parts, axis=0)}, name, fold=True)
        return [graph.op("Gather", table, token)]

    def _compute(self, token: str, least: int) -> list[str]:
        """Compute `embedded` for ids [B], the highest of which is at least `least`."""
        graph, op, size = self._graph, self._graph.op, self._edges[-1]
        # A float product of one row has a kernel of its own, which rounds differently.
        ids = op("Concat", token, graph.ints([0]), axis=0)
        if self._goes_by_band():
            # The bands' tables are only looked up in, so all branches can share one copy.
            shared = {"token": ids} | {
                own: self._copy(own)
                for own in self._constants(["vectors"], ["token"])
                if self._network.constants[own].nbytes > MOST_REPEATED_BYTES
            }

            def in_band(band: int) -> list[str]:
                return self.include(shared, f"vectors.{band}")

            anywhere = partial(self.include, shared, "vectors")
            given = {"vectors": self.by_band(token, 1, range(least, size), in_band, anywhere)[0]}
        else:
            given = {"token": op("Gather", graph.range(0, size), ids)}  # This checks their range.
        (found,) = self.include(given, "embedded")
        return [op("Slice", found, graph.ints([0]), graph.ints([-1]))]

    def _constants(self, outputs: Collection[str], inputs: Collection[str]) -> list[str]:
        return sorted(self._network.needed(outputs, inputs) & self._network.constants.keys())

    def _goes_by_band(self) -> bool:
        """Whether each band's vectors can be computed alone. Untied ones are all in one table."""
        return f"vectors.{len(self._edges) - 2}" in self._network.needed(["embedded"])


def _join(file: ModelFile) -> Graph:
    """The parts share their names for values, so a node that two of them have is one."""
    network = Graph("joined.")
    nodes: dict[str, onnx.NodeProto] = {}
    for name in "embed", "step", *(f"band.{n}" for n in range(1, len(file.header.bands) - 1)):
        part = onnx.load_from_string(file.binary(f"part.{name}")).graph
        nodes |= {node.output[0]: node for node in part.node}
        for tensor in part.initializer:
            if uses_external_data(tensor):
                dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
                offset = ExternalDataInfo(tensor).offset or 0
                value = np.ndarray(tensor.dims, dtype, file.data, offset)
            else:
                value = numpy_helper.to_array(tensor)
            network.constants[tensor.name] = value
    network.nodes += nodes.values()
    return network


def _runnable(source: Graph, *, for_web: bool) -> Graph:
    """Return `source`, with a type for each result of ONNX Runtime's own operators.

    With `for_web`, the int8 matrices of a slow width also get their spare columns.
    """
    graph = Graph("runnable.")
    graph.constants |= source.constants
    for node in source.nodes:
        if not node.domain:
            graph.nodes.append(node)
            continue
        inputs, weights = list(node.input), source.constants.get(node.input[1], np.empty(1))
        is_slow = node.op_type == INTEGER_PRODUCT and weights.shape[-1] % SLOW_WIDTH == 0
        if is_padded := for_web and is_slow:
            inputs[1] = graph.op("Pad", inputs[1], graph.ints([0, 0, 0, SPARE_COLUMNS]))
            if len(inputs) > 6:  # the bias
                inputs[6] = graph.op("Pad", inputs[6], graph.ints([0, SPARE_COLUMNS]))
        found = graph.op(node.op_type, *inputs, domain=node.domain)
        graph.nodes[-1].attribute.extend(node.attribute)
        # ONNX's checker needs to be told the type of such a product. ONNX Runtime drops the Cast.
        found = graph.cast(found, np.float32)
        if is_padded:
            found = graph.columns(found, 0, -SPARE_COLUMNS)
        graph.op("Identity", found, name=node.output[0])
    return graph
