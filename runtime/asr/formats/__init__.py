"""Reading the N-best lists and lattices of several recognisers, an utterance at a time."""

import re
from collections.abc import Iterator
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import get_args

from ...arguments import real_number, whole_number
from ...errors import InputError
from ...files.lines import read_fragments
from .. import Format
from ..lattice import PATHS
from ..transcripts import Utterance
from . import archives, json_lists, lattices
from .archives import read_references
from .fields import LONGEST_LIST, as_path
from .nemo import read_nemo

__all__ = ["read_nbest", "read_references"]

KALDI_ACOUSTIC_SCALE = 0.1

# How the text of each format begins. The first that fits is taken.
_OPENINGS: dict[Format, str] = {
    "espnet1": r'\{\s*"utts"\s*:\s*\{',
    "mlm-scoring": r'\{\s*"(?:[^"\\]|\\.)*"\s*:\s*\{(?s:.*)"hyp_[0-9]+"\s*:',
    "vosk": r'\[?\s*\{(?![^\n]*"hyps")(?:\s*"partial"|(?s:.*)"alternatives")\s*:',
    "json": r'\[\s*\{\s*"|\{[^\S\n]*\n\s*"',
    "jsonl": r"""[\[\s]*\{\s*["']""",
    "slf": r"(?:#.*\n)*\s*(?:VERSION|UTTERANCE|[VUN]|NODES|base|lmname|lmscale|start)=\S",
    # Ids on lines of their own, then an arc: two states, a word or two labels, and perhaps costs.
    "kaldi-lattice": r"(?:\S+[^\S\n]*\n\s*)+[0-9]+(?:[^\S\n]+[0-9]+(?:[^\S\n]+[^\s,]+){1,2})?"
    r"(?:[^\S\n]+[^\s,]+,\S+)?[^\S\n]*\n",
    "nemo": r"(?s:.*)\t",
}


def read_nbest(
    path: str | PathLike[str],
    *,
    references: str | PathLike[str] | None = None,
    format: Format | None = None,
    beam_size: int | None = None,
    acoustic_scale: float | None = None,
    symbols: str | PathLike[str] | None = None,
    paths: int = PATHS,
    encoding: str = "utf-8",
) -> Iterator[Utterance]:
    """Yield the utterances of a file or folder, which must have at least one.

    Args:
        references: A file of `id text` lines, or for NeMo's lists their manifest.
        format: By default, what the layout shows.
        beam_size: The rows for each utterance in NeMo's lists, if there is no manifest.
        acoustic_scale: Multiplies acoustic scores: by default 0.1 for Kaldi, and for an SLF
            lattice what its header says.
        symbols: Kaldi's `words.txt`, for lattices and lists whose words are numbers.
        paths: How many of a lattice's best paths become its hypotheses.
    """
    path = as_path(path, "N-best lists or lattices")
    texts = None if references is None else as_path(references, "references")
    table = None if symbols is None else as_path(symbols, "symbols")
    beam_size = None if beam_size is None else whole_number(beam_size, "--beam-size", 1)
    if not 0 <= real_number(acoustic_scale or 0, "--acoustic-scale") <= 1000:
        raise InputError(f"--acoustic-scale must be from 0 to 1000, not {acoustic_scale}.")
    if whole_number(paths, "--paths", 1) > LONGEST_LIST:
        raise InputError(f"--paths must be from 1 to {LONGEST_LIST:,}, not {paths}.")
    kaldi_scale = KALDI_ACOUSTIC_SCALE if acoustic_scale is None else acoustic_scale
    match format := format or _format_of(path, encoding):
        case "jsonl":
            utterances = json_lists.read_json_lines(path, encoding)
        case "json":
            utterances = json_lists.read_json(path, encoding)
        case "vosk":
            utterances = json_lists.read_vosk(path, encoding)
        case "espnet1":
            utterances = json_lists.read_espnet1(path, encoding)
        case "mlm-scoring":
            utterances = json_lists.read_mlm_scoring(path, encoding)
        case "espnet":
            utterances = archives.read_espnet(path, encoding)
        case "kaldi":
            utterances = archives.read_kaldi(path, encoding, kaldi_scale, table)
        case "nemo":
            utterances, texts = read_nemo(path, encoding, texts, beam_size), None
        case "kaldi-lattice":
            files = _lattices(path, encoding, format)
            utterances = lattices.read_kaldi(files, encoding, kaldi_scale, table, paths)
        case "slf":
            files = _lattices(path, encoding, format)
            utterances = lattices.read_slf(files, encoding, acoustic_scale, paths)
        case _:
            raise InputError(f"format cannot be {format!r}. Use: {', '.join(get_args(Format))}.")
    if texts is not None:
        utterances = archives.with_references(utterances, texts, encoding)
    if (first := next(utterances, None)) is None:
        raise InputError(f"{path} holds no N-best lists or lattices.")
    yield first
    yield from utterances


def _format_of(path: Path, encoding: str) -> Format:
    if path.is_dir():
        return _format_of_folder(path, encoding)
    if not path.is_file():  # A pipe can be read only once.
        return "jsonl"
    lattices.refuse_binary(path)
    fragments = read_fragments(path, encoding, 1 << 12)
    lines = (text + "\n" * ended for text, ended in fragments if text.strip())
    opening = "".join(islice(lines, 100)).lstrip(" ")
    return next((name for name, shape in _OPENINGS.items() if re.match(shape, opening)), "jsonl")


def _format_of_folder(folder: Path, encoding: str) -> Format:
    if archives.rank_folders(folder):
        return "espnet"
    if archives.has_kaldi_lists(folder) or not (files := lattices.lattice_files(folder)):
        return "kaldi"
    are_slf = {_format_of(file, encoding) == "slf" for file in files}
    if len(are_slf) > 1:
        raise InputError(
            f"{folder} holds both SLF lattices and others. "
            "Choose with --format slf or --format kaldi-lattice."
        )
    return "slf" if are_slf.pop() else "kaldi-lattice"


def _lattices(path: Path, encoding: str, format: Format) -> list[Path]:
    """Return a file itself, or a folder's lattices. Those of the other format are left out."""
    if not path.is_dir():
        return [path]
    other = "kaldi-lattice" if format == "slf" else "slf"
    return [file for file in lattices.lattice_files(path) if _format_of(file, encoding) != other]
