"""A small builder of ONNX graphs, from which any part can be cut."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper

from ..files.model_file import PRODUCER

# ONNX Runtime refuses the newest versions, which are onnx's defaults.
OPSET, IR_VERSION = 17, 8
# The name, element type and shape of each input or output.
Ports = Mapping[str, tuple[type[np.generic], Sequence[int | str | None]]]


class Body(NamedTuple):
    """The nodes of a loop. Its inputs and outputs begin with the values that it carries."""

    nodes: list[onnx.NodeProto]
    inputs: list[str]
    outputs: list[str]
    constants: Mapping[str, NDArray[Any]] = {}


class Graph:
    """Nodes and constants, in the order that they were added. A value is its name."""

    def __init__(self, prefix: str = "") -> None:
        """`prefix` begins each name that is made up, to keep it apart from another graph's."""
        self._prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, NDArray[Any]] = {}

    def constant(self, value: ArrayLike, dtype: type[np.generic]) -> str:
        """Add a constant."""
        name = f"{self._prefix}c{len(self.constants)}"
        self.constants[name] = np.array(value, dtype, order="C")
        return name

    def floats(self, value: ArrayLike) -> str:
        """Add a float32 constant."""
        return self.constant(value, np.float32)

    def ints(self, value: ArrayLike) -> str:
        """Add an int64 constant."""
        return self.constant(value, np.int64)

    def op(self, kind: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        """Add a node with one output."""
        name = name or f"{self._prefix}v{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def cast(self, value: str, dtype: type[np.generic]) -> str:
        """Convert a value to another element type."""
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def split(self, value: str, sizes: Sequence[int]) -> list[str]:
        """Cut a value [B, sum(sizes)] into columns."""
        if len(sizes) == 1:
            return [value]
        names = [f"{self._prefix}v{len(self.nodes)}.{index}" for index in range(len(sizes))]
        self.nodes.append(helper.make_node("Split", [value, self.ints(sizes)], names, axis=1))
        return names

    def between(self, before: str, after: str, weight: str) -> str:
        """Return before + weight * (after - before)."""
        return self.op("Add", before, self.op("Mul", weight, self.op("Sub", after, before)))

    def include(self, source: "Graph", given: Mapping[str, str], *outputs: str) -> list[str]:
        """Compute `outputs` of `source` here, where own values stand in for the `given` ones."""
        needed, nodes = source._cut(outputs, given)
        scope = f"{self._prefix}{len(self.nodes)}/"
        names = {name: f"{self._prefix}/{name}" for name in source.constants if name in needed}
        self.constants |= {own: source.constants[name] for name, own in names.items()}
        names |= {name: scope + name for node in nodes for name in node.output} | dict(given)
        self.nodes += [renamed(node, lambda name: names.get(name, name)) for node in nodes]
        return [names[name] for name in outputs]

    def scan(
        self, body: Body, carried: Sequence[str], fed: Sequence[str], outputs: Sequence[str]
    ) -> None:
        """Run `body` on each row of the `fed` values in turn. It may read this graph's values."""
        inputs, results = ([*map(helper.make_empty_tensor_value_info, side)] for side in body[1:3])
        inner = helper.make_graph(body.nodes, "token", inputs, results, _tensors(body.constants))
        self.nodes.append(
            helper.make_node(
                "Scan", [*carried, *fed], outputs, body=inner, num_scan_inputs=len(fed)
            )
        )

    def needed(self, outputs: Collection[str], inputs: Collection[str] = ()) -> set[str]:
        """Return the values that lead from `inputs` to `outputs`."""
        needed = set(outputs)
        for node in reversed(self.nodes):
            if any(name in needed and name not in inputs for name in node.output):
                needed.update(name for inner in _with_body(node) for name in inner.input)
        return needed

    def downstream(self, sources: Collection[str]) -> set[str]:
        """Return `sources` and the values that depend on them."""
        found = set(sources)
        for node in self.nodes:
            if not found.isdisjoint(node.input):
                found.update(node.output)
        return found

    def model(self, inputs: Ports, outputs: Ports) -> onnx.ModelProto:
        """Return a model of just the nodes that lead from `inputs` to `outputs`."""
        needed, nodes = self._cut(outputs, inputs)
        graph = helper.make_graph(
            nodes,
            PRODUCER,
            _describe({name: port for name, port in inputs.items() if name in needed}),
            _describe(outputs),
            _tensors({name: value for name, value in self.constants.items() if name in needed}),
        )
        domains = sorted({inner.domain for node in nodes for inner in _with_body(node)} | {""})
        opsets = [helper.make_opsetid(domain, 1 if domain else OPSET) for domain in domains]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name=PRODUCER
        )

    def _cut(
        self, outputs: Collection[str], inputs: Collection[str]
    ) -> tuple[set[str], list[onnx.NodeProto]]:
        needed = self.needed(outputs, inputs)
        made = needed - set(inputs)
        return needed, [node for node in self.nodes if not made.isdisjoint(node.output)]


def renamed(node: onnx.NodeProto, rename: Callable[[str], str]) -> onnx.NodeProto:
    """Return a copy of a node, with other names for its inputs and outputs."""
    inputs, outputs = list(map(rename, node.input)), list(map(rename, node.output))
    copy = helper.make_node(node.op_type, inputs, outputs, domain=node.domain)
    copy.attribute.extend(node.attribute)
    return copy


def _with_body(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """Yield a node and, for a Scan, those inside it, which may read the graph's own values."""
    yield node
    for attribute in node.attribute:
        yield from attribute.g.node


def _tensors(constants: Mapping[str, NDArray[Any]]) -> list[onnx.TensorProto]:
    return [numpy_helper.from_array(value, name) for name, value in constants.items()]


def _describe(ports: Ports) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, (dtype, shape) in ports.items()
    ]
