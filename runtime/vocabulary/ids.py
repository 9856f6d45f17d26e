"""The tokens that a model knows, their ids and how they are usually spelled."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..lazy import lazy
from .prefixes import PrefixIndex
from .token_table import TokenTable

PAD, UNKNOWN, START, END, FIRST_WORD = range(5)
CONTROL_TOKENS = ("<pad>", "<unk>", "<s>", "</s>")
UNKNOWN_TOKEN = CONTROL_TOKENS[UNKNOWN]

Ids = NDArray[np.int64]
# What the network is fed: an id, or the text of a word outside the vocabulary, which only a
# character-aware model reads. Such a word is scored as `<unk>`.
Token = int | str
# An array of tokens. It has the type int64, or else object if it holds a text.
Tokens = NDArray[Any]

_CODE_POINTS = 0x110000
# Nearly every spelling is one of these, so a token's spelling costs one character to store.
_CASES: dict[str, Callable[[str], str]] = {"=": str, "U": str.upper, "C": str.capitalize}


def token_array(tokens: Sequence[Token]) -> Tokens:
    """Return a list of tokens as an array."""
    return np.array(tokens, object if str in map(type, tokens) else np.int64)


def ids_of(tokens: Tokens) -> Ids:
    """Return the id by which each token is scored."""
    if not tokens.dtype.hasobject:
        return tokens
    ids = [UNKNOWN if isinstance(token, str) else token for token in tokens.tolist()]
    return np.array(ids, np.int64)


def spelled(tokens: Tokens) -> tuple[list[int], list[str], list[int]]:
    """Return the places of the texts among `tokens`, each text once, and which is at each place."""
    given = tokens.tolist() if tokens.dtype.hasobject else []
    places = [place for place, token in enumerate(given) if isinstance(token, str)]
    words: dict[str, int] = {}
    numbers = [words.setdefault(given[place], len(words)) for place in places]
    return places, list(words), numbers


class _TextIds(dict[str, int]):
    """The id that any word has in a text. The words that are met are kept, to be found at once."""

    def __init__(self, table: TokenTable) -> None:
        self._table = table

    def __missing__(self, word: str) -> int:
        found = self._table.find(word)
        if found is None or found < FIRST_WORD:
            return UNKNOWN
        self[word] = found
        return found


class Vocabulary:
    """Token <-> id. The control tokens come first, then the others by falling frequency."""

    def __init__(
        self, tokens: Sequence[str], spellings: Mapping[str, str], *, capitalized: bool = False
    ) -> None:
        """`tokens` may leave out the control tokens. `capitalized`: sentences start with one."""
        has_controls = tuple(tokens[:FIRST_WORD]) == CONTROL_TOKENS
        self._table = TokenTable(tokens if has_controls else [*CONTROL_TOKENS, *tokens])
        if (repeated := self._table.repeated()) is not None:
            raise InputError(f"The vocabulary holds {repeated!r} twice.")
        self.text_id: Callable[[str], int] = _TextIds(self._table).__getitem__  # see `encode`
        self.capitalized = capitalized

        cases = bytearray(b"=" * len(self))
        self._irregular: dict[str, str] = {}
        for token, spelling in spellings.items():
            if (id_ := self._table.find(token)) not in (None, PAD, START, END):
                case = next((c for c, apply in _CASES.items() if apply(token) == spelling), None)
                if case:
                    cases[id_] = ord(case)
                else:
                    self._irregular[token] = spelling
        self._cases = cases.decode()

    @lazy
    def tokens(self) -> list[str]:
        """Every token, by id. Scoring needs neither this list nor `ids`, which are large."""
        return self._table.tokens()

    @lazy
    def ids(self) -> dict[str, int]:
        """The id of each token that a text can hold."""
        ids = dict(zip(self.tokens, range(len(self)), strict=True))
        for control in (PAD, START, END):
            del ids[CONTROL_TOKENS[control]]
        return ids

    @lazy
    def prefixes(self) -> PrefixIndex:
        """Every token but the control tokens, found by how it begins."""
        return PrefixIndex(zip(self.tokens[FIRST_WORD:], range(FIRST_WORD, len(self)), strict=True))

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[str]:
        return iter(self.tokens)

    def __contains__(self, token: object) -> bool:
        return isinstance(token, str) and self._table.find(token) is not None

    @overload
    def __getitem__(self, key: str) -> int: ...
    @overload
    def __getitem__(self, key: int) -> str: ...
    def __getitem__(self, key: str | int) -> int | str:
        """Return a token's id, or an id's token. Raises KeyError or IndexError, as usual."""
        if isinstance(key, str):
            if (found := self._table.find(key)) is None:
                raise KeyError(key)
            return found
        if not 0 <= key < len(self):
            raise IndexError(f"Token id {key} is outside 0 to {len(self) - 1}.")
        return self._table.token(key)

    def encode(self, tokens: Iterable[str]) -> list[int]:
        """Return the ids. An unknown token, or one that looks like `</s>`, gets UNKNOWN."""
        return list(map(self.text_id, tokens))

    def first_tokens(self, count: int) -> list[str]:
        """Return the beginning of `tokens`, without keeping that list."""
        return self._table.tokens(count)

    def spelling(self, token_id: int) -> str:
        """Return the token as the corpus usually wrote it: "I", "London", "，"."""
        token = self[token_id]
        return self._irregular.get(token) or _CASES[self._cases[token_id]](token)

    def unknown_log_prob(self, word: str) -> float:
        """Return ln P(word | <unk>). The probabilities of all non-empty strings sum to 1."""
        log_probs, unseen, stop = self._character_model
        length = math.log(stop) + (len(word) - 1) * math.log1p(-stop)
        return length + sum(map(log_probs.get, word, repeat(unseen)))

    @lazy
    def _character_model(self) -> tuple[dict[str, float], float, float]:
        """Witten-Bell character unigrams, the log-probability of any other, and P(word ends)."""
        counts = self._table.count_characters(FIRST_WORD)
        escape = len(counts) + 1
        total = counts.total() + escape
        floor = escape / _CODE_POINTS
        log_probs = {letter: math.log((count + floor) / total) for letter, count in counts.items()}
        stop = (len(self) - FIRST_WORD + 1) / (counts.total() + 2)
        return log_probs, math.log(floor / total), stop

    def to_json(self) -> dict[str, Any]:
        return {
            "tokens": self.tokens,
            "cases": self._cases,
            "spellings": self._irregular,
            "capitalized": self.capitalized,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        vocabulary = cls(data["tokens"], data["spellings"], capitalized=data["capitalized"])
        vocabulary._cases = data["cases"]
        return vocabulary
