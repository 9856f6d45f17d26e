"""The perplexity of a model on a text file."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from .chunks import chunks
from .errors import InputError
from .model import LanguageModel
from .text.sentences import read_sentences
from .text.settings import Format, ReadingSettings
from .text.sources import is_prepared
from .vocabulary.ids import END

SENTENCES_AT_ONCE, CHARACTERS_AT_ONCE = 2048, 1 << 19


@dataclass(frozen=True)
class Evaluation:
    """Token-weighted figures, with one `</s>` a sentence and the plain `<unk>` probability.

    Only `bits_per_character` also charges each unknown word for its spelling, as `score` does.
    """

    perplexity: float
    perplexity_without_oov: float
    bits_per_character: float  # A sentence's end counts as one character.
    tokens: int
    oov: int
    sentences: int
    stream: bool


def evaluate(
    model: LanguageModel,
    path: str | PathLike[str],
    *,
    stream: bool = False,
    format: Format = "auto",
    text_field: str | None = None,
    encoding: str = "utf-8",
    note: Callable[[str], None] = lambda message: None,
) -> Evaluation:
    """Score a file, read as the training text was. `stream` carries the state throughout."""
    path, scorer, encoder = Path(path), model.scorer, model.encoder
    stored = ReadingSettings.from_json(model.file.json("reading"))
    field = text_field or stored.text_field
    reading = replace(stored, encoding=encoding, format=format, text_field=field)
    texts = read_sentences(path, reading, model.tokenizer.settings, note)
    split = model.tokenizer.split_prepared if is_prepared(path) else model.tokenizer.tokenize
    state = scorer.start
    total = unknown_total = spellings = 0.0
    tokens = oov = sentences = characters = 0
    for chunk in chunks(texts, len, CHARACTERS_AT_ONCE, SENTENCES_AT_ONCE):
        encoded = [encoder.encode(words) for words in map(split, chunk) if words]
        sequences = [[*ids, END] for ids, _ in encoded]
        spellings += sum(charge for _, charge in encoded)
        flat = [token for sequence in sequences for token in sequence]
        unknown = [place for place, token in enumerate(flat) if encoder.is_unknown(token)]
        if stream:
            log_probs, state = scorer.walk(state, flat)
            total += sum(log_probs)
            unknown_total += sum(log_probs[place] for place in unknown)
        else:
            sums = scorer.totals_by_kind([state] * len(sequences), sequences).sum(1).tolist()
            total, unknown_total = total + sums[0], unknown_total + sums[1]
        tokens, oov, sentences = tokens + len(flat), oov + len(unknown), sentences + len(sequences)
        characters += sum(map(len, chunk)) + len(chunk)
    if not tokens:
        raise InputError(f"{path} has no text to score.")
    return Evaluation(
        perplexity=math.exp(-total / tokens),
        perplexity_without_oov=math.exp((unknown_total - total) / (tokens - oov)),
        bits_per_character=-(total + spellings) / math.log(2) / characters,
        tokens=tokens,
        oov=oov,
        sentences=sentences,
        stream=stream,
    )
