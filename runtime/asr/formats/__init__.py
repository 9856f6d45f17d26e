"""Reading the N-best lists of several recognisers, an utterance at a time."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Literal

from ...errors import InputError
from ...files.lines import read_fragments
from ..nbest import Utterance
from . import espnet, kaldi
from .archives import Archives, read_archive
from .json_lines import read_json_lines
from .mlm_scoring import read_mlm_scoring
from .nemo import read_nemo

Format = Literal["jsonl", "espnet", "kaldi", "nemo", "mlm-scoring"]
# The files that are read from a folder.
FOLDER_FILES = frozenset(chain(espnet.FILES, *kaldi.FILES))

_JSON = re.compile(r"""[\[\s]*\{\s*["']""")
_MLM_SCORING = re.compile(r'\{\s*"(?:[^"\\]|\\.)*"\s*:\s*\{.*"hyp_[0-9]+"\s*:')


def read_nbest(
    path: str | PathLike[str],
    *,
    references: str | PathLike[str] | None = None,
    format: Format | None = None,
    beam_size: int | None = None,
    acoustic_scale: float = 0.1,
    encoding: str = "utf-8",
) -> Iterator[Utterance]:
    """Yield the utterances of a file or folder, which must have at least one.

    Args:
        references: A file of `id text` lines, or for NeMo's lists their manifest.
        format: By default, what the layout shows.
        beam_size: The rows for each utterance in NeMo's lists, if there is no manifest.
        acoustic_scale: Multiplies Kaldi's acoustic costs.
    """
    path, texts = Path(path), None if references is None else Path(references)
    if beam_size is not None and beam_size < 1:
        raise InputError(f"--beam-size must be 1 or more, not {beam_size}.")
    if not 0 <= acoustic_scale <= 1000:
        raise InputError(f"--acoustic-scale must be from 0 to 1000, not {acoustic_scale}.")
    match format or _format_of(path, encoding):
        case "jsonl":
            utterances = read_json_lines(path, encoding)
        case "mlm-scoring":
            utterances = read_mlm_scoring(path, encoding)
        case "espnet":
            utterances = espnet.read_espnet(path, encoding)
        case "kaldi":
            utterances = kaldi.read_kaldi(path, encoding, acoustic_scale)
        case "nemo":
            utterances, texts = read_nemo(path, encoding, texts, beam_size), None
        case _:
            raise InputError(
                f"format must be jsonl, espnet, kaldi, nemo or mlm-scoring, not {format!r}."
            )
    if texts is not None:
        utterances = _with_references(utterances, texts, encoding)
    if (first := next(utterances, None)) is None:
        raise InputError(f"{path} holds no N-best lists.")
    yield first
    yield from utterances


def _format_of(path: Path, encoding: str) -> Format:
    if path.is_dir():
        return "espnet" if espnet.rank_folders(path) else "kaldi"
    if not path.is_file():  # A pipe can be read only once.
        return "jsonl"
    fragments = (text for text, _ in read_fragments(path, encoding, 1 << 14) if text.strip())
    opening = "".join(islice(fragments, 20))
    if _MLM_SCORING.match(opening.lstrip()):
        return "mlm-scoring"
    return "nemo" if "\t" in opening and not _JSON.match(opening) else "jsonl"


def _with_references(
    utterances: Iterator[Utterance], path: Path, encoding: str
) -> Iterator[Utterance]:
    read = matched = False
    with Archives() as archives:
        for name, entry in read_archive(path, encoding):
            entry.place.text(entry.value)
            archives.add(name, entry)
        for utterance in utterances:
            reference = archives.value(utterance.id)
            read, matched = True, matched or reference is not None
            yield utterance if reference is None else utterance._replace(reference=reference)
    if read and not matched:
        raise InputError(
            f"No line of {path} begins with the id of an utterance, such as {utterance.id!r:.60}. "
            "Each line should be an id, a space and the reference."
        )
