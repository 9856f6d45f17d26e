"""Cutting words into characters or SentencePiece subwords."""

from collections.abc import Callable
from functools import lru_cache
from itertools import chain
from typing import Any

from ..errors import InputError
from ..lazy import lazy
from ..vocabulary.ids import UNKNOWN_TOKEN
from .characters import HAN, MARKER, compiled, has_han

_REMEMBERED_UNITS = 1 << 16
_LONGEST_REMEMBERED = 32


def split_units(text: str) -> list[str]:
    """Return the stretches that no piece crosses. Those that begin a word start with MARKER."""
    if text.isascii():
        return [MARKER + word for word in text.split()]
    found = compiled(rf"([{HAN}]+)|(\s?)([^\s{HAN}]+)").findall(" " + text)
    return [
        han or (MARKER + other if space or other[0].isalnum() else other)
        for han, space, other in found
    ]


class PieceSplitter:
    def __init__(self, cut: Callable[[str], list[str]]) -> None:
        """`cut` splits one unit: `list` for characters, or `Subwords.cut`."""
        self._cut = cut
        self._remembered = lru_cache(maxsize=_REMEMBERED_UNITS)(self._pieces)

    def split(self, text: str) -> list[str]:
        units = split_units(text)
        short = max(map(len, units), default=0) <= _LONGEST_REMEMBERED
        return list(chain.from_iterable(map(self._remembered if short else self._pieces, units)))

    def _pieces(self, unit: str) -> list[str]:
        first, *others = unit.split(UNKNOWN_TOKEN)
        pieces = self._cut(first)
        for part in others:
            pieces += [UNKNOWN_TOKEN, *self._cut(part)]
        return pieces


class Subwords:
    """A SentencePiece model, seen in lower case if the text is folded."""

    def __init__(self, model: bytes, *, folded: bool) -> None:
        self._model = model
        self._folded = folded

    def cut(self, unit: str) -> list[str]:
        processor = self._processor
        text = unit.removeprefix(MARKER) if self._adds_marker else unit
        text = text.replace(MARKER, " ")
        if not text.isascii():
            text = compiled("[\ud800-\udfff]").sub("\ufffd", text)
        found = processor.encode(text.upper() if self._is_upper else text, out_type=str)
        if found[:1] == [MARKER] and not unit.startswith(MARKER):
            del found[0]
        pieces: list[str] = []
        for piece in found:
            # SentencePiece merges what it does not know, but a recogniser may list each Han.
            is_run = not text.isascii() and processor.piece_to_id(piece) == processor.unk_id()
            pieces += piece if is_run and has_han(piece) else [piece]
        return [piece.lower() for piece in pieces] if self._folded else pieces

    @lazy
    def pieces(self) -> list[str]:
        """Every piece that text can be cut into, as the model spells it."""
        model = self._processor
        ids = range(model.get_piece_size())
        return [
            model.id_to_piece(i) for i in ids if not (model.is_control(i) or model.is_unknown(i))
        ]

    @lazy
    def _adds_marker(self) -> bool:
        """Most models put a marker before any text. Those that we train leave it to the unit."""
        return "".join(self._processor.encode("a", out_type=str)).startswith(MARKER)

    @lazy
    def _is_upper(self) -> bool:
        words = [piece for piece in self.pieces if not piece.startswith("<")]
        return self._folded and sum(map(str.isupper, words)) > sum(map(str.islower, words))

    @lazy
    def _processor(self) -> Any:
        import sentencepiece

        try:
            return sentencepiece.SentencePieceProcessor(model_proto=self._model)
        except RuntimeError:
            raise InputError(
                "--subword-model is not a SentencePiece model. Give a file such as bpe.model."
            ) from None
