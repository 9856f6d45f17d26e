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

# As a graph loads, ONNX Runtime computes the commonest tokens' products with the first layer,
# which are a third of a step. This is their number times its hidden units, and comes to some 6 MB.
MOST_TABULATED = 1 << 19
# A network that cannot compute one band's vectors alone has tables only if it is this small.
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

        They have `rank` axes, and the highest is in `span`. One past that is an error.
        """
        graph, op = self._graph, self._graph.op
        count = bisect_left(self._edges, span.stop)
        # highest + count × (highest − lowest) is the one band, or else at least their `count`.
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
        """Return the name of the last value that depends on ids [B] alone, and that value."""
        graph, op, size = self._graph, self._graph.op, self._edges[-1]
        name, count = last_by_token(self._network) or "embedded", MOST_TABULATED // self._hidden
        if size > MOST_TABULATED_WHOLE and not self._goes_by_band():
            return name, self._compute(token, name, 0)[0]
        look_up = partial(self._look_up, token, name, count)
        if size <= count:
            return name, look_up()[0]
        is_common = op("Less", op("ReduceMax", token, keepdims=0), graph.ints(count))
        return name, graph.choose(is_common, look_up, partial(self._compute, token, name, count))[0]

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
        given = {"token": graph.range(0, edges[-1])}
        if self._goes_by_band():  # This spares each band's product for the other bands' ids.
            first, *rest = (
                self.include({"token": graph.range(*ends)}, f"vectors.{band}")[0]
                for band, ends in enumerate(pairwise(edges))
            )
            given = {"vectors": graph.op("Concat", first, *rest, axis=0) if rest else first}
        (table,) = self.include(given, name, fold=True)
        return [graph.op("Gather", table, token)]

    def _compute(self, token: str, name: str, least: int) -> list[str]:
        """Compute the value `name` for ids [B], the highest of which is at least `least`."""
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
        found = op("Slice", found, graph.ints([0]), graph.ints([-1]))
        return self.include({"embedded": found}, name)

    def _constants(self, outputs: Collection[str], inputs: Collection[str]) -> list[str]:
        return sorted(self._network.needed(outputs, inputs) & self._network.constants.keys())

    def _goes_by_band(self) -> bool:
        """Files of lmtool 0.1, and character-aware ones, cannot give one band's vectors alone."""
        return "vectors" in self._network.needed(["embedded"])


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
    """Return `source`, with ONNX Runtime's own products made fit for a graph of ours."""
    graph = Graph("runnable.")
    graph.constants |= source.constants
    for node in source.nodes:
        if not node.domain:
            graph.nodes.append(node)
            continue
        inputs, weights = list(node.input), source.constants.get(node.input[1], np.empty(1))
        is_padded = for_web and node.op_type == INTEGER_PRODUCT
        if is_padded := is_padded and weights.shape[-1] % SLOW_WIDTH == 0:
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
