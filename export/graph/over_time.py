"""Turning a step on a batch into a pass over one sequence, whose rows are its tokens in turn."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from lmtool.runtime.graph.builder import Body, Graph, renamed

from .cpu_kernels import for_one_row


class Carried(NamedTuple):
    """The names of a piece of the state, before and after a token."""

    before: str
    after: str


def over_time(step: Graph, loops: Sequence[Sequence[Carried]]) -> Graph:
    """Return a graph that reads a state [1, S] and T tokens, and makes `features` [T, width].

    Each loop, such as a layer's, becomes a Scan of only the nodes that must wait for the token
    before. The others run on all tokens together, and so read their weights once.
    `next_state` is only the last, as copying out every state would cost a twentieth of the time.
    """
    graph = Graph(prefix="time.")
    graph.constants |= step.constants
    needed = step.needed(["next_state", "features"], ["embedded"])
    (joining,) = (node for node in step.nodes if node.output[0] == "next_state")
    graph.nodes += [n for n in step.nodes if n is not joining and not needed.isdisjoint(n.output)]
    loops = [[_as_stored(graph, piece) for piece in loop] for loop in loops]
    carried = {piece.after for loop in loops for piece in loop}
    last_row = graph.ints([-1]), graph.ints([np.iinfo(np.int64).max])
    for name in joining.input:
        if name not in carried:
            graph.op("Slice", name, *last_row, name=f"{name}.last")
    for loop in loops:
        _scan(graph, loop)
    graph.op("Concat", *(f"{name}.last" for name in joining.input), axis=1, name="next_state")
    return graph


def _as_stored(graph: Graph, piece: Carried) -> Carried:
    """Carry a piece quantised if it is only read so, which spares a copy of its floats."""
    first, *others = (node for node in graph.nodes if piece.before in node.input)
    if others or first.op_type != "QuantizeLinear":
        return piece
    after = graph.op(first.op_type, piece.after, *first.input[1:], name=f"{piece.after}.stored")
    return Carried(first.output[0], after)


def _scan(graph: Graph, loop: Sequence[Carried]) -> None:
    nodes = graph.nodes
    waiting = graph.downstream([piece.before for piece in loop])
    needed = graph.needed([piece.after for piece in loop])
    earlier: list[onnx.NodeProto] = []
    body: list[onnx.NodeProto] = []
    later: list[onnx.NodeProto] = []
    for node in nodes:
        if waiting.isdisjoint(node.input):
            earlier.append(node)
        else:
            (later if needed.isdisjoint(node.output) else body).append(node)
    made = [name for node in body for name in node.output]
    inside = {*made, *(piece.before for piece in loop)}
    read_outside = {name for node in later for name in node.input}
    by_token = graph.downstream(["embedded", "token"]) - inside
    fed = list(dict.fromkeys(name for node in body for name in node.input if name in by_token))
    kept = [name for name in made if name in read_outside]

    def own(name: str) -> str:
        return f"{name}.now" if name in inside or name in fed else name

    # The body may not give one value as two outputs.
    copies = {piece.after: f"{piece.after}.kept" for piece in loop if piece.after in kept}
    steps = [renamed(node, own) for node in for_one_row(body, fed)]
    steps += [helper.make_node("Identity", [own(name)], [copy]) for name, copy in copies.items()]
    inputs = [*(own(piece.before) for piece in loop), *map(own, fed)]
    outputs = [*(own(piece.after) for piece in loop), *(copies.get(n, own(n)) for n in kept)]

    graph.nodes = earlier
    axis = graph.constant([1], np.int64)
    sequences = [graph.op("Unsqueeze", name, axis, name=f"{name}.in") for name in fed]
    results = [*(f"{piece.after}.last" for piece in loop), *(f"{name}.out" for name in kept)]
    graph.scan(Body(steps, inputs, outputs), [piece.before for piece in loop], sequences, results)
    for name in kept:
        graph.op("Squeeze", f"{name}.out", axis, name=name)
    graph.nodes += later
