"""Write a test set for pinyin.py: held-out clauses that have an English word or a number.

    python -m benchmarks.pinyin_clauses runs/zh corpus/*.txt.xz > mixed.tsv

A run keeps only tokens, with numbers spelled and case folded, so the clauses are taken as they
stand in the corpus files. A clause is left out if the training part has it too.
"""

import argparse
import random
import re
from pathlib import Path

import numpy as np
from pypinyin import lazy_pinyin

from lmtool.runtime.files.lines import read_lines
from lmtool.runtime.text.tokenizer import Tokenizer
from lmtool.runtime.vocabulary.ids import END
from lmtool.train.run_folder import RunFolder

HAN = "[一-鿿]"
OPENING = 6  # Han characters in a row, by which a sentence is found without tokenising the corpus
MIXED = re.compile(f"(?=.*{HAN})(?=.*[A-Za-z0-9])(?:{HAN}|[A-Za-z0-9]){{3,20}}")
PAUSES = re.compile('[，,；;：:、…“”"（）()《》【】 ~～#]+')


def occurs(ids: list[int], train: np.ndarray, counts: np.ndarray) -> bool:
    rarest = min(range(len(ids)), key=lambda place: counts[ids[place]])
    starts = (train[rarest : len(train) - len(ids) + rarest] == ids[rarest]).nonzero()[0]
    for place, token in enumerate(ids):
        starts = starts[train[starts + place] == token]
    return bool(len(starts))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--part", choices=["valid", "test"], default="test")
    parser.add_argument("--count", type=int, default=300)
    arguments = parser.parse_args()
    corpus = RunFolder(arguments.run).corpus
    ids, vocabulary = np.asarray(getattr(corpus, arguments.part)), corpus.vocabulary
    sentences = np.split(ids, (ids == END).nonzero()[0] + 1)
    held_out = {"".join(vocabulary[token] for token in own[:-1].tolist()) for own in sentences}
    openings = {text[n : n + OPENING] for text in held_out for n in range(len(text))}
    tokenize, opening = Tokenizer(corpus.text).tokenize, re.compile(f"{HAN}{{{OPENING}}}").search

    clauses: dict[str, None] = {}
    for line in (line for path in arguments.files for line in read_lines(path)):
        for sentence in re.split("[。！？!?]+", line):
            may_be = (found := opening(sentence)) and found[0] in openings
            mixed = may_be and list(filter(MIXED.fullmatch, PAUSES.split(sentence)))
            if mixed and "".join(tokenize(sentence)) in held_out:
                clauses |= dict.fromkeys(mixed)
    train, written = np.asarray(corpus.train), 0
    for clause in random.Random(0).sample(list(clauses), len(clauses)):
        if written < arguments.count and not occurs(
            vocabulary.encode(tokenize(clause)), train, corpus.counts
        ):
            print(" ".join(lazy_pinyin(clause)), clause, sep="\t")
            written += 1


if __name__ == "__main__":
    main()
