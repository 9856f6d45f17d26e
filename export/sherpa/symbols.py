"""Matching a recogniser's tokens.txt to a model's vocabulary, which sherpa-onnx never checks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lmtool.runtime.errors import InputError
from lmtool.runtime.files.lines import SAVE_AS_UTF8, read_fragments, read_lines
from lmtool.runtime.text.characters import MARKER, has_han
from lmtool.runtime.text.tokenizer import Tokenizer
from lmtool.runtime.vocabulary.ids import END, FIRST_WORD
from lmtool.train.corpus.corpus import Corpus
from lmtool.train.corpus.sources import fingerprint
from lmtool.train.corpus.word_lists import BLANKS, DISAMBIGUATION, control_id

_LINE = re.compile(r"(?:\s*+(\S++))?\s++([0-9]{1,9})\s*+")
_RETRAIN = "Train with the recogniser's own --token-list and, if it has one, --subword-model."


@dataclass(frozen=True)
class Symbols:
    """`ids[i]` is the model's id for the recogniser's id `i`. Feeding `start` begins a text."""

    ids: list[int]
    start: int


def match_symbols(corpus: Corpus, token_list: Path | None) -> Symbols:
    """Map `token_list`, by default the one that was trained with, or refuse it by name."""
    path = token_list or _trained_with(corpus)
    symbols = _read(path)
    if symbols[0].lower() not in BLANKS:
        raise InputError(f"{path} gives id 0 to {symbols[0]!r}, but sherpa-onnx needs <blk> there.")
    tokenizer, vocabulary = Tokenizer(corpus.text), corpus.vocabulary
    if corpus.text.tokens == "subword":
        _check_pieces(path, symbols, tokenizer)
    elif not (corpus.text.marks_words or corpus.text.pretokenized):
        pieces = [symbol for symbol in symbols if symbol.startswith(MARKER)]
        _refuse(f"{path} has subwords, but the model was trained on whole words", pieces)

    ids = [
        vocabulary.ids.get(tokenizer.normalize(symbol), -1) if control is None else control
        for symbol, control in zip(symbols, map(control_id, symbols), strict=True)
    ]
    missing = [symbol for symbol, own in zip(symbols, ids, strict=True) if own < 0]
    _refuse(f"{path} has tokens that the model lacks", missing)
    unlisted = [vocabulary[i] for i in sorted(set(range(FIRST_WORD, len(vocabulary))) - set(ids))]
    # A character model marks the odd Latin word in Chinese, where a recogniser has no mark.
    if unlisted != [MARKER] or 2 * sum(map(has_han, symbols)) < len(symbols):
        _refuse(f"The model has tokens that {path} lacks", unlisted)
    # The decoder never feeds a blank, so that can be the start if no other symbol is.
    return Symbols(ids, ids.index(END) if END in ids else 0)


def _trained_with(corpus: Corpus) -> Path:
    """A run records its --token-list after its texts, and before at most two other files."""
    for name, digest in reversed(list(corpus.sources.items())[-3:]):
        if fingerprint(Path(name)) == digest and _begins_like_a_list(Path(name)):
            return Path(name)
    raise InputError(
        "sherpa-onnx needs the recogniser's ids, and this run has no tokens.txt that is still as "
        f"it was in training. Name it with --token-list. {_RETRAIN}"
    )


def _begins_like_a_list(path: Path) -> bool:
    fragments = read_fragments(path, "latin-1", 200)
    return bool(_LINE.fullmatch(next((line for line, _ in fragments if line.strip()), "")))


def _read(path: Path) -> list[str]:
    """Return the symbols by id, without the `#0`, `#1`… that follow the recogniser's outputs."""
    symbols: dict[int, str] = {}
    seen: set[str] = set()
    for number, line in enumerate(read_lines(path, advice=SAVE_AS_UTF8), 1):
        if not line.strip():
            continue
        if not (found := _LINE.fullmatch(line)):
            raise InputError(f"{path}, line {number}: expected a symbol, a space and its id.")
        symbol, index = found[1] or " ", int(found[2])
        if index in symbols or symbol in seen:
            twice = f"id {index}" if index in symbols else repr(symbol)
            raise InputError(f"{path}, line {number}: {twice} is listed twice, at {symbol!r}.")
        symbols[index] = symbol
        seen.add(symbol)
    if gaps := set(range(len(symbols) or 1)) - set(symbols):
        raise InputError(f"{path} has no symbol for id {min(gaps)}. Ids must count up from 0.")
    ordered = [symbols[index] for index in range(len(symbols))]
    while len(ordered) > 1 and DISAMBIGUATION.fullmatch(ordered[-1]):
        ordered.pop()
    return ordered


def _check_pieces(path: Path, symbols: list[str], tokenizer: Tokenizer) -> None:
    import sentencepiece

    model = sentencepiece.SentencePieceProcessor(model_proto=tokenizer.settings.subword_model)
    listed = {symbol: index for index, symbol in enumerate(symbols)}
    pieces = [piece for piece in tokenizer.subwords.pieces if control_id(piece) is None]
    _refuse(
        f"The subword model has pieces that {path} lacks", [p for p in pieces if p not in listed]
    )
    # A bilingual recogniser lists Han characters among the pieces, and numbers them its own way.
    if not any(map(has_han, listed.keys() - pieces)):
        for piece in pieces:
            if (own := model.piece_to_id(piece)) != listed[piece]:
                raise InputError(
                    f"{piece!r} has id {listed[piece]} in {path}, but {own} in the subword model. "
                    "Take both files from the same recogniser."
                )


def _refuse(problem: str, tokens: Sequence[str]) -> None:
    if tokens:
        more = f" and {len(tokens) - 5:,} more" if len(tokens) > 5 else ""
        raise InputError(f"{problem}: {', '.join(map(repr, tokens[:5]))}{more}. {_RETRAIN}")
