"""Token vectors in frequency bands of falling width, and the softmax over them."""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from lmtool.runtime.vocabulary.ids import PAD, START

from .indices import Arranged, Ids, Indices, Room

# The logit of tokens that are never predicted. Minus infinity would turn comparisons into NaN.
FLOOR = -60.0
IGNORED = -1


class Bands(nn.Module):
    """A table of token vectors. Each narrow band has a projection to the first band's width."""

    def __init__(self, shapes: list[tuple[int, int]]) -> None:
        super().__init__()
        self.width = shapes[0][1]
        self.edges = [0, *accumulate(size for size, _ in shapes)]
        self.tables = nn.ParameterList(torch.randn(shape) * self.width**-0.5 for shape in shapes)
        self.projections = nn.ParameterDict(
            {
                str(band): nn.Parameter(torch.randn(width, self.width) * width**-0.5)
                for band, (_, width) in enumerate(shapes)
                if width != self.width
            }
        )

    def projection(self, band: int) -> Tensor | None:
        """Return the matrix [band width, full width], or None for a band of full width."""
        projection: Tensor | None = self.projections.get(str(band))
        return projection

    def members(self, ids: Ids) -> Iterator[tuple[int, Ids, Ids]]:
        """Yield each band, where its tokens are in `ids` [N], and their rows in its table."""
        for band, low in enumerate(self.edges[:-1]):
            places = np.flatnonzero((ids >= low) & (ids < self.edges[band + 1]))
            yield band, places, ids[places] - low

    def arrange(self, ids: Ids, room: Room) -> tuple[Arranged, Ids]:
        """Return what `forward` needs for distinct `ids` [N], and the row that each will get."""
        arranged, places, first = {}, np.empty_like(ids), 0
        for band, members, rows in self.members(ids):
            name = f"read.{band}"
            arranged[name] = room.fit(name, rows)
            places[members] = first + np.arange(len(rows))
            first += len(arranged[name])
        return arranged, places

    def forward(self, indices: Indices) -> Tensor:
        """Return the vectors [N, width] of the arranged ids."""
        vectors = []
        for band, table in enumerate(self.tables):
            found, projection = (
                table.index_select(0, indices[f"read.{band}"]),
                self.projection(band),
            )
            vectors.append(found if projection is None else (found @ projection).float())
        return torch.cat(vectors)

    @torch.no_grad()
    def pin(self) -> None:
        """Keep the vectors of the tokens that are never read or predicted at zero."""
        self.tables[0][PAD].zero_()
        self.tables[0][START].zero_()


class Softmax(nn.Module):
    """An exact two-level softmax: the first band's tokens and one class for each later band."""

    def __init__(self, bands: Bands) -> None:
        super().__init__()
        self.bands = bands
        later = len(bands.tables) - 1
        self.classes = nn.Parameter(torch.zeros(later, bands.width))
        self.biases = nn.ParameterList(
            torch.zeros(len(table) + (0 if band else later))
            for band, table in enumerate(bands.tables)
        )

    @torch.no_grad()
    def start_from_counts(self, counts: NDArray[np.int64]) -> None:
        """Set the biases so that an untrained network predicts the tokens' frequencies."""
        first, *later = torch.from_numpy(counts + 1.0).tensor_split(self.bands.edges[1:-1])
        head = torch.cat([first, *(band.sum(0, keepdim=True) for band in later)])
        for bias, band in zip(self.biases, [head, *later], strict=True):
            bias.copy_(band.log() - band.log().mean())

    @torch.no_grad()
    def pin(self) -> None:
        """Keep `<pad>` and `<s>` from ever being predicted."""
        self.bands.pin()
        self.biases[0][PAD].fill_(FLOOR)
        self.biases[0][START].fill_(FLOOR)

    def weight(self, band: int) -> Tensor:
        """Return the matrix [outputs, band width] of a band; the first includes the classes."""
        table: Tensor = self.bands.tables[band]
        return torch.cat([table, self.classes]) if not band and len(self.classes) else table

    def logits(self, band: int, features: Tensor) -> Tensor:
        """Map features [N, width] to the logits of one band."""
        if (projection := self.bands.projection(band)) is not None:
            features = functional.linear(features, projection)
        return functional.linear(features, self.weight(band), self.biases[band])

    def arrange(self, targets: Ids, room: Room) -> Arranged:
        """Return what `forward` needs for `targets` [N], leaving out padding."""
        head = np.where(targets == PAD, IGNORED, targets)
        arranged = {"wanted.0": head}
        for band, places, rows in self.bands.members(targets):
            if band:
                head[places] = self.bands.edges[1] + band - 1
                name = f"wanted.{band}"
                arranged[name] = room.fit(name, rows, IGNORED)
                arranged[f"wanting.{band}"] = room.fit(name, places)
        return arranged

    def forward(self, features: Tensor, indices: Indices) -> Tensor:
        """Return the summed negative log-likelihood of the arranged targets."""
        return torch.cat(self._band_losses(features, indices)).sum()

    def losses(self, features: Tensor, indices: Indices) -> Tensor:
        """Return the negative log-likelihood [N] of each arranged target, and 0 for padding."""
        total, *later = self._band_losses(features, indices)
        for band, losses in enumerate(later, 1):
            total = total.index_add(0, indices[f"wanting.{band}"], losses)
        return total

    def _band_losses(self, features: Tensor, indices: Indices) -> list[Tensor]:
        losses = []
        for band in range(len(self.biases)):
            rows = features.index_select(0, indices[f"wanting.{band}"]) if band else features
            logits, wanted = self.logits(band, rows), indices[f"wanted.{band}"]
            losses.append(
                functional.cross_entropy(logits, wanted, ignore_index=IGNORED, reduction="none")
            )
        return losses

    def log_probs(self, features: Tensor) -> Tensor:
        """Map features [N, width] to the whole distribution [N, V]."""
        head, *later = (
            self.logits(band, features).log_softmax(1) for band in range(len(self.biases))
        )
        first = self.bands.edges[1]
        later = [band + head[:, [first + index]] for index, band in enumerate(later)]
        return torch.cat([head[:, :first], *later], 1)
