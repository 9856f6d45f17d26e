"""Holding out seeded blocks of sentences from all over a corpus."""

import random
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from shutil import copyfile

from .workers import Progress

HELD_OUT_TOKENS = 100_000
# Neighbouring sentences share names and topics, so single ones would flatter the model.
_BLOCK_TOKENS = 1_000
_FEWEST_BLOCKS = 200
_ONE_IN = 10


def split_corpus(
    whole: Path,
    train: Path,
    held_out: Mapping[str, Path],
    *,
    sentences: int,
    tokens: int,
    seed: int,
    note: Callable[[str], None],
    progress: Progress,
) -> None:
    """Deal the lines of `whole`, which is used up, to `train` and the `held_out` parts."""
    if not held_out or sentences < _ONE_IN:
        for part, path in held_out.items():
            note(f"Too few sentences to hold any out: the {part} part repeats the training text.")
            copyfile(whole, path)
        whole.replace(train)
        return

    size = max(1, min(_BLOCK_TOKENS * sentences // tokens, sentences // _FEWEST_BLOCKS))
    blocks = sentences // size
    count = max(1, min(round(blocks / _ONE_IN), round(HELD_OUT_TOKENS * blocks / tokens)))
    generator = random.Random(seed)
    with ExitStack() as stack:
        rest, *others = (
            stack.enter_context(path.open("wb")) for path in (train, *held_out.values())
        )
        # Each held-out part takes one block from each of `count` equal stretches.
        owners = {
            block: file
            for start, end in pairwise(blocks * i // count for i in range(count + 1))
            for block, file in zip(
                generator.sample(range(start, end), len(others)), others, strict=True
            )
        }
        for number, line in enumerate(stack.enter_context(whole.open("rb"))):
            owners.get(number // size, rest).write(line)
            if not number & 0xFFFF:
                progress("holding text out", number / sentences)
    whole.unlink()
