"""`LanguageModel`: the runtime's public face, which turns text into calls on a scorer."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from operator import length_hint
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .arguments import flag, listed, same_length, several, whole_number
from .chunks import chunks
from .engines import open_engine
from .errors import InputError, ModelError
from .files.model_file import ModelFile
from .lazy import lazy
from .prediction import Candidate, Predictor
from .sampling import Sampling, sample
from .scorer import Batch, Scorer
from .state import State
from .streams import Streams
from .text.settings import TextSettings
from .text.tokenizer import Tokenizer
from .text.writer import Script
from .vocabulary.encoder import Encoder, TokenList
from .vocabulary.ids import END, Token, Vocabulary
from .vocabulary.sequences import Sequences

# How much `score_batch` holds as tokens at once.
TEXTS_AT_ONCE, CHARACTERS_AT_ONCE = 8192, 1 << 21


class TokenScore(NamedTuple):
    """A token, its natural log-probability, and whether it is outside the vocabulary."""

    token: str
    log_prob: float
    oov: bool


class LanguageModel:
    """A model file, ready to score and write text. Every score is a natural logarithm.

    Several threads may share one model, and it pickles by path.

    Args:
        path: A file from `lmtool export`.
        device: "cpu", "cuda", "cuda:N", or "auto", which alone may choose.
        threads: How many threads `score_batch` may use.
    """

    def __init__(
        self, path: str | PathLike[str] | ModelFile, device: str = "auto", threads: int = 1
    ) -> None:
        threads = whole_number(threads, "threads", 1)
        if not isinstance(path, (str, PathLike, ModelFile)):
            raise InputError(f"Expected the path of a model file, not {path!r:.60}.")
        self.file = path if isinstance(path, ModelFile) else ModelFile.open(path)
        self.path = Path(self.file.name).absolute()
        with self.file.interpreting():
            self.vocabulary = Vocabulary.parse(self.file.section("vocabulary"))
            self.tokenizer = Tokenizer(TextSettings.from_json(self.file.json("text")))
        self.scorer = Scorer(self.file, open_engine(self.file, device), threads)
        with self.file.interpreting():
            if len(self.vocabulary) != self.scorer.size:
                raise ValueError("the vocabulary does not fit the network")
        self.encoder = Encoder(self.tokenizer, self.vocabulary, spells=self.scorer.spells)
        self._options = device, threads

    def __reduce__(self) -> tuple[object, ...]:
        return _reopen, (self.path, self.file.digest, *self._options)

    def __repr__(self) -> str:
        return f"LanguageModel({str(self.path)!r}, device={self.device!r})"

    @property
    def device(self) -> str:
        """Where the model runs."""
        return self.scorer.device

    def warm_up(self) -> None:
        """Do now what would make some first call slow. On a GPU, capture every graph."""
        self.scorer.warm_up()

    def tokenize(self, text: str) -> list[str]:
        """Return the normalised tokens of `text`. An unknown word keeps its spelling."""
        return self.encoder.tokenize(text)

    def score(self, text: str, *, context: str = "", eos: bool = True) -> float:
        """Return ln P(text | context), and that it ends there unless `eos` is false."""
        tokens, charge = self.encoder.encode(self.tokenize(text))
        return sum(self.scorer.walk(self.start(context), tokens + _ending(eos))[0], charge)

    def score_batch(
        self, texts: Iterable[str], *, context: str = "", eos: bool = True
    ) -> NDArray[np.float64]:
        """Return the `score` of each text. Shared beginnings are computed once."""
        state = self.start(context)
        return self._score_all((([state] * len(part), part) for part in _parts(texts)), eos)

    def score_after(
        self, states: Sequence[State], texts: Sequence[str], *, eos: bool = True
    ) -> NDArray[np.float64]:
        """Return ln P(text | its own state) for each text, all in one batch."""
        states, texts = listed(states, "states"), listed(texts, "texts")
        same_length(len(states), "states", len(texts), "texts")
        return self._score_all([(states, texts)], eos)

    def token_scores(self, text: str, *, context: str = "", eos: bool = True) -> list[TokenScore]:
        """Return each token's part of `score`, with `</s>` last unless `eos` is false."""
        words = self.tokenize(text)
        tokens = self.encoder.encode(words)[0] + _ending(eos)
        log_probs = self.scorer.walk(self.start(context), tokens)[0]
        words += [self.vocabulary[END]] * bool(eos)
        charge, unknown = self.vocabulary.unknown_log_prob, map(self.encoder.is_unknown, tokens)
        return [
            TokenScore(word, log_prob + charge(word) if oov else log_prob, oov)
            for word, log_prob, oov in zip(words, log_probs, unknown, strict=True)
        ]

    def start(self, context: str = "") -> State:
        """Return the state after `context`, in which a newline ends a sentence."""
        if isinstance(context, str) and not context:
            return self.scorer.start
        return self.scorer.read(self.scorer.start, self.encoder.encode_context(context))

    def step(self, state: State, token: str | int) -> tuple[float, State]:
        """Return ln P(token | state) and the state after it. `state` stays usable."""
        own, charge = self.encoder.encode_one(token)
        if own is None:
            return 0.0, self.scorer.read(state, [])
        log_prob, state = self.scorer.step(state, own)
        return log_prob + charge, state

    def step_batch(
        self, states: Sequence[State], tokens: TokenList
    ) -> tuple[NDArray[np.float64], list[State]]:
        """`step` for a whole beam in one call. `streams` is faster for one that lasts."""
        states = listed(states, "states")
        own, log_probs, kept = self.encoder.encode_each(tokens)
        same_length(len(states), "states", len(log_probs), "tokens")
        if kept is None and states:
            found, after = self.scorer.step_batch(states, own)
            return log_probs + found, after
        self.scorer.distinct(states)
        after = list(states)
        if kept is not None and len(kept):
            found, children = self.scorer.step_batch([states[row] for row in kept], own)
            log_probs[kept] += found
            for row, child in zip(kept, children, strict=True):
                after[row] = child
        return log_probs, after

    def streams(self, rows: int | Sequence[State] = 1, context: str = "") -> Streams:
        """Return so many rows that begin after `context`, or a row for each of some states."""
        home = self.start(context)
        if isinstance(rows, (int, np.integer)):
            zeros = np.zeros(whole_number(rows, "The number of streams", 0), np.int64)
            return Streams(self.scorer, self.encoder, [home], zeros, home)
        states = [rows] if isinstance(rows, State) else listed(rows, "states")
        return Streams(self.scorer, self.encoder, *self.scorer.distinct(states), home)

    def feed(self, state: State, text: str) -> tuple[float, State]:
        """Return ln P(text | state) and the state after it. `text` begins a new word."""
        tokens, charge = self.encoder.encode(self.tokenize(text))
        log_probs, state = self.scorer.walk(state, tokens)
        return sum(log_probs, charge), state

    def finish(self, state: State) -> float:
        """Return the log-probability that the sentence ends here."""
        return self.scorer.step(state, END)[0]

    def log_probs(self, state: State) -> NDArray[np.float32]:
        """Return the next token's distribution [V], by id."""
        log_probs: NDArray[np.float32] = self.scorer.log_probs([state])[0]
        return log_probs

    def log_probs_batch(
        self, states: Sequence[State], candidates: ArrayLike | None = None
    ) -> NDArray[np.float32]:
        """Return distributions [B, V], or [B, K] for candidate ids [K] or [B, K]."""
        states = listed(states, "states")
        ids = None if candidates is None else self.encoder.check_candidates(candidates, len(states))
        shape = len(states), self.scorer.size if ids is None else ids.shape[-1]
        if 0 in shape:
            return np.empty(shape, np.float32)
        if ids is None or ids.ndim == 1:
            return self.scorer.log_probs(states, ids)
        rows = np.arange(len(ids)).repeat(ids.shape[1])
        return self.scorer.score(states, rows, ids.ravel()).reshape(shape)

    def predict(self, state: State, k: int = 5, *, prefix: str = "") -> list[Candidate]:
        """Return the `k` likeliest next words that begin with `prefix`, best first."""
        return self.predictor.predict(state, k, prefix)

    def complete(self, text: str, k: int = 5) -> list[Candidate]:
        """`predict`, from the text before the cursor, whose last word may be half typed."""
        return self.predictor.complete(text, k)

    def generate(
        self,
        prompt: str = "",
        *,
        max_tokens: int | None = 200,
        temperature: float = 0.8,
        top_k: int | None = 40,
        top_p: float | None = 0.95,
        seed: int | None = None,
    ) -> Iterator[str]:
        """Yield the pieces of text that follow `prompt`, up to the end of the sentence."""
        steps = self._sample(prompt, 1, max_tokens, Sampling.of(temperature, top_k, top_p), seed)
        write = self._script.writer(prompt)
        return filter(None, (write(ids.item()) for ids in steps))

    def generate_batch(
        self,
        prompt: str = "",
        count: int = 1,
        *,
        max_tokens: int | None = 200,
        temperature: float = 0.8,
        top_k: int | None = 40,
        top_p: float | None = 0.95,
        seed: int | None = None,
    ) -> list[str]:
        """Return `count` continuations of `prompt`, written side by side."""
        steps = self._sample(
            prompt, count, max_tokens, Sampling.of(temperature, top_k, top_p), seed
        )
        return self._script.write_streams(prompt, count, steps)

    @lazy
    def predictor(self) -> Predictor:
        """What `predict` and `complete` run on."""
        return Predictor(self.scorer, self.encoder)

    @lazy
    def _script(self) -> Script:
        return Script(self.tokenizer.settings, self.vocabulary)

    def _sample(
        self, prompt: str, count: int, max_tokens: int | None, sampling: Sampling, seed: int | None
    ) -> Iterator[NDArray[np.int64]]:
        """Return an iterator of each stream's next id."""
        count = whole_number(count, "count", 1)
        if max_tokens is not None:
            max_tokens = min(whole_number(max_tokens, "max_tokens", 0), sys.maxsize)
        random = np.random.default_rng(None if seed is None else whole_number(seed, "seed", 0))
        return islice(sample(self.scorer, self.start(prompt), count, sampling, random), max_tokens)

    def _score_all(
        self, parts: Iterable[tuple[Sequence[State], Sequence[str]]], eos: bool
    ) -> NDArray[np.float64]:
        """Score texts after their states. A part is encoded while a GPU works on the one before."""
        ends, totals = flag(eos, "eos"), [np.empty(0)]
        encoded: deque[tuple[Sequences, NDArray[np.float64]]] = deque()

        def batches() -> Iterator[Batch]:
            for states, texts in parts:
                sequences, charges = self.encoder.encode_batch(texts)
                encoded.append((sequences.followed(END) if ends else sequences, charges))
                yield states, encoded[-1][0]

        for log_probs in self.scorer.score_batches(batches()):
            sequences, charges = encoded.popleft()
            totals.append(sequences.sums(log_probs) + charges)
        return np.concatenate(totals)


def _parts(texts: Iterable[str]) -> Iterator[Sequence[str]]:
    """Cut texts into parts of bounded size. A list of short ones needs no loop in Python."""
    if not isinstance(texts, (list, tuple)):
        yield from chunks(several(texts, "texts"), length_hint, CHARACTERS_AT_ONCE, TEXTS_AT_ONCE)
        return
    for first in range(0, len(texts), TEXTS_AT_ONCE):
        part = texts[first : first + TEXTS_AT_ONCE]
        is_short = sum(map(length_hint, part)) <= CHARACTERS_AT_ONCE
        yield from [part] if is_short else chunks(part, length_hint, CHARACTERS_AT_ONCE)


def _ending(eos: bool) -> list[Token]:
    return [END] if eos is True or flag(eos, "eos") else []


def _reopen(path: Path, digest: str, device: str, threads: int) -> LanguageModel:
    model = LanguageModel(path, device, threads)
    if model.file.digest != digest:
        raise ModelError(f"{path} has changed since this model was pickled.")
    return model
