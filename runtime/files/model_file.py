"""Reading a model file: the trailer, the header and the sections that it points to.

Nothing here parses protobuf. The file is checked whole before ONNX Runtime sees a byte of it.
"""

import base64
import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import ModelError

FORMAT_VERSION = 2
MAX_FILE_BYTES = 2**31 - 1  # protobuf's own limit
MAX_VOCABULARY = 1 << 24  # A state holds ids as float32.
MAX_SECTION_BYTES = 256 << 20
# Every file begins with ONNX's IR version, 8, and its producer's name.
PRODUCER = "lmtool"
OPENING = b"\x08\x08\x12\x06" + PRODUCER.encode()
# The portable and sherpa-onnx graphs name their own producers.
OTHER_TARGETS = re.compile(rb"\x08\x08\x12.(lmtool-portable|sherpa-o(n|ff)line)", re.S)
FOREIGN_BYTES = 64 << 20
# The mark, the format version, the header's offset and length, and the SHA-256 of all before it.
TRAILER_FIELDS = b"LMTOOL/%04d/%010d/%010d/"
TRAILER = re.compile(rb"LMTOOL/(\d{4})/(\d{10})/(\d{10})/([0-9a-f]{64})")
DIGEST_LENGTH = 64
TRAILER_LENGTH = len(TRAILER_FIELDS % (0, 0, 0)) + DIGEST_LENGTH
# hashlib loads OpenSSL, which takes 4 MB of memory. Up to this size, slower hashing costs less.
MOST_BYTES_WITHOUT_OPENSSL = 6 << 20
# The name by which the part graphs refer to the model file's own bytes.
OWN_BYTES = "model.onnx"
COUNTS = "counts"  # the section that describes the tables of counts


@dataclass(frozen=True)
class Header:
    """What a host needs to know to run the graph, and what `lmtool info` shows."""

    precision: str
    cell: str
    embedding: int
    hidden: int
    layers: int
    ngrams: int
    parameters: int
    start_token: int
    features: list[int]  # the first column of the state that the softmax reads, and one past
    bands: list[int]  # the first id of each softmax band, then the size of the vocabulary
    alphabet: str | None  # the characters of a character-aware model
    sections: dict[str, list[int]]  # name -> offset and length in the file

    def __post_init__(self) -> None:
        rising = self.bands[0] == 0 and self.bands == sorted(set(self.bands))
        if not (rising and 0 <= self.start_token < self.bands[-1] <= MAX_VOCABULARY):
            raise ValueError("the bands or the start token are out of range")


class ModelFile:
    """The verified bytes of a model file."""

    def __init__(self, data: bytes, name: str) -> None:
        self.data, self.name = data, name
        trailer = _check(data, name)
        self.format_version, offset, length = map(int, trailer.groups()[:3])
        self.digest = trailer[4].decode()
        with self.interpreting():
            self.header = Header(**json.loads(self._bytes(offset, length)))

    @classmethod
    def open(cls, path: str | PathLike[str]) -> "ModelFile":
        """Read and verify the file at `path`."""
        path = Path(path)
        if path.is_dir():
            raise ModelError(f"{path} is a folder. `lmtool export --run {path}` makes a model.")
        if not path.is_file():
            raise ModelError(f"There is no model file {path}. `lmtool export` makes one.")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ModelError(f"{path} is over 2 GB, so it is not an lmtool model.")
        with path.open("rb", buffering=0) as file:
            is_ours = file.read(len(OPENING)) == OPENING
            file.seek(0)
            # Of another kind of file, a little is enough to say what is wrong.
            return cls(file.read(-1 if is_ours else FOREIGN_BYTES), str(path))

    @contextmanager
    def interpreting(self) -> Iterator[None]:
        """Blame the file if its metadata, though sealed, is not what an export writes."""
        try:
            yield
        except (ValueError, TypeError, LookupError, RecursionError) as error:
            raise ModelError(f"{self.name} has invalid metadata. Export it again.") from error

    def __contains__(self, section: str) -> bool:
        return section in self.header.sections

    def json(self, section: str) -> Any:
        """Return a section that holds JSON."""
        return json.loads(self.section(section))

    def binary(self, section: str) -> bytes:
        """Return a section that holds Base64."""
        return base64.b64decode(self.section(section))

    def start_state(self) -> NDArray[np.float32]:
        """Return the network's state [1, S] to which the start token is fed."""
        with self.interpreting():
            values = self.json("start_state")
            contexts = sum(len(table["weights"]) - 1 for table in self.table_places())
            state = np.array([values[: len(values) - contexts]], np.float32)
            if state.ndim != 2 or state.size < self.header.features[1]:
                raise ValueError("the start state does not fit the network")
        return state

    def table_places(self) -> Any:
        """Return where each table of counts lies, and its weights."""
        return self.json(COUNTS) if COUNTS in self else []

    def describe(self) -> dict[str, object]:
        """Return the facts that `lmtool info` shows."""
        header, text = self.header, self.json("text")
        shown = "precision", "parameters", "embedding", "hidden", "layers", "cell", "ngrams"
        return {
            "format_version": self.format_version,
            "bytes": len(self.data),
            "vocabulary_size": len(self.json("vocabulary")["tokens"]),
            **{name: getattr(header, name) for name in shown},
            "counted_ngrams": [t["words"][1] // t["word_bytes"] for t in self.table_places()],
            "character_aware": header.alphabet is not None,
            "bands": header.bands,
            "state_size": len(self.json("start_state")),
            **{key: text[key] for key in text if key not in ("user_words", "subword_model")},
        }

    def section(self, section: str) -> bytes:
        """Return a section as it is stored."""
        if section not in self:
            raise ModelError(f"{self.name} has no {section} section. Export it again.")
        return self._bytes(*self.header.sections[section])

    def _bytes(self, offset: int, length: int) -> bytes:
        if length > MAX_SECTION_BYTES:
            raise ModelError(f"{self.name} has a section of over {MAX_SECTION_BYTES >> 20} MB.")
        return self.data[offset : offset + length]


def _check(data: bytes, name: str) -> re.Match[bytes]:
    """Return the trailer of an intact file, or say what happened to the file."""
    resaved = (
        f"{name} was re-saved or edited by another tool, which moves the weights that lmtool "
        "finds by offset. Use the file as `lmtool export` wrote it."
    )
    damaged = f"{name} is damaged: its checksum does not match. Copy or export it again."
    trailer = TRAILER.fullmatch(data[-TRAILER_LENGTH:])
    if trailer is None:
        if TRAILER.search(data):
            raise ModelError(resaved)
        if OTHER_TARGETS.match(data):
            raise ModelError(f"{name} is a graph for another host. Export without --target.")
        if not OPENING.startswith(data[: len(OPENING)]):
            raise ModelError(f"{name} is not an lmtool model. `lmtool export` makes one.")
        if data.endswith(b"lmtool.trailer", 0, -TRAILER_LENGTH - 2):
            raise ModelError(damaged)
        raise ModelError(f"{name} is truncated or lost its metadata. Copy or export it again.")
    version, offset, length = map(int, trailer.groups()[:3])
    if version > FORMAT_VERSION:
        raise ModelError(
            f"{name} has format version {version}, newer than the {FORMAT_VERSION} that this "
            "lmtool reads. Upgrade lmtool."
        )
    if _sha256(memoryview(data)[:-DIGEST_LENGTH]).encode() != trailer[4]:
        in_place = data[offset + length :].startswith(b"lmtool.trailer", 4)
        raise ModelError(damaged if in_place else resaved)
    return trailer


def _sha256(data: memoryview) -> str:
    if len(data) <= MOST_BYTES_WITHOUT_OPENSSL and "hashlib" not in sys.modules:
        with suppress(ImportError):  # CPython's own, which its `random` prefers likewise.
            own = import_module("_sha2" if sys.version_info >= (3, 12) else "_sha256")
            return str(own.sha256(data).hexdigest())
    return str(import_module("hashlib").sha256(data).hexdigest())
