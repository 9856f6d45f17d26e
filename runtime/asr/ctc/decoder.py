"""`CtcDecoder`: from a CTC recogniser's logits to text."""

import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import repeat
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...arguments import listed, same_length, several, whole_number
from ...chunks import chunks
from ...errors import InputError
from ...model import LanguageModel
from ...state import State
from ..error_rates import count_errors
from ..hotwords import Booster, HotwordList, Hotwords, parse_hotwords
from ..rescoring.features import Features
from ..rescoring.tuning import tune
from ..rescoring.weights import COLUMNS, Weights
from ..transcripts import Hypothesis, Utterance, word_splitter
from .frames import FrameReader, check_logits, greedy_text
from .labels import Labels, LabelSource
from .paths import RunningText, Transcript, path_text, transcripts
from .search import Histories, Limits, Requests, Search
from .spelling import Speller

WORD_WEIGHTS = Weights(lm_weight=0.75, length_bonus=-1.0, unknown_penalty=2.5, rarity_bonus=0.3)
# For a model of subwords or letters, whose ranks say little about how rare a word is.
PIECE_WEIGHTS = Weights(lm_weight=0.5, length_bonus=-1.0, unknown_penalty=2.0)
# Here one label is a whole word, so without a bonus the model would gain by leaving labels out.
HAN_WEIGHTS = Weights(lm_weight=0.3, length_bonus=1.5)
DEFAULT_BEAM, WIDEST_BEAM = 32, 100_000
TUNED = "lm_weight", "length_bonus", "unknown_penalty", "rarity_bonus"
TUNING_ROUNDS, TUNING_LIST = 2, 20
# How much is decoded side by side: utterances, and values of their logits.
UTTERANCES_AT_ONCE, VALUES_AT_ONCE = 128, 1 << 25


class CtcDecoder:
    """A prefix beam search with a language model. Threads may share one, and it pickles.

    A text's total is its acoustic log-probability, plus `lm_weight` times the model's, plus
    `length_bonus` for each word, less `unknown_penalty` for each unknown token, plus
    `rarity_bonus` times how rare the tokens are.

    Args:
        labels: The label of each column of the logits: a list, an id for each label, or a file.
        beam: How many hypotheses are kept. A wider beam also tries less likely labels.
        weights: Tuned weights, or their file. A weight that is given by name overrides them.
        lm_weight: If it alone is given, the default bonuses and penalty are scaled with it.
        hotwords: Names and phrases to favour, each with `hotword_bonus` or a bonus of its own.
        blank: The blank's label or column, if it has none of the usual names.
        separator: The label between words, likewise; "" if the language has none.
    """

    def __init__(
        self,
        lm: LanguageModel,
        labels: LabelSource,
        *,
        beam: int = DEFAULT_BEAM,
        weights: Weights | str | PathLike[str] | None = None,
        lm_weight: float | None = None,
        length_bonus: float | None = None,
        unknown_penalty: float | None = None,
        rarity_bonus: float | None = None,
        hotwords: HotwordList = (),
        hotword_bonus: float | None = None,
        blank: str | int | None = None,
        separator: str | None = None,
    ) -> None:
        if not isinstance(lm, LanguageModel):
            raise InputError(f"CtcDecoder takes a LanguageModel and then labels, not {lm!r:.60}.")
        self.lm, self.labels = lm, Labels(labels, blank, separator)
        self._limits = Limits.of_beam(_count("beam", beam))
        self._hotwords = parse_hotwords(hotwords)
        given = {
            "lm_weight": lm_weight,
            "length_bonus": length_bonus,
            "unknown_penalty": unknown_penalty,
            "rarity_bonus": rarity_bonus,
            "hotword_bonus": hotword_bonus,
        }
        spaced = PIECE_WEIGHTS if lm.tokenizer.settings.marks_words else WORD_WEIGHTS
        self._defaults = HAN_WEIGHTS if self.labels.are_han else spaced
        named = {name: value for name, value in given.items() if value is not None}
        self.weights = _choose_weights(weights, named, self._defaults)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_speller"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.weights = self._weights

    @property
    def weights(self) -> Weights:
        """The weights in use. Streams that have begun keep those that they began with."""
        return self._weights

    @weights.setter
    def weights(self, weights: Weights) -> None:
        used = {name: getattr(weights, name) for name in (*TUNED, "hotword_bonus")}
        if weights != Weights(**used):
            raise InputError(
                f"These weights are for rescoring. The decoder takes only {', '.join(used)}."
            )
        self._weights = weights
        booster = Booster(Hotwords(self.lm, self._hotwords), weights)
        self._speller = Speller(self.lm, self.labels.texts, weights, booster)

    def decode(self, logits: ArrayLike, *, context: str = "") -> str:
        """Return the best text for logits [frames, labels]. `context` is the text before it."""
        return next(self._searched([check_logits(logits, self.labels)], context, False))._best()

    def decode_batch(
        self, batch: Iterable[ArrayLike], *, context: str | Sequence[str] = ""
    ) -> list[str]:
        """`decode` for many utterances side by side, with one context for all or one for each."""
        return [stream._best() for stream in self._searched(self._checked(batch), context, False)]

    def nbest(self, logits: ArrayLike, count: int = 10, *, context: str = "") -> list[Transcript]:
        """Return up to `count` transcripts, best first, with scores and their words' frames."""
        count, stream = _count("count", count), self.stream(context=context)
        stream.feed(logits)
        return stream.nbest(count)

    def nbest_batch(
        self, batch: Iterable[ArrayLike], count: int = 10, *, context: str | Sequence[str] = ""
    ) -> list[list[Transcript]]:
        """`nbest` for many utterances side by side."""
        count = _count("count", count)
        streams = self._searched(self._checked(batch), context, True)
        return [stream.nbest(count) for stream in streams]

    def stream(self, *, context: str = "") -> "CtcStream":
        """Begin an utterance whose logits arrive in chunks."""
        return CtcStream(self, self._histories(), self.lm.start(context))

    def greedy(self, logits: ArrayLike) -> str:
        """Return the text of each frame's likeliest label, without the language model."""
        return greedy_text(check_logits(logits, self.labels), self.labels)

    def tune(
        self,
        batch: Iterable[ArrayLike],
        references: Iterable[str],
        *,
        free: Collection[str] = TUNED,
        context: str = "",
        as_written: bool = False,
    ) -> Weights:
        """Set the weights named in `free` to those that suit these utterances, and return all.

        Each round decodes N-best lists and tunes on all the texts found so far, as `rescore` does.
        """
        batch, references = list(self._checked(batch)), listed(references, "references")
        same_length(len(batch), "utterances", len(references), "references")
        split = word_splitter(self.lm.tokenizer, as_written=as_written)
        measure = Features(self.lm, Hotwords(self.lm, self._hotwords)).measure
        state, free = self.lm.start(context), [free] if isinstance(free, str) else free
        found: list[dict[str, float]] = [{} for _ in batch]
        for _ in range(TUNING_ROUNDS):
            lists = self.nbest_batch(batch, TUNING_LIST, context=context)
            features, errors = [], []
            for scores, new, reference in zip(found, lists, references, strict=True):
                for text, score, *_ in new:
                    scores[text] = max(score, scores.get(text, score))
                if np.ptp(counts := count_errors(split, reference, scores)):
                    texts = list(map(self._speller.recase, scores))
                    utterance = Utterance("", list(map(Hypothesis, texts, scores.values())))
                    features.append(rows := measure([(utterance, state)])[1])
                    rows[:, COLUMNS["lm_weight"]] -= list(map(self._speller.surcharge, texts))
                    errors.append(counts)
            if not features:
                warnings.warn("These utterances leave nothing to tune on.", stacklevel=2)
                break
            self.weights = tune(features, errors, self.weights, free, defaults=self._defaults)
        return self.weights

    def _searched(
        self, batch: Iterable[NDArray[Any]], context: str | Sequence[str], needs_totals: bool
    ) -> Iterator["CtcStream"]:
        """Yield a finished stream for each utterance."""
        if isinstance(context, str):
            states: Iterator[State] = repeat(self.lm.start(context))
        else:
            batch, contexts = list(batch), listed(context, "contexts")
            same_length(len(batch), "utterances", len(contexts), "contexts")
            states = map(self.lm.start, contexts)
        for group in chunks(batch, np.size, VALUES_AT_ONCE, UTTERANCES_AT_ONCE):
            histories = self._histories()
            streams = [CtcStream(self, histories, next(states), needs_totals) for _ in group]
            work = [stream._whole(logits) for stream, logits in zip(streams, group, strict=True)]
            _run(histories, streams, work)
            yield from streams

    def _histories(self) -> Histories:
        return Histories(self.lm, self.weights, self._speller.booster, self._limits.memory)

    def _checked(self, batch: Iterable[ArrayLike]) -> Iterator[NDArray[Any]]:
        if getattr(batch, "ndim", None) == 2:
            raise InputError("This is one utterance's logits. Call decode, or put them in a list.")
        for number, logits in enumerate(several(batch, "logits")):
            yield check_logits(logits, self.labels, f"The logits of utterance {number}")


class CtcStream:
    """One utterance, decoded as it arrives. How it is cut into chunks changes no result."""

    def __init__(
        self, decoder: CtcDecoder, histories: Histories, state: State, needs_totals: bool = True
    ) -> None:
        self._labels, self._histories, limits = decoder.labels, histories, decoder._limits
        root = histories.start(state)
        self._search = Search(root, histories, decoder._speller, limits, needs_totals)
        self._frames = FrameReader(self._labels, limits.cutoff, limits.width)
        self._running = RunningText(self._labels)
        self._finished = False

    @property
    def text(self) -> str:
        """The best text so far. It may end in half a word, and later chunks may change it."""
        return self._running.read(self._search.beam[0][4])

    @property
    def frames(self) -> int:
        """How many frames have been fed."""
        return self._frames.count

    def feed(self, chunk: ArrayLike) -> None:
        """Decode the next logits [frames, labels]. A chunk that is refused changes nothing."""
        if self._finished:
            raise InputError("This stream has finished. Begin another with decoder.stream().")
        frames = self._frames.read(check_logits(chunk, self._labels))
        _run(self._histories, [self], [self._search.advance(frames)])

    def finish(self) -> str:
        """End the utterance, and return its best text."""
        return self.nbest(1)[0].text

    def nbest(self, count: int = 10) -> list[Transcript]:
        """End the utterance, and return up to `count` transcripts, best first."""
        count = _count("count", count)
        if not self._finished:
            self._finished = True
            _run(self._histories, [self], [self._search.finish()])
        shift = self._frames.best_log_prob
        ends = [
            (total + shift, total + shift - history.score, path)
            for total, history, _, _, path in self._search.beam
        ]
        return transcripts(ends, self._labels.texts, count)

    def _best(self) -> str:
        return path_text(self._search.beam[0][4], self._labels.texts)

    def _whole(self, logits: NDArray[Any]) -> Requests:
        yield from self._search.advance(self._frames.read(logits))
        self._finished = True
        yield from self._search.finish()


def _run(histories: Histories, streams: list[CtcStream], work: list[Requests]) -> None:
    """Take each search as far as it gets without the model, score what all ask for, and repeat."""
    while work:
        asked = [(requests, next(requests, None)) for requests in work]
        work = [requests for requests, pending in asked if pending is not None]
        histories.score(history for _, pending in asked for history in pending or ())
        histories.sweep(entry[1] for stream in streams for entry in stream._search.beam)


def _choose_weights(
    weights: Weights | str | PathLike[str] | None, given: dict[str, float], defaults: Weights
) -> Weights:
    if weights is None:
        scale = replace(defaults, **given).lm_weight / defaults.lm_weight
        scaled = {name: scale * getattr(defaults, name) + 0.0 for name in TUNED}
        return replace(defaults, **scaled | given)
    return replace(weights if isinstance(weights, Weights) else Weights.read(weights), **given)


def _count(name: str, value: int) -> int:
    if whole_number(value, name, 1) > WIDEST_BEAM:
        raise InputError(f"{name} may be at most {WIDEST_BEAM:,}, not {value}.")
    return int(value)
