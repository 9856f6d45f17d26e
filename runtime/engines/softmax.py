"""The CPU engine's softmax, which runs only the bands that an answer needs."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ..files.model_file import Header
from ..vocabulary.ids import END
from .interface import Floats, Found, Ids, blocks
from .onnx_runtime import Sessions
from .ranking import best_of_each_row, joined, kth_best, places

# Large batches are cut so that their intermediate values stay in the processor's cache.
FEWEST_BLOCK_ROWS, BLOCK_VALUES = 24, 1 << 18
MOST_KEPT_VALUES = 1 << 19
# Up to so many scores, reading each is faster than sorting them by band in numpy.
FEW_SCORES = 40
# The outputs [B, width] that are known for some states, by band.
Outputs = dict[int, Floats]


class Softmax:
    """Works on *features* [B, W], the columns of the states that the softmax reads.

    The first band's output is called the *head*. It has a column for each of the commonest tokens,
    and then one for the whole of each later band. Methods take the `Outputs` that are known,
    and add to them those that are small enough to keep.
    """

    def __init__(self, header: Header, sessions: Sessions) -> None:
        self._sessions = sessions
        self.features = slice(*header.features)
        self._edges = edges = header.bands
        self._names = [f"band.{band}" for band in range(len(edges) - 1)]
        widths = [high - low for low, high in pairwise(edges)]
        self.block_rows = [max(FEWEST_BLOCK_ROWS, BLOCK_VALUES // width) for width in widths]
        self._band_list = b"".join(bytes([band]) * width for band, width in enumerate(widths))
        self._bands = np.frombuffer(self._band_list, np.uint8)
        # The head's column for each later band. The first band's entry is past all its tokens.
        self._shares = np.arange(len(widths)) + edges[1] - 1

    def band(self, band: int, features: Floats) -> Floats:
        """Return the log-probabilities [B, width] within a band."""
        return self._sessions[self._names[band]]({"features": features})[0]

    def score_one(self, state: Floats, known: Outputs, target: int) -> float:
        """Return ln P(target | state), whose head is known."""
        band = self._band_list[target]
        if not band:
            return known[0].item(target)
        within = self._output(band, state[:, self.features], known)[0, target - self._edges[band]]
        return float(known[0][0, self._edges[1] + band - 1] + within)

    def score(self, features: Floats, known: Outputs, rows: Ids, targets: Ids) -> Floats:
        """Return ln P(targets[i] | features[rows[i]])."""
        if len(self._names) == 1:
            return self._pick(0, features, known, rows, targets)
        if len(targets) <= FEW_SCORES and len(features) <= self.block_rows[0]:
            return self._score_few(features, known, rows, targets)
        bands = self._bands.take(targets)
        scores = self._pick(0, features, known, rows, np.minimum(targets, self._shares.take(bands)))
        present = bands.tobytes()
        for band in range(1, len(self._names)):
            if band in present:
                asked = (bands == band).nonzero()[0]
                columns = targets[asked] - self._edges[band]
                scores[asked] += self._pick(band, features, known, rows[asked], columns)
        return scores

    def log_probs(self, features: Floats, known: Outputs, columns: Ids | None) -> Floats:
        """Return whole distributions [B, V], or [B, K] from just the bands of the ids [K]."""
        edges = self._edges
        if len(features) <= self.block_rows[0]:
            self._output(0, features, known)
        if known and columns is not None and columns.item(columns.argmax()) < edges[1]:
            return known[0].take(columns, 1)
        needed = list(range(1, len(self._names)))
        if columns is not None and needed:
            present = self._bands.take(columns).tobytes()
            needed = [band for band in needed if band in present]
        width = edges[-1] if columns is None else len(columns)
        log_probs = np.empty((len(features), width), np.float32)
        for rows in blocks(0, len(features), FEWEST_BLOCK_ROWS):
            head = known[0][rows] if known else self.band(0, features[rows])
            # The bands that are not needed are left unwritten, and are never read.
            whole = log_probs[rows] if columns is None else np.empty((len(head), edges[-1]), "f4")
            whole[:, : edges[1]] = head[:, : edges[1]]
            for band in needed:
                within = self._output(band, features[rows], known if len(features) == 1 else {})
                share = head[:, edges[1] + band - 1, None]
                np.add(within, share, out=whole[:, edges[band] : edges[band + 1]])
            if columns is not None:
                log_probs[rows] = whole.take(columns, 1)
        return log_probs

    def top_one(self, state: Floats, known: Outputs, count: int) -> tuple[Floats, Ids]:
        """Return the log-probabilities and ids [count] of the likeliest tokens, best first.

        The count-th best of the first band is the bar that later tokens must beat.
        """
        bar = kth_best(common := known[0][0, END : self._edges[1]], count).item()
        ids = (common >= bar).nonzero()[0]
        scores, ids = common[ids], ids + END
        if rare := self._later_above(state[:, self.features], known, bar):
            scores, ids = map(np.concatenate, zip((scores, ids), *rare, strict=True))
        best = (-scores).argsort()[:count]
        return scores[best], ids[best]

    def top(self, features: Floats, known: Outputs, count: int) -> tuple[Floats, Ids]:
        """`top_one` as [B, count], running each band once for all the rows that need it."""
        scores = np.empty((len(features), count), np.float32)
        ids, first = np.empty(scores.shape, np.int64), self._edges[1]
        size = max(1, min(self.block_rows[0], BLOCK_VALUES // count))
        for block in blocks(0, len(features), size):
            head = known[0][block] if known else self.band(0, features[block])
            bars = kth_best(common := head[:, END:first], count)
            rows, columns = places(common >= bars[:, None])
            rare = self.above(features[block], {0: head}, first, bars)
            found = joined([(rows, columns + END, common[rows, columns]), rare])
            scores[block], ids[block] = best_of_each_row(found, len(head), count)
        return scores, ids

    def above(self, features: Floats, known: Outputs, first: int, floors: Floats) -> Found:
        """See `Pool.above`. A band runs only for the rows where its whole mass is above that."""
        head, edges = self._output(0, features, known), self._edges
        found: list[Found] = []
        if first < edges[1]:
            rows, columns = places(head[:, first : edges[1]] > floors[:, None])
            found.append((rows, columns + first, head[rows, columns + first]))
        if len(features) == 1:
            for scores, ids in self._later_above(features, known, floors.item()):
                found.append((np.zeros(len(ids), np.int64), ids, scores))
        else:
            for band, shares in enumerate(head[:, edges[1] :].T, 1):
                needy = (shares > floors).nonzero()[0]
                for asked, within in self._run_on(band, features, known, needy):
                    rows, columns = places(within > (floors - shares)[asked, None])
                    scores = within[rows, columns] + shares[asked[rows]]
                    found.append((asked[rows], columns + edges[band], scores))
        rows, ids, scores = joined(found)
        if first <= edges[1]:
            return rows, ids, scores
        kept = ids >= first
        return rows[kept], ids[kept], scores[kept]

    def _score_few(self, features: Floats, known: Outputs, rows: Ids, targets: Ids) -> Floats:
        head, edges = self._output(0, features, known).data, self._edges
        scores: list[float] = []
        later: dict[int, list[tuple[int, int, int]]] = {}
        for row, target in zip(rows.tolist(), targets.tolist(), strict=True):
            if band := self._band_list[target]:
                later.setdefault(band, []).append((len(scores), row, target - edges[band]))
                target = edges[1] + band - 1
            scores.append(head[row, target])
        for band, asked in later.items():
            if band in known or len(features) == 1:
                within = self._output(band, features, known).data
                for place, row, column in asked:
                    scores[place] += within[row, column]
            else:
                size = self._picked_rows(band, len(features))
                needy = list({row for _, row, _ in asked})
                for first in range(0, len(needy), size):
                    lines = needy[first : first + size]
                    within = self.band(band, features.take(lines, 0)).data
                    for place, row, column in asked:
                        if row in lines:
                            scores[place] += within[lines.index(row), column]
        return np.array(scores, np.float32)

    def _later_above(
        self, features: Floats, known: Outputs, floor: float
    ) -> list[tuple[Floats, Ids]]:
        """Return the scores and ids of a single state's tokens above `floor`, by later band."""
        shares, found = known[0][0, self._edges[1] - 1 :].tolist(), []
        needed = [band for band in range(1, len(shares)) if shares[band] > floor]
        # A band's weights push all else out of the cache, so the bands run one after another.
        outputs = [self._output(band, features, known) for band in needed]
        for band, within in zip(needed, outputs, strict=True):
            if within.item(within.argmax()) > (least := floor - shares[band]):
                better = (within[0] > least).nonzero()[0]
                found.append((within.take(better) + shares[band], better + self._edges[band]))
        return found

    def _run_on(
        self, band: int, features: Floats, known: Outputs, rows: Ids
    ) -> Iterator[tuple[Ids, Floats]]:
        """Yield blocks of rows, among them all of `rows`, and a band's output for each."""
        size = len(features) * (self._edges[band + 1] - self._edges[band])
        if band in known or (2 * len(rows) > len(features) and size <= MOST_KEPT_VALUES):
            # The rest cost little more, and a table of counts will ask for scores there next.
            yield np.arange(len(features)), self._output(band, features, known)
        else:
            for block in blocks(0, len(rows), self.block_rows[band]):
                yield rows[block], self.band(band, features[rows[block]])

    def _output(self, band: int, features: Floats, known: Outputs) -> Floats:
        if band not in known:
            known[band] = self.band(band, features)
        return known[band]

    def _pick(self, band: int, features: Floats, known: Outputs, rows: Ids, columns: Ids) -> Floats:
        """Return a band's output at `rows` and `columns`, running it once for each row named."""
        is_small_head = not band and len(features) <= self.block_rows[0]
        if band in known or is_small_head or len(features) == 1:
            return self._output(band, features, known)[rows, columns]
        size = self._picked_rows(band, len(features))
        if len(rows) <= size and len(set(rows.tolist())) == len(rows):
            return self.band(band, features[rows])[np.arange(len(rows)), columns]
        named = np.zeros(len(features), np.bool_)
        named[rows] = True
        if len(needed := named.nonzero()[0]) < len(features):
            features, rows = features[needed], needed.searchsorted(rows)
        if len(features) <= size:
            return self.band(band, features)[rows, columns]
        order = rows.argsort(kind="stable")
        rows, columns, picked = rows[order], columns[order], np.empty(len(rows), np.float32)
        for block in blocks(0, len(features), size):
            own = slice(*rows.searchsorted([block.start, block.stop]).tolist())
            output = self.band(band, features[block])
            picked[order[own]] = output[rows[own] - block.start, columns[own]]
        return picked

    def _picked_rows(self, band: int, states: int) -> int:
        """Return on how many rows a band may run at once. Few states get little memory."""
        width = self._edges[band + 1] - self._edges[band]
        return min(self.block_rows[band], max(BLOCK_VALUES // 4 // width, states // 32, 1))
