"""A model file's step graph, rewritten for a GPU, where a step costs by the kernel.

Weights become floats once, activations are not quantised, and a sum of products and a bias
becomes one product.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from ...model_file import ModelFile
from ..graph import Graph
from ..interface import Floats
from .device import Device

# A bias is the weights of this many inputs that are always 1. Four keep a row 16-byte aligned.
ONES, ONES_WIDTH = "ones", 4
# Keeps the file's names apart from those that a `Graph` makes up.
PREFIX = "file/"
QUANTISING = "QuantizeLinear", "DequantizeLinear"


class Network:
    """The rewritten nodes and their constants. Callers name values as the file does."""

    def __init__(self, file: ModelFile) -> None:
        step = onnx.load_from_string(file.data).graph
        self.constants: dict[str, NDArray[Any]] = {
            PREFIX + tensor.name: numpy_helper.to_array(tensor) for tensor in step.initializer
        }
        self._nodes: dict[str, onnx.NodeProto] = {}  # by first output, in order
        self._aliases: dict[str, str] = {}
        for node in step.node:
            self._add(_rewire(node, [self[name] for name in node.input], PREFIX))
        used = {name for node in self._nodes.values() for name in node.input}
        self.constants = {name: value for name, value in self.constants.items() if name in used}

    def include(self, graph: Graph, given: Mapping[str, str]) -> None:
        """Add the nodes to `graph`, with its own values standing in for the `given` ones."""
        stand_ins = {self[name]: value for name, value in given.items()}
        for node in self._nodes.values():
            graph.nodes.append(_rewire(node, [stand_ins.get(name, name) for name in node.input]))

    def __getitem__(self, name: str) -> str:
        """Return what a value is called in a graph that includes the network."""
        return self._aliases.get(PREFIX + name, PREFIX + name)

    def tabulate(self, name: str, dtype: type[np.generic], size: int) -> NDArray[Any]:
        """Return a value [size, width] that depends on the token alone, for every token."""
        graph = Graph()
        graph.constants.update(self.constants)
        shape = graph.op("Concat", graph.op("Shape", "token"), graph.ints([ONES_WIDTH]), axis=0)
        graph.op("Expand", graph.floats(1), shape, name=ONES)
        self.include(graph, {"token": "token"})
        model = graph.model({"token": (np.int64, [None])}, {self[name]: (dtype, [None, None])})
        run = Device().session(model).run
        blocks = np.array_split(np.arange(size, dtype=np.int64), -(-size // 4096))
        return np.concatenate([run(None, {"token": ids})[0] for ids in blocks])

    def _add(self, node: onnx.NodeProto) -> None:
        kind, inputs, output = node.op_type, list(node.input), node.output[0]
        stored = self.constants.get(inputs[0])
        if kind == "DequantizeLinear" and stored is not None:
            # Weights are symmetric, with a scale for each column.
            self.constants[output] = stored * self.constants[inputs[1]]
        elif kind == "Cast" and stored is not None:
            dtype = helper.tensor_dtype_to_np_dtype(helper.get_node_attr_value(node, "to"))
            self.constants[output] = stored.astype(dtype)
        elif kind in QUANTISING or (kind in ("Identity", "Sum") and len(inputs) == 1):
            self._aliases[output] = inputs[0]
        elif kind == "MatMulNBits":
            self._add_product(inputs[0], self._unpack(node), output)
        elif kind == "Sum" and self._is_affine(inputs):
            self._add_affine(inputs, output)
        else:
            self._nodes[output] = node

    def _add_product(self, operand: str, weights: Floats, output: str) -> None:
        self.constants[f"{output}.weights"] = weights
        self._nodes[output] = helper.make_node("MatMul", [operand, f"{output}.weights"], [output])

    def _is_affine(self, terms: list[str]) -> bool:
        products = [self._nodes.get(term) for term in terms[:-1]]
        return terms[-1] in self.constants and all(
            node is not None and node.op_type == "MatMul" and node.input[1] in self.constants
            for node in products
        )

    def _add_affine(self, terms: list[str], output: str) -> None:
        """Turn x W + y U + b into [x, y, 1] [W; U; b]."""
        products = [self._nodes.pop(term) for term in terms[:-1]]
        bias = self.constants[terms[-1]]
        # TF32 keeps as many bits as float16, too few for a bias. A second row holds the rest.
        rows = np.zeros((ONES_WIDTH, len(bias)), np.float32)
        rows[0] = bias.astype(np.float16)
        rows[1] = bias - rows[0]
        joined, operands = f"{output}.operands", [node.input[0] for node in products]
        self._nodes[joined] = helper.make_node("Concat", [*operands, ONES], [joined], axis=1)
        weights = [self.constants[node.input[1]] for node in products]
        self._add_product(joined, np.concatenate([*weights, rows]), output)

    def _unpack(self, node: onnx.NodeProto) -> Floats:
        """Return the weights [K, N] of a MatMulNBits, by giving it the identity matrix."""
        attributes = {field.name: helper.get_attribute_value(field) for field in node.attribute}
        graph = Graph()
        graph.constants.update({name: self.constants[name] for name in node.input[1:]})
        attributes.pop("accuracy_level", None)
        output = graph.op(node.op_type, *node.input, domain=node.domain, **attributes)
        port = np.float32, [None, None]
        session = Device().session(graph.model({node.input[0]: port}, {output: port}))
        identity = np.eye(attributes["K"], dtype=np.float32)
        weights: Floats = session.run(None, {node.input[0]: identity})[0]
        return weights


def _rewire(node: onnx.NodeProto, inputs: list[str], output_prefix: str = "") -> onnx.NodeProto:
    outputs = [output_prefix + name for name in node.output]
    copy = helper.make_node(node.op_type, inputs, outputs, domain=node.domain)
    copy.attribute.extend(node.attribute)
    return copy
