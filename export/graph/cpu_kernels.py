"""The step's nodes, rewritten for ONNX Runtime's CPU kernels."""

from collections.abc import Collection

import onnx

from lmtool.runtime.graph.builder import Graph, renamed

INTEGER_PRODUCT = "MatMulIntegerToFloat"
# Up to this many tokens times hidden units, every token's input to the gates takes 4 MB at most.
MOST_FOLDED = 1 << 18


def for_cpu(source: Graph) -> Graph:
    """Return a graph with the same named values, and cheaper products and sums."""
    return _Rewriter(source).graph


def last_by_token(graph: Graph) -> str:
    """Return the one value by which the token reaches the state, or "" if there are several.

    A host that keeps it for each token skips the first layer's product with its input.
    """
    needed, by_state = graph.needed(["next_state"]), graph.downstream(["state"])
    by_token = graph.downstream(["token"]) - by_state
    readers = (
        node for node in graph.nodes if node.output[0] in by_state and node.output[0] in needed
    )
    last, *others = {name for node in readers for name in node.input} & by_token
    return "" if others else last


def embed_later(graph: Graph, tokens: int, hidden: int) -> bool:
    """Give the name `embedded` to `last_by_token`, if a host can afford that for all tokens."""
    if tokens * hidden > MOST_FOLDED or not (last := last_by_token(graph)):
        return False
    names = {"embedded": "embedded.narrow", last: "embedded"}
    graph.nodes = [renamed(node, lambda name: names.get(name, name)) for node in graph.nodes]
    return True


def foldable(source: Graph) -> Graph:
    """Return `source` with standard integer products, as ONNX Runtime folds no others."""
    graph = Graph()
    graph.constants |= source.constants
    for node in source.nodes:
        if node.op_type == INTEGER_PRODUCT:
            operand, weights, _, _, zero, *bias = filter(None, node.input)
            name = node.output[0]
            total = graph.op("MatMulInteger", operand, weights, zero, name=f"{name}.integers")
            total = graph.op("Cast", total, name=f"{name}.floats", to=onnx.TensorProto.FLOAT)
            graph.op("Add" if bias else "Identity", total, *bias, name=name)
        else:
            graph.nodes.append(node)
    return graph


def for_one_row(nodes: list[onnx.NodeProto], given: Collection[str]) -> list[onnx.NodeProto]:
    """Let an integer product add a `given` row as its bias, which saves the node that adds it."""
    products = {node.output[0]: node for node in nodes if node.op_type == INTEGER_PRODUCT}
    nodes = list(nodes)
    for add in [node for node in nodes if node.op_type == "Add" and node.input[1] in given]:
        if product := products.get(add.input[0]):
            inputs = [*product.input, "", add.input[1]]
            fused = onnx.helper.make_node(
                INTEGER_PRODUCT, inputs, add.output, domain=product.domain
            )
            nodes[nodes.index(add)] = fused
            nodes.remove(product)
    return nodes


class _Rewriter:
    def __init__(self, source: Graph) -> None:
        self.graph = Graph(prefix="cpu.")
        self.graph.constants |= source.constants
        self._makers = {name: node for node in source.nodes for name in node.output}
        self._one = self.graph.floats(1)
        for node in source.nodes:
            output = node.output[0]
            if self._is_int8_product(output):
                self._add_int8_sum([output], "", output)
            elif node.op_type == "Sum":
                self._add_sum(list(node.input), output)
            else:
                self.graph.nodes.append(node)

    def _add_sum(self, terms: list[str], output: str) -> None:
        """Join a bias to the first product, which reads the input and so needs no state."""
        bias = terms.pop() if terms[-1] in self.graph.constants else ""
        if all(map(self._is_int8_product, terms)):
            self._add_int8_sum(terms, bias, output)
            return
        total, *others = filter(None, [terms[0], bias, *terms[1:]])
        for term in others[:-1]:
            total = self.graph.op("Add", total, term)
        self.graph.op("Add" if others else "Identity", total, *others[-1:], name=output)

    def _is_int8_product(self, value: str) -> bool:
        node = self._makers[value]
        return node.op_type == "MatMul" and all(
            self._makers.get(name, onnx.NodeProto()).op_type == "DequantizeLinear"
            for name in node.input
        )

    def _add_int8_sum(self, products: list[str], bias: str, output: str) -> None:
        """Keep the running total in the units of the latest product's integers.

        Given a scale for each column, the kernel copies them one by one at every call, which for
        one row takes as long as the product. With scales of 1 it is fast, and it adds a bias
        exactly as Add does, whether or not the processor fuses multiplication and addition.
        """
        op, makers, total, units = self.graph.op, self._makers, "", ""
        for product in products:
            (operand, scale, zero), (weights, scales, _) = (
                makers[factor].input for factor in makers[product].input
            )
            before, units = units, op("Mul", scale, scales)
            inputs = [operand, weights, self._one, self._one, zero]
            if bias and not total:
                inputs += ["", op("Div", bias, units)]
            found = op(INTEGER_PRODUCT, *inputs, domain="com.microsoft")
            total = op("Add", found, op("Mul", total, op("Div", before, units))) if total else found
        op("Mul", total, units, name=output)
