"""`adapt`: a model file, and some text of one domain, to a model file that knows that domain.

The new file has one more table of counts, and the domain's new words. None of this needs PyTorch.
"""

from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmtool.runtime.asr.transcripts import spoken
from lmtool.runtime.chunks import chunks
from lmtool.runtime.counts.table import Chances, Table
from lmtool.runtime.errors import InputError
from lmtool.runtime.model import LanguageModel
from lmtool.runtime.text.characters import has_han
from lmtool.runtime.text.private import hide_private
from lmtool.runtime.text.sentences import Cleaner, read_corpus
from lmtool.runtime.text.settings import Format, Private, ReadingSettings
from lmtool.runtime.vocabulary.ids import CONTROL_TOKENS, END, FIRST_WORD, UNKNOWN, Vocabulary
from lmtool.train.corpus.spellings import Surfaces, count_surfaces, usual_spellings
from lmtool.train.counts.arpa import Arpa, is_arpa
from lmtool.train.counts.counting import count_ngrams
from lmtool.train.counts.estimation import Estimator, draw
from lmtool.train.counts.mixing import (
    MOST_WEIGHT,
    Sample,
    guarded_weights,
    joined,
    mixed_log_probs,
    thinned,
)
from lmtool.train.counts.stored import order_for

from .counts import scored_sample, verify_tables, with_tables
from .writing import Location, check_destination, write_files

TABLE_BYTES, MOST_NEW_WORDS, MOST_TABLES = 4_000_000, 50_000, 8
# Every tenth sentence is held out to fit the weights, or fewer in a long text.
HELD_OUT_EVERY, MOST_HELD_OUT, FEWEST_HELD_OUT = 10, 2000, 5
# For every so many of those, one counted sentence is fitted on too. Users will say some lines just
# as they are, and in a list of names nothing else shows what the table is worth.
HELD_OUT_FOR_EACH_COUNTED = 4
# In the fit, other text counts for at least this share of the domain's held-out tokens. A text
# that is too short to hold any out is set against so many tokens, so a few words weigh little.
LEAST_GENERAL_SHARE, TOKENS_AGAINST_SHORT_TEXT = 0.03, 500
# The model's own writing stands for text outside the domain: so many streams of so many tokens.
GENERAL_STREAMS, GENERAL_STEPS = 48, 40
# If more of an ARPA file's probability lies on words that are not one token each, text is drawn
# from it, in so many streams of so many words, and counted in its place.
MOST_UNUSABLE, DRAWN_STREAMS, DRAWN_STEPS = 0.05, 2000, 200
CHARACTERS_AT_ONCE = 1 << 19

Note = Callable[[str], None]
Sentences = Iterable[tuple[str, list[str]]]  # each as it is written, and its tokens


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
        sentences = read_corpus(paths, lm.tokenizer, reading, note)
        domain = _from_text(lm, sentences, ", ".join(map(str, paths)), weight, note)

    tables = [*(table.widened(domain.table.size) for table in lm.scorer.tables), domain.table]
    file = with_tables(lm.file, tables, **_grown(lm, domain.words))
    verify_tables(file, domain.ids)
    write_files({out: file.data}, file, None)
    counts = len(domain.words), len(domain.table.words)
    return AdaptResult(out, len(file.data), *counts, *domain.perplexities)


def _from_text(
    lm: LanguageModel, sentences: Sentences, source: str, weight: float | None, note: Note
) -> _Domain:
    ids, words = _read(lm, sentences, note)
    if np.all(ids < FIRST_WORD):
        raise InputError(f"There is no text in {source}{' but private text' * bool(len(ids))}.")
    known, size = len(lm.vocabulary), len(lm.vocabulary) + len(words)

    def table_of(text: NDArray[np.int32]) -> Table:
        order = order_for(lm.tokenizer.settings, known)
        counts = count_ngrams(text, size, order, keeps_single_pairs=True)
        return Estimator(counts).table(TABLE_BYTES)

    lengths, table = np.diff((ids == END).nonzero()[0], prepend=-1), table_of(ids)
    every = max(HELD_OUT_EVERY, len(lengths) // MOST_HELD_OUT)
    if len(lengths) < every * FEWEST_HELD_OUT:
        weights = weight or _fitted(lm, table, _scored(lm, ids), TOKENS_AGAINST_SHORT_TEXT)
        return _Domain(table.weighted(weights), words, ids)

    numbers = np.arange(len(lengths))
    is_held = (numbers % every == every - 1).repeat(lengths)
    trial, held = table_of(ids[~is_held]), ids[is_held]
    held[(held >= known) & (trial.unigrams[held] == 0)] = UNKNOWN
    sample = _scored(lm, held)
    is_said_again = (numbers % (every * HELD_OUT_FOR_EACH_COUNTED) == 0).repeat(lengths)
    again = ids[is_said_again][: len(sample.ids) // HELD_OUT_FOR_EACH_COUNTED]
    weights = weight or _fitted(lm, trial, joined(sample, _scored(lm, np.append(again, END))))
    after = mixed_log_probs(trial.weighted(weights), _without_new(lm, sample))
    perplexities = float(np.exp(-sample.log_probs.mean())), float(np.exp(-after.mean()))
    return _Domain(table.weighted(weights), words, ids, perplexities)


def _scored(lm: LanguageModel, ids: NDArray[np.integer]) -> Sample:
    """Return some of the sentences in `ids`, scored with their new words as `<unk>`."""
    ids = thinned(ids)
    unknown = np.where(ids < len(lm.vocabulary), ids, UNKNOWN)
    return Sample(ids, scored_sample(lm.file, unknown).log_probs)


def _without_new(lm: LanguageModel, sample: Sample) -> Sample:
    """Return the sample as the mix sees it, where the model gives a new word no probability."""
    return Sample(sample.ids, np.where(sample.ids < len(lm.vocabulary), sample.log_probs, -np.inf))


def _fitted(lm: LanguageModel, table: Table, domain: Sample, least: float = 0) -> Chances:
    least = max(least, LEAST_GENERAL_SHARE * len(domain.ids))
    return guarded_weights(table, _without_new(lm, domain), _general_sample(lm), least)


def _read(
    lm: LanguageModel, sentences: Sentences, note: Note
) -> tuple[NDArray[np.int32], dict[str, str]]:
    """Return the ids of the text, and the new words that those past the vocabulary stand for."""
    known, ids, surfaces = len(lm.vocabulary), array("i"), Surfaces()
    new: dict[str, int] = {}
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
        own = [word] if word in lm.vocabulary.ids else lm.tokenize(_said(lm, word))
        if len(own) == 1:
            tokens[word] = own[0]
            if own[0] not in lm.vocabulary:
                new[own[0]] += chance  # type: ignore[assignment]
        elif own:
            unusable += chance
    if not tokens or unusable > MOST_UNUSABLE * sum(chances.values()):
        note(f"The model cuts words differently from {path}, so text drawn from that is counted.")
        domain = _from_text(lm, _drawn_sentences(lm, arpa, reading), str(path), weight, note)
        return domain._replace(perplexities=(None, None))
    if len(tokens) < len(chances):
        note(
            f"{len(chances) - len(tokens):,} words of {path} are left out, as they are private, "
            "markup or not one token each."
        )
    written = {token: word for word, token in tokens.items() if not word.isupper()}
    show = lm.tokenizer.settings.show
    words = {word: show(written.get(word, word)) for word in _commonest(new, note)}
    numbers = lm.vocabulary.ids | {word: id_ for id_, word in enumerate(words, len(lm.vocabulary))}
    size = len(lm.vocabulary) + len(words)
    table = arpa.table(lambda word: numbers.get(tokens.get(word, "")), size)
    # With no text to hold out, the weights are fitted on what the table itself writes.
    ids = np.append(draw(table, GENERAL_STREAMS, 2 * GENERAL_STEPS), END)
    return _Domain(table.weighted(weight or _fitted(lm, table, _scored(lm, ids))), words, ids)


def _drawn_sentences(
    lm: LanguageModel, arpa: Arpa, reading: ReadingSettings
) -> Iterator[tuple[str, list[str]]]:
    """Yield random sentences of an ARPA model, cleaned and cut as any text is."""
    words = [*CONTROL_TOKENS[:END], "\n", *arpa.words()]
    numbers = {word: id_ for id_, word in enumerate(words)}
    cleaner = Cleaner(reading, lm.tokenizer.settings)
    for row in draw(arpa.table(numbers.get, len(words)), DRAWN_STREAMS, DRAWN_STEPS).tolist():
        *whole, begun = " ".join([words[id_] for id_ in row]).split("\n")
        for text in whole or [begun]:
            for sentence in cleaner.sentences(_said(lm, text)):
                if tokens := lm.tokenize(sentence):
                    yield sentence, tokens


def _said(lm: LanguageModel, text: str) -> str:
    """Drop a recogniser's markup, such as [noise] and !SIL, unless tokens are taken as they are."""
    return text if lm.tokenizer.settings.pretokenized else spoken(text)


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


def _grown(lm: LanguageModel, words: Mapping[str, str]) -> Mapping[str, object]:
    """Return the sections that change when `words`, with their spellings, join the vocabulary."""
    old, new = lm.file.json("vocabulary"), Vocabulary(list(words), words).to_json()
    grown = {key: old[key] + new[key][FIRST_WORD:] for key in ("tokens", "cases")}
    sections = {"vocabulary": {**old, **grown, "spellings": old["spellings"] | new["spellings"]}}
    if (text := lm.tokenizer.settings).pretokenized and not text.marks_words:
        # These let the runtime segment Chinese that arrives without spaces.
        user_words = (*text.user_words, *filter(has_han, words))
        sections["text"] = replace(text, user_words=user_words).to_json()
    return sections
