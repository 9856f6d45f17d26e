"""What a model does on this machine: its correctness, start-up, latency, throughput and memory."""

import time
from dataclasses import dataclass
from os import PathLike
from typing import Literal

import numpy as np
import psutil

from .model import LanguageModel
from .self_check import SECTION, check, sample_ids
from .text.writer import Writer
from .vocabulary.ids import END

SENTENCE_TOKENS = 20
STEPS, BEAM, BATCH_SENTENCES = 3000, 16, 1024


@dataclass(frozen=True)
class Bench:
    """Timings through the public API, on random text whose tokens follow Zipf's law."""

    device: str
    threads: int
    errors: dict[str, float]  # by call: nats a token from the expected scores
    expected_from: Literal["export", "this CPU"]  # the latter for a file that stores none
    start_up_ms: float  # importing ONNX Runtime, loading the file and scoring one token
    step_median_us: float
    step_p99_us: float
    beam_step_us: float  # the median `step_batch` of 16 states
    batch_tokens_per_second: float
    memory_mb: float  # what the process grew by, ONNX Runtime included, when streaming
    batch_memory_mb: float  # the same, after the batches


def bench(path: str | PathLike[str], device: str = "auto", threads: int = 1) -> Bench:
    """Load a model, check its scores and time it.

    Start-up and memory are true only in a new process.
    """
    clock, process = time.perf_counter, psutil.Process()
    resident, began = process.memory_info().rss, clock()
    lm = LanguageModel(path, device, threads)
    lm.finish(lm.start())
    start_up = clock() - began

    random = np.random.default_rng(0)

    def draw(*shape: int) -> list[list[int]]:
        return sample_ids(random, len(lm.vocabulary), *shape).tolist()  # type: ignore[no-any-return]

    steps, state = [], lm.start()
    for (token,) in draw(2 * STEPS, 1):
        began = clock()
        _, state = lm.step(state, token)
        steps.append(clock() - began)
    memory = process.memory_info().rss - resident
    errors = check(lm)  # Only now, as its batches would count as the memory of streaming.

    beams, states = [], [lm.start()] * BEAM
    for tokens in draw(STEPS // BEAM, BEAM):
        began = clock()
        _, states = lm.step_batch(states, tokens)
        beams.append(clock() - began)

    rates = []
    for _ in range(3):
        texts = [
            "".join(map(Writer(lm.tokenizer.settings, lm.vocabulary).write, [*ids, END]))
            for ids in draw(BATCH_SENTENCES, SENTENCE_TOKENS)
        ]
        began = clock()
        lm.score_batch(texts)
        seconds = clock() - began
        rates.append(sum(len(lm.tokenize(text)) + 1 for text in texts) / seconds)

    median, slowest = np.percentile(steps[STEPS:], [50, 99]).tolist()
    return Bench(
        device=lm.device,
        threads=threads,
        errors=errors,
        expected_from="export" if SECTION in lm.file else "this CPU",
        start_up_ms=start_up * 1e3,
        step_median_us=median * 1e6,
        step_p99_us=slowest * 1e6,
        beam_step_us=float(np.median(beams)) * 1e6,
        batch_tokens_per_second=float(np.median(rates)),
        memory_mb=memory / 1e6,
        batch_memory_mb=(process.memory_info().rss - resident) / 1e6,
    )
