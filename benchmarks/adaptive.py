"""lmtool beside a stock LSTM with an adaptive softmax of lmtool's own bands and widths.

This is the peer of the same architecture: it too computes only the bands that a question needs.
It is one stock module for the LSTM and the first band, and one for each later band, each exported
and quantised by the stock tools. It has no table of counts, and is given ids.
"""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lmtool import LanguageModel
from lmtool.runtime.vocabulary.ids import END, PAD
from lmtool.train.network.settings import NetworkSettings

from . import stock
from .cases import Materials
from .comparison import ROUNDS, compare
from .speed import WAYS, WORK
from .tables import microseconds, print_table
from .targets import Target, at_least
from .workloads import Ids, in_chunks

Floats = NDArray[np.float32]
TOP = 5


class AdaptiveStock(stock.Stock):
    """`shapes` are each band's size and width. Untrained, it predicts the tokens' `counts`."""

    def __init__(
        self,
        shapes: Sequence[tuple[int, int]],
        counts: NDArray[np.int64],
        embedding: int,
        hidden: int,
    ) -> None:
        super().__init__(len(counts), embedding, hidden, 1)
        self.edges = list(accumulate(size for size, _ in shapes))
        first, *later = torch.from_numpy(counts + 1.0).float().tensor_split(self.edges[:-1])
        self.output = _predicting(hidden, torch.cat([first, *(band.sum()[None] for band in later)]))
        self.tails = nn.ModuleList(
            nn.Sequential(
                nn.Linear(hidden, width, False), _predicting(width, band), nn.LogSoftmax(1)
            )
            for (_, width), band in zip(shapes[1:], later, strict=True)
        )

    def forward(self, tokens: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, ...]:
        """Map tokens [T, B] to the head's log-probabilities, features [T × B, H] and the state."""
        outputs, (h, c) = self.lstm(self.embedding(tokens), (h, c))
        features = outputs.reshape(-1, self.lstm.hidden_size)
        return self.output(features).log_softmax(1), features, h, c


def _predicting(width: int, counts: Tensor) -> nn.Linear:
    layer = nn.Linear(width, len(counts))
    layer.bias.data = counts.log()
    return layer


@dataclass(frozen=True)
class Way:
    """One way to run an `AdaptiveStock`, on numpy arrays. `edges` are the ends of its bands."""

    core: Callable[..., Sequence[Floats]]
    tails: list[Callable[[Floats], Sequence[Floats]]]
    zero_state: Callable[[int], list[Floats]]
    edges: list[int]


def adaptive_ways(model: AdaptiveStock, folder: Path) -> dict[str, Way]:
    """Return the four ways by name, each on one thread."""
    files = [folder / f"adaptive-{band}.onnx" for band in range(len(model.edges))]
    example = torch.zeros(2, 1, dtype=torch.long), *model.zero_state(1)
    outputs = ["head", "features", "next_h", "next_c"]
    stock.export_module(model.eval(), example, stock.RECURRENT_AXES, files[0], outputs)
    features = (torch.zeros(2, model.lstm.hidden_size),)
    for tail, file in zip(model.tails, files[1:], strict=True):
        stock.export_module(tail, features, {"features": {0: "N"}}, file, ["log_probs"])

    def zero_state(rows: int) -> list[Floats]:
        return [part.numpy() for part in model.zero_state(rows)]

    quantised = stock.quantised_in_torch(model)
    parts = [
        *(map(_in_torch, [own, *own.tails]) for own in (model, quantised)),
        *(map(_in_onnx_runtime, own) for own in (files, map(stock.quantised_file, files))),
    ]
    return {
        name: Way(core, tails, zero_state, model.edges)
        for name, (core, *tails) in zip(WAYS, parts, strict=True)
    }


def _in_torch(module: nn.Module) -> Callable[..., Sequence[Floats]]:
    @torch.inference_mode()
    def run(*inputs: NDArray[Any]) -> Sequence[Floats]:
        found = module(*map(torch.from_numpy, inputs))
        return [part.numpy() for part in (found if isinstance(found, tuple) else [found])]

    return run


def _in_onnx_runtime(path: Path) -> Callable[..., Sequence[Floats]]:
    session = stock.one_thread_session(path)
    outputs = [output.name for output in session.get_outputs()]
    if len(outputs) == 1:
        return lambda features: session.run(outputs, {"features": features})
    return lambda tokens, h, c: session.run(outputs, {"tokens": tokens, "h": h, "c": c})


def target_log_probs(way: Way, tokens: NDArray[np.int64], targets: NDArray[np.int64]) -> Floats:
    """Return ln P [T × B] of `targets` after `tokens` [T, B]. A band sees only its own rows."""
    head, features, *_ = way.core(tokens, *way.zero_state(tokens.shape[1]))
    wanted = targets.ravel()
    bands = np.searchsorted(way.edges, wanted, "right")
    found = head[np.arange(len(wanted)), np.where(bands, way.edges[0] + bands - 1, wanted)]
    for band in set(bands.tolist()) - {0}:
        rows = np.flatnonzero(bands == band)
        (tail,) = way.tails[band - 1](features[rows])
        found[rows] += tail[np.arange(len(rows)), wanted[rows] - way.edges[band - 1]]
    return found


def top(way: Way, head: Floats, features: Floats) -> tuple[Floats, NDArray[np.int64]]:
    """Return one row's likeliest tokens, skipping the bands whose whole mass is too small."""
    first = way.edges[0]
    ids = np.argpartition(head[0, :first], -TOP)[-TOP:]
    best = head[0, ids]
    for band in np.flatnonzero(head[0, first:] > best.min()).tolist():
        (tail,) = way.tails[band](features)
        own = np.argpartition(tail[0], -TOP)[-TOP:]
        ids = np.concatenate([ids, own + way.edges[band]])
        best = np.concatenate([best, tail[0, own] + head[0, first + band]])
    order = np.argsort(-best)[:TOP]
    return best[order], ids[order]


def steps(way: Way, sentences: Ids) -> None:
    start, first = way.zero_state(1), way.edges[0]
    for ids in sentences:
        state = start
        for token, target in zip([END, *ids], ids, strict=False):
            head, features, *state = way.core(np.array([[token]]), *state)
            if target < first:
                head.item(target)
            else:
                band = bisect_right(way.edges, target) - 1
                (tail,) = way.tails[band](features)
                head.item(first + band) + tail.item(target - way.edges[band])


def batches(way: Way, sentences: Ids, rows: int) -> None:
    for batch in in_chunks(sorted(sentences, key=len), rows):
        ids = np.full((len(batch[-1]) + 1, len(batch)), PAD)
        for column, sentence in enumerate(batch):
            ids[: len(sentence) + 1, column] = END, *sentence
        found = target_log_probs(way, ids[:-1], ids[1:]).reshape(-1, len(batch))
        (found * (ids[1:] != PAD)).sum(0)


def predictions(way: Way, sentences: Ids) -> None:
    for ids in sentences:
        state = way.zero_state(1)
        for token in ids:
            head, features, *state = way.core(np.array([[token]]), *state)
            top(way, head, features)


BATCHES = [partial(batches, rows=rows) for rows in (4, 16, 32, 64)]
# The peer's side of each kind of work. lmtool's side is that of `speed.WORK`.
VARIANTS = {
    "step": [steps],
    "score": [partial(batches, rows=1)],
    "score_batch": BATCHES,
    "N-best lists": BATCHES,
    "predict": [predictions],
}
ADAPTIVE_CASES = "33k", "33k-network", "33k-int4", "10k"


def report(materials: Materials, cases: Collection[str], kinds: Collection[str]) -> list[Target]:
    """Print the table, and return its targets."""
    targets = []

    def rows() -> Iterator[list[str]]:
        for case in filter(cases.__contains__, ADAPTIVE_CASES):
            counts = materials.corpus(case).counts
            ours = NetworkSettings()
            shapes = ours.band_shapes(len(counts), ours.embedding)
            model = AdaptiveStock(shapes, counts, ours.embedding, ours.hidden)
            ways = adaptive_ways(model, materials.folder)
            for kind in filter(kinds.__contains__, VARIANTS):
                work = replace(WORK[kind], variants=VARIANTS[kind])
                if texts := materials.texts(case, work.texts, work.sentences * (ROUNDS + 1)):
                    found = compare(LanguageModel(materials.model(case), "cpu"), ways, texts, work)
                    times = [found.ours, *(found.stock[way] for way in WAYS)]
                    yield [case, kind, *map(microseconds, times), f"{found.ratio:.2f}×"]
                    if case == "33k":
                        targets.append(at_least(f"`{kind}`, the adaptive peer", 1, found.ratio))

    headings = ["Model", "Work", "lmtool", *WAYS, "Ratio"]
    print_table("Beside a stock adaptive softmax, µs a token", headings, rows(), words=2)
    return targets
