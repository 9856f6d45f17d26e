"""`LanguageModel`: the runtime's public face, which turns text into calls on a scorer."""

import operator
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .chunks import chunks
from .engines import open_engine
from .errors import InputError, ModelError
from .files.model_file import ModelFile
from .prediction import Candidate, Predictor
from .sampling import Sampling
from .scorer import Scorer, Token
from .state import State
from .text.settings import TextSettings
from .text.tokenizer import Tokenizer
from .text.writer import Script
from .vocabulary.encoder import Encoder
from .vocabulary.ids import END, Vocabulary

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

    def __init__(self, path: str | PathLike[str], device: str = "auto", threads: int = 1) -> None:
        if not isinstance(threads, int) or threads < 1:
            raise InputError(f"threads must be 1 or more, not {threads!r}.")
        self.path = Path(path).absolute()
        self.file = ModelFile.open(path)
        with self.file.interpreting():
            self.vocabulary = Vocabulary.from_json(self.file.json("vocabulary"))
            self.tokenizer = Tokenizer(TextSettings.from_json(self.file.json("text")))
            if len(self.vocabulary) != self.file.header.bands[-1]:
                raise ValueError("the vocabulary does not fit the network")
        self.scorer = Scorer(self.file, open_engine(self.file, device), threads)
        self.encoder = Encoder(self.tokenizer, self.vocabulary, spells=self.scorer.spells)
        self._options = device, threads

    def __reduce__(self) -> tuple[object, ...]:
        return _reopen, (self.path, self.file.digest, *self._options)

    def __repr__(self) -> str:
        return f"LanguageModel({str(self.path)!r}, device={self.device!r})"

    @property
    def device(self) -> str:
        """Where the model runs."""
        return self.scorer.engine.device

    def tokenize(self, text: str) -> list[str]:
        """Return the normalised tokens of `text`. An unknown word keeps its spelling."""
        return self.encoder.tokenize(text)

    def score(self, text: str, *, context: str = "", eos: bool = True) -> float:
        """Return ln P(text | context), and that it ends there unless `eos` is false."""
        tokens, charge = self.encoder.encode(self.tokenize(text))
        return sum(self.scorer.walk(self.start(context), tokens + [END] * eos)[0], charge)

    def score_batch(
        self, texts: Iterable[str], *, context: str = "", eos: bool = True
    ) -> NDArray[np.float64]:
        """Return the `score` of each text. Shared beginnings are computed once."""
        if isinstance(texts, str):
            raise InputError("score_batch takes a list of texts. For one text, call score.")
        state, scores = self.start(context), [np.empty(0)]
        for chunk in chunks(texts, operator.length_hint, CHARACTERS_AT_ONCE, TEXTS_AT_ONCE):
            scores.append(self.score_after([state] * len(chunk), chunk, eos=eos))
        return np.concatenate(scores)

    def score_after(
        self, states: Sequence[State], texts: Sequence[str], *, eos: bool = True
    ) -> NDArray[np.float64]:
        """Return ln P(text | its own state) for each text, all in one batch."""
        _check_lengths(states, texts, "texts")
        sequences, scores = self.encoder.encode_batch(texts)
        if eos:
            return scores + self.scorer.totals(states, sequences.followed(END))
        rows = sequences.lengths.nonzero()[0]
        sequences = replace(sequences, lengths=sequences.lengths[rows])
        scores[rows] += self.scorer.totals([states[row] for row in rows.tolist()], sequences)
        return scores

    def token_scores(self, text: str, *, context: str = "", eos: bool = True) -> list[TokenScore]:
        """Return each token's part of `score`, with `</s>` last unless `eos` is false."""
        words = self.tokenize(text)
        tokens = self.encoder.encode(words)[0] + [END] * eos
        log_probs = self.scorer.walk(self.start(context), tokens)[0]
        words += [self.vocabulary[END]] * eos
        charge, unknown = self.vocabulary.unknown_log_prob, map(self.encoder.is_unknown, tokens)
        return [
            TokenScore(word, log_prob + charge(word) if oov else log_prob, oov)
            for word, log_prob, oov in zip(words, log_probs, unknown, strict=True)
        ]

    def start(self, context: str = "") -> State:
        """Return the state after `context`, in which a newline ends a sentence."""
        if context == "":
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
        self, states: Sequence[State], tokens: Sequence[str | int] | NDArray[np.integer]
    ) -> tuple[NDArray[np.float64], list[State]]:
        """`step` for a whole beam in one call."""
        _check_lengths(states, tokens, "tokens")
        own, log_probs = self.encoder.encode_each(tokens)
        if own and None not in own:
            found, after = self.scorer.step_batch(states, cast("list[Token]", own))
            return log_probs + found, after
        after = list(states)
        if rows := [row for row, token in enumerate(own) if token is not None]:
            kept = [token for token in own if token is not None]
            found, children = self.scorer.step_batch([after[row] for row in rows], kept)
            log_probs[rows] += found
            for row, child in zip(rows, children, strict=True):
                after[row] = child
        return log_probs, after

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
        log_probs: NDArray[np.float32] = self.log_probs_batch([state])[0]
        return log_probs

    def log_probs_batch(
        self, states: Sequence[State], candidates: ArrayLike | None = None
    ) -> NDArray[np.float32]:
        """Return distributions [B, V], or [B, K] for candidate ids [K] or [B, K]."""
        if candidates is None:
            if not len(states):
                return np.empty((0, len(self.vocabulary)), np.float32)
            return self.scorer.engine.log_probs(self.scorer.values(states))
        ids = self.encoder.check_ids(candidates)
        if ids.ndim not in (1, 2) or (ids.ndim == 2 and len(ids) != len(states)):
            raise InputError(
                f"candidates must be [K] or [{len(states)}, K], not {list(ids.shape)}."
            )
        ids = np.broadcast_to(ids, (len(states), ids.shape[-1]))
        if not ids.size:
            return np.empty(ids.shape, np.float32)
        rows = np.arange(len(ids)).repeat(ids.shape[1])
        values = self.scorer.values(states)
        return self.scorer.engine.score(values, rows, ids.ravel()).reshape(ids.shape)

    def predict(self, state: State, k: int = 5, *, prefix: str = "") -> list[Candidate]:
        """Return the `k` likeliest next words that begin with `prefix`, best first."""
        return self._predictor.predict(state, k, prefix)

    def complete(self, text: str, k: int = 5) -> list[Candidate]:
        """`predict`, from the text before the cursor, whose last word may be half typed."""
        return self._predictor.complete(text, k)

    def generate(
        self,
        prompt: str = "",
        *,
        max_tokens: int = 200,
        temperature: float = 0.8,
        top_k: int = 40,
        top_p: float = 0.95,
        seed: int | None = None,
    ) -> Iterator[str]:
        """Yield the pieces of text that follow `prompt`, up to the end of the sentence."""
        steps = self._sample(prompt, 1, max_tokens, Sampling(temperature, top_k, top_p), seed)
        write = self._script.writer(prompt)
        return filter(None, (write(ids.item()) for ids in steps))

    def generate_batch(
        self,
        prompt: str = "",
        count: int = 1,
        *,
        max_tokens: int = 200,
        temperature: float = 0.8,
        top_k: int = 40,
        top_p: float = 0.95,
        seed: int | None = None,
    ) -> list[str]:
        """Return `count` continuations of `prompt`, written side by side."""
        steps = self._sample(prompt, count, max_tokens, Sampling(temperature, top_k, top_p), seed)
        return self._script.write_streams(prompt, count, steps)

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.scorer, self.encoder)

    @cached_property
    def _script(self) -> Script:
        return Script(self.tokenizer.settings, self.vocabulary)

    def _sample(
        self, prompt: str, count: int, max_tokens: int, sampling: Sampling, seed: int | None
    ) -> Iterator[NDArray[np.int64]]:
        """Return an iterator of each stream's next id."""
        for name, value, least in (
            ("count", count, 1),
            ("max_tokens", max_tokens, 0),
            ("seed", seed or 0, 0),
        ):
            if operator.index(value) < least:
                raise InputError(f"{name} must be {least} or more, not {value}.")
        state = self.scorer.values([self.start(prompt)])
        steps = self.scorer.engine.sample(state, count, sampling, np.random.default_rng(seed))
        return islice(steps, min(max_tokens, sys.maxsize))


def _check_lengths(
    states: Sequence[State], others: Sequence[object] | NDArray[np.integer], kind: str
) -> None:
    if len(states) != len(others):
        raise InputError(f"There are {len(states)} states but {len(others)} {kind}.")


def _reopen(path: Path, digest: str, device: str, threads: int) -> LanguageModel:
    model = LanguageModel(path, device, threads)
    if model.file.digest != digest:
        raise ModelError(f"{path} has changed since this model was pickled.")
    return model
