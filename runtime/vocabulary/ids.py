"""The tokens that a model knows, their ids and how they are usually spelled."""

import json
import math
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
# A remembered word takes about 120 bytes, and words beyond this rank seldom come again.
_REMEMBERED_IDS = 1 << 13
# How export's JSON begins, and how much of its list of tokens is parsed at once.
_JSON_OPENING, _JSON_BYTES_AT_ONCE = b'{"tokens":[', 1 << 14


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
    """A hash table of tokens that holds no Python object for each, in an eighth of a dict's memory.

    The tokens are joined into one string, in which token i is `text[bounds[i] : bounds[i + 1]]`.
    The ids of those whose hashes fall in bucket b are `ids[buckets[b] : buckets[b + 1]]`.
    """

    def __init__(self, parts: Iterable[Sequence[str]]) -> None:
        """`parts` are the tokens in any number of lists, which need not all exist at once."""
        texts, lengths, hashes = [], bytearray(4), bytearray()
        for part in parts:
            texts.append("".join(part))
            lengths += np.fromiter(map(len, part), np.uint32, len(part)).data
            hashes += np.fromiter(map(hash, part), np.int64, len(part)).data
        self._text = "".join(texts)
        del texts
        bounds, keys = np.frombuffer(lengths, np.uint32), np.frombuffer(hashes, np.uint64)
        # A memoryview gives Python's own integers, several times faster than an array does.
        self._bounds = bounds.cumsum(out=bounds).data

        # Put each id below the low 32 bits of its token's hash, so that one sort orders both.
        keys <<= np.uint64(32)
        keys |= np.arange(len(keys), dtype=np.uint32)
        keys.sort()
        self._ids = keys.astype(np.uint32).data
        keys >>= np.uint64(32)
        suspects = (keys[1:] == keys[:-1]).nonzero()[0] + 1
        self._shift = 33 - len(keys).bit_length()  # one or two tokens a bucket
        keys >>= np.uint64(self._shift)
        buckets = np.zeros((1 << 32 - self._shift) + 1, np.uint32)
        np.add.at(buckets[1:], keys.view(np.int64), np.uint32(1))
        self._buckets = buckets.cumsum(out=buckets).data

        for id_ in map(self._ids.__getitem__, suspects.tolist()):
            if self.find(self.token(id_)) != id_:
                raise InputError(f"The vocabulary holds {self.token(id_)!r} twice.")

    def __reduce__(self) -> tuple[type[Self], tuple[list[list[str]]]]:
        return type(self), ([self.tokens()],)  # Another process hashes strings differently.

    def __len__(self) -> int:
        return len(self._ids)

    def token(self, id_: int) -> str:
        """Return the token of an id that is in range."""
        return self._text[self._bounds[id_] : self._bounds[id_ + 1]]

    def tokens(self, count: int | None = None) -> list[str]:
        """Return every token, or the first `count`, by id."""
        text = self._text
        return [text[first:end] for first, end in islice(pairwise(self._bounds), count)]

    def find(self, token: str) -> int | None:
        """Return a token's id, if it has one."""
        bucket, bounds = (hash(token) & 0xFFFFFFFF) >> self._shift, self._bounds
        for id_ in self._ids[self._buckets[bucket] : self._buckets[bucket + 1]]:
            if self._text[bounds[id_] : bounds[id_ + 1]] == token:
                return id_
        return None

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
    """The id that any word has in a text. Common words are kept once met, to be found faster."""

    def __init__(self, table: TokenTable) -> None:
        self._table = table

    def __missing__(self, word: str) -> int:
        found = self._table.find(word)
        if found is None or found < FIRST_WORD:
            return UNKNOWN
        if found < _REMEMBERED_IDS:
            self[word] = found
        return found


class Vocabulary:
    """Token <-> id. The control tokens come first, then the others by falling frequency."""

    def __init__(
        self,
        tokens: Sequence[str] | TokenTable,
        spellings: Mapping[str, str],
        *,
        capitalized: bool = False,
    ) -> None:
        """Make a vocabulary.

        Args:
            tokens: The tokens by id. A list may leave out the control tokens.
            spellings: How the corpus usually wrote a token, such as "London" for "london".
            capitalized: Whether sentences start with a capital.
        """
        if not isinstance(tokens, TokenTable):
            has_controls = tuple(tokens[:FIRST_WORD]) == CONTROL_TOKENS
            tokens = TokenTable([tokens] if has_controls else [CONTROL_TOKENS, tokens])
        self._table = tokens
        # `encode` for one token. For a word that was met before, this runs no Python code.
        self.text_id: Callable[[str], int] = _TextIds(self._table).__getitem__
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
        """Return a token's id, or an id's token. A missing one raises KeyError or IndexError."""
        if isinstance(key, str):
            if (found := self._table.find(key)) is None:
                raise KeyError(key)
            return found
        if not isinstance(key, (int, np.integer)) and getattr(key, "ndim", None) != 0:
            raise InputError(f"Expected a token or its id, not {key!r:.60}.")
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
        log_probs, unseen, ends, goes_on = self._character_model
        return ends + (len(word) - 1) * goes_on + sum(map(log_probs.get, word, repeat(unseen)))

    @lazy
    def _character_model(self) -> tuple[dict[str, float], float, float, float]:
        """Log-probabilities: of each character, of an unseen one, that a word ends or goes on.

        Those of the characters are their unigrams in the vocabulary, with Witten-Bell smoothing.
        """
        counts = self._table.count_characters(FIRST_WORD)
        escape = len(counts) + 1
        total = counts.total() + escape
        floor = escape / _CODE_POINTS
        log_probs = {letter: math.log((count + floor) / total) for letter, count in counts.items()}
        stop = (len(self) - FIRST_WORD + 1) / (counts.total() + 2)
        return log_probs, math.log(floor / total), math.log(stop), math.log1p(-stop)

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

    @classmethod
    def parse(cls, data: bytes) -> Self:
        """Return `from_json` of UTF-8 JSON, without ever holding a list of all the tokens.

        For 200,000 tokens that list takes 14 MB, which the process would not wholly give back.
        """
        if not data.startswith(_JSON_OPENING + b'"<pad>","<unk>","<s>","</s>"'):
            return cls.from_json(json.loads(data))
        fields: dict[str, Any] = {}
        table = TokenTable(_parse_tokens(data.rstrip(), fields))
        return cls.from_json(fields | {"tokens": table})


def _parse_tokens(data: bytes, fields: dict[str, Any]) -> Iterator[list[str]]:
    """Yield the tokens of a vocabulary's JSON in parts, then put its other fields in `fields`."""
    first, size, decoder = len(_JSON_OPENING), _JSON_BYTES_AT_ONCE, json.JSONDecoder()
    while True:
        cut = data.find(b'","', first + size) + 1 or len(data)
        text = f"[{data[first:cut].decode()}]"
        try:
            tokens, end = decoder.raw_decode(text)
        except json.JSONDecodeError:
            if cut == len(data):
                raise
            size *= 2  # The cut was inside a token that holds a comma. Try a later one.
            continue
        yield tokens
        if end < len(text) or cut == len(data):  # The list has closed, or the data has ended.
            fields |= json.loads(_JSON_OPENING + text[end - 1 : -1].encode() + data[cut:])
            return
        first, size = cut + 1, _JSON_BYTES_AT_ONCE
