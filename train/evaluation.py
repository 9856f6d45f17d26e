"""A network's perplexity on held-out ids, and the state that its sentences start from."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lmtool.runtime.vocabulary.ids import END

from .batches import Spans, Stream, sentence_spans, stream_spans, windows
from .network.network import Network
from .recipe import Recipe

ROWS, WINDOW = 64, 35
# With the state carried, a row is long enough that its cold start hardly counts.
CARRIED_ROW_TOKENS = 10_000


def to_perplexity(loss: float, tokens: float) -> float:
    """Return the perplexity of a summed loss, however large."""
    return math.exp(min(loss / tokens, 700))


def carried_perplexity(network: Network, ids: Stream, start: Tensor) -> float:
    """Return the perplexity with the state carried from sentence to sentence."""
    spans = stream_spans(ids, -(-len(ids) // CARRIED_ROW_TOKENS))
    return _perplexity(_log_probs(network, ids, spans, start))


def sentence_perplexity(network: Network, ids: Stream, start: Tensor) -> float:
    """Return the perplexity of each sentence by itself."""
    return _perplexity(token_log_probs(network, ids, start))


def token_log_probs(network: Network, ids: Stream, start: Tensor) -> NDArray[np.float32]:
    """Return ln P of each of `ids` [N], with each sentence read by itself."""
    spans = sentence_spans(ids)
    return _log_probs(network, ids, spans[np.diff(spans)[:, 0].argsort()], start)


def start_state(network: Network, recipe: Recipe, ids: Stream) -> Tensor:
    """Return the state [1, S] to which `</s>` is fed to begin a text.

    A network trained on one unbroken stream has hardly seen a zero state, so it starts from its
    average state at the end of a sentence.
    """
    ends = np.flatnonzero(ids[WINDOW : WINDOW + 50_000] == END)[:256] + WINDOW
    if recipe.batching != "stream" or not len(ends):
        return network.zero_state(1)
    before = ids[ends + np.arange(-WINDOW, 0)[:, None]].astype(np.int64)
    with _evaluating(network):
        state = network.features(before, network.zero_state(len(ends)))[1].mean(0, keepdim=True)
    if network.ngrams:
        state[:, -network.state_sizes[-1] :] = 0  # An average of ids is no id.
    return state


def _perplexity(log_probs: NDArray[np.float32]) -> float:
    return to_perplexity(-float(log_probs.sum(dtype=np.float64)), len(log_probs))


def _log_probs(network: Network, ids: Stream, spans: Spans, start: Tensor) -> NDArray[np.float32]:
    found = np.zeros(len(ids), np.float32)
    with _evaluating(network):
        for first in range(0, len(spans), ROWS):
            group = spans[first : first + ROWS]
            state, parts = start.expand(len(group), -1), []
            for batch in windows(ids, group, ROWS * WINDOW // len(group)):
                losses, state = network.losses(batch.inputs, batch.targets, state)
                parts.append(losses)
            columns = torch.cat(parts).float().cpu().numpy()
            places = group[:, 0] + np.arange(len(columns))[:, None]
            inside = places < group[:, 1]
            found[places[inside]] = -columns[inside]
    return found


@contextmanager
def _evaluating(network: Network) -> Iterator[None]:
    training = network.training
    network.eval()
    with torch.no_grad():
        yield
    network.train(training)
