"""Finding the files of a corpus."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

from lmtool.runtime.errors import InputError
from lmtool.runtime.files.lines import COMPRESSED_SUFFIXES
from lmtool.runtime.text.paragraphs import HTML_SUFFIXES, format_suffix
from lmtool.runtime.text.sentences import PARTS

from .settings import CorpusSettings

_TEXT_SUFFIXES = (".txt", ".text", ".md", ".rst", *HTML_SUFFIXES, ".jsonl", ".ndjson")
_DOCUMENT_SUFFIXES = (".pdf", ".doc", ".docx", ".epub", ".xlsx", ".zip", ".tar", ".tgz", ".parquet")
_LISTED = 10


def find_sources(
    sources: Sequence[Path], settings: CorpusSettings, note: Callable[[str], None]
) -> dict[str, list[Path]]:
    """Return the files of each part. A part with none is to be held out from "train"."""
    files: dict[str, list[Path]] = {part: [] for part in PARTS}
    for source in sources:
        if split := _split_files(source):
            note(f"{source} is already split into train, valid and test.")
            for part, path in split.items():
                files[part].append(path)
        else:
            files["train"] += _text_files(source, note)
    for part, given in (("valid", settings.valid), ("test", settings.test)):
        if given:
            files[part] = _text_files(given, note)

    # A held-out file may lie in the folder that is searched, and a file may be named twice.
    held_out = {path.resolve() for path in files["valid"] + files["test"]}
    unique = {path.resolve(): path for path in files["train"]}
    files["train"] = [path for key, path in unique.items() if key not in held_out] or [
        *unique.values()
    ]
    return files


def fingerprint(path: Path) -> str:
    """Return the SHA-256 of a file. A pipe can be read only once, so it has none."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _split_files(folder: Path) -> dict[str, Path]:
    found = {
        part: path
        for part in PARTS
        for suffix in (*COMPRESSED_SUFFIXES, "")
        if (path := folder / f"{part}.txt{suffix}").is_file()
    }
    return found if len(found) == len(PARTS) else {}


def _text_files(source: Path, note: Callable[[str], None]) -> list[Path]:
    if not source.exists():
        raise InputError(f"{source} does not exist. Give a text file, or a folder of them.")
    if not source.is_dir():
        if format_suffix(source) in _DOCUMENT_SUFFIXES:
            raise InputError(f"{source} is not a text file. Unpack it, or save it as plain text.")
        return [source]
    found = (path for path in source.rglob("*") if path.is_file() and not _is_run_log(path))
    # Paths sort without case on Windows, which would give it another split.
    names = sorted((path.relative_to(source) for path in found), key=lambda name: name.parts)
    visible = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    used = [name for name in visible if format_suffix(name) in _TEXT_SUFFIXES]
    skipped = [name for name in visible if format_suffix(name) not in _TEXT_SUFFIXES]
    if not used:
        raise InputError(
            f"{source} holds no text files ({', '.join(_TEXT_SUFFIXES)}, plain or compressed). "
            "Name any other file directly."
        )
    note(f"{source}: using {_listing(used)}.")
    if skipped:
        note(f"{source}: skipping {_listing(skipped)}. Name a file directly to use it.")
    return [source / name for name in used]


def _is_run_log(path: Path) -> bool:
    """`lmtool train .` finds the runs that it made before."""
    return path.name == "metrics.jsonl" and path.with_name("run.json").is_file()


def _listing(names: Sequence[Path]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(map(str, names[:_LISTED])) + more
