"""The part graphs of a model file, as CPU sessions, and the input vectors that they make."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..alphabet import Alphabet
from ..errors import ModelError
from ..model_file import OWN_BYTES, ModelFile
from .interface import Floats, Ids
from .onnx_runtime import onnxruntime, session_options

Run = Callable[[list[str], dict[str, NDArray[Any]]], list[Floats]]


class Parts(dict[str, Run]):
    """The `run` of each part by name. A part is loaded when it is first needed."""

    def __init__(self, file: ModelFile) -> None:
        self._file = file

    def __missing__(self, name: str) -> Run:
        data = self._file.data
        options = session_options()
        options.add_external_initializers_from_files_in_memory([OWN_BYTES], [data], [len(data)])
        # A plan would be kept for every batch size that is ever seen.
        options.enable_mem_pattern = False
        graph = self._file.binary(f"part.{name}")
        try:
            session = onnxruntime.InferenceSession(
                graph, options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise ModelError(f"ONNX Runtime cannot load {self._file.name}: {error}") from error
        return self.setdefault(name, session.run)


class InputVectors:
    """Each token's input vector, computed on first use with its neighbours, and then kept."""

    def __init__(self, file: ModelFile, parts: Parts) -> None:
        self._parts = parts
        characters = file.header.alphabet
        self._alphabet = None if characters is None else Alphabet(characters)
        self._block = 32 if self._alphabet is None else 2
        self._size = file.header.bands[-1]
        first = self._compute(0)
        # The system gives these zeros memory only as they are written.
        self._table = np.zeros((self._size, first.shape[1]), first.dtype)
        self._known = bytearray(self._size)
        self._known_array = np.frombuffer(self._known, np.bool_)

    def one(self, token: int | str) -> NDArray[Any]:
        """Return the vector [1, E] of an id or of an unseen word."""
        if isinstance(token, str):
            return self._spell([token])
        if not self._known[token]:
            self._fill(token // self._block)
        return self._table[token : token + 1]

    def many(self, tokens: Ids, unseen: Sequence[str]) -> NDArray[Any]:
        """Return the vectors [B, E] of tokens [B]."""
        if unseen and (outside := tokens >= self._size).any():
            vectors = self.many(np.where(outside, 0, tokens), ())
            vectors[outside] = self._spell([unseen[id_] for id_ in tokens[outside] - self._size])
            return vectors
        known = self._known_array[tokens]
        if not known.all():
            for block in set((tokens[~known] // self._block).tolist()):
                self._fill(block)
        return self._table.take(tokens, 0)

    def _compute(self, block: int) -> NDArray[Any]:
        first = block * self._block
        ids = np.arange(first, min(first + self._block, self._size), dtype=np.int64)
        return self._parts["embed"](["embedded"], {"token": ids})[0]

    def _fill(self, block: int) -> None:
        rows = slice(block * self._block, (block + 1) * self._block)
        self._table[rows] = self._compute(block)
        self._known_array[rows] = True

    def _spell(self, words: Sequence[str]) -> NDArray[Any]:
        assert self._alphabet is not None
        # One at a time: a float product's rounding depends on the size of its batch.
        spellings = self._alphabet.spell(words)[:, None]
        run = self._parts["spell"]
        return np.concatenate([run(["embedded"], {"characters": word})[0] for word in spellings])
