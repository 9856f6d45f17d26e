"""Character-aware word vectors and highway layers, after Kim et al. (2016)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lmtool.runtime.vocabulary.alphabet import BLANK, Alphabet

from .indices import Arranged, Ids, Indices, Parcel, Room


class CharacterEncoder(nn.Module):
    """Character embedding, convolutions of widths 1, 2, 3…, max over time, and tanh."""

    def __init__(self, words: Sequence[str], embedding: int, filters: Sequence[int]) -> None:
        super().__init__()
        self.width = sum(filters)
        self.alphabet = Alphabet.of(words)
        self.spellings = self.alphabet.spell(words)
        self.table = nn.Parameter(torch.randn(len(self.alphabet), embedding))
        self.convolutions = nn.ParameterList(
            torch.randn(count, span, embedding) * (1.3 * span * embedding) ** -0.5
            for span, count in enumerate(filters, 1)
        )
        self.bias = nn.Parameter(torch.zeros(self.width))

    def kernel(self) -> Tensor:
        """Return all filters as one [width, span, embedding], the short ones padded with zeros."""
        span = len(self.convolutions)
        return torch.cat(
            [functional.pad(bank, (0, 0, 0, span - bank.shape[1])) for bank in self.convolutions]
        )

    def arrange(self, ids: Ids, room: Room) -> tuple[Arranged, Ids]:
        """Return what `forward` needs for distinct `ids` [N], and the row that each will get."""
        spellings = self.spellings[room.fit("spelled", ids)]
        length = room.size("letters", (spellings != BLANK).sum(1).max() + 1)
        return {"spellings": spellings[:, :length].astype(np.int64)}, np.arange(len(ids))

    def forward(self, indices: Indices) -> Tensor:
        """Return the vectors [N, width] of the arranged words."""
        return torch.tanh(self._strongest(indices["spellings"]) + self.bias)

    @torch.no_grad()
    def centre(self) -> None:
        """Make each filter's mean 0. Maxima are mostly positive, and that slows learning."""
        self.pin()
        arranged, _ = self.arrange(np.arange(min(len(self.spellings), 1000)), Room())
        spellings = Parcel.of(arranged, self.table.device).open()["spellings"]
        self.bias.copy_(-self._strongest(spellings).mean(0))

    def _strongest(self, spellings: Tensor) -> Tensor:
        length, span = spellings.shape[1], len(self.convolutions)
        letters = functional.embedding(spellings, self.table)
        windows = functional.pad(letters, (0, 0, 0, span - 1)).unfold(1, span, 1)
        found = functional.linear(windows.transpose(2, 3).flatten(2), self.kernel().flatten(1))
        # As a pooling of channels-last images, the maximum is vectorised and cheap to undo.
        strongest = functional.max_pool2d(found[:, None].permute(0, 3, 1, 2), (1, length))
        return strongest.flatten(1)

    @torch.no_grad()
    def pin(self) -> None:
        """Keep the blank's vector at zero."""
        self.table[BLANK].zero_()


class Highway(nn.Module):
    """gate * relu(transform(x)) + (1 - gate) * x."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.transform = nn.Linear(width, width)
        self.gate = nn.Linear(width, width)

    @torch.no_grad()
    def set_gate_biases(self) -> None:
        """Start by mostly carrying the input through."""
        self.gate.bias.fill_(-2)

    def forward(self, vectors: Tensor) -> Tensor:
        """Map vectors [N, width] to as many."""
        changed, gate = self.transform(vectors).relu(), self.gate(vectors).sigmoid()
        return torch.lerp(vectors, changed.float(), gate.float())
