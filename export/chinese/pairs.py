"""The `pairs` section: which characters follow each other anywhere in the training text."""

import base64
import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lmtool.runtime.ime.pairs import MOST_CHARACTERS
from lmtool.runtime.text.characters import MARKER
from lmtool.train.corpus.corpus import Corpus

TOKENS_AT_ONCE = 1 << 22


def pairs_section(corpus: Corpus, characters: Sequence[str], budget: int) -> dict[str, str]:
    """Return the section for as many of `characters`, from the first, as fit in `budget` bytes."""
    count = min(len(characters), MOST_CHARACTERS)
    seen = _seen(corpus, characters[:count])
    while True:
        bits = base64.b64encode(zlib.compress(np.packbits(seen[:count, :count], 1).tobytes()))
        if len(bits) + 3 * count <= budget or not count:
            return {"characters": "".join(characters[:count]), "bits": bits.decode()}
        count = count * 3 // 4


def _seen(corpus: Corpus, characters: Sequence[str]) -> NDArray[np.bool_]:
    """Return [N + 1, N + 1], whose last row and column stand for all other characters."""
    numbers, other = {c: number for number, c in enumerate(characters)}, len(characters)
    seen = np.zeros((other + 1, other + 1), np.bool_)
    firsts, lasts = np.full((2, len(corpus.vocabulary)), other, np.int32)
    for token, text in enumerate(corpus.vocabulary):
        if own := [numbers.get(character, other) for character in text.removeprefix(MARKER)]:
            firsts[token], lasts[token] = own[0], own[-1]
            seen[own[:-1], own[1:]] = True
    for start in range(0, len(corpus.train), TOKENS_AT_ONCE):
        ids = corpus.train[start : start + TOKENS_AT_ONCE + 1]
        seen[lasts[ids[:-1]], firsts[ids[1:]]] = True
    return seen
