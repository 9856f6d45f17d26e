"""Check CUDA against the CPU, then time it beside the CPU and the stock ways on a GPU."""

import argparse
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import NDArray

from lmtool import LanguageModel
from lmtool.export.graph.precision import Precision
from lmtool.runtime import engines
from lmtool.runtime.engines.cuda.device import Device
from lmtool.runtime.engines.cuda.engine import CudaEngine
from lmtool.runtime.engines.cuda.requirements import load_cuda
from lmtool.runtime.errors import DeviceError
from lmtool.runtime.vocabulary.ids import END
from lmtool.train.corpus.corpus import Corpus

from .cuda_peers import InOnnxRuntime, InTorch, Ours
from .cuda_training import our_speed, stock_speed
from .models import timing_corpus, write_untrained, zipf_sentences
from .stock import Stock

Shape = Mapping[str, int]

MODELS = {
    "tiny": (2_000, {"embedding": 32, "hidden": 64, "layers": 1}),
    "small": (10_000, {"embedding": 256, "hidden": 512, "layers": 1}),
    "large": (30_000, {"embedding": 512, "hidden": 2048, "layers": 2}),
}
# (embedding, hidden) of one layer, among which to look for where the GPU begins to win.
SIZES = (128, 256), (256, 512), (256, 1024), (384, 1536), (512, 2048)
TRAINING_VOCABULARY = 30_000
# For fp32, the largest difference in a token's score; for the others, in perplexity, as a share.
TOLERANCES: dict[Precision, float] = {"fp32": 1e-3, "fp16": 0.005, "int8": 0.005}
LIST_SIZE, ROUNDS, GENERATED_TOKENS = 16, 5, 20
# A way gets no more rounds once it has taken this many seconds.
PATIENCE = 0.5
OURS, MIXED, OUR_CPU, ORT = "lmtool CUDA", "with counts", "lmtool CPU", "ORT fp16"
WORKS = "step", "score", "generate"


@cache
def corpus_of(folder: Path, vocabulary: int) -> Corpus:
    """Return made-up text. Models of it never end a sentence, so all streams are equally long."""
    own = folder / str(vocabulary)
    own.mkdir(parents=True, exist_ok=True)
    made = next(own.glob("corpus-*"), None)
    corpus = timing_corpus(own, vocabulary, None) if made is None else Corpus.open(made)
    corpus.counts[END] = 0
    return corpus


def model_of(
    folder: Path,
    vocabulary: int,
    shape: Shape,
    precision: Precision = "int8",
    *,
    counts: bool = False,
) -> Path:
    path = folder / f"{'-'.join(map(str, [vocabulary, *shape.values(), counts]))}.{precision}.onnx"
    if not path.exists():
        write_untrained(path, corpus_of(folder, vocabulary), precision, counts=counts, **shape)
    return path


def open_ours(path: Path, rehearsing: bool) -> LanguageModel:
    if not rehearsing:
        lm = LanguageModel(path, "cuda")
        lm.warm_up()  # PyTorch may have started threads, beside which nothing is captured later.
        return lm
    with patch.object(engines, "_open_cuda", lambda file, _: CudaEngine(file, Device())):
        return LanguageModel(path, "cuda")


def step_scores(lm: LanguageModel, text: str) -> NDArray[np.float64]:
    state, scores = lm.start(), []
    for token in lm.tokenize(text):
        score, state = lm.step(state, token)
        scores.append(score)
    return np.array([*scores, lm.finish(state)])


def difference(ours: LanguageModel, precision: Precision) -> float:
    """Return how far streamed and batched scores are from the CPU's, as `TOLERANCES` measures."""
    cpu, texts = LanguageModel(ours.path, "cpu"), zipf_sentences(len(ours.vocabulary), 40, seed=1)
    streamed = [step_scores(ours, text) - step_scores(cpu, text) for text in texts]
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


def inputs(work: str, corpus: Corpus, rows: int, *, brief: bool) -> list[Any]:
    """Return what each round of `work` is given. To be `brief`, fewer steps follow each other."""
    if work == "score":
        return [nbest_lists(len(corpus.vocabulary), rows, seed) for seed in range(ROUNDS)]
    if work == "generate":
        return [(2 if brief else GENERATED_TOKENS, rows)] * ROUNDS
    steps = 2 if brief else max(4, 256 // rows)
    places = np.arange(ROUNDS * rows * (1 + steps)).reshape(ROUNDS, -1, rows)
    return list(corpus.train.take(places, mode="wrap").astype(np.int64))


def microseconds(work: Callable[[Any], int], rounds: list[Any], *, warm: bool = True) -> float:
    """Return the median time of a unit of work. To `warm` up, each round runs once before."""
    times: list[float] = []
    spent = 0.0
    for given in rounds:
        if warm:
            work(given)
        began = time.perf_counter()
        units = work(given)
        seconds = time.perf_counter() - began
        times.append(seconds / units * 1e6)
        if (spent := spent + seconds) > PATIENCE:
            break
    return median(times)


def stock_peers(
    stock: Stock, lm: LanguageModel, rehearsing: bool
) -> Iterator[tuple[str, InOnnxRuntime | InTorch]]:
    yield ORT, InOnnxRuntime(stock, lm, "cpu" if rehearsing else "cuda")
    if rehearsing:
        yield "torch fp32", InTorch(stock, lm, "cpu", torch.float32, graphs=False)
    elif torch.cuda.is_available():
        torch.set_float32_matmul_precision("high")
        for name, dtype in ("fp32", torch.float32), ("fp16", torch.float16):
            yield f"torch {name}", InTorch(stock, lm, "cuda", dtype, graphs=False)
        yield "torch fp16, graph", InTorch(stock, lm, "cuda", torch.float16, graphs=True)


def report(peers: Mapping[str, Any], corpus: Corpus, batches: list[int]) -> None:
    print(
        "\nMicroseconds a token, or for `score` a hypothesis. The ratio is the fastest stock way's"
    )
    print("time over lmtool CUDA's.\n")
    print(f"| Work | Batch | {' | '.join(peers)} | Ratio |\n|---|{'--:|' * (len(peers) + 2)}")
    for work, rows in product(WORKS, batches):
        times = {}
        for name, peer in peers.items():
            # These take seconds on the largest batch, on the host.
            brief = name in (MIXED, OUR_CPU) and rows > 256
            rounds = inputs(work, corpus, rows, brief=brief)
            try:
                times[name] = microseconds(
                    getattr(peer, work), rounds, warm=not (brief and name == OUR_CPU)
                )
            except torch.OutOfMemoryError:
                times[name] = math.inf
        best = min(found for name, found in times.items() if name not in (OURS, MIXED, OUR_CPU))
        cells = " | ".join(map(figure, times.values()))
        print(f"| {work} | {rows:,} | {cells} | {best / times[OURS]:.2g}× |", flush=True)


def figure(value: float) -> str:
    return f"{value:,.{2 if value < 1 else 1 if value < 10 else 0}f}"


def measure(name: str, folder: Path, batches: list[int], rehearsing: bool) -> bool:
    """Print one model's table; return whether its scores matched the CPU's."""
    vocabulary, shape = MODELS[name]
    print(f"\n## {name}: {vocabulary:,} words, {shape}\n")
    matched = True
    for precision, tolerance in TOLERANCES.items():
        ours = open_ours(model_of(folder, vocabulary, shape, precision), rehearsing)
        found = difference(ours, precision)
        matched &= found <= tolerance
        verdict = "within" if found <= tolerance else "FAILS its limit of"
        print(f"{precision} differs from the CPU by {found:.2g}: {verdict} {tolerance}", flush=True)

    cpu = LanguageModel(ours.path, "cpu")
    stock = stock_peers(Stock(vocabulary, **shape), cpu, rehearsing)
    mixed = open_ours(model_of(folder, vocabulary, shape, counts=True), rehearsing)
    peers = {OURS: Ours(ours), MIXED: Ours(mixed), OUR_CPU: Ours(cpu), **dict(stock)}
    report(peers, corpus_of(folder, vocabulary), batches)
    return matched


def report_sizes(folder: Path, rehearsing: bool) -> None:
    print("\n## Where the GPU wins\n\nThe CPU's time over CUDA's, at 10,000 words.\n")
    columns = list(product(WORKS, (1, 16)))
    titles = " | ".join(f"{work}, {rows}" for work, rows in columns)
    print(f"| Layer | Weights | {titles} |\n|---|{'--:|' * (1 + len(columns))}")
    for embedding, hidden in SIZES[: 1 if rehearsing else None]:
        path = model_of(folder, 10_000, {"embedding": embedding, "hidden": hidden, "layers": 1})
        ways, cells = (
            (Ours(lm := LanguageModel(path, "cpu")), Ours(open_ours(path, rehearsing))),
            [],
        )
        for work, rows in columns:
            rounds = inputs(work, corpus_of(folder, 10_000), rows, brief=False)
            cpu, cuda = (microseconds(getattr(way, work), rounds) for way in ways)
            cells.append(f"{cpu / cuda:.1f}×")
        weights = engines.recurrent_weights(lm.file.header) / 1e6
        print(f"| {embedding}, {hidden:,} | {weights:.1f}M | {' | '.join(cells)} |", flush=True)


def report_training(folder: Path, names: list[str], device: str) -> None:
    print(f"\n## Training\n\nTokens a second, at {TRAINING_VOCABULARY:,} words.\n")
    print("| Layers | Batch | lmtool | Stock | Ratio |\n|---|--:|--:|--:|--:|")
    corpus = corpus_of(folder, TRAINING_VOCABULARY)
    for name, rows in product(names, (64, 256) if device == "cuda" else (1,)):
        task = corpus, MODELS[name][1], rows, 60, device
        own, stock = our_speed(*task), stock_speed(*task)
        print(
            f"| {name} | {rows} × 35 | {own:,.0f} | {stock:,.0f} | {own / stock:.1f}× |", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["small", "large"])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 16, 256, 4096])
    parser.add_argument("--folder", type=Path, help="keep the models here, for the next run")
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
    with TemporaryDirectory() as temporary:
        folder = options.folder or Path(temporary)
        matches = [measure(n, folder, options.batches, options.rehearse) for n in options.models]
        report_sizes(folder, options.rehearse)
        if options.rehearse or torch.cuda.is_available():
            report_training(folder, options.models, "cpu" if options.rehearse else "cuda")
    if not all(matches):
        sys.exit("CUDA's scores differ from the CPU's, so these times mean nothing.")


if __name__ == "__main__":
    main()
