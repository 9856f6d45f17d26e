"""A vector for each frequent run of two or three tokens.

An LSTM over characters is poor at remembering words. This table remembers them for the price of
a look-up. A run hashes to a slot, which belongs to the most frequent run that hashes there; any
other run fails the slot's check and reads row 0.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from .tensors import drop

HISTORY = 2
# [order, age]: the weights of the two earlier tokens and the current one in each order's key.
KEY_WEIGHTS = np.array([[0, 2_654_435_761, 40_503], [68_718_952_447, 3_266_489_917, 668_265_263]])
SLOT_PRIME, CHECK_PRIME = 2_147_483_647, 32_749
COUNTED_TOKENS = 20_000_000


class Ngrams(nn.Module):
    """Adds the vectors of the last two and three tokens to a network's input and features."""

    checks: Tensor
    key_weights: Tensor

    def __init__(self, slots: int, embedding: int, widths: list[int], dropout: float) -> None:
        super().__init__()
        self.widths = widths
        self.dropout = dropout
        self.table = nn.Parameter(torch.randn(slots + 1, embedding) * 0.02)
        self.projection = nn.Linear(len(KEY_WEIGHTS) * embedding, sum(widths), bias=False)
        self.register_buffer("checks", torch.full((slots,), -1, dtype=torch.int32))
        self.register_buffer("key_weights", torch.from_numpy(KEY_WEIGHTS), persistent=False)

    def assign_slots(self, ids: NDArray[np.int32]) -> None:
        """Give each slot to the most frequent of its runs in the training ids."""
        block = 10_000
        stride = block * -(-len(ids) // COUNTED_TOKENS)
        sample = np.concatenate([ids[at : at + block] for at in range(0, len(ids), stride)])
        found = []
        for weights in KEY_WEIGHTS:
            keys = np.convolve(sample.astype(np.int64), weights[::-1])
            keys, counts = np.unique(keys, return_counts=True)
            found.append(np.stack([keys, counts])[:, counts > 2])
        keys, counts = np.concatenate(found, 1)
        keys = keys[np.argsort(-counts, kind="stable")]
        slots, first = np.unique(keys % SLOT_PRIME % len(self.checks), return_index=True)
        self.checks[torch.from_numpy(slots)] = torch.from_numpy(keys[first] % CHECK_PRIME).int()

    def forward(self, ids: Tensor, history: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Map ids [T, B] and the tokens before them [B, 2] to two additions and the new history."""
        tokens = torch.cat([history.long().T, ids])
        keys = (tokens.unfold(0, HISTORY + 1, 1)[:, :, None] * self.key_weights).sum(3)
        slots = keys % SLOT_PRIME % len(self.checks)
        rows = (slots + 1) * (self.checks[slots] == keys % CHECK_PRIME)
        vectors = self.table.index_select(0, rows.flatten()).view(*rows.shape, -1)
        vectors = drop(vectors, self.dropout * self.training)
        to_input, to_features = self.projection(vectors.flatten(2)).split(self.widths, 2)
        return to_input, to_features, tokens[-HISTORY:].T.float()
