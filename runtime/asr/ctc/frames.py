"""Checking a recogniser's output, and picking out each frame's labels that are worth trying."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...errors import InputError
from .labels import Labels, written

BLANK = -1  # Stands for every label that has no text.
BLOCK_VALUES = 1 << 16

# A frame's number; whether it follows a certain blank; and its likeliest labels, best first, with
# their log-probabilities less the best's.
Frame = tuple[int, bool, Iterable[tuple[int, float]]]


def check_logits(logits: ArrayLike, labels: Labels, name: str = "The logits") -> NDArray[Any]:
    """Return logits, log-probabilities or probabilities as an array [frames, labels]."""
    try:
        array = np.asarray(logits)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} are not an array of numbers: {error}") from None
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name} must be an array of numbers, not of {array.dtype}.")
    if array.ndim == 3 and len(array) == 1:
        array = array[0]
    if array.shape == (0,):
        array = array.reshape(0, len(labels))
    if array.ndim != 2:
        batch = " For several utterances, call decode_batch." * (array.ndim == 3)
        raise InputError(f"{name} must be [frames, labels], not {list(array.shape)}.{batch}")
    if array.shape[1] != len(labels):
        raise InputError(f"{name} are {list(array.shape)}, {_misfit(array.shape, labels)}")
    best = array.max(1)  # NaN, if a frame has any
    if not (finite := np.isfinite(best)).all():
        frame = finite.argmin()
        problem = "NaN" if np.isnan(best[frame]) else "inf" if best[frame] > 0 else "only -inf"
        raise InputError(f"{name} hold {problem} in frame {frame}. Check the acoustic model.")
    return array


def _misfit(shape: tuple[int, ...], labels: Labels) -> str:
    listed = len(labels) - labels.blank_is_extra
    if labels.blank_is_extra and shape[1] == listed:
        return f"and none of the {listed} labels seems to be the blank. Name it with --blank."
    problem = f"but there are {listed} labels{' and a blank' * labels.blank_is_extra}."
    if shape[0] == len(labels):
        return f"{problem} Transpose them to [frames, labels]."
    if shape[1] == listed + 1:
        return f"{problem} If the last column is the blank, give --blank {listed}."
    return f"{problem} Take the labels from the same recogniser."


class FrameReader:
    """Reads the chunks of one utterance. Where they are cut makes no difference.

    Args:
        cutoff: A label is tried if it is within so many nats of the frame's best.
        most: At most so many labels of a frame are tried.
    """

    def __init__(self, labels: Labels, cutoff: float, most: int) -> None:
        self._numbers = np.array([n if text else BLANK for n, text in enumerate(labels.texts)])
        self._cutoff, self._most = cutoff, most
        self._in_silence = False
        self.count = 0
        self.best_log_prob = 0.0  # of the path that takes each frame's best label

    def read(self, logits: NDArray[Any]) -> Iterator[Frame]:
        """Yield the frames of checked logits, except those that are certainly blank."""
        is_linear = _are_probabilities(logits)
        size = max(BLOCK_VALUES // logits.shape[1], 1)
        for first in range(0, len(logits), size):
            block = logits[first : first + size].astype(np.result_type(logits, np.float32))
            if is_linear:
                with np.errstate(divide="ignore"):
                    np.log(block, out=block)
            block -= block.max(1, keepdims=True)
            yield from self._block(block)

    def _block(self, scores: NDArray[Any]) -> Iterator[Frame]:
        self.best_log_prob -= float(np.log(np.exp(scores).sum(1), dtype=np.float64).sum())
        rows, columns = np.divmod((scores >= -self._cutoff).ravel().nonzero()[0], scores.shape[1])
        found = scores[rows, columns]
        order = np.lexsort((-found, rows))
        counts = np.bincount(rows)
        if counts.max() > self._most:
            ranks = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
            order, counts = order[ranks < self._most], np.minimum(counts, self._most)
        labels = self._numbers[columns[order]]
        ends = counts.cumsum()
        silent = (counts == 1) & (labels[ends - 1] == BLANK)
        kept, follows = (~silent).nonzero()[0], np.concatenate([[self._in_silence], silent[:-1]])
        facts = kept + self.count, follows[kept], (ends - counts)[kept], ends[kept]
        self._in_silence, self.count = silent[-1], self.count + len(scores)
        return _frames(labels.tolist(), found[order].tolist(), *(f.tolist() for f in facts))


def _frames(labels: list[int], log_probs: list[float], *facts: list[Any]) -> Iterator[Frame]:
    """Make each frame only when it is needed: a block of them would keep the collector busy."""
    for number, follows, low, high in zip(*facts, strict=True):
        if high - low == 1:
            yield number, follows, ((labels[low], 0.0),)
        else:
            yield number, follows, zip(labels[low:high], log_probs[low:high])  # noqa: B905


def _are_probabilities(logits: NDArray[Any]) -> bool:
    if not len(logits) or logits[0].min() < 0 or logits.min() < 0:
        return False
    return bool((np.abs(logits.sum(1, np.float64) - 1) < 2e-3).all())


def greedy_text(logits: NDArray[Any], labels: Labels) -> str:
    """Return the text of each frame's best label, which is what no language model gives."""
    best = logits.argmax(1)
    new = best[np.diff(best, prepend=-1) != 0]
    return written("".join(labels.texts[label] for label in new.tolist()))
