"""Reading the network's own graph back from a model file.

In a file with tables of counts, their nodes stand around the network's. Their names begin with
`COUNTS`, and the network's inputs and outputs, whose names they take over, with `NETWORK`.
"""

import onnx

from ..files.model_file import ModelFile
from .builder import renamed

COUNTS, NETWORK = "counts/", "network/"


def stored_network(file: ModelFile) -> onnx.ModelProto:
    """Return the file's step graph as it is without tables of counts, and without metadata."""
    model = onnx.load_from_string(file.data)
    model.ClearField("metadata_props")
    graph = model.graph
    if ports := [port for port in graph.value_info if port.name.startswith(NETWORK)]:
        own = {port.name: port.name.removeprefix(NETWORK) for port in ports}
        nodes = [
            renamed(node, lambda name: own.get(name, name))
            for node in graph.node
            if not node.input[0].startswith(COUNTS) and not node.output[0].startswith(COUNTS)
        ]
        del graph.node[:]
        graph.node.extend(nodes)
        while graph.initializer[-1].name.startswith(COUNTS):
            del graph.initializer[-1]
        for port, network_port in zip([*graph.input, *graph.output], ports, strict=True):
            port.type.CopyFrom(network_port.type)
        graph.ClearField("value_info")
    return model
