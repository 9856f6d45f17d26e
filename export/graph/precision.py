"""How matrices are stored and multiplied in each precision."""

from collections.abc import Mapping
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from lmtool.runtime.graph.builder import Graph

Precision = Literal["int8", "int4", "fp16", "fp32"]
Ranges = Mapping[str, tuple[float, float]]
Weights = NDArray[np.float32]

# Seven bits: without VNNI, x86 adds pairs of 8-bit products in 16 bits and would saturate.
WEIGHT_LIMIT = 63
INT4_BLOCK = 32
# Sixteen levels that suit normally distributed weights, with one more on the negative side.
LEVELS = np.array([-100, -78, -61, -48, -36, -26, -17, -8, 0, 9, 19, 29, 40, 53, 68, 88]) / 100
# The levels at sixteen sizes, and mirrored: [32, 16] seven-bit integers.
PALETTES = np.rint(np.outer(np.outer([1, -1], np.geomspace(WEIGHT_LIMIT, 16, 16)), LEVELS))


class Matrix(Protocol):
    """A weight matrix [N, K], stored once however it is used."""

    def multiply(self, operand: str) -> str:
        """Map an operand [B, K] to [B, N]."""

    def rows(self, ids: str) -> str:
        """Look up rows [B] as floats [B, K]."""


class Arithmetic:
    """Makes the matrices and operands of one graph.

    Quantised operands have fixed scales, from `ranges`, so no score depends on its batch.
    """

    def __init__(self, graph: Graph, precision: Precision, ranges: Ranges) -> None:
        self.quantised = precision in ("int8", "int4")
        self.operands: dict[str, str] = {}  # label -> value, for calibration
        self._graph, self._precision, self._ranges = graph, precision, ranges

    def matrix(self, weights: Weights, *, small: bool = False) -> Matrix:
        """Store `weights`. A `small` matrix has too few bytes to be worth int4's error."""
        if not self.quantised:
            dtype = np.float16 if self._precision == "fp16" else np.float32
            return FloatMatrix(self._graph, weights, dtype)
        four_bits = self._precision == "int4" and not small
        return (PackedMatrix if four_bits else Int8Matrix)(self._graph, weights)

    def band(self, weights: Weights) -> Matrix:
        """Store a band's token vectors, whose products are never quantised again."""
        four_bits = self._precision == "int4"
        return Int4Matrix(self._graph, weights) if four_bits else self.matrix(weights)

    def table(self, weights: Weights) -> Matrix:
        """Store a large table that is only looked up in, where four bits lose almost nothing."""
        return Int4Matrix(self._graph, weights) if self.quantised else self.matrix(weights)

    def operand(self, value: str, label: str, *, name: str = "") -> str:
        """Ready `value` for a product. `name` names it as it is stored: uint8, if quantised."""
        self.operands[label] = value
        if not self.quantised:
            return self._graph.op("Identity", value, name=name) if name else value
        low, high = self._ranges[label]
        scale = max(high - low, 1e-6) / 255
        grid = self._graph.floats(scale), self._graph.constant(round(-low / scale), np.uint8)
        stored = self._graph.op("QuantizeLinear", value, *grid, name=name)
        return self._graph.op("DequantizeLinear", stored, *grid)


class FloatMatrix:
    """float32 or float16, computed in float32."""

    def __init__(self, graph: Graph, weights: Weights, dtype: type[np.floating]) -> None:
        self._graph, self._half = graph, dtype is np.float16
        self._stored = graph.constant(weights.T, dtype)

    def multiply(self, operand: str) -> str:
        return self._graph.op("MatMul", operand, self._widen(self._stored))

    def rows(self, ids: str) -> str:
        columns = self._graph.op("Gather", self._stored, ids, axis=1)
        return self._graph.op("Transpose", self._widen(columns), perm=[1, 0])

    def _widen(self, value: str) -> str:
        return self._graph.cast(value, np.float32) if self._half else value


class Int8Matrix:
    """Symmetric, with a scale for each row."""

    def __init__(self, graph: Graph, weights: Weights) -> None:
        self._graph, self._size = graph, len(weights)
        scales = np.maximum(np.abs(weights).max(1), 1e-12) / WEIGHT_LIMIT
        self._stored = self._store(weights.T / scales)
        self._scales = graph.floats(scales)

    def _store(self, scaled: Weights) -> str:
        """Return int8 values [K, N] that are close to `scaled`."""
        return self._graph.constant(np.rint(scaled), np.int8)

    def multiply(self, operand: str) -> str:
        graph = self._graph
        zeros = graph.constant(np.zeros(self._size), np.int8)
        weights = graph.op("DequantizeLinear", self._stored, self._scales, zeros, axis=1)
        return graph.op("MatMul", operand, weights)

    def rows(self, ids: str) -> str:
        graph = self._graph
        columns = graph.cast(graph.op("Gather", self._stored, ids, axis=1), np.float32)
        scaled = graph.op("Mul", columns, graph.op("Gather", self._scales, ids))
        return graph.op("Transpose", scaled, perm=[1, 0])


class PackedMatrix(Int8Matrix):
    """Four bits a weight in the file, which ONNX Runtime unpacks to int8 as it loads the graph.

    Each block of 32 weights names one of `PALETTES`, and each weight one of that palette's levels.
    Integer products are exact, so one row and many give the same result on every processor.
    """

    def _store(self, scaled: Weights) -> str:
        graph, op = self._graph, self._graph.op
        padded = np.pad(scaled, [(0, 0), (0, -self._size % INT4_BLOCK)])
        palettes, codes = _choose_palettes(padded.reshape(len(scaled), -1, INT4_BLOCK))

        def indices(values: NDArray[np.integer]) -> str:
            return graph.cast(graph.constant(values, np.uint8), np.int32)

        # Row 256 p + b of this table holds the two weights that the byte b means in palette p.
        byte = np.arange(256, dtype=np.uint8)
        halves = indices(np.stack([byte & 15, byte >> 4], 1))
        pairs = op("Gather", graph.constant(PALETTES, np.int8), halves, axis=1)
        pairs = op("Reshape", pairs, graph.ints([-1, 2]))
        rows = op("Mul", indices(palettes), graph.constant(256, np.int32))
        rows = op("Add", rows, indices(codes[..., ::2] | codes[..., 1::2] << 4))
        unpacked = op("Reshape", op("Gather", pairs, rows), graph.ints(padded.shape))
        if padded.shape == scaled.shape:
            return unpacked
        return op("Slice", unpacked, graph.ints([0, 0]), graph.ints(scaled.shape))


def _choose_palettes(blocks: Weights) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Return the palette [K, blocks, 1] of least error, and the codes [K, blocks, 32] in it."""
    # The nearest level is looked up by the weight, rounded to a quarter.
    grid = np.arange(-4 * WEIGHT_LIMIT, 4 * WEIGHT_LIMIT + 1) / 4
    distances = np.square(grid[:, None] - PALETTES[:, None], dtype=np.float32)
    places = np.rint(4 * (blocks + WEIGHT_LIMIT)).astype(np.intp).clip(0, len(grid) - 1)
    errors = [error.take(places).sum(2, keepdims=True) for error in distances.min(2)]
    best = np.argmin(errors, 0).astype(np.uint8)
    return best, distances.argmin(2).astype(np.uint8)[best, places]


class Int4Matrix:
    """ONNX Runtime's MatMulNBits: codes 0 to 15 around 8, two a byte, and a scale a block.

    It stays at four bits in memory. But its kernels add floats in an order that depends on the
    number of rows, and a difference in the last bit would change how a product is quantised again.
    """

    def __init__(self, graph: Graph, weights: Weights) -> None:
        self._graph = graph
        self._size, self._width = weights.shape
        padded = np.pad(weights, [(0, 0), (0, -self._width % INT4_BLOCK)])
        blocks = padded.reshape(self._size, -1, INT4_BLOCK)
        scales = _int4_scales(blocks)
        codes = (_int4_codes(blocks, scales) + 8).astype(np.uint8)
        self._stored = graph.constant(codes[..., ::2] | codes[..., 1::2] << 4, np.uint8)
        self._scales = graph.constant(scales[..., 0], np.float16)

    def multiply(self, operand: str) -> str:
        return self._graph.op(
            "MatMulNBits",
            *(operand, self._stored, self._graph.cast(self._scales, np.float32)),
            domain="com.microsoft",
            K=self._width,
            N=self._size,
            bits=4,
            block_size=INT4_BLOCK,
            accuracy_level=4,
        )

    def rows(self, ids: str) -> str:
        graph = self._graph
        pairs = graph.cast(graph.op("Gather", self._stored, ids), np.float32)
        pairs = graph.op("Unsqueeze", pairs, graph.ints([3]))
        high = graph.op("Floor", graph.op("Mul", pairs, graph.floats(1 / 16)))
        low = graph.op("Sub", pairs, graph.op("Mul", high, graph.floats(16)))
        codes = graph.op("Sub", graph.op("Concat", low, high, axis=3), graph.floats(8))
        scales = graph.cast(graph.op("Gather", self._scales, ids), np.float32)
        values = graph.op("Mul", codes, graph.op("Unsqueeze", scales, graph.ints([2, 3])))
        bounds = graph.ints([0]), graph.ints([self._width]), graph.ints([1])
        return graph.op("Slice", graph.op("Flatten", values), *bounds)


def _int4_codes(blocks: Weights, scales: Weights) -> Weights:
    codes: Weights = np.clip(np.rint(blocks / np.where(scales == 0, 1, scales)), -8, 7)
    return codes


def _int4_scales(blocks: Weights) -> Weights:
    """Try several clippings of each block's extreme value, and keep the one of least error."""
    extreme = np.take_along_axis(blocks, np.abs(blocks).argmax(2, keepdims=True), 2)
    best, least = np.zeros_like(extreme), np.full_like(extreme, np.inf)
    for steps in np.arange(7, 9.6, 0.25):
        scales = (extreme / -steps).astype(np.float16).astype(np.float32)
        error = np.square(_int4_codes(blocks, scales) * scales - blocks).sum(2, keepdims=True)
        best, least = np.where(error < least, scales, best), np.minimum(error, least)
    return best
