"""Accuracy of pinyin input, and the time that each key takes.

    python -m benchmarks.pinyin model.onnx sentences.tsv --libime

Each line of the file has pinyin with spaces between its syllables, a tab and the characters. The
pinyin is typed a key at a time, without its spaces and tones, and after each key the first page of
candidates is read.
"""

import argparse
import json
import random
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from kaldialign import edit_distance

from lmtool import LanguageModel
from lmtool.runtime.files.lines import read_lines
from lmtool.runtime.ime import PinyinInput
from lmtool.runtime.ime.pinyin.layouts import LAYOUTS, Keyboard
from lmtool.runtime.ime.pinyin.spelling import neighbours

PAGE = 5
LIBIME_DICTIONARY = "/usr/share/libime/sc.dict"
Row = tuple[str, str]  # the keys, and the wanted text
Result = tuple[str, list[float]]  # the first candidate, and each key's seconds


def read_rows(path: Path, layout: str = "full") -> list[Row]:
    """Return the keys and the wanted text of each line. What the text holds is typed as it is."""
    rows, keyboard = [], Keyboard(layout)
    for pinyin, text in (line.split("\t")[-2:] for line in read_lines(path) if line.strip()):
        keys = [
            part if part in text else [*keyboard.spell(part.rstrip("12345")), part][0]
            for part in pinyin.split()
        ]
        rows.append(("".join(keys), "".join(text.split())))
    return rows


def with_slips(rows: list[Row], seed: int = 0) -> list[Row]:
    """Put one slip in each row, anywhere: in turn a swap, a doubled, a dropped and a near key."""
    choose, slipped = random.Random(seed).choice, []
    for number, (keys, text) in enumerate(rows):
        places = [n for n, key in enumerate(keys) if key.islower()]
        swaps = [n for n in places if keys[n + 1 : n + 2] not in ("", keys[n])]
        if number % 4 == 0 and swaps:
            place = choose(swaps)
            keys = keys[:place] + keys[place + 1] + keys[place] + keys[place + 2 :]
        else:
            key = keys[place := choose(places)]
            typed = [key * 2, key * 2, "", choose(neighbours(key))][number % 4]
            keys = keys[:place] + typed + keys[place + 1 :]
        slipped.append((keys, text))
    return slipped


def rare_words(count: int, seed: int = 0) -> list[str]:
    """Return a sample of the words to which jieba's dictionary gives its lowest counts."""
    lines = Path(find_spec("jieba").origin).with_name("dict.txt").read_text("utf-8").splitlines()
    words = [word for word, uses, _ in map(str.split, lines) if int(uses) <= 3]
    return random.Random(seed).sample([w for w in words if re.fullmatch("[一-鿿]{2,}", w)], count)


def correct(ime: PinyinInput, wanted: str) -> None:
    """Commit `wanted` as a user would: by the first candidate that fits, again and again."""
    while ime.preedit:
        fitting = (n for n, c in enumerate(ime.candidates(500)) if wanted.startswith(c.text))
        if (index := next(fitting, None)) is None:
            return
        wanted = wanted.removeprefix(ime.choose(index))


def type_ours(ime: PinyinInput, rows: list[Row], *, learn: bool = False) -> Iterator[Result]:
    """With `learn`, the user corrects each sentence after it is scored."""
    for keys, wanted in rows:
        ime.reset()
        seconds = []
        for key in keys:
            began = time.thread_time()
            ime.type(key)
            page = ime.candidates(PAGE)
            seconds.append(time.thread_time() - began)
        yield page[0].text, seconds
        if learn:
            correct(ime, wanted)


def type_libime(rows: list[Row], layout: str, folder: Path) -> Iterator[Result]:
    """Build a small program around libime, and type into it a row at a time."""
    source, program = Path(__file__).with_name("pinyin_libime.cpp"), folder / "libime"
    includes = "-I/usr/include/LibIME", "-I/usr/include/Fcitx5/Utils"
    libraries = "-lIMEPinyin", "-lIMECore", "-lFcitx5Utils"
    subprocess.run(["g++", "-std=c++17", source, *includes, *libraries, "-o", program], check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([program, LIBIME_DICTIONARY, layout], **pipes) as peer:
        for keys, _ in rows:
            print(keys, file=peer.stdin, flush=True)
            text, seconds = peer.stdout.readline().split("\t")
            yield text, [*map(float, seconds.split())]


def figures(rows: list[Row], results: list[Result]) -> dict[str, float]:
    pairs = zip(rows, results, strict=True)
    errors = [edit_distance(wanted, text)["total"] for (_, wanted), (text, _) in pairs]
    seconds = [own for _, times in results for own in times]
    median, slow, slowest = np.percentile(seconds, [50, 99, 100]) * 1000
    return {
        "sentences": len(rows),
        "characters_right": round(100 - 100 * sum(errors) / sum(len(t) for _, t in rows), 2),
        "sentences_right": round(100 * errors.count(0) / len(rows), 2),
        "median_ms": round(median, 3),
        "99th_percentile_ms": round(slow, 3),
        "slowest_ms": round(slowest, 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    option = parser.add_argument
    option("model", type=Path)
    option("data", type=Path)
    option("--libime", action="store_true", help="also type the same keys into Debian's libime")
    option("--slip", action="store_true", help="make one seeded slip in each sentence")
    option("--strict", action="store_true", help="turn the correction of slips off")
    option("--imported", type=int, default=0, help="first import this many rare words")
    option("--layout", choices=LAYOUTS, default="full")
    option("--learn", action="store_true", help="correct each sentence, and learn")
    option("--fuzzy", default="", help="such as z/zh,in/ing or all")
    option("--join", type=int, default=1, help="type this many sentences as one")
    option("--first", type=int, help="type only so many sentences")
    arguments = parser.parse_args()
    rows, join = read_rows(arguments.data, arguments.layout)[: arguments.first], arguments.join
    rows = with_slips(rows) if arguments.slip else rows
    groups = (zip(*rows[n : n + join], strict=True) for n in range(0, len(rows), join))
    rows = [("".join(keys), "".join(texts)) for keys, texts in groups]
    lm, report = LanguageModel(arguments.model, device="cpu"), {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        user_file = folder / "user.json" if arguments.imported else None
        options = {"layout": arguments.layout, "slips": not arguments.strict}
        ime = PinyinInput(lm, arguments.fuzzy, user_file, **options)
        if arguments.imported:
            (folder / "words.txt").write_text("\n".join(rare_words(arguments.imported)), "utf-8")
            began = time.thread_time()
            report["imported"] = ime.import_words(folder / "words.txt")
            report["import_seconds"] = round(time.thread_time() - began, 2)
        engines = [type_ours(ime, rows, learn=arguments.learn)]
        if arguments.libime:
            engines.append(type_libime(rows, arguments.layout, folder))
        # The engines take turns, so that a busy machine slows both alike.
        ours, *peer = zip(*zip(*engines, strict=True), strict=True)
    report |= {"file_bytes": arguments.model.stat().st_size, **figures(rows, ours)}
    report["learned"] = len(ime.memory) - len(ime.memory.imported)
    print(json.dumps(report | ({"libime": figures(rows, *peer)} if peer else {})))


if __name__ == "__main__":
    main()
