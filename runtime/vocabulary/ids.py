"""The tokens that a model knows, their ids and how they are usually spelled."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice, pairwise, repeat
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..lazy import lazy
from .prefixes import PrefixIndex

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
_CHARACTERS_AT_ONCE = 1 << 15
# A key holds the low bits of a token's hash, and below them its id.
_ID_BITS = 32
_MASK = (1 << _ID_BITS) - 1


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


class TokenTable:
    """Tokens joined into one string and found by sorted hashes, in a fifth of a dict's memory."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self._text = "".join(tokens)
        bounds = np.zeros(len(tokens) + 1, np.uint32)
        np.cumsum(np.fromiter(map(len, tokens), np.uint32, len(tokens)), out=bounds[1:])
        keys = np.fromiter(map(hash, tokens), np.int64, len(tokens)).view(np.uint64)
        keys <<= np.uint64(_ID_BITS)
        keys |= np.arange(len(tokens), dtype=np.uint64)
        keys.sort()
        # A memoryview gives Python's own integers, several times faster than an array does.
        self._bounds, self._keys = bounds.data, keys.data

    def __reduce__(self) -> tuple[type[Self], tuple[list[str]]]:
        return type(self), (self.tokens(),)  # Another process hashes strings differently.

    def __len__(self) -> int:
        return len(self._keys)

    def token(self, id_: int) -> str:
        """Return the token of an id that is in range."""
        return self._text[self._bounds[id_] : self._bounds[id_ + 1]]

    def tokens(self, count: int | None = None) -> list[str]:
        """Return every token, or the first `count`, by id."""
        text = self._text
        return [text[first:end] for first, end in islice(pairwise(self._bounds), count)]

    def find(self, token: str) -> int | None:
        """Return a token's id, if it has one."""
        keys, own = self._keys, hash(token) & _MASK
        place = bisect_left(keys, own << _ID_BITS)
        while place < len(keys) and keys[place] >> _ID_BITS == own:
            if self.token(id_ := keys[place] & _MASK) == token:
                return id_
            place += 1
        return None

    def repeated(self) -> str | None:
        """Return a token that is listed twice, if any is."""
        hashes = np.asarray(self._keys) >> np.uint64(_ID_BITS)
        places = (np.flatnonzero(hashes[1:] == hashes[:-1]) + 1).tolist()
        ids = (self._keys[place] & _MASK for place in places)
        return next((self.token(id_) for id_ in ids if self.find(self.token(id_)) != id_), None)

    def count_characters(self, first_id: int) -> Counter[str]:
        """Count the characters of the tokens from `first_id` on."""
        counts: Counter[str] = Counter()
        for first in range(self._bounds[first_id], len(self._text), _CHARACTERS_AT_ONCE):
            data = self._text[first : first + _CHARACTERS_AT_ONCE].encode(
                "utf-32-le", "surrogatepass"
            )
            found = np.bincount(np.frombuffer(data, "<u4"))
            codes = found.nonzero()[0]
            counts.update(dict(zip(map(chr, codes.tolist()), found[codes].tolist(), strict=True)))
        return counts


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
