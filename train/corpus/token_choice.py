"""Choosing the tokens of the vocabulary."""

import math
from collections import Counter
from collections.abc import Iterable

from lmtool.runtime.text.characters import MARKER
from lmtool.runtime.text.tokenizer import Tokenizer
from lmtool.runtime.vocabulary.ids import CONTROL_TOKENS, FIRST_WORD, UNKNOWN_TOKEN

from .settings import CorpusSettings
from .word_lists import control_id, read_first_column

_LARGEST_DEFAULT = 100_000
# If more of the text than this is words seen once, a model without them would write only <unk>.
_MOST_UNKNOWN = 0.25


def choose_tokens(
    counts: Counter[str], tokenizer: Tokenizer, settings: CorpusSettings
) -> list[str]:
    """Return the tokens after the control ones, by falling count in the training part."""

    def ranked(tokens: Iterable[str]) -> list[str]:
        return sorted(set(tokens).difference(CONTROL_TOKENS), key=lambda t: (-counts[t], t))

    def from_symbols(symbols: Iterable[str]) -> list[str]:
        return ranked(tokenizer.normalize(s) for s in symbols if control_id(s) is None)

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
