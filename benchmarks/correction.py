"""Slips fixed, right words changed and the time for a word, beside symspellpy.

    python -m benchmarks.correction model.onnx dev.tsv
    python -m benchmarks.correction model.onnx held-out.txt --slips slips.tsv --fit

A row of dev.tsv is the context, the typed word and the intended word, with tabs between them. With
--slips, whose rows are a typed and an intended word, such rows are made from the lines of a text.
Case is ignored. "Unasked" counts only what `Completer.autocorrect` is sure enough to replace.
"""

import argparse
import json
import random
import re
import time
from collections import Counter
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

import numpy as np

from lmtool import LanguageModel
from lmtool.runtime.ime import Completer
from lmtool.runtime.prediction.correction import Corrector, Keys
from lmtool.runtime.prediction.correction_costs import Costs, Keyboard

Row = tuple[str, str, str]
Correct = Callable[[str, str], str]  # from the context and a word to its correction
RIVALS = 10  # guesses that the fit keeps for each word
SAFE_LEAD = 6  # nats; the fit learns nothing from an intended word that is so far ahead
MOST_CHANGED = 0.003  # the share of right words that `Costs.caution` lets be changed
UNKNOWN_WORDS_WEIGHT = 4  # Users' text has more of them than the corpus's held-out part has.
RARE = 5000  # a rank in the vocabulary
WORD = re.compile(r"(?<!\S)[A-Za-z]{1,24}(?![\w'’])")


def read_rows(path: Path) -> list[list[str]]:
    return [line.split("\t") for line in path.read_text("utf-8-sig").splitlines() if line.strip()]


def words_of(text: str) -> list[tuple[str, str]]:
    """Return each plain word, after the text before it."""
    return [(text[: match.start()], match[0]) for match in WORD.finditer(text)]


def make_rows(text: Path, slips: Path, count: int, seed: int) -> list[Row]:
    """Put a slip of one word into each of some lines."""
    typed_for: dict[str, list[str]] = {}
    for typed, meant in read_rows(slips):
        typed_for.setdefault(meant, []).append(typed)
    chance, rows = random.Random(seed), []
    lines = text.read_text("utf-8-sig").splitlines()
    for line in chance.sample(lines, len(lines)):
        if words := [pair for pair in words_of(line.strip()) if pair[1].lower() in typed_for]:
            # A longer word has more keys to slip on.
            ((context, meant),) = chance.choices(words, [len(word) for _, word in words])
            rows.append((context, chance.choice(typed_for[meant.lower()]), meant.lower()))
    return rows[:count]


def correctors(lm: LanguageModel) -> dict[str, Correct]:
    from symspellpy import SymSpell, Verbosity

    completer, peer = Completer(lm), SymSpell(max_dictionary_edit_distance=2)
    peer.load_dictionary(str(files("symspellpy") / "frequency_dictionary_en_82_765.txt"), 0, 1)

    def unasked(context: str, word: str) -> str:
        found = completer.autocorrect(context + word)
        return found.text if found else word

    return {
        "lmtool": lambda context, word: completer.correct(word, context)[0].text,
        "lmtool, unasked": unasked,
        "symspellpy": lambda _, word: (
            peer.lookup(word.lower(), Verbosity.TOP, 2, include_unknown=True)[0].term
        ),
    }


def measure(lm: LanguageModel, correct: Correct, rows: list[Row]) -> dict[str, float]:
    fixed = spoiled = changed = 0
    seconds = []
    correct("", "warm")
    for context, typed, meant in rows:
        lm.complete(context, 1)  # A keyboard has read the context by the time that a word ends.
        began = time.thread_time()
        found = correct(context, typed).lower()
        seconds.append(time.thread_time() - began)
        fixed += found == meant.lower()
        spoiled += found not in (meant.lower(), typed.lower())
        changed += correct(context, meant).lower() != meant.lower()
    median, slow = np.percentile(seconds, [50, 99]) * 1000
    return {
        "slips_fixed": round(100 * fixed / len(rows), 1),
        "slips_made_another_word": round(100 * spoiled / len(rows), 1),
        "right_words_changed": round(100 * changed / len(rows), 2),
        "median_ms": round(median, 3),
        "99th_percentile_ms": round(slow, 3),
    }


def completed(lm: LanguageModel, rows: list[Row]) -> dict[str, float]:
    """Return how often the intended word is offered before the last key, after a slip."""
    completer = Completer(lm)
    found = [
        meant.lower() in [text.lower() for text, _ in completer.complete(context + typed[:-1], 3)]
        for context, typed, meant in rows
        if len(typed) > 3 and not meant.lower().startswith(typed[:-1].lower())
    ]
    return {"prefixes_with_a_slip": len(found), "among_three": round(100 * np.mean(found), 1)}


def fit(lm: LanguageModel, rows: list[Row]) -> Costs:
    """Return the costs under which the intended words are likeliest, made cautious.

    A score is linear in the costs while its cheapest edits stay the same, so the model runs once,
    and the slopes come from nudging each cost.
    """
    import torch

    corrector, cases = Corrector(lm), []
    repeats = Counter(row[1:] for row in rows)  # A common word's slips come up again and again.
    for context, typed, meant in rows:
        asked = [(context, typed, meant, repeats[typed, meant] ** -0.5), (context, meant, meant, 1)]
        # The list of slips lacks names and rare words, so those come from the context.
        for before, word in (words := words_of(context)):
            if corrector.rank(word.lower()) > RARE:
                weight = 1 if corrector.knows(word.lower()) else UNKNOWN_WORDS_WEIGHT
                asked.append((before, word, word.lower(), weight / len(words)))
        for number, (before, word, right, weight) in enumerate(asked):
            keys = Keys(word.lower(), not word.islower())
            guesses, scores = corrector.search(before, keys, {})
            places = dict.fromkeys([0, *(-scores).argsort()[: RIVALS - 1].tolist()])
            kept = [guesses[place] for place in places if np.isfinite(scores[place])]
            rivals = [guess.word for guess in kept]
            leaders = np.sort(np.append(scores, -np.inf))[-2:]
            is_safe = guesses[scores.argmax()].word == right and np.ptp(leaders) > SAFE_LEAD
            if right in rivals and not is_safe:
                is_counted = number == 1 and corrector.knows(right)
                cases.append((keys, kept, rivals.index(right), weight, is_counted))

    def score(costs: Costs) -> np.ndarray:
        corrector.keyboard, scores = Keyboard(costs), np.full((len(cases), RIVALS), -99.0)
        for row, (keys, guesses, *_) in zip(scores, cases, strict=True):
            row[: len(guesses)] = corrector.scores(keys, guesses)
        return scores

    start, nudge = Costs(), 0.01
    base, nudged = score(start), np.add(start, nudge * np.eye(len(start))).tolist()
    slopes = torch.tensor(np.stack([(score(Costs(*own)) - base) / nudge for own in nudged], -1))
    answers, weights = (torch.tensor([case[n] for case in cases]) for n in (2, 3))
    change = torch.zeros(len(start), dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([change], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        logits = (torch.tensor(base) + slopes @ change) * (start.sharpness + change[-1])
        each = torch.nn.functional.cross_entropy(logits, answers, reduction="none")
        total = (each * weights).sum() + change.square().sum()
        total.backward()
        return total

    optimizer.step(loss)
    costs = Costs(*np.add(start, change.detach().numpy()).tolist())
    right = score(costs)[[case[4] for case in cases]]
    deficits = np.sort(right[:, 1:].max(1) - right[:, 0])
    caution = costs.caution + deficits[-1 - int(MOST_CHANGED * len(rows))]
    return Costs(*np.round(costs._replace(caution=caution), 2).tolist())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--slips", type=Path, help="slips to put into the text of DATA")
    parser.add_argument("--rows", type=int, default=2000, help="how many to make with --slips")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fit", action="store_true", help="print better costs; needs PyTorch")
    arguments = parser.parse_args()
    lm = LanguageModel(arguments.model, device="cpu")
    if arguments.slips:
        rows = make_rows(arguments.data, arguments.slips, arguments.rows, arguments.seed)
    else:
        rows = [(context, typed, meant) for context, typed, meant in read_rows(arguments.data)]
    if arguments.fit:
        print(fit(lm, rows))
        return
    for name, correct in correctors(lm).items():
        print(json.dumps({"corrector": name, "rows": len(rows), **measure(lm, correct, rows)}))
    print(json.dumps(completed(lm, rows)))


if __name__ == "__main__":
    main()
