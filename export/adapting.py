"""`adapt`: a model file, and some text of one domain, to a model file that knows that domain.

The new file has one more table of counts, and the domain's new words. None of this needs PyTorch.
"""

from array import array
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmtool.runtime.chunks import chunks
from lmtool.runtime.counts.table import Table
from lmtool.runtime.errors import InputError
from lmtool.runtime.model import LanguageModel
from lmtool.runtime.text.private import hide_private
from lmtool.runtime.text.sentences import read_corpus
from lmtool.runtime.text.settings import Format, Private, ReadingSettings
from lmtool.runtime.vocabulary.ids import CONTROL_TOKENS, END, FIRST_WORD, UNKNOWN, Vocabulary
from lmtool.train.corpus.spellings import Surfaces, count_surfaces, usual_spellings
from lmtool.train.counts.arpa import Arpa, is_arpa
from lmtool.train.counts.counting import count_ngrams
from lmtool.train.counts.estimation import Estimator
from lmtool.train.counts.mixing import MOST_WEIGHT, Sample, guarded_weights, mixed_log_probs
from lmtool.train.counts.stored import order_for

from .counts import scored_sample, verify_tables, with_tables
from .writing import Location, check_destination, write_files

TABLE_BYTES, MOST_NEW_WORDS, MOST_TABLES = 4_000_000, 50_000, 8
# Every tenth sentence is held out to fit the weights, or fewer in a long text.
HELD_OUT_EVERY, MOST_HELD_OUT, FEWEST_HELD_OUT = 10, 2000, 5
# For an ARPA file or a few lines, where nothing can be held out.
DEFAULT_WEIGHT = 0.2
# The model's own writing stands for text outside the domain: so many streams of so many tokens.
GENERAL_STREAMS, GENERAL_STEPS = 48, 40
# The most of an ARPA file's probability that may lie on words which are not one token each.
MOST_UNUSABLE = 0.3
CHARACTERS_AT_ONCE = 1 << 19

Note = Callable[[str], None]


@dataclass(frozen=True)
class AdaptResult:
    """The new file, what it gained, and the perplexity of any held-out lines of the text."""

    path: Path
    bytes: int
    new_words: int
    counted_ngrams: int
    perplexity_before: float | None  # Both take a word that the other lines lack as `<unk>`.
    perplexity_after: float | None


class _Domain(NamedTuple):
    """A table, the words that it adds to the vocabulary with their spellings, and text to check."""

    table: Table
    words: dict[str, str]
    ids: NDArray[np.integer]
    perplexities: tuple[float, float] | tuple[None, None] = None, None


def adapt(
    model: Location,
    texts: Sequence[Location] | Location,
    out: Location,
    *,
    weight: float | None = None,
    encoding: str = "utf-8",
    format: Format = "auto",
    private: Private = "auto",
    note: Note = lambda message: None,
) -> AdaptResult:
    """Write `model`, mixed with the n-grams of `texts`, to `out`, as `lmtool adapt` does.

    Args:
        model: A file from `export` or `adapt`.
        texts: Files or folders, read as the training text was; or one ARPA file.
        out: The file to write.
        weight: The share of the probability for the domain. By default, it is fitted.
        encoding: That of `texts`.
        format: That of `texts`, as in docs/text.md.
        private: "keep" keeps card numbers, addresses and keys, as it does in training.
        note: Receives each message for the user.
    """
    paths = [Path(texts)] if isinstance(texts, (str, PathLike)) else list(map(Path, texts))
    if not paths:
        raise InputError("Name the text to adapt to.")
    if weight is not None and not 0 < weight <= MOST_WEIGHT:
        raise InputError(f"--weight must be above 0 and at most {MOST_WEIGHT}, not {weight}.")
    check_destination(out := Path(out))
    lm = LanguageModel(model, device="cpu")
    if len(lm.scorer.tables) >= MOST_TABLES:
        raise InputError(
            f"{model} has {MOST_TABLES} tables of counts, the most that a file may. Adapt the "
            "first model to all the texts at once."
        )
    reading = ReadingSettings.from_json(lm.file.json("reading"))
    reading = reading.for_new_text(encoding=encoding, format=format, private=private)
    arpas = [path for path in paths if format == "auto" and is_arpa(path, encoding)]
    if arpas and paths[1:]:
        raise InputError(f"{arpas[0]} is an ARPA file. Adapt to it alone, then to the rest.")
    if arpas:
        domain = _from_arpa(lm, arpas[0], reading, weight, note)
    else:
        domain = _from_text(lm, paths, reading, weight, note)

    tables = [*(table.widened(domain.table.size) for table in lm.scorer.tables), domain.table]
    file = with_tables(lm.file, tables, vocabulary=_grown(lm, domain.words))
    verify_tables(file, domain.ids)
    write_files({out: file.data}, file, None)
    counts = len(domain.words), len(domain.table.words)
    return AdaptResult(out, len(file.data), *counts, *domain.perplexities)


def _from_text(
    lm: LanguageModel, paths: list[Path], reading: ReadingSettings, weight: float | None, note: Note
) -> _Domain:
    ids, words = _read(lm, paths, reading, note)
    known, size = len(lm.vocabulary), len(lm.vocabulary) + len(words)

    def table_of(text: NDArray[np.int32]) -> Table:
        order = order_for(lm.tokenizer.settings, known)
        counts = count_ngrams(text, size, order, keeps_single_pairs=True)
        return Estimator(counts).table(TABLE_BYTES)

    sentences = (ids == END).cumsum() - (ids == END)
    every = max(HELD_OUT_EVERY, sentences[-1] // MOST_HELD_OUT)
    if sentences[-1] < every * FEWEST_HELD_OUT:
        if weight is None:
            note(f"The text is too short to hold lines out, so its weight is {DEFAULT_WEIGHT}.")
        return _Domain(table_of(ids).weighted(weight or DEFAULT_WEIGHT), words, ids)

    is_held = sentences % every == every - 1
    trial, held = table_of(ids[~is_held]), ids[is_held]
    held[(held >= known) & (trial.unigrams[held] == 0)] = UNKNOWN
    before = scored_sample(lm.file, np.where(held < known, held, UNKNOWN))
    sample = Sample(held, np.where(held < known, before.log_probs, -np.inf))
    weights = weight or guarded_weights(trial, sample, _general_sample(lm))
    after = mixed_log_probs(trial.weighted(weights), sample)
    perplexities = float(np.exp(-before.log_probs.mean())), float(np.exp(-after.mean()))
    return _Domain(table_of(ids).weighted(weights), words, ids, perplexities)


def _read(
    lm: LanguageModel, paths: list[Path], reading: ReadingSettings, note: Note
) -> tuple[NDArray[np.int32], dict[str, str]]:
    """Return the ids of the text, and the new words that those past the vocabulary stand for."""
    known, ids, surfaces = len(lm.vocabulary), array("i"), Surfaces()
    new: dict[str, int] = {}
    sentences = read_corpus(paths, lm.tokenizer, reading, note)
    for chunk in chunks(sentences, lambda pair: len(pair[0]), CHARACTERS_AT_ONCE, 1 << 16):
        surfaces.add(count_surfaces([text for text, _ in chunk], lm.tokenizer.settings))
        for _, tokens in chunk:
            ids.extend(
                new.setdefault(token, known + len(new))
                if id_ == UNKNOWN and token not in CONTROL_TOKENS
                else id_
                for token, id_ in zip(tokens, lm.vocabulary.encode(tokens), strict=True)
            )
            ids.append(END)
    if not ids:
        raise InputError(f"There is no text in {', '.join(map(str, paths))}.")
    counts = np.bincount(ids, minlength=known + len(new))[known:].tolist()
    kept = _commonest(dict(zip(new, counts, strict=True)), note)
    numbers = np.concatenate([np.arange(known), np.full(len(new), UNKNOWN)]).astype(np.int32)
    numbers[[new[word] for word in kept]] = range(known, known + len(kept))
    spellings = usual_spellings(surfaces, lm.tokenizer, set(kept))
    show = lm.tokenizer.settings.show
    return numbers[ids], {word: show(spellings.get(word, word)) for word in kept}


def _from_arpa(
    lm: LanguageModel, path: Path, reading: ReadingSettings, weight: float | None, note: Note
) -> _Domain:
    arpa, tokens, unusable = Arpa(path, reading.encoding), {}, 0.0
    chances = arpa.words()
    new: Counter[str] = Counter()
    for word, chance in chances.items():
        if reading.drops_private(lm.tokenizer.settings) and hide_private(word)[1]:
            continue
        own = [word] if word in lm.vocabulary.ids else lm.tokenize(word)
        if len(own) == 1:
            tokens[word] = own[0]
            if own[0] not in lm.vocabulary:
                new[own[0]] += chance  # type: ignore[assignment]
        elif own:
            unusable += chance
    if not tokens or unusable > MOST_UNUSABLE * sum(chances.values()):
        raise InputError(
            f"The words of {path} are not the tokens of {lm.file.name}, which cuts text "
            "differently. Adapt to the text itself."
        )
    if len(tokens) < len(chances):
        note(f"{len(chances) - len(tokens):,} words of {path} are private or not one token each.")
    written = {token: word for word, token in tokens.items() if not word.isupper()}
    show = lm.tokenizer.settings.show
    words = {word: show(written.get(word, word)) for word in _commonest(new, note)}
    numbers = lm.vocabulary.ids | {word: id_ for id_, word in enumerate(words, len(lm.vocabulary))}
    size = len(lm.vocabulary) + len(words)
    table = arpa.table(lambda word: numbers.get(tokens.get(word, "")), size)
    ids = np.array([*table.words[:20], END])
    return _Domain(table.weighted(weight or DEFAULT_WEIGHT), words, ids)


def _commonest(counts: Mapping[str, float], note: Note) -> list[str]:
    if len(counts) > MOST_NEW_WORDS:
        note(f"Of {len(counts):,} new words, the commonest {MOST_NEW_WORDS:,} are kept.")
    return sorted(counts, key=lambda word: -counts[word])[:MOST_NEW_WORDS]


def _general_sample(lm: LanguageModel) -> Sample:
    """Return sentences that are drawn from the model, token by token."""
    streams, random = lm.streams(GENERAL_STREAMS), np.random.default_rng(0)
    ids = np.full((GENERAL_STREAMS, GENERAL_STEPS + 1), END)
    for step in range(GENERAL_STEPS):
        sums = np.exp(streams.log_probs()).cumsum(1)
        noise = (random.random(len(ids)) * sums[:, -1]).astype(np.float32)
        ids[:, step] = [row.searchsorted(at) for row, at in zip(sums, noise, strict=True)]
        streams.step(ids[:, step])
    sample = scored_sample(lm.file, ids.ravel())
    sample.log_probs[GENERAL_STEPS :: GENERAL_STEPS + 1] = 0  # The model did not draw these ends.
    return sample


def _grown(lm: LanguageModel, words: Mapping[str, str]) -> dict[str, object]:
    """Return the `vocabulary` section, with `words` and their spellings at its end."""
    old, new = lm.file.json("vocabulary"), Vocabulary(list(words), words).to_json()
    grown = {key: old[key] + new[key][FIRST_WORD:] for key in ("tokens", "cases")}
    return {**old, **grown, "spellings": old["spellings"] | new["spellings"]}
