"""The clipped gradients of a batch: computed as they come, or by replaying a CUDA graph."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .batches import Batch
from .hardware import Hardware
from .network.indices import Parcel, Room, SteadyRoom
from .network.network import Network
from .recipe import Recipe


def gradients_for(network: Network, recipe: Recipe, hardware: Hardware) -> "Gradients":
    """Return the fastest way that the hardware allows."""
    alone_on_gpu = hardware.device.type == "cuda" and hardware.processes == 1
    return (ReplayedGradients if alone_on_gpu else Gradients)(network, recipe, hardware)


class Gradients:
    """Sets each weight's `grad`. Under torchrun, to its average over the processes."""

    def __init__(self, network: Network, recipe: Recipe, hardware: Hardware) -> None:
        self._network, self._recipe, self._hardware = network, recipe, hardware
        self._module: nn.Module = network
        if hardware.processes > 1:
            self._module = nn.parallel.DistributedDataParallel(network)

    def __call__(self, batch: Batch, state: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        """Take the gradients of the summed loss times `scale`; return that sum and the state."""
        arranged = self._network.arrange(batch.inputs, batch.targets, Room())
        return self._compute(Parcel.of(arranged, state.device), state, scale)

    def _compute(
        self, parcel: Parcel, state: Tensor, scale: Tensor | float
    ) -> tuple[Tensor, Tensor]:
        self._network.zero_grad()
        with self._hardware.arithmetic(self._recipe.mixed_precision):
            loss, state = self._module(parcel.open(), state)
        (loss * scale).backward()
        nn.utils.clip_grad_norm_(self._network.parameters(), self._recipe.clip, foreach=True)
        return loss.detach(), state


@dataclass(frozen=True)
class _Capture:
    graph: torch.cuda.CUDAGraph
    parcel: Parcel
    results: tuple[Tensor, Tensor]


class ReplayedGradients(Gradients):
    """A step is hundreds of tiny kernels, which a GPU runs faster than Python can launch them.

    A graph serves one set of shapes, so batches are padded. The results hold until the next call.
    """

    def __init__(self, network: Network, recipe: Recipe, hardware: Hardware) -> None:
        super().__init__(network, recipe, hardware)
        self._room = SteadyRoom()
        self._state = network.zero_state(recipe.batch_size)
        self._scale = self._state.new_zeros(())
        self._stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self._capture: _Capture | None = None

    def __call__(self, batch: Batch, state: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        batch = batch.padded(self._recipe.window, self._recipe.batch_size)
        arranged = self._network.arrange(batch.inputs, batch.targets, self._room)
        parcel = Parcel.of(arranged, state.device)
        self._state[: len(state)] = state
        self._scale.fill_(scale)
        if self._capture is None or self._capture.parcel.shapes != parcel.shapes:
            self._capture = None  # Frees its memory for the next.
            self._capture = self._record(parcel)
        self._capture.parcel.flat.copy_(parcel.flat)
        self._capture.graph.replay()
        loss, after = self._capture.results
        return loss, after[: len(state)]

    def _record(self, parcel: Parcel) -> _Capture:
        graph = torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            # cuBLAS and cuDNN set themselves up on a first run, which a capture does not allow.
            self._compute(parcel, self._state, self._scale)
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            results = self._compute(parcel, self._state, self._scale)
        return _Capture(graph, parcel, results)
