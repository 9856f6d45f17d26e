"""A model file's step graph, rewritten for a GPU, where a step costs by the kernel.

Weights become floats once, and activations are not quantised. A sum of products and a bias
becomes one product, and so does a convolution, whose cuDNN plan a capture could outlive.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from ...files.model_file import ModelFile
from ...graph.builder import Graph, renamed
from ...graph.stored import stored_network
from ...vocabulary.alphabet import SPELLING_LENGTH
from ..interface import Floats
from .device import Device

# Tensor cores are slow on rows whose length is not a multiple of this.
ALIGNMENT = 8
# Each band's logits are padded to a multiple of this, so that ranking can cut them evenly.
LOGIT_ALIGNMENT = 32
# A bias is the weights of some inputs that are always 1.
ONES, ONES_WIDTH = "ones", ALIGNMENT
# The logit of a column that is no token. Two of these still add up in float16.
NEVER = -1e4
# Keeps the file's names apart from those that a `Graph` makes up.
PREFIX = "file/"
QUANTISING = "QuantizeLinear", "DequantizeLinear"
# The operators that turn four-bit weights into eight-bit ones.
UNPACKING = "Add", "Gather", "Mul", "Reshape", "Slice"
# With more unequal parts, CUDA's Split copies from the host, which a capture cannot replay.
MOST_SPLIT_PARTS = 4

Values = Callable[[str], str]  # from the file's name for a value to a graph's


class DeviceNetwork:
    """The rewritten nodes and their constants. Callers name values as the file does.

    Attributes:
        dtype: What to compute in. The constants are float32 until they are put on a device.
        widths: The columns of each band's output, padding included. The first band's are its
            tokens, then one for each later band.
        columns: [V] Where each token is, among all those columns side by side.
        edges: The first id of each band, then V.
        bands: [V] Each token's band.
        heads: [V] The first band's column for each token, or else for the token's band.
    """

    def __init__(self, file: ModelFile) -> None:
        step = stored_network(file).graph
        self.constants: dict[str, NDArray[Any]] = {
            PREFIX + tensor.name: numpy_helper.to_array(tensor) for tensor in step.initializer
        }
        self._nodes: dict[str, onnx.NodeProto] = {}  # by first output, in order
        self._aliases: dict[str, str] = {}
        self.widths: list[int] = []
        for node in step.node:
            self._add(renamed(node, self._own))
        used = {name for node in self._nodes.values() for name in node.input}
        self.constants = {name: value for name, value in self.constants.items() if name in used}
        before = next(
            (n.output for n in step.node if n.op_type == "Split" and "state" in n.input), ["state"]
        )
        after = next(node.input for node in step.node if "next_state" in node.output)
        self._state_parts = dict(zip(before, after, strict=True))
        # n-gram vectors go by ids that the state holds as floats, and float16 would round those.
        holds_ids = any(node.op_type == "Mod" for node in step.node)
        self.dtype: type[np.floating] = (
            np.float32 if holds_ids or file.header.precision == "fp32" else np.float16
        )
        firsts, sizes = np.cumsum([0, *self.widths[:-1]]), np.diff(file.header.bands)
        self.columns = np.concatenate(
            [a + np.arange(n) for a, n in zip(firsts, sizes, strict=True)]
        )
        self.edges = file.header.bands
        self.bands = np.arange(len(sizes), dtype=np.uint8).repeat(sizes)
        self.heads = np.minimum(np.arange(self.edges[-1]), self.bands + np.int64(sizes[0] - 1))

    def include(self, graph: Graph, given: Mapping[str, str], ones: str = ONES) -> Values:
        """Add the nodes to `graph`, whose own values stand in for the `given` ones.

        `ones` [B, ONES_WIDTH] is what the biases are multiplied by.
        """
        scope = f"{len(graph.nodes)}/"
        names = {self._own(name): value for name, value in given.items()} | {ONES: ones}
        nodes = [node for first, node in self._nodes.items() if first not in names]
        names |= {name: scope + name for node in nodes for name in node.output}
        graph.nodes += [renamed(node, lambda name: names.get(name, name)) for node in nodes]
        return lambda name: names[self._own(name)]

    def carried(self, values: Values) -> dict[str, str]:
        """Return the parts of the next state in order, as the step after should be given them."""
        return {before: values(after) for before, after in self._state_parts.items()}

    def cast(self, value: NDArray[Any]) -> NDArray[Any]:
        """Return a constant as a device should hold it."""
        return np.asarray(value, self.dtype if value.dtype == np.float32 else None, order="C")

    def _own(self, name: str) -> str:
        return self._aliases.get(PREFIX + name, PREFIX + name)

    def tabulate(self, name: str, dtype: type[np.generic], size: int) -> NDArray[Any]:
        """Return a value [size, width] that depends on the token alone, for every token."""
        graph = Graph()
        graph.constants.update(self.constants)
        shape = graph.op("Concat", graph.op("Shape", "token"), graph.ints([ONES_WIDTH]), axis=0)
        graph.op("Expand", graph.floats(1), shape, name=ONES)
        output = self.include(graph, {"token": "token"})(name)
        model = graph.model({"token": (np.int64, [None])}, {output: (dtype, [None, None])})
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
        elif kind in UNPACKING and all(name in self.constants for name in inputs):
            self.constants[output] = _fold(node, [self.constants[name] for name in inputs])
        elif kind in QUANTISING or (kind in ("Identity", "Sum") and len(inputs) == 1):
            self._aliases[output] = inputs[0]
        elif kind == "MatMulNBits":
            self._add_product(inputs[0], self._unpack(node), output)
        elif kind == "Split":
            self._add_split(inputs[0], self.constants[inputs[1]], list(node.output))
        elif kind == "Conv":
            self._add_convolution(inputs, output)
        elif kind == "Sum" and self._is_affine(inputs):
            self._add_affine(inputs, output)
        elif kind == "LogSoftmax":
            self._pad_logits(self._nodes[inputs[0]].input[1])
            self._nodes[output] = node
        else:
            self._nodes[output] = node

    def _op(self, kind: str, inputs: list[str], output: str, **attributes: Any) -> str:
        self._nodes[output] = helper.make_node(kind, inputs, [output], **attributes)
        return output

    def _add_product(self, operand: str, weights: Floats, output: str) -> str:
        self.constants[f"{output}.weights"] = weights
        return self._op("MatMul", [operand, f"{output}.weights"], output)

    def _add_split(self, value: str, sizes: NDArray[np.int64], outputs: list[str]) -> None:
        """Cut columns a few parts at a time: the first ones, and all the rest."""
        own = len(outputs) if len(outputs) <= MOST_SPLIT_PARTS else MOST_SPLIT_PARTS - 1
        rest = [f"{outputs[0]}.rest"] if outputs[own:] else []
        cuts = f"{outputs[0]}.sizes"
        self.constants[cuts] = np.add.reduceat(sizes, np.arange(own + len(rest)))
        self._nodes[outputs[0]] = helper.make_node(
            "Split", [value, cuts], outputs[:own] + rest, axis=1
        )
        if rest:
            self._add_split(rest[0], sizes[own:], outputs[own:])

    def _add_convolution(self, inputs: list[str], output: str) -> None:
        """Convolve spellings [B, C, L]. Each ends in a blank, whose zeros serve as padding."""
        letters, kernel, bias = inputs[0], self.constants[inputs[1]], inputs[2]
        filters, channels, span = kernel.shape
        places, channel, offset = np.indices((SPELLING_LENGTH, channels, span), np.int64)
        columns = channel * SPELLING_LENGTH + np.minimum(places + offset, SPELLING_LENGTH - 1)
        self.constants[f"{output}.columns"] = columns.reshape(SPELLING_LENGTH, -1)
        flat = self._op("Flatten", [letters], f"{output}.flat")
        windows = self._op("Gather", [flat, f"{output}.columns"], f"{output}.windows", axis=1)
        found = self._add_product(windows, kernel.reshape(filters, -1).T, f"{output}.found")
        biased = self._op("Add", [found, bias], f"{output}.biased")
        self._op("Transpose", [biased], output, perm=[0, 2, 1])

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
        # float16 and TF32 keep too few bits for a bias. A second row holds the rest.
        rows = np.zeros((ONES_WIDTH, len(bias)), np.float32)
        rows[0] = bias.astype(np.float16)
        rows[1] = bias - rows[0]
        operands = [*(node.input[0] for node in products), ONES]
        joined = self._op("Concat", operands, f"{output}.operands", axis=1)
        weights = [self.constants[node.input[1]] for node in products]
        self._add_product(joined, np.concatenate([*weights, rows]), output)

    def _pad_logits(self, name: str) -> None:
        weights = self.constants[name]
        padding = np.zeros((len(weights), -weights.shape[1] % LOGIT_ALIGNMENT), np.float32)
        padding[-1] = NEVER
        self.constants[name] = np.concatenate([weights, padding], 1)
        self.widths.append(self.constants[name].shape[1])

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


def _fold(node: onnx.NodeProto, inputs: list[NDArray[Any]]) -> NDArray[Any]:
    """Return the output of a node whose inputs are all constants, and of the first one's type."""
    graph = Graph()
    graph.constants.update(zip(node.input, inputs, strict=True))
    graph.nodes.append(node)
    model = graph.model({}, {node.output[0]: (inputs[0].dtype.type, [])})
    model.graph.output[0].type.tensor_type.ClearField("shape")
    folded: NDArray[Any] = Device().session(model).run(None, {})[0]
    return folded
