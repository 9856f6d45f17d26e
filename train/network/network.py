"""The whole network, put together from its settings."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from .bands import Bands, Softmax
from .characters import CharacterEncoder, Highway
from .classic import ClassicLayer
from .coupled import CoupledLSTM
from .indices import Arranged, Ids, Indices, Parcel, Room
from .ngrams import HISTORY, Ngrams
from .settings import NetworkSettings
from .tensors import drop


class Network(nn.Module):
    """A recurrent language model. Its state [B, S] is each layer's, then the n-gram history."""

    def __init__(self, settings: NetworkSettings, tokens: Sequence[str]) -> None:
        super().__init__()
        self.settings = settings
        coupled = settings.cell == "coupled"
        outputs = settings.embedding if coupled else settings.hidden
        self.width = settings.embedding if settings.tied else outputs
        self.softmax = Softmax(Bands(settings.band_shapes(len(tokens), self.width)))

        self.own_encoder: Bands | CharacterEncoder | None = None
        if settings.input == "characters":
            self.own_encoder = CharacterEncoder(
                tokens, settings.character_embedding, settings.filters
            )
        elif not settings.tied:
            self.own_encoder = Bands([(len(tokens), settings.embedding)])
        inputs = self.encoder.width
        # Vectors short enough to be output weights are too faint to be inputs.
        self.input_scale = 1.0
        if settings.init == "auto" and settings.input == "embedding":
            self.input_scale = inputs**0.5 / 2
        self.highways = [Highway(inputs) for _ in range(settings.highways)]
        self.highway = nn.Sequential(*self.highways)

        weight_dropout = settings.rate("weight")
        self.layers: list[CoupledLSTM | ClassicLayer] = [
            CoupledLSTM(size, settings.hidden, outputs, weight_dropout)
            if coupled
            else ClassicLayer(settings.cell, size, settings.hidden, weight_dropout)
            for size in [inputs] + [outputs] * (settings.layers - 1)
        ]
        self.recurrent = nn.ModuleList(self.layers)
        self.projection = None if outputs == self.width else nn.Linear(outputs, self.width, False)

        self.state_sizes = [sum(layer.state_sizes) for layer in self.layers]
        self.ngrams = None
        if settings.ngrams:
            shape = settings.ngrams, settings.ngram_embedding
            self.ngrams = Ngrams(*shape, [inputs, self.width], settings.rate("input"))
            self.state_sizes.append(HISTORY)

    @property
    def encoder(self) -> Bands | CharacterEncoder:
        """What turns ids into vectors: the softmax's own table when the two are tied."""
        return self.softmax.bands if self.own_encoder is None else self.own_encoder

    @property
    def size(self) -> int:
        """The number of parameters."""
        return sum(parameter.numel() for parameter in self.parameters())

    def initialize(self, ids: NDArray[np.int32], counts: NDArray[np.int64]) -> None:
        """Set the first weights for training on `ids`, whose tokens occur `counts` times."""
        init, scale = self.settings.init, self.settings.init_scale
        for weight in self.parameters():
            if init == "uniform":
                nn.init.uniform_(weight, -scale, scale)
            elif init == "normal":
                nn.init.normal_(weight, std=scale)
            elif init == "xavier" and weight.numel():
                (nn.init.xavier_uniform_ if weight.dim() > 1 else nn.init.zeros_)(weight)
        if init == "auto":
            self.softmax.start_from_counts(counts)
            if isinstance(self.encoder, CharacterEncoder):
                self.encoder.centre()
        for layer in self.layers:
            layer.set_gate_biases()
        for highway in self.highways:
            highway.set_gate_biases()
        if self.ngrams:
            self.ngrams.assign_slots(ids)
        self.pin()

    def pin(self) -> None:
        """Restore the weights that must not learn. Call it after every update."""
        self.softmax.pin()
        if self.own_encoder is not None:
            self.own_encoder.pin()

    def zero_state(self, rows: int) -> Tensor:
        """Return the state [rows, S] before any token."""
        return self.softmax.classes.new_zeros(rows, sum(self.state_sizes))

    def arrange(self, ids: Ids, targets: Ids, room: Room) -> Arranged:
        """Return the index arrays for predicting `targets` [T, B] after `ids` [T, B]."""
        distinct, inverse = np.unique(ids.ravel(), return_inverse=True)
        arranged, places = self.encoder.arrange(distinct, room)
        arranged |= {"ids": ids, "places": places[inverse]}
        return arranged | self.softmax.arrange(targets.ravel(), room)

    def features(self, ids: Ids, state: Tensor) -> tuple[Tensor, Tensor]:
        """Read ids [T, B]; return what the softmax reads [T, B, width] and the next state."""
        return self._read(Parcel.of(self.arrange(ids, ids, Room()), state.device).open(), state)

    def loss(self, ids: Ids, targets: Ids, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the summed loss of `targets` [T, B] after `ids` [T, B], and the next state."""
        return self.forward(
            Parcel.of(self.arrange(ids, targets, Room()), state.device).open(), state
        )

    def losses(self, ids: Ids, targets: Ids, state: Tensor) -> tuple[Tensor, Tensor]:
        """`loss`, for each target [T, B]."""
        indices = Parcel.of(self.arrange(ids, targets, Room()), state.device).open()
        features, state = self._read(indices, state)
        return self.softmax.losses(features.flatten(0, 1), indices).view(ids.shape), state

    def forward(self, indices: Indices, state: Tensor) -> tuple[Tensor, Tensor]:
        """`loss`, for a batch that is arranged and on the device."""
        features, state = self._read(indices, state)
        return self.softmax(features.flatten(0, 1), indices), state

    def _read(self, indices: Indices, state: Tensor) -> tuple[Tensor, Tensor]:
        rate, ids = self.settings.rate, indices["ids"]
        vectors = self.highway(self.encoder(indices) * self.input_scale)
        vectors = drop(vectors, rate("word") * self.training, (len(vectors), 1))
        values = vectors.index_select(0, indices["places"]).view(*ids.shape, -1)

        states = list(torch.split(state, self.state_sizes, 1))
        if self.ngrams:
            to_input, to_features, states[-1] = self.ngrams(ids, states[-1])
            values = values + to_input
        for index, layer in enumerate(self.layers):
            values = self._drop(values, rate("layer" if index else "input"))
            values, states[index] = layer(values, states[index])
        if self.projection:
            values = self.projection(values)
        if self.ngrams:
            values = values + to_features
        return self._drop(values, rate("output")), torch.cat(states, 1).detach()

    def _drop(self, values: Tensor, rate: float) -> Tensor:
        shape = values.shape[1:] if self.settings.locked_dropout else None
        return drop(values, rate * self.training, shape)
