"""Next-word accuracy and keystrokes saved, with and without learning.

    python benchmarks/completion.py model.onnx held-out.txt

A simulated user types the text in order, and takes a word as soon as it is among the three on
offer. That costs one key and includes the space. Case is ignored, and punctuation is not counted.
"""

import argparse
import json
import re
import time
from pathlib import Path

import numpy as np

from lmtool import LanguageModel
from lmtool.runtime.ime import Completer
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


def measure(completer: Completer, sentences: list[str]) -> dict[str, float]:
    """Type the sentences, each with itself alone as its context."""
    first = among = words = pressed = unaided = 0
    seconds = []
    for sentence in sentences:
        for match in WORD.finditer(sentence):
            before, word = sentence[: match.start()], match[0]
            for typed in range(len(word)):
                began = time.thread_time()
                candidates = completer.complete(before + word[:typed], OFFERED)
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
    median, slow = np.percentile(seconds, [50, 99]) * 1000
    return {
        "words": words,
        "top_1": round(100 * first / words, 1),
        "top_3": round(100 * among / words, 1),
        "keystrokes_saved": round(100 - 100 * pressed / unaided, 1),
        "median_ms": round(median, 3),
        "99th_percentile_ms": round(slow, 3),
    }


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
    for learning in False, True:
        completer = Completer(lm)
        completer.learning = learning
        print(json.dumps({"learning": learning, **measure(completer, sentences)}), flush=True)


if __name__ == "__main__":
    main()
