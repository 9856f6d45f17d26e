"""A model's metadata as plain files, for hosts that cannot read it from the ONNX file."""

import hashlib
import json
import re
from dataclasses import asdict
from pathlib import Path

from lmtool.runtime.errors import InputError
from lmtool.runtime.files.atomic import write_atomically
from lmtool.runtime.files.model_file import ModelFile
from lmtool.runtime.model import LanguageModel
from lmtool.runtime.vocabulary.ids import END

# Test vectors are shipped with applications, so no text of the corpus or the model is among them.
TEXTS = [
    "",
    "The cat sat on the mat.",
    "see you tomorrow",
    "i said that it was here and then left",
    "my friend read a book in the morning",
    "the reluctant astronomer borrowed an umbrella from his landlady",
    "It’s 3.50, isn't it?",
    "ＡＢＣ xqzzk",
    "我们明天去银行。",
    "老师今天喜欢看书",
    "蜿蜒的峡谷里弥漫着薄雾",
    "打开WiFi，好吗？",
]
# The SHA-256 of each file that export wrote into a folder, a line each.
RECORD = ".lmtool-assets"
# How the files begin that lmtool 0.1 wrote, which kept no record.
UNRECORDED = {
    "header.json": rb'\{"precision": "\w+", "cell": ',
    "test_vectors.json": rb'\[\{"text": "", "tokens": \[\], "ids": \[3\], ',
    "vocabulary.json": rb'\{"tokens":\["<pad>","<unk>","<s>","</s>"',
    "text.json": rb'\{"tokens":"\w+","pretokenized":',
    "reading.json": rb'\{"unit":"\w+","unwrap":',
    "start_state.json": rb"\[[-+.,e0-9]+\]\Z",
    "readings.json": rb'\{"syllables":.*"shares":',
    "lexicon.json": rb'\[\[\d+,\d+,"',
    "pairs.json": rb'\{"characters":".*","bits":',
    "seen.json": rb'"[A-Za-z0-9+/]{8,}=*"\Z',
}


class Assets:
    """The files of a model for a `folder`, which may hold the user's files and an earlier model's.

    Making this object writes nothing, and refuses a folder in which a user's file is in the way.
    """

    def __init__(self, file: ModelFile, folder: Path) -> None:
        if file_in_path := next(filter(Path.is_file, folder.parents), None):
            raise InputError(f"--assets {folder} cannot be a folder, as {file_in_path} is a file.")
        self._folder, self._files = folder, _files(LanguageModel(file, "cpu"))
        self._earlier = _written_earlier(folder)
        for name, data in self._files.items():
            path = folder / name
            is_same = path.is_file() and path.read_bytes() == data
            if path.exists() and name not in self._earlier and not is_same:
                raise InputError(
                    f"--assets would replace {path}, which lmtool did not write or which was "
                    "edited since, so nothing was written. Move it, or name another folder."
                )

    def write(self) -> None:
        """Write the files, and delete those of an earlier model that this one lacks."""
        self._folder.mkdir(parents=True, exist_ok=True)
        lines = [_line(name, data) for name, data in self._files.items()]
        # With both models on record, an export that is interrupted here can be run again.
        write_atomically(self._folder / RECORD, "".join([*lines, *self._earlier.values()]).encode())
        for name, data in self._files.items():
            write_atomically(self._folder / name, data)
        for name in self._earlier.keys() - self._files.keys():
            (self._folder / name).unlink()
        write_atomically(self._folder / RECORD, "".join(lines).encode())


def _files(lm: LanguageModel) -> dict[str, bytes]:
    header = asdict(lm.file.header)
    sections = {name: lm.file.section(name) for name in header.pop("sections")}
    # The other sections are binary.
    files = {name: data for name, data in sections.items() if data.startswith((b"{", b"[", b'"'))}
    for name, value in ("header", header), ("test_vectors", [_vector(lm, t) for t in TEXTS]):
        files[name] = json.dumps(value, ensure_ascii=False).encode()
    return {f"{name}.json": data for name, data in files.items()}


def _vector(lm: LanguageModel, text: str) -> dict[str, object]:
    tokens = lm.tokenize(text)
    ids = [*lm.vocabulary.encode(tokens), END]
    log_probs, _ = lm.scorer.walk(lm.start(), ids)
    return {
        "text": text,
        "tokens": tokens,
        "ids": ids,
        "log_probs": log_probs,
        "score": lm.score(text),
    }


def _line(name: str, data: bytes) -> str:
    return f"{hashlib.sha256(data).hexdigest()}  {name}\n"


def _written_earlier(folder: Path) -> dict[str, str]:
    """Return the record's line for each file in `folder` that is still as an export wrote it."""

    def read(name: str) -> bytes:
        return (folder / name).read_bytes() if (folder / name).is_file() else b""

    def is_unrecorded(name: str) -> bool:
        return re.match(UNRECORDED[name], read(name)) is not None

    if record := read(RECORD).decode(errors="replace"):
        names = re.findall(r"  ([\w.]+\.json)$", record, re.MULTILINE)
        return {name: line for name in names if (line := _line(name, read(name))) in record}
    if not is_unrecorded("header.json"):
        return {}
    return {name: _line(name, read(name)) for name in filter(is_unrecorded, UNRECORDED)}
