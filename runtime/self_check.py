"""Checking every kind of call against the scores that export stored in the model file.

This is how a user finds out that a processor, a GPU or a build of ONNX Runtime computes wrongly.
"""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import DeviceError
from .files.model_file import ModelFile
from .model import LanguageModel
from .state import State
from .text.writer import Writer
from .vocabulary.ids import END, FIRST_WORD

SECTION = "expected"
ROWS, STEPS, TOP, GENERATED = 8, 12, 5, 5
# The most that a call may be off by, in nats a token on average. Processors round differently,
# which quantisation magnifies. A GPU computes in half floats, and quantises no activations.
CPU_TOLERANCES = {"fp32": 1e-3, "fp16": 1e-3, "int8": 0.1, "int4": 0.1}
GPU_TOLERANCES = {"fp32": 1e-3, "fp16": 0.02, "int8": 0.25, "int4": 0.25}


@dataclass(frozen=True)
class Expected:
    """What the exporting machine computed for random tokens. None of it is from the corpus."""

    ids: list[list[int]]  # [ROWS, STEPS] Each row is a text.
    log_probs: list[list[float]]  # of each of those ids
    top: list[list[float]]  # [ROWS, TOP] the best log-probabilities after each row
    words: list[float]  # the log-probability of the word that `predict` gives there
    texts: list[str]  # the rows as they are written
    scores: list[float]  # of those texts


def sample_ids(random: "np.random.Generator", size: int, *shape: int) -> NDArray[np.int64]:
    """Draw words of a vocabulary of `size` tokens by Zipf's law, which reaches every band."""
    ranks = (size - FIRST_WORD + 1) ** random.random(shape)
    ids: NDArray[np.int64] = np.minimum(ranks.astype(np.int64) + END, size - 1)
    return ids


def expected_scores(file: ModelFile) -> dict[str, Any]:
    """Return what export stores as `SECTION`, given the file as it is without that."""
    lm = LanguageModel(file, "cpu")
    ids = sample_ids(np.random.default_rng(0), len(lm.vocabulary), ROWS, STEPS).tolist()
    log_probs, states = _step(lm, ids)
    writers = (Writer(lm.tokenizer.settings, lm.vocabulary).write for _ in ids)
    texts = ["".join(map(write, row)) for write, row in zip(writers, ids, strict=True)]

    def rounded(values: ArrayLike) -> Any:
        return np.round(np.asarray(values, np.float64), 5).tolist()

    expected = Expected(
        ids=ids,
        log_probs=rounded(log_probs),
        top=rounded(-np.sort(-lm.log_probs_batch(states)[:, END:])[:, :TOP]),
        words=rounded(_predicted(lm, states)),
        texts=texts,
        scores=rounded([lm.score(text) for text in texts]),
    )
    return asdict(expected)


def check(lm: LanguageModel) -> dict[str, float]:
    """Return each call's error in nats a token, or raise `DeviceError` if one is too large.

    A file that has no stored scores is compared with this machine's CPU.
    """
    file = lm.file
    with file.interpreting():
        expected = Expected(**file.json(SECTION) if SECTION in file else expected_scores(file))
    errors = {name: float(np.mean(np.abs(error))) for name, error in _errors(lm, expected)}
    limit = (CPU_TOLERANCES if lm.device == "cpu" else GPU_TOLERANCES)[file.header.precision]
    if wrong := [f"{name} by {error:.2g}" for name, error in errors.items() if not error <= limit]:
        advice = "Use --device cpu" if lm.device != "cpu" else "Try another ONNX Runtime version"
        raise DeviceError(
            f"{file.name} gives WRONG SCORES on {lm.device}. These calls are off by more than "
            f"{limit:g} nats a token: {', '.join(wrong)}. {advice} or a file of another "
            "--precision, and please report this with the name of the hardware."
        )
    return errors


def _step(lm: LanguageModel, ids: list[list[int]]) -> tuple[NDArray[np.float64], list[State]]:
    """Return the log-probabilities [ROWS, STEPS] that `step` gives, and each row's last state."""
    log_probs, states = np.empty(np.shape(ids)), [lm.start()] * len(ids)
    for (row, column), token in np.ndenumerate(ids):
        log_probs[row, column], states[row] = lm.step(states[row], int(token))
    return log_probs, states


def _predicted(lm: LanguageModel, states: list[State]) -> list[float]:
    return [sum(word.log_prob for word in lm.predict(state, 1)) for state in states]


def _errors(lm: LanguageModel, expected: Expected) -> Iterator[tuple[str, ArrayLike]]:
    """Yield the name of each kind of call, and how far each of its answers is off."""
    ids, rows = np.array(expected.ids), np.arange(len(expected.ids))
    log_probs, states = _step(lm, expected.ids)
    yield "step", log_probs - expected.log_probs

    beam, streams = [lm.start()] * len(ids), lm.streams(len(ids))
    found: dict[str, list[ArrayLike]] = {}
    for tokens in ids.T:
        answers: dict[str, ArrayLike] = {}
        # `step_batch` comes first, so that it is the one to feed the states.
        answers["step_batch"], after = lm.step_batch(beam, tokens)
        answers["log_probs"] = [lm.log_probs(beam[row])[tokens[row]] for row in rows]
        answers["log_probs_batch"] = lm.log_probs_batch(beam)[rows, tokens]
        answers["candidates"] = lm.log_probs_batch(beam, tokens[:, None])[:, 0]
        answers["streams.log_probs"] = streams.log_probs(tokens)[rows, rows]
        streams.select(rows[::-1])
        answers["streams.step"] = streams.step(tokens[::-1])[::-1]
        streams.select(rows[::-1])
        for name, values in answers.items():
            found.setdefault(name, []).append(values)
        beam = after
    for name, columns in found.items():
        yield name, np.transpose(np.array(columns)) - expected.log_probs

    top, top_ids = streams.top(TOP)
    yield "streams.top", [top - expected.top, lm.log_probs_batch(states, top_ids) - expected.top]
    yield "predict", np.subtract(_predicted(lm, states), expected.words)

    texts = expected.texts
    lengths = [len(lm.tokenize(text)) + 1 for text in texts]
    calls: dict[str, Callable[[], ArrayLike]] = {
        "score": lambda: [lm.score(text) for text in texts],
        "score_batch": lambda: lm.score_batch(texts),
        "token_scores": lambda: [sum(own.log_prob for own in lm.token_scores(t)) for t in texts],
    }
    for name, call in calls.items():
        yield name, np.subtract(call(), expected.scores) / lengths
    regrets = _regrets(lm)
    written = "".join(lm.generate(max_tokens=GENERATED, temperature=0))
    yield "generate", regrets.get(written, np.inf)
    batch = lm.generate_batch(count=3, max_tokens=GENERATED, temperature=0)
    yield "generate_batch", [regrets.get(text, np.inf) for text in batch]


def _regrets(lm: LanguageModel) -> dict[str, float]:
    """Return the texts near the greedy one, and how far their tokens are below the best on average.

    No text is stored, as another machine may rightly take the other of two tokens that nearly tie.
    """
    regrets: dict[str, float] = {}

    def extend(ids: list[int], state: State, regret: float) -> None:
        if len(ids) == GENERATED or END in ids:
            text = "".join(map(Writer(lm.tokenizer.settings, lm.vocabulary).write, ids))
            regrets[text] = min(regret / len(ids), regrets.get(text, np.inf))
            return
        log_probs = lm.log_probs(state)
        for token in (np.argpartition(-log_probs[END:], 1)[:2] + END).tolist():
            below = log_probs[END:].max() - log_probs[token]
            extend([*ids, token], lm.step(state, token)[1], regret + float(below))

    extend([], lm.start(), 0)
    return regrets
