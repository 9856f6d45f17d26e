"""Each part of a network, written as graph nodes. The parity check keeps the two alike."""

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from lmtool.runtime.graph.builder import Graph
from lmtool.train.network import ngrams
from lmtool.train.network.bands import Bands
from lmtool.train.network.characters import CharacterEncoder, Highway
from lmtool.train.network.classic import ClassicLayer
from lmtool.train.network.coupled import CoupledLSTM

from .precision import Arithmetic, Matrix, Weights


def array(tensor: Tensor) -> Weights:
    """Return a weight as numpy."""
    return tensor.detach().numpy()


class StoredBands:
    """A table's matrices, which the input and a tied softmax share."""

    def __init__(self, arithmetic: Arithmetic, bands: Bands, first: Tensor) -> None:
        self.edges = bands.edges
        tables = [first, *list(bands.tables)[1:]]
        self.widths = [table.shape[1] for table in tables]
        self.tables = [arithmetic.band(array(table)) for table in tables]
        self.projections: list[Matrix | None] = [
            None if projection is None else arithmetic.matrix(array(projection), small=True)
            for projection in map(bands.projection, range(len(tables)))
        ]


class Layers:
    """Adds layers to a graph. Values are floats [B, width] unless said."""

    def __init__(self, graph: Graph, arithmetic: Arithmetic) -> None:
        self._graph, self._arithmetic = graph, arithmetic
        self._op = graph.op

    def product(self, operand: str, weight: Tensor, *, small: bool = False) -> str:
        """Multiply an operand by the transpose of `weight`."""
        return self._arithmetic.matrix(array(weight), small=small).multiply(operand)

    def projected(self, operand: str, weight: Tensor) -> str:
        """A product that is both kept in the state and quantised again."""
        # ONNX Runtime leaves a MatMul in floats if QuantizeLinear is one of its several readers.
        return self._op("Sum", self.product(operand, weight, small=True))

    def biased(self, bias: Tensor, *products: str) -> str:
        """Add up products and a bias."""
        # With Add, ONNX Runtime would fuse a float Gemm and dequantise the weights at every step.
        return self._op("Sum", *products, self._graph.floats(array(bias)))

    def look_up(self, bands: StoredBands, token: str) -> str:
        """Return the `vectors` of ids [B]. `vectors.N` is right for the ids of band N alone."""
        graph, op = self._graph, self._op
        column = op("Unsqueeze", token, graph.ints([1]))
        vectors = ""
        for band, table in enumerate(bands.tables):
            low, high = bands.edges[band : band + 2]
            rows = op("Sub", token, graph.ints(low))
            found = table.rows(op("Clip", rows, graph.ints(0), graph.ints(high - low - 1)))
            if projection := bands.projections[band]:
                whole = projection.rows(graph.ints(range(bands.widths[band])))
                found = op("MatMul", found, whole)
            found = op("Identity", found, name=f"vectors.{band}")
            if band:
                found = op("Where", op("Less", column, graph.ints(low)), vectors, found)
            vectors = found
        return op("Identity", vectors, name="vectors")

    def spell(self, encoder: CharacterEncoder, token: str) -> str:
        """Return the vectors of ids [B], by way of their `characters`."""
        graph, op = self._graph, self._op
        characters = op("Identity", self._numbers(encoder.spellings, token), name="characters")
        letters = op("Gather", graph.floats(array(encoder.table)), characters)
        kernel = array(encoder.kernel()).transpose(0, 2, 1)
        found = op(
            "Conv",
            op("Transpose", letters, perm=[0, 2, 1]),
            graph.floats(kernel),
            graph.floats(array(encoder.bias)),
            pads=[0, kernel.shape[2] - 1],
        )
        return op("Tanh", op("ReduceMax", found, axes=[2], keepdims=0))

    def highway(self, layer: Highway, vectors: str, label: str) -> str:
        """Return a highway layer's output."""
        operand = self._arithmetic.operand(vectors, label)
        changed, gate = (
            self.biased(linear.bias, self.product(operand, linear.weight))
            for linear in (layer.transform, layer.gate)
        )
        return self._graph.between(vectors, self._op("Relu", changed), self._op("Sigmoid", gate))

    def ngrams(self, table: ngrams.Ngrams, token: str, history: str) -> tuple[str, str, str]:
        """Return the additions to the input and to the features, and the next history."""
        graph, op = self._graph, self._op
        column = graph.cast(op("Unsqueeze", token, graph.ints([1])), np.float32)
        window = op("Concat", history, column, axis=1)
        tokens = op("Unsqueeze", graph.cast(window, np.int64), graph.ints([1]))
        terms = op("Mul", tokens, graph.ints(ngrams.KEY_WEIGHTS))
        # ReduceSum adds integers as floats on some providers.
        terms_by_age = [op("Gather", terms, graph.ints(age), axis=2) for age in range(3)]
        keys = op("Add", op("Add", *terms_by_age[:2]), terms_by_age[2])
        slots = op("Mod", keys, graph.ints(ngrams.SLOT_PRIME))
        slots = op("Mod", slots, graph.ints(len(table.checks)))
        checks = self._numbers(table.checks.numpy(), slots)
        own = op("Mod", keys, graph.ints(ngrams.CHECK_PRIME))
        owned = op("Equal", graph.cast(checks, np.int64), own)
        rows = op("Where", owned, op("Add", slots, graph.ints(1)), graph.ints(0))
        stored = self._arithmetic.table(array(table.table))
        vectors = stored.rows(op("Reshape", rows, graph.ints([-1])))
        vectors = op("Reshape", vectors, graph.ints([-1, table.projection.in_features]))
        operand = self._arithmetic.operand(vectors, "ngrams")
        projected = self.product(operand, table.projection.weight, small=True)
        to_input, to_features = graph.split(projected, table.widths)
        return to_input, to_features, graph.split(window, [1, ngrams.HISTORY])[1]

    def recurrent(
        self, layer: CoupledLSTM | ClassicLayer, operand: str, state: list[str], label: str
    ) -> list[str]:
        """Return the parts of a layer's next state, its output first."""
        previous = self._arithmetic.operand(state[0], f"{label}.previous")
        if isinstance(layer, CoupledLSTM):
            return self._coupled(layer, operand, previous, state[1], label)
        op, hidden = self._op, layer.state_sizes[0]
        input_weight, recurrent_weight, input_bias, recurrent_bias = layer.kernel.parameters()
        from_input = self.product(operand, input_weight)
        from_state = self.product(previous, recurrent_weight)
        if layer.cell == "gru":
            (gates, new), (state_gates, state_new) = (
                self._graph.split(self.biased(bias, product), [2 * hidden, hidden])
                for bias, product in [(input_bias, from_input), (recurrent_bias, from_state)]
            )
            gates = op("Sigmoid", op("Add", gates, state_gates))
            reset, keep = self._graph.split(gates, [hidden] * 2)
            candidate = op("Tanh", op("Add", new, op("Mul", reset, state_new)))
            return [self._graph.between(candidate, state[0], keep)]
        gates = self.biased(input_bias + recurrent_bias, from_input, from_state)
        if layer.cell == "rnn":
            return [op("Tanh", gates)]
        write, forget, candidate, out = self._graph.split(gates, [hidden] * 4)
        written = op("Mul", op("Sigmoid", write), op("Tanh", candidate))
        cell = op("Add", op("Mul", op("Sigmoid", forget), state[1]), written)
        return [op("Mul", op("Sigmoid", out), op("Tanh", cell)), cell]

    def _numbers(self, table: ArrayLike, rows: str) -> str:
        """Look up numbers of up to 16 bits, as int32.

        They are stored a byte at a time, as onnxruntime-web's WebGPU bundle has no 16-bit integers.
        """
        graph, op = self._graph, self._op
        high, low = np.divmod(np.asarray(table, np.int32), 256)
        found = graph.cast(op("Gather", graph.constant(low, np.uint8), rows), np.int32)
        if not high.any():
            return found
        more = graph.cast(op("Gather", graph.constant(high, np.int8), rows), np.int32)
        return op("Add", found, op("Mul", more, graph.constant(256, np.int32)))

    def _coupled(
        self, layer: CoupledLSTM, operand: str, previous: str, cell: str, label: str
    ) -> list[str]:
        op = self._op
        gates = self.biased(
            layer.input.bias,
            self.product(operand, layer.input.weight),
            self.product(previous, layer.recurrent.weight),
        )
        forget, out, candidate = self._graph.split(gates, [layer.state_sizes[1]] * 3)
        cell = self._graph.between(op("Tanh", candidate), cell, op("Sigmoid", forget))
        hidden = op("Mul", op("Sigmoid", out), op("Tanh", cell))
        operand = self._arithmetic.operand(hidden, f"{label}.hidden")
        return [self.projected(operand, layer.projection.weight), cell]
