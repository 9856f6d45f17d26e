"""lmtool beside the four stock ways, on one thread, as ratios."""

import argparse
import json
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from lmtool import LanguageModel
from lmtool.export.precision import Precision
from lmtool.runtime.lines import read_lines
from lmtool.train.batches import sentence_spans
from lmtool.train.corpus.corpus import Corpus

from . import workloads
from .comparison import Comparison, compare
from .models import timing_corpus, write_trained, write_untrained
from .stock import Stock, Way, stock_ways

BATCHES = [partial(workloads.stock_batches, rows=rows) for rows in (1, 2, 4, 8, 32)]
# Our function, the stock ones, and how many sentences to use.
WORK = {
    "step": (workloads.our_steps, [workloads.stock_steps], 300),
    "score_batch": (workloads.our_batches, BATCHES, 2400),
    "N-best lists": (workloads.our_batches, BATCHES, 3600),
    "score": (workloads.our_sentences, [workloads.stock_sentences], 300),
    "step_batch of 16": (workloads.our_beams, [workloads.stock_beams], 600),
    "predict": (workloads.our_predictions, [workloads.stock_predictions], 180),
    "generate": (workloads.our_generation, [workloads.stock_generation], 180),
}
FULL_SOFTMAX = {"cell": "lstm", "softmax": "full", "tied": False}
CHARACTER_AWARE = {"input": "characters", "tied": False, "highways": 1}
# The vocabulary, the kind of token, the precision, network settings, and the work to time.
Case = tuple[int, str, Precision, Mapping[str, object], list[str]]
CASES: dict[str, Case] = {
    "33k": (33_278, "auto", "int8", {}, list(WORK)),
    # How many bands the search for the likeliest words can skip depends on the weights.
    "33k-trained": (33_278, "auto", "int8", {"minutes": 2}, ["predict", "generate"]),
    "33k-int4": (33_278, "auto", "int4", {}, ["step", "score_batch"]),
    "10k": (10_000, "auto", "int8", {}, ["step", "score_batch"]),
    "10k-same-weights": (10_000, "auto", "int8", FULL_SOFTMAX, ["step", "score_batch", "score"]),
    "500-subwords": (500, "subword", "int8", {}, ["step", "score_batch", "score", "generate"]),
    "33k-char-aware": (33_278, "auto", "int8", CHARACTER_AWARE, ["step", "score_batch"]),
    "200k-made-up": (200_000, "auto", "int8", {}, ["step", "predict"]),
}


def held_out(corpus: Corpus, lm: LanguageModel) -> list[str]:
    """Return held-out sentences as text, with a word outside the vocabulary for each `<unk>`."""
    joiner = "" if corpus.text.marks_words else " "
    texts = [
        joiner.join(lm.vocabulary[id_] for id_ in ids[first : end - 1].tolist())
        for ids in (corpus.valid, corpus.test)
        for first, end in sentence_spans(ids)
    ]
    return [text.replace("<unk>", "unseenword").replace("▁", " ").strip() for text in texts]


def without_shared_prefixes(texts: list[str], lm: LanguageModel) -> list[str]:
    """Put a different first word before each text, going through the vocabulary."""
    words = [token for token in lm.vocabulary.tokens[4:] if token.isalpha()]
    return [f"{words[number % len(words)]} {text}" for number, text in enumerate(texts)]


def measure(
    case: Case, folder: Path, text: Path | None, nbest: Path | None, only: list[str] | None
) -> Iterator[tuple[str, Comparison]]:
    """Yield each kind of work that the case names, and its timings."""
    vocabulary, tokens, precision, settings, kinds = case
    corpus = timing_corpus(folder, vocabulary, text if vocabulary < 100_000 else None, tokens)
    write = write_trained if "minutes" in settings else write_untrained
    path = write(folder / "ours.onnx", corpus, precision, **settings)
    ways: dict[str, Way] = stock_ways(Stock(len(corpus.vocabulary), 256, 512, 1), folder)
    for kind in kinds:
        if (only and kind not in only) or (kind == "N-best lists" and nbest is None):
            continue
        ours, theirs, count = WORK[kind]
        lm = LanguageModel(path, device="cpu")
        texts = held_out(corpus, lm)[:count]
        if kind == "score_batch":
            texts = without_shared_prefixes(texts, lm)
        if kind == "N-best lists" and nbest:
            lists = map(json.loads, read_lines(nbest))
            texts = list(islice((hyp["text"] for entry in lists for hyp in entry["hyps"]), count))
        yield kind, compare(lm, ways, texts, ours, theirs)  # type: ignore[arg-type]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, help="an English corpus; without it, made-up words")
    parser.add_argument("--nbest", type=Path, help="N-best lists as JSON Lines")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--work", nargs="+", choices=WORK)
    options = parser.parse_args()
    names = ["torch fp32", "torch int8", "ORT fp32", "ORT int8"]
    print("Microseconds for a token, a sentence or a call.\n")
    print(f"| Model | Work | lmtool | {' | '.join(names)} | Ratio |\n|---|---|{'--:|' * 6}")
    for name in options.cases:
        with TemporaryDirectory() as folder:
            inputs = options.text, options.nbest, options.work
            for kind, found in measure(CASES[name], Path(folder), *inputs):
                best = [found.stock[way] for way in names]
                times = " | ".join(f"{seconds * 1e6:,.0f}" for seconds in [found.ours, *best])
                print(f"| {name} | {kind} | {times} | {found.ratio:.1f}× |", flush=True)


if __name__ == "__main__":
    main()
