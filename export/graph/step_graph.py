"""The stateful step of a whole network, and the parts that the CPU runtime runs."""

import numpy as np
import onnx
from numpy.typing import NDArray
from torch import Tensor

from lmtool.runtime.graph.builder import Graph, Ports
from lmtool.runtime.vocabulary.alphabet import SPELLING_LENGTH
from lmtool.train.network.bands import Bands
from lmtool.train.network.characters import CharacterEncoder
from lmtool.train.network.network import Network

from .cpu_kernels import embed_later, for_cpu
from .layers import Layers, StoredBands
from .over_time import Carried, over_time
from .precision import Arithmetic, Precision, Ranges

BATCH = "batch"


class StepGraph:
    """(token [B], state [B, S]) -> (log_probs [B, V], next_state [B, S]).

    The state is the network's own. What the softmax reads is always among its columns, added at
    the end if need be, so any band can be run later from the state alone.
    """

    def __init__(self, network: Network, precision: Precision, ranges: Ranges) -> None:
        self.graph = Graph()
        self.arithmetic = Arithmetic(self.graph, precision, ranges)
        self._network = network
        self._layers = Layers(self.graph, self.arithmetic)
        self._bands = StoredBands(self.arithmetic, network.softmax.bands, network.softmax.weight(0))

        own = sum(network.state_sizes)
        self._appended = bool(network.projection or network.ngrams)
        first = own if self._appended else own - network.state_sizes[-1]
        self.features = [first, first + network.width]
        self.state_size = own + network.width * self._appended
        self._loops: list[list[Carried]] = []
        self._add_softmax(self._add_core(self._add_input()))

    def state(self, state: Tensor) -> NDArray[np.float32]:
        """Convert the network's state [B, own size] to one [B, S] that a token can be fed to."""
        return np.pad(state.numpy(), [(0, 0), (0, self.state_size - state.shape[1])])

    def model(self) -> onnx.ModelProto:
        """Return the whole step."""
        return self.graph.model(self.ports("token", "state"), self.ports("log_probs", "next_state"))

    def parts(self) -> dict[str, onnx.ModelProto]:
        """Return the cuts of the step. ONNX Runtime runs all of a graph, whatever is fetched."""
        core = ["embedded", "state", "token"]
        cuts = {
            "embed": (["token"], ["embedded"]),
            "core": (core, ["next_state"]),
            "step": (core, ["next_state", "band.0"]),
        }
        for band in range(len(self._bands.tables)):
            cuts[f"band.{band}"] = ["features"], [f"band.{band}"]
        if isinstance(self._network.encoder, CharacterEncoder):
            cuts["spell"] = ["characters"], ["embedded"]
        graph = for_cpu(self.graph)
        ports = dict(
            self.ports("embedded", "token", "state", "next_state", "features", "characters")
        )
        ports |= self.ports(*(name for name in cuts if name.startswith("band.")))
        if embed_later(graph, self._bands.edges[-1], self._network.settings.hidden):
            ports["embedded"] = np.float32, [BATCH, None]

        def cut(source: Graph, *sides: list[str]) -> onnx.ModelProto:
            return source.model(*({name: ports[name] for name in side} for side in sides))

        parts = {name: cut(graph, *sides) for name, sides in cuts.items()}
        if len(self._bands.tables) > 1 and self._network.own_encoder is None:
            for band in range(len(self._bands.tables)):
                parts[f"embed.{band}"] = cut(_for_band(graph, band), *cuts["embed"])
        ports["state"] = ports["next_state"] = np.float32, [1, self.state_size]
        parts["walk"] = cut(over_time(graph, self._loops), core, ["features", "next_state"])
        return parts

    def ports(self, *names: str) -> Ports:
        """Return the types and shapes of the graph's named values."""
        network = self._network
        stored = np.uint8 if self.arithmetic.quantised else np.float32
        ports: Ports = {
            "token": (np.int64, [BATCH]),
            "characters": (np.int32, [BATCH, SPELLING_LENGTH]),
            "embedded": (stored, [BATCH, network.encoder.width]),
            "state": (np.float32, [BATCH, self.state_size]),
            "next_state": (np.float32, [BATCH, self.state_size]),
            "features": (np.float32, [BATCH, network.width]),
            "log_probs": (np.float32, [BATCH, self._bands.edges[-1]]),
            **{
                f"band.{band}": (np.float32, [BATCH, len(bias)])
                for band, bias in enumerate(network.softmax.biases)
            },
        }
        return {name: ports[name] for name in names}

    def _add_input(self) -> str:
        network, layers = self._network, self._layers
        encoder = network.own_encoder
        if isinstance(encoder, CharacterEncoder):
            vectors = layers.spell(encoder, "token")
        elif isinstance(encoder, Bands):
            own = StoredBands(self.arithmetic, encoder, encoder.tables[0])
            vectors = layers.look_up(own, "token")
        else:
            vectors = layers.look_up(self._bands, "token")
        vectors = self.graph.op("Mul", vectors, self.graph.floats(network.input_scale))
        for index, highway in enumerate(network.highways):
            vectors = layers.highway(highway, vectors, f"highway.{index}")
        return self.arithmetic.operand(vectors, "embedded", name="embedded")

    def _add_core(self, operand: str) -> str:
        network, graph, layers = self._network, self.graph, self._layers
        sizes = [size for layer in network.layers for size in layer.state_sizes]
        sizes += network.state_sizes[len(network.layers) :] + [network.width] * self._appended
        parts = graph.split("state", sizes)
        if network.ngrams:
            to_input, to_features, history = layers.ngrams(network.ngrams, "token", parts[-2])
            self._loops.append([Carried(parts[-2], history)])
            parts[-2] = history
            operand = self.arithmetic.operand(graph.op("Add", operand, to_input), "input")
        for index, layer in enumerate(network.layers):
            own = slice(index * len(layer.state_sizes), (index + 1) * len(layer.state_sizes))
            after = layers.recurrent(layer, operand, parts[own], f"layer.{index}")
            self._loops.append(list(map(Carried, parts[own], after)))
            parts[own] = after
            features = parts[own.start]
            operand = self.arithmetic.operand(features, f"layer.{index}.output")
        if network.projection:
            features = layers.projected(operand, network.projection.weight)
        if network.ngrams:
            features = graph.op("Add", features, to_features)
        if self._appended:
            parts[-1] = features
        graph.op("Concat", *parts, axis=1, name="next_state")
        return graph.op("Identity", features, name="features")

    def _add_softmax(self, features: str) -> None:
        graph, bands = self.graph, self._bands
        wide = self.arithmetic.operand(features, "features")
        outputs = []
        for band, bias in enumerate(self._network.softmax.biases):
            name, operand = f"band.{band}", wide
            if projection := bands.projections[band]:
                operand = self.arithmetic.operand(projection.multiply(wide), name)
            logits = self._layers.biased(bias, bands.tables[band].multiply(operand))
            outputs.append(graph.op("LogSoftmax", logits, axis=1, name=name))
        first, *shares = graph.split(outputs[0], [bands.edges[1]] + [1] * (len(outputs) - 1))
        later = [graph.op("Add", *pair) for pair in zip(outputs[1:], shares, strict=True)]
        graph.op("Concat", first, *later, axis=1, name="log_probs")


def _for_band(source: Graph, band: int) -> Graph:
    """Return `source` for tokens that are all of one band."""
    graph = Graph()
    graph.constants |= source.constants
    own = onnx.helper.make_node("Identity", [f"vectors.{band}"], ["vectors"])
    graph.nodes = [own if node.output[0] == "vectors" else node for node in source.nodes]
    return graph
