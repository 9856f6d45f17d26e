"""Choosing the tokens of the vocabulary."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from lmtool.runtime.errors import InputError
from lmtool.runtime.lines import read_lines
from lmtool.runtime.text.characters import MARKER
from lmtool.runtime.text.tokenizer import Tokenizer
from lmtool.runtime.vocabulary import CONTROL_TOKENS, FIRST_WORD, UNKNOWN_TOKEN

from .settings import CorpusSettings

_LARGEST_DEFAULT = 100_000
# If more of the text than this is words seen once, a model without them would write only <unk>.
_MOST_UNKNOWN = 0.25
# A recogniser's blank and sentence marks, and the disambiguation symbols of its lexicon.
_RECOGNISER_SYMBOL = re.compile(r"(?i)<(?:blk|blank|eps|unk|sos/eos|sos|eos|bos|pad|/?s)>|#[0-9]+")


def choose_tokens(
    counts: Counter[str], tokenizer: Tokenizer, settings: CorpusSettings
) -> list[str]:
    """Return the tokens after the control ones, by falling count in the training part."""

    def ranked(tokens: Iterable[str]) -> list[str]:
        return sorted(set(tokens).difference(CONTROL_TOKENS), key=lambda t: (-counts[t], t))

    def from_symbols(symbols: Iterable[str]) -> list[str]:
        return ranked(
            tokenizer.normalize(s) for s in symbols if not _RECOGNISER_SYMBOL.fullmatch(s)
        )

    if settings.token_list:
        # A list of letters has its own sign for a space, or none.
        marker = [MARKER] if tokenizer.settings.tokens == "char" and counts[MARKER] else []
        return from_symbols(read_first_column(settings.token_list) + marker)
    subwords = tokenizer.settings.tokens == "subword"
    tokens = from_symbols(tokenizer.subwords.pieces) if subwords else ranked(counts)
    if settings.vocabulary_size:
        return tokens[: settings.vocabulary_size - FIRST_WORD]
    if subwords:
        return tokens
    if tokenizer.settings.pretokenized and counts[UNKNOWN_TOKEN]:
        return tokens  # Its owner has already chosen the vocabulary.

    # Words seen once are about as common as unseen ones will be, so they train <unk>.
    total = counts.total()
    repeated = [token for token in tokens if counts[token] > 1]
    if len(tokens) - len(repeated) <= _MOST_UNKNOWN * total:
        tokens = repeated
    return tokens[: min(_LARGEST_DEFAULT, max(1_000, round(19 * math.sqrt(total))))]


def read_first_column(path: Path) -> list[str]:
    """Read a plain list, a recogniser's `symbol id` lines, or jieba's `word count tag` lines."""
    lines = read_lines(path, advice="Save it as UTF-8.")
    rows = [(line, line.split()) for line in lines if line.strip()]
    numbered = any(len(fields) > 1 for _, fields in rows)
    # In a tokens.txt, a line of a space and an id is the space symbol, which is no token here.
    entries = [
        fields[0]
        for line, fields in rows
        if not (numbered and line[0].isspace() and len(fields) == 1 and fields[0].isdigit())
    ]
    if not entries:
        raise InputError(f"{path} is empty. It should have one entry on each line.")
    return entries
