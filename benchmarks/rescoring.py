"""Error rates after rescoring N-best lists, beside KenLM under the same features and tuner.

    python -m benchmarks.rescoring model.onnx tuning.jsonl test.jsonl --kenlm model.klm

The weights are tuned on the first lists and the second are reported. The tuning lists are also
reported, by cross-validation. Given one file, it tunes on each half and reports the other.
"""

import argparse
import math
import time
from collections.abc import Collection, Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmtool import LanguageModel
from lmtool.runtime.asr import Utterance, Weights, read_nbest
from lmtool.runtime.asr.error_rates import count_errors
from lmtool.runtime.asr.hotwords import Hotwords
from lmtool.runtime.asr.rescoring.features import Features
from lmtool.runtime.asr.rescoring.rescorer import TUNED, Recording
from lmtool.runtime.asr.rescoring.tuning import tune
from lmtool.runtime.asr.rescoring.weights import COLUMNS, MODEL_WEIGHTS
from lmtool.runtime.asr.transcripts import UNKNOWN_COST, spoken
from lmtool.runtime.chunks import chunks

from .tables import print_table

FOLDS = 5
RESAMPLES = 2000
FREE_WEIGHTS = {
    "Every feature": TUNED,
    "Every feature but rare words": [name for name in TUNED if name != "rare_word_bonus"],
    "Model weights and length only": (*MODEL_WEIGHTS, "length_bonus"),
    "The same without bigrams": ("lm_weight", "counts_weight", "length_bonus"),
    "One model weight and length": ("lm_weight", "length_bonus"),
    "Every feature, with the model's weights at zero": [n for n in TUNED if n not in MODEL_WEIGHTS],
}


class Scored(NamedTuple):
    """One utterance's list."""

    features: NDArray[np.float64]
    errors: NDArray[np.int64]
    words: int


def measure(lm: LanguageModel, utterances: list[Utterance], carry: bool) -> list[Scored]:
    """Return the lists as `lmtool rescore` sees them."""
    features, lists = Features(lm, Hotwords(lm, ())), []
    recording = Recording(lm, carry)
    for batch in chunks(utterances, lambda own: len(own.hypotheses), 5000):
        rows = features.measure([(own, recording.state_before(own)) for own in batch]).features
        for utterance in batch:
            texts, reference = [own.text for own in utterance.hypotheses], utterance.reference or ""
            errors = np.array(count_errors(features.split, reference, texts))
            lists.append(Scored(rows[: len(texts)], errors, len(features.split(reference))))
            rows = rows[len(texts) :]
    return lists


def with_kenlm(
    peer: Any, lm: LanguageModel, utterances: list[Utterance], lists: list[Scored]
) -> Iterator[Scored]:
    """Yield the lists with KenLM's scores and bigrams in place of ours. Other features stay."""

    @cache
    def bigram(before: str, token: str) -> float:
        return float(list(peer.full_scores(f"{before} {token}", bos=False, eos=False))[1][0])

    for utterance, own in zip(utterances, lists, strict=True):
        features = own.features.copy()
        features[:, COLUMNS["counts_weight"]] = 0
        for row, hypothesis in zip(features, utterance.hypotheses, strict=True):
            tokens = lm.tokenize(spoken(hypothesis.text))
            scores = list(peer.full_scores(" ".join(tokens)))
            bigrams = sum(map(bigram, ["<s>", *tokens], [*tokens, "</s>"]))
            unknown = sum(oov for _, _, oov in scores)
            log_prob = math.log(10) * sum(score for score, _, _ in scores)
            row[COLUMNS["lm_weight"]] = log_prob - UNKNOWN_COST * unknown
            row[COLUMNS["bigram_weight"]] = math.log(10) * bigrams - UNKNOWN_COST * unknown
            row[COLUMNS["unknown_penalty"]] = -unknown
        yield own._replace(features=features)


def errors_after(tuning: list[Scored], test: list[Scored], free: Collection[str]) -> list[int]:
    """Return each test utterance's errors under the weights that suit `tuning`."""
    useful = [own for own in tuning if np.ptp(own.errors)]
    weights = tune([o.features for o in useful], [o.errors for o in useful], Weights(0), free)
    return [own.errors[(own.features * weights.vector()).sum(1).argmax()] for own in test]


def cross_validated(lists: list[Scored], free: Collection[str], folds: int) -> list[int]:
    """Cut the lists into runs, which keeps most speakers whole, and tune on all runs but one."""
    cuts = [len(lists) * fold // folds for fold in range(folds + 1)]
    return [
        errors
        for first, end in pairwise(cuts)
        for errors in errors_after(lists[:first] + lists[end:], lists[first:end], free)
    ]


def rows(systems: dict[str, list[list[Scored]]]) -> Iterator[list[str]]:
    """Yield the table's rows, from each system's tuning lists and perhaps its test lists."""
    ours = systems["lmtool"]
    words = [sum(own.words for own in lists) for lists in ours]

    def row(name: str, system: str, errors: list[list[int]], beside: str = "") -> list[str]:
        rates = (f"{100 * sum(own) / total:.2f}" for own, total in zip(errors, words, strict=True))
        return [name, system, *rates, beside]

    first = [[own.errors[own.features[:, 0].argmax()] for own in lists] for lists in ours]
    yield row("First pass", "", first)
    for name, free in FREE_WEIGHTS.items():
        own_errors: list[int] = []
        for system, (tuning, *tests) in systems.items():
            errors = [cross_validated(tuning, free, FOLDS if tests else 2)]
            errors += [errors_after(tuning, test, free) for test in tests]
            if system == "lmtool":
                own_errors = errors[-1]
                yield row(name, system, errors)
            elif "lm_weight" in free:
                yield row(name, system, errors, interval(errors[-1], own_errors, words[-1]))
    yield row("Oracle", "", [[own.errors.min() for own in lists] for lists in ours])


def interval(theirs: list[int], ours: list[int], words: int) -> str:
    """Return a 95% paired bootstrap interval for our lead, in points."""
    leads, counts = np.unique(np.subtract(theirs, ours), return_counts=True)
    draws = np.random.default_rng(0).multinomial(len(ours), counts / len(ours), RESAMPLES)
    return "{:.2f} to {:.2f}".format(*np.percentile(100 * draws @ leads / words, [2.5, 97.5]))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.rescoring", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("tuning", type=Path, help="N-best lists with references")
    parser.add_argument("test", type=Path, nargs="?", help="other lists of the same recogniser")
    parser.add_argument("--kenlm", type=Path, help="KenLM's model of the same training text")
    parser.add_argument("--carry-context", action="store_true", help="lmtool alone can use it")
    options = parser.parse_args()
    lm = LanguageModel(options.model, "cpu")
    paths = list(filter(None, (options.tuning, options.test)))
    files = [
        [own for own in read_nbest(path) if own.hypotheses and own.reference is not None]
        for path in paths
    ]
    began = time.process_time()
    systems = {"lmtool": [measure(lm, utterances, options.carry_context) for utterances in files]}
    seconds, models = time.process_time() - began, [options.model]
    if options.kenlm:
        import kenlm

        peer = kenlm.Model(str(options.kenlm))
        pairs = zip(files, systems["lmtool"], strict=True)
        systems["KenLM"] = [list(with_kenlm(peer, lm, *pair)) for pair in pairs]
        models.append(options.kenlm)
    names = [path.name.partition(".")[0] for path in paths]
    names[0] += ", cross-validated"
    headings = ["Tuned", "Model", *names, "lmtool's lead, 95% interval"]
    print_table("Errors after rescoring, %", headings, rows(systems), words=2)
    print("\n" + "; ".join(f"{path.name}: {path.stat().st_size / 1e6:.1f} MB" for path in models))
    hypotheses = sum(len(own.hypotheses) for utterances in files for own in utterances)
    print(
        f"lmtool measured {hypotheses:,} hypotheses and their errors in {seconds:.1f} CPU seconds."
    )


if __name__ == "__main__":
    main()
