"""The step's nodes, rewritten for ONNX Runtime's CPU kernels. Only the parts use the result."""

import onnx

from lmtool.runtime.engines.graph import Graph


def for_cpu(source: Graph) -> Graph:
    """Return a graph with the same named values, and cheaper products and sums."""
    return _Rewriter(source).graph


class _Rewriter:
    def __init__(self, source: Graph) -> None:
        self.graph = Graph(prefix="cpu.")
        self.graph.constants |= source.constants
        self._makers = {name: node for node in source.nodes for name in node.output}
        self._one = self.graph.floats(1)
        for node in source.nodes:
            output = node.output[0]
            if node.op_type == "Sum":
                self._add_sum(list(node.input), output)
            elif self._is_int8_product(output):
                self._int8_product(output, name=output)
            else:
                self.graph.nodes.append(node)

    def _add_sum(self, terms: list[str], output: str) -> None:
        """Join a bias to the first product, which reads the input and so needs no state."""
        op, (total, *others) = self.graph.op, terms
        if others and others[-1] in self.graph.constants:
            bias = others.pop()
            is_int8 = self._is_int8_product(total)
            total = self._int8_product(total, bias) if is_int8 else op("Add", total, bias)
        for term in others:
            total = op("Add", total, term)
        op("Identity", total, name=output)

    def _is_int8_product(self, value: str) -> bool:
        node = self._makers[value]
        return node.op_type == "MatMul" and all(
            self._makers.get(name, onnx.NodeProto()).op_type == "DequantizeLinear"
            for name in node.input
        )

    def _int8_product(self, value: str, bias: str = "", name: str = "") -> str:
        # Given a scale for each column, the kernel copies them one by one at every call, which
        # for one row takes as long as the product itself. Mul applies them ten times faster.
        op, makers = self.graph.op, self._makers
        (operand, scale, zero), (weights, scales, _) = (
            makers[factor].input for factor in makers[value].input
        )
        inputs = [operand, weights, scale, self._one, zero]
        if bias:
            inputs += ["", op("Div", bias, scales)]
        unscaled = op("MatMulIntegerToFloat", *inputs, domain="com.microsoft")
        return op("Mul", unscaled, scales, name=name)
