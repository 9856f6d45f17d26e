"""Writing N-best lists and transcripts, without ever replacing an input."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from ...errors import InputError
from ...files.atomic import replacing
from ...files.lines import COMPRESSED_SUFFIXES
from ..transcripts import Utterance
from .archives import FOLDER_FILES
from .lattices import lattice_files

File = str | PathLike[str]


def list_line(utterance: Utterance) -> str:
    """Return an utterance as a line of our JSON Lines, with all its other fields."""
    record = {"id": utterance.id, **utterance.fields}
    if utterance.reference is not None:
        record["ref"] = utterance.reference
    record["hyps"] = [
        {**fields, "text": text, "score": score} for text, score, fields in utterance.hypotheses
    ]
    return json.dumps(record, ensure_ascii=False)


def best_line(name: str, text: str) -> str:
    """Return `id text` on one line: a break inside the text would pass for another utterance."""
    return " ".join(f"{name} {text}".splitlines())


@contextmanager
def writing(path: Path, option: str = "--out") -> Iterator[Callable[[str], object]]:
    """Give a function that writes a line. `path` is replaced only if the block ends well."""
    if path.exists() and not path.is_file():
        raise InputError(f"{option} {path} is not a file. Name the file to write.")
    if path.suffix.lower() in COMPRESSED_SUFFIXES:
        raise InputError(f"{option} writes plain text. Leave {path.suffix} off {path}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        yield lambda line: file.write(f"{line}\n".encode(errors="backslashreplace"))


def protect(option: str, output: File | None, *inputs: File | None) -> None:
    """Refuse to replace a file that is read."""
    if output is None or not (out := Path(output)).exists():
        return
    for path in (Path(name) for name in inputs if isinstance(name, (str, PathLike))):
        inside = out.name in FOLDER_FILES and path.resolve() in out.resolve().parents
        if path.is_dir():
            inside |= any(map(out.samefile, lattice_files(path)))
        if inside or (path.exists() and out.samefile(path)):
            raise InputError(f"{option} {out} would replace an input. Name another file.")
