"""The CPU engine's softmax, which runs only the bands that an answer needs."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ..files.model_file import Header
from ..vocabulary.ids import END
from .interface import Floats, Ids
from .parts import Parts, blocks

# Large batches are cut so that their intermediate values stay in the processor's cache.
FEWEST_BLOCK_ROWS, BLOCK_VALUES = 24, 1 << 18
# The outputs [1, width] that have been computed for one state, by band. The first always has.
Outputs = dict[int, Floats]


class Softmax:
    """Works on states [B, S], and on the `Outputs` of a single state."""

    def __init__(self, header: Header, parts: Parts) -> None:
        self._parts = parts
        self.features = slice(*header.features)
        self._edges = edges = header.bands
        self._names = [f"band.{band}" for band in range(len(edges) - 1)]
        widths = [high - low for low, high in pairwise(edges)]
        self.block_rows = [max(FEWEST_BLOCK_ROWS, BLOCK_VALUES // width) for width in widths]
        self._band_list = b"".join(bytes([band]) * width for band, width in enumerate(widths))
        self._bands = np.frombuffer(self._band_list, np.uint8)

    def band(self, band: int, features: Floats) -> Floats:
        """Return the log-probabilities [B, width] within a band."""
        return self._parts[self._names[band]]({"features": features})[0]

    def head_columns(self, targets: Ids) -> Ids:
        """The first band's output has a column for each of its tokens, then one for each band."""
        columns: Ids = np.minimum(targets, self._bands[targets] + np.int64(self._edges[1] - 1))
        return columns

    def score_one(self, state: Floats, outputs: Outputs, target: int) -> float:
        """Return ln P(target | state)."""
        band = self._band_list[target]
        if not band:
            return outputs[0].item(target)
        within = self._later(state, outputs, band)[0, target - self._edges[band]]
        return float(outputs[0][0, self._edges[1] + band - 1] + within)

    def score(self, states: Floats, rows: Ids, targets: Ids) -> Floats:
        """Return ln P(targets[i] | states[rows[i]])."""
        features = states[:, self.features]
        scores = self._pick(0, features, rows, self.head_columns(targets))
        return self.add_later_bands(scores, features, rows, targets)

    def score_each(self, features: Floats, targets: Ids) -> Floats:
        """Return ln P(targets[i] | features[i]), for a few rows or none."""
        if not len(targets):
            return np.empty(0, np.float32)
        return self.score_from(self.band(0, features), features, np.arange(len(targets)), targets)

    def score_from(self, heads: Floats, features: Floats, rows: Ids, targets: Ids) -> Floats:
        """`score`, given the first band's output for every row."""
        if len(self._names) == 1:
            return heads[rows, targets]
        scores = heads[rows, self.head_columns(targets)]
        return self.add_later_bands(scores, features, rows, targets)

    def add_later_bands(self, scores: Floats, features: Floats, rows: Ids, targets: Ids) -> Floats:
        """Complete the `scores` that the first band gave to `targets`."""
        bands = self._bands[targets]
        for band in set(bands.tobytes()) - {0}:
            asked = (bands == band).nonzero()[0]
            columns = targets[asked] - self._edges[band]
            scores[asked] += self._pick(band, features, rows[asked], columns)
        return scores

    def log_probs(self, states: Floats, heads: Floats | None = None) -> Floats:
        """Return the whole distributions [B, V]. `heads` is the first band's output, if known."""
        log_probs, first = np.empty((len(states), self._edges[-1]), np.float32), self._edges[1]
        for rows in blocks(0, len(states), FEWEST_BLOCK_ROWS):
            features = states[rows, self.features]
            head = self.band(0, features) if heads is None else heads[rows]
            log_probs[rows, :first] = head[:, :first]
            for band, (low, high) in enumerate(pairwise(self._edges[1:]), 1):
                share = head[:, first + band - 1, None]
                np.add(self.band(band, features), share, out=log_probs[rows, low:high])
        return log_probs

    def top_one(self, state: Floats, outputs: Outputs, count: int) -> tuple[Floats, Ids]:
        """Return the log-probabilities and ids [count] of the likeliest tokens, best first.

        A band is skipped if its whole probability is below the count-th best of the first band.
        """
        first, head = self._edges[1], outputs[0][0]
        scores = head[END:first]
        bar = _bars(scores, count).item()
        ids = (scores >= bar).nonzero()[0]
        scores, ids = scores[ids], ids + END
        for band, share in enumerate(head[first:].tolist(), 1):
            if share > bar:
                within = self._later(state, outputs, band)[0]
                better = (within > bar - share).nonzero()[0]
                if len(better):
                    scores = np.concatenate([scores, within[better] + share])
                    ids = np.concatenate([ids, better + self._edges[band]])
        best = (-scores).argsort()[:count]
        return scores[best], ids[best]

    def top(self, states: Floats, count: int) -> tuple[Floats, Ids]:
        """`top_one` as [B, count], running each band once for all the rows that need it."""
        scores, ids = (
            np.empty((len(states), count), np.float32),
            np.empty((len(states), count), int),
        )
        size = max(1, min(self.block_rows[0], BLOCK_VALUES // count))
        for rows in blocks(0, len(states), size):
            owners, found, own_ids = map(
                np.concatenate, zip(*self._rivals(states[rows], count), strict=True)
            )
            order = (-found).argsort()
            order = order[owners[order].astype(np.uint16).argsort(kind="stable")]
            counts = np.bincount(owners)
            best = order[(counts.cumsum() - counts)[:, None] + np.arange(count)]
            scores[rows], ids[rows] = found[best], own_ids[best]
        return scores, ids

    def _rivals(self, states: Floats, count: int) -> Iterator[tuple[Ids, Floats, Ids]]:
        """Yield the rows, log-probabilities and ids of the tokens that may be among the best."""
        features, first = states[:, self.features], self._edges[1]
        head = self.band(0, features)
        own = head[:, END:first]
        bars = _bars(own, count)
        rows, columns = _places(own >= bars[:, None])
        yield rows, own[rows, columns], columns + END
        for band, shares in enumerate(head[:, first:].T, 1):
            needy = (shares > bars).nonzero()[0]
            for block in blocks(0, len(needy), self.block_rows[band]):
                asked = needy[block]
                within = self.band(band, features[asked])
                rows, columns = _places(within > (bars - shares)[asked, None])
                found = within[rows, columns] + shares[asked[rows]]
                yield asked[rows], found, columns + self._edges[band]

    def _later(self, state: Floats, outputs: Outputs, band: int) -> Floats:
        if band not in outputs:
            outputs[band] = self.band(band, state[:, self.features])
        return outputs[band]

    def _pick(self, band: int, features: Floats, rows: Ids, columns: Ids) -> Floats:
        """Return a band's output at `rows` and `columns`, running it once for each row named."""
        if len(rows) <= self.block_rows[band] and len(set(rows.tolist())) == len(rows):
            return self.band(band, features.take(rows, 0))[np.arange(len(rows)), columns]
        named = np.zeros(len(features), np.bool_)
        named[rows] = True
        needed = named.nonzero()[0]
        places = needed.searchsorted(rows)
        if len(needed) <= self.block_rows[band]:
            return self.band(band, features[needed])[places, columns]
        order = places.argsort(kind="stable")
        firsts = places[order].searchsorted(np.arange(len(needed) + 1))
        picked = np.empty(len(rows), np.float32)
        for block in blocks(0, len(needed), self.block_rows[band]):
            asked = order[firsts[block.start] : firsts[block.stop]]
            output = self.band(band, features[needed[block]])
            picked[asked] = output[places[asked] - block.start, columns[asked]]
        return picked


def _bars(scores: Floats, count: int) -> Floats:
    """Return the count-th best along the last axis, or minus infinity if there are fewer."""
    if count > scores.shape[-1]:
        return np.full(scores.shape[:-1], -np.inf, np.float32)
    scores = scores.copy()
    scores.partition(-count)
    return scores[..., -count]


def _places(mask: NDArray[np.bool_]) -> tuple[Ids, Ids]:
    # nonzero is many times faster on one dimension.
    return np.divmod(mask.ravel().nonzero()[0], mask.shape[1])
