"""`rescore`: from files of N-best lists or lattices to new transcripts and a report."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Literal

from ...errors import InputError
from ...model import LanguageModel
from .. import Format
from ..error_rates import Report, Tally
from ..formats import read_nbest
from ..formats.output import File, best_line, list_line, protect, writing
from ..hotwords import HotwordList, read_hotwords
from ..lattice import PATHS
from ..transcripts import Hypothesis, Utterance, word_splitter
from .rescorer import TUNED, Ranking, Rescorer
from .weights import MODEL_WEIGHTS, Weights

Form = Literal["lists", "best", "costs"]


def rescore(
    lm: LanguageModel,
    nbest: File,
    *,
    references: File | None = None,
    tune: File | None = None,
    tune_references: File | None = None,
    weights: Weights | File | None = None,
    save_weights: File | None = None,
    lm_weight: float | None = None,
    counts_weight: float | None = None,
    bigram_weight: float | None = None,
    length_bonus: float | None = None,
    unknown_penalty: float | None = None,
    rarity_bonus: float | None = None,
    rare_word_bonus: float | None = None,
    novelty_penalty: float | None = None,
    homophone_bonus: float | None = None,
    hotwords: File | HotwordList | None = None,
    hotword_bonus: float | None = None,
    carry: bool = False,
    as_written: bool = False,
    out: File | None = None,
    write: Form | None = None,
    show: Callable[[str], object] | None = None,
    format: Format | None = None,
    beam_size: int | None = None,
    acoustic_scale: float | None = None,
    symbols: File | None = None,
    paths: int = PATHS,
    encoding: str = "utf-8",
) -> Report:
    """Rerank lists or lattices in bounded memory. The options are those of `lmtool rescore`.

    `tune` finds whichever weights are not given by name, or `weights` supplies them.
    Without `out`, `show` is given each line of output if `write` asks for some, or else the best
    transcripts of lists without references.
    """
    if tune is None and weights is None and lm_weight is None:
        raise InputError(
            "Give --tune DEV_NBEST to find the weights, --weights FILE to use saved ones, or "
            "--lm-weight, such as 0.3."
        )
    if tune is not None and weights is not None:
        raise InputError("--weights leaves nothing to tune. Leave out one of it and --tune.")
    if tune is None and tune_references is not None:
        raise InputError("--tune-references needs --tune. For NBEST, give --references.")
    if write is not None and write not in _FORMS:
        raise InputError(f"write must be lists, best or costs, not {write!r}.")
    hotword_file = hotwords if isinstance(hotwords, (str, PathLike)) else None
    weights_file = weights if isinstance(weights, (str, PathLike)) else None
    inputs = lm.path, nbest, references, tune, tune_references, hotword_file, symbols
    protect("--out", out, *inputs, weights_file)
    protect("--save-weights", save_weights, *inputs)
    if out and save_weights and Path(out).resolve() == Path(save_weights).resolve():
        raise InputError("--out and --save-weights name the same file. Give each its own.")
    options = {
        "lm_weight": lm_weight,
        "counts_weight": counts_weight,
        "bigram_weight": bigram_weight,
        "length_bonus": length_bonus,
        "unknown_penalty": unknown_penalty,
        "rarity_bonus": rarity_bonus,
        "rare_word_bonus": rare_word_bonus,
        "novelty_penalty": novelty_penalty,
        "homophone_bonus": homophone_bonus,
        "hotword_bonus": hotword_bonus,
    }
    given = {name: value for name, value in options.items() if value is not None}
    if lm_weight == 0:  # The table is part of the model.
        given = dict.fromkeys(MODEL_WEIGHTS, 0.0) | given
    if isinstance(hotwords, (str, PathLike)):
        hotwords = read_hotwords(hotwords, encoding)
    if isinstance(weights, (str, PathLike)):
        weights = Weights.read(weights)
    start = Weights(0.0) if weights is None else weights
    rescorer = Rescorer(lm, start, hotwords=hotwords, carry=carry)
    rescorer.weights = replace(start, **given)

    def read(path: File, references: File | None) -> Iterator[Utterance]:
        return read_nbest(
            path,
            references=references,
            format=format,
            beam_size=beam_size,
            acoustic_scale=acoustic_scale,
            symbols=symbols,
            paths=paths,
            encoding=encoding,
        )

    utterances = read(nbest, references)
    tally = Tally(word_splitter(lm.tokenizer, as_written=as_written))
    first = next(utterances)
    if write is None and first.reference is not None:
        show = None
    lines = _FORMS[write or ("best" if out is None else "lists")]
    with ExitStack() as files:
        emit = show if out is None else files.enter_context(writing(Path(out)))
        if tune is not None:
            free = [name for name in TUNED if name not in given]
            rescorer.tune(read(tune, tune_references), free, as_written=as_written)
        if save_weights is not None:
            with writing(Path(save_weights), "--save-weights") as save:
                save(rescorer.weights.to_json())
        for ranking in rescorer.rerank(chain([first], utterances)):
            tally.add(ranking.utterance, ranking.winner)
            if emit:
                for line in lines(ranking):
                    emit(line)
    return tally.report(rescorer.weights)


def _lists(ranking: Ranking) -> list[str]:
    utterance, log_probs, totals = ranking
    hypotheses = [
        Hypothesis(text, score, {**fields, "text": text, "score": score} | added)
        for i in ranking.order
        for text, score, fields in [utterance.hypotheses[i]]
        for added in [{"lm_score": log_probs[i], "total": totals[i]}]
    ]
    return [list_line(utterance._replace(hypotheses=hypotheses))]


def _best(ranking: Ranking) -> list[str]:
    return [best_line(ranking.utterance.id, ranking.text)]


def _costs(ranking: Ranking) -> list[str]:
    pairs = zip(ranking.utterance.hypotheses, ranking.log_probs, strict=True)
    return [
        best_line(f"{ranking.utterance.id}-{fields.get('rank', rank)}", f"{-log_prob:.4f}")
        for rank, ((_, _, fields), log_prob) in enumerate(pairs, 1)
    ]


_FORMS = {"lists": _lists, "best": _best, "costs": _costs}
