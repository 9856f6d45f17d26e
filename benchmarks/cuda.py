"""Check CUDA against the CPU, then time it beside the CPU and the stock ways on a GPU."""

import argparse
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from lmtool import LanguageModel
from lmtool.export.precision import Precision
from lmtool.runtime.engines.cuda.device import Device
from lmtool.runtime.engines.cuda.engine import CudaEngine
from lmtool.runtime.engines.cuda.requirements import PROVIDER, load_cuda
from lmtool.runtime.errors import DeviceError
from lmtool.train.corpus.corpus import Corpus

from .cuda_peers import InOnnxRuntime, InTorch, Ours
from .cuda_training import our_speed, stock_speed
from .models import timing_corpus, write_untrained, zipf_sentences
from .stock import Stock, export_stock

MODELS = {
    "tiny": (2_000, {"embedding": 32, "hidden": 64, "layers": 1}),
    "small": (10_000, {"embedding": 256, "hidden": 512, "layers": 1}),
    "large": (30_000, {"embedding": 512, "hidden": 2048, "layers": 2}),
}
# For fp32, the largest difference in a token's score; for the others, in perplexity, as a share.
TOLERANCES: dict[Precision, float] = {"fp32": 1e-3, "fp16": 0.005, "int8": 0.005}
LIST_SIZE, ROUNDS = 16, 5
# A way gets no more rounds once it has taken this many seconds.
PATIENCE = 5.0
OURS, OUR_CPU = "lmtool CUDA", "lmtool CPU"


def open_ours(path: Path, rehearsing: bool) -> LanguageModel:
    lm = LanguageModel(path, "cpu" if rehearsing else "cuda")
    if rehearsing:
        lm.scorer.engine = CudaEngine(lm.file, Device())
    return lm


def difference(ours: LanguageModel, precision: Precision) -> float:
    """Return how far streamed and batched scores are from the CPU's, as `TOLERANCES` measures."""
    cpu, texts = LanguageModel(ours.path, "cpu"), zipf_sentences(len(ours.vocabulary), 100, seed=1)
    streamed = [
        [ours_score.log_prob - cpu_score.log_prob for ours_score, cpu_score in pairs]
        for pairs in (zip(ours.token_scores(t), cpu.token_scores(t), strict=True) for t in texts)
    ]
    lengths, batched = np.array(list(map(len, streamed))), ours.score_batch(texts)
    batched -= cpu.score_batch(texts)
    if precision == "fp32":
        return float(np.abs(np.concatenate([*streamed, batched / lengths])).max())
    totals = np.array([sum(map(sum, streamed)), batched.sum()])
    return float(np.abs(np.expm1(totals / lengths.sum())).max())


def nbest_lists(vocabulary: int, count: int, seed: int) -> list[str]:
    """Return hypotheses in lists, each a sentence of the list's own with one word changed."""
    random, sentences = np.random.default_rng(seed), zipf_sentences(vocabulary, count + 1, seed)
    hypotheses = []
    for number in range(count):
        words = sentences[number // LIST_SIZE].split()
        words[random.integers(len(words))] = sentences[number + 1].split()[0]
        hypotheses.append(" ".join(words))
    return hypotheses


def inputs(work: str, corpus: Corpus, rows: int) -> list[Any]:
    """Return what each round of `work` is given."""
    if work == "score":
        return [nbest_lists(len(corpus.vocabulary), rows, seed) for seed in range(ROUNDS)]
    if work == "generate":
        return [rows] * ROUNDS
    places = np.arange(ROUNDS * rows * (1 + max(4, 256 // rows))).reshape(ROUNDS, -1, rows)
    return list(corpus.train.take(places, mode="wrap").astype(np.int64))


def microseconds(work: Callable[[Any], int], rounds: list[Any]) -> float:
    """Return the median time of a token. Each round runs once before, to capture its shapes."""
    times, deadline = [], time.perf_counter() + PATIENCE
    for given in rounds:
        work(given)
        began = time.perf_counter()
        tokens = work(given)
        times.append((time.perf_counter() - began) / tokens * 1e6)
        if time.perf_counter() > deadline:
            break
    return median(times)


def stock_peers(
    stock: Stock, lm: LanguageModel, folder: Path, rehearsing: bool
) -> Iterator[tuple[str, InOnnxRuntime | InTorch]]:
    export_stock(stock.eval(), folder / "stock.onnx")
    provider = "CPUExecutionProvider" if rehearsing else PROVIDER
    yield "ORT", InOnnxRuntime(stock, folder / "stock.onnx", lm, provider)
    if rehearsing:
        yield "torch fp32", InTorch(stock, lm, "cpu", torch.float32, graphs=False)
    elif torch.cuda.is_available():
        torch.set_float32_matmul_precision("high")
        for name, dtype in ("fp32", torch.float32), ("fp16", torch.float16):
            yield f"torch {name}", InTorch(stock, lm, "cuda", dtype, graphs=False)
        yield "torch fp16, graph", InTorch(stock, lm, "cuda", torch.float16, graphs=True)


def report(peers: Mapping[str, Any], corpus: Corpus, batches: list[int]) -> None:
    print("\nMicroseconds a token. The ratio is the fastest stock way's time over lmtool CUDA's.\n")
    print(f"| Work | Batch | {' | '.join(peers)} | Ratio |\n|---|{'--:|' * (len(peers) + 2)}")
    for work in "step", "score", "generate":
        for rows in batches:
            rounds, times = inputs(work, corpus, rows), {}
            for name, peer in peers.items():
                try:
                    times[name] = microseconds(getattr(peer, work), rounds)
                except torch.OutOfMemoryError:
                    times[name] = math.inf
            best = min(found for name, found in times.items() if name not in (OURS, OUR_CPU))
            cells = " | ".join(f"{found:,.2f}" for found in times.values())
            print(f"| {work} | {rows} | {cells} | {best / times[OURS]:.1f}× |", flush=True)


def report_training(corpus: Corpus, shape: Mapping[str, int], device: str) -> None:
    print(
        "\nTraining, in tokens a second.\n\n| Batch | lmtool | Stock | Ratio |\n|--:|--:|--:|--:|"
    )
    for rows in (64, 256) if device == "cuda" else (4,):
        own, stock = (speed(corpus, shape, rows, 60, device) for speed in (our_speed, stock_speed))
        print(f"| {rows} × 35 | {own:,.0f} | {stock:,.0f} | {own / stock:.1f}× |", flush=True)


def measure(name: str, folder: Path, batches: list[int], rehearsing: bool) -> bool:
    """Print one model's tables; return whether its scores matched the CPU's."""
    vocabulary, shape = MODELS[name]
    print(f"\n## {name}: {vocabulary:,} words, {shape}\n")
    corpus, matched = timing_corpus(folder, vocabulary, None), True
    for precision, tolerance in TOLERANCES.items():
        path = write_untrained(folder / f"{precision}.onnx", corpus, precision, **shape)
        found = difference(open_ours(path, rehearsing), precision)
        matched &= found <= tolerance
        verdict = "within" if found <= tolerance else "FAILS its limit of"
        print(f"{precision} differs from the CPU by {found:.2g}: {verdict} {tolerance}", flush=True)

    cpu = LanguageModel(folder / "int8.onnx", "cpu")
    ours = {OURS: Ours(open_ours(cpu.path, rehearsing)), OUR_CPU: Ours(cpu)}
    stock = stock_peers(Stock(vocabulary, **shape), cpu, folder, rehearsing)
    report({**ours, **dict(stock)}, corpus, batches)
    if rehearsing or torch.cuda.is_available():
        report_training(corpus, shape, "cpu" if rehearsing else "cuda")
    return matched


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["small", "large"])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 16, 256, 4096])
    parser.add_argument("--rehearse", action="store_true", help="run the same code on the CPU")
    options = parser.parse_args()
    if options.rehearse:
        print("A rehearsal on the CPU: these times say nothing about a GPU.")
    else:
        try:
            load_cuda(0)
        except DeviceError as error:
            sys.exit(str(error))
        missing = "PyTorch sees no GPU, so its columns and training are left out."
        print(torch.cuda.get_device_name() if torch.cuda.is_available() else missing)
    matched = True
    for name in options.models:
        with TemporaryDirectory() as folder:
            matched &= measure(name, Path(folder), options.batches, options.rehearse)
    if not matched:
        sys.exit("CUDA's scores differ from the CPU's, so these times mean nothing.")


if __name__ == "__main__":
    main()
