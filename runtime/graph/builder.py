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
# Adds nodes to the graph that is being built, and returns its results.
Branch = Callable[[], Sequence[str]]


class Body(NamedTuple):
    """The nodes of a loop. Its inputs and outputs begin with the values that it carries."""

    nodes: list[onnx.NodeProto]
    inputs: list[str]
    outputs: list[str]


class Graph:
    """Nodes and constants, in the order that they were added. A value is its name."""

    def __init__(self, prefix: str = "") -> None:
        """`prefix` begins each name that is made up, to keep it apart from another graph's."""
        self._prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, NDArray[Any]] = {}
        self._varints: set[str] = set()
        self._elsewhere = 0  # Nodes of branches and loops also use up names.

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

    def varints(self, value: ArrayLike) -> str:
        """Add an int32 constant that the file stores in seven bits a byte, as few as each needs."""
        name = self.constant(value, np.int32)
        self._varints.add(name)
        return name

    def op(self, kind: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        """Add a node with one output."""
        name = name or self._new_name()
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def ops(self, count: int, kind: str, *inputs: str, **attributes: Any) -> list[str]:
        """Add a node with `count` outputs."""
        names = [f"{self._new_name()}.{index}" for index in range(count)]
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names

    def cast(self, value: str, dtype: type[np.generic]) -> str:
        """Convert a value to another element type."""
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def split(self, value: str, sizes: Sequence[int]) -> list[str]:
        """Cut a value [B, sum(sizes)] into columns."""
        if len(sizes) == 1:
            return [value]
        return self.ops(len(sizes), "Split", value, self.ints(sizes), axis=1)

    def range(self, first: int, end: int) -> str:
        """Return the int64 numbers from `first` up to `end`, without storing them."""
        return self.op("Range", self.ints(first), self.ints(end), self.ints(1))

    def columns(self, value: str, first: int, end: int) -> str:
        """Return value[:, first:end]."""
        return self.op("Slice", value, self.ints([first]), self.ints([end]), self.ints([1]))

    def between(self, before: str, after: str, weight: str) -> str:
        """Return before + weight * (after - before)."""
        return self.op("Add", before, self.op("Mul", weight, self.op("Sub", after, before)))

    def include(self, source: "Graph", given: Mapping[str, str], *outputs: str) -> list[str]:
        """Compute `outputs` of `source` here, where own values stand in for the `given` ones."""
        needed, nodes = source._cut(outputs, given)
        scope = f"{self._new_name()}/"
        names = {name: f"{self._prefix}/{name}" for name in source.constants if name in needed}
        self.constants |= {own: source.constants[name] for name, own in names.items()}
        names |= {name: scope + name for node in nodes for name in node.output} | dict(given)
        self.nodes += [renamed(node, lambda name: names.get(name, name)) for node in nodes]
        return [names[name] for name in outputs]

    def choose(self, condition: str, then: Branch, otherwise: Branch) -> list[str]:
        """Add an If, the only way to skip work. `condition` holds one boolean."""
        first, second = self._branch(then), self._branch(otherwise)
        return self.ops(len(first.output), "If", condition, then_branch=first, else_branch=second)

    def body(self, inputs: list[str], build: Branch) -> Body:
        """Call `build`, and return the nodes that it adds here as the body of a loop or branch."""
        outer, self.nodes = self.nodes, []
        self._elsewhere += len(outer)
        outputs = build()
        made = {name for node in self.nodes for name in node.output}
        # An inner graph must make its outputs itself.
        outputs = [name if name in made else self.op("Identity", name) for name in outputs]
        nodes = self._cut(outputs, inputs)[1]
        self._elsewhere += len(self.nodes) - len(outer)
        self.nodes = outer
        return Body(nodes, inputs, outputs)

    def scan(
        self, body: Body, carried: Sequence[str], fed: Sequence[str], outputs: Sequence[str]
    ) -> None:
        """Run `body` on each row of the `fed` values in turn. It may read this graph's values."""
        inputs, inner = [*carried, *fed], _inner_graph(body)
        self.nodes.append(
            helper.make_node("Scan", inputs, outputs, body=inner, num_scan_inputs=len(fed))
        )

    def repeat(
        self, build: Callable[..., Sequence[str]], carried: Sequence[str], fed: Sequence[str]
    ) -> list[str]:
        """Add a Scan whose body `build` makes of the `carried` values and a row of each `fed` one.

        It returns the last carried values, and then its other results for all rows.
        """
        inputs = [f"{self._new_name()}.in.{index}" for index in range(len(carried) + len(fed))]
        body = self.body(inputs, lambda: build(*inputs))
        outputs = [f"{self._new_name()}.{index}" for index in range(len(body.outputs))]
        self.scan(body, carried, fed, outputs)
        return outputs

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
            [self._tensor(name) for name in self.constants if name in needed],
        )
        domains = sorted({inner.domain for node in nodes for inner in _with_body(node)} | {""})
        opsets = [helper.make_opsetid(domain, 1 if domain else OPSET) for domain in domains]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name=PRODUCER
        )

    def _tensor(self, name: str) -> onnx.TensorProto:
        value = self.constants[name]
        if name in self._varints:
            kind, numbers = onnx.TensorProto.INT32, value.ravel().tolist()
            return onnx.TensorProto(name=name, data_type=kind, dims=value.shape, int32_data=numbers)
        return numpy_helper.from_array(value, name)

    def _new_name(self) -> str:
        return f"{self._prefix}v{len(self.nodes) + self._elsewhere}"

    def _branch(self, build: Branch) -> onnx.GraphProto:
        return _inner_graph(self.body([], build))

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


def nest_constants(graph: onnx.GraphProto) -> None:
    """Move each constant into the innermost loop or branch that holds all its readers.

    ONNX Runtime hands an inner graph its outer values anew at every run, and older versions pack
    an int4 matrix only for the graph that holds it.
    """
    inner = [field.g for node in graph.node for field in node.attribute if field.HasField("g")]
    homes = dict.fromkeys((name for node in graph.node for name in node.input), graph)
    for child in inner:
        for name in {name for node in child.node for own in _with_body(node) for name in own.input}:
            homes[name] = graph if name in homes else child
    for place in reversed(range(len(graph.initializer))):
        if (home := homes[graph.initializer[place].name]) is not graph:
            home.initializer.append(graph.initializer.pop(place))
    for child in inner:
        nest_constants(child)


def _with_body(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """Yield a node and, for a Scan or an If, those inside it, which may read outer values."""
    yield node
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _with_body(inner)


def _inner_graph(body: Body) -> onnx.GraphProto:
    inputs, outputs = ([*map(helper.make_empty_tensor_value_info, side)] for side in body[1:])
    return helper.make_graph(body.nodes, "inner", inputs, outputs)


def _describe(ports: Ports) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, (dtype, shape) in ports.items()
    ]
