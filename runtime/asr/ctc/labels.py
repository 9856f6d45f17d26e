"""A CTC recogniser's labels: reading their file, and what each one adds to a transcript."""

import codecs
import json
import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from ...arguments import listed
from ...errors import InputError
from ...files.lines import read_whole
from ...text.characters import MARKER, has_han, is_wide

# The usual names, the likelier first: a list may hold both `<blk>` and an unused `<pad>`.
BLANKS = "<blk>", "<blank>", "<ctc_blank>", "[blank]", "", "<pad>", "[pad]", "<eps>", "<epsilon>"
# These are blanks only at either end of the list, as in torchaudio and DeepSpeech.
PUNCTUATION_BLANKS = "_", "-"
SEPARATORS = " ", "<space>", "[space]", "<sp>", "|"
MOST_FILE_BYTES = 1 << 25
BROKEN = "\ufffd"  # Stands for bytes that make no character.

_CONTROL = re.compile(r"<[^<>]+>|\[[^\[\]]+\]")
_BYTE = re.compile("<0x([0-9A-Fa-f]{2})>")
_SURROGATE = re.compile("[\ud800-\udfff]")
_NUMBERED = re.compile(r"(?:\s*+(\S++))?\s++([0-9]{1,9})\s*+")
_DISAMBIGUATION = re.compile(r"#[0-9]+")

LabelSource = Sequence[str] | Mapping[str, int] | str | PathLike[str]


class Labels:
    """The text of each column of the logits.

    Attributes:
        texts: By column, with a space where a word ends or begins. The blank has no text, and
            neither have control labels such as `<s>` and `[UNK]`. A byte such as `<0xE4>` is
            held as Python's "surrogateescape" holds it, until `join_bytes` completes a character.
        blank_is_extra: Whether the list has no blank, so that the logits need one more column.
        are_han: Whether most of them are Han characters.
    """

    def __init__(
        self, source: LabelSource, blank: str | int | None = None, separator: str | None = None
    ) -> None:
        if isinstance(source, (str, PathLike)):
            source = read_labels(source)
        names = (
            _in_order(source, "labels")
            if isinstance(source, Mapping)
            else [*listed(source, "labels")]
        )
        if not any(names):
            raise InputError("There are no labels. Give one for each column of the logits.")
        if not all(isinstance(name, str) and not _SURROGATE.search(name) for name in names):
            raise InputError("The labels must be a list of strings, one for each column.")
        column = _find_blank(names, blank)
        self.blank_is_extra = column == len(names)
        names[column : column + 1] = [""]
        self.texts = _texts(names, separator)
        self.has_bytes = any(map(_BYTE.fullmatch, names))
        spoken = [name for name in names if name and not _CONTROL.fullmatch(name)]
        self.are_han = 2 * sum(map(has_han, spoken)) > len(spoken)

    def __len__(self) -> int:
        return len(self.texts)


def join_bytes(text: str) -> tuple[str, str]:
    """Return the characters that labels' texts make, and any bytes that begin one more."""
    data = text.encode(errors="surrogateescape")
    characters, used = codecs.utf_8_decode(data, "replace", False)
    return characters, data[used:].decode(errors="surrogateescape")


def written(text: str) -> str:
    """Return labels' texts as a transcript has them: whole characters, and single spaces."""
    return " ".join(join_bytes(text)[0].replace(BROKEN, "").split())


def read_labels(path: str | PathLike[str]) -> list[str]:
    """Read a JSON list, a Hugging Face `vocab.json`, or a `tokens.txt` with or without ids."""
    path = Path(path)
    text = read_whole(path, MOST_FILE_BYTES)
    if path.suffix.lower() != ".json" and not re.match(r'\s*[\[{]\s*"', text):
        return _from_lines(text.rstrip("\n").split("\n"), path)
    found = _parse(text, path)
    if isinstance(found, list) and all(isinstance(name, str) for name in found):
        return found
    if not isinstance(found, dict):
        raise InputError(f"{path} should hold a list of labels, or an id for each label.")
    # Hugging Face keeps the labels that were added after the alphabet in a file of their own.
    if path.name == "vocab.json" and (added := path.with_name("added_tokens.json")).is_file():
        extra = _parse(read_whole(added, MOST_FILE_BYTES), added)
        found |= extra if isinstance(extra, dict) else {}
    return _in_order(found, path)


def _parse(text: str, path: Path) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None


def _from_lines(lines: list[str], path: Path) -> list[str]:
    numbered = [_NUMBERED.fullmatch(line) for line in lines if line.strip()]
    # SentencePiece's own list has a score after each piece, from 0 down.
    if not any(numbered) or re.search(r"\t-[0-9]", lines[-1]):
        return [line.split("\t")[0].strip() or line for line in lines]
    ids: dict[str, int] = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        if not (found := _NUMBERED.fullmatch(line)):
            raise InputError(f"{path}, line {number}: expected a label, a space and its id.")
        if (name := found[1] or " ") in ids:
            raise InputError(f"{path}, line {number}: {name!r:.60} is listed twice.")
        ids[name] = int(found[2])
    names = _in_order(ids, path)
    while names and _DISAMBIGUATION.fullmatch(names[-1]):  # k2 lists these, and never emits them.
        names.pop()
    return names


def _in_order(ids: Mapping[str, int], source: object) -> list[str]:
    for name, id_ in ids.items():
        if type(id_) is not int:
            raise InputError(
                f"{source}: the id of {name!r:.60} should be a whole number, not {id_!r:.60}."
            )
    if gaps := set(range(len(ids))) - set(ids.values()):
        raise InputError(f"{source}: no label has id {min(gaps)}. Ids must count up from 0.")
    return sorted(ids, key=ids.__getitem__)


def _find_blank(names: list[str], blank: str | int | None) -> int:
    """Return the blank's column. In NeMo's lists, that is one past the end."""
    if blank is None:
        folded = [name.lower() for name in names]
        columns = [folded.index(name) for name in BLANKS if name in folded]
        ends = [i for i in (0, len(names) - 1) if names[i] in PUNCTUATION_BLANKS]
        return [*columns, *ends, len(names)][0]
    if isinstance(blank, str) and blank in names:
        return names.index(blank)
    if re.fullmatch("-1|[0-9]{1,9}", str(blank)) and int(blank) <= len(names):
        return int(blank) % len(names) if int(blank) < 0 else int(blank)
    raise InputError(
        f"--blank {blank!r:.60} is neither a label nor a column from 0 to {len(names)}."
    )


def _text(name: str) -> str:
    if byte := _BYTE.fullmatch(name):
        text = bytes.fromhex(byte[1]).decode(errors="surrogateescape")
        return text if text.isprintable() or text.isspace() or not text.isascii() else ""
    return "" if _CONTROL.fullmatch(name) else name.replace(BROKEN, "")


def _texts(names: list[str], separator: str | None) -> list[str]:
    if separator and separator not in names:
        raise InputError(f"--separator {separator!r:.60} is not one of the labels.")
    has_markers = any(name.startswith(MARKER) for name in names)
    if separator is None and not has_markers:
        separator = next((name for name in SEPARATORS if name in names), None)
    texts = [" " if name and name == separator else _text(name) for name in names]
    texts = [re.sub(rf"[\s{MARKER}]+", " ", text) for text in texts]
    if separator is not None or has_markers:
        return texts
    spoken = [text for text in texts if text]
    if any(text.startswith("##") and text != "##" for text in spoken):  # WordPiece
        return [text and (text[2:] if text.startswith("##") else f" {text}") for text in texts]
    if any(text.endswith("@@") for text in spoken):  # subword-nmt
        return [text and (text[:-2] if text.endswith("@@") else f"{text} ") for text in texts]
    if 2 * sum(is_wide(text[0]) for text in spoken) < len(spoken) and len(spoken) > 8:
        raise InputError(
            "No label seems to separate words. Name it with --separator, or give "
            "--separator '' if the language has no spaces."
        )
    return texts
