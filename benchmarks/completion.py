"""Next-word accuracy and keystrokes saved, with and without learning.

    python -m benchmarks.completion model.onnx held-out.txt

A simulated user types the text in order, and takes a word as soon as it is among the three on
offer. That costs one key and includes the space. Case is ignored, and punctuation is not counted.

Then a quarter of the text is typed in full, through a session and through `lmtool serve`. It has no
slips, so every word that is corrected on the way counts against the corrector.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from lmtool import LanguageModel
from lmtool.runtime.ime import Completer, Sessions
from lmtool.runtime.text.characters import fold_apostrophes
from lmtool.runtime.text.sentences import read_sentences
from lmtool.runtime.text.settings import ReadingSettings

OFFERED = 3
WORD = re.compile(r"[^\W_]+(?:'[^\W_]+)*")


def read_text(lm: LanguageModel, path: Path, skip: int, words: int) -> list[str]:
    """Return the sentences that hold about `words` words, after the first `skip` words."""
    sentences, seen = [], 0
    for sentence in read_sentences(path, ReadingSettings(), lm.tokenizer.settings):
        if seen >= skip + words:
            break
        if seen >= skip:
            sentences.append(fold_apostrophes(sentence))
        seen += len(WORD.findall(sentence))
    return sentences


def measure(completer: Completer, sentences: list[str], slips: bool) -> dict[str, float]:
    """Type the sentences, each with itself alone as its context."""
    first = among = words = pressed = unaided = 0
    seconds = []
    for sentence in sentences:
        for match in WORD.finditer(sentence):
            before, word = sentence[: match.start()], match[0]
            for typed in range(len(word)):
                began = time.thread_time()
                candidates = completer.complete(before + word[:typed], OFFERED, slips=slips)
                seconds.append(time.thread_time() - began)
                offered = [text.lower() for text, _ in candidates]
                if not typed:
                    first += word.lower() in offered[:1]
                    among += word.lower() in offered
                if word.lower() in offered:
                    break
            else:
                typed = len(word)
            words, pressed, unaided = words + 1, pressed + typed + 1, unaided + len(word) + 1
            completer.learn(word, before)
    return {
        "words": words,
        "top_1": round(100 * first / words, 1),
        "top_3": round(100 * among / words, 1),
        "keystrokes_saved": round(100 - 100 * pressed / unaided, 1),
        **percentiles(seconds),
    }


def percentiles(seconds: list[float]) -> dict[str, float]:
    median, slow = np.percentile(seconds, [50, 99]) * 1000
    return {"median_ms": round(median, 3), "99th_percentile_ms": round(slow, 3)}


def type_out(press: Callable[[str], dict], sentences: list[str]) -> dict[str, float]:
    """Press each key. The times are wall time, since the server is another process."""
    seconds, changed, words = [], 0, 0
    for sentence in sentences:
        hint = ""
        for key in sentence + "\n":
            began = time.perf_counter()
            reply = press(key)
            seconds.append(time.perf_counter() - began)
            changed += bool(hint) and reply["commit"].endswith(key) and key in " .,!?;"
            hint = reply["hint"]
        words += len(WORD.findall(sentence))
    return {"right_words_changed": round(100 * changed / words, 2), **percentiles(seconds)}


def through_the_server(model: Path, sentences: list[str]) -> dict[str, float]:
    command = [sys.executable, "-m", "lmtool.cli", "serve", str(model), "--device", "cpu"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, encoding="utf-8", **pipes) as server:

        def press(key: str) -> dict:
            print(json.dumps({"method": "press", "key": key}), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())["result"]

        return type_out(press, sentences)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--words", type=int, default=10_000, help="how many to type")
    parser.add_argument("--skip", type=int, default=0, help="how many to pass over first")
    arguments = parser.parse_args()
    lm = LanguageModel(arguments.model, device="cpu")
    sentences = read_text(lm, arguments.data, arguments.skip, arguments.words)
    for learning, slips in (False, False), (False, True), (True, True):
        completer = Completer(lm)
        completer.learning = learning
        figures = measure(completer, sentences, slips)
        print(json.dumps({"learning": learning, "slips": slips, **figures}), flush=True)
    session, some = Sessions(lm).open(), sentences[: len(sentences) // 4 + 1]
    figures = type_out(lambda key: session.press(key)._asdict(), some)
    print(json.dumps({"through": "a session", **figures}), flush=True)
    print(json.dumps({"through": "lmtool serve", **through_the_server(arguments.model, some)}))


if __name__ == "__main__":
    main()
