"""`rescore`: from files of N-best lists to new transcripts and a report."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from os import PathLike
from pathlib import Path

from ..errors import InputError
from ..model import LanguageModel
from .error_rates import Report, Tally
from .formats import FOLDER_FILES, Format, read_nbest
from .hotwords import read_hotwords
from .nbest import Utterance
from .output import FORMS, Form, writing
from .rescorer import TUNED, Rescorer
from .weights import Weights

File = str | PathLike[str]


def rescore(
    lm: LanguageModel,
    nbest: File,
    *,
    references: File | None = None,
    tune: File | None = None,
    tune_references: File | None = None,
    weights: File | None = None,
    save_weights: File | None = None,
    lm_weight: float | None = None,
    length_bonus: float | None = None,
    unknown_penalty: float | None = None,
    rarity_bonus: float | None = None,
    novelty_penalty: float | None = None,
    homophone_bonus: float | None = None,
    hotwords: File | None = None,
    hotword_bonus: float | None = None,
    carry: bool = False,
    out: File | None = None,
    write: Form | None = None,
    show: Callable[[str], object] | None = None,
    format: Format | None = None,
    beam_size: int | None = None,
    acoustic_scale: float = 0.1,
    encoding: str = "utf-8",
) -> Report:
    """Rerank the lists in `nbest`, in bounded memory. The options are those of `lmtool rescore`.

    `tune` finds whichever weights are not given by name, or the file `weights` supplies them.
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
    if write is not None and write not in FORMS:
        raise InputError(f"write must be lists, best or costs, not {write!r}.")
    inputs = lm.path, nbest, references, tune, tune_references, hotwords
    _protect("--out", out, *inputs, weights)
    _protect("--save-weights", save_weights, *inputs)
    if out and save_weights and Path(out).resolve() == Path(save_weights).resolve():
        raise InputError("--out and --save-weights name the same file. Give each its own.")
    options = {
        "lm_weight": lm_weight,
        "length_bonus": length_bonus,
        "unknown_penalty": unknown_penalty,
        "rarity_bonus": rarity_bonus,
        "novelty_penalty": novelty_penalty,
        "homophone_bonus": homophone_bonus,
        "hotword_bonus": hotword_bonus,
    }
    given = {name: value for name, value in options.items() if value is not None}
    phrases = [] if hotwords is None else read_hotwords(hotwords, encoding)
    start = Weights(0.0) if weights is None else Weights.read(weights)
    rescorer = Rescorer(lm, replace(start, **given), hotwords=phrases, carry=carry)

    def read(path: File, references: File | None) -> Iterator[Utterance]:
        return read_nbest(
            path,
            references=references,
            format=format,
            beam_size=beam_size,
            acoustic_scale=acoustic_scale,
            encoding=encoding,
        )

    utterances, tally = read(nbest, references), Tally()
    first = next(utterances)
    if write is None and first.reference is not None:
        show = None
    lines = FORMS[write or ("best" if out is None else "lists")]
    with ExitStack() as files:
        emit = show if out is None else files.enter_context(writing(Path(out)))
        if tune is not None:
            rescorer.tune(read(tune, tune_references), [n for n in TUNED if n not in given])
        if save_weights is not None:
            with writing(Path(save_weights), "--save-weights") as save:
                save(rescorer.weights.to_json())
        for ranking in rescorer.rerank(chain([first], utterances)):
            tally.add(ranking.utterance, ranking.winner)
            if emit:
                for line in lines(ranking):
                    emit(line)
    return tally.report(rescorer.weights)


def _protect(option: str, output: File | None, *inputs: File | None) -> None:
    """Refuse to replace a file that is read."""
    if output is None or not (out := Path(output)).exists():
        return
    for path in (Path(name) for name in inputs if name is not None):
        inside = out.name in FOLDER_FILES and path.resolve() in out.resolve().parents
        if inside or (path.exists() and out.samefile(path)):
            raise InputError(f"{option} {out} would replace an input. Name another file.")
