"""What a model does on this machine: start-up, latency, throughput and memory."""

import time
from dataclasses import dataclass
from os import PathLike

import numpy as np
import psutil

from .model import LanguageModel
from .text.writer import Writer
from .vocabulary.ids import END, FIRST_WORD

SENTENCE_TOKENS = 20
STEPS, BEAM, BATCH_SENTENCES = 3000, 16, 1024


@dataclass(frozen=True)
class Bench:
    """Timings through the public API, on random text whose tokens follow Zipf's law."""

    device: str
    threads: int
    start_up_ms: float  # importing ONNX Runtime, loading the file and scoring one token
    step_median_us: float
    step_p99_us: float
    beam_step_us: float  # the median `step_batch` of 16 states
    batch_tokens_per_second: float
    memory_mb: float  # what the process grew by, ONNX Runtime included, when streaming
    batch_memory_mb: float  # the same, after the batches


def bench(path: str | PathLike[str], device: str = "auto", threads: int = 1) -> Bench:
    """Load a model and time it. Start-up and memory are true only in a new process."""
    clock, process = time.perf_counter, psutil.Process()
    resident, began = process.memory_info().rss, clock()
    lm = LanguageModel(path, device, threads)
    lm.finish(lm.start())
    start_up = clock() - began

    random = np.random.default_rng(0)
    weights = 1 / np.arange(1, len(lm.vocabulary) - FIRST_WORD + 1)

    def draw(*shape: int) -> list[list[int]]:
        ranks = random.choice(len(weights), shape, p=weights / weights.sum())
        return (ranks + FIRST_WORD).tolist()  # type: ignore[no-any-return]

    steps, state = [], lm.start()
    for (token,) in draw(2 * STEPS, 1):
        began = clock()
        _, state = lm.step(state, token)
        steps.append(clock() - began)
    memory = process.memory_info().rss - resident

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
        start_up_ms=start_up * 1e3,
        step_median_us=median * 1e6,
        step_p99_us=slowest * 1e6,
        beam_step_us=float(np.median(beams)) * 1e6,
        batch_tokens_per_second=float(np.median(rates)),
        memory_mb=memory / 1e6,
        batch_memory_mb=(process.memory_info().rss - resident) / 1e6,
    )
