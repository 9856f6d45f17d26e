"""A model file's parts, joined again so that the branches of another graph can take cuts of them.

A graph of these nodes rounds as `LanguageModel` does, which runs the same parts.
"""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from lmtool.runtime.files.model_file import ModelFile
from lmtool.runtime.graph.builder import Branch, Graph

from .cpu_kernels import foldable, last_by_token

# As a graph loads, ONNX Runtime computes the vectors of so many of the commonest tokens.
MOST_TABULATED = 4096
# For fewer still, it computes their product with the first layer, which is a third of a step.
# This is their number times the layer's hidden units, and comes to some 6 MB.
MOST_MULTIPLIED = 1 << 19
# A network that cannot compute one band's vectors alone has tables only if it is this small.
MOST_TABULATED_WHOLE = 1024
# Each branch holds its own constants up to this size.
MOST_REPEATED_BYTES = 64


class JoinedNetwork:
    """Adds cuts of a file's network to `graph`. Values go by their names in the parts."""

    def __init__(self, graph: Graph, file: ModelFile) -> None:
        self._graph, self._network = graph, _join(file)
        self._edges, self._hidden = file.header.bands, file.header.hidden
        # The names by which the branch that is being built knows the network's constants.
        self._weights = {name: f"network/{name}" for name in self._network.constants}
        graph.constants |= {own: self._network.constants[n] for n, own in self._weights.items()}

    def include(self, given: Mapping[str, str], *outputs: str, fold: bool = False) -> list[str]:
        """See `Graph.include`. With `fold`, ONNX Runtime can compute the nodes as it loads."""
        network = foldable(self._network) if fold else self._network
        small = {
            name: self._graph.constant(value, value.dtype.type)
            for name in sorted(network.needed(outputs, given) & network.constants.keys())
            if (value := network.constants[name]).nbytes <= MOST_REPEATED_BYTES
        }
        return self._graph.include(network, {**self._weights, **small, **given}, *outputs)

    def apart(self, build: Branch) -> Sequence[str]:
        """Build a seldom taken branch on copies of the weights, which are made as the graph loads.

        An If takes time at every run for each outer value that either of its branches reads.
        """
        graph, outer = self._graph, self._weights
        self._weights = {
            name: graph.op("Reshape", own, graph.ints(self._network.constants[name].shape))
            for name, own in outer.items()
        }
        results = build()
        self._weights = outer
        return results

    def head_columns(self, size: int) -> str:
        """Return the column [size] of the first band's output that stands for each id.

        Ids past the network's all get the column after the last.
        """
        graph, first = self._graph, self._edges[1]
        later = [
            graph.op("Expand", graph.ints(column), graph.ints([high - low]))
            for column, (low, high) in enumerate(pairwise([*self._edges[1:], size]), first)
        ]
        return graph.op("Concat", graph.range(0, first), *later, axis=0)

    def route(
        self,
        ids: str,
        bound: int,
        size: int,
        common: Branch,
        in_band: Callable[[int], Sequence[str]],
        anywhere: Branch,
    ) -> str:
        """Take the cheapest of three ways to one result for `ids`, which must be below `size`.

        `common` is for ids that are all below `bound`, and `in_band` for ids of one band, as a
        single stream's always are. Ids past the network's count as one more band.
        """
        graph, op = self._graph, self._graph.op
        highest, edges = op("ReduceMax", ids, keepdims=0), sorted({*self._edges, size})

        def is_below(edge: int) -> str:
            return op("Less", highest, graph.ints(edge))

        def from_band(band: int) -> Sequence[str]:
            if edges[band + 1] == size:
                return in_band(band)
            branches = partial(in_band, band), partial(from_band, band + 1)
            return graph.choose(is_below(edges[band + 1]), *branches)

        def others() -> Sequence[str]:
            # The Gather also refuses an id past `size`.
            columns, lowest = self.head_columns(size), op("ReduceMin", ids, keepdims=0)
            is_one = op("Equal", op("Gather", columns, lowest), op("Gather", columns, highest))
            first = min(bisect_right(edges, bound), len(edges) - 1) - 1
            return graph.choose(is_one, partial(from_band, first), anywhere)

        return graph.choose(is_below(bound), common, partial(self.apart, others))[0]

    def read(self, token: str) -> dict[str, str]:
        """Return the values that depend on ids [B] alone, to be given to `include`."""
        graph, op, size = self._graph, self._graph.op, self._edges[-1]
        if size > MOST_TABULATED_WHOLE and not self._goes_by_band():
            checked = op("Gather", graph.range(0, size), token)
            return {"embedded": self._compute(checked)[0]}
        last, count = last_by_token(self._network), MOST_MULTIPLIED // self._hidden
        if last in ("", "embedded"):
            return {"embedded": self._embed(token)}
        look_up = partial(self._look_up, token, last, count)
        if size <= count:
            return {last: look_up()[0]}

        def multiply() -> list[str]:
            return self.include({"embedded": self._embed(token)}, last)

        is_common = op("Less", op("ReduceMax", token, keepdims=0), graph.ints(count))
        return {last: graph.choose(is_common, look_up, partial(self.apart, multiply))[0]}

    def _embed(self, token: str) -> str:
        size, compute = self._edges[-1], partial(self._compute, token)
        look_up = partial(self._look_up, token, "embedded", MOST_TABULATED)
        if size <= MOST_TABULATED:
            return look_up()[0]
        return self.route(token, MOST_TABULATED, size, look_up, compute, compute)

    def _look_up(self, token: str, name: str, count: int) -> list[str]:
        """Take the value `name` from a table of it for the first `count` ids."""
        graph, edges = self._graph, sorted({min(edge, count) for edge in self._edges})
        bands = {band: graph.range(*ends) for band, ends in enumerate(pairwise(edges))}
        (table,) = self.include(self._given(graph.range(0, edges[-1]), bands), name, fold=True)
        return [graph.op("Gather", table, token)]

    def _compute(self, token: str, *band: int) -> list[str]:
        """Compute `embedded` for ids [B], which are all of `band` if that is given."""
        graph = self._graph
        # A float product of one row has a kernel of its own, which rounds differently.
        ids = graph.op("Concat", token, graph.ints([0]), axis=0)
        (found,) = self.include(self._given(ids, dict.fromkeys(band, ids)), "embedded")
        return [graph.op("Slice", found, graph.ints([0]), graph.ints([-1]))]

    def _given(self, ids: str, bands: Mapping[int, str]) -> dict[str, str]:
        """`bands` may hold the part of `ids` in each band, which spares the others' products."""
        if not (bands and self._goes_by_band()):
            return {"token": ids}
        first, *rest = (self.include({"token": bands[n]}, f"vectors.{n}")[0] for n in bands)
        return {"vectors": self._graph.op("Concat", first, *rest, axis=0) if rest else first}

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
    for node in nodes.values():
        if node.op_type == "MatMulNBits":
            # This gives each branch its own copy. With the weights of an outer graph, ONNX Runtime
            # leaves the matrix unpacked and slow, or before 1.30 crashes on ARM64.
            shape = network.ints(network.constants[node.input[1]].shape)
            node.input[1] = network.op("Reshape", node.input[1], shape)
        network.nodes.append(node)
        if node.domain:
            # ONNX's checker needs to be told the type of such a product. ONNX Runtime drops this.
            name, node.output[0] = node.output[0], f"{node.output[0]}.untyped"
            network.op("Cast", node.output[0], name=name, to=onnx.TensorProto.FLOAT)
    return network
