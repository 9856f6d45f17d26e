"""`decode`: from files of logits to transcripts and a report."""

import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ...chunks import chunks
from ...errors import InputError
from ...model import LanguageModel
from ..error_rates import count_errors
from ..formats import read_references
from ..formats.output import best_line, list_line, protect, writing
from ..hotwords import read_hotwords
from ..rescoring.weights import Weights
from ..transcripts import Hypothesis, Utterance, word_splitter
from .decoder import DEFAULT_BEAM, TUNED, UTTERANCES_AT_ONCE, VALUES_AT_ONCE, CtcDecoder
from .frames import check_logits
from .labels import Labels
from .paths import Transcript

File = str | PathLike[str]
DEFAULT_LIST = 10


@dataclass(frozen=True)
class DecodingReport:
    """What decoding did. Rates are percentages of `words`, or None if there are no such words.

    Attributes:
        greedy: The error rate without the language model.
        references: How many utterances have a reference. Only they count towards the rates.
        words: The Han characters and other words of the references.
    """

    greedy: float | None
    decoded: float | None
    utterances: int
    frames: int
    references: int
    words: int
    weights: Weights


def decode(
    lm: LanguageModel,
    logits: File,
    labels: File,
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
    hotwords: File | None = None,
    hotword_bonus: float | None = None,
    beam: int = DEFAULT_BEAM,
    context: str = "",
    blank: str | int | None = None,
    separator: str | None = None,
    out: File | None = None,
    write: Literal["best", "lists"] | None = None,
    nbest: int | None = None,
    show: Callable[[str], object] | None = None,
    as_written: bool = False,
    encoding: str = "utf-8",
) -> DecodingReport:
    """Decode every utterance of `logits`. The options are those of `lmtool decode`.

    Without `out`, `show` is given each line of output, unless there are references and neither
    `write` nor `nbest` asks for any.
    """
    if tune is not None and weights is not None:
        raise InputError("--weights leaves nothing to tune. Leave out one of it and --tune.")
    if tune is None and tune_references is not None:
        raise InputError("--tune-references needs --tune. For LOGITS, give --references.")
    if tune is not None and (tune_references := tune_references or references) is None:
        raise InputError("--tune needs the right texts of its utterances. Give --tune-references.")
    if write not in (None, "best", "lists"):
        raise InputError(f"write must be best or lists, not {write!r}.")
    if write == "best" and nbest is not None:
        raise InputError("--nbest writes lists. Leave out one of it and --write best.")
    inputs = [lm.path, logits, labels, references, tune, tune_references, hotwords]
    inputs += [file for path in (logits, tune) if path for file in _array_files(Path(path))]
    protect("--out", out, *inputs, weights)
    protect("--save-weights", save_weights, *inputs)
    if out and save_weights and Path(out).resolve() == Path(save_weights).resolve():
        raise InputError("--out and --save-weights name the same file. Give each its own.")
    decoder = CtcDecoder(
        lm,
        labels,
        beam=beam,
        weights=weights,
        lm_weight=lm_weight,
        length_bonus=length_bonus,
        unknown_penalty=unknown_penalty,
        rarity_bonus=rarity_bonus,
        hotwords=() if hotwords is None else read_hotwords(hotwords, encoding),
        hotword_bonus=hotword_bonus,
        blank=blank,
        separator=separator,
    )
    as_lists = write == "lists" or nbest is not None
    count = DEFAULT_LIST if nbest is None else nbest
    split = word_splitter(lm.tokenizer, as_written=as_written)
    frames = counted = words = 0
    errors = np.zeros(2, int)
    with ExitStack() as files:
        utterances = files.enter_context(open_logits(Path(logits), decoder.labels))
        right = {} if references is None else _references(references, utterances, encoding)
        emit = show if write or as_lists or not right else None
        if out is not None:
            emit = files.enter_context(writing(Path(out), "--out"))
        save = None
        if save_weights is not None:
            save = files.enter_context(writing(Path(save_weights), "--save-weights"))
        if tune is not None and tune_references is not None:
            given = zip(
                TUNED, (lm_weight, length_bonus, unknown_penalty, rarity_bonus), strict=True
            )
            free = [name for name, value in given if value is None]
            with open_logits(Path(tune), decoder.labels) as development:
                texts = _references(tune_references, development, encoding)
                batch = [development[name] for name in texts]
            decoder.tune(
                batch, list(texts.values()), free=free, context=context, as_written=as_written
            )
        if save:
            save(decoder.weights.to_json())
        for group in chunks(
            utterances.items(), lambda item: item[1].size, VALUES_AT_ONCE, UTTERANCES_AT_ONCE
        ):
            batch = [array for _, array in group]
            lists = decoder.nbest_batch(batch, count if as_lists else 1, context=context)
            for (name, array), found in zip(group, lists, strict=True):
                frames += len(array)
                if (reference := right.get(name)) is not None:
                    errors += count_errors(split, reference, [decoder.greedy(array), found[0].text])
                    counted, words = counted + 1, words + len(split(reference))
                if emit and as_lists:
                    emit(list_line(Utterance(name, list(map(_hypothesis, found)), reference)))
                elif emit:
                    emit(best_line(name, found[0].text))
    greedy, decoded = (100 * errors / words).tolist() if words else (None, None)
    return DecodingReport(greedy, decoded, len(utterances), frames, counted, words, decoder.weights)


def _hypothesis(transcript: Transcript) -> Hypothesis:
    words = [word._asdict() for word in transcript.words]
    return Hypothesis(
        transcript.text, transcript.score, {"total": transcript.total, "words": words}
    )


def _references(path: File, utterances: "Logits", encoding: str) -> dict[str, str]:
    """Return the references of those utterances that have one."""
    texts = read_references(Path(path), encoding)
    if found := {name: texts[name] for name in utterances if name in texts}:
        return found
    raise InputError(
        f"{path} has no line for any utterance of {utterances.path}, such as "
        f"{next(iter(utterances))!r:.60}. Each line should be an id, a space and the text."
    )


class Logits(Mapping[str, NDArray[Any]]):
    """The arrays of a file or a folder by utterance id. Each is read and checked when asked for."""

    def __init__(self, path: Path, loaders: dict[str, Callable[[], Any]], labels: Labels) -> None:
        self.path, self._loaders, self._labels = path, loaders, labels
        if not loaders:
            raise InputError(f"{path} holds no .npy arrays of logits.")

    def __len__(self) -> int:
        return len(self._loaders)

    def __iter__(self) -> Iterator[str]:
        return iter(self._loaders)

    def __getitem__(self, name: str) -> NDArray[Any]:
        load = self._loaders[name]
        with _explaining(f"{name!r:.60} of {self.path}"):
            array = load()
        return check_logits(array, self._labels, f"The logits of {name!r:.60} in {self.path}")


@contextmanager
def open_logits(path: Path, labels: Labels) -> Iterator[Logits]:
    """Open an `.npz` file, a folder of `.npy` files, or one such file."""
    if path.is_dir() or path.suffix == ".npy":
        files = _array_files(path) if path.is_dir() else [path]
        yield Logits(path, {file.stem: partial(np.load, file) for file in files}, labels)
        return
    with ExitStack() as stack:
        with _explaining(str(path)):
            archive = np.lib.npyio.NpzFile(stack.enter_context(path.open("rb")))
        yield Logits(path, {name: partial(archive.__getitem__, name) for name in archive}, labels)


def _array_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.npy"))


@contextmanager
def _explaining(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror or error}.") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"Cannot read {name}: it is damaged, or not numpy's arrays of numbers. Save logits "
            "with np.savez(file, **arrays_by_id), or each with np.save in one folder."
        ) from None
