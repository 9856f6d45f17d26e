"""Finding the files of a corpus, and seeing whether they are already split into parts."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import InputError
from ..files.lines import COMPRESSED_SUFFIXES
from .documents import SUFFIXES, Document, format_suffix
from .records import ColumnError
from .settings import ReadingSettings

PARTS = ("train", "valid", "test")
# `lmtool prepare` leaves these beside the parts, whose lines are finished sentences.
PREPARED_FILE, REPORT_FILE = "prepared.json", "report.txt"

_PART_NAMES = {
    **dict.fromkeys(["train", "training", "trn", "训练"], "train"),
    **dict.fromkeys(["valid", "validation", "val", "dev", "devel", "development", "验证"], "valid"),
    **dict.fromkeys(["test", "testing", "tst", "eval", "heldout", "holdout", "测试"], "test"),
}
# A word of the name, as in ptb.train.txt, myTrain.txt and trainset.txt.
_PART_NAME = re.compile(
    rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z][a-z]))((?i:{'|'.join(_PART_NAMES)}))"
    r"(?=(?i:set|data)?(?![A-Za-z])|[A-Z][a-z])"
)
_PLAINLY_HELD_OUT = "valid", "validation", "dev", "test"
# Not .json, which in a folder is more often settings than a corpus.
_TEXT_SUFFIXES = (".txt", ".text", ".tokens", ".raw", ".rst", *sorted(SUFFIXES.keys() - {".json"}))
_PART_SUFFIXES = ("", ".json", ".en", ".zh", ".tok", *(f".{name}" for name in _PART_NAMES))
_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
_DOCUMENT_SUFFIXES = (".pdf", ".doc", ".docx", ".epub", ".xls", ".xlsx", ".zip", ".tar", ".tgz")
_LISTED = 10

Note = Callable[[str], None]


def is_prepared(path: Path) -> bool:
    """Whether `path` is one of the parts that `lmtool prepare` wrote."""
    return path.name.partition(".")[0] in PARTS and path.with_name(PREPARED_FILE).is_file()


def find_sources(
    sources: Sequence[Path],
    reading: ReadingSettings,
    note: Note,
    held_out: Mapping[str, Path | None] | None = None,
) -> dict[str, list[Path]]:
    """Return the files of each part. `held_out` may give the source of "valid" and of "test"."""
    files: dict[str, list[Path]] = {part: [] for part in PARTS}
    named = _split(sources)  # as the shell gives them, from data/*.txt
    is_split = sum(map(len, named.values())) == len(sources) > 0
    if is_split:
        note(f"Taking these as already split: {_describe(named)}.")
    for part, paths in named.items() if is_split else [("train", list(sources))]:
        for source in paths:
            for own, found in _search(source, reading, note).items():
                files[own if part == "train" else part] += found
    for part, given in (held_out or {}).items():
        if given:
            found_parts = _search(given, reading, note)
            files[part] = found_parts[part] or found_parts["train"]

    # A held-out file may lie in the folder that is searched, and a file may be named twice.
    unseen = {path.resolve() for path in files["valid"] + files["test"]}
    unique = {path.resolve(): path for path in files["train"]}
    files["train"] = [path for key, path in unique.items() if key not in unseen] or [
        *unique.values()
    ]
    return files


def _search(source: Path, reading: ReadingSettings, note: Note) -> dict[str, list[Path]]:
    files: dict[str, list[Path]] = {part: [] for part in PARTS}
    if not source.exists():
        raise InputError(f"{source} does not exist. Give a text file, or a folder of them.")
    if not source.is_dir():
        if format_suffix(source) in _DOCUMENT_SUFFIXES:
            raise InputError(f"{source} is not a text file. Unpack it, or save it as plain text.")
        return files | {"train": [source]}
    skipped: list[Path] = []

    def walk(path: Path, part: str, *, chosen: bool = False) -> None:
        if path.is_file():
            (files[part] if chosen or _is_text(path, reading) else skipped).append(path)
        elif path.is_dir() and (chosen or not (path.is_symlink() or _is_run(path))):
            # Paths sort without case on Windows, which would give it another split.
            entries = sorted(path.iterdir(), key=lambda entry: entry.name)
            entries = [entry for entry in entries if not entry.name.startswith(".")]
            split = _split(entries) if part == "train" else {}
            for own, paths in split.items() if split else [(part, entries)]:
                for entry in paths:
                    walk(entry, own, chosen=bool(split))
            if split:
                _note_split(path, split, entries, note)

    walk(source, "train", chosen=True)
    # test.txt beside corpus.txt, though no file is named train.
    held = [p for p in files["train"] if p.parent == source and _stem(p) in _PLAINLY_HELD_OUT]
    for path in held if len(held) < len(files["train"]) else ():
        part = _PART_NAMES[_stem(path)]
        files["train"].remove(path)
        files[part].append(path)
        note(f"{path} is taken as the {part} part. Rename it to train on it.")
    if any(format_suffix(path) not in _TABLE_SUFFIXES for path in files["train"]):
        files["train"] = [path for path in files["train"] if _has_text(path, reading, note)]
    if not files["train"]:
        raise InputError(
            f"{source} holds no text files ({', '.join(_TEXT_SUFFIXES)}, plain or compressed). "
            "Name any other file directly."
        )
    if not files["valid"] + files["test"]:
        note(f"{source}: using {_listing(files['train'], source)}.")
    if skipped:
        note(f"{source}: skipping {_listing(skipped, source)}. Name a file directly to use it.")
    return files


def _split(entries: Sequence[Path]) -> dict[str, list[Path]]:
    """Return the entries of each part, if some are named as parts and are otherwise named alike."""
    families: defaultdict[str, dict[str, list[Path]]] = defaultdict(dict)
    for entry in entries:
        found = _PART_NAME.findall(entry.name)
        if len(found) == 1 and (
            entry.is_dir() or format_suffix(entry) in (*_TEXT_SUFFIXES, *_PART_SUFFIXES)
        ):
            # The shards of one part differ in their numbers, and perhaps in a hash.
            name = Path(entry.stem) if entry.suffix.lower() in COMPRESSED_SUFFIXES else entry
            family = re.sub(r"[-_.]?(?:[0-9a-f]{16}|\d+)", "", _PART_NAME.sub("*", name.name))
            families[family].setdefault(_PART_NAMES[found[0].lower()], []).append(entry)
    every = {part: [p for own in families.values() for p in own.get(part, ())] for part in PARTS}
    # Names such as test_clean.txt, which a part that has no file of its own kind may take.
    leading = {part: [p for p in every[part] if _PART_NAME.match(p.name)] for part in PARTS}
    ranked = sorted(families, key=lambda family: (-len(families[family]), len(family), family))
    for parts in map(families.__getitem__, ranked):
        if "train" in parts and len(parts) > 1:
            return _filled({part: parts.get(part, leading[part]) for part in PARTS})
    # Or all are parts, such as train-clean, dev-clean and test-other.
    texts = {entry for entry in entries if entry.is_dir() or format_suffix(entry) in _TEXT_SUFFIXES}
    if all(every.values()) and texts <= {path for own in every.values() for path in own}:
        return every
    has_bare = any(_stem(path) in _PART_NAMES for path in leading["valid"] + leading["test"])
    return _filled(leading) if leading["train"] and has_bare else {}


def _filled(parts: Mapping[str, list[Path]]) -> dict[str, list[Path]]:
    return {part: _without_copies(paths) for part, paths in parts.items() if paths}


def _stem(path: Path) -> str:
    return path.name.partition(".")[0].lower()


def _without_copies(paths: Sequence[Path]) -> list[Path]:
    """Leave out train.txt.gz where train.txt was unpacked beside it."""
    packed = [path for path in paths if path.suffix.lower() in COMPRESSED_SUFFIXES]
    return [path for path in paths if not (path in packed and path.with_suffix("") in paths)]


def _note_split(
    folder: Path, split: Mapping[str, list[Path]], entries: list[Path], note: Note
) -> None:
    note(f"{folder} is already split: {_describe(split)}.")
    used = {path for paths in split.values() for path in paths}
    if (folder / PREPARED_FILE).is_file():
        used |= {folder / PREPARED_FILE, folder / REPORT_FILE}
    if unused := [entry for entry in entries if entry not in used]:
        note(f"{folder}: unused, as it is in no part: {_listing(unused, folder)}.")


def _describe(split: Mapping[str, list[Path]]) -> str:
    return "; ".join(f"{part} is {_listing(own, own[0].parent)}" for part, own in split.items())


def _is_text(path: Path, reading: ReadingSettings) -> bool:
    """Kaldi's `text` and the `wiki_00` of Wikipedia's extractors have no suffix, like LICENSE."""
    suffix = format_suffix(path)
    if suffix not in ("", ".json") or re.fullmatch(r"text|wiki_\d+", path.name.partition(".")[0]):
        return suffix in ("", *_TEXT_SUFFIXES)
    with suppress(InputError):
        document = Document(path, reading)
        return document.format == "jsonl" and bool(document.peek(1))
    return False


def _has_text(path: Path, reading: ReadingSettings, note: Note) -> bool:
    """Among other texts, a table with no text column is most likely a list of them."""
    if format_suffix(path) in _TABLE_SUFFIXES:
        try:
            Document(path, reading)
        except ColumnError as error:
            note(f"Skipping a table. {error}")
            return False
    return True


def _is_run(folder: Path) -> bool:
    """`lmtool train .` finds the runs that it made before."""
    return (folder / "run.json").is_file() and (folder / "metrics.jsonl").is_file()


def _listing(paths: Sequence[Path], folder: Path) -> str:
    names = [
        path.relative_to(folder) if folder in path.parents else path for path in paths[:_LISTED]
    ]
    more = f" and {len(paths) - _LISTED:,} more" if len(paths) > _LISTED else ""
    return ", ".join(map(str, names)) + more
