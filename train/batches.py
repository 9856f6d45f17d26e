"""Cutting a stream of ids into batches.

Every way of batching is a list of spans of the stream. Spans are read side by side, a window of
tokens at a time, each from a fresh state that is fed `</s>` first.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lmtool.runtime.vocabulary.ids import END, PAD

from .network.indices import Ids
from .recipe import Recipe

Stream = NDArray[np.int32]
Spans = NDArray[np.int64]  # [N, 2]: the first target of each, and one past its last


@dataclass(frozen=True)
class Batch:
    """Inputs and targets [T, B]. A `fresh` batch does not go on from the one before it."""

    inputs: Ids
    targets: Ids
    fresh: bool

    @property
    def tokens(self) -> int:
        """The number of targets that count in the loss."""
        return int(np.count_nonzero(self.targets != PAD))

    def share(self, rank: int, processes: int) -> "Batch":
        """Return one process's rows. If it has none, it gets a row of padding to take part with."""
        if rank >= self.inputs.shape[1]:
            padding = np.full_like(self.inputs[:, :1], PAD)
            return Batch(padding, padding, self.fresh)
        return Batch(self.inputs[:, rank::processes], self.targets[:, rank::processes], self.fresh)

    def padded(self, window: int, rows: int) -> "Batch":
        """Return the batch with padding below and to the right, up to [window, rows]."""
        both = np.full((2, window, rows), PAD)
        both[:, : self.inputs.shape[0], : self.inputs.shape[1]] = self.inputs, self.targets
        return Batch(both[0], both[1], self.fresh)


def sentence_spans(ids: Stream) -> Spans:
    """Return one span for each sentence."""
    ends = np.flatnonzero(ids == END) + 1
    return np.stack([np.concatenate([[0], ends])[:-1], ends], 1)


def stream_spans(ids: Stream, rows: int) -> Spans:
    """Cut the whole stream into at most `rows` spans of about the same length."""
    edges = np.unique(np.linspace(0, len(ids), rows + 1).astype(np.int64))
    return np.stack([edges[:-1], edges[1:]], 1)


def segment_spans(ids: Stream, length: int, first: int) -> Spans:
    """Cover the stream with spans of `length` that begin where sentences do.

    The sentence that a span cuts short begins the next, unless it fills half the span. The
    first span is `first` long, which moves every later cut.
    """
    ids = np.asarray(ids)
    spans, start, end = [], 0, first
    while end < len(ids):
        spans.append((start, end))
        middle = (start + end) // 2
        boundaries = np.flatnonzero(ids[middle:end] == END)
        start = middle + int(boundaries[-1]) + 1 if len(boundaries) else end
        end = start + length
    return np.array([*spans, (start, len(ids))])


def windows(ids: Stream, spans: Spans, window: int) -> Iterator[Batch]:
    """Read `spans` side by side, padding those that end early."""
    starts, ends = spans.T
    longest = int((ends - starts).max())
    for offset in range(0, longest, window):
        places = starts + np.arange(offset - 1, min(offset + window, longest))[:, None]
        tokens = np.where(places < ends, ids.take(places, mode="clip"), PAD).astype(np.int64)
        if not offset:
            tokens[0] = END
        yield Batch(tokens[:-1], tokens[1:], fresh=not offset)


class Epoch:
    """One pass over the training ids, the same for the same recipe and number."""

    def __init__(self, ids: Stream, recipe: Recipe, number: int) -> None:
        self._ids, self._window = ids, recipe.window
        random = np.random.default_rng([recipe.seed, number])
        if recipe.batching == "stream":
            spans = stream_spans(ids, recipe.batch_size)
        elif recipe.batching == "sentences":
            spans = random.permutation(sentence_spans(ids))
            spans[:, 1] = np.minimum(spans[:, 1], spans[:, 0] + recipe.window)
        else:
            length = recipe.window * recipe.segment_windows
            first = int(random.integers(length // 2, length)) + 1
            spans = random.permutation(segment_spans(ids, length, first))
        self._groups = np.array_split(spans, -(-len(spans) // recipe.batch_size))
        self._steps = sum(-(-int(np.diff(group).max()) // recipe.window) for group in self._groups)

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[Batch]:
        for group in self._groups:
            yield from windows(self._ids, group, self._window)
