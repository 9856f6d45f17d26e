"""Accuracy of pinyin input, and the time that each key takes.

    python benchmarks/pinyin.py model.onnx sentences.tsv

Each line of the file has pinyin, a tab and the characters. The pinyin is typed a key at a time,
without its spaces and tones, and after each key the first page of candidates is read.
"""

import argparse
import json
import re
import time
from pathlib import Path

import numpy as np
from kaldialign import edit_distance

from lmtool import LanguageModel
from lmtool.runtime.files.lines import read_lines
from lmtool.runtime.ime import PinyinInput

PAGE = 5


def read_rows(path: Path) -> list[tuple[str, str]]:
    """Return the keys and the wanted text of each line."""
    rows = (line.split("\t")[-2:] for line in read_lines(path) if line.strip())
    return [(re.sub(r"[\s\d]", "", keys), "".join(text.split())) for keys, text in rows]


def correct(ime: PinyinInput, wanted: str) -> None:
    """Commit `wanted` as a user would: by the first candidate that fits, again and again."""
    while ime.preedit:
        fitting = (n for n, c in enumerate(ime.candidates(500)) if wanted.startswith(c.text))
        if (index := next(fitting, None)) is None:
            return
        wanted = wanted.removeprefix(ime.choose(index))


def measure(ime: PinyinInput, rows: list[tuple[str, str]], *, learn: bool) -> dict[str, float]:
    """Score the first candidate of each sentence. With `learn`, the user then corrects it."""
    errors, seconds = [], []
    for keys, wanted in rows:
        ime.reset()
        for key in keys:
            began = time.thread_time()
            ime.type(key)
            page = ime.candidates(PAGE)
            seconds.append(time.thread_time() - began)
        errors.append(edit_distance(wanted, page[0].text)["total"])
        if learn:
            correct(ime, wanted)
    median, slow, slowest = np.percentile(seconds, [50, 99, 100]) * 1000
    return {
        "sentences": len(rows),
        "characters_right": round(100 - 100 * sum(errors) / sum(len(t) for _, t in rows), 2),
        "sentences_right": round(100 * errors.count(0) / len(rows), 2),
        "median_ms": round(median, 3),
        "99th_percentile_ms": round(slow, 3),
        "slowest_ms": round(slowest, 3),
        "learned": len(ime.memory),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--learn", action="store_true", help="correct each sentence, and learn")
    parser.add_argument("--fuzzy", default="", help="such as z/zh,in/ing or all")
    parser.add_argument("--join", type=int, default=1, help="type this many sentences as one")
    arguments = parser.parse_args()
    rows, join = read_rows(arguments.data), arguments.join
    groups = (zip(*rows[n : n + join], strict=True) for n in range(0, len(rows), join))
    rows = [("".join(keys), "".join(texts)) for keys, texts in groups]
    ime = PinyinInput(LanguageModel(arguments.model, device="cpu"), fuzzy=arguments.fuzzy)
    figures = measure(ime, rows, learn=arguments.learn)
    print(json.dumps({"file_bytes": arguments.model.stat().st_size, **figures}))


if __name__ == "__main__":
    main()
